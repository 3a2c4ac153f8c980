//! Draws a tensor into a texture or over a camera's frame.

use super::{
    BindGroups, Bound, Converter, PictureUniform, Place, attachment,
    history::History,
    mips::MipChain,
    packer::{Packer, Packing},
    pipelines::{DrawKey, Pipeline},
    update,
};
use crate::{
    Channels, ColorSpace, EffectStage, NeuralEffect, Smoothing,
    picture::{Conventions, Picture},
    render::{
        surface::{CameraViews, Encoding, Layer, Surface, Table, TexelKind, Texture},
        timer::Lap,
    },
};
use bevy::{
    math::Affine2,
    prelude::*,
    render::{
        render_resource::{RenderPipeline, ShaderType, UniformBuffer},
        renderer::RenderDevice,
    },
};

/// History that is kept whole would never change.
const MOST_KEPT: f32 = 0.99;

/// What is drawn where.
pub(in crate::render) struct Drawing<'a> {
    pub picture: &'a Picture,
    pub tensor: &'a wgpu::Buffer,
    pub place: Place,
    pub conventions: Conventions,
    /// The region of the target that the tensor shows.
    pub region: Affine2,
    pub target: &'a Surface,
    pub backdrop: Backdrop<'a>,
    pub table: Option<&'a Table>,
}

pub(in crate::render) enum Backdrop<'a> {
    /// A layer of an image. It takes its alpha from a source, which may be the same image.
    Image(&'a Layer, Option<&'a Surface>),
    Camera(&'a NeuralEffect, Smoothing, &'a Overlay),
}

/// The textures with which an effect is laid over its camera's frame.
pub(in crate::render) struct Overlay {
    /// The frame, which is smaller than the viewport where it is to be upscaled.
    pub plain: Surface,
    pub motion: Option<Surface>,
    pub mask: Option<Surface>,
    /// The size of the camera's textures.
    pub size: UVec2,
}

/// The uniform of `draw.wgsl`, which explains the fields.
#[derive(Clone, Copy, Default, PartialEq, ShaderType)]
struct Parameters {
    picture: PictureUniform,
    window: Vec4,
    shown: Vec4,
    whole: UVec2,
    tile_step: Vec2,
    tile_count: UVec2,
    under_extent: UVec2,
    motion_extent: UVec2,
    strength: f32,
    keeps_highlights: u32,
    is_copy: u32,
    unscale: Vec3,
    kept: f32,
    table_start: Vec3,
    graded: u32,
    table_span: Vec3,
    srgb_table: u32,
    packed_row: u32,
}

impl Parameters {
    fn new(drawing: &Drawing) -> Self {
        let Drawing { picture, target, .. } = *drawing;
        let viewport = target.rect.as_rect();
        let pixels = |Rect { min, max }| {
            let [min, max] = [min, max].map(|corner| viewport.min + corner * viewport.size());
            Vec4::new(min.x, min.y, max.x, max.y)
        };
        let corners = [Vec2::ZERO, Vec2::ONE].map(|corner| drawing.region.transform_point2(corner));
        let window = Rect::from_corners(corners[0], corners[1]);
        let mut parameters = Self {
            picture: PictureUniform::new(picture, drawing.place, &drawing.conventions, target),
            window: pixels(window),
            shown: pixels(window),
            whole: picture.assembled().0,
            under_extent: UVec2::ONE,
            ..default()
        };
        if let Some(tiles) = picture.tiles {
            (parameters.tile_step, parameters.tile_count) = (tiles.step, tiles.count);
        }
        if let Some(table) = drawing.table.filter(|_| target.is_color()) {
            let [start, end] = table.domain;
            (parameters.table_start, parameters.table_span) = (start, end - start);
            (parameters.graded, parameters.srgb_table) = (1, table.is_srgb.into());
        }
        if let Backdrop::Camera(effect, _, overlay) = drawing.backdrop {
            let is_hdr = effect.stage != EffectStage::AfterTonemapping;
            parameters.shown = pixels(window.intersect(effect.region));
            parameters.strength = effect.strength.min(1.0);
            parameters.keeps_highlights = u32::from(is_hdr) & parameters.picture.srgb;
            parameters.under_extent = overlay.plain.rect.size();
            parameters.motion_extent = overlay.motion.as_ref().map_or(default(), |m| m.rect.size());
            parameters.is_copy = parameters.only_copies(drawing, overlay).into();
            parameters.unscale = drawing.conventions.scale.truncate().recip();
        }
        parameters
    }

    fn only_copies(
        &self,
        Drawing { picture, conventions, target, .. }: &Drawing,
        overlay: &Overlay,
    ) -> bool {
        let Rect { min, max } = target.rect.as_rect();
        let is_same_size = [self.whole, self.under_extent] == [target.rect.size(); 2];
        let is_whole = [self.window, self.shown] == [Vec4::new(min.x, min.y, max.x, max.y); 2];
        let is_plain = (conventions.channels, conventions.color_space, conventions.flip)
            == (Channels::Rgb, ColorSpace::Srgb, false);
        is_same_size
            && is_whole
            && is_plain
            && picture.dtype.is_float()
            && picture.tiles.is_none()
            && matches!(target.encoding, Encoding::Linear | Encoding::SrgbFormat)
            && (self.strength, self.graded, self.keeps_highlights) == (1.0, 0, 0)
            && overlay.mask.is_none()
    }
}

