//! Compiling ahead of need, and without threads.

use crate::{
    game::Game,
    models,
    pictures::{assert_within, noise},
};
use bevy::prelude::*;
use bevy_infer::*;

#[derive(Resource, Default)]
struct Heard(Vec<(Entity, Result<(), InferError>)>);

fn kernels(game: &Game) -> Vec<std::sync::Arc<str>> {
    game.world().resource::<Inference>().gpu().unwrap().unwrap().kernels()
}

#[test]
fn after_a_warm_up_and_its_event_nothing_is_left_to_compile() {
    let mut game = Game::new();
    game.init_resource::<Heard>().add_observer(
        |settled: On<NetworkSettled>, mut heard: ResMut<Heard>| {
            heard.0.push((settled.entity, settled.result.clone()));
        },
    );
    game.settle();
    let before = kernels(&game).len();
    let (style, policy) = (game.model(&models::magnify(1.0)), game.model(&models::double()));
    for warm_up in [
        WarmUp::new(style.clone()).with_picture(UVec2::new(23, 17)),
        WarmUp::new(policy.clone()).with_shape("x", [4, 3]),
    ] {
        let entity = game.spawn(warm_up);
        game.run_until(|game| !game.world().resource::<Heard>().0.is_empty());
        game.frames(3);
        assert_eq!(**game.get::<Progress>(entity), 1.0);
        assert_eq!(
            std::mem::take(&mut game.world_mut().resource_mut::<Heard>().0),
            [(entity, Ok(()))]
        );
        game.world_mut().despawn(entity);
    }
    let warm = kernels(&game);
    assert!(warm.len() > before && warm.iter().all(|kernel| kernel.contains("@compute")));

    let (network, target) = game.filter(style, &noise(23, 17));
    assert_eq!(game.ready(network).precision, Precision::Half);
    assert_within(1, &game.pixels(&target), &noise(23, 17));
    game.tensor(policy.clone(), Tensor::new([4, 3], vec![0.0_f32; 12]).unwrap());
    assert_eq!(kernels(&game).len(), warm.len());

    let vague = game.spawn(WarmUp::new(policy));
    game.fails(vague, &["`x`", "WarmUp"]);
    let last = game.world().resource::<Heard>().0.last().unwrap();
    assert!(last.0 == vague && last.1.is_err());
}

#[test]
fn without_threads_each_frame_compiles_one_kernel_and_progress_rises() {
    let mut game = Game::new();
    game.insert_resource(CompileThreads(0));
    game.settle();
    let model = game.model(&models::magnify(4.0));
    let (network, target) = game.filter(model, &noise(23, 17));
    let mut history = vec![(kernels(&game).len(), 0.0)];
    while *game.get::<NetworkState>(network) != NetworkState::Ready {
        game.frames(1);
        history.push((kernels(&game).len(), **game.get::<Progress>(network)));
    }
    let steps = || history.iter().zip(&history[1..]);
    assert!(steps().all(|(a, b)| b.0 - a.0 <= 1 && b.1 >= a.1), "{history:?}");
    assert!(steps().filter(|(a, b)| b.0 > a.0).count() >= 2, "{history:?}");
    assert!(history.iter().any(|&(_, progress)| 0.0 < progress && progress < 0.9), "{history:?}");
    assert_within(1, &game.pixels(&target), &noise(23, 17));
}
