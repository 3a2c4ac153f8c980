//! Custom operators in models that are loaded as assets.

use crate::{
    game::Game,
    models::{Onnx, RGB},
    pictures::{assert_within, inverted, noise},
};
use bevy::prelude::*;
use bevy_infer::*;
use image::imageops::{flip_horizontal, flip_vertical};
use std::fs;
use tempfile::TempDir;

fn wgsl(value: &str) -> String {
    format!("fn compute(n: i32, c: i32, y: i32, x: i32) -> f32 {{ return {value}; }}")
}

/// A watched folder with a model that applies `test.Mirror` and then `test.Invert`.
fn game() -> (Game, TempDir) {
    let onnx = Onnx::default()
        .input("x", RGB)
        .node("test.Mirror", &["x"], "mirrored")
        .node("test.Invert", &["mirrored"], "y")
        .output("y");
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("model.onnx"), onnx.bytes()).unwrap();
    let mirror = wgsl("input0(n, c, y, input0_size(3) - 1 - x)");
    fs::write(folder.path().join("mirror.wgsl"), mirror).unwrap();
    let mut game = Game::watching(folder.path());
    let mut operators = game.world_mut().resource_mut::<Operators>();
    operators.add("test.Invert", |call| Ok(vec![call.sub(1.0, call.arg(0)?)?]));
    operators.add_wgsl("test.Unused", "missing.wgsl");
    (game, folder)
}

#[test]
fn saving_an_operators_wgsl_swaps_it_in_unless_it_is_broken() {
    let (mut game, folder) = game();
    game.world_mut().resource_mut::<Operators>().add_wgsl("test.Mirror", "mirror.wgsl");
    let (model, picture) = (game.world().load_asset("model.onnx"), noise(7, 5));
    let (network, target) = game.filter(model, &picture);
    game.ready(network);
    assert_within(1, &game.pixels(&target), &inverted(&flip_horizontal(&picture)));

    let save = |value| fs::write(folder.path().join("mirror.wgsl"), wgsl(value)).unwrap();
    save("input0(n, c, input0_size(2) - 1 - y, x)");
    game.run_until(|game| game.get::<RunningProgram>(network).builds > 1);
    assert_within(1, &game.pixels(&target), &inverted(&flip_vertical(&picture)));

    save("no_such_function()");
    game.run_until(|game| {
        game.get::<NetworkState>(network).to_string().contains("no_such_function")
    });
    game.edit::<TextureToTensor>(network).image = game.picture(&inverted(&picture));
    game.frames(1);
    assert_within(1, &game.pixels(&target), &flip_vertical(&picture));
}

#[test]
fn a_wgsl_operator_can_choose_its_own_inputs_and_shape() {
    let (mut game, _folder) = game();
    let mut operators = game.world_mut().resource_mut::<Operators>();
    operators.add_wgsl_with("test.Mirror", "mirror.wgsl", |call, wgsl| {
        let corner = engine::TensorType::new(DType::F32, [1, 3, 1, 1]);
        Ok(vec![call.wgsl(wgsl, &[call.arg(0)?], corner)?])
    });
    let (model, picture) = (game.world().load_asset("model.onnx"), noise(7, 5));
    let (network, target) = game.filter(model, &picture);
    assert_eq!(game.ready(network).output_size, Some(UVec2::ONE));
    assert_eq!(game.pixels(&target)[(0, 0)], inverted(&picture)[(6, 0)]);
}

#[test]
fn a_missing_wgsl_file_is_named() {
    let (mut game, _folder) = game();
    game.world_mut().resource_mut::<Operators>().add_wgsl("test.Mirror", "gone.wgsl");
    let model = game.world().load_asset("model.onnx");
    let (network, _) = game.filter(model, &noise(2, 2));
    game.fails(network, &["model.onnx", "gone.wgsl"]);
}
