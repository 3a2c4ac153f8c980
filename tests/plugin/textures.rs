//! Textures to tensors and back. Two mistakes can cancel, so the tensor is checked as well.

use crate::{
    common::target_image,
    game::Game,
    models::{self, FREE, Onnx, RGB},
    pictures::{assert_values, assert_within, inverted, noise, on_cpu},
};
use bevy::{prelude::*, render::render_resource::TextureFormat};
use bevy_infer::*;
use bytemuck::cast_slice;
use image::{Rgba, RgbaImage};

/// Half a step of a byte: what a device may lose in decoding sRGB.
const BYTE: f32 = 0.5 / 255.0;

fn both_ways(picture: PictureSettings) -> ModelSettings {
    ModelSettings { input: picture.clone(), output: picture, ..default() }
}

#[test]
fn a_model_that_passes_its_input_through_changes_no_byte() {
    let mut game = Game::new();
    let mut picture = noise(67, 41);
    for (index, pixel) in picture.pixels_mut().enumerate() {
        pixel[3] = index as u8;
    }
    let model = game.model(&models::identity(RGB));
    let (network, target) = game.filter(model, &picture);
    game.ready(network);
    assert_within(0, &game.pixels(&target), &picture);
}

#[test]
fn a_model_sees_each_srgb_byte_exactly() {
    let mut game = Game::new();
    let ramp = game.picture(&RgbaImage::from_fn(256, 1, |x, _| Rgba([x as u8; 4])));
    let model = game.model(&models::identity(RGB));
    let expected: Vec<_> = (0..=255_u8).map(|byte| f32::from(byte) / 255.0).collect();
    assert_values(&game.tensor(model, TextureToTensor::new(ramp)), &expected.repeat(3), 1e-6);
}

#[test]
fn conventions_decide_the_tensor_and_are_undone_on_the_way_out() {
    let mut game = Game::new();
    // One column: orange over blue.
    let picture = RgbaImage::from_vec(1, 2, vec![255, 128, 0, 255, 0, 51, 255, 255]).unwrap();
    let source = game.picture(&picture);
    let plain = PictureSettings::default;
    let nhwc = &[1, FREE, FREE, 3];
    let bgr_bytes = models::identity(RGB)
        .metadata("image.bitmappixelformat", "BGR8")
        .metadata("Image.NominalPixelRange", "NominalRange_0_255");
    let normalised =
        PictureSettings { mean: [0.5, 0.0, 1.0], deviation: [0.5, 2.0, 1.0], ..plain() };
    let cases: [(Onnx, PictureSettings, [f32; 6]); 10] = [
        (models::identity(RGB), plain(), [1.0, 0.0, 0.502, 0.2, 0.0, 1.0]),
        (models::identity(&[3, FREE, FREE]), plain(), [1.0, 0.0, 0.502, 0.2, 0.0, 1.0]),
        (models::identity(nhwc), plain(), [1.0, 0.502, 0.0, 0.0, 0.2, 1.0]),
        (
            models::identity(&[FREE; 4]),
            PictureSettings { layout: Some(Layout::Nhwc), ..plain() },
            [1.0, 0.502, 0.0, 0.0, 0.2, 1.0],
        ),
        (
            models::identity(RGB),
            PictureSettings { color_space: Some(ColorSpace::Linear), ..plain() },
            [1.0, 0.0, 0.216, 0.033, 0.0, 1.0],
        ),
        (
            models::identity(RGB),
            PictureSettings { flip: true, ..plain() },
            [0.0, 1.0, 0.2, 0.502, 1.0, 0.0],
        ),
        (models::identity(RGB), normalised, [1.0, -1.0, 0.251, 0.1, -1.0, 0.0]),
        (bgr_bytes.clone(), plain(), [0.0, 255.0, 128.0, 51.0, 255.0, 0.0]),
        (
            bgr_bytes,
            PictureSettings { range: Some((-1.0, 1.0)), ..plain() },
            [-1.0, 1.0, 0.004, -0.6, 1.0, -1.0],
        ),
        (models::identity(nhwc).of_bytes(), plain(), [255.0, 128.0, 0.0, 0.0, 51.0, 255.0]),
    ];
    for (onnx, settings, expected) in cases {
        let model = game.model_with(&onnx, both_ways(settings));
        let tensor = game.tensor(model.clone(), TextureToTensor::new(source.clone()));
        assert_values(&tensor, &expected, BYTE * expected.into_iter().fold(2.0, f32::max));

        let (network, target) = game.filter(model, &picture);
        game.ready(network);
        assert_within(0, &game.pixels(&target), &picture);
    }
}

