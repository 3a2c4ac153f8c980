//! A job's inputs and outputs as this frame's GPU resources.

use super::{
    job::{CameraEffect, End, Job},
    recipe::{InputShape, OutputKind, Recipe},
    surface::{Encoding, Surface, Table},
};
use crate::{
    Cadence, InferError, Input, Output, Resolution, Tensor, error::Result, picture::Picture,
};
use bevy::{
    asset::UntypedAssetId,
    camera::NormalizedRenderTarget,
    ecs::system::SystemParam,
    prelude::*,
    render::{
        camera::ExtractedCamera,
        render_asset::RenderAssets,
        render_resource::Buffer,
        storage::{GpuShaderBuffer, ShaderBuffer},
        texture::GpuImage,
        view::ExtractedView,
    },
};
use bevy_infer_engine::{TensorType, gpu::byte_size};
use wgpu::BufferUsages;

pub(super) enum Source {
    Picture(Surface),
    Buffer(Buffer),
    Tensor(Tensor),
    State { output: String, seed: Tensor, resets: u32 },
}

pub(super) enum Sink {
    Picture(Surface),
    Buffer(Buffer),
    Tensor,
    State,
}

pub(super) struct Frame {
    pub job: Job,
    pub recipe: Recipe,
    pub sources: Vec<Source>,
    pub sinks: Vec<Sink>,
    pub table: Option<Table>,
}

/// Why a job has no frame.
pub(super) enum Unavailable {
    /// A texture, a buffer or the camera is not on the GPU at present.
    Waiting,
    Failed(InferError),
}

impl<E: Into<InferError>> From<E> for Unavailable {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

type Found<T> = std::result::Result<T, Unavailable>;

#[derive(SystemParam)]
pub(super) struct GpuAssets<'w, 's> {
    images: Res<'w, RenderAssets<GpuImage>>,
    buffers: Res<'w, RenderAssets<GpuShaderBuffer>>,
    views: Query<'w, 's, (&'static ExtractedView, &'static ExtractedCamera)>,
}

impl GpuAssets<'_, '_> {
    pub fn frame(&self, job: &Job) -> Found<Frame> {
        let onnx = job.model.onnx();
        let mut frame = Frame {
            job: job.clone(),
            recipe: Recipe {
                model: job.model.clone(),
                inputs: Vec::new(),
                outputs: Vec::new(),
                is_sliced: matches!(job.cadence, Cadence::Budget(_)),
            },
            sources: Vec::new(),
            sinks: Vec::new(),
            table: match &job.lut {
                Some(lut) => Some(Table::new(self.image(&lut.image)?, lut.domain)?),
                None => None,
            },
        };
        for (end, port) in job.inputs.iter().zip(onnx.inputs()) {
            let picture = |surface: Surface, resolution: Resolution| -> Result<_> {
                let settings = job.model.input_settings(&port.name)?;
                let picture = Picture::input(port, &settings, resolution.of(surface.rect.size()))?;
                Ok((InputShape::Picture(picture), Source::Picture(surface)))
            };
            let (shape, source) = match end {
                End::Camera(camera) => picture(self.camera(camera)?, camera.resolution)?,
                End::Bound(Input::Texture(texture)) => {
                    let surface = Surface::source(self.image(&texture.image)?, &port.name)?;
                    picture(surface, texture.resolution)?
                }
                End::Bound(Input::Buffer { buffer, shape }) => {
                    let ty = TensorType::new(port.dtype, &**shape);
                    ty.check_size()?;
                    let buffer = self.buffer(buffer)?;
                    check_buffer(&buffer, BufferUsages::COPY_SRC, &ty, &port.name)?;
                    (InputShape::Buffer(ty), Source::Buffer(buffer))
                }
                End::Bound(Input::State { output, seed, resets }) => (
                    InputShape::Buffer(seed.ty().clone()),
                    Source::State { output: output.clone(), seed: seed.clone(), resets: *resets },
                ),
                End::Bound(Input::Tensor(tensor)) => {
                    (InputShape::Tensor(tensor.clone()), Source::Tensor(tensor.clone()))
                }
            };
            frame.recipe.inputs.push(shape);
            frame.sources.push(source);
        }
        for (index, end) in &job.outputs {
            let name = &onnx.outputs()[*index].name;
            let sink = match end {
                Some(End::Camera(camera)) => Sink::Picture(self.camera(camera)?),
                Some(End::Bound(Output::Texture(texture))) => {
                    Sink::Picture(Surface::target(self.image(&texture.image)?, name)?)
                }
                Some(End::Bound(Output::Buffer(buffer))) => Sink::Buffer(self.buffer(buffer)?),
                Some(End::Bound(Output::Tensor)) => Sink::Tensor,
                None => Sink::State,
            };
            let kind = match &sink {
                Sink::Picture(surface) if surface.encoding == Encoding::Data => OutputKind::Map,
                Sink::Picture(_) => OutputKind::Color,
                Sink::Buffer(_) | Sink::State => OutputKind::Buffer,
                Sink::Tensor => OutputKind::Tensor,
            };
            frame.recipe.outputs.push((name.clone(), kind));
            frame.sinks.push(sink);
        }
        Ok(frame)
    }

    /// The images that cameras render to.
    pub fn camera_targets(&self) -> impl Iterator<Item = UntypedAssetId> {
        self.views.iter().filter_map(|(_, camera)| match &camera.target {
            Some(NormalizedRenderTarget::Image(image)) => Some(image.handle.id().untyped()),
            _ => None,
        })
    }

    fn camera(&self, effect: &CameraEffect) -> Found<Surface> {
        let view = self.views.get(effect.view).ok();
        let surface = view.map(|(view, camera)| Surface::camera(view, camera));
        surface.filter(|surface| !surface.rect.is_empty()).ok_or(Unavailable::Waiting)
    }

    pub fn image(&self, handle: &Handle<Image>) -> Found<&GpuImage> {
        self.images.get(handle).ok_or(Unavailable::Waiting)
    }

    pub fn buffer(&self, handle: &Handle<ShaderBuffer>) -> Found<Buffer> {
        Ok(self.buffers.get(handle).ok_or(Unavailable::Waiting)?.buffer.clone())
    }
}

pub(super) fn check_buffer(
    buffer: &Buffer,
    usage: BufferUsages,
    ty: &TensorType,
    port: &str,
) -> Result<()> {
    let (has, needs) = (buffer.size(), byte_size(ty));
    let why = if !buffer.usage().contains(usage) {
        format!("lacks a usage: add {usage:?} to its `buffer_description.usage`")
    } else if has < needs {
        format!("has {has} bytes, and {ty} needs {needs}")
    } else {
        return Ok(());
    };
    Err(InferError::Binding(format!("the buffer bound to {port:?} {why}")))
}
