//! Brings bytes back from the GPU without waiting for them.

use std::sync::{Arc, OnceLock};

pub(super) struct Download {
    /// Copy into this, and then `request`.
    pub buffer: wgpu::Buffer,
    /// Once a request has been served, whether that went well.
    mapped: Option<Arc<OnceLock<bool>>>,
}

impl Download {
    pub fn new(device: &wgpu::Device, size: u64) -> Self {
        let buffer = device.create_buffer(&wgpu::BufferDescriptor {
            label: Some("neural_network_download"),
            size,
            usage: wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        Self { buffer, mapped: None }
    }

    pub fn is_idle(&self) -> bool {
        self.mapped.is_none()
    }

    pub fn request(&mut self, encoder: &mut wgpu::CommandEncoder) {
        let mapped = self.mapped.insert(Arc::default()).clone();
        encoder.map_buffer_on_submit(&self.buffer, wgpu::MapMode::Read, .., move |result| {
            _ = mapped.set(result.is_ok());
        });
    }

    /// What `read` makes of the bytes, if they have just arrived.
    pub fn take<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let mapped = self.mapped.take_if(|mapped| mapped.get().is_some())?;
        (mapped.get() == Some(&true)).then(|| {
            let result = read(&self.buffer.get_mapped_range(..));
            self.buffer.unmap();
            result
        })
    }
}
