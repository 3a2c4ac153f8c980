//! Which parts of which textures a model sees.

use crate::{
    game::Game,
    models::{self, FREE, RGB},
    pictures::{assert_values, assert_within, inverted, noise, on_cpu},
    scene::Scene,
};
use bevy::{
    math::{Affine2, vec2},
    prelude::*,
    render::{render_resource::TextureFormat, storage::ShaderBuffer},
};
use bevy_infer::{
    engine::graph::{PadMode, Window},
    *,
};
use image::{RgbaImage, imageops};

fn framed(image: &Handle<Image>, framing: Framing) -> TextureToTensor {
    TextureToTensor { framing, ..TextureToTensor::new(image.clone()) }
}

/// The values of a tensor of these pictures.
fn planes(pictures: &[RgbaImage]) -> Vec<f32> {
    let plane = |picture: &RgbaImage, channel| {
        picture.pixels().map(|pixel| f32::from(pixel[channel]) / 255.0).collect::<Vec<_>>()
    };
    pictures.iter().flat_map(|picture| (0..3).flat_map(move |c| plane(picture, c))).collect()
}

fn cut(picture: &RgbaImage, x: u32, y: u32, side: u32) -> RgbaImage {
    imageops::crop_imm(picture, x, y, side, side).to_image()
}

/// `picture` at `x`, `y` on transparent black.
fn placed(picture: &RgbaImage, x: i64, y: i64, width: u32, height: u32) -> RgbaImage {
    let mut canvas = RgbaImage::new(width, height);
    imageops::replace(&mut canvas, picture, x, y);
    canvas
}

#[test]
fn a_letterbox_and_a_crop_keep_the_shape_and_map_back() {
    let mut game = Game::new();
    let picture = noise(9, 5);
    let (source, target) = (game.picture(&picture), game.target([9, 5]));
    let middle = cut(&picture, 2, 0, 5);
    for (framing, seen, drawn, corner) in [
        (Framing::Letterbox, placed(&picture, 0, 2, 9, 9), picture.clone(), vec2(0.0, -2.0)),
        (Framing::Crop, middle.clone(), placed(&middle, 2, 0, 9, 5), vec2(2.0, 0.0)),
    ] {
        let side = seen.width();
        let model = game.model(&models::identity(&[1, 3, side.into(), side.into()]));
        let source = framed(&source, framing.clone());
        assert_values(&game.tensor(model.clone(), source.clone()), &planes(&[seen]), 1e-6);

        let network =
            game.spawn((Network::new(model), source, TensorToTexture::new(target.clone())));
        let size = game.ready(network).input_size.unwrap();
        assert_within(0, &game.pixels(&target), &drawn);
        game.world_mut().despawn(network);
        let back = framing.to_picture(0, size, UVec2::new(9, 5)).unwrap();
        assert!(back.abs_diff_eq(Affine2::from_translation(corner), 1e-5), "{back}");
    }
}

#[test]
fn the_bars_of_a_letterbox_never_show_on_a_camera() {
    let mut scene = Scene::new(Camera2d);
    let model = scene.game.built(models::of(&[1, 3, 32, 32], |b, x| b.sub(1.0, x)));
    scene.apply(NeuralEffect { framing: Framing::Letterbox, ..NeuralEffect::new(model) });
    let (styled, expected) = (scene.pixels(), inverted(&scene.plain));
    for (x, y) in [(0, 0), (74, 50), (46, 18)] {
        assert_within(1, &cut(&styled, x, y, 1), &cut(&expected, x, y, 1));
    }
}

