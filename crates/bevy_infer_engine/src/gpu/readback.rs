//! Brings a program's results back to the CPU without blocking.

use std::sync::Arc;

use super::{Download, words};
use crate::{Error, Result, Tensor, TensorType};

/// Staging buffers for a program's outputs and its overflow flag.
pub struct Readback {
    /// The flag, then each output.
    parts: Vec<Part>,
    types: Vec<TensorType>,
    is_idle: bool,
}

struct Part {
    source: Arc<wgpu::Buffer>,
    download: Download,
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
            download: Download::new(device, source.size()),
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
            self.parts.iter_mut().for_each(|part| part.download.request(encoder, &part.source));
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
            part.arrived = Some(part.download.take(block)?);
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
