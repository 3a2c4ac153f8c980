//! Builds a network in Rust around a loaded one: it smooths a picture, restyles it, and draws the
//! original's edges on top in ink. All three steps become one plan on the GPU.
//!
//! `cargo run --example build_graph -- photo.png inked.png`

#[expect(dead_code, reason = "this example needs only the headless app")]
mod common;

use bevy::{
    log::{Level, LogPlugin},
    prelude::*,
};
use bevy_infer::{
    DType, InferPlugin, Inference, ModelSettings, NeuralModel, Tensor,
    engine::{
        self, Builder, Model, Signature, Value,
        graph::{Conv, ConvAxis, PadMode, Reduction, Window},
    },
};
use clap::Parser;
use image::{DynamicImage, Rgb32FImage};
use std::{path::PathBuf, process::ExitCode, time::Duration};

/// Restyles a picture and inks its edges.
#[derive(Parser)]
struct Arguments {
    /// A PNG or JPEG file
    input: PathBuf,
    /// Where to write the result
    output: PathBuf,
}

/// A model from `[height, width, 3]` to the same, as an image file has its pixels.
fn inked(style: Model) -> engine::Result<Model> {
    let picture = |name| vec![Signature::new(name, DType::F32, &[None, None, Some(3)])];
    Model::from_fn(picture("photo"), picture("inked"), move |call, inputs| {
        // Models take `[batch, channel, y, x]`.
        let photo = call.unsqueeze(call.move_axis(inputs[0], 2, 0)?, 0)?;
        let padded = call.pad(photo, &[(0, 0), (0, 0), (1, 1), (1, 1)], PadMode::Symmetric)?;
        let smooth = call.average_pool(padded, &[Window::new(3, 1); 2])?;
        let styled = call.embed(&style, &[smooth], None)?[0];
        let ink = call.clamp(call.sub(edge_strength(call, padded)?, 0.3)?, 0.0, 1.0)?;
        let result = call.mul(styled, call.sub(1.0, ink)?)?;
        Ok(vec![call.move_axis(call.squeeze(result, &[0])?, 0, 2)?])
    })
}

/// The length of the brightness gradient, by Sobel's filters. It is one pixel smaller on each side.
fn edge_strength(b: &Builder, image: Value) -> engine::Result<Value> {
    let across = [-1.0_f32, 0.0, 1.0, -2.0, 0.0, 2.0, -1.0, 0.0, 1.0];
    let across = b.constant(Tensor::new([1, 1, 3, 3], across.into())?);
    let filters = b.concat(&[across, b.move_axis(across, 2, 3)?], 0)?;
    let brightness = b.reduce(Reduction::Mean, image, &[1])?;
    let gradient =
        b.conv(brightness, filters, Conv { axes: vec![ConvAxis::default(); 2], groups: 1 })?;
    b.sqrt(b.sum(b.mul(gradient, gradient)?, &[1])?)
}

fn main() -> ExitCode {
    common::exit_code(run(&Arguments::parse()))
}

fn run(Arguments { input, output }: &Arguments) -> common::Result {
    let photo = image::open(input).map_err(|error| format!("{}: {error}", input.display()))?;
    let (width, height) = (photo.width(), photo.height());
    let photo = Tensor::new([height as usize, width as usize, 3], photo.into_rgb32f().into_raw())?;
    let style = Model::from_bytes(include_bytes!("../assets/models/wave.onnx").into())?;

    let mut app = App::new();
    let log = LogPlugin { level: Level::WARN, ..default() };
    app.add_plugins((common::headless_plugins().set(log), InferPlugin::default()));
    app.finish();
    app.cleanup();
    let model =
        app.world_mut().add_asset(NeuralModel::new(inked(style)?, ModelSettings::default())?);
    let request = app.world_mut().resource_mut::<Inference>().submit(&model, [("photo", photo)]);
    let outputs = loop {
        common::frame(&mut app)?;
        match request.poll() {
            Some(answer) => break answer.clone()?,
            None => std::thread::sleep(Duration::from_millis(2)),
        }
    };

    let pixels = outputs.get("inked").ok_or("the model gave no picture")?.to_vec();
    let result = Rgb32FImage::from_vec(width, height, pixels).ok_or("the size has changed")?;
    let result = DynamicImage::from(result).into_rgb8();
    result.save(output).map_err(|error| format!("{}: {error}", output.display()).into())
}
