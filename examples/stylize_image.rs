//! Passes one picture through a model, texture to texture, with no window.
//!
//! `cargo run --example stylize_image -- assets/models/wave.onnx photo.png styled.png`

mod common;
#[path = "common/filter.rs"]
mod filter;

use bevy::prelude::*;
use clap::Parser;
use std::{path::PathBuf, process::ExitCode};

/// Passes one picture through an ONNX model.
#[derive(Parser)]
struct Arguments {
    /// A model that takes a picture and makes one
    model: PathBuf,
    #[command(flatten)]
    files: filter::Files,
}

fn main() -> ExitCode {
    common::exit_code(stylize(&Arguments::parse()))
}

fn stylize(arguments: &Arguments) -> common::Result {
    let (assets, model) = common::asset_at(&arguments.model)?;
    let mut app = filter::app(assets);
    let model = app.world().load_asset(model);
    filter::run(&mut app, model, &arguments.files)
}
