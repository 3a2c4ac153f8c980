//! Moves pictures between textures and tensors' buffers.

mod draw;
mod history;
mod mips;
mod packer;
mod pipelines;
mod read;

pub(super) use draw::{Backdrop, Drawer, Drawing, Overlay};
pub(super) use pipelines::Converter;
pub(super) use read::{Part, Reader};

use super::surface::Surface;
use crate::{
    ColorSpace, DType,
    picture::{Conventions, Picture},
};
use bevy::{
    asset::embedded_asset,
    prelude::*,
    render::{
        GpuResourceAppExt, RenderApp,
        render_resource::{BindGroup, ShaderType, UniformBuffer, encase::internal::WriteInto},
        renderer::RenderDevice,
    },
    shader::load_shader_library,
};
use wgpu::BindingResource;

pub(super) fn add_to(app: &mut App) {
    load_shader_library!(app, "picture.wgsl");
    embedded_asset!(app, "read.wgsl");
    embedded_asset!(app, "draw.wgsl");
    embedded_asset!(app, "mip.wgsl");
    packer::add_to(
        app.sub_app_mut(RenderApp).init_gpu_resource::<pipelines::ConversionPipelines>(),
    );
}

/// `Picture` in `picture.wgsl`, which explains the fields.
#[derive(Clone, Copy, Default, PartialEq, ShaderType)]
struct PictureUniform {
    scale: Vec4,
    bias: Vec4,
    strides: UVec4,
    first: u32,
    channels: u32,
    size: UVec2,
    visible: UVec2,
    origin: UVec2,
    extent: UVec2,
    flip: u32,
    blue_first: u32,
    srgb: u32,
    bytes: u32,
    encoding: u32,
}

/// Where in a tensor a picture starts.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub item: u32,
    pub channel: u32,
}

impl PictureUniform {
    fn new(picture: &Picture, place: Place, conventions: &Conventions, surface: &Surface) -> Self {
        let strides = picture.strides();
        let is_srgb = conventions.color_space == ColorSpace::Srgb && surface.is_color();
        Self {
            scale: conventions.scale,
            bias: conventions.bias,
            strides,
            first: place.channel * strides.z + place.item * strides.w,
            channels: conventions.channels.count() as u32,
            size: picture.size,
            visible: picture.visible,
            origin: surface.rect.min,
            extent: surface.rect.size(),
            flip: conventions.flip.into(),
            blue_first: conventions.channels.blue_first().into(),
            srgb: is_srgb.into(),
            bytes: (picture.dtype == DType::U8).into(),
            encoding: surface.encoding as u32,
        }
    }
}

/// Uploads `value` unless `uniform` already has it.
fn update<T: ShaderType + WriteInto + PartialEq>(
    uniform: &mut UniformBuffer<T>,
    value: T,
    converter: &Converter,
) {
    if uniform.buffer().is_none() || *uniform.get() != value {
        uniform.set(value);
        uniform.write_buffer(&converter.device, &converter.queue);
    }
}

/// One entry of a bind group.
#[derive(Clone, PartialEq)]
enum Bound {
    /// A buffer, and how many of its bytes.
    Buffer(wgpu::Buffer, u64),
    View(wgpu::TextureView),
}

impl Bound {
    fn whole(buffer: &wgpu::Buffer) -> Self {
        Self::Buffer(buffer.clone(), buffer.size())
    }

    fn view(view: &wgpu::TextureView) -> Self {
        Self::View(view.clone())
    }
}

/// The bind groups of the last few frames: a camera alternates between textures.
#[derive(Default)]
struct BindGroups([Option<(wgpu::BindGroupLayout, Vec<Bound>, BindGroup)>; 4]);

impl BindGroups {
    fn get(
        &mut self,
        device: &RenderDevice,
        layout: &wgpu::BindGroupLayout,
        bound: Vec<Bound>,
    ) -> &wgpu::BindGroup {
        let known = self.0.iter().flatten().find(|known| known.0 == *layout && known.1 == bound);
        let group = known.map(|known| known.2.clone()).unwrap_or_else(|| {
            let entries = (0..).zip(&bound).map(|(binding, bound)| wgpu::BindGroupEntry {
                binding,
                resource: match bound {
                    Bound::Buffer(buffer, bytes) => BindingResource::Buffer(wgpu::BufferBinding {
                        size: wgpu::BufferSize::new(*bytes),
                        ..buffer.as_entire_buffer_binding()
                    }),
                    Bound::View(view) => BindingResource::TextureView(view),
                },
            });
            let (label, entries) = (Some("picture_conversion"), &entries.collect::<Vec<_>>());
            let descriptor = wgpu::BindGroupDescriptor { label, layout, entries };
            device.wgpu_device().create_bind_group(&descriptor).into()
        });
        self.0.rotate_right(1);
        &self.0[0].insert((layout.clone(), bound, group)).2
    }
}

/// An attachment that is either drawn over or replaced.
fn attachment(
    view: &wgpu::TextureView,
    is_kept: bool,
) -> Option<wgpu::RenderPassColorAttachment<'_>> {
    let load = if is_kept { wgpu::LoadOp::Load } else { wgpu::LoadOp::Clear(default()) };
    let ops = wgpu::Operations { load, store: wgpu::StoreOp::Store };
    Some(wgpu::RenderPassColorAttachment { view, depth_slice: None, resolve_target: None, ops })
}
