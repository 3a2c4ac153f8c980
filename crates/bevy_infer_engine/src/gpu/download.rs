//! Brings bytes back from the GPU without blocking.

use std::sync::{
    Mutex,
    mpsc::{Receiver, TryRecvError, channel},
};

use crate::{Error, Result};

/// A buffer that the CPU can read once the GPU has filled it.
pub struct Download {
    buffer: wgpu::Buffer,
    /// The mutex only makes the receiver `Sync`.
    mapped: Option<Mutex<Receiver<Result<(), wgpu::BufferAsyncError>>>>,
}

impl Download {
    /// Room for `size` bytes.
    pub fn new(device: &wgpu::Device, size: u64) -> Self {
        let buffer = device.create_buffer(&wgpu::BufferDescriptor {
            label: Some("bevy_infer download"),
            size,
            usage: wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        Self { buffer, mapped: None }
    }

    /// Whether no request is under way.
    pub fn is_idle(&self) -> bool {
        self.mapped.is_none()
    }

    /// Asks for the start of `source` as it will be at this point of `encoder`.
    pub fn request(&mut self, encoder: &mut wgpu::CommandEncoder, source: &wgpu::Buffer) {
        self.request_with(encoder, |encoder, target| {
            encoder.copy_buffer_to_buffer(source, 0, target, 0, target.size());
        });
    }

    /// Asks for what `copy` puts into the buffer that it is given.
    pub fn request_with(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        copy: impl FnOnce(&mut wgpu::CommandEncoder, &wgpu::Buffer),
    ) {
        copy(encoder, &self.buffer);
        let (sender, receiver) = channel();
        // Nobody listens if the download was dropped meanwhile.
        encoder.map_buffer_on_submit(&self.buffer, wgpu::MapMode::Read, .., move |result| {
            drop(sender.send(result))
        });
        self.mapped = Some(Mutex::new(receiver));
    }

    /// What `read` makes of the bytes, once a request has been served.
    pub fn poll<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Option<Result<T>> {
        self.take(false, read)
    }

    /// With `block`, waits for work that is done but whose callback another thread's poll is still
    /// about to run.
    pub(super) fn take<T>(
        &mut self,
        block: bool,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Option<Result<T>> {
        let receiver = self.mapped.as_mut()?.get_mut().ok()?;
        let mapped =
            match if block { receiver.recv().map_err(Into::into) } else { receiver.try_recv() } {
                Err(TryRecvError::Empty) => return None,
                Err(TryRecvError::Disconnected) => {
                    Err("its commands were never submitted".to_owned())
                }
                Ok(mapped) => mapped.map_err(|error| error.to_string()),
            };
        self.mapped = None;
        Some(mapped.map_err(|why| Error::Device(format!("a readback failed: {why}"))).map(|()| {
            let result = read(&self.buffer.get_mapped_range(..));
            self.buffer.unmap();
            result
        }))
    }
}
