//! The village is rendered at half size, and a network makes the full-size frame of it.
//!
//! With `--screenshot FILE` it also compares the network with bicubic enlargement.

#[expect(dead_code, reason = "the model is one of the project's assets")]
mod common;
#[path = "style_transfer/scene/mod.rs"]
mod scene;
#[path = "common/screen.rs"]
mod screen;

use bevy::{camera::Hdr, prelude::*, render::render_resource::TextureFormat};
use bevy_infer::{InferPlugin, NetworkState, NeuralEffect, RunningProgram};
use clap::Parser;
use image::{RgbImage, imageops};
use screen::Screen;
use std::{process::ExitCode, time::Duration};

/// A scene that is rendered at half size and enlarged by a network.
#[derive(Parser)]
struct Arguments {
    /// Use an HDR camera
    #[arg(long)]
    hdr: bool,
    /// At how many moments to compare with bicubic enlargement, before a screenshot
    #[arg(long, value_name = "N", default_value_t = 1)]
    views: u32,
    #[command(flatten)]
    screen: Screen,
}

fn main() -> ExitCode {
    let Arguments { hdr, views, screen } = Arguments::parse_from(screen::arguments());
    let mut app = App::new();
    app.add_plugins((screen.plugins(), InferPlugin::default(), scene::plugin))
        .add_systems(Update, (switch, describe).chain());

    let world = app.world_mut();
    // This one component is all that upscaling takes.
    let effect = NeuralEffect::upscale(world.load_asset("models/upscale_2x.onnx"), 2.0);
    let camera = world.spawn((scene::camera(), effect)).id();
    if hdr {
        world.entity_mut(camera).insert(Hdr);
    }
    if screen.file().is_none() {
        world.spawn(screen::caption());
    }
    common::exit_code(screen.run(app, camera, |app, target| {
        (0..views.max(1)).try_for_each(|_| compare(app, camera, target, screen.size))
    }))
}

fn switch(keys: Res<ButtonInput<KeyCode>>, mut effect: Single<&mut NeuralEffect>) {
    if keys.just_pressed(KeyCode::Space) {
        effect.strength = 1.0 - effect.strength;
    }
    // Outside its region, the small frame is only stretched.
    if keys.just_pressed(KeyCode::KeyS) {
        effect.region.min.x = 0.5 - effect.region.min.x;
    }
}

fn describe(
    camera: Single<(&NeuralEffect, &NetworkState, Option<&RunningProgram>)>,
    mut text: Single<&mut Text>,
) {
    let (effect, state, program) = *camera;
    text.0 = match program.and_then(|program| program.input_size) {
        _ if effect.strength == 0.0 => "Rendered at full size".into(),
        Some(UVec2 { x, y }) => format!("Rendered at {x}x{y} and enlarged by the network"),
        None => state.to_string(),
    };
    text.0 += "\nSpace: full size   S: bilinear on the left";
}

/// Moves on to another view, and prints how near each enlargement is to a full-size render.
fn compare(app: &mut App, camera: Entity, target: &Handle<Image>, size: UVec2) -> common::Result {
    app.world_mut().resource_mut::<Time<Virtual>>().advance_by(Duration::from_secs(13));
    let mut render = |size, strength| {
        let image = common::target_image(size, TextureFormat::Rgba8UnormSrgb);
        app.world_mut().resource_mut::<Assets<Image>>().insert(target, image)?;
        app.world_mut().get_mut::<NeuralEffect>(camera).ok_or("no effect")?.strength = strength;
        common::run_until_ready(app, camera)?;
        screen::pixels(app, target)
    };
    let (small, truth, network) = (render(size / 2, 0.0)?, render(size, 0.0)?, render(size, 1.0)?);
    let bicubic = imageops::resize(&small, size.x, size.y, imageops::CatmullRom);
    let [network, bicubic] = [network, bicubic].map(|made| psnr(&made, &truth));
    println!("PSNR: {network:.2} dB with the network, {bicubic:.2} dB with bicubic");
    Ok(())
}

fn psnr(made: &RgbImage, truth: &RgbImage) -> f64 {
    let errors = made.iter().zip(truth.iter()).map(|(a, b)| f64::from(a.abs_diff(*b)) / 255.0);
    -10.0 * (errors.map(|error| error * error).sum::<f64>() / truth.len() as f64).log10()
}
