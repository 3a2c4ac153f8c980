//! GPU time from pass timestamps, which more devices have than Bevy's diagnostics need.

use crate::GpuTime;
use bevy_infer_engine::gpu::Gpu;
use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};
use wgpu::{BufferUsages, ComputePassTimestampWrites, RenderPassTimestampWrites};

const START: u32 = 0;
const NETWORK_START: u32 = 1;
const NETWORK_END: u32 = 2;
const END: u32 = 3;
const STAMPS: u32 = 4;

/// Times one frame at a time: frames that run while a result is on its way go untimed.
pub(super) struct Timer {
    queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    staging: wgpu::Buffer,
    nanoseconds_per_tick: f64,
    /// The last stamp of the frame on its way, and whether its mapping has succeeded.
    pending: Option<(u32, Arc<OnceLock<bool>>)>,
    pub latest: Option<GpuTime>,
}

impl Timer {
    pub fn new(gpu: &Gpu) -> Option<Self> {
        let (device, label) = (gpu.device(), Some("neural_network_timer"));
        let buffer = |usage| {
            let size = (STAMPS * wgpu::QUERY_SIZE).into();
            let descriptor =
                wgpu::BufferDescriptor { label, size, usage, mapped_at_creation: false };
            device.create_buffer(&descriptor)
        };
        let queries =
            wgpu::QuerySetDescriptor { label, ty: wgpu::QueryType::Timestamp, count: STAMPS };
        device.features().contains(wgpu::Features::TIMESTAMP_QUERY).then(|| Self {
            queries: device.create_query_set(&queries),
            resolved: buffer(BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC),
            staging: buffer(BufferUsages::MAP_READ | BufferUsages::COPY_DST),
            nanoseconds_per_tick: gpu.queue().get_timestamp_period().into(),
            pending: None,
            latest: None,
        })
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_none()
    }

    pub fn reads(&self) -> ComputePassTimestampWrites<'_> {
        ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: Some(START),
            end_of_pass_write_index: None,
        }
    }

    /// The stamps for one of a frame's runs of the network.
    pub fn network(&self, is_first: bool, is_last: bool) -> Option<ComputePassTimestampWrites<'_>> {
        (is_first || is_last).then_some(ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: is_first.then_some(NETWORK_START),
            end_of_pass_write_index: is_last.then_some(NETWORK_END),
        })
    }

    pub fn last_draw(&self) -> RenderPassTimestampWrites<'_> {
        RenderPassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: None,
            end_of_pass_write_index: Some(END),
        }
    }

    /// Sends the stamps on their way. Resolving one that was never written can hang a driver.
    pub fn request(&mut self, encoder: &mut wgpu::CommandEncoder, has_drawn: bool) {
        let last = if has_drawn { END } else { NETWORK_END };
        encoder.resolve_query_set(&self.queries, 0..last + 1, &self.resolved, 0);
        encoder.copy_buffer_to_buffer(&self.resolved, 0, &self.staging, 0, None);
        let mapped = Arc::new(OnceLock::new());
        self.pending = Some((last, mapped.clone()));
        encoder.map_buffer_on_submit(&self.staging, wgpu::MapMode::Read, .., move |result| {
            _ = mapped.set(result.is_ok());
        });
    }

    pub fn poll(&mut self) {
        let Some((last, mapped)) = self.pending.take_if(|(_, mapped)| mapped.get().is_some())
        else {
            return;
        };
        if mapped.get() == Some(&true) {
            let stamps: [u64; STAMPS as usize] =
                bytemuck::pod_read_unaligned(&self.staging.get_mapped_range(..));
            self.staging.unmap();
            let between = |from: u32, to: u32| {
                let ticks = stamps[to as usize].saturating_sub(stamps[from as usize]);
                Duration::from_nanos((ticks as f64 * self.nanoseconds_per_tick) as u64)
            };
            self.latest = Some(GpuTime {
                total: between(START, last),
                network: between(NETWORK_START, NETWORK_END),
            });
        }
    }
}
