//! How pictures lie in a tensor, settled for one tensor of one size.

mod axes;
mod conventions;

pub(crate) use conventions::{Conventions, channels};

use crate::{DType, InferError, Layout, PictureSettings, error::Result};
use axes::Axes;
use bevy::math::{Affine2, UVec2, UVec4, Vec2};
use bevy_infer_engine::{Dim, Signature, TensorType};

/// The multiples to which a network with strides may round a picture's size.
pub(crate) const ALIGNMENTS: [u32; 6] = [2, 4, 8, 16, 32, 64];

/// What is to be put into an input.
#[derive(Clone, Copy)]
pub(crate) struct Content {
    /// Its size, as far as the model leaves that free.
    pub size: UVec2,
    pub items: u32,
    /// The number of channels, if they come from several pictures.
    pub depth: Option<usize>,
    /// The overlap, if it is to be cut into tiles.
    pub tile_overlap: Option<u32>,
}

impl From<UVec2> for Content {
    fn from(size: UVec2) -> Self {
        Self { size, items: 1, depth: None, tile_overlap: None }
    }
}

/// A picture that is cut into the items of a batch, row by row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Tiles {
    pub whole: UVec2,
    /// From one tile to the next. The last of a row or a column moves back into the picture.
    pub step: Vec2,
    pub count: UVec2,
}

/// How the pixels of a batch of pictures lie in a tensor.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Picture {
    pub dtype: DType,
    rank: usize,
    pub layout: Layout,
    pub items: u32,
    /// Whether the model takes one item, so that the plugin has to make a batch of it.
    pub is_looped: bool,
    /// The number of channels.
    pub depth: u32,
    /// The tensor's width and height.
    pub size: UVec2,
    /// The part of `size`, from the first element on, that is not padding.
    pub visible: UVec2,
    pub tiles: Option<Tiles>,
    /// For width and height, whether the model fixes it.
    fixed: [bool; 2],
}

impl Picture {
    /// The picture for an input.
    pub fn input(
        port: &Signature,
        settings: &PictureSettings,
        content: impl Into<Content>,
    ) -> Result<Self> {
        let dims = match &port.dims {
            Some(dims) => dims.iter().map(Dim::fixed).collect(),
            None => vec![None; 4],
        };
        let content = content.into();
        let picture = || {
            let axes = Axes::of(&dims, settings.layout, Layout::Nchw, content.depth)?;
            let depth = match content.depth {
                None => channels(settings.channels, axes.depth)?.count(),
                Some(depth) if axes.depth.is_none_or(|taken| taken == depth) => depth,
                Some(depth) => return Err(format!("the joined pictures have {depth} channels")),
            };
            let mut picture = Self::new(port.dtype, dims.len(), &axes, depth, content.size)?;
            picture.items = content.items;
            if let Some(overlap) = content.tile_overlap {
                picture.cut(content.size, overlap)?;
            }
            match (axes.batch, picture.items) {
                (_, 0) => return Err("nothing is bound but an empty list".into()),
                (Some(1), 2..) => picture.is_looped = true,
                (Some(batch), items) if batch != items as usize => {
                    return Err(format!("the pictures make a batch of {items}"));
                }
                _ => {}
            }
            Ok(picture)
        };
        picture().map_err(|why| refuse(&port.name, port.dtype, &dims, &why))
    }

    /// The picture for an output. What the model only added to round up `input`'s size is cropped.
    pub fn output(
        name: &str,
        ty: &TensorType,
        settings: &PictureSettings,
        input: Option<&Picture>,
    ) -> Result<Self> {
        let mut dims: Vec<_> = ty.shape.iter().copied().map(Some).collect();
        let mut stated = settings.layout;
        if let (&[first, _, _], Some(items @ 2..)) = (&*ty.shape, input.map(|input| input.items))
            && first == items as usize
        {
            // A batch of masks, which have no axis of channels.
            dims.insert(1, Some(1));
            stated = Some(Layout::Nchw);
        }
        let picture = || {
            let likely = input.map_or(Layout::Nchw, |input| input.layout);
            let axes = Axes::of(&dims, stated, likely, None)?;
            let mut picture =
                Self::new(ty.dtype, dims.len(), &axes, axes.depth.unwrap_or(1), UVec2::ONE)?;
            picture.items = extent(axes.batch, 1)?;
            if let Some(input) = input {
                picture.visible = cropped(input.visible, picture.size);
                let zoom = picture.visible.as_vec2() / input.visible.as_vec2();
                let tiles = input.tiles.filter(|_| input.items == picture.items);
                picture.tiles = tiles.map(|Tiles { whole, step, count }| {
                    let whole = (whole.as_vec2() * zoom).round().as_uvec2().max(UVec2::ONE);
                    Tiles { whole, step: step * zoom, count }
                });
            }
            Ok(picture)
        };
        picture().map_err(|why: String| refuse(name, ty.dtype, &dims, &why))
    }

