//! Starts the engine on Bevy's device.

use super::Inference;
use crate::{InferError, Tier, error::Result};
use bevy::{
    prelude::*,
    render::renderer::{RenderAdapter, RenderDevice, RenderQueue},
    tasks::{AsyncComputeTaskPool, Task, futures::check_ready},
};
use bevy_infer_engine::gpu::Gpu;

impl Inference {
    /// The engine on Bevy's device, or `None` until its start-up check has finished.
    ///
    /// # Errors
    /// If there is no device, or it cannot run networks.
    pub fn gpu(&self) -> Result<Option<&Gpu>> {
        let gpu = self.backend.gpu.as_ref().map(Result::as_ref);
        gpu.transpose().map_err(Clone::clone)
    }

    /// The tier of kernels in use, once it is known.
    pub fn tier(&self) -> Option<Tier> {
        Some(self.gpu().ok()??.tier())
    }

    /// Why the tier is what it is, once it is known.
    pub fn tier_reason(&self) -> Option<&str> {
        Some(self.gpu().ok()??.tier_reason())
    }
}

/// Starts the engine on a task, and again whenever Bevy replaces a lost device.
pub(super) fn start(
    InMut(&mut highest): InMut<Tier>,
    mut inference: ResMut<Inference>,
    mut starting: Local<Option<Task<Result<Gpu>>>>,
    renderer: Option<Res<RenderDevice>>,
    adapter: Option<Res<RenderAdapter>>,
    queue: Option<Res<RenderQueue>>,
) {
    let (Some(device), Some(adapter), Some(queue)) = (renderer, adapter, queue) else {
        inference.backend.gpu = Some(Err(InferError::NoRenderer));
        return;
    };
    if device.is_changed() {
        let adapter = wgpu::Adapter::clone(&adapter);
        let (device, queue) = (device.wgpu_device().clone(), wgpu::Queue::clone(&queue));
        let start = async move { Ok(Gpu::new(&adapter, device, queue, highest)?) };
        *starting = Some(AsyncComputeTaskPool::get().spawn(start));
        inference.backend.gpu = None;
        inference.backend.epoch += 1;
        inference.queue.forget_device();
    }
    if let Some(gpu) = starting.as_mut().and_then(check_ready) {
        if let Ok(gpu) = &gpu {
            info!("Networks run on the {} tier: {}", gpu.tier(), gpu.tier_reason());
        }
        *starting = None;
        inference.backend.gpu = Some(gpu);
    }
}
