//! The conversions' pipelines, compiled by Bevy's pipeline cache as they are needed.

use super::{history, packer};
use crate::render::{Engine, surface::TexelKind};
use bevy::{
    asset::load_embedded_asset,
    core_pipeline::FullscreenShader,
    ecs::system::SystemParam,
    platform::collections::HashMap,
    prelude::*,
    render::{
        render_resource::{binding_types::*, *},
        renderer::{RenderDevice, RenderQueue},
        texture::FallbackImage,
    },
    shader::ShaderDefVal,
};

/// The shaders filter by themselves, so that they can read formats that samplers cannot.
const FLOAT: TextureSampleType = TextureSampleType::Float { filterable: false };

/// A pipeline with the layout of its one bind group.
#[derive(Clone)]
pub(super) struct Pipeline<P> {
    pub pipeline: P,
    pub layout: BindGroupLayout,
}

/// A variant of `draw.wgsl`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct DrawKey {
    pub format: TextureFormat,
    pub is_camera: bool,
    pub is_tiled: bool,
    /// Whether the target's alpha is left as it is.
    pub keeps_alpha: bool,
    /// If there is a history, the kind of its motion vectors.
    pub motion: Option<TexelKind>,
}

impl DrawKey {
    /// The bindings and the shader definitions of this variant.
    fn interface(self) -> (Vec<BindGroupLayoutEntryBuilder>, Vec<ShaderDefVal>) {
        let mut entries = vec![
            uniform_buffer_sized(false, None),
            storage_buffer_read_only_sized(false, None),
            texture_2d(FLOAT),
            texture_3d(FLOAT),
            texture_2d(FLOAT),
        ];
        let mut shader_defs = Vec::<ShaderDefVal>::new();
        shader_defs.extend(self.is_camera.then(|| "CAMERA".into()));
        shader_defs.extend(self.is_tiled.then(|| "TILED".into()));
        if let Some((definition, motion)) = self.motion.map(texture_of) {
            shader_defs.extend(["HISTORY".into(), definition.into()]);
            entries.extend([texture_2d(TextureSampleType::Uint), motion]);
        }
        (entries, shader_defs)
    }
}

#[derive(Resource)]
pub(super) struct ConversionPipelines {
    read_shader: Handle<Shader>,
    draw_shader: Handle<Shader>,
    mip_shader: Handle<Shader>,
    read: HashMap<TexelKind, CachedComputePipelineId>,
    draw: HashMap<DrawKey, CachedRenderPipelineId>,
    pack: HashMap<DrawKey, CachedComputePipelineId>,
    mip: HashMap<TextureFormat, CachedRenderPipelineId>,
}

impl FromWorld for ConversionPipelines {
    fn from_world(world: &mut World) -> Self {
        Self {
            read_shader: load_embedded_asset!(world, "read.wgsl"),
            draw_shader: load_embedded_asset!(world, "draw.wgsl"),
            mip_shader: load_embedded_asset!(world, "mip.wgsl"),
            read: default(),
            draw: default(),
            pack: default(),
            mip: default(),
        }
    }
}

/// What conversions are prepared with. Each pipeline is `None` until it has compiled.
#[derive(SystemParam)]
pub(in crate::render) struct Converter<'w> {
    pipelines: ResMut<'w, ConversionPipelines>,
    engine: Res<'w, Engine>,
    cache: Res<'w, PipelineCache>,
    fullscreen: Res<'w, FullscreenShader>,
    pub(super) fallback: Res<'w, FallbackImage>,
    pub(super) device: Res<'w, RenderDevice>,
    pub(super) queue: Res<'w, RenderQueue>,
}

