//! A picture's conventions, settled for one tensor of one size.

use crate::{Channels, ColorSpace, DType, InferError, Layout, PictureSettings, error::Result};
use bevy::math::{UVec2, UVec3, Vec4};
use bevy_infer_engine::{Dim, Signature, TensorType};

/// The multiples to which a network with strides may round a picture's size.
pub(crate) const ALIGNMENTS: [u32; 6] = [2, 4, 8, 16, 32, 64];

/// How the pixels of a picture lie in a tensor.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Picture {
    dtype: DType,
    rank: usize,
    pub layout: Layout,
    pub channels: Channels,
    pub color_space: ColorSpace,
    pub flip: bool,
    /// Channel `i` holds `color * scale[i] + bias[i]`.
    pub scale: Vec4,
    pub bias: Vec4,
    /// The tensor's width and height.
    pub size: UVec2,
    /// The part of `size`, from the first element on, that is not padding.
    pub visible: UVec2,
    /// For width and height, whether the model fixes it.
    fixed: [bool; 2],
}

impl Picture {
    /// The picture for an input, at `wanted` size as far as the model leaves it free.
    pub fn input(port: &Signature, settings: &PictureSettings, wanted: UVec2) -> Result<Self> {
        let known = |dim: &Dim| match dim {
            Dim::Fixed(length) => Some(*length),
            Dim::Free(_) => None,
        };
        let dims = match &port.dims {
            Some(dims) => dims.iter().map(known).collect(),
            None => vec![None; 4],
        };
        Self::new(&port.name, port.dtype, &dims, settings, Layout::Nchw, wanted)
    }

    /// The picture for an output. What the model only added to round up `input`'s size is cropped.
    pub fn output(
        name: &str,
        ty: &TensorType,
        settings: &PictureSettings,
        input: Option<&Picture>,
    ) -> Result<Self> {
        let dims: Vec<_> = ty.shape.iter().copied().map(Some).collect();
        let layout = input.map_or(Layout::Nchw, |input| input.layout);
        let mut picture = Self::new(name, ty.dtype, &dims, settings, layout, UVec2::ONE)?;
        if let Some(input) = input {
            picture.visible = cropped(input.visible, picture.size);
        }
        Ok(picture)
    }

    fn new(
        name: &str,
        dtype: DType,
        dims: &[Option<usize>],
        settings: &PictureSettings,
        likely_layout: Layout,
        wanted: UVec2,
    ) -> Result<Self> {
        let refuse = |why: &str| {
            let dims = dims.iter().map(|dim| dim.map_or("?".into(), |n| n.to_string()));
            let shape = dims.collect::<Vec<_>>().join(", ");
            InferError::Binding(format!("{name:?} ({dtype} [{shape}]) is no picture: {why}"))
        };
        if !dtype.is_float() && dtype != DType::U8 {
            return Err(refuse("it must hold floats or bytes"));
        }
        let (layout, axes) = match *dims {
            // A single row is a batch of one: a classifier's scores, say.
            [rows, columns] if rows != Some(1) => (Layout::Nchw, [Some(1), rows, columns]),
            [a, b, c] | [None | Some(1), a, b, c] => {
                let layout = settings.layout.or(evident_layout(a, c));
                match layout.unwrap_or(likely_layout) {
                    Layout::Nchw => (Layout::Nchw, [a, b, c]),
                    Layout::Nhwc => (Layout::Nhwc, [c, a, b]),
                }
            }
            _ => return Err(refuse("it must have rows and columns, and a batch of at most 1")),
        };
        let [count, rows, columns] = axes;
        let channels = match (settings.channels, count) {
            (Some(channels), None) => channels,
            (Some(channels), Some(count)) if channels.count() == count => channels,
            // A mask or a depth map, from a model whose metadata describes its colour input.
            (_, Some(1)) => Channels::Gray,
            (Some(channels), _) => return Err(refuse(&format!("it should be {channels:?}"))),
            (None, Some(2)) => Channels::Rg,
            (None, Some(3) | None) => Channels::Rgb,
            (None, Some(4)) => Channels::Rgba,
            (None, _) => return Err(refuse("it must have 1 to 4 channels")),
        };
        let side = |fixed: Option<usize>, wanted: u32| match fixed.map(u32::try_from) {
            None => Ok(wanted),
            Some(Ok(length @ 1..)) => Ok(length),
            Some(_) => Err(refuse("it is empty or far too large")),
        };
        let size = UVec2::new(side(columns, wanted.x)?, side(rows, wanted.y)?);
        let white = if dtype == DType::U8 { 255.0 } else { 1.0 };
        let (low, high) = settings.range.unwrap_or((0.0, white));
        let ([m0, m1, m2], [d0, d1, d2]) = (settings.mean, settings.deviation);
        let deviation = Vec4::new(d0, d1, d2, 1.0);
        Ok(Self {
            dtype,
            rank: dims.len(),
            layout,
            channels,
            color_space: settings.color_space.unwrap_or(ColorSpace::Srgb),
            flip: settings.flip,
            scale: (high - low) / deviation,
            bias: (low - Vec4::new(m0, m1, m2, 0.0)) / deviation,
            size,
            visible: size,
            fixed: [columns.is_some(), rows.is_some()],
        })
    }

