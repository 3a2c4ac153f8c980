//! Times a program on the GPU's own clock.

use super::{Download, Program};
use crate::{Error, Result};

impl Program {
    /// Milliseconds that each dispatch takes in one run. Blocks.
    ///
    /// Each gets a pass of its own, which adds a few microseconds. Needs
    /// [`wgpu::Features::TIMESTAMP_QUERY`].
    pub fn profile(&self) -> Result<Vec<f64>> {
        let device = self.gpu.device();
        if !device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            return Err(Error::Unsupported("the device has no timestamp queries".into()));
        }
        let all: Vec<usize> = (0..self.dispatch_count()).collect();
        let mut times = Vec::new();
        for dispatches in all.chunks(wgpu::QUERY_SET_MAX_QUERIES as usize / 2) {
            let count = 2 * dispatches.len() as u32;
            let query_set = &device.create_query_set(&wgpu::QuerySetDescriptor {
                label: None,
                ty: wgpu::QueryType::Timestamp,
                count,
            });
            let size = u64::from(count * wgpu::QUERY_SIZE);
            let usage = wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC;
            let resolved = device.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size,
                usage,
                mapped_at_creation: false,
            });
            let mut download = Download::new(device, size);
            self.gpu.execute(|encoder| {
                for (query, &dispatch) in (0..).step_by(2).zip(dispatches) {
                    let writes = wgpu::ComputePassTimestampWrites {
                        query_set,
                        beginning_of_pass_write_index: Some(query),
                        end_of_pass_write_index: Some(query + 1),
                    };
                    self.record_range(encoder, dispatch..dispatch + 1, Some(writes));
                }
                encoder.resolve_query_set(query_set, 0..count, &resolved, 0);
                download.request(encoder, &resolved);
            })?;
            let ticks: Vec<u64> =
                download.take(true, bytemuck::pod_collect_to_vec).expect("a request was made")?;
            let tick_ms = f64::from(self.gpu.queue().get_timestamp_period()) / 1e6;
            times.extend(
                ticks.chunks(2).map(|pair| pair[1].saturating_sub(pair[0]) as f64 * tick_ms),
            );
        }
        Ok(times)
    }
}
