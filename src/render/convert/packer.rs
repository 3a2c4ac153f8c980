//! Draws over a camera's frame without the rasteriser: a compute pass packs texels into a buffer,
//! which is then copied into the frame.
//!
//! Data-centre GPUs have little power for fragments. All GPUs of the matrix tier draw this way.

use super::{
    BindGroups, Bound, Converter,
    pipelines::{DrawKey, Pipeline},
};
use crate::{Tier, render::Engine};
use bevy::{
    camera::CameraMainTextureUsages,
    prelude::*,
    render::{
        Render, RenderSystems, render_resource::ComputePipeline, renderer::RenderDevice,
        view::prepare_view_targets,
    },
};
use wgpu::{BufferUsages, TextureFormat, TextureUsages};

/// The side of the shader's workgroups.
const WORKGROUP: u32 = 16;

pub(super) fn add_to(render_app: &mut SubApp) {
    render_app.add_systems(
        Render,
        allow_copies.in_set(RenderSystems::PrepareViews).before(prepare_view_targets),
    );
}

pub(super) fn suits(engine: &Engine) -> bool {
    engine.0.as_ref().is_some_and(|compiler| compiler.gpu.tier() == Tier::Matrix)
}

/// For every camera, since cameras share a frame only if their usages are equal.
fn allow_copies(engine: Res<Engine>, mut cameras: Query<&mut CameraMainTextureUsages>) {
    if suits(&engine) {
        cameras.iter_mut().for_each(|mut usages| usages.0 |= TextureUsages::COPY_DST);
    }
}

/// The shader definitions that pack texels of `format`, if any do.
pub(super) fn definitions(format: TextureFormat) -> Option<Vec<&'static str>> {
    let mut definitions = match format.remove_srgb_suffix() {
        TextureFormat::Rgba8Unorm => vec!["PACKED"],
        TextureFormat::Bgra8Unorm => vec!["PACKED", "PACKED_BLUE_FIRST"],
        TextureFormat::Rgba16Float => vec!["PACKED", "PACKED_HALVES"],
        _ => return None,
    };
    definitions.extend(format.is_srgb().then_some("PACKED_SRGB"));
    Some(definitions)
}

#[derive(Default)]
pub(super) struct Packer {
    texels: Option<wgpu::Buffer>,
}

/// A draw that is ready to be recorded.
pub(super) struct Packing {
    pipeline: Pipeline<ComputePipeline>,
    texels: wgpu::Buffer,
    pub row_bytes: u32,
}

impl Packer {
    /// Readies a draw into a frame of `size`, if this device and format have a shader for it yet.
    pub fn prepare(
        &mut self,
        converter: &mut Converter,
        key: DrawKey,
        size: UVec2,
    ) -> Option<Packing> {
        let pipeline = converter.pack(key)?;
        let row_bytes = size.x * key.format.block_copy_size(None)?;
        let row_bytes = row_bytes.next_multiple_of(wgpu::COPY_BYTES_PER_ROW_ALIGNMENT);
        let bytes = u64::from(row_bytes) * u64::from(size.y);
        let device = converter.device.wgpu_device();
        if bytes > device.limits().max_storage_buffer_binding_size {
            return None;
        }
        self.texels.take_if(|texels| texels.size() < bytes);
        let texels = self.texels.get_or_insert_with(|| {
            device.create_buffer(&wgpu::BufferDescriptor {
                label: Some("packed_frame"),
                size: bytes,
                usage: BufferUsages::STORAGE | BufferUsages::COPY_SRC,
                mapped_at_creation: false,
            })
        });
        Some(Packing { pipeline, texels: texels.clone(), row_bytes })
    }
}

impl Packing {
    /// Fills all of `frame`, which must allow copies, from what `draw.wgsl` has `bound`.
    pub fn record(
        self,
        device: &RenderDevice,
        encoder: &mut wgpu::CommandEncoder,
        bind_groups: &mut BindGroups,
        mut bound: Vec<Bound>,
        frame: &wgpu::Texture,
    ) {
        let Self { pipeline, texels, row_bytes } = self;
        bound.push(Bound::whole(&texels));
        let label = Some("tensor_to_texture");
        let mut pass =
            encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label, ..default() });
        pass.set_pipeline(&pipeline.pipeline);
        pass.set_bind_group(0, bind_groups.get(device, &pipeline.layout, bound), &[]);
        let [across, down] = [frame.width(), frame.height()].map(|side| side.div_ceil(WORKGROUP));
        pass.dispatch_workgroups(across, down, 1);
        drop(pass);

        let layout = wgpu::TexelCopyBufferLayout { bytes_per_row: Some(row_bytes), ..default() };
        let source = wgpu::TexelCopyBufferInfo { buffer: &texels, layout };
        encoder.copy_buffer_to_texture(source, frame.as_image_copy(), frame.size());
    }
}
