//! The choice between half and full precision.

use crate::{
    game::Game,
    models,
    pictures::{assert_within, noise, on_cpu},
};
use bevy::prelude::*;
use bevy_infer::{
    engine::graph::{Conv, ConvAxis},
    *,
};
use std::path::Path;

fn pinned(precision: Precision) -> ModelSettings {
    ModelSettings { precision: Some(precision), ..default() }
}

fn gain(value: f32) -> Bindings {
    Bindings::default().with_input("gain", Tensor::new([1], vec![value]).unwrap())
}

#[test]
fn every_shipped_style_gets_half_precision_and_is_right_in_it() {
    let picture = noise(45, 31);
    for (name, tier) in [
        ("wave", Tier::Baseline),
        ("starry_night", Tier::Extended),
        ("scream", Tier::Matrix),
        ("composition", Tier::Matrix),
    ] {
        let mut game =
            Game::with(Path::new("assets/models"), InferPlugin { highest_tier: tier, ..default() });
        let model = game.world().load_asset(format!("{name}.onnx"));
        let (network, target) = game.filter(model.clone(), &picture);
        let program = game.ready(network);
        assert_eq!(program.precision, Precision::Half, "{name}: {}", program.precision_reason);
        assert!(game.world().resource::<Inference>().tier().unwrap() <= tier);
        let model = game.world().resource::<Assets<NeuralModel>>().get(&model).unwrap();
        assert_within(2, &game.pixels(&target), &on_cpu(model.onnx(), &picture));
    }
}

#[test]
fn a_model_that_half_would_spoil_gets_full() {
    let mut game = Game::new();
    let picture = noise(9, 7);
    let mut choice = |onnx| {
        let model = game.model(&onnx);
        let (network, target) = game.filter(model, &picture);
        let program = game.ready(network);
        assert_within(1, &game.pixels(&target), &picture);
        (program.precision, program.precision_reason)
    };
    assert_eq!(
        choice(models::magnify(1.0)),
        (Precision::Half, PrecisionReason::Probed { matching: 1.0 })
    );
    assert_eq!(
        choice(models::magnify(1_048_576.0)),
        (Precision::Full, PrecisionReason::Overflowed)
    );
    let rounded = choice(models::offset(500.0));
    assert!(matches!(rounded, (Precision::Full, PrecisionReason::Probed { .. })), "{rounded:?}");
}

#[test]
fn an_overflow_in_play_moves_to_full_precision_for_good() {
    let mut game = Game::new();
    let (model, picture) = (game.model(&models::magnify_by_input()), noise(9, 7));
    let (network, target) = game.filter(model, &picture);
    game.world_mut().entity_mut(network).insert(gain(1.0));
    assert_eq!(game.ready(network).precision, Precision::Half);

    game.world_mut().entity_mut(network).insert(gain(1e6));
    game.run_until(|game| *game.get::<NetworkState>(network) != NetworkState::Ready);
    assert_eq!(game.ready(network).precision_reason, PrecisionReason::Overflowed);
    assert_within(1, &game.pixels(&target), &picture);

    game.world_mut().entity_mut(network).insert(gain(1.0));
    game.edit::<TextureToTensor>(network).resolution = Resolution::Scale(2.0);
    assert_eq!(game.ready(network).precision, Precision::Full);
}

#[test]
fn a_pinned_precision_is_kept_and_an_overflow_in_it_is_an_error() {
    let mut game = Game::new();
    for (onnx, precision) in
        [(models::magnify(1.0), Precision::Full), (models::offset(500.0), Precision::Half)]
    {
        let model = game.model_with(&onnx, pinned(precision));
        let (network, _) = game.filter(model, &noise(9, 7));
        let program = game.ready(network);
        assert_eq!(
            (program.precision, program.precision_reason),
            (precision, PrecisionReason::Pinned(precision))
        );
    }
    let model = game.model_with(&models::magnify(1_048_576.0), pinned(Precision::Half));
    let (network, _) = game.filter(model, &noise(9, 7));
    game.fails(network, &["65504", "full precision"]);
}

#[test]
fn a_large_model_of_fixed_size_is_probed_in_parts_and_all_of_them_count() {
    let mut game = Game::new();
    // Half precision loses the digits of the last row alone, or of no row.
    for (offset, precision) in [(0.0, Precision::Half), (2000.0, Precision::Full)] {
        let model = game.built(models::of(&[1, 3, 600, 600], move |b, x| {
            let diagonal =
                Tensor::new([3, 3, 1, 1], [1.0_f32, 0.0, 0.0, 0.0].repeat(3)[..9].into())?;
            let conv = Conv { axes: vec![ConvAxis::default(); 2], groups: 1 };
            let layer = |x| b.conv(x, b.constant(diagonal.clone()), conv.clone());
            let offsets =
                b.mul(b.relu(b.sub(b.count_along(DType::F32, 600, 2, 4)?, 598.0)?)?, offset)?;
            b.sub(layer(b.add(layer(x)?, offsets)?)?, offsets)
        }));
        let (network, _) = game.filter(model, &noise(5, 5));
        assert_eq!(game.ready(network).precision, precision);
        game.world_mut().despawn(network);
    }
}
