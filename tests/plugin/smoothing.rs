//! What is kept from frame to frame: the picture, and the statistics of normalisation.

use crate::{
    common::target_image,
    game::Game,
    models::{self, gain_of},
    pictures::{assert_within, distance, noise, on_cpu},
    scene::{SIZE, Scene},
};
use bevy::{
    camera::Hdr,
    core_pipeline::{prepass::MotionVectorPrepass, tonemapping::Tonemapping},
    prelude::*,
    render::render_resource::TextureFormat,
};
use bevy_infer::*;
use image::{Rgba, RgbaImage, imageops};

fn light(pixel: Rgba<u8>) -> Vec3 {
    Srgba::from_u8_array(pixel.0).to_vec3().map(Srgba::gamma_function)
}

#[test]
fn the_last_result_follows_motion_and_is_dropped_where_the_scene_changes_or_on_a_cut() {
    let mut scene = Scene::new((Camera3d::default(), MotionVectorPrepass));
    let set_gain = |scene: &mut Scene, gain| {
        scene.insert(Bindings::default().with_input("gain", gain_of(gain)));
    };
    set_gain(&mut scene, 1.0);
    scene.insert(Smoothing { picture: 0.5, ..default() });
    let model = scene.game.model(&models::gain());
    scene.apply(NeuralEffect::new(model));
    scene.game.settle();
    assert_within(1, &scene.pixels(), &scene.plain);

    // The model turns black as the box jumps left, so all that shows comes from the history.
    set_gain(&mut scene, 0.0);
    scene.game.edit::<Transform>(scene.camera).translation.x = 1.1;
    let frame = scene.next_frame();
    let (sky, old_place, new_place) = ((70, 45), (47, 19), (20, 19));
    assert!(light(frame[sky]).abs_diff_eq(light(scene.plain[sky]) / 2.0, 0.01));
    assert_eq!(frame[old_place].0, [0, 0, 0, 255]);
    assert_eq!(scene.plain[new_place], scene.plain[sky]);
    let moved = light(frame[new_place]);
    assert!(moved.x > 0.03 && moved.x > 2.0 * moved.z, "{moved}");

    scene.game.edit::<Smoothing>(scene.camera).cut();
    assert!(scene.next_frame().pixels().all(|pixel| pixel.0 == [0, 0, 0, 255]));
    assert_eq!(scene.game.ready(scene.camera).builds, 1);
}

#[test]
fn statistics_can_be_frozen_or_smoothed_so_that_a_flash_leaves_the_rest_alone() {
    let mut game = Game::new();
    let (calm, onnx) = (noise(33, 20), models::instance_norm());
    let mut flash = calm.clone();
    imageops::replace(&mut flash, &RgbaImage::from_pixel(33, 10, [255; 4].into()), 0, 10);
    let top = |picture: &RgbaImage| imageops::crop_imm(picture, 0, 0, 33, 10).to_image();
    let [before, after] = [&calm, &flash].map(|picture| top(&on_cpu(&onnx, picture)));
    assert!(distance(&before, &after) > 15);

    let model = game.built(onnx);
    let (network, target) = game.filter(model, &calm);
    game.insert(network, Smoothing { statistics: 1.0, ..default() });
    game.ready(network);
    let [calm, flash] = [&calm, &flash].map(|picture| game.picture(picture));
    game.edit::<TextureToTensor>(network).image = flash;
    game.frames(3);
    assert_within(1, &top(&game.pixels(&target)), &before);

    // They outlive a resize.
    for resolution in [Resolution::Scale(2.0), Resolution::Full] {
        game.edit::<TextureToTensor>(network).resolution = resolution;
        game.ready(network);
    }
    assert_within(1, &top(&game.pixels(&target)), &before);

    game.edit::<Smoothing>(network).statistics = 0.5;
    game.frames(1);
    let halfway = top(&game.pixels(&target));
    assert!(distance(&halfway, &before) > 5 && distance(&halfway, &after) > 5);
    game.frames(10);
    assert_within(1, &top(&game.pixels(&target)), &after);

    game.edit::<TextureToTensor>(network).image = calm;
    game.edit::<Smoothing>(network).cut();
    game.frames(1);
    assert_within(1, &top(&game.pixels(&target)), &before);
}

#[test]
fn nan_and_infinite_pixels_neither_spread_nor_stay() {
    let mut scene = Scene::new((Camera2d, Hdr, Tonemapping::None, Msaa::Off));
    scene.game.replace(&scene.target, target_image(SIZE.into(), TextureFormat::Rgba16Float));
    let spark = Sprite::from_color(Color::WHITE, Vec2::splat(4.0));
    let spark = scene.game.spawn((spark, Transform::from_xyz(-20.0, 0.0, 0.0)));
    let halves = |scene: &mut Scene, color: [f32; 3]| -> Vec<u16> {
        scene.game.edit::<Sprite>(spark).color = LinearRgba::from_f32_array_no_alpha(color).into();
        scene.game.frames(3);
        bytemuck::pod_collect_to_vec(&scene.game.bytes(&scene.target))
    };
    let (broken, sound) = ([f32::NAN, f32::INFINITY, 0.5], [0.0, 1.0, 0.5]);
    scene.game.settle();
    assert!(halves(&mut scene, broken).iter().any(|half| half & 0x7fff > 0x7c00), "no NaN");

    halves(&mut scene, sound);
    let linear = PictureSettings { color_space: Some(ColorSpace::Linear), ..default() };
    let settings = ModelSettings { input: linear.clone(), output: linear, ..default() };
    let model = scene.game.add(NeuralModel::new(models::instance_norm(), settings).unwrap());
    scene.insert(Smoothing { picture: 0.9, statistics: 0.9, ..default() });
    scene.apply(NeuralEffect { stage: EffectStage::BeforeTonemapping, ..NeuralEffect::new(model) });
    scene.game.settle();
    let expected = halves(&mut scene, sound);
    for color in [broken, sound] {
        let frame = halves(&mut scene, color);
        assert!(frame.iter().zip(&expected).all(|(a, b)| a.abs_diff(*b) <= 2));
    }
}