    /// The same picture at another size, as far as the model allows.
    pub fn resized(&self, size: UVec2) -> Self {
        let size = UVec2::select(self.fixed.into(), self.visible, size);
        Self { size, visible: size, ..self.clone() }
    }

    /// The same picture in a tensor whose free sides are multiples of `alignment`.
    pub fn padded(&self, alignment: u32) -> Self {
        Self {
            visible: self.visible,
            ..self.resized(self.visible.map(|side| side.next_multiple_of(alignment)))
        }
    }

    pub fn ty(&self) -> TensorType {
        let (width, height) = (self.size.x as usize, self.size.y as usize);
        let shape = match self.layout {
            Layout::Nchw => [1, self.channels.count(), height, width],
            Layout::Nhwc => [1, height, width, self.channels.count()],
        };
        TensorType { dtype: self.dtype, shape: shape[4 - self.rank..].to_vec() }
    }

    pub fn holds_bytes(&self) -> bool {
        self.dtype == DType::U8
    }

    /// The elements from one column, one row and one channel to the next.
    pub fn strides(&self) -> UVec3 {
        let count = self.channels.count() as u32;
        match self.layout {
            Layout::Nchw => UVec3::new(1, self.size.x, self.size.x * self.size.y),
            Layout::Nhwc => UVec3::new(count, self.size.x * count, 1),
        }
    }

    /// Refuses a picture whose tensor the conversion shaders could not bind.
    pub fn check_limits(&self, limits: &wgpu::Limits) -> Result<()> {
        let UVec2 { x, y } = self.size;
        let bytes = u128::from(x) * u128::from(y) * 4 * self.channels.count() as u128;
        let most = limits.max_storage_buffer_binding_size.min(u32::MAX.into());
        let longest = limits.max_texture_dimension_2d;
        if bytes <= most.into() && x.max(y) <= longest {
            return Ok(());
        }
        Err(InferError::Engine(bevy_infer_engine::Error::Limit(format!(
            "a {x}x{y} picture takes {bytes} bytes, and this device binds at most {most}, with \
             sides of at most {longest}: lower the resolution"
        ))))
    }
}

/// The layout, if only one end of the shape can be the channels.
fn evident_layout(first: Option<usize>, last: Option<usize>) -> Option<Layout> {
    match [first, last].map(|dim| matches!(dim, Some(1..=4))) {
        [true, false] => Some(Layout::Nchw),
        [false, true] => Some(Layout::Nhwc),
        _ => None,
    }
}

/// The part of `output` that shows `input`, if `output` is a whole multiple of `input` rounded up.
fn cropped(input: UVec2, output: UVec2) -> UVec2 {
    let factor = |alignment: u32| {
        let aligned = input.map(|side| side.next_multiple_of(alignment));
        let factor = output.x / aligned.x;
        (aligned * factor == output).then_some(factor)
    };
    let factor = [1].into_iter().chain(ALIGNMENTS).find_map(factor);
    factor.map_or(output, |factor| input * factor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rounding_up_is_cropped() {
        let input = UVec2::new(401, 299);
        for (output, visible) in [
            ([401, 299], [401, 299]),
            ([404, 300], [401, 299]),
            ([1203, 897], [1203, 897]),
            ([832, 608], [802, 598]),
            ([400, 296], [400, 296]),
            ([602, 449], [602, 449]),
        ] {
            assert_eq!(cropped(input, output.into()), visible.into());
        }
    }
}
