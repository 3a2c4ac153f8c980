//! An effect that has settled creates nothing on the GPU.

use crate::{alone::alone, models, scene::Scene};
use bevy::{
    ecs::schedule::SingleThreadedExecutor,
    log::tracing_subscriber::{self, util::SubscriberInitExt},
    prelude::*,
    render::RenderApp,
};
use bevy_infer::*;

const FRAMES: usize = 12;

/// How often wgpu logs the creation of each kind of object in some frames.
fn creations(scene: &mut Scene) -> [usize; 4] {
    scene.game.frames(8);
    let file = tempfile::NamedTempFile::new().unwrap();
    let log = tracing_subscriber::fmt().with_env_filter("wgpu_core::device::global=trace");
    let listening = log.with_writer(file.reopen().unwrap()).finish().set_default();
    scene.game.frames(FRAMES);
    drop(listening);
    let log = std::fs::read_to_string(file).unwrap();
    ["create_buffer", "create_bind_group", "_pipeline ->", "create_texture"]
        .map(|call| log.matches(call).count())
}

#[test]
fn in_steady_state_an_effect_creates_no_buffer_bind_group_or_pipeline() {
    // Tests share Bevy's task pools, so another's systems could run, and log, on this thread.
    alone(|| {
        let mut scene = Scene::new(Camera2d);
        // The log is this thread's alone.
        let mut schedules =
            scene.game.sub_app_mut(RenderApp).world_mut().resource_mut::<Schedules>();
        for (_, schedule) in schedules.iter_mut() {
            schedule.set_executor(SingleThreadedExecutor::new());
        }
        let plain = creations(&mut scene);
        assert!(plain[1] > 0, "Bevy makes bind groups in every frame, so the log is not heard");

        let model = scene.game.model(&models::magnify(1.0));
        assert_eq!(scene.apply(NeuralEffect::new(model)).precision, Precision::Half);
        // After any one post-processing pass, Bevy's last pass reads each of two textures in turn, and
        // makes a bind group each time.
        let expected = [plain[0], plain[1] + FRAMES, plain[2], plain[3]];
        assert_eq!(creations(&mut scene), expected);

        scene.insert((Smoothing { picture: 0.5, ..default() }, Cadence::Budget(default())));
        scene.game.ready(scene.camera);
        assert_eq!(creations(&mut scene), expected);
    });
}