#[test]
fn one_channel_is_luma_and_four_carry_alpha() {
    let mut game = Game::new();
    let picture = RgbaImage::from_pixel(1, 1, Rgba([255, 0, 255, 51]));
    let source = TextureToTensor::new(game.picture(&picture));
    let [gray, rgba] =
        [1, 4].map(|channels| game.model(&models::identity(&[1, channels, FREE, FREE])));
    assert_values(&game.tensor(gray.clone(), source.clone()), &[0.413], BYTE);
    assert_values(&game.tensor(rgba, source), &[1.0, 0.0, 1.0, 0.2], BYTE);

    let (network, target) = game.filter(gray, &picture);
    game.ready(network);
    assert_eq!(game.bytes(&target), [105, 105, 105, 51]);
}

#[test]
fn a_model_sees_the_same_colour_in_any_format() {
    let mut game = Game::new();
    let model = game.model(&models::identity(RGB));
    let (color, gray) = ([1.0, 0.502, 0.0], [0.2; 3]);
    let cases: [(TextureFormat, &[u8], [f32; 3]); 13] = [
        (TextureFormat::Rg11b10Ufloat, cast_slice(&[0x3c0_u32 | 0x32f << 11]), [1.0, 0.504, 0.0]),
        (TextureFormat::Depth16Unorm, cast_slice(&[13107_u16]), gray),
        (TextureFormat::Bgra8UnormSrgb, &[0, 128, 255, 255], color),
        (TextureFormat::Rgba8Unorm, &[255, 55, 0, 255], color),
        (TextureFormat::Rgba16Float, cast_slice(&[0x3c00_u16, 0x32e8, 0, 0x3c00]), color),
        (TextureFormat::Rgba32Float, cast_slice(&[7.0_f32, 0.216, -1.0, 1.0]), color),
        (TextureFormat::Rgb10a2Unorm, cast_slice(&[1023_u32 | 221 << 10]), color),
        (TextureFormat::Rgba32Float, cast_slice(&[f32::INFINITY, 0.216, f32::NAN, 1.0]), color),
        (TextureFormat::R8Unorm, &[51], gray),
        (TextureFormat::R16Uint, cast_slice(&[13107_u16]), gray),
        (TextureFormat::R16Sint, cast_slice(&[6553_i16]), gray),
        (TextureFormat::R32Float, cast_slice(&[-300.0_f32]), [-300.0; 3]),
        (TextureFormat::Rg8Snorm, &[127, 0x81], [1.0, -1.0, 0.0]),
    ];
    for (format, bytes, expected) in cases {
        let source = TextureToTensor::new(game.texture([1, 1], format, bytes));
        assert_values(&game.tensor(model.clone(), source), &expected, BYTE);
    }
}

#[test]
fn a_compressed_texture_is_read_like_any_other() {
    let mut game = Game::new();
    // One block whose first row is red and whose other rows are blue.
    let block = [0x00, 0xf8, 0x1f, 0x00, 0x00, 0x55, 0x55, 0x55];
    let source = game.texture([4, 4], TextureFormat::Bc1RgbaUnormSrgb, &block);
    let (model, target) = (game.model(&models::identity(RGB)), game.target([4, 4]));
    let network = game.connect(model, &source, &target);
    game.ready(network);
    let color = |_, y| Rgba(if y == 0 { [255, 0, 0, 255] } else { [0, 0, 255, 255] });
    assert_within(0, &game.pixels(&target), &RgbaImage::from_fn(4, 4, color));
}

#[test]
fn a_data_target_gets_raw_values_in_full_precision() {
    let mut game = Game::new();
    let heights = [-1234.5_f32, 0.216, 100_000.25];
    let source = game.texture([3, 1], TextureFormat::R32Float, cast_slice(&heights));
    let target = game.add(target_image(UVec2::new(3, 1), TextureFormat::R32Float));
    let model = game.model(&models::identity(&[1, 1, FREE, FREE]));
    let network = game.connect(model, &source, &target);
    assert_eq!(game.ready(network).precision_reason, PrecisionReason::NotOnlyPictures);
    assert_eq!(game.bytes(&target), cast_slice::<f32, u8>(&heights));
}

#[test]
fn shrinking_takes_in_every_pixel() {
    let mut game = Game::new();
    let stripes = RgbaImage::from_fn(64, 32, |x, _| Rgba([if x % 8 == 0 { 255 } else { 0 }; 4]));
    let image = game.picture(&stripes);
    let linear = both_ways(PictureSettings { color_space: Some(ColorSpace::Linear), ..default() });
    let free = game.model_with(&models::identity(RGB), linear.clone());
    let fixed = game.model_with(&models::identity(&[1, 3, 4, 8]), linear);
    for (model, resolution) in [
        (&free, Resolution::Scale(0.125)),
        (&free, Resolution::Height(4)),
        (&free, Resolution::Exact(UVec2::new(8, 4))),
        (&fixed, Resolution::Full),
    ] {
        let tensor = game.tensor(
            model.clone(),
            TextureToTensor { resolution, ..TextureToTensor::new(image.clone()) },
        );
        assert_eq!(tensor.shape(), [1, 3, 4, 8]);
        let inside = Tensor::new([6], tensor.to_vec::<f32>()[1..7].to_vec()).unwrap();
        assert_values(&inside, &[0.125; 6], 1e-4);
    }
}

