//! A job's inputs and outputs as this frame's GPU resources.

use super::{
    assets::{Found, GpuAssets, check_buffer},
    convert::{Overlay, Part, Place},
    job::{End, Job, parts},
    recipe::{InputShape, OutputUse, Recipe},
    surface::{Encoding, Layer, Surface, Table},
};
use crate::{
    Cadence, CameraTexture, ColorSpace, EffectStage, Framing, InferError, Input, Output,
    PictureSettings, Tensor,
    error::refuse,
    picture::{Content, Conventions, Picture, channels},
};
use bevy::{prelude::*, render::render_resource::Buffer};
use bevy_infer_engine::{Signature, TensorType, gpu::byte_size};
use std::ops::Range;
use wgpu::BufferUsages;

pub(super) enum Source {
    Picture(Vec<Part>),
    Buffer(Buffer),
    Tensor(Tensor),
    State { output: String, seed: Tensor, resets: u32 },
}

pub(super) enum Sink {
    Picture(Box<Target>),
    Buffer(Buffer),
}

/// A texture that shows a part of an output.
pub(super) struct Target {
    pub surface: Surface,
    pub canvas: Canvas,
    pub item: u32,
    pub channels: Option<Range<u32>>,
    pub settings: PictureSettings,
}

pub(super) enum Canvas {
    Layer(Layer),
    Camera(Box<Overlay>),
}

pub(super) struct Frame {
    pub job: Job,
    pub recipe: Recipe,
    pub sources: Vec<Source>,
    /// Each with the number of its output.
    pub sinks: Vec<(usize, Sink)>,
    pub table: Option<Table>,
}

/// A texture that is bound to an input, before its place in the tensor is known.
struct Piece<'a> {
    surface: Surface,
    size: UVec2,
    framing: &'a Framing,
    settings: Option<&'a PictureSettings>,
}

impl Frame {
    pub fn new(job: &Job, assets: &GpuAssets) -> Found<Self> {
        let mut frame = Self {
            job: job.clone(),
            recipe: Recipe {
                is_sliced: matches!(job.cadence, Cadence::Budget(_)),
                keeps_statistics: job.smoothing.statistics > 0.0,
                ..Recipe::new(&job.model)
            },
            sources: Vec::new(),
            sinks: Vec::new(),
            table: match &job.lut {
                Some(lut) => Some(Table::new(assets.image(&lut.image)?, lut.domain)?),
                None => None,
            },
        };
        let onnx = job.model.onnx();
        for (input, port) in job.inputs.iter().zip(onnx.inputs()) {
            let (shape, source) = source(job, input, port, assets)?;
            frame.recipe.inputs.push(shape);
            frame.sources.push(source);
        }
        for (index, ends) in &job.outputs {
            frame.add_output(&onnx.outputs()[*index].name, ends, assets)?;
        }
        Ok(frame)
    }

    fn add_output(&mut self, name: &str, ends: &[End], assets: &GpuAssets) -> Found<()> {
        let mut sinks = Vec::new();
        for end in ends {
            match (end, &self.job.camera) {
                (End::Camera, Some(camera)) => sinks.push(Sink::Picture(Box::new(Target {
                    surface: assets.viewport(camera, CameraTexture::Color)?,
                    canvas: Canvas::Camera(Box::new(assets.overlay(camera)?)),
                    item: 0,
                    channels: None,
                    settings: self.job.model.output_settings(name)?,
                }))),
                (End::Bound(Output::Texture(texture)), _) => {
                    let image = assets.image(&texture.image)?;
                    let (surface, layers) = Surface::target(image, name, texture.layer)?;
                    let settings = match &texture.settings {
                        Some(settings) => settings.validate().map(|()| settings.clone())?,
                        None => self.job.model.output_settings(name)?,
                    };
                    sinks.extend((0..).zip(layers).map(|(offset, layer)| {
                        Sink::Picture(Box::new(Target {
                            surface: surface.clone(),
                            canvas: Canvas::Layer(layer),
                            item: texture.item.saturating_add(offset),
                            channels: texture.channels.clone(),
                            settings: settings.clone(),
                        }))
                    }));
                }
                (End::Bound(Output::Buffer(buffer)), _) => {
                    sinks.push(Sink::Buffer(assets.buffer(buffer)?));
                }
                _ => {}
            }
        }
        let is_color = |sink: &Sink| {
            matches!(sink, Sink::Picture(target) if target.surface.is_color()
                && target.settings.color_space != Some(ColorSpace::Linear))
        };
        let is_read_back = ends.contains(&End::Bound(Output::Tensor));
        let index = self.recipe.outputs.len();
        self.recipe.outputs.push(OutputUse {
            name: name.into(),
            is_drawn: sinks.iter().any(|sink| matches!(sink, Sink::Picture(_))),
            is_read_back,
            is_data: is_read_back || sinks.is_empty() || !sinks.iter().all(is_color),
        });
        self.sinks.extend(sinks.into_iter().map(|sink| (index, sink)));
        Ok(())
    }

    /// The texture that results are laid out like.
    pub fn first_part(&self) -> Option<&Part> {
        self.sources.iter().find_map(|source| match source {
            Source::Picture(parts) => parts.first(),
            _ => None,
        })
    }
}