    fn new(
        dtype: DType,
        rank: usize,
        axes: &Axes,
        depth: usize,
        wanted: UVec2,
    ) -> std::result::Result<Self, String> {
        if !dtype.is_float() && dtype != DType::U8 {
            return Err("it must hold floats or bytes".into());
        }
        let size = UVec2::new(extent(axes.columns, wanted.x)?, extent(axes.rows, wanted.y)?);
        Ok(Self {
            dtype,
            rank,
            layout: axes.layout,
            items: 1,
            is_looped: false,
            depth: extent(Some(depth), 1)?,
            size,
            visible: size,
            tiles: None,
            fixed: [axes.columns.is_some(), axes.rows.is_some()],
        })
    }

    fn cut(&mut self, whole: UVec2, overlap: u32) -> std::result::Result<(), String> {
        let overlap = UVec2::select(whole.cmpgt(self.size), UVec2::splat(overlap), UVec2::ZERO);
        if self.items != 1 || overlap.cmpgt(self.size / 2).any() {
            return Err("tiles cannot be in a batch, or overlap by more than half".into());
        }
        let (rest, step) = (whole.saturating_sub(self.size), self.size - overlap);
        let count = UVec2::new(rest.x.div_ceil(step.x), rest.y.div_ceil(step.y)) + 1;
        self.items = count.x.saturating_mul(count.y);
        self.tiles = Some(Tiles { whole, step: step.as_vec2(), count });
        Ok(())
    }

    /// What `settings` make of its channels, if they are one picture's.
    pub fn conventions(&self, settings: &PictureSettings) -> Result<Conventions> {
        let channels = channels(settings.channels, Some(self.depth as usize));
        Ok(Conventions::new(settings, self.dtype, channels.map_err(InferError::Binding)?))
    }

    /// If it is tiled, the region of each tile.
    pub fn tile_regions(&self) -> Option<Vec<Affine2>> {
        let Tiles { whole, step, count } = self.tiles?;
        let last = whole.saturating_sub(self.visible).as_vec2();
        let region = |item| {
            let start = (UVec2::new(item % count.x, item / count.x).as_vec2() * step).min(last);
            let size = self.visible.as_vec2() / whole.as_vec2();
            Affine2::from_scale_angle_translation(size, 0.0, start / whole.as_vec2())
        };
        Some((0..self.items).map(region).collect())
    }

    /// The size and the number of the pictures, with tiles put together.
    pub fn assembled(&self) -> (UVec2, u32) {
        self.tiles.map_or((self.visible, self.items), |tiles| (tiles.whole, 1))
    }

    /// A sample of the picture, at another size as far as the model allows.
    pub fn sample(&self, size: UVec2) -> Self {
        let items = if self.is_looped || self.tiles.is_some() { 1 } else { self.items };
        Self { items, is_looped: false, tiles: None, ..self.resized(size) }
    }

    fn resized(&self, size: UVec2) -> Self {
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

    /// The type that the model gets.
    pub fn ty(&self) -> TensorType {
        let (batch, UVec2 { x, y }) = (if self.is_looped { 1 } else { self.items }, self.size);
        let shape = match self.layout {
            Layout::Nchw => [batch, self.depth, y, x],
            Layout::Nhwc => [batch, y, x, self.depth],
        };
        TensorType::new(self.dtype, &shape.map(|extent| extent as usize)[4 - self.rank..])
    }

    /// The elements from one column, one row, one channel and one item to the next.
    pub fn strides(&self) -> UVec4 {
        let (width, plane) = (self.size.x, self.size.element_product());
        match self.layout {
            Layout::Nchw => UVec4::new(1, width, plane, plane * self.depth),
            Layout::Nhwc => UVec4::new(self.depth, width * self.depth, 1, plane * self.depth),
        }
    }

    /// The size of all items on the GPU.
    pub fn bytes(&self) -> u64 {
        let extents = [self.size.x, self.size.y, self.depth, self.items];
        extents.into_iter().map(u64::from).fold(4, u64::saturating_mul)
    }

    /// Refuses a picture whose tensor the conversion shaders could not bind.
    pub fn check_limits(&self, limits: &wgpu::Limits) -> Result<()> {
        let (UVec2 { x, y }, items, bytes) = (self.size, self.items, self.bytes());
        let most = limits.max_storage_buffer_binding_size.min(u32::MAX.into());
        let longest = limits.max_texture_dimension_2d;
        if bytes <= most && x.max(y).max(items) <= longest {
            return Ok(());
        }
        Err(InferError::Engine(bevy_infer_engine::Error::Limit(format!(
            "{items} x {x}x{y} pixels take {bytes} bytes, and this device binds at most {most}, \
             with sides of at most {longest}: lower the resolution"
        ))))
    }
}

fn extent(fixed: Option<usize>, wanted: u32) -> std::result::Result<u32, String> {
    match fixed.map_or(Ok(wanted), u32::try_from) {
        Ok(length @ 1..) => Ok(length),
        _ => Err("it is empty or far too large".into()),
    }
}

fn refuse(name: &str, dtype: DType, dims: &[Option<usize>], why: &str) -> InferError {
    let dims = dims.iter().map(|dim| dim.map_or("?".into(), |n| n.to_string()));
    let shape = dims.collect::<Vec<_>>().join(", ");
    InferError::Binding(format!("{name:?} ({dtype} [{shape}]) is no picture that fits: {why}"))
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
