//! A village, repainted by a neural network every frame.
//!
//! With `--screenshot FILE`, or where there is no display, it renders off screen and writes a PNG.

#[path = "../common/mod.rs"]
mod common;
mod controls;
mod scene;
#[path = "../common/screen.rs"]
mod screen;

use bevy::{asset::AssetPath, prelude::*};
use bevy_infer::{GpuTime, InferPlugin, Inference, NeuralEffect, RunningProgram, Tier};
use clap::Parser;
use controls::Controls;
use screen::Screen;
use std::{path::PathBuf, process::ExitCode};

const STYLES: [&str; 4] = ["starry_night", "wave", "scream", "composition"];

/// A 3D scene, restyled by an ONNX model every frame.
#[derive(Parser)]
struct Arguments {
    /// The style to start with
    #[arg(long, default_value = STYLES[0], value_parser = STYLES)]
    style: String,
    /// Use this model in place of the shipped styles
    #[arg(long, value_name = "PATH", conflicts_with = "style")]
    model: Option<PathBuf>,
    /// The strength to start with, from 0 to 1
    #[arg(long, default_value_t = 1.0)]
    strength: f32,
    /// Start with the plain scene on the left
    #[arg(long)]
    split: bool,
    /// Start with the text hidden
    #[arg(long)]
    no_text: bool,
    /// The best tier of kernels to use: baseline, extended or matrix
    #[arg(long, default_value = "matrix")]
    tier: Tier,
    /// How many frames to time before the screenshot
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    frames: u32,
    #[command(flatten)]
    screen: Screen,
}

fn main() -> ExitCode {
    common::exit_code(run(&Arguments::parse_from(screen::arguments())))
}

fn run(arguments: &Arguments) -> common::Result {
    let (assets, styles) = match &arguments.model {
        Some(file) => common::asset_at(file).map(|(assets, model)| (assets, vec![model]))?,
        None => (default(), STYLES.map(|name| format!("models/{name}.onnx").into()).to_vec()),
    };
    let mut app = App::new();
    app.add_plugins((
        arguments.screen.plugins().set(assets),
        InferPlugin { highest_tier: arguments.tier, ..default() },
    ))
    .add_plugins((scene::plugin, controls::plugin));
    let camera = spawn_camera(app.world_mut(), styles, arguments);
    arguments.screen.run(app, camera, |app, _| time_frames(app, camera, arguments))
}

fn spawn_camera(
    world: &mut World,
    styles: Vec<AssetPath<'static>>,
    arguments: &Arguments,
) -> Entity {
    let styles: Vec<_> = styles.into_iter().map(|path| world.load_asset(path)).collect();
    let style = STYLES.iter().position(|&name| name == arguments.style).unwrap_or_default();
    // This one component is all that the effect takes.
    let effect =
        NeuralEffect { strength: arguments.strength, ..NeuralEffect::new(styles[style].clone()) };
    let (split, text) = (arguments.split, !arguments.no_text);
    world.insert_resource(Controls { styles, style, split, text });
    world.spawn((scene::camera(), effect, IsDefaultUiCamera)).id()
}

fn time_frames(app: &mut App, camera: Entity, arguments: &Arguments) -> common::Result {
    let size = arguments.screen.size;
    common::run_until_ready(app, camera)?;

    // The first run is slower than the rest, and the text trails it by a frame.
    common::frame(app)?;
    let mut times = Vec::new();
    for _ in 0..arguments.frames {
        common::frame(app)?;
        times.extend(app.world().get::<GpuTime>(camera).copied());
    }

    let gpu = app.world().resource::<Inference>().gpu()?.ok_or("nothing ran")?;
    let program = app.world().get::<RunningProgram>(camera).ok_or("nothing ran")?;
    println!("tier: {} ({})", gpu.tier(), gpu.tier_reason());
    println!("precision: {} ({})", program.precision, program.precision_reason);
    println!("GPU memory: {:.0} MB", program.bytes as f64 / 1e6);
    times.sort_by_key(|time| time.total);
    match times.get(times.len() / 2) {
        Some(GpuTime { total, network, .. }) => println!(
            "GPU time at {}x{}: {total:.3?} for the effect, of which {network:.3?} for the network \
             (median of {} frames)",
            size.x,
            size.y,
            times.len()
        ),
        None => println!("GPU time: none, since the effect is off or the device has no timestamps"),
    }
    Ok(())
}
