//! State that stays on the GPU, and how often networks run.

use crate::{
    game::Game,
    models::{self, FREE, Onnx, gain_of},
    pictures::{assert_within, inverted, noise},
    scene::Scene,
};
use bevy::prelude::*;
use bevy_infer::{engine::Argument, *};
use image::RgbaImage;

fn state(seed: &Tensor, resets: u32) -> Input {
    Input::State { output: "y".into(), seed: seed.clone(), resets }
}

fn spawn(game: &mut Game, onnx: &Onnx, seed: &Tensor, cadence: Cadence) -> Entity {
    let bindings =
        Bindings::default().with_input("x", state(seed, 0)).with_output("y", Output::Tensor);
    let model = game.model(onnx);
    game.spawn((Network::new(model), bindings, cadence))
}

fn latest(game: &Game, network: Entity) -> &Tensor {
    game.get::<Outputs>(network).get("y").unwrap()
}

fn ones() -> Tensor {
    Tensor::new([1, 3], vec![1.0_f32; 3]).unwrap()
}

/// How often a network that doubles its state has run.
fn runs(game: &Game, network: Entity) -> u32 {
    latest(game, network).to_vec::<f32>()[0].log2().round() as u32
}

#[test]
fn a_thousand_steps_of_an_automaton_match_the_cpu() {
    let mut random = fastrand::Rng::with_seed(4);
    let cells = (0..61 * 47).map(|_| f32::from(random.bool())).collect();
    let (onnx, seed) = (models::life(), Tensor::new([1, 1, 47, 61], cells).unwrap());
    let graph = onnx.model().lower(&[Argument::Type(seed.ty().clone())], None).unwrap();
    let step =
        |cells: &Tensor| engine::cpu::evaluate(&graph, std::slice::from_ref(cells), 0).ok()?.pop();
    let history: Vec<_> = std::iter::successors(Some(seed.clone()), step).take(1001).collect();
    assert_ne!(history[1000], history[999], "the cells have come to rest");

    let mut game = Game::new();
    let network = spawn(&mut game, &onnx, &seed, Cadence::Steps(125));
    game.ready(network);
    for expected in history.iter().skip(125).step_by(125) {
        assert_eq!(latest(&game, network), expected);
        game.frames(1);
    }
}

#[test]
fn on_demand_each_request_is_one_run_and_a_reset_starts_over() {
    let mut game = Game::new();
    let network = spawn(&mut game, &models::double(), &ones(), Cadence::OnDemand(0));
    game.ready(network);
    for expected in 1..4 {
        game.frames(5);
        assert_eq!(runs(&game, network), expected);
        game.edit::<Cadence>(network).request();
    }
    game.edit::<Bindings>(network).set_input("x", state(&ones(), 1));
    game.frames(5);
    assert_eq!(runs(&game, network), 1);
    assert_eq!(game.ready(network).builds, 1);
}

#[test]
fn every_nth_frame_means_that() {
    let mut game = Game::new();
    let network = spawn(&mut game, &models::double(), &ones(), Cadence::EveryNth(3));
    game.ready(network);
    let before = runs(&game, network);
    game.frames(12);
    assert_eq!(runs(&game, network), before + 4);
}

#[test]
fn state_that_cannot_work_is_refused() {
    let mut game = Game::new();
    let row = || Onnx::default().input("x", &[FREE, 3]);
    let flipped = row().node("Transpose", &["x"], "y").output("y");
    let network = spawn(&mut game, &flipped, &ones(), default());
    game.fails(network, &["\"y\"", "[3, 1]", "[1, 3]"]);

    let noisy = row().node("RandomUniformLike", &["x"], "y").output("y");
    let network = spawn(&mut game, &noisy, &ones(), Cadence::Steps(2));
    game.fails(network, &["random"]);
    *game.edit::<Cadence>(network) = Cadence::Steps(1);
    game.ready(network);
    let first = latest(&game, network).clone();
    game.frames(1);
    assert_ne!(latest(&game, network), &first);
}

#[test]
fn on_change_a_chain_runs_once_for_each_change_and_in_that_frame() {
    let mut game = Game::new();
    let (picture, between, target) = (noise(9, 5), game.target([9, 5]), game.target([9, 5]));
    let (source, gain) = (game.picture(&picture), game.model(&models::gain()));
    let first = game.connect(gain, &source, &between);
    game.insert(first, (Cadence::OnChange, Bindings::default().with_input("gain", gain_of(1.0))));
    game.ready(first);
    // The second also counts its runs.
    let counting = models::invert().input("n", &[1, 3]).node("Add", &["n", "n"], "m").output("m");
    let counting = game.model(&counting);
    let second = game.connect(counting, &between, &target);
    let count = Input::State { output: "m".into(), seed: ones(), resets: 0 };
    let count = Bindings::default().with_input("n", count).with_output("m", Output::Tensor);
    game.insert(second, (Cadence::OnChange, count));
    game.ready(second);
    let check = |game: &mut Game, expected: &RgbaImage, runs: f32| {
        game.frames(1);
        assert_within(1, &game.pixels(&target), expected);
        game.frames(4);
        assert_eq!(game.get::<Outputs>(second).get("m").unwrap().to_vec::<f32>()[0].log2(), runs);
    };
    check(&mut game, &inverted(&picture), 1.0);
    game.edit::<Bindings>(first).set_input("gain", gain_of(1.0));
    check(&mut game, &inverted(&picture), 1.0);
    game.replace(&source, Image::from_dynamic(inverted(&picture).into(), true, default()));
    check(&mut game, &picture, 2.0);
    game.edit::<Bindings>(first).set_input("gain", gain_of(0.0));
    check(&mut game, &RgbaImage::from_pixel(9, 5, [255; 4].into()), 3.0);
}

#[test]
fn a_budget_splits_a_single_layer_and_each_dispatch_can_be_timed() {
    let mut game = Game::new();
    let (model, picture) = (game.model(&models::invert()), noise(251, 203));
    let (network, target) = game.filter(model, &picture);
    game.insert(network, (Cadence::Budget(default()), DispatchTimes::default()));
    game.ready(network);
    assert_within(1, &game.pixels(&target), &inverted(&picture));
    let times = game.get::<DispatchTimes>(network);
    assert!(
        times.len() == 1 && !times[0].1.is_zero() && times.to_string().contains("Sub"),
        "{times}"
    );

    game.edit::<TextureToTensor>(network).image = game.picture(&inverted(&picture));
    let (old, mut frames) = (game.pixels(&target), 0);
    game.run_until(|game| {
        frames += 1;
        game.pixels(&target) != old
    });
    assert!(frames > 4, "{frames} frames");
    assert_within(1, &game.pixels(&target), &picture);
}

#[test]
fn within_a_budget_the_old_result_shows_until_that_of_a_new_size_is_whole() {
    let mut scene = Scene::new((Camera2d, Cadence::Budget(default())));
    scene.invert();
    let sky = inverted(&scene.plain)[(0, 0)];
    scene.resize([251, 203]);
    let mut frames_of_first_run = 0;
    loop {
        assert_eq!(scene.next_frame()[(0, 0)], sky);
        let is_built = scene.game.get::<RunningProgram>(scene.camera).builds == 2;
        if is_built && *scene.game.get::<NetworkState>(scene.camera) == NetworkState::Ready {
            break;
        }
        frames_of_first_run += u32::from(is_built);
    }
    assert!(frames_of_first_run > 2);
}
