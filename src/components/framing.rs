//! Which parts of a picture a model sees.

use bevy::{math::Affine2, prelude::*, render::storage::ShaderBuffer};

/// How a picture is brought to the size that a model sees.
///
/// Results that are drawn into a texture or a camera go back to where they came from, except
/// those of regions. Where the model sees more than the picture, it sees black.
#[derive(Clone, Debug, Default, PartialEq, Reflect)]
#[type_path = "bevy_infer"]
pub enum Framing {
    /// All of the picture fills the tensor, whatever their shapes.
    #[default]
    Stretch,
    /// All of the picture keeps its shape, centred between bars.
    Letterbox,
    /// The middle of the picture keeps its shape and fills the tensor.
    Crop,
    /// The picture keeps its resolution, and is cut into a batch of the model's fixed size.
    Tiles {
        /// The pixels that neighbours share, up to half a tile. The outer quarter is left out
        /// and the middle half blended, so four times the model's reach leaves no seam.
        overlap: u32,
    },
    /// A batch with an item for each transform, which takes the tensor's unit square to the
    /// picture's. Both have (0, 0) at the top left. Only their number is part of the program.
    Regions(Vec<Affine2>),
    /// The same from the GPU, such as another model's output.
    RegionBuffer {
        /// For each region, the `f32`s `a b x c d y`: (u, v) shows (au + bv + x, cu + dv + y).
        buffer: Handle<ShaderBuffer>,
        /// The number of regions.
        count: u32,
    },
}

impl Framing {
    /// Takes a position in an `item` of the tensor to that in the picture, both in pixels: for a
    /// detector's boxes, say. `tensor` is [`RunningProgram::input_size`](crate::RunningProgram).
    ///
    /// `None` for tiles, for a `RegionBuffer`, and if there is no such item.
    pub fn to_picture(&self, item: usize, tensor: UVec2, picture: UVec2) -> Option<Affine2> {
        let region = match self {
            Self::Regions(regions) => *regions.get(item)?,
            Self::Tiles { .. } | Self::RegionBuffer { .. } => return None,
            _ => (item == 0).then(|| self.centred(tensor, picture))?,
        };
        let [tensor, picture] = [tensor.as_vec2().recip(), picture.as_vec2()];
        Some(Affine2::from_scale(picture) * region * Affine2::from_scale(tensor))
    }

    /// The region of a framing that has only one; otherwise the whole picture.
    pub(crate) fn centred(&self, tensor: UVec2, picture: UVec2) -> Affine2 {
        let zoom = tensor.as_vec2() / picture.as_vec2();
        let size = match self {
            Self::Letterbox => zoom / zoom.min_element(),
            Self::Crop => zoom / zoom.max_element(),
            _ => Vec2::ONE,
        };
        Affine2::from_scale_angle_translation(size, 0.0, (1.0 - size) / 2.0)
    }

    /// The number of regions, if the user gives them.
    pub(crate) fn regions(&self) -> Option<u32> {
        match self {
            Self::Regions(regions) => Some(regions.len().try_into().unwrap_or(u32::MAX)),
            Self::RegionBuffer { count, .. } => Some(*count),
            _ => None,
        }
    }
}
