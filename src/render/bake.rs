//! Copies the images of a network with [`Bake`] to the main world.

use super::Runners;
use crate::{Bake, Baked, Bindings, Network, Output, TensorToTexture};
use bevy::{
    ecs::entity::EntityHashMap,
    prelude::*,
    render::{MainWorld, render_asset::RenderAssets, renderer::RenderContext, texture::GpuImage},
};
use bevy_infer_engine::gpu::Download;
use std::collections::VecDeque;
use wgpu::{COPY_BYTES_PER_ROW_ALIGNMENT, TextureUsages};

/// By entity in the main world, the images that are on their way.
#[derive(Resource, Default)]
pub(super) struct Bakes(EntityHashMap<Vec<Transfer>>);

struct Transfer {
    image: AssetId<Image>,
    /// Layer by layer, each mip level that has yet to arrive.
    levels: VecDeque<Level>,
    arrived: Vec<u8>,
}

struct Level {
    download: Download,
    /// The bytes of a row, and from one row to the next.
    row: usize,
    stride: usize,
}

type Targets<'a> = AnyOf<(&'a TensorToTexture, &'a Bindings)>;

/// Gives the targets the usage that copying from them needs.
pub(super) fn make_readable(
    networks: Query<Targets, With<Bake>>,
    mut images: ResMut<Assets<Image>>,
) {
    for (unnamed, bindings) in &networks {
        let named = bindings.iter().flat_map(|bindings| bindings.outputs.values().flatten());
        let named = named.filter_map(|output| match output {
            Output::Texture(target) => Some(target),
            _ => None,
        });
        for TensorToTexture { image, .. } in named.chain(unnamed) {
            let usage = images.get(image).map(|image| image.texture_descriptor.usage);
            if usage.is_some_and(|usage| !usage.contains(TextureUsages::COPY_SRC))
                && let Some(mut image) = images.get_mut(image)
            {
                image.texture_descriptor.usage |= TextureUsages::COPY_SRC;
                // Bevy would copy from the old texture, which lacks that usage.
                image.copy_on_resize = false;
            }
        }
    }
}

pub(super) fn request(
    mut bakes: ResMut<Bakes>,
    runners: Res<Runners>,
    images: Res<RenderAssets<GpuImage>>,
    mut context: RenderContext,
) {
    for (&entity, runner) in &runners.by_entity {
        let Some(job) = runner.finishing().filter(|job| job.bakes) else { continue };
        bakes.0.entry(entity).or_insert_with(|| {
            let ids = job.writes().filter_map(|id| id.try_typed().ok());
            // An image that lives only in the render world has the result, and needs no copy.
            let readable = ids.filter_map(|id| Some((id, &images.get(id)?.texture)));
            let readable = readable.filter(|(_, t)| t.usage().contains(TextureUsages::COPY_SRC));
            readable.map(|(id, texture)| Transfer::new(id, texture, &mut context)).collect()
        });
    }
}

impl Transfer {
    fn new(image: AssetId<Image>, texture: &wgpu::Texture, context: &mut RenderContext) -> Self {
        let pixel_bytes = texture.format().block_copy_size(None).unwrap_or_default();
        let mut levels = VecDeque::new();
        for z in 0..texture.depth_or_array_layers() {
            for mip_level in 0..texture.mip_level_count() {
                let size = texture.size().mip_level_size(mip_level, texture.dimension());
                let row = size.width * pixel_bytes;
                let stride = row.next_multiple_of(COPY_BYTES_PER_ROW_ALIGNMENT);
                let bytes = u64::from(stride) * u64::from(size.height);
                let mut download = Download::new(context.render_device().wgpu_device(), bytes);
                let origin = wgpu::Origin3d { z, ..default() };
                let layout =
                    wgpu::TexelCopyBufferLayout { bytes_per_row: Some(stride), ..default() };
                download.request_with(context.command_encoder(), |encoder, buffer| {
                    encoder.copy_texture_to_buffer(
                        wgpu::TexelCopyTextureInfo { mip_level, origin, ..texture.as_image_copy() },
                        wgpu::TexelCopyBufferInfo { buffer, layout },
                        wgpu::Extent3d { depth_or_array_layers: 1, ..size },
                    );
                });
                levels.push_back(Level { download, row: row as usize, stride: stride as usize });
            }
        }
        Self { image, levels, arrived: Vec::new() }
    }

    /// Whether all of it has arrived.
    fn poll(&mut self) -> bool {
        while let Some(Level { download, row, stride }) = self.levels.front_mut() {
            let append = |bytes: &[u8]| {
                bytes.chunks(*stride).for_each(|line| self.arrived.extend(&line[..*row]));
            };
            let Some(Ok(())) = download.poll(append) else { return false };
            self.levels.pop_front();
        }
        true
    }
}

pub(super) fn deliver(mut bakes: ResMut<Bakes>, mut world: ResMut<MainWorld>) {
    bakes.0.retain(|&entity, _| world.get::<Bake>(entity).is_some());
    for (entity, copies) in bakes.0.extract_if(|_, copies| copies.iter_mut().all(Transfer::poll)) {
        for Transfer { image, arrived, .. } in copies {
            if let Some(mut image) = world.resource_mut::<Assets<Image>>().get_mut(image) {
                image.data = Some(arrived);
                image.data_order = wgpu::util::TextureDataOrder::LayerMajor;
            }
        }
        world.entity_mut(entity).remove::<(Bake, Network)>();
        world.trigger(Baked { entity });
    }
}
