//! GPU time from pass timestamps, which more devices have than Bevy's diagnostics need.

use super::{costs::Costs, pace::Slice};
use crate::GpuTime;
use bevy_infer_engine::gpu::{Download, Gpu};
use std::time::Duration;
use wgpu::{BufferUsages, ComputePassTimestampWrites, RenderPassTimestampWrites};

/// The stamps of a frame, beyond one for each dispatch.
const SPARE_STAMPS: u32 = 64;

/// Times one frame at a time.
pub(super) struct Timer {
    queries: wgpu::QuerySet,
    capacity: u32,
    resolved: wgpu::Buffer,
    download: Download,
    nanoseconds_per_tick: f64,
    /// Stamp 0 is before the reads, 1 before the network, and each further one after a pass.
    written: u32,
    /// For each of the network's passes, its slice if it has only one.
    passes: Vec<Option<Slice>>,
}

impl Timer {
    pub fn new(gpu: &Gpu, dispatches: usize) -> Option<Self> {
        let (device, label) = (gpu.device(), Some("neural_network_timer"));
        let capacity = (dispatches as u32 + SPARE_STAMPS).min(wgpu::QUERY_SET_MAX_QUERIES);
        let queries =
            wgpu::QuerySetDescriptor { label, ty: wgpu::QueryType::Timestamp, count: capacity };
        let size = (capacity * wgpu::QUERY_SIZE).into();
        let usage = BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC;
        let resolved = wgpu::BufferDescriptor { label, size, usage, mapped_at_creation: false };
        device.features().contains(wgpu::Features::TIMESTAMP_QUERY).then(|| Self {
            queries: device.create_query_set(&queries),
            capacity,
            resolved: device.create_buffer(&resolved),
            download: Download::new(device, size),
            nanoseconds_per_tick: gpu.queue().get_timestamp_period().into(),
            written: 0,
            passes: Vec::new(),
        })
    }

    /// The time of a frame that has just come back. Its slices go to `costs`.
    pub fn poll(&mut self, costs: &mut Costs) -> Option<GpuTime> {
        let stamps: Vec<u64> = self.download.poll(bytemuck::pod_collect_to_vec)?.ok()?;
        let between = |from: usize, to: usize| {
            let ticks = stamps[to].saturating_sub(stamps[from]);
            Duration::from_nanos((ticks as f64 * self.nanoseconds_per_tick) as u64)
        };
        for (before, slice) in (1..).zip(&self.passes) {
            if let Some((dispatch, part)) = slice {
                costs.add(*dispatch, part.len(), between(before, before + 1));
            }
        }
        let total = between(0, self.written as usize - 1);
        Some(GpuTime { total, network: between(1, 1 + self.passes.len()) })
    }
}

/// Hands out the stamps of one frame, if a timer is free for it. Each must go to a pass: resolving
/// one that was never written can hang a driver.
pub(super) struct Lap<'a>(Option<&'a mut Timer>);

impl<'a> Lap<'a> {
    pub fn start(timers: &'a mut [Timer]) -> Self {
        let mut timer = timers.iter_mut().find(|timer| timer.download.is_idle());
        if let Some(timer) = &mut timer {
            timer.written = 0;
            timer.passes.clear();
        }
        Self(timer)
    }

    /// Whether there is a stamp for each of so many passes.
    pub fn has_room(&self, passes: usize) -> bool {
        self.0.as_ref().is_some_and(|timer| passes as u32 + SPARE_STAMPS <= timer.capacity)
    }

    pub fn before_reads(&mut self) -> Option<ComputePassTimestampWrites<'_>> {
        let timer = self.0.as_mut()?;
        timer.written = 1;
        Some(ComputePassTimestampWrites {
            query_set: &timer.queries,
            beginning_of_pass_write_index: Some(0),
            end_of_pass_write_index: None,
        })
    }

    /// For a pass of the network, of which at least the first and the last must be stamped.
    pub fn network(&mut self, only: Option<&Slice>) -> Option<ComputePassTimestampWrites<'_>> {
        let timer = self.0.as_mut()?;
        timer.passes.push(only.cloned());
        timer.written = timer.passes.len() as u32 + 2;
        Some(ComputePassTimestampWrites {
            query_set: &timer.queries,
            beginning_of_pass_write_index: (timer.passes.len() == 1).then_some(1),
            end_of_pass_write_index: Some(timer.written - 1),
        })
    }

    pub fn after_draw(&mut self) -> Option<RenderPassTimestampWrites<'_>> {
        let (query_set, index) = self.next_stamp()?;
        Some(RenderPassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: None,
            end_of_pass_write_index: Some(index),
        })
    }

    /// A copy takes no stamp, so an empty pass after it does.
    pub fn after_copy(&mut self, encoder: &mut wgpu::CommandEncoder) {
        let Some((query_set, index)) = self.next_stamp() else { return };
        let timestamp_writes = Some(ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: None,
            end_of_pass_write_index: Some(index),
        });
        encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
    }

    fn next_stamp(&mut self) -> Option<(&wgpu::QuerySet, u32)> {
        let timer = self.0.as_mut().filter(|timer| timer.written < timer.capacity)?;
        timer.written += 1;
        Some((&timer.queries, timer.written - 1))
    }

    /// Sends the stamps on their way.
    pub fn finish(self, encoder: &mut wgpu::CommandEncoder) {
        if let Some(Timer { queries, written, resolved, download, .. }) = self.0 {
            encoder.resolve_query_set(queries, 0..*written, resolved, 0);
            download.request(encoder, resolved);
        }
    }
}
