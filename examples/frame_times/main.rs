//! Measures what a `NeuralEffect` does to frame times, with no window: in steady state, while its
//! model loads, reloads and is resized, and within a budget.
//!
//! `cargo run --release --example frame_times -- style_1080p.onnx`

#[path = "../common/mod.rs"]
#[expect(dead_code, reason = "frames are run by the stopwatch")]
mod common;
mod files;
mod stopwatch;

use bevy::{
    camera::RenderTarget,
    log::{Level, LogPlugin},
    prelude::*,
    render::{RenderPlugin, render_resource::TextureFormat, renderer::RenderAdapterInfo},
};
use bevy_infer::{
    engine::{Argument, gpu::Options},
    *,
};
use clap::Parser;
use files::{Files, HALF, PROBED};
use std::{
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};
use stopwatch::{Stopwatch, Times, quantile};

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
    let plain = bench.steady()?;
    let drag = bench.drag(size)?;
    report("resizing with no effect", &drag, plain);

    let start = Instant::now();
    bench.apply(HALF, Cadence::default());
    let load = bench.until_built(1)?;
    println!("ready {:.2?} after loading began, in half precision", start.elapsed());
    let styled = bench.steady()?;
    let (engine, record) = bench.engine_alone(size)?;
    let (gpu, cpu) = (styled.gpu - plain.gpu, styled.cpu - plain.cpu);
    println!(
        "at {size} the effect adds {gpu:.3} ms of GPU time, {:+.1}% on the engine's {engine:.3} ms",
        (gpu / engine - 1.0) * 100.0
    );
    println!(
        "and {cpu:.3} ms of CPU time to {:.3} ms; recording alone takes {record:.3} ms",
        plain.cpu
    );
    report("nothing changes", &bench.frames(arguments.frames)?, styled);
    report("loading", &load, styled);

    files.retrain()?;
    bench.app.world().resource::<AssetServer>().reload(HALF);
    report("reloading", &bench.until_built(2)?, styled);
    report("resizing", &bench.drag(size)?, styled);

    let budget = Cadence::Budget(Duration::from_millis(arguments.budget));
    for (file, size) in [(HALF, size * 2), (PROBED, size)] {
        bench.app.world_mut().entity_mut(bench.camera).remove::<NeuralEffect>();
        bench.resize(size);
        let plain = bench.steady()?;
        bench.apply(file, budget);
        let (first, later) = (bench.until_built(1)?, bench.frames(arguments.frames)?);
        let usual = quantile(&later, 0.5);
        let program = bench.program().ok_or("nothing ran")?;
        println!(
            "within {} ms at {size}, in {} precision, with {} MB:",
            arguments.budget,
            program.precision,
            program.bytes >> 20
        );
        let mut phases = vec![("loading", first), ("running", later)];
        if file == HALF {
            bench.resize(size - 7);
            phases.push(("resizing", bench.until_built(2)?));
        }
        for (name, frames) in phases {
            let [median, most] = [0.5, 1.0].map(|share| quantile(&frames, share).gpu - plain.gpu);
            println!(
                "  {name}: adds at most {most:.2} ms of GPU time to a frame, {median:.2} in the median"
            );
            report(&format!("  {name}"), &frames, usual);
        }
    }
    Ok(())
}

/// Prints how much longer than `usual` the longest of `frames` was.
fn report(name: &str, frames: &[Times], usual: Times) {
    let late = frames.iter().filter(|frame| frame.wall > usual.wall + 8.0).count();
    let (index, worst) = (frames.iter().enumerate().max_by(|a, b| a.1.wall.total_cmp(&b.1.wall)))
        .expect("every phase has frames");
    println!(
        "{name}: the longest frame is {:+.2} ms on the usual {:.2} ms (number {index} of {}; CPU {:+.2}, GPU {:+.2}); {late} pass 8 ms",
        worst.wall - usual.wall,
        usual.wall,
        frames.len(),
        worst.cpu - usual.cpu,
        worst.gpu - usual.gpu,
    );
}

struct Bench {
    app: App,
    stopwatch: Stopwatch,
    camera: Entity,
    target: Handle<Image>,
    steady_frames: u32,
}

