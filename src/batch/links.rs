//! Textures and buffers at the ends of a run. Only the renderer has them, so such a run is an
//! errand that it does after the frame's cameras.

use super::Questions;
use crate::{
    Framing, InferError, Tensor,
    error::Result,
    model::find,
    picture::{Conventions, Picture},
};
use bevy::{
    asset::{RenderAssetUsages, UntypedAssetId},
    ecs::system::SystemParam,
    prelude::*,
    render::storage::ShaderBuffer,
};
use bevy_infer_engine::gpu::{Gpu, Program, Readback, byte_size};
use std::{
    fmt::Display,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// Connects one item's input or output to an asset.
#[derive(Clone)]
pub(crate) struct Link {
    pub item: usize,
    /// The number of the input or output, and what the user calls it.
    pub port: usize,
    pub name: String,
    pub end: End,
}

#[derive(Clone)]
pub(crate) enum End {
    /// Fills the item's input from the element `start` on.
    Picture {
        image: Handle<Image>,
        picture: Picture,
        conventions: Conventions,
        framing: Framing,
        start: usize,
    },
    Source(Handle<ShaderBuffer>),
    Sink(Handle<ShaderBuffer>),
}

/// The errands that the renderer has yet to collect.
pub(crate) type Errands = Arc<Mutex<Vec<Errand>>>;

pub(crate) struct Errand {
    pub gpu: Gpu,
    pub program: Arc<Mutex<Program>>,
    pub capacity: usize,
    pub questions: Questions,
    pub readback: Readback,
    pub landing: Landing,
}

/// Filled once a run has been submitted.
pub(crate) type Landing = Arc<Mutex<Option<Outcome>>>;

pub(crate) struct Outcome {
    pub readback: Readback,
    /// The items whose links could not be followed.
    pub failures: Vec<(usize, InferError)>,
}

pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes a run's inputs and submits what `record` records. Each run is its own submission, so
/// that the queue orders it after its own writes.
pub(crate) fn launch<'a>(
    gpu: &Gpu,
    program: &Program,
    capacity: usize,
    inputs: impl ExactSizeIterator<Item = &'a [u8]>,
    seeds: &[u64],
    record: impl FnOnce(&Program, &mut wgpu::CommandEncoder),
) {
    let write = |index, bytes| gpu.queue().write_buffer(program.input_buffer(index), 0, bytes);
    match seeds {
        [] => {}
        &[seed] if capacity == 1 => program.set_seed(seed),
        seeds => write(inputs.len(), bytemuck::cast_slice(seeds)),
    }
    for (index, bytes) in inputs.enumerate().filter(|(_, bytes)| !bytes.is_empty()) {
        let ty = program.input_type(index);
        let whole = ty.len() * ty.dtype.size();
        if byte_size(ty) == whole as u64 {
            write(index, bytes);
        } else {
            // The program converts the types that the GPU lacks.
            let mut padded = bytes.to_vec();
            padded.resize(whole, 0);
            let written =
                Tensor::from_bytes(ty, &padded).and_then(|t| program.write_input(index, &t));
            written.expect("the tensor has the input's own type");
        }
    }
    let mut encoder = gpu.device().create_command_encoder(&default());
    record(program, &mut encoder);
    gpu.queue().submit([encoder.finish()]);
}

/// Tells whether the renderer will have an asset by the end of this frame.
#[derive(SystemParam)]
pub(crate) struct LinkedAssets<'w> {
    images: Option<Res<'w, Assets<Image>>>,
    buffers: Option<Res<'w, Assets<ShaderBuffer>>>,
    server: Res<'w, AssetServer>,
}

impl LinkedAssets<'_> {
    /// The size of the image for the input `name`, or `None` while it loads.
    pub fn image(&self, handle: &Handle<Image>, name: &str) -> Result<Option<UVec2>> {
        let what = format_args!("the image bound to {name:?}");
        let image = self.find(self.images.as_deref(), handle.id(), what, |i| i.asset_usage)?;
        Ok(image.map(Image::size))
    }

    /// Whether the buffer for the input or output `name` has loaded.
    pub fn has_buffer(&self, handle: &Handle<ShaderBuffer>, name: &str) -> Result<bool> {
        let what = format_args!("the buffer bound to {name:?}");
        Ok(self.find(self.buffers.as_deref(), handle.id(), what, |b| b.asset_usage)?.is_some())
    }

    /// Refuses an image or a buffer that the renderer will never have.
    pub fn check(&self, id: UntypedAssetId) -> Result<()> {
        let what = "an image or a buffer that is bound";
        match id.try_typed() {
            Ok(id) => self.find(self.images.as_deref(), id, what, |i| i.asset_usage).map(drop),
            Err(_) => {
                self.find(self.buffers.as_deref(), id.typed(), what, |b| b.asset_usage).map(drop)
            }
        }
    }

    fn find<'a, A: Asset>(
        &self,
        assets: Option<&'a Assets<A>>,
        id: AssetId<A>,
        what: impl Display,
        usage: fn(&A) -> RenderAssetUsages,
    ) -> Result<Option<&'a A>> {
        let absence = format_args!("{what} is a handle of no asset");
        let asset = find(assets.ok_or(InferError::NoRenderer)?, &self.server, id, absence)?;
        if asset.is_some_and(|asset| !usage(asset).contains(RenderAssetUsages::RENDER_WORLD)) {
            return Err(InferError::Binding(format!(
                "{what} never reaches the GPU: add RENDER_WORLD to its `asset_usage`"
            )));
        }
        Ok(asset)
    }
}
