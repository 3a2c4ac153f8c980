//! Brings a program's results back to the CPU without blocking.

use std::sync::Arc;

use super::{Download, words};
use crate::{DType, Error, Result, Tensor, TensorType};

/// Staging buffers for a program's outputs and its overflow flag.
pub struct Readback {
    /// The flag, then each output.
    parts: Vec<Part>,
    is_idle: bool,
}

struct Part {
    ty: TensorType,
    source: Arc<wgpu::Buffer>,
    download: Download,
    arrived: Option<Result<Tensor>>,
}

impl Readback {
    pub(super) fn new(
        device: &wgpu::Device,
        overflow: Arc<wgpu::Buffer>,
        outputs: Vec<(TensorType, Arc<wgpu::Buffer>)>,
    ) -> Self {
        let part = |(ty, source): (_, Arc<wgpu::Buffer>)| Part {
            download: Download::new(device, source.size()),
            ty,
            source,
            arrived: None,
        };
        let flag = (TensorType::new(DType::U32, []), overflow);
        Self { parts: [flag].into_iter().chain(outputs).map(part).collect(), is_idle: true }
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
            let len = words::byte_size(&part.ty) as usize;
            let tensor =
                part.download.take(block, |bytes| words::decode(&part.ty, &bytes[..len]))?;
            part.arrived = Some(tensor.flatten());
        }
        self.is_idle = true;
        let arrived: Vec<_> =
            self.parts.iter_mut().filter_map(|part| part.arrived.take()).collect();
        Some(arrived.into_iter().collect::<Result<Vec<_>>>().and_then(|mut tensors| {
            let has_overflowed = tensors.remove(0).bytes() != [0; 4];
            if has_overflowed { Err(Error::Overflow) } else { Ok(tensors) }
        }))
    }
}
