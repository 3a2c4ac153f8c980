//! Moves one picture between a texture and a tensor's buffer.

use super::{
    job::CameraEffect,
    pipelines::Pipeline,
    surface::{Surface, Table},
};
use crate::{ColorSpace, picture::Picture};
use bevy::{
    prelude::*,
    render::{
        render_resource::{
            BindGroup, BindGroupLayout, ComputePipeline, DynamicBindGroupEntries, RenderPipeline,
            TextureView, TextureViewId,
        },
        renderer::RenderDevice,
    },
};
use bevy_infer_engine::gpu::Gpu;
use bytemuck::{Pod, Zeroable};

/// The side of `to_tensor`'s workgroups.
const WORKGROUP: u32 = 16;
/// A camera alternates between two textures.
const KEPT_BIND_GROUPS: usize = 2;

/// The uniform of `conversion.wgsl`, which explains the fields.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Parameters {
    scale: [f32; 4],
    bias: [f32; 4],
    shown: [f32; 4],
    strides: [u32; 3],
    channels: u32,
    origin: [u32; 2],
    extent: [u32; 2],
    size: [u32; 2],
    visible: [u32; 2],
    flip: u32,
    blue_first: u32,
    srgb: u32,
    bytes: u32,
    encoding: u32,
    components: u32,
    white: f32,
    strength: f32,
    table_start: [f32; 3],
    graded: u32,
    table_span: [f32; 3],
    srgb_table: u32,
}

impl Parameters {
    pub fn new(picture: &Picture, surface: &Surface) -> Self {
        let Rect { min, max } = surface.rect.as_rect();
        Self {
            scale: picture.scale.into(),
            bias: picture.bias.into(),
            shown: [min.x, min.y, max.x, max.y],
            strides: picture.strides().into(),
            channels: picture.channels.count() as u32,
            origin: surface.rect.min.into(),
            extent: surface.rect.size().into(),
            size: picture.size.into(),
            visible: picture.visible.into(),
            flip: picture.flip.into(),
            blue_first: picture.channels.blue_first().into(),
            srgb: (picture.color_space == ColorSpace::Srgb).into(),
            bytes: picture.holds_bytes().into(),
            encoding: surface.encoding as u32,
            components: surface.format.components().into(),
            white: surface.white(),
            strength: 1.0,
            ..Self::zeroed()
        }
    }

    /// The same, with colours looked up in `table`.
    pub fn graded(self, table: &Table) -> Self {
        let [start, end] = table.domain;
        Self {
            table_start: start.into(),
            graded: 1,
            table_span: (end - start).into(),
            srgb_table: table.is_srgb.into(),
            ..self
        }
    }

    /// The same, at the strength and in the region that a camera's effect has.
    pub fn blended(self, effect: CameraEffect, surface: &Surface) -> Self {
        let viewport = surface.rect.as_rect();
        let pixel = |at: Vec2| viewport.min + at.clamp(Vec2::ZERO, Vec2::ONE) * viewport.size();
        let (min, max) = (pixel(effect.region.min), pixel(effect.region.max));
        Self { shown: [min.x, min.y, max.x, max.y], strength: effect.strength, ..self }
    }
}

pub(super) struct Conversion {
    pub picture: Picture,
    tensor: wgpu::Buffer,
    uniform: wgpu::Buffer,
    queue: wgpu::Queue,
    written: Option<Parameters>,
    bind_groups: Vec<((TextureViewId, Option<TextureViewId>), BindGroup)>,
}

impl Conversion {
    pub fn new(gpu: &Gpu, picture: &Picture, tensor: &wgpu::Buffer) -> Self {
        Self {
            picture: picture.clone(),
            tensor: tensor.clone(),
            uniform: gpu.device().create_buffer(&wgpu::BufferDescriptor {
                label: Some("picture_conversion"),
                size: size_of::<Parameters>() as u64,
                usage: wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST,
                mapped_at_creation: false,
            }),
            queue: gpu.queue().clone(),
            written: None,
            bind_groups: Vec::new(),
        }
    }

    pub fn update(&mut self, parameters: Parameters) {
        if self.written.replace(parameters) != Some(parameters) {
            self.queue.write_buffer(&self.uniform, 0, bytemuck::bytes_of(&parameters));
        }
    }

    /// Fills the tensor from `source`.
    pub fn read(
        &mut self,
        device: &RenderDevice,
        pass: &mut wgpu::ComputePass,
        pipeline: &Pipeline<ComputePipeline>,
        source: &TextureView,
    ) {
        let groups = self.picture.size.map(|side| side.div_ceil(WORKGROUP));
        pass.set_pipeline(&pipeline.pipeline);
        pass.set_bind_group(0, self.bind_group(device, &pipeline.layout, source, None), &[]);
        pass.dispatch_workgroups(groups.x, groups.y, 1);
    }

    /// Draws the tensor over `under`.
    pub fn draw(
        &mut self,
        device: &RenderDevice,
        pass: &mut wgpu::RenderPass,
        pipeline: &Pipeline<RenderPipeline>,
        under: &TextureView,
        table: &TextureView,
    ) {
        pass.set_pipeline(&pipeline.pipeline);
        pass.set_bind_group(0, self.bind_group(device, &pipeline.layout, under, Some(table)), &[]);
        pass.draw(0..3, 0..1);
    }

    fn bind_group(
        &mut self,
        device: &RenderDevice,
        layout: &BindGroupLayout,
        view: &TextureView,
        table: Option<&TextureView>,
    ) -> &wgpu::BindGroup {
        let key = (view.id(), table.map(TextureView::id));
        let known = self.bind_groups.iter().position(|&(known, _)| known == key);
        let index = known.unwrap_or_else(|| {
            let bytes = bevy_infer_engine::gpu::byte_size(&self.picture.ty());
            let tensor = wgpu::BufferBinding {
                size: wgpu::BufferSize::new(bytes),
                ..self.tensor.as_entire_buffer_binding()
            };
            let mut entries = DynamicBindGroupEntries::sequential((
                self.uniform.as_entire_binding(),
                tensor,
                view,
            ));
            if let Some(table) = table {
                entries = entries.extend_sequential((table,));
            }
            let group = device.create_bind_group("picture_conversion", layout, &entries);
            self.bind_groups.truncate(KEPT_BIND_GROUPS - 1);
            self.bind_groups.insert(0, (key, group));
            0
        });
        &self.bind_groups[index].1
    }
}
