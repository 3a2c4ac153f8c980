//! Measures what a `NeuralEffect` does to frame times, with no window: in steady state, while its
//! model loads, reloads and is resized, and within a budget.
//!
//! `cargo run --release --example frame_times -- assets/models/starry_night.onnx`

mod bench;
#[path = "../common/mod.rs"]
#[expect(dead_code, reason = "frames are run by the stopwatch")]
mod common;
mod files;
mod stopwatch;

use bench::Bench;
use bevy::prelude::*;
use bevy_infer::Cadence;
use clap::Parser;
use files::{Files, HALF, PROBED};
use std::{
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};
use stopwatch::{Times, quantile};

/// Measures what a camera effect adds to frames.
#[derive(Parser)]
struct Arguments {
    /// A model from an NCHW picture to a picture
    model: PathBuf,
    /// The height of the frame, which is 16:9. The budget is tried at twice this
    #[arg(long, default_value_t = 1080, value_parser = clap::value_parser!(u32).range(16..=2160))]
    height: u32,
    /// The budget, in milliseconds
    #[arg(long, default_value_t = 2)]
    budget: u64,
    /// How many frames make a steady state
    #[arg(long, default_value_t = 120, value_parser = clap::value_parser!(u32).range(4..))]
    frames: u32,
}

impl Arguments {
    fn size(&self) -> UVec2 {
        UVec2::new(self.height * 16 / 9, self.height)
    }
}

fn main() -> ExitCode {
    common::exit_code(run(&Arguments::parse()))
}

fn run(arguments: &Arguments) -> common::Result {
    let mut files = Files::new(&arguments.model)?;
    let (mut bench, size) = (Bench::new(&files, arguments)?, arguments.size());
    every_frame(&mut bench, &mut files, arguments)?;
    within_budget(&mut bench, HALF, size * 2, arguments)?;

    let plain = bench.start_over(size)?;
    report("resizing with no effect", &bench.drag(size)?, plain);
    bench.apply(HALF, Cadence::default());
    bench.until_built(1)?;
    let styled = bench.steady()?;
    report("resizing", &bench.drag(size)?, styled);
    within_budget(&mut bench, PROBED, size, arguments)
}

fn every_frame(bench: &mut Bench, files: &mut Files, arguments: &Arguments) -> common::Result {
    let (size, plain, start) = (arguments.size(), bench.steady()?, Instant::now());
    bench.apply(HALF, Cadence::default());
    let load = bench.until_built(1)?;
    println!("ready {:.2?} after loading began, in half precision", start.elapsed());
    let styled = bench.steady()?;
    let (engine, record) = bench.engine_alone(size)?;
    let (gpu, cpu) = (styled.gpu - plain.gpu, styled.cpu - plain.cpu);
    println!(
        "at {size} the effect adds {gpu:.3} ms of GPU time to {:.3} ms, {:+.1}% on the engine's \
         {engine:.3} ms",
        plain.gpu,
        (gpu / engine - 1.0) * 100.0
    );
    println!("  by its own clock: {:.3?}", bench.time());
    println!("and {cpu:.3} ms of CPU time to {:.3} ms; recording takes {record:.3} ms", plain.cpu);
    report("nothing changes", &bench.frames(arguments.frames)?, styled);
    report("loading", &load, styled);

    files.retrain()?;
    bench.app.world().resource::<AssetServer>().reload(HALF);
    report("reloading", &bench.until_built(2)?, styled);
    Ok(())
}

fn within_budget(
    bench: &mut Bench,
    file: &'static str,
    size: UVec2,
    arguments: &Arguments,
) -> common::Result {
    let (plain, budget) = (bench.start_over(size)?, Duration::from_millis(arguments.budget));
    bench.apply(file, Cadence::Budget(budget));
    let (first, later) = (bench.until_built(1)?, bench.frames(arguments.frames)?);
    let program = bench.program().ok_or("nothing ran")?;
    let (precision, reason, megabytes) =
        (program.precision, program.precision_reason, program.bytes >> 20);
    println!(
        "within {budget:?} at {size}, in {megabytes} MB and {precision} precision ({reason}):"
    );
    println!("  by its own clock: {:.3?}", bench.time());
    let usual = quantile(&later, 0.5);
    let describe = |name, frames: &[Times]| {
        let [median, most] = [0.5, 1.0].map(|share| quantile(frames, share).gpu - plain.gpu);
        println!("  {name}: adds at most {most:.2} ms of GPU time, {median:.2} in the median");
        report(&format!("  {name}"), frames, usual);
    };
    describe("loading", &first);
    describe("running", &later);
    if file == HALF {
        bench.resize(size - 7);
        describe("resizing", &bench.until_built(2)?);
        let plain = bench.start_over(size)?;
        bench.resize(size - 9);
        report("  resizing with no effect", &bench.frames(arguments.frames)?, plain);
    }
    Ok(())
}

/// Prints how much longer than `usual` the longest of `frames` was.
fn report(name: &str, frames: &[Times], usual: Times) {
    let late = frames.iter().filter(|frame| frame.wall > usual.wall + 8.0).count();
    let (index, worst) = (frames.iter().enumerate().max_by(|a, b| a.1.wall.total_cmp(&b.1.wall)))
        .expect("every phase has frames");
    println!(
        "{name}: the longest frame is {:+.2} ms on the usual {:.2} ms \
         (number {index} of {}; CPU {:+.2}, GPU {:+.2}); {late} pass 8 ms",
        worst.wall - usual.wall,
        usual.wall,
        frames.len(),
        worst.cpu - usual.cpu,
        worst.gpu - usual.gpu,
    );
}
