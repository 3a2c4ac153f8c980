//! Parts of outputs, mip levels, array layers and baking.

use crate::{
    common::target_image,
    game::Game,
    models::{self, FREE},
    pictures::{assert_within, inverted, noise},
};
use bevy::{prelude::*, render::render_resource::TextureFormat};
use bevy_infer::*;

#[test]
fn one_output_fills_several_textures_with_the_items_and_channels_chosen() {
    let mut game = Game::new();
    let model = game.model(&models::identity(&[2, 5, FREE, FREE]));
    let planes = (0..10_u8).flat_map(|n| [f32::from(n) / 10.0; 42]);
    let values = Tensor::new([2, 5, 6, 7], planes.collect());
    let color = game.target([1, 1]);
    let height = game.add(target_image(UVec2::ONE, TextureFormat::R32Float));
    let metres = PictureSettings { range: Some((0.0, 0.01)), ..default() };
    let part = |image: &Handle<Image>, item, channels| TensorToTexture {
        item,
        channels: Some(channels),
        ..TensorToTexture::new(image.clone())
    };
    let bindings = Bindings::default()
        .with_input("x", values.unwrap())
        .with_output("y", part(&color, 1, 1..4))
        .with_output("y", TensorToTexture { settings: Some(metres), ..part(&height, 0, 4..5) });
    let network = game.spawn((Network::new(model), bindings));
    game.ready(network);
    let expected = image::RgbaImage::from_pixel(1, 1, [153, 179, 204, 255].into());
    assert_within(1, &game.pixels(&color), &expected);
    assert!((bytemuck::pod_read_unaligned::<f32>(&game.bytes(&height)) - 40.0).abs() < 1e-4);

    for (target, words) in [
        (part(&color, 2, 0..3), "no item 2"),
        (part(&color, 0, 3..6), "3..6"),
        (TensorToTexture::new(color.clone()), "1 to 4 channels"),
        (TensorToTexture { layer: Some(1), ..part(&color, 0, 0..3) }, "no layer 1"),
    ] {
        game.edit::<Bindings>(network).set_output("y", target);
        game.fails(network, &["\"y\"", words]);
    }
}

#[test]
fn a_bake_fills_every_layer_and_mip_level_and_leaves_an_ordinary_image() {
    let mut game = Game::new();
    let pictures = [noise(7, 5), inverted(&noise(7, 5))];
    let sources = pictures.each_ref().map(|picture| Input::from(game.picture(picture)));
    let mut image = Image::new_target_texture(7, 5, TextureFormat::Rgba8UnormSrgb, None);
    image.data = None;
    image.texture_descriptor.size.depth_or_array_layers = 2;
    image.texture_descriptor.mip_level_count = 3;
    let (image, model) = (game.add(image), game.model(&models::identity(models::RGB)));
    let bindings = Bindings::default().with_input("x", Input::Batch(sources.into()));
    let network = game.spawn(bindings);
    game.frames(2);
    game.world_mut().entity_mut(network).observe(|baked: On<Baked>, mut commands: Commands| {
        commands.entity(baked.entity).insert(Name::new("baked"));
    });
    let bake = |game: &mut Game, target| {
        game.insert(network, (Network::new(model.clone()), target, Bake));
        game.run_until(|game| game.world_mut().entity_mut(network).take::<Name>().is_some());
        game.frames(2);
        assert!(game.world().get::<RunningProgram>(network).is_none());
        game.world().resource::<Assets<Image>>().get(&image).unwrap().data.clone().unwrap()
    };

    let data = bake(&mut game, TensorToTexture::new(image.clone()));
    let layer_bytes = 4 * (7 * 5 + 3 * 2 + 1);
    assert_eq!(data.len(), 2 * layer_bytes);
    for (layer, picture) in data.chunks(layer_bytes).zip(&pictures) {
        assert_eq!(layer[..picture.len()], **picture);
        // The last level is the mean of the light.
        for channel in 0..3 {
            let light =
                picture.pixels().map(|p| Srgba::gamma_function(f32::from(p[channel]) / 255.0));
            let mean = Srgba::gamma_function_inverse(light.sum::<f32>() / 35.0) * 255.0;
            assert!((f32::from(layer[layer_bytes - 4 + channel]) - mean).abs() <= 1.0);
        }
    }

    let again =
        bake(&mut game, TensorToTexture { layer: Some(1), ..TensorToTexture::new(image.clone()) });
    assert_eq!(again, data[..layer_bytes].repeat(2));
}
