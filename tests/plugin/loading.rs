//! Model files, their `.meta` files, and reloading them.

use crate::{
    alone::alone,
    game::Game,
    models::{self, Onnx, RGB},
    pictures::{assert_within, inverted, noise},
};
use bevy::{
    asset::LoadState,
    log::{Level, tracing, tracing_subscriber},
    prelude::*,
};
use bevy_infer::*;
use std::fs;
use tempfile::TempDir;

fn game_with(files: &[(&str, &[u8])]) -> (Game, TempDir) {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    (Game::with(folder.path(), default()), folder)
}

fn meta(settings: &str) -> Vec<u8> {
    let loader = "bevy_infer::OnnxLoader";
    format!(
        r#"(meta_format_version: "1.0", asset: Load(loader: "{loader}", settings: ({settings})))"#
    )
    .into()
}

#[test]
fn a_bad_file_is_an_error_that_names_it_and_the_app_goes_on() {
    let unknown = Onnx::default().input("x", RGB).node("Frobnicate", &["x"], "y").output("y");
    let (good, external) =
        (models::invert().bytes(), models::invert().with_weights_in("gone.bin").0);
    let (mut game, _folder) = game_with(&[
        ("page.onnx", b"<!DOCTYPE html><html></html>"),
        ("empty.onnx", b""),
        ("unknown.onnx", &unknown.bytes()),
        ("external.onnx", &external.bytes()),
        ("typo.onnx", &good),
        ("typo.onnx.meta", &meta("input: (flipp: true)")),
        ("zero.onnx", &good),
        ("zero.onnx.meta", &meta("input: (deviation: (1.0, 0.0, 1.0))")),
        ("good.onnx", &good),
    ]);
    for (file, cause) in [
        ("page.onnx", "invalid model"),
        ("empty.onnx", "invalid model"),
        ("unknown.onnx", "Frobnicate"),
        ("external.onnx", "gone.bin"),
        ("typo.onnx", "flipp"),
        ("zero.onnx", "deviation"),
        ("missing.onnx", "not found"),
    ] {
        let model = game.world().load_asset(file);
        let (network, _) = game.filter(model, &noise(3, 3));
        game.fails(network, &[file, cause]);
    }
    let model = game.world().load_asset("good.onnx");
    let (network, target) = game.filter(model, &noise(3, 3));
    game.ready(network);
    assert_within(1, &game.pixels(&target), &inverted(&noise(3, 3)));
}

#[test]
fn a_meta_file_needs_only_the_fields_that_it_changes() {
    let (mut game, _folder) = game_with(&[
        ("model.onnx", &models::identity(RGB).bytes()),
        ("model.onnx.meta", &meta("precision: Some(full), output: (flip: true)")),
    ]);
    let (model, picture) = (game.world().load_asset("model.onnx"), noise(5, 4));
    let (network, target) = game.filter(model, &picture);
    assert_eq!(game.ready(network).precision_reason, PrecisionReason::Pinned(Precision::Full));
    assert_within(0, &game.pixels(&target), &image::imageops::flip_vertical(&picture));
}

#[test]
fn weights_load_from_a_file_beside_the_model() {
    let (onnx, weights) = models::invert().with_weights_in("weights.bin");
    let (mut game, _folder) =
        game_with(&[("deep/model.onnx", &onnx.bytes()), ("deep/weights.bin", &weights)]);
    let (model, picture) = (game.world().load_asset("deep/model.onnx"), noise(5, 4));
    let (network, target) = game.filter(model, &picture);
    game.ready(network);
    assert_within(1, &game.pixels(&target), &inverted(&picture));
}

#[test]
fn a_reload_swaps_the_model_and_a_broken_one_leaves_it_running() {
    let (mut game, folder) = game_with(&[("model.onnx", &models::identity(RGB).bytes())]);
    let (model, picture) = (game.world().load_asset("model.onnx"), noise(5, 4));
    let (network, target) = game.filter(model.clone(), &picture);
    game.ready(network);
    let server = game.world().resource::<AssetServer>().clone();
    let save = |bytes: &[u8]| {
        fs::write(folder.path().join("model.onnx"), bytes).unwrap();
        server.reload("model.onnx");
    };
    // A fresh target shows that the model still runs, rather than that it once did.
    let assert_inverts = |game: &mut Game| {
        let target = game.target([5, 4]);
        game.edit::<TensorToTexture>(network).image = target.clone();
        game.frames(1);
        assert_within(1, &game.pixels(&target), &inverted(&picture));
    };
    assert_within(0, &game.pixels(&target), &picture);

    let good = models::invert().bytes();
    save(&good);
    game.run_until(|game| game.get::<RunningProgram>(network).builds == 2);
    assert_inverts(&mut game);

    save(&good[..good.len() / 2]);
    game.run_until(|_| matches!(server.load_state(&model), LoadState::Failed(_)));
    assert_eq!(game.ready(network).builds, 2);
    assert_inverts(&mut game);

    for (unfit, cause) in
        [(models::gain(), "gain"), (models::identity(&[1, 7, 4, 5]), "no picture")]
    {
        save(&unfit.bytes());
        game.run_until(|game| game.get::<NetworkState>(network).to_string().contains(cause));
        assert_inverts(&mut game);
    }
}

#[test]
fn saving_a_meta_file_reloads_and_a_half_written_model_is_not_logged_again_and_again() {
    // Another test that logs while the subscriber is being set can switch that message off for good.
    alone(|| {
        let folder = TempDir::new().unwrap();
        let log = tempfile::NamedTempFile::new().unwrap();
        let errors = tracing_subscriber::fmt().with_max_level(Level::ERROR);
        tracing::subscriber::set_global_default(errors.with_writer(log.reopen().unwrap()).finish())
            .unwrap();
        let save = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
        let good = models::identity(RGB).bytes();
        save("watched.onnx", &good);
        save("watched.onnx.meta", &meta(""));
        let mut game = Game::watching(folder.path());
        let (model, picture) = (game.world().load_asset("watched.onnx"), noise(5, 4));
        let (network, target) = game.filter(model.clone(), &picture);
        game.ready(network);

        save("watched.onnx.meta", &meta("output: (flip: true)"));
        game.run_until(|game| game.pixels(&target) == image::imageops::flip_vertical(&picture));

        save("watched.onnx", &good[..good.len() / 2]);
        game.run_until(|game| {
            game.world().resource::<AssetServer>().load_state(&model).is_failed()
        });
        game.run_until(|_| fs::metadata(&log).unwrap().len() > 0);
        game.edit::<TextureToTensor>(network).image = game.picture(&inverted(&picture));
        game.frames(10);
        assert_eq!(game.pixels(&target), image::imageops::flip_vertical(&inverted(&picture)));
        let log = fs::read_to_string(log).unwrap();
        let errors =
            log.lines().filter(|line| line.contains("ERROR") && line.contains("watched.onnx"));
        // Bevy's asset server tries a reload twice, and logs each failure.
        assert!(matches!(errors.count(), 1 | 2), "{log}");
    });
}
