//! Networks that run between textures and buffers every frame.

use crate::{NetworkState, NeuralModel};
use bevy::prelude::*;

/// Runs a model every frame, without leaving the GPU.
///
/// Connect it with [`TextureToTensor`], [`TensorToTexture`] and [`Bindings`](crate::Bindings) on
/// the same entity. A network that reads what another one writes runs after it.
#[derive(Component, Clone, Debug, Reflect)]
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
#[derive(Component, Clone, Debug, Reflect)]
#[reflect(Component)]
pub struct TextureToTensor {
    /// Any 2D image with `TEXTURE_BINDING` usage, a camera's render target included.
    pub image: Handle<Image>,
    /// The size that the model sees.
    pub resolution: Resolution,
}

impl TextureToTensor {
    /// Feeds `image` at its own size.
    pub fn new(image: Handle<Image>) -> Self {
        Self { image, resolution: Resolution::Full }
    }
}

/// Draws a [`Network`]'s first output that is not bound by name into a texture, stretched to fit.
#[derive(Component, Clone, Debug, Reflect)]
#[reflect(Component)]
pub struct TensorToTexture {
    /// A 2D image with `RENDER_ATTACHMENT` usage, as `Image::new_target_texture` makes.
    pub image: Handle<Image>,
}

impl TensorToTexture {
    /// Draws into `image`.
    pub fn new(image: Handle<Image>) -> Self {
        Self { image }
    }
}

/// The size at which a model sees a picture. A width or height that the model fixes overrides it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Reflect)]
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