#[test]
fn a_small_result_is_enlarged_bilinearly() {
    let mut game = Game::new();
    let source = game.picture(&RgbaImage::from_fn(2, 1, |x, _| Rgba([200 * x as u8, 0, 0, 255])));
    let (model, target) = (game.model(&models::identity(RGB)), game.target([4, 1]));
    let network = game.connect(model, &source, &target);
    game.ready(network);
    let reds: Vec<_> = game.pixels(&target).pixels().map(|pixel| pixel[0]).collect();
    assert_eq!(reds, [0, 50, 150, 200]);
}

#[test]
fn a_size_that_the_model_cannot_take_is_padded_and_cropped() {
    let mut game = Game::new();
    let (onnx, picture) = (models::skip_connection(), noise(37, 21));
    let model = game.model(&onnx);
    let (network, target) = game.filter(model, &picture);
    assert_eq!(game.ready(network).output_size, Some(UVec2::new(37, 21)));

    let padded = RgbaImage::from_fn(40, 24, |x, y| picture[(x.min(36), y.min(20))]);
    let expected =
        image::imageops::crop_imm(&on_cpu(&onnx.model(), &padded), 0, 0, 37, 21).to_image();
    assert_within(1, &game.pixels(&target), &expected);
}

#[test]
fn chained_networks_run_in_order_within_a_frame() {
    let mut game = Game::new();
    let (first, second) = (noise(9, 5), inverted(&noise(9, 5)));
    let images =
        [game.picture(&first), game.target([9, 5]), game.target([9, 5]), game.target([9, 5])];
    let model = game.model(&models::invert());
    for step in [2, 0, 1] {
        let network = game.connect(model.clone(), &images[step], &images[step + 1]);
        game.ready(network);
    }
    game.replace(&images[0], Image::from_dynamic(second.into(), true, default()));
    game.frames(1);
    assert_within(1, &game.pixels(&images[3]), &first);
}

#[test]
fn a_texture_can_be_both_source_and_target() {
    let mut game = Game::new();
    let mut image = target_image(UVec2::ONE, TextureFormat::Rgba8UnormSrgb);
    image.data = Some(vec![10, 20, 30, 40]);
    let (image, model) = (game.add(image), game.model(&models::invert()));
    let network = game.connect(model, &image, &image);
    game.ready(network);
    let mut seen = [(); 2].map(|()| {
        game.frames(1);
        game.bytes(&image)
    });
    seen.sort();
    assert_eq!(seen, [[10, 20, 30, 40], [245, 235, 225, 40]]);
}

#[test]
fn an_unfit_texture_is_an_error_that_says_what_to_change() {
    let mut game = Game::new();
    let model = game.model(&models::invert());
    let (source, target) = (game.picture(&noise(4, 4)), game.target([4, 4]));
    let mut altered = |format, change: fn(&mut Image)| {
        let mut image = target_image(UVec2::splat(4), format);
        image.data = None;
        change(&mut image);
        game.add(image)
    };
    let color = TextureFormat::Rgba8UnormSrgb;
    let unreadable =
        altered(color, |i| i.texture_descriptor.usage = wgpu::TextureUsages::RENDER_ATTACHMENT);
    let layered = altered(color, |image| image.texture_descriptor.size.depth_or_array_layers = 2);
    let mipped = altered(color, |image| {
        image.texture_descriptor.mip_level_count = 2;
        image.texture_descriptor.usage = wgpu::TextureUsages::RENDER_ATTACHMENT;
    });
    let integer = altered(TextureFormat::Rgba8Uint, |_| {});
    let on_cpu =
        altered(color, |image| image.asset_usage = bevy::asset::RenderAssetUsages::MAIN_WORLD);
    let missing = game.world().load_asset("missing.png");
    let unknown = game.world().resource::<Assets<Image>>().reserve_handle();
    for (source, target, words) in [
        (&source, &source, ["\"y\"", "RENDER_ATTACHMENT"]),
        (&unreadable, &target, ["\"x\"", "TEXTURE_BINDING"]),
        (&layered, &target, ["\"x\"", "one 2D layer"]),
        (&source, &mipped, ["\"y\"", "TEXTURE_BINDING"]),
        (&source, &integer, ["\"y\"", "Rgba8Uint"]),
        (&on_cpu, &target, ["never reaches the GPU", "RENDER_WORLD"]),
        (&unknown, &target, ["an image", "no asset"]),
        (&missing, &target, ["missing.png", "not found"]),
    ] {
        let network = game.connect(model.clone(), source, target);
        game.fails(network, &words);
    }

    let network = game.connect(model, &source, &target);
    game.edit::<TextureToTensor>(network).resolution = Resolution::Scale(1e12);
    game.fails(network, &["lower the resolution"]);
    game.edit::<TextureToTensor>(network).resolution = Resolution::Full;
    game.ready(network);
    assert_within(1, &game.pixels(&target), &inverted(&noise(4, 4)));
}
