//! Fills a tensor from a texture.

use super::{BindGroups, Bound, Converter, PictureUniform, Place, pipelines::Pipeline, update};
use crate::{
    Channels, Framing,
    picture::{Conventions, Picture},
    render::surface::{CameraViews, Surface, Texture},
};
use bevy::{
    math::Affine2,
    prelude::*,
    render::{
        render_resource::{Buffer, ComputePipeline, RawBufferVec, ShaderType, UniformBuffer},
        renderer::RenderDevice,
    },
};

/// The side of the shader's workgroups.
const WORKGROUP: u32 = 16;
const BT601_LUMA: Vec3 = Vec3::new(0.299, 0.587, 0.114);

/// One texture's share of an input.
pub(in crate::render) struct Part {
    pub surface: Surface,
    pub conventions: Conventions,
    pub place: Place,
    pub framing: Framing,
    /// That of a [`Framing::RegionBuffer`].
    pub regions: Option<Buffer>,
}

impl Part {
    /// The bytes of a region in a buffer.
    pub const REGION_BYTES: u64 = size_of::<Region>() as u64;
}

/// The two rows of an affine transform.
type Region = [f32; 6];

/// The uniform of `read.wgsl`, which explains the fields.
#[derive(Clone, Copy, Default, PartialEq, ShaderType)]
struct Parameters {
    picture: PictureUniform,
    gray: Vec3,
    components: u32,
    white: f32,
    repeats_edge: u32,
}

/// Reads one [`Part`], frame after frame.
pub(in crate::render) struct Reader {
    uniform: UniformBuffer<Parameters>,
    regions: RawBufferVec<Region>,
    bind_groups: BindGroups,
    prepared: Option<Prepared>,
}

struct Prepared {
    pipeline: Pipeline<ComputePipeline>,
    buffers: [Bound; 3],
    texture: Texture,
    workgroups: UVec3,
}

impl Default for Reader {
    fn default() -> Self {
        let regions = RawBufferVec::new(wgpu::BufferUsages::STORAGE);
        Self { uniform: default(), regions, bind_groups: default(), prepared: None }
    }
}

impl Reader {
    /// Readies a read into `tensor`, which holds `picture`. `None` while the shader compiles.
    pub fn prepare(
        &mut self,
        converter: &mut Converter,
        part: &Part,
        picture: &Picture,
        tensor: &wgpu::Buffer,
    ) -> Option<()> {
        let Part { surface, conventions, .. } = part;
        let pipeline = converter.read(surface.kind)?;
        let parameters = Parameters {
            picture: PictureUniform::new(picture, part.place, conventions, surface),
            gray: match conventions.channels {
                _ if !surface.is_color() => Vec3::X,
                Channels::Mean => Vec3::splat(1.0 / 3.0),
                _ => BT601_LUMA,
            },
            components: surface.format.components().into(),
            white: surface.white(),
            repeats_edge: picture.tiles.is_some().into(),
        };
        update(&mut self.uniform, parameters, converter);

        let (regions, count) = match (picture.tile_regions(), &part.framing, &part.regions) {
            (Some(tiles), ..) => self.upload(converter, &tiles)?,
            (None, Framing::Regions(regions), _) => self.upload(converter, regions)?,
            (None, &Framing::RegionBuffer { count, .. }, Some(buffer)) => (buffer.clone(), count),
            (None, framing, _) => {
                self.upload(converter, &[framing.centred(picture.visible, surface.rect.size())])?
            }
        };
        self.prepared = Some(Prepared {
            pipeline,
            buffers: [
                Bound::whole(self.uniform.buffer()?),
                Bound::Buffer(tensor.clone(), picture.bytes()),
                Bound::Buffer((*regions).clone(), u64::from(count) * Part::REGION_BYTES),
            ],
            texture: surface.texture.clone(),
            workgroups: picture.size.map(|side| side.div_ceil(WORKGROUP)).extend(count),
        });
        Some(())
    }

    fn upload(&mut self, converter: &Converter, regions: &[Affine2]) -> Option<(Buffer, u32)> {
        let rows = regions.iter().map(|region| {
            let [a, c, b, d, x, y] = region.to_cols_array();
            [a, b, x, c, d, y]
        });
        let rows: Vec<_> = rows.collect();
        if *self.regions.values() != rows {
            *self.regions.values_mut() = rows;
            self.regions.write_buffer(&converter.device, &converter.queue);
        }
        Some((self.regions.buffer()?.clone(), regions.len() as u32))
    }

    /// Records what was prepared.
    pub fn record(
        &mut self,
        device: &RenderDevice,
        pass: &mut wgpu::ComputePass,
        camera: Option<&CameraViews>,
    ) {
        let Some(Prepared { pipeline, buffers, texture, workgroups }) = self.prepared.take() else {
            return;
        };
        let Some(view) = texture.view(camera) else { return };
        let bound = buffers.into_iter().chain([Bound::view(view)]).collect();
        pass.set_pipeline(&pipeline.pipeline);
        pass.set_bind_group(0, self.bind_groups.get(device, &pipeline.layout, bound), &[]);
        pass.dispatch_workgroups(workgroups.x, workgroups.y, workgroups.z);
    }
}