/// Draws into one target, frame after frame.
#[derive(Default)]
pub(in crate::render) struct Drawer {
    uniform: UniformBuffer<Parameters>,
    bind_groups: BindGroups,
    history: Option<History>,
    chain: Option<MipChain>,
    packer: Packer,
    prepared: Option<Prepared>,
}

struct Prepared {
    pipeline: Pipeline<RenderPipeline>,
    packing: Option<Packing>,
    buffers: [Bound; 2],
    textures: Vec<Texture>,
    is_in_place: bool,
}

impl Drawer {
    /// Readies `drawing`. `None` while a shader compiles.
    pub fn prepare(&mut self, converter: &mut Converter, drawing: &Drawing) -> Option<()> {
        let Drawing { picture, target, .. } = *drawing;
        let mut parameters = Parameters::new(drawing);
        let mut key = DrawKey {
            format: target.format,
            is_camera: matches!(drawing.backdrop, Backdrop::Camera(..)),
            is_tiled: picture.tiles.is_some(),
            keeps_alpha: false,
            motion: None,
        };
        let white = Texture::image(&converter.fallback.d2.texture_view);
        let table = drawing.table.map_or(&converter.fallback.d3.texture_view, |table| &table.view);
        let mut textures = vec![white.clone(), Texture::image(table), white.clone()];
        let (mut is_in_place, mut packing) = (false, None);

        let pipeline = match drawing.backdrop {
            Backdrop::Image(layer, source) => {
                is_in_place = source.is_some_and(|source| source.is_in(&layer.texture));
                key.keeps_alpha = is_in_place && drawing.conventions.channels.count() < 4;
                if let Some(source) = source.filter(|_| !is_in_place) {
                    textures[0] = source.texture.clone();
                    parameters.under_extent = source.rect.size();
                }
                self.history = None;
                if self.chain.as_ref().is_none_or(|chain| chain.layer != *layer) {
                    self.chain = Some(MipChain::new(converter, layer)?);
                }
                converter.draw(key)?
            }
            Backdrop::Camera(_, smoothing, Overlay { plain, motion, mask, size }) => {
                self.chain = None;
                textures[0] = plain.texture.clone();
                if let Some(mask) = mask {
                    textures[2] = mask.texture.clone();
                }
                // Until the shader with history has compiled, the effect goes on without.
                let kind = motion.as_ref().map_or(TexelKind::Float, |motion| motion.kind);
                let smoothed = DrawKey { motion: Some(kind), ..key };
                match (smoothing.picture > 0.0).then(|| converter.draw(smoothed)).flatten() {
                    Some(pipeline) => {
                        let (history, device) = (&mut self.history, &converter.device);
                        if History::advance(history, device, *size, target.rect, smoothing.cuts) {
                            parameters.kept = smoothing.picture.min(MOST_KEPT);
                        }
                        textures.push(Texture::image(&history.as_ref()?.views[0]));
                        textures.push(motion.as_ref().map_or(white, |m| m.texture.clone()));
                        pipeline
                    }
                    None => {
                        self.history = None;
                        packing = self.packer.prepare(converter, key, *size);
                        converter.draw(key)?
                    }
                }
            }
        };
        parameters.packed_row = packing.as_ref().map_or(0, |packing| packing.row_bytes);
        update(&mut self.uniform, parameters, converter);
        let tensor = Bound::Buffer(drawing.tensor.clone(), picture.bytes());
        let buffers = [Bound::whole(self.uniform.buffer()?), tensor];
        self.prepared = Some(Prepared { pipeline, packing, buffers, textures, is_in_place });
        Some(())
    }

    /// Drops the history, which a frame without the effect has outdated.
    pub fn interrupt(&mut self) {
        self.history = None;
    }

    /// Records what was prepared. With an `opacity`, a camera's draw fades in over an earlier one.
    pub fn record(
        &mut self,
        device: &RenderDevice,
        encoder: &mut wgpu::CommandEncoder,
        camera: Option<&CameraViews>,
        opacity: Option<f32>,
        lap: &mut Lap,
    ) -> Option<()> {
        let Prepared { pipeline, packing, buffers, textures, is_in_place } =
            self.prepared.take()?;
        let views = textures.iter().map(|texture| texture.view(camera).map(Bound::view));
        let bound = buffers.into_iter().map(Some).chain(views).collect::<Option<_>>()?;
        // Only the rasteriser blends.
        if let Some(packing) = packing.filter(|_| opacity.is_none())
            && let frame = camera?.styled?.texture()
            && frame.usage().contains(wgpu::TextureUsages::COPY_DST)
        {
            packing.record(device, encoder, &mut self.bind_groups, bound, frame);
            lap.after_copy(encoder);
            return Some(());
        }
        let mut attachments = vec![match &self.chain {
            Some(chain) => attachment(chain.top(), is_in_place),
            None => attachment(camera?.styled?, opacity.is_some()),
        }];
        attachments.extend(self.history.iter().map(|history| attachment(&history.views[1], false)));
        let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            label: Some("tensor_to_texture"),
            color_attachments: &attachments,
            timestamp_writes: lap.after_draw(),
            ..default()
        });
        let share = opacity.unwrap_or(1.0).into();
        pass.set_blend_constant(wgpu::Color { r: share, g: share, b: share, a: share });
        pass.set_pipeline(&pipeline.pipeline);
        pass.set_bind_group(0, self.bind_groups.get(device, &pipeline.layout, bound), &[]);
        pass.draw(0..3, 0..1);
        drop(pass);
        if let Some(chain) = &mut self.chain {
            chain.fill(device, encoder, lap);
        }
        Some(())
    }
}
