//! Model files that ask for too much, or reach for what is not theirs.

use crate::{game::Game, models, pictures::noise};
use bevy::prelude::*;
use bevy_infer::*;
use std::fs;

#[track_caller]
fn assert_fails(game: &mut Game, file: &'static str, cause: &str) {
    let model = game.world().load_asset(file);
    let (network, _) = game.filter(model, &noise(300, 300));
    game.fails(network, &[cause]);
}

#[test]
fn the_plugin_s_limits_hold_for_files_and_for_plans() {
    let folder = tempfile::tempdir().unwrap();
    let save = |name, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    save("small.onnx", &models::invert().bytes());
    save("large.onnx", &models::invert().metadata("notes", &"x".repeat(2000)).bytes());
    save("external.onnx", &models::invert().with_weights_in("large.onnx").0.bytes());

    let limits = Limits { file_bytes: 1000, plan_bytes: 1 << 20, ..default() };
    let mut game = Game::with(folder.path(), InferPlugin { limits, ..default() });
    assert_fails(&mut game, "large.onnx", "`Limits::file_bytes`");
    assert_fails(&mut game, "external.onnx", "`Limits::file_bytes`");
    assert_fails(&mut game, "small.onnx", "`Limits::plan_bytes`");
    let model = game.world().load_asset("small.onnx");
    let (network, _) = game.filter(model, &noise(30, 30));
    game.ready(network);
}

#[cfg(unix)]
#[test]
fn weights_come_only_from_the_model_s_folder() {
    let assets = tempfile::tempdir().unwrap();
    let (folder, saved_game) = (assets.path().join("mod"), assets.path().join("saved_game"));
    fs::create_dir(&folder).unwrap();
    fs::write(&saved_game, [0; 4]).unwrap();
    std::os::unix::fs::symlink(saved_game, folder.join("link")).unwrap();
    for (name, weights) in [("up.onnx", "../saved_game"), ("link.onnx", "link")] {
        fs::write(folder.join(name), models::invert().with_weights_in(weights).0.bytes()).unwrap();
    }
    let mut game = Game::with(assets.path(), default());
    assert_fails(&mut game, "mod/up.onnx", "the model's folder");
    assert_fails(&mut game, "mod/link.onnx", "outside the model's folder");
}
