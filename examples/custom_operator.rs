//! Runs a model with two operators that ONNX does not have: one written in WGSL, and one over the
//! graph builder. `tools/make_poster_model.py` writes the model.
//!
//! `cargo run --example custom_operator -- photo.png poster.png`

#[expect(dead_code, reason = "this example's model is in the asset folder")]
mod common;
#[path = "common/filter.rs"]
mod filter;

use bevy::prelude::*;
use bevy_infer::{DType, Operators};
use clap::Parser;
use std::process::ExitCode;

/// Turns a picture into a poster.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    files: filter::Files,
}

fn add_operators(operators: &mut Operators) {
    // With no attribute to pass on, `add_wgsl(name, path)` would do.
    operators.add_wgsl_with(
        "com.example.Kuwahara",
        "custom_operator/kuwahara.wgsl",
        |call, wgsl| {
            let image = call.arg(0)?;
            let radius = call.scalar(DType::I32, call.int("radius")?.unwrap_or(2) as f64);
            Ok(vec![call.wgsl(wgsl, &[image, radius], call.ty(image))?])
        },
    );

    // Written over the builder, an operator fuses with its neighbours like a built-in one.
    operators.add("com.example.Posterize", |call| {
        let steps = call.int("levels")?.unwrap_or(4) as f64 - 1.0;
        let level = call.round(call.mul(call.arg(0)?, steps)?)?;
        Ok(vec![call.div(level, steps)?])
    });
}

fn main() -> ExitCode {
    let Arguments { files } = Arguments::parse();
    let mut app = filter::app(AssetPlugin::default());
    add_operators(&mut app.world_mut().resource_mut());
    let model = app.world().load_asset("custom_operator/poster.onnx");
    common::exit_code(filter::run(&mut app, model, &files))
}
