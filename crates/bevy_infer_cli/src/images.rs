//! Image files as tensors: grey, RGB or RGBA, from 0 to 1 as floats and to 255 as integers.

use std::path::Path;

use anyhow::{Context, Result, bail};
use bevy_infer_engine::{DType, Dim, Signature, Tensor};
use image::{ColorType, DynamicImage, ImageDecoder, ImageReader};

use crate::files::transposed;

/// Which axis holds how many channels.
struct Channels {
    count: usize,
    come_first: bool,
}

impl Channels {
    /// Of the last three axes, the first holds them unless only the last can.
    fn find(first: &Dim, last: &Dim) -> Option<Self> {
        match (first, last) {
            (&Dim::Fixed(count @ (1 | 3 | 4)), _) => Some(Self { count, come_first: true }),
            (_, &Dim::Fixed(count @ (1 | 3 | 4))) => Some(Self { count, come_first: false }),
            _ => None,
        }
    }
}

/// The picture upright, laid out as `input` declares.
pub fn read(path: &Path, input: &Signature) -> Result<Tensor> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);

    let dims = input.dims.clone().unwrap_or(vec![Dim::Free(String::new()); 4]);
    let [.., first, _, last] = &dims[..] else { bail!("{input} has too few axes for an image") };
    let Channels { count, come_first } =
        Channels::find(first, last).unwrap_or(Channels { count: 3, come_first: true });
    let mut pixels = match count {
        1 => image.to_luma32f().into_raw(),
        3 => image.to_rgb32f().into_raw(),
        _ => image.to_rgba32f().into_raw(),
    };
    if !input.dtype.is_float() {
        pixels.iter_mut().for_each(|value| *value = (*value * 255.0).round());
    }
    let pixels = Tensor::new([image.height() as usize, image.width() as usize, count], pixels)?;
    let pixels = if come_first { transposed(pixels, &[2, 0, 1])? } else { pixels };
    Ok(pixels.reshaped([&vec![1; dims.len() - 3], pixels.shape()].concat())?.cast(input.dtype))
}

/// Writes a tensor that has the shape of one picture, and says whether it has.
pub fn write(path: &Path, tensor: &Tensor) -> Result<bool> {
    let &[1, first, _, last] = tensor.shape() else { return Ok(false) };
    let is_light = tensor.dtype().is_float() || tensor.dtype() == DType::U8;
    let channels = Channels::find(&Dim::Fixed(first), &Dim::Fixed(last));
    let Some(Channels { count, come_first }) =
        channels.filter(|_| is_light && !tensor.ty().is_empty())
    else {
        return Ok(false);
    };
    let pixels = if come_first { &transposed(tensor.clone(), &[0, 2, 3, 1])? } else { tensor };
    let white = if tensor.dtype().is_float() { 255.0 } else { 1.0 };
    let bytes: Vec<u8> = pixels.to_vec::<f32>().iter().map(|x| (x * white).round() as u8).collect();
    let color = match count {
        1 => ColorType::L8,
        3 => ColorType::Rgb8,
        _ => ColorType::Rgba8,
    };
    let [width, height] = [2, 1].map(|axis| pixels.shape()[axis] as u32);
    image::save_buffer(path, &bytes, width, height, color)
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(true)
}