#[test]
fn regions_make_a_batch_and_move_without_a_rebuild() {
    let mut game = Game::new();
    let picture = noise(21, 13);
    let source = game.picture(&picture);
    let to_unit = Affine2::from_scale(vec2(21.0, 13.0).recip());
    let region = |x, y, angle| {
        to_unit * Affine2::from_scale_angle_translation(Vec2::splat(5.0), angle, vec2(x, y))
    };
    let turned = region(12.0, 6.0, std::f32::consts::FRAC_PI_2);
    let regions = vec![region(3.0, 1.0, 0.0), turned, region(18.0, -1.0, 0.0)];
    let mut seen = [
        cut(&picture, 3, 1, 5),
        imageops::rotate270(&cut(&picture, 7, 6, 5)),
        placed(&picture, -18, 1, 5, 5),
    ];
    let framing = Framing::Regions(regions.clone());
    let back = framing.to_picture(1, UVec2::splat(5), UVec2::new(21, 13)).unwrap();
    assert!(back.transform_point2(vec2(1.0, 2.0)).abs_diff_eq(vec2(10.0, 7.0), 1e-4));

    let free = game.model(&models::identity(&[FREE, 3, 5, 5]));
    assert_values(&game.tensor(free, framed(&source, framing.clone())), &planes(&seen), 1e-6);

    // This one takes a single picture, and has an input that all items share.
    let single = models::Onnx::default().input("x", &[1, 3, 5, 5]).input("gain", &[1]);
    let single = game.model(&single.node("Mul", &["x", "gain"], "y").output("y"));
    let bindings = Bindings::default().with_input("gain", models::gain_of(1.0));
    let bindings = bindings.with_output("y", Output::Tensor);
    let network = game.spawn((Network::new(single), framed(&source, framing), bindings));
    let check = |game: &mut Game, seen: &[RgbaImage]| {
        game.frames(3);
        assert_eq!(game.ready(network).builds, 1);
        let tensor = game.get::<Outputs>(network).get("y").unwrap();
        assert_eq!(tensor.shape(), [3, 3, 5, 5]);
        assert_values(tensor, &planes(seen), 1e-6);
    };
    check(&mut game, &seen);

    // The same regions in reverse, as another model's output.
    let rows = regions.iter().rev().flat_map(|region| {
        let [a, c, b, d, x, y] = (region.to_cols_array()).map(|value| value / 2.0);
        [a, b, x, c, d, y]
    });
    let halves = Tensor::new([6, 3], rows.collect()).unwrap();
    let (buffer, double) =
        (game.add(ShaderBuffer::with_size(72, default())), game.model(&models::double()));
    let bindings = Bindings::default().with_input("x", halves).with_output("y", buffer.clone());
    let finder = game.spawn((Network::new(double), bindings));
    game.ready(finder);
    game.edit::<TextureToTensor>(network).framing =
        Framing::RegionBuffer { buffer: buffer.clone(), count: 3 };
    seen.reverse();
    check(&mut game, &seen);

    game.edit::<TextureToTensor>(network).framing = Framing::RegionBuffer { buffer, count: 4 };
    game.fails(network, &["has 72 bytes", "needs 96"]);
    game.edit::<TextureToTensor>(network).framing = Framing::Regions(Vec::new());
    game.fails(network, &["\"x\"", "empty"]);
}

#[test]
fn overlapping_tiles_give_what_the_whole_picture_would() {
    let mut game = Game::new();
    let blur = |shape| {
        models::of(shape, |b, x| {
            let padded = b.pad(x, &[(0, 0), (0, 0), (1, 1), (1, 1)], PadMode::Edge)?;
            b.average_pool(padded, &[Window::new(3, 1); 2])
        })
    };
    let (tiled, picture) = (game.built(blur(&[1, 3, 16, 16])), noise(45, 27));
    let (network, target) = game.filter(tiled, &picture);
    game.edit::<TextureToTensor>(network).framing = Framing::Tiles { overlap: 4 };
    assert_eq!(game.ready(network).output_size, Some(UVec2::new(45, 27)));
    assert_within(1, &game.pixels(&target), &on_cpu(&blur(RGB), &picture));

    // Lower than one tile, and enlarged.
    let (picture, target) = (noise(45, 7), game.target([90, 14]));
    let enlarge = game.built(models::of(&[1, 3, 16, 16], |b, x| b.repeat(x, &[1, 1, 2, 2])));
    let source = framed(&game.picture(&picture), Framing::Tiles { overlap: 8 });
    game.insert(network, (Network::new(enlarge), source, TensorToTexture::new(target.clone())));
    game.ready(network);
    assert_within(1, &game.pixels(&target), &imageops::resize(&picture, 90, 14, imageops::Nearest));

    game.edit::<TextureToTensor>(network).framing = Framing::Tiles { overlap: 9 };
    game.fails(network, &["overlap"]);
}

#[test]
fn textures_are_joined_on_channels_or_in_a_batch() {
    let mut game = Game::new();
    let pictures = [noise(7, 3), inverted(&noise(7, 3))];
    let [first, second] = [0, 1].map(|index| Input::from(game.picture(&pictures[index])));
    let batch = game.model(&models::identity(&[2, 3, FREE, FREE]));
    let joined = Input::Batch(vec![first.clone(), second.clone()]);
    assert_values(&game.tensor(batch, joined), &planes(&pictures), 1e-6);

    // Colour follows the model's settings or its own; data is passed as it is, at any size.
    let height = game.texture([1, 1], TextureFormat::R32Float, &(-7.0_f32).to_le_bytes());
    let mean = PictureSettings { channels: Some(Channels::Mean), ..default() };
    let gray = TextureToTensor {
        settings: Some(mean),
        ..TextureToTensor::new(game.picture(&pictures[1]))
    };
    let input = PictureSettings { range: Some((0.0, 2.0)), ..default() };
    let settings = ModelSettings { input, ..default() };
    let model = game.model_with(&models::identity(&[1, FREE, FREE, 5]), settings);
    let joined = Input::Channels(vec![first.clone(), height.into(), gray.into()]);
    let expected = pictures[0].pixels().flat_map(|pixel| {
        let [r, g, b, _] = pixel.0.map(|byte| f32::from(byte) / 255.0);
        [2.0 * r, 2.0 * g, 2.0 * b, -7.0, 1.0 - (r + g + b) / 3.0]
    });
    assert_values(&game.tensor(model.clone(), joined), &expected.collect::<Vec<_>>(), 1e-5);

    let bindings = Bindings::default().with_input("x", Input::Channels(vec![first, second]));
    let network = game.spawn((Network::new(model), bindings.with_output("y", Output::Tensor)));
    game.fails(network, &["\"x\"", "6 channels"]);
}
