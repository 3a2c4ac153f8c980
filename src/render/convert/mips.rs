//! One layer of a target image, with its mip levels.

use super::{BindGroups, Bound, Converter, attachment, pipelines::Pipeline};
use crate::render::{surface::Layer, timer::Lap};
use bevy::{
    prelude::*,
    render::{render_resource::RenderPipeline, renderer::RenderDevice},
};

pub(super) struct MipChain {
    pub layer: Layer,
    /// Each level, with the bind group that reads it.
    levels: Vec<(wgpu::TextureView, BindGroups)>,
    pipeline: Option<Pipeline<RenderPipeline>>,
}

impl MipChain {
    /// `None` while the shader compiles.
    pub fn new(converter: &mut Converter, layer: &Layer) -> Option<Self> {
        let pipeline = match layer.levels.len() {
            1 => None,
            _ => Some(converter.mip(layer.format)?),
        };
        let usage = wgpu::TextureUsages::RENDER_ATTACHMENT | wgpu::TextureUsages::TEXTURE_BINDING;
        let level = |base_mip_level| {
            let view = layer.texture.create_view(&wgpu::TextureViewDescriptor {
                format: Some(layer.format),
                dimension: Some(wgpu::TextureViewDimension::D2),
                usage: Some(usage & layer.texture.usage()),
                base_mip_level,
                mip_level_count: Some(1),
                base_array_layer: layer.index,
                array_layer_count: Some(1),
                ..default()
            });
            (view, default())
        };
        Some(Self {
            layer: layer.clone(),
            levels: layer.levels.clone().map(level).collect(),
            pipeline,
        })
    }

    pub fn top(&self) -> &wgpu::TextureView {
        &self.levels[0].0
    }

    /// Makes each level of the one above it.
    pub fn fill(
        &mut self,
        device: &RenderDevice,
        encoder: &mut wgpu::CommandEncoder,
        lap: &mut Lap,
    ) {
        let Some(Pipeline { pipeline, layout }) = &self.pipeline else { return };
        for level in 1..self.levels.len() {
            let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
                label: Some("mip_level"),
                color_attachments: &[attachment(&self.levels[level].0, false)],
                timestamp_writes: lap.after_draw(),
                ..default()
            });
            let (above, bind_groups) = &mut self.levels[level - 1];
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, bind_groups.get(device, layout, vec![Bound::view(above)]), &[]);
            pass.draw(0..3, 0..1);
        }
    }
}