impl Bench {
    fn new(files: &Files, arguments: &Arguments) -> common::Result<Self> {
        let (assets, _) = common::asset_at(&files.folder.path().join(HALF))?;
        let log = LogPlugin { level: Level::WARN, ..default() };
        let plugins = common::headless_plugins().set(RenderPlugin::default()).set(assets).set(log);
        let mut app = App::new();
        app.add_plugins((plugins, InferPlugin::default()));
        app.finish();
        app.cleanup();
        let stopwatch = Stopwatch::new(&mut app)?;

        let world = app.world_mut();
        let mut random = fastrand::Rng::with_seed(1);
        let noise = image::RgbaImage::from_fn(256, 256, |_, _| {
            [random.u8(..), random.u8(..), random.u8(..), 255].into()
        });
        let noise = world.add_asset(Image::from_dynamic(noise.into(), true, default()));
        world.spawn(Sprite { custom_size: Some(arguments.size().as_vec2() * 2.0), ..noise.into() });
        let target = world.add_asset(Image::default());
        let camera = world.spawn((Camera2d, Msaa::Off, RenderTarget::from(target.clone()))).id();
        let mut bench = Self { app, stopwatch, camera, target, steady_frames: arguments.frames };
        bench.resize(arguments.size());
        while bench.app.world().resource::<Inference>().gpu()?.is_none() {
            bench.frames(1)?;
        }
        let world = bench.app.world();
        println!(
            "{}, {:?}",
            world.resource::<RenderAdapterInfo>().name,
            world.resource::<Inference>().tier()
        );
        bench.frames(arguments.frames)?;
        Ok(bench)
    }

    fn apply(&mut self, file: &'static str, cadence: Cadence) {
        let effect = NeuralEffect::new(self.app.world().load_asset(file));
        self.app.world_mut().entity_mut(self.camera).insert((effect, cadence));
    }

    fn resize(&mut self, size: UVec2) {
        let mut image = Image::new_target_texture(1, 1, TextureFormat::Rgba8UnormSrgb, None);
        (image.data, image.copy_on_resize) = (None, false);
        image.texture_descriptor.size = bevy::image::ToExtents::to_extents(size.max(UVec2::ONE));
        _ = self.app.world_mut().resource_mut::<Assets<Image>>().insert(&self.target, image);
    }

    fn program(&self) -> Option<&RunningProgram> {
        self.app.world().get(self.camera)
    }

    fn frames(&mut self, count: u32) -> common::Result<Vec<Times>> {
        (0..count).map(|_| self.stopwatch.frame(&mut self.app)).collect()
    }

    /// The usual frame.
    fn steady(&mut self) -> common::Result<Times> {
        Ok(quantile(&self.frames(self.steady_frames)?, 0.5))
    }

    /// The frames until the effect is ready with at least its `count`th program, and a few more, in
    /// which the old one is freed.
    fn until_built(&mut self, count: u32) -> common::Result<Vec<Times>> {
        let mut frames = self.frames(2)?;
        loop {
            match self.app.world().get(self.camera) {
                Some(NetworkState::Failed(error)) => return Err(error.clone().into()),
                Some(NetworkState::Ready) if self.program().is_some_and(|p| p.builds >= count) => {
                    break;
                }
                Some(_) => frames.extend(self.frames(1)?),
                None => break,
            }
        }
        frames.extend(self.frames(self.steady_frames / 4)?);
        Ok(frames)
    }

    /// Shrinks the frame a little in each of some frames, as a mouse would, and then restores it.
    fn drag(&mut self, size: UVec2) -> common::Result<Vec<Times>> {
        let mut frames = Vec::new();
        for step in 1..=self.steady_frames / 4 {
            self.resize(size.saturating_sub(UVec2::new(7, 3) * step));
            frames.extend(self.frames(1)?);
        }
        frames.extend(self.until_built(0)?);
        self.resize(size);
        frames.extend(self.until_built(0)?);
        Ok(frames)
    }

    /// The milliseconds of a run and of recording it, timed as `bevy-infer bench` does.
    fn engine_alone(&self, size: UVec2) -> common::Result<(f64, f64)> {
        let world = self.app.world();
        let gpu = world.resource::<Inference>().gpu()?.ok_or("the engine has not started")?;
        let effect = world.get::<NeuralEffect>(self.camera).ok_or("there is no effect")?;
        let model = world.resource::<Assets<NeuralModel>>().get(&effect.model).ok_or("no model")?;
        let shape = [1, 3, size.y as usize, size.x as usize];
        let mut random = fastrand::Rng::with_seed(1);
        let input =
            Tensor::new(shape, (0..shape.iter().product()).map(|_: usize| random.f32()).collect())?;
        let graph = model.onnx().lower(&[Argument::Type(input.ty().clone())], None)?;
        let program = gpu.compile(&graph, &Options { precision: Precision::Half, ..default() })?;
        program.run(&[input])?;

        let (runs, mut rounds) = (self.steady_frames / 4, Vec::new());
        for _ in 0..3 {
            let (start, mut recording) = (Instant::now(), Duration::ZERO);
            for _ in 0..runs {
                let begun = Instant::now();
                let mut encoder = gpu.device().create_command_encoder(&default());
                program.record(&mut encoder, None);
                let commands = encoder.finish();
                recording += begun.elapsed();
                gpu.queue().submit([commands]);
            }
            gpu.device().poll(wgpu::PollType::wait_indefinitely())?;
            rounds.push([start.elapsed(), recording].map(|time| time / runs));
        }
        rounds.sort();
        Ok(rounds[1].map(|time| time.as_secs_f64() * 1e3).into())
    }
}
