//! What the values in a picture's tensor mean.

use crate::{Channels, ColorSpace, DType, PictureSettings};
use bevy::math::Vec4;

/// What the values of a picture's channels mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Conventions {
    pub channels: Channels,
    pub color_space: ColorSpace,
    pub flip: bool,
    /// Channel `i` holds `color * scale[i] + bias[i]`.
    pub scale: Vec4,
    pub bias: Vec4,
}

impl Conventions {
    pub fn new(settings: &PictureSettings, dtype: DType, channels: Channels) -> Self {
        let white = if dtype == DType::U8 { 255.0 } else { 1.0 };
        let (low, high) = settings.range.unwrap_or((0.0, white));
        let ([m0, m1, m2], [d0, d1, d2]) = (settings.mean, settings.deviation);
        let deviation = Vec4::new(d0, d1, d2, 1.0);
        Self {
            channels,
            color_space: settings.color_space.unwrap_or(ColorSpace::Srgb),
            flip: settings.flip,
            scale: (high - low) / deviation,
            bias: (low - Vec4::new(m0, m1, m2, 0.0)) / deviation,
        }
    }
}

/// The meaning of `count` channels, of which the settings may have `stated` one.
pub(crate) fn channels(stated: Option<Channels>, count: Option<usize>) -> Result<Channels, String> {
    match (stated, count) {
        (Some(channels), None) => Ok(channels),
        (Some(channels), Some(count)) if channels.count() == count => Ok(channels),
        // A mask or a depth map, from a model whose metadata describes its colour input.
        (_, Some(1)) => Ok(Channels::Gray),
        (Some(channels), _) => Err(format!("it should be {channels:?}")),
        (None, Some(2)) => Ok(Channels::Rg),
        (None, Some(3) | None) => Ok(Channels::Rgb),
        (None, Some(4)) => Ok(Channels::Rgba),
        (None, _) => Err("it must have 1 to 4 channels".into()),
    }
}