fn source(
    job: &Job,
    input: &Input,
    port: &Signature,
    assets: &GpuAssets,
) -> Found<(InputShape, Source)> {
    Ok(match input {
        Input::Buffer { buffer, shape } => {
            let ty = TensorType::new(port.dtype, &**shape);
            ty.check_size()?;
            let buffer = assets.buffer(buffer)?;
            check_buffer(&buffer, BufferUsages::COPY_SRC, byte_size(&ty), &port.name)?;
            (InputShape::Buffer(ty), Source::Buffer(buffer))
        }
        Input::State { output, seed, resets } => (
            InputShape::Buffer(seed.ty().clone()),
            Source::State { output: output.clone(), seed: seed.clone(), resets: *resets },
        ),
        Input::Tensor(tensor) => {
            (InputShape::Tensor(tensor.clone()), Source::Tensor(tensor.clone()))
        }
        Input::Texture(_) | Input::Camera(_) | Input::Channels(_) | Input::Batch(_) => {
            pictures(job, input, port, assets)?
        }
    })
}

/// Lays the textures of `input` out in one tensor.
fn pictures(
    job: &Job,
    input: &Input,
    port: &Signature,
    assets: &GpuAssets,
) -> Found<(InputShape, Source)> {
    let unfit = |why: &str| InferError::Binding(format!("the pictures for {:?} {why}", port.name));
    let pieces = parts(input).iter().map(|part| piece(job, part, &port.name, assets));
    let pieces = pieces.collect::<Found<Vec<_>>>()?;
    let first = pieces.first().ok_or_else(|| unfit("are an empty list"))?;
    let (settings, plain) = (job.model.input_settings(&port.name)?, PictureSettings::default());
    let joins_channels = matches!(input, Input::Channels(_));
    let items = |piece: &Piece| piece.framing.regions().unwrap_or(1);

    let settings_of = |piece: &Piece| {
        let is_raw = joins_channels && !piece.surface.is_color();
        let own = piece.settings.unwrap_or(if is_raw { &plain } else { &settings });
        own.validate().map(|()| PictureSettings { layout: settings.layout, ..own.clone() })
    };
    let mut content = Content::from(first.size);
    if let Framing::Tiles { overlap } = *first.framing {
        content.tile_overlap = Some(overlap);
    }
    let count = |piece: &Piece, settings: &PictureSettings| match settings.channels {
        Some(channels) => channels.count(),
        None if piece.surface.is_color() || piece.surface.encoding == Encoding::Normals => 3,
        None => piece.surface.format.components().into(),
    };
    let own_settings = pieces.iter().map(settings_of).collect::<Result<Vec<_>, _>>()?;
    if !joins_channels {
        content.items = pieces.iter().map(items).fold(0, u32::saturating_add);
    } else if pieces.iter().all(|piece| items(piece) == items(first)) {
        content.items = items(first);
        content.depth = Some(pieces.iter().zip(&own_settings).map(|(p, s)| count(p, s)).sum());
    } else {
        return Err(unfit("differ in their number of regions").into());
    }
    let picture = Picture::input(port, &own_settings[0], content)?;

    let (mut parts, mut place) = (Vec::new(), Place::default());
    for (piece, settings) in pieces.into_iter().zip(&own_settings) {
        let depth = if joins_channels { count(&piece, settings) } else { picture.depth as usize };
        let channels = channels(settings.channels, Some(depth)).map_err(|why| unfit(&why))?;
        let bytes = u64::from(items(&piece)) * Part::REGION_BYTES;
        let regions = match piece.framing {
            _ if bytes == 0 => return Err(unfit("have no regions").into()),
            Framing::RegionBuffer { buffer, .. } => Some(assets.buffer(buffer)?),
            _ => None,
        };
        if let Some(regions) = &regions {
            check_buffer(regions, BufferUsages::STORAGE, bytes, &port.name)?;
        }
        let (conventions, start) = (Conventions::new(settings, port.dtype, channels), place);
        match joins_channels {
            true => place.channel += depth as u32,
            false => place.item = place.item.saturating_add(items(&piece)),
        }
        let (surface, framing) = (piece.surface, piece.framing.clone());
        parts.push(Part { surface, conventions, place: start, framing, regions });
    }
    Ok((InputShape::Picture(picture, parts[0].conventions), Source::Picture(parts)))
}

fn piece<'a>(job: &'a Job, input: &'a Input, port: &str, assets: &GpuAssets) -> Found<Piece<'a>> {
    Ok(match (input, &job.camera) {
        (Input::Texture(texture), _) => {
            let surface = Surface::source(assets.image(&texture.image)?, port)?;
            let (size, settings) =
                (texture.resolution.of(surface.rect.size()), texture.settings.as_ref());
            Piece { surface, size, framing: &texture.framing, settings }
        }
        (&Input::Camera(texture), Some(camera)) => {
            let frame = assets.rendered(camera, CameraTexture::Color)?.rect.size();
            let is_shrunk = camera.effect.stage == EffectStage::Upscale;
            Piece {
                surface: assets.rendered(camera, texture)?,
                size: if is_shrunk { frame } else { camera.effect.resolution.of(frame) },
                framing: &camera.effect.framing,
                settings: None,
            }
        }
        (Input::Camera(_), None) => refuse(format!("{port:?} needs a NeuralEffect's camera"))?,
        _ => refuse(format!("only textures can be joined for {port:?}"))?,
    })
}
