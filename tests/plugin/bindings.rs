//! Inputs and outputs bound by name.

use crate::{
    game::Game,
    models::{self, FREE, Onnx, gain_of as gain},
    pictures::{assert_values, assert_within, inverted, noise},
};
use bevy::{prelude::*, render::storage::ShaderBuffer};
use bevy_infer::*;

#[test]
fn new_values_show_in_the_same_frame_and_rebuild_nothing() {
    let mut game = Game::new();
    let (model, picture) = (game.model(&models::gain()), noise(13, 7));
    let (network, target) = game.filter(model, &picture);
    game.world_mut().entity_mut(network).insert(Bindings::default().with_input("gain", gain(1.0)));
    let program = game.ready(network);
    assert_within(1, &game.pixels(&target), &picture);

    game.edit::<Bindings>(network).set_input("gain", gain(0.0));
    game.frames(1);
    assert!(game.pixels(&target).pixels().all(|pixel| pixel.0 == [0, 0, 0, 255]));

    game.edit::<Bindings>(network).set_input("gain", gain(1.0));
    game.edit::<TextureToTensor>(network).image = game.picture(&inverted(&picture));
    game.frames(1);
    assert_within(1, &game.pixels(&target), &inverted(&picture));
    assert_eq!(game.ready(network), program);
}

#[test]
fn a_buffer_carries_one_networks_result_to_another() {
    let mut game = Game::new();
    let model = game.model(&models::double());
    let first = game.add(ShaderBuffer::from(vec![1.0_f32, -2.0, 3.5]));
    let between = game.add(ShaderBuffer::with_size(12, default()));
    let read =
        |buffer| Bindings::default().with_input("x", Input::Buffer { buffer, shape: vec![1, 3] });
    let start =
        game.spawn((Network::new(model.clone()), read(first).with_output("y", between.clone())));
    game.ready(start);
    let end = game.spawn((Network::new(model), read(between).with_output("y", Output::Tensor)));
    game.ready(end);
    assert_values(game.get::<Outputs>(end).get("y").unwrap(), &[4.0, -8.0, 14.0], 0.0);
}

#[test]
fn values_that_decide_a_shape_do_rebuild() {
    let mut game = Game::new();
    let model = game.model(&models::reshape());
    let bindings = Bindings::default()
        .with_input("x", Tensor::new([6], vec![0.0_f32; 6]).unwrap())
        .with_output("y", Output::Tensor);
    let network = game.spawn((Network::new(model), bindings));
    for shape in [[2, 3], [3, 2]] {
        let lengths = Tensor::new([2], shape.map(|length| length as i64).to_vec()).unwrap();
        game.edit::<Bindings>(network).set_input("shape", lengths);
        game.ready(network);
        assert_eq!(game.get::<Outputs>(network).get("y").unwrap().shape(), shape);
    }
}

#[test]
fn answers_keep_coming_when_such_values_change_every_frame() {
    let mut game = Game::new();
    let model = game.model(&models::positives());
    let network =
        game.spawn((Network::new(model), Bindings::default().with_output("y", Output::Tensor)));
    let mut frame = 0.0_f32;
    game.run_until(|game| {
        frame += 1.0;
        let input = Tensor::new([3], vec![frame, -1.0, 2.0 * frame]).unwrap();
        game.edit::<Bindings>(network).set_input("x", input);
        let Some(outputs) = game.world().get::<Outputs>(network) else { return false };
        let kept = outputs.get("y").unwrap().to_vec::<f32>();
        assert_eq!(kept, [kept[0], 2.0 * kept[0]]);
        kept[0] > 10.0
    });
}

#[test]
fn each_output_goes_where_its_name_says_with_its_own_conventions() {
    let mut game = Game::new();
    let onnx = models::invert().node("Identity", &["x"], "same").output("same");
    let negative = PictureSettings { range: Some((1.0, 0.0)), ..default() };
    let named = [("same".into(), negative)].into();
    let model = game.model_with(&onnx, ModelSettings { named, ..default() });
    let picture = noise(5, 3);
    let (network, unnamed) = game.filter(model, &picture);
    let named = game.target([5, 3]);
    game.world_mut()
        .entity_mut(network)
        .insert(Bindings::default().with_output("y", named.clone()));
    game.ready(network);
    assert_within(1, &game.pixels(&named), &inverted(&picture));
    assert_within(1, &game.pixels(&unnamed), &inverted(&picture));
}

#[test]
fn a_binding_that_does_not_fit_is_an_error_that_names_it() {
    let mut game = Game::new();
    let small = game.add(ShaderBuffer::with_size(4, default()));
    let image = game.picture(&noise(2, 2));
    let row = Tensor::new([1, 3], vec![0.0_f32; 3]).unwrap();
    let asks =
        |input: Input| Bindings::default().with_input("x", input).with_output("y", Output::Tensor);
    let cases: [(Onnx, Bindings, &[&str]); 10] = [
        (
            models::positives(),
            asks(Input::Buffer { buffer: small.clone(), shape: vec![1] }),
            &["Compress", "data"],
        ),
        (models::identity(&[1, 10]), asks(image.clone().into()), &["\"x\"", "no picture"]),
        (models::gain(), asks(image.clone().into()), &["nothing feeds", "\"gain\""]),
        (
            models::double(),
            asks(row.clone().into()).with_input("z", gain(1.0)),
            &["\"z\"", "\"x\""],
        ),
        (
            models::double(),
            asks(row.clone().into()).with_output("z", Output::Tensor),
            &["no output \"z\""],
        ),
        (
            models::double(),
            Bindings::default().with_input("x", row.clone()),
            &["no output is bound"],
        ),
        (models::double(), asks(gain(1.0).into()), &["x", "[1]"]),
        (
            models::double(),
            asks(Input::Buffer { buffer: small.clone(), shape: vec![1, 3] }),
            &["\"x\"", "has 4 bytes", "needs 12"],
        ),
        (models::double(), asks(row.into()).with_output("y", small), &["\"y\"", "has 4 bytes"]),
        (models::identity(&[1, 7, FREE, FREE]), asks(image.into()), &["\"x\"", "1 to 4 channels"]),
    ];
    for (onnx, bindings, words) in cases {
        let model = game.model(&onnx);
        let network = game.spawn((Network::new(model), bindings));
        game.fails(network, words);
    }
}
