//! An app with one camera, and what is done to it.

use crate::{
    Arguments, common,
    files::{Files, HALF},
    stopwatch::{Stopwatch, Times, quantile},
};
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
use std::time::{Duration, Instant};

pub struct Bench {
    pub app: App,
    stopwatch: Stopwatch,
    camera: Entity,
    target: Handle<Image>,
    steady_frames: u32,
}

impl Bench {
    pub fn new(files: &Files, arguments: &Arguments) -> common::Result<Self> {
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

    pub fn apply(&mut self, file: &'static str, cadence: Cadence) {
        let effect = NeuralEffect::new(self.app.world().load_asset(file));
        self.app.world_mut().entity_mut(self.camera).insert((effect, cadence));
    }

    /// Removes the effect, and gives the usual frame of `size`.
    pub fn start_over(&mut self, size: UVec2) -> common::Result<Times> {
        self.app.world_mut().entity_mut(self.camera).remove::<NeuralEffect>();
        self.resize(size);
        self.steady()
    }

    pub fn resize(&mut self, size: UVec2) {
        let mut image = Image::new_target_texture(1, 1, TextureFormat::Rgba8UnormSrgb, None);
        (image.data, image.copy_on_resize) = (None, false);
        image.texture_descriptor.size = bevy::image::ToExtents::to_extents(size.max(UVec2::ONE));
        _ = self.app.world_mut().resource_mut::<Assets<Image>>().insert(&self.target, image);
    }

    pub fn program(&self) -> Option<&RunningProgram> {
        self.app.world().get(self.camera)
    }

    pub fn time(&self) -> Option<&GpuTime> {
        self.app.world().get(self.camera)
    }

    pub fn frames(&mut self, count: u32) -> common::Result<Vec<Times>> {
        (0..count).map(|_| self.stopwatch.frame(&mut self.app)).collect()
    }

    /// The usual frame.
    pub fn steady(&mut self) -> common::Result<Times> {
        Ok(quantile(&self.frames(self.steady_frames)?, 0.5))
    }

    /// The frames until the effect is ready with at least its `count`th program, and a few more, in
    /// which the old one is freed.
    pub fn until_built(&mut self, count: u32) -> common::Result<Vec<Times>> {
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
    pub fn drag(&mut self, size: UVec2) -> common::Result<Vec<Times>> {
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
    pub fn engine_alone(&self, size: UVec2) -> common::Result<(f64, f64)> {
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
