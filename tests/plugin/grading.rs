//! Colour grading through a 3D look-up table.

use crate::{
    game::Game,
    models::{self, RGB},
    pictures::{assert_within, inverted, noise},
};
use bevy::{
    prelude::*,
    render::render_resource::{Extent3d, TextureDimension, TextureFormat},
};
use bevy_infer::*;
use image::{Rgba, RgbaImage};

/// The corners of a colour cube, red changing fastest.
fn corners() -> impl Iterator<Item = [u8; 3]> {
    (0..8).map(|index| [index & 1, index >> 1 & 1, index >> 2])
}

#[test]
fn a_cube_file_grades_the_result_over_its_domain() {
    // Rotates the channels, and takes 0.5 for white.
    let rows: String = corners().map(|[r, g, b]| format!("{g} {b} {r}\r\n")).collect();
    let folder = tempfile::TempDir::new().unwrap();
    let text = format!("LUT_3D_SIZE 2\r\nDOMAIN_MAX 0.5 0.5 0.5\r\n{rows}");
    std::fs::write(folder.path().join("turn.cube"), &text).unwrap();
    std::fs::write(folder.path().join("cut.cube"), &text[..text.len() - 7]).unwrap();

    let mut game = Game::with(folder.path(), default());
    let (model, picture) = (game.model(&models::identity(RGB)), noise(19, 11));
    let (network, target) = game.filter(model, &picture);
    let lut = game.world().load_asset("turn.cube");
    game.world_mut().entity_mut(network).insert(ColorGrade(lut));
    game.ready(network);
    let expected = RgbaImage::from_fn(19, 11, |x, y| {
        let [r, g, b, a] = picture[(x, y)].0.map(|byte| byte.saturating_mul(2));
        Rgba([g, b, r, a])
    });
    assert_within(1, &game.pixels(&target), &expected);

    game.edit::<ColorGrade>(network).0 = game.world().load_asset("cut.cube");
    game.fails(network, &["cut.cube", "7 colours"]);
}

#[test]
fn any_3d_image_can_be_the_table_and_changing_it_rebuilds_nothing() {
    let mut game = Game::new();
    let (model, picture) = (game.model(&models::identity(RGB)), noise(19, 11));
    let (network, target) = game.filter(model, &picture);
    game.ready(network);
    let grade = |game: &mut Game, image| {
        let lut = game.add(Lut::new(image));
        game.world_mut().entity_mut(network).insert(ColorGrade(lut));
    };

    // From 200 down to 55, which reads differently if the format is taken for linear light.
    let texel = |corner: [u8; 3]| corner.map(|bit| 200 - 145 * bit).into_iter().chain([255]);
    let mut expected = inverted(&picture);
    for pixel in expected.pixels_mut() {
        for byte in &mut pixel.0[..3] {
            *byte = (55.0 + f32::from(*byte) * 145.0 / 255.0).round() as u8;
        }
    }
    for format in [TextureFormat::Rgba8Unorm, TextureFormat::Rgba8UnormSrgb] {
        let size = Extent3d { width: 2, height: 2, depth_or_array_layers: 2 };
        let bytes = corners().flat_map(texel).collect();
        let image = game.add(Image::new(size, TextureDimension::D3, bytes, format, default()));
        grade(&mut game, image);
        game.frames(1);
        assert_within(1, &game.pixels(&target), &expected);
    }
    assert_eq!(game.ready(network).builds, 1);

    let flat = game.picture(&picture);
    grade(&mut game, flat);
    game.fails(network, &["3D"]);
}
