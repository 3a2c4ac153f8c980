//! Brings results back to the CPU without blocking.

use std::sync::{
    Arc, Mutex,
    mpsc::{Receiver, TryRecvError, channel},
};

use super::words;
use crate::{Error, Result, Tensor, TensorType};

/// A buffer that the CPU can read once the GPU has filled it.
pub(super) struct Staging {
    pub buffer: wgpu::Buffer,
    /// The mutex only makes the receiver `Sync`.
    mapped: Option<Mutex<Receiver<Result<(), wgpu::BufferAsyncError>>>>,
}

impl Staging {
    pub fn new(device: &wgpu::Device, size: u64) -> Self {
        let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
        let label = Some("bevy_infer readback");
        let buffer = device.create_buffer(&wgpu::BufferDescriptor {
            label,
            size,
            usage,
            mapped_at_creation: false,
        });
        Self { buffer, mapped: None }
    }

    pub fn request(&mut self, encoder: &mut wgpu::CommandEncoder, source: &wgpu::Buffer) {
        encoder.copy_buffer_to_buffer(source, 0, &self.buffer, 0, self.buffer.size());
        let (sender, receiver) = channel();
        // Nobody listens if the readback was dropped meanwhile.
        encoder.map_buffer_on_submit(&self.buffer, wgpu::MapMode::Read, .., move |result| {
            drop(sender.send(result))
        });
        self.mapped = Some(Mutex::new(receiver));
    }

    /// The bytes, once a request has been served. With `block`, waits for work that is done but
    /// whose callback another thread's poll is still about to run.
    pub fn take(&mut self, block: bool) -> Option<Result<Vec<u8>>> {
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
            let bytes = self.buffer.get_mapped_range(..).to_vec();
            self.buffer.unmap();
            bytes
        }))
    }
}

/// Staging buffers for a program's outputs and its overflow flag.
pub struct Readback {
    /// The flag, then each output.
    parts: Vec<Part>,
    types: Vec<TensorType>,
    is_idle: bool,
}

struct Part {
    source: Arc<wgpu::Buffer>,
    staging: Staging,
    arrived: Option<Result<Vec<u8>>>,
}

impl Readback {
    pub(super) fn new(
        device: &wgpu::Device,
        overflow: Arc<wgpu::Buffer>,
        outputs: Vec<(TensorType, Arc<wgpu::Buffer>)>,
    ) -> Self {
        let (types, sources): (Vec<_>, Vec<_>) = outputs.into_iter().unzip();
        let part = |source: Arc<wgpu::Buffer>| Part {
            staging: Staging::new(device, source.size()),
            source,
            arrived: None,
        };
        Self {
            parts: [overflow].into_iter().chain(sources).map(part).collect(),
            types,
            is_idle: true,
        }
    }

    /// Whether no request is under way.
    pub fn is_idle(&self) -> bool {
        self.is_idle
    }

    /// Records copies of the results as they will be at this point of `encoder`. Does nothing
    /// unless the readback is idle.
    pub fn request(&mut self, encoder: &mut wgpu::CommandEncoder) {
        if std::mem::take(&mut self.is_idle) {
            self.parts.iter_mut().for_each(|part| part.staging.request(encoder, &part.source));
        }
    }

    /// The results, if they have arrived, or [`Error::Overflow`]. They arrive when the device is
    /// polled or submitted to.
    pub fn poll(&mut self) -> Option<Result<Vec<Tensor>>> {
        self.collect(false)
    }

    /// The results of a request whose submission is done.
    pub(super) fn wait(&mut self) -> Result<Vec<Tensor>> {
        self.collect(true).expect("a request was made")
    }

    fn collect(&mut self, block: bool) -> Option<Result<Vec<Tensor>>> {
        for part in self.parts.iter_mut().filter(|part| part.arrived.is_none()) {
            part.arrived = Some(part.staging.take(block)?);
        }
        self.is_idle = true;
        let arrived: Vec<_> =
            self.parts.iter_mut().filter_map(|part| part.arrived.take()).collect();
        Some(arrived.into_iter().collect::<Result<Vec<_>>>().and_then(|bytes| {
            if bytes[0].iter().any(|&byte| byte != 0) {
                return Err(Error::Overflow);
            }
            let decode = |(ty, bytes): (_, &Vec<u8>)| {
                words::decode(ty, &bytes[..words::byte_size(ty) as usize])
            };
            self.types.iter().zip(&bytes[1..]).map(decode).collect()
        }))
    }
}
