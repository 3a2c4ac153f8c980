//! Takes a program's outputs to textures, cameras and buffers.

use super::copy_output;
use crate::{
    InferError,
    error::Result,
    picture::{Conventions, Picture, channels},
    render::{
        assets::check_buffer,
        convert::{Backdrop, Converter, Drawer, Drawing, Place},
        frame::{Canvas, Frame, Sink, Target},
        recipe::Built,
        surface::{CameraViews, TexelKind, Texture},
        timer::Lap,
    },
};
use bevy::{math::Affine2, prelude::*, render::renderer::RenderDevice};
use bevy_infer_engine::gpu::{Gpu, Program, byte_size};
use wgpu::BufferUsages;

pub(super) struct Delivery {
    /// By output, a copy of a picture to show while the next one is half made.
    pub held: Vec<Option<wgpu::Buffer>>,
    /// By sink, and the numbers of those that are drawn in this frame.
    drawers: Vec<Drawer>,
    due: Vec<usize>,
    copies: Vec<(usize, wgpu::Buffer)>,
}

impl Delivery {
    pub fn new(gpu: &Gpu, built: &Built) -> Self {
        let hold = |(index, picture): (usize, &Option<Picture>)| {
            (picture.is_some() && built.recipe.is_sliced).then(|| {
                gpu.device().create_buffer(&wgpu::BufferDescriptor {
                    label: Some("last_whole_picture"),
                    size: built.compiled.program.output_buffer(index).size(),
                    usage: BufferUsages::STORAGE | BufferUsages::COPY_DST,
                    mapped_at_creation: false,
                })
            })
        };
        let held = built.output_pictures.iter().enumerate().map(hold).collect();
        Self { held, drawers: Vec::new(), due: Vec::new(), copies: Vec::new() }
    }

    /// Readies the delivery of a result that `is_new`, or else of the last one if it `has_result`.
    /// False while a shader compiles.
    pub fn prepare(
        &mut self,
        built: &Built,
        frame: &Frame,
        converter: &mut Converter,
        is_new: bool,
        has_result: bool,
    ) -> Result<bool> {
        let program = &built.compiled.program;
        let mut is_ready = true;
        self.drawers.resize_with(frame.sinks.len(), default);
        self.due.clear();
        self.copies.clear();
        for (position, &(index, ref sink)) in frame.sinks.iter().enumerate() {
            let name = &frame.recipe.outputs[index].name;
            match (sink, &built.output_pictures[index]) {
                (Sink::Picture(target), Some(picture)) => {
                    let tensor = self.held[index].as_ref().unwrap_or(program.output_buffer(index));
                    let drawing =
                        drawing(built, frame, target, picture, tensor).map_err(|why| {
                            let ty = program.output_type(index);
                            InferError::Binding(format!(
                                "{name:?} ({ty}) is no picture that fits: {why}"
                            ))
                        })?;
                    // A texture keeps the last result by itself, and a camera does not.
                    if is_new || has_result && matches!(target.canvas, Canvas::Camera(_)) {
                        is_ready &= self.drawers[position].prepare(converter, &drawing).is_some();
                        self.due.push(position);
                    }
                }
                (Sink::Buffer(buffer), _) => {
                    let bytes = byte_size(program.output_type(index));
                    check_buffer(buffer, BufferUsages::COPY_DST, bytes, name)?;
                    self.copies.push((index, wgpu::Buffer::clone(buffer)));
                }
                (Sink::Picture(_), None) => unreachable!("the program fits the frame"),
            }
        }
        Ok(is_ready)
    }

    /// Notes that a frame has gone by without it.
    pub fn interrupt(&mut self) {
        self.drawers.iter_mut().for_each(Drawer::interrupt);
    }

    /// Copies the outputs of a run that has just ended.
    pub fn take_results(&self, program: &Program, encoder: &mut wgpu::CommandEncoder) {
        let held = (0..).zip(&self.held).filter_map(|(index, held)| Some((index, held.as_ref()?)));
        for (index, buffer) in held.chain(self.copies.iter().map(|(index, to)| (*index, to))) {
            copy_output(encoder, program, index, buffer);
        }
    }

    pub fn draw(
        &mut self,
        device: &RenderDevice,
        encoder: &mut wgpu::CommandEncoder,
        camera: Option<&CameraViews>,
        opacity: Option<f32>,
        lap: &mut Lap,
    ) {
        for &position in &self.due {
            self.drawers[position].record(device, encoder, camera, opacity, lap);
        }
    }
}

/// How `target` shows its part of `picture`, or why there is no such part.
fn drawing<'a>(
    built: &Built,
    frame: &'a Frame,
    target: &'a Target,
    picture: &'a Picture,
    tensor: &'a wgpu::Buffer,
) -> std::result::Result<Drawing<'a>, String> {
    let (item, chosen) = (target.item, target.channels.clone().unwrap_or(0..picture.depth));
    if item >= picture.assembled().1 || chosen.end > picture.depth {
        return Err(format!("it has no item {item} with channels {chosen:?}"));
    }
    let channels = channels(target.settings.channels, Some(chosen.len()))?;
    // The source, if the result lies on it.
    let source = frame.first_part().zip(built.recipe.pictures().next());
    let source =
        source.filter(|(part, seen)| part.framing.regions().is_none() && seen.assembled().1 == 1);
    let region = source
        .filter(|(_, seen)| seen.tiles.is_none())
        .map_or(Affine2::IDENTITY, |(part, seen)| {
            part.framing.centred(seen.visible, part.surface.rect.size())
        });
    let backdrop = match (&target.canvas, &frame.job.camera) {
        (Canvas::Layer(layer), _) => {
            let alpha = source.map(|(part, _)| &part.surface).filter(|surface| {
                surface.kind == TexelKind::Float && matches!(surface.texture, Texture::Image(_))
            });
            Backdrop::Image(layer, alpha)
        }
        (Canvas::Camera(overlay), Some(camera)) => {
            Backdrop::Camera(&camera.effect, frame.job.smoothing, overlay)
        }
        (Canvas::Camera(_), None) => unreachable!("only an effect draws to a camera"),
    };
    Ok(Drawing {
        picture,
        tensor,
        place: Place { item, channel: chosen.start },
        conventions: Conventions::new(&target.settings, picture.dtype, channels),
        region,
        target: &target.surface,
        backdrop,
        table: frame.table.as_ref(),
    })
}
