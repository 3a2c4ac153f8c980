//! Networks that run between textures and buffers every frame.

use crate::{Framing, NetworkState, NeuralModel, PictureSettings};
use bevy::prelude::*;
use std::ops::Range;

/// Runs a model every frame, without leaving the GPU.
///
/// Connect it with [`TextureToTensor`], [`TensorToTexture`] and [`Bindings`](crate::Bindings) on
/// the same entity. A network that reads what another one writes runs after it.
#[derive(Component, Clone, Debug, Reflect)]
#[type_path = "bevy_infer"]
#[reflect(Component)]
#[require(NetworkState)]
pub struct Network {
    /// The model to run. When it changes, the old one runs until the new one is ready.
    pub model: Handle<NeuralModel>,
}

impl Network {
    /// Runs `model`.
    pub fn new(model: Handle<NeuralModel>) -> Self {
        Self { model }
    }
}

/// Feeds a texture to a [`Network`]'s first input that is not bound by name.
#[derive(Component, Clone, Debug, PartialEq, Reflect)]
#[type_path = "bevy_infer"]
#[reflect(Component)]
pub struct TextureToTensor {
    /// Any 2D image with `TEXTURE_BINDING` usage, a camera's render target included.
    pub image: Handle<Image>,
    /// The size that the model sees.
    pub resolution: Resolution,
    /// Which parts of the image the model sees.
    pub framing: Framing,
    /// Conventions in place of the model's, but for its layout.
    pub settings: Option<PictureSettings>,
}

impl TextureToTensor {
    /// Feeds all of `image`, at its own size.
    pub fn new(image: Handle<Image>) -> Self {
        Self { image, resolution: Resolution::Full, framing: Framing::Stretch, settings: None }
    }
}

/// Draws a [`Network`]'s first output that is not bound by name into a texture, stretched to fit,
/// and fills the texture's mip levels.
#[derive(Component, Clone, Debug, PartialEq, Reflect)]
#[type_path = "bevy_infer"]
#[reflect(Component)]
pub struct TensorToTexture {
    /// A 2D image with `RENDER_ATTACHMENT` usage, as `Image::new_target_texture` makes.
    pub image: Handle<Image>,
    /// The item of the batch to draw.
    pub item: u32,
    /// The one to four channels to draw. By default, all.
    pub channels: Option<Range<u32>>,
    /// The array layer to draw into. By default all are filled, with the items from `item` on.
    pub layer: Option<u32>,
    /// Conventions in place of the model's, but for its layout.
    pub settings: Option<PictureSettings>,
}

impl TensorToTexture {
    /// Draws into `image`.
    pub fn new(image: Handle<Image>) -> Self {
        Self { image, item: 0, channels: None, layer: None, settings: None }
    }
}

/// Runs the [`Network`] beside it once, for good. Its target images get the result as their
/// `data`, so they can be read and saved like any other. Then this and the `Network` are removed,
/// which frees the GPU memory, and [`Baked`] is triggered.
#[derive(Component, Clone, Copy, Debug, Default, Reflect)]
#[type_path = "bevy_infer"]
#[reflect(Component)]
pub struct Bake;

/// Triggered on an entity when its [`Bake`] is done.
#[derive(EntityEvent, Clone, Copy, Debug)]
pub struct Baked {
    /// The entity that had the network.
    pub entity: Entity,
}

/// The size at which a model sees a picture. A width or height that the model fixes overrides it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Reflect)]
#[type_path = "bevy_infer"]
pub enum Resolution {
    /// The picture's own size.
    #[default]
    Full,
    /// A multiple of the picture's size: 0.5 is a quarter of the work.
    Scale(f32),
    /// This many rows, at the picture's aspect ratio. A style's strokes then keep their size on
    /// any screen.
    Height(u32),
    /// Exactly this size.
    Exact(UVec2),
}

impl Resolution {
    pub(crate) fn of(self, picture: UVec2) -> UVec2 {
        let scaled = |scale: f32| (picture.as_vec2() * scale).round().as_uvec2();
        let size = match self {
            Self::Full => picture,
            Self::Scale(scale) => scaled(scale),
            Self::Height(rows) => scaled(rows as f32 / picture.y as f32),
            Self::Exact(size) => size,
        };
        size.max(UVec2::ONE)
    }
}
