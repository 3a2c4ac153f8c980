//! What an ONNX file does not say about itself: its picture conventions and precision.

mod policy;

pub use policy::{ActionPart, Normalization, PolicySettings};

use crate::{InferError, Precision, error::Result};
use bevy::prelude::*;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A model's settings, from its `.meta` file or from code. Any field may be left out.
#[derive(Clone, Debug, Default, PartialEq, Reflect, Serialize, Deserialize)]
#[type_path = "bevy_infer"]
// Opaque because `Precision` belongs to the engine, which does not know Bevy.
#[reflect(opaque, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    /// Pins the precision. Otherwise the plugin chooses: see [`crate::PrecisionReason`].
    pub precision: Option<Precision>,
    /// The conventions of inputs that come from a texture.
    pub input: PictureSettings,
    /// The conventions of outputs that go to a texture.
    pub output: PictureSettings,
    /// Conventions that replace `input` or `output` for the input or output of that name.
    pub named: BTreeMap<String, PictureSettings>,
    /// How agents use the model.
    pub policy: PolicySettings,
}

/// How a picture is held in a tensor.
///
/// A colour `c` in 0..1 has the value `(low + c * (high - low) - mean) / deviation`. Fields left at
/// `None` follow the model's `Image.*` metadata, or else the default that each one names.
#[derive(Clone, Debug, PartialEq, Reflect, Serialize, Deserialize)]
#[type_path = "bevy_infer"]
#[serde(default, deny_unknown_fields)]
pub struct PictureSettings {
    /// Channel order and count. Default: as many as the shape has, red first.
    pub channels: Option<Channels>,
    /// Where the channel axis is. Default: inferred from the shape, else [`Layout::Nchw`].
    pub layout: Option<Layout>,
    /// The values `(low, high)` of black and white. Default: 0 to 1, or 0 to 255 for bytes.
    pub range: Option<(f32, f32)>,
    /// Subtracted from the first three channels, in the tensor's order.
    pub mean: [f32; 3],
    /// Divides the first three channels, in the tensor's order.
    pub deviation: [f32; 3],
    /// Default: [`ColorSpace::Srgb`].
    pub color_space: Option<ColorSpace>,
    /// Whether the tensor's first row is the picture's bottom one.
    pub flip: bool,
}

impl Default for PictureSettings {
    fn default() -> Self {
        Self {
            channels: None,
            layout: None,
            range: None,
            mean: [0.0; 3],
            deviation: [1.0; 3],
            color_space: None,
            flip: false,
        }
    }
}

/// What a picture's channels hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Reflect, Serialize, Deserialize)]
#[type_path = "bevy_infer"]
pub enum Channels {
    /// Luma, by the weights of BT.601.
    Gray,
    /// The plain mean of red, green and blue, as in ML-Agents.
    Mean,
    /// Red and green.
    Rg,
    /// Red, green, blue.
    Rgb,
    /// Blue, green, red.
    Bgr,
    /// Red, green, blue, alpha.
    Rgba,
    /// Blue, green, red, alpha.
    Bgra,
}

impl Channels {
    pub(crate) fn count(self) -> usize {
        match self {
            Self::Gray | Self::Mean => 1,
            Self::Rg => 2,
            Self::Rgb | Self::Bgr => 3,
            Self::Rgba | Self::Bgra => 4,
        }
    }

    pub(crate) fn blue_first(self) -> bool {
        matches!(self, Self::Bgr | Self::Bgra)
    }
}

/// The order of a picture's axes. The batch axis is optional.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Reflect, Serialize, Deserialize)]
#[type_path = "bevy_infer"]
pub enum Layout {
    /// Channels, then rows, then columns, as in PyTorch.
    Nchw,
    /// Rows, then columns, then channels, as in TensorFlow.
    Nhwc,
}

/// How a tensor's values relate to light.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Reflect, Serialize, Deserialize)]
#[type_path = "bevy_infer"]
pub enum ColorSpace {
    /// Encoded as in a PNG or JPEG, and clamped to black and white.
    Srgb,
    /// Proportional to light and not clamped. Also right for data such as normals.
    Linear,
}

impl ModelSettings {
    pub(crate) fn validate(&self) -> Result<()> {
        let mut pictures = [&self.input, &self.output].into_iter().chain(self.named.values());
        pictures.try_for_each(PictureSettings::validate)
    }
}

impl PictureSettings {
    pub(crate) fn validate(&self) -> Result<()> {
        let (low, high) = self.range.unwrap_or((0.0, 1.0));
        let mut divisors = self.deviation.into_iter().chain([high - low]);
        if divisors.all(f32::is_normal) && self.mean.into_iter().all(f32::is_finite) {
            return Ok(());
        }
        Err(InferError::Settings(format!(
            "range, mean and deviation must be finite, and range and deviation not zero: {self:?}"
        )))
    }

    /// Fills unset fields from ONNX's `Image.*` metadata, whose keys and values ignore case.
    pub(crate) fn or_metadata(&self, metadata: &BTreeMap<String, String>) -> Result<Self> {
        const FORMATS: &[(&str, Channels)] = &[
            ("Gray8", Channels::Gray),
            ("Rgb8", Channels::Rgb),
            ("Bgr8", Channels::Bgr),
            ("Rgba8", Channels::Rgba),
            ("Bgra8", Channels::Bgra),
        ];
        const RANGES: &[(&str, (f32, f32))] = &[
            ("NominalRange_0_255", (0.0, 255.0)),
            ("NominalRange_16_235", (16.0, 235.0)),
            ("Normalized_0_1", (0.0, 1.0)),
            ("Normalized_1_1", (-1.0, 1.0)),
        ];
        const GAMMAS: &[(&str, ColorSpace)] =
            &[("SRGB", ColorSpace::Srgb), ("Linear", ColorSpace::Linear)];
        Ok(Self {
            channels: fill(self.channels, metadata, "Image.BitmapPixelFormat", FORMATS)?,
            range: fill(self.range, metadata, "Image.NominalPixelRange", RANGES)?,
            color_space: fill(self.color_space, metadata, "Image.ColorSpaceGamma", GAMMAS)?,
            ..self.clone()
        })
    }
}

fn fill<T: Copy>(
    setting: Option<T>,
    metadata: &BTreeMap<String, String>,
    key: &str,
    meanings: &[(&str, T)],
) -> Result<Option<T>> {
    let stated = metadata.iter().find(|(k, _)| k.eq_ignore_ascii_case(key));
    let (None, Some((_, value))) = (setting, stated) else {
        return Ok(setting);
    };
    match meanings.iter().find(|(v, _)| v.eq_ignore_ascii_case(value)) {
        Some(&(_, meaning)) => Ok(Some(meaning)),
        None => Err(InferError::Settings(format!(
            "the model's {key} is {value:?}, which ONNX does not define: override it in the \
             model's settings"
        ))),
    }
}
