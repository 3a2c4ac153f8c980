//! Memory over a long run. It is measured in a process of its own, which no other test disturbs.

use crate::{alone::alone, game::Game, models, pictures::noise};
use bevy::{
    diagnostic::FrameCount,
    prelude::*,
    render::renderer::{RenderAdapterInfo, RenderDevice},
};
use bevy_infer::*;
use std::{env, fs};

fn process_bytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kibibytes = status.split_whitespace().skip_while(|word| *word != "RssAnon:").nth(1);
    kibibytes.unwrap().parse::<u64>().unwrap() << 10
}

/// `BEVY_INFER_TEST_FRAMES=10000` makes it run longer.
#[test]
fn memory_levels_off_under_readbacks_and_resizes() {
    alone(|| {
        let mut game = Game::new();
        // Debian 12's software driver leaks megabytes a frame in its own shader compiler.
        let adapter = game.world().resource::<RenderAdapterInfo>();
        let driver_leaks =
            adapter.driver == "llvmpipe" && adapter.driver_info.starts_with("Mesa 22");
        let frames = env::var("BEVY_INFER_TEST_FRAMES")
            .map_or(if driver_leaks { 200 } else { 1600 }, |count| count.parse().unwrap());
        let (model, policy) = (game.model(&models::magnify(1.0)), game.model(&models::double()));
        let (network, _) = game.filter(model.clone(), &noise(23, 17));
        let source = TextureToTensor::new(game.picture(&noise(23, 17)));
        let reader = game.spawn((
            Network::new(model),
            source,
            Bindings::default().with_output("y", Output::Tensor),
        ));

        let mut random = fastrand::Rng::with_seed(3);
        let resize = |game: &mut Game, height| {
            for entity in [network, reader] {
                game.edit::<TextureToTensor>(entity).resolution = Resolution::Height(height);
            }
        };
        let ask = |game: &mut Game, rows: usize| {
            let input = Tensor::new([rows, 3], vec![1.0_f32; rows * 3]).unwrap();
            let request =
                game.world_mut().resource_mut::<Inference>().submit(&policy, [("x", input)]);
            game.run_until(|_| request.poll().is_some());
            assert!(request.poll().unwrap().is_ok());
        };
        let frame = |game: &Game| game.world().resource::<FrameCount>().0;
        let levels = [frames / 2, frames].map(|end| {
            while frame(&game) < end {
                resize(&mut game, random.u32(17..32));
                let rows = random.usize(2..40);
                (0..10).for_each(|_| ask(&mut game, rows));
            }
            // The same sizes each time, so that the figures compare.
            resize(&mut game, 17);
            (40..56).for_each(|rows| ask(&mut game, rows));
            game.ready(network);
            game.ready(reader);
            let objects = game.gpu_objects();
            let device = game.world().resource::<RenderDevice>().wgpu_device();
            let gpu_bytes = device.generate_allocator_report().unwrap().total_allocated_bytes;
            (objects, gpu_bytes, process_bytes())
        });
        let builds = game.ready(network).builds;
        println!("{builds} programs; GPU objects, GPU bytes and process bytes: {levels:?}");
        let [middle, last] = levels;
        assert!(builds > frames / 100);
        assert_eq!(last.0, middle.0);
        assert!(last.1 < middle.1 + (1 << 20));
        assert!(driver_leaks || last.2 < middle.2 + (4 << 20));
    });
}
