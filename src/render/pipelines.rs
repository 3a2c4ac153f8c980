//! The pipelines of `conversion.wgsl`, compiled by Bevy's pipeline cache as they are needed.

use super::{
    frame::{Frame, Sink, Source},
    surface::{Surface, TexelKind},
};
use bevy::{
    asset::load_embedded_asset,
    core_pipeline::FullscreenShader,
    ecs::system::SystemParam,
    platform::collections::HashMap,
    prelude::*,
    render::{
        render_resource::{binding_types::*, *},
        texture::FallbackImage,
    },
};

/// A pipeline with the layout of its one bind group.
#[derive(Clone)]
pub(super) struct Pipeline<P> {
    pub pipeline: P,
    pub layout: BindGroupLayout,
}

#[derive(Resource)]
pub(super) struct ConversionPipelines {
    shader: Handle<Shader>,
    to_tensor: HashMap<TexelKind, CachedComputePipelineId>,
    /// By target format, and whether the target keeps its alpha.
    to_texture: HashMap<(TextureFormat, bool), CachedRenderPipelineId>,
}

impl FromWorld for ConversionPipelines {
    fn from_world(world: &mut World) -> Self {
        Self {
            shader: load_embedded_asset!(world, "conversion.wgsl"),
            to_tensor: default(),
            to_texture: default(),
        }
    }
}

#[derive(SystemParam)]
pub(super) struct Converter<'w> {
    pipelines: ResMut<'w, ConversionPipelines>,
    cache: Res<'w, PipelineCache>,
    fullscreen: Res<'w, FullscreenShader>,
    fallback: Res<'w, FallbackImage>,
}

impl Converter<'_> {
    /// The pipeline that reads `source`, once it has compiled.
    pub fn reader(&mut self, source: &Surface) -> Option<Pipeline<ComputePipeline>> {
        let ConversionPipelines { shader, to_tensor, .. } = &mut *self.pipelines;
        let id = *to_tensor.entry(source.kind).or_insert_with(|| {
            let (texels, sample_type) = match source.kind {
                TexelKind::Float => ("FLOAT_TEXELS", FLOAT),
                TexelKind::Unsigned => ("UNSIGNED_TEXELS", TextureSampleType::Uint),
                TexelKind::Signed => ("SIGNED_TEXELS", TextureSampleType::Sint),
            };
            let tensor = storage_buffer_sized(false, None);
            self.cache.queue_compute_pipeline(ComputePipelineDescriptor {
                label: Some("texture_to_tensor".into()),
                layout: vec![layout(ShaderStages::COMPUTE, tensor, sample_type)],
                shader: shader.clone(),
                shader_defs: vec!["TO_TENSOR".into(), texels.into()],
                ..default()
            })
        });
        let pipeline = self.cache.get_compute_pipeline(id)?.clone();
        let layout = &self.cache.get_compute_pipeline_descriptor(id).layout[0];
        Some(Pipeline { pipeline, layout: self.cache.get_bind_group_layout(layout) })
    }

    /// The pipeline that draws into `target`, once it has compiled.
    pub fn writer(
        &mut self,
        target: &Surface,
        keep_alpha: bool,
    ) -> Option<Pipeline<RenderPipeline>> {
        let ConversionPipelines { shader, to_texture, .. } = &mut *self.pipelines;
        let id = *to_texture.entry((target.format, keep_alpha)).or_insert_with(|| {
            let tensor = storage_buffer_read_only_sized(false, None);
            let write_mask = if keep_alpha { ColorWrites::COLOR } else { ColorWrites::ALL };
            self.cache.queue_render_pipeline(RenderPipelineDescriptor {
                label: Some("tensor_to_texture".into()),
                layout: vec![layout(ShaderStages::FRAGMENT, tensor, FLOAT)],
                vertex: self.fullscreen.to_vertex_state(),
                fragment: Some(FragmentState {
                    shader: shader.clone(),
                    targets: vec![Some(ColorTargetState { write_mask, ..target.format.into() })],
                    ..default()
                }),
                ..default()
            })
        });
        let pipeline = self.cache.get_render_pipeline(id)?.clone();
        let layout = &self.cache.get_render_pipeline_descriptor(id).layout[0];
        Some(Pipeline { pipeline, layout: self.cache.get_bind_group_layout(layout) })
    }

    /// Has the frame's pipelines compile while its program does.
    pub fn warm_up(&mut self, frame: &Frame) {
        for source in &frame.sources {
            if let Source::Picture(surface) = source {
                self.reader(surface);
            }
        }
        for sink in &frame.sinks {
            if let Sink::Picture(surface) = sink {
                self.writer(surface, false);
            }
        }
    }

    /// A 3D texture to bind where there is no look-up table.
    pub fn no_table(&self) -> TextureView {
        self.fallback.d3.texture_view.clone()
    }

    /// A texture whose alpha is 1.
    pub fn opaque(&self) -> TextureView {
        self.fallback.d2.texture_view.clone()
    }
}

/// The shaders filter by themselves, so that they can read formats that samplers cannot.
const FLOAT: TextureSampleType = TextureSampleType::Float { filterable: false };

fn layout(
    stage: ShaderStages,
    tensor: BindGroupLayoutEntryBuilder,
    texels: TextureSampleType,
) -> BindGroupLayoutDescriptor {
    let table = texture_3d(FLOAT);
    let entries = (uniform_buffer_sized(false, None), tensor, texture_2d(texels), table);
    let entries = BindGroupLayoutEntries::sequential(stage, entries);
    // Only drawing looks colours up.
    let entries = &entries[..if stage == ShaderStages::FRAGMENT { 4 } else { 3 }];
    BindGroupLayoutDescriptor::new("picture_conversion", entries)
}
