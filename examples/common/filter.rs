//! Passes a picture file through a model, texture to texture, with no window.

use crate::common;
use bevy::{
    asset::RenderAssetUsages,
    log::{Level, LogPlugin},
    prelude::*,
    render::{render_resource::TextureFormat, renderer::RenderDevice},
};
use bevy_infer::{
    InferPlugin, Network, NeuralModel, RunningProgram, TensorToTexture, TextureToTensor,
};
use image::{DynamicImage, RgbaImage};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Files {
    /// A PNG or JPEG file
    input: PathBuf,
    /// Where to write the result
    output: PathBuf,
}

pub fn app(assets: AssetPlugin) -> App {
    let log = LogPlugin { level: Level::WARN, ..default() };
    let mut app = App::new();
    app.add_plugins((common::headless_plugins().set(assets).set(log), InferPlugin::default()));
    app.finish();
    app.cleanup();
    app
}

pub fn run(
    app: &mut App,
    model: Handle<NeuralModel>,
    Files { input, output }: &Files,
) -> common::Result {
    let picture = image::open(input).map_err(|error| format!("{}: {error}", input.display()))?;
    let world = app.world_mut();
    let mut size = UVec2::new(picture.width(), picture.height());
    let longest = world.resource::<RenderDevice>().limits().max_texture_dimension_2d;
    if size.max_element() > longest {
        return Err(format!("this GPU takes pictures of at most {longest} pixels a side").into());
    }
    let pixels = picture.to_rgba8().into();
    let source = world.add_asset(Image::from_dynamic(pixels, true, RenderAssetUsages::default()));
    let blank = |size| common::target_image(size, TextureFormat::Rgba8UnormSrgb);
    let target = world.add_asset(blank(size));
    let network =
        (Network::new(model), TextureToTensor::new(source), TensorToTexture::new(target.clone()));
    let network = world.spawn(network).id();
    common::run_until_ready(app, network)?;

    let program = app.world().get::<RunningProgram>(network).ok_or("nothing ran")?;
    println!("precision: {} ({})", program.precision, program.precision_reason);
    // An upscaler, say, makes another size than it is given.
    if let Some(made) = program.output_size.filter(|&made| made != size) {
        size = made;
        app.world_mut().resource_mut::<Assets<Image>>().insert(&target, blank(size))?;
        common::run_until_ready(app, network)?;
    }

    let pixels = RgbaImage::from_vec(size.x, size.y, common::read_back(app, &target)?);
    let mut result = DynamicImage::from(pixels.ok_or("the result has the wrong size")?);
    if !picture.has_alpha() {
        result = result.into_rgb8().into();
    }
    result.save(output).map_err(|error| format!("{}: {error}", output.display()).into())
}
