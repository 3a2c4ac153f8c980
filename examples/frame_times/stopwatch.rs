//! Runs frames one at a time, and times each on the CPU, on the GPU and on the wall.

use crate::common;
use bevy::{
    ecs::schedule::SingleThreadedExecutor,
    prelude::*,
    render::{
        RenderApp,
        renderer::{RenderContext, RenderDevice, RenderGraph, RenderGraphSystems, RenderQueue},
    },
};
use bevy_infer::engine::gpu::Download;
use std::time::{Duration, Instant};
use wgpu::BufferUsages;

const POLL_PERIOD: Duration = Duration::from_micros(50);

/// In milliseconds.
#[derive(Clone, Copy)]
pub struct Times {
    /// All of `App::update`, with its systems on one thread.
    pub cpu: f64,
    /// From the first command of the frame to the last.
    pub gpu: f64,
    /// From the start of the update until the GPU is done.
    pub wall: f64,
}

pub struct Stopwatch {
    device: RenderDevice,
    queue: RenderQueue,
    stamps: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    download: Download,
}

impl Stopwatch {
    pub fn new(app: &mut App) -> common::Result<Self> {
        let device = app.world().resource::<RenderDevice>().clone();
        if !device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            return Err("the device has no timestamp queries".into());
        }
        let queries =
            wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
        let stamps = device.wgpu_device().create_query_set(&queries);
        let stamp = |index| {
            let query_set = stamps.clone();
            move |mut context: RenderContext| {
                let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
                    query_set: &query_set,
                    beginning_of_pass_write_index: None,
                    end_of_pass_write_index: Some(index),
                });
                let pass = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
                context.command_encoder().begin_compute_pass(&pass);
            }
        };
        let last = stamp(1).after(RenderGraphSystems::Render).before(RenderGraphSystems::Submit);
        app.sub_app_mut(RenderApp)
            .add_systems(RenderGraph, (stamp(0).in_set(RenderGraphSystems::Begin), last));
        for sub_app in app.sub_apps_mut().iter_mut() {
            for (_, schedule) in sub_app.world_mut().resource_mut::<Schedules>().iter_mut() {
                schedule.set_executor(SingleThreadedExecutor::new());
            }
        }

        let (size, usage) = (16, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC);
        let resolved =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        Ok(Self {
            resolved: device.wgpu_device().create_buffer(&resolved),
            download: Download::new(device.wgpu_device(), size),
            queue: app.world().resource::<RenderQueue>().clone(),
            stamps,
            device,
        })
    }

    pub fn frame(&mut self, app: &mut App) -> common::Result<Times> {
        let start = Instant::now();
        app.update();
        let cpu = start.elapsed().as_secs_f64() * 1e3;
        if app.should_exit().is_some() {
            return Err("the app quit".into());
        }
        let mut encoder = self.device.create_command_encoder(&default());
        encoder.resolve_query_set(&self.stamps, 0..2, &self.resolved, 0);
        self.download.request(&mut encoder, &self.resolved);
        self.queue.submit([encoder.finish()]);
        // Polling, since a wait would keep the threads that build programs from submitting. Spinning,
        // since a core that has slept runs the next frame more slowly the longer the GPU took.
        let [first, last]: [u64; 2] = loop {
            self.device.poll(wgpu::PollType::Poll)?;
            if let Some(stamps) = self.download.poll(bytemuck::pod_read_unaligned) {
                break stamps?;
            }
            let polled = Instant::now();
            while polled.elapsed() < POLL_PERIOD {
                std::hint::spin_loop();
            }
        };
        let wall = start.elapsed().as_secs_f64() * 1e3;
        let gpu =
            last.saturating_sub(first) as f64 * f64::from(self.queue.get_timestamp_period()) / 1e6;
        Ok(Times { cpu, gpu, wall })
    }
}

/// The value of each time that a `share` of the frames stay within.
pub fn quantile(frames: &[Times], share: f64) -> Times {
    let of = |time: fn(&Times) -> f64| {
        let mut times: Vec<_> = frames.iter().map(time).collect();
        times.sort_by(f64::total_cmp);
        times[((times.len() - 1) as f64 * share) as usize]
    };
    Times { cpu: of(|t| t.cpu), gpu: of(|t| t.gpu), wall: of(|t| t.wall) }
}