impl Converter<'_> {
    /// Has the pipelines of an ordinary effect on `format` compile.
    pub fn warm_up(&mut self, format: TextureFormat, is_camera: bool) {
        let key = DrawKey { format, is_camera, is_tiled: false, keeps_alpha: false, motion: None };
        self.read(TexelKind::Float);
        self.draw(key);
        self.pack(key);
    }

    pub(super) fn read(&mut self, kind: TexelKind) -> Option<Pipeline<ComputePipeline>> {
        let ConversionPipelines { read_shader, read, .. } = &mut *self.pipelines;
        let id = *read.entry(kind).or_insert_with(|| {
            let (definition, texels) = texture_of(kind);
            let entries = [
                uniform_buffer_sized(false, None),
                storage_buffer_sized(false, None),
                storage_buffer_read_only_sized(false, None),
                texels,
            ];
            self.cache.queue_compute_pipeline(compute(
                read_shader,
                &entries,
                vec![definition.into()],
            ))
        });
        self.compute_pipeline(id)
    }

    pub(super) fn pack(&mut self, key: DrawKey) -> Option<Pipeline<ComputePipeline>> {
        let ConversionPipelines { draw_shader, pack, .. } = &mut *self.pipelines;
        let is_wanted = key.is_camera && packer::suits(&self.engine);
        let packing = packer::definitions(key.format).filter(|_| is_wanted)?;
        let id = *pack.entry(key).or_insert_with(|| {
            let (mut entries, mut shader_defs) = key.interface();
            entries.push(storage_buffer_sized(false, None));
            shader_defs.extend(packing.into_iter().map(Into::into));
            self.cache.queue_compute_pipeline(compute(draw_shader, &entries, shader_defs))
        });
        self.compute_pipeline(id)
    }

    pub(super) fn draw(&mut self, key: DrawKey) -> Option<Pipeline<RenderPipeline>> {
        let ConversionPipelines { draw_shader, draw, .. } = &mut *self.pipelines;
        let id = *draw.entry(key).or_insert_with(|| {
            let (entries, shader_defs) = key.interface();
            // One model fades in over another by the pass's blend constant.
            let fade = BlendComponent {
                src_factor: BlendFactor::Constant,
                dst_factor: BlendFactor::OneMinusConstant,
                operation: BlendOperation::Add,
            };
            let format = key.format.guaranteed_format_features(self.device.features());
            let fades =
                key.is_camera && format.flags.contains(TextureFormatFeatureFlags::BLENDABLE);
            let mut targets = vec![Some(ColorTargetState {
                format: key.format,
                blend: fades.then_some(BlendState { color: fade, alpha: fade }),
                write_mask: if key.keeps_alpha { ColorWrites::COLOR } else { ColorWrites::ALL },
            })];
            targets.extend(key.motion.map(|_| Some(history::FORMAT.into())));
            let shader = draw_shader.clone();
            let fragment = FragmentState { shader, shader_defs, targets, ..default() };
            self.cache.queue_render_pipeline(full_screen(&self.fullscreen, &entries, fragment))
        });
        self.render_pipeline(id)
    }

    pub(super) fn mip(&mut self, format: TextureFormat) -> Option<Pipeline<RenderPipeline>> {
        let ConversionPipelines { mip_shader, mip, .. } = &mut *self.pipelines;
        let id = *mip.entry(format).or_insert_with(|| {
            let (shader, targets) = (mip_shader.clone(), vec![Some(format.into())]);
            let fragment = FragmentState { shader, targets, ..default() };
            let descriptor = full_screen(&self.fullscreen, &[texture_2d(FLOAT)], fragment);
            self.cache.queue_render_pipeline(descriptor)
        });
        self.render_pipeline(id)
    }

    fn compute_pipeline(&self, id: CachedComputePipelineId) -> Option<Pipeline<ComputePipeline>> {
        let pipeline = self.cache.get_compute_pipeline(id)?.clone();
        let layout = &self.cache.get_compute_pipeline_descriptor(id).layout[0];
        Some(Pipeline { pipeline, layout: self.cache.get_bind_group_layout(layout) })
    }

    fn render_pipeline(&self, id: CachedRenderPipelineId) -> Option<Pipeline<RenderPipeline>> {
        let pipeline = self.cache.get_render_pipeline(id)?.clone();
        let layout = &self.cache.get_render_pipeline_descriptor(id).layout[0];
        Some(Pipeline { pipeline, layout: self.cache.get_bind_group_layout(layout) })
    }
}

/// The shader definition and the binding for a kind of texture.
fn texture_of(kind: TexelKind) -> (&'static str, BindGroupLayoutEntryBuilder) {
    match kind {
        TexelKind::Float => ("FLOAT_TEXELS", texture_2d(FLOAT)),
        TexelKind::Multisampled => ("MULTISAMPLED", texture_2d_multisampled(FLOAT)),
        TexelKind::Unsigned => ("UNSIGNED_TEXELS", texture_2d(TextureSampleType::Uint)),
        TexelKind::Signed => ("SIGNED_TEXELS", texture_2d(TextureSampleType::Sint)),
    }
}

fn compute(
    shader: &Handle<Shader>,
    entries: &[BindGroupLayoutEntryBuilder],
    shader_defs: Vec<ShaderDefVal>,
) -> ComputePipelineDescriptor {
    ComputePipelineDescriptor {
        label: Some("picture_conversion".into()),
        layout: vec![layout(ShaderStages::COMPUTE, entries)],
        shader: shader.clone(),
        shader_defs,
        ..default()
    }
}

fn full_screen(
    shader: &FullscreenShader,
    entries: &[BindGroupLayoutEntryBuilder],
    fragment: FragmentState,
) -> RenderPipelineDescriptor {
    RenderPipelineDescriptor {
        label: Some("tensor_to_texture".into()),
        layout: vec![layout(ShaderStages::FRAGMENT, entries)],
        vertex: shader.to_vertex_state(),
        fragment: Some(fragment),
        ..default()
    }
}

fn layout(
    stage: ShaderStages,
    entries: &[BindGroupLayoutEntryBuilder],
) -> BindGroupLayoutDescriptor {
    let entries = (0..).zip(entries).map(|(binding, entry)| entry.build(binding, stage));
    BindGroupLayoutDescriptor::new("picture_conversion", &entries.collect::<Vec<_>>())
}
