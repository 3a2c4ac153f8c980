//! Connecting a model's inputs and outputs by name.

use crate::{Tensor, TensorToTexture, TextureToTensor};
use bevy::{prelude::*, render::storage::ShaderBuffer};
use std::collections::BTreeMap;

/// Binds inputs and outputs of a [`Network`](crate::Network) or a
/// [`NeuralEffect`](crate::NeuralEffect) by name.
///
/// Every input must be bound; outputs that are not bound are not computed. New values, and other
/// textures or buffers of the same size, take effect in the same frame and rebuild nothing.
///
/// ```
/// # use bevy_infer::{Bindings, Tensor};
/// let weights = Tensor::new([3], vec![0.0_f32, 1.0, 0.0]).unwrap();
/// let bindings = Bindings::default().with_input("style_weights", weights);
/// ```
#[derive(Component, Clone, Debug, Default)]
pub struct Bindings {
    pub(crate) inputs: BTreeMap<String, Input>,
    pub(crate) outputs: BTreeMap<String, Vec<Output>>,
}

impl Bindings {
    /// Binds an input, in place of what it had.
    pub fn set_input(&mut self, name: impl Into<String>, input: impl Into<Input>) {
        self.inputs.insert(name.into(), input.into());
    }

    /// Binds an output, in place of what it had.
    pub fn set_output(&mut self, name: impl Into<String>, output: impl Into<Output>) {
        self.outputs.insert(name.into(), vec![output.into()]);
    }

    /// [`Self::set_input`], for chaining.
    #[must_use]
    pub fn with_input(mut self, name: impl Into<String>, input: impl Into<Input>) -> Self {
        self.set_input(name, input);
        self
    }

    /// Sends an output to one more place: its colours to one texture and its heights to another, say.
    #[must_use]
    pub fn with_output(mut self, name: impl Into<String>, output: impl Into<Output>) -> Self {
        self.outputs.entry(name.into()).or_default().push(output.into());
        self
    }
}

/// Where an input's values come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    /// A picture, converted as the model's [settings](crate::ModelSettings) say.
    Texture(TextureToTensor),
    /// A picture of a [`NeuralEffect`](crate::NeuralEffect)'s camera, at the effect's resolution.
    Camera(CameraTexture),
    /// Pictures joined along the channels, at the size of the first. Colour takes three channels
    /// and follows the model's settings. Data takes as many as it has, and is passed as it is.
    Channels(Vec<Input>),
    /// Pictures joined into a batch, at the size of the first.
    Batch(Vec<Input>),
    /// The start of a buffer with `COPY_SRC` usage: row-major elements of 32 bits each, `f32` for
    /// every float type. Only 64-bit integers take 64.
    Buffer {
        /// The elements.
        buffer: Handle<ShaderBuffer>,
        /// The shape that they have.
        shape: Vec<usize>,
    },
    /// Values from the CPU, uploaded when they change.
    Tensor(Tensor),
    /// What an output was after the run before, kept on the GPU: a recurrent network's memory, or
    /// the cells of an automaton. Bind that output as well to see the state.
    State {
        /// The output, which must have the input's type and shape.
        output: String,
        /// The state before a program's first run. Changing it starts over.
        seed: Tensor,
        /// Change this number to start over from the same seed.
        resets: u32,
    },
}

/// What a camera renders. All but `Color` need their prepass component on the camera.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CameraTexture {
    /// The frame.
    Color,
    /// One channel, as Bevy stores it: 1 at the near plane, falling to 0 at infinity.
    Depth,
    /// Three channels from -1 to 1, in world space. They are 0 where nothing was drawn.
    Normals,
    /// Two channels: how far each pixel has moved right and down, as a share of the viewport.
    Motion,
}

/// Where an output's values go.
#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// A picture, converted as the model's [settings](crate::ModelSettings) say.
    Texture(TensorToTexture),
    /// The start of a buffer with `COPY_DST` usage, laid out like an [`Input::Buffer`].
    Buffer(Handle<ShaderBuffer>),
    /// The entity's [`Outputs`](crate::Outputs) component, a few frames later. Frames that run
    /// while an answer is on its way are not read back.
    Tensor,
}

impl From<Handle<Image>> for Input {
    fn from(image: Handle<Image>) -> Self {
        Self::Texture(TextureToTensor::new(image))
    }
}

impl From<TextureToTensor> for Input {
    fn from(texture: TextureToTensor) -> Self {
        Self::Texture(texture)
    }
}

impl From<CameraTexture> for Input {
    fn from(texture: CameraTexture) -> Self {
        Self::Camera(texture)
    }
}

impl From<TensorToTexture> for Output {
    fn from(texture: TensorToTexture) -> Self {
        Self::Texture(texture)
    }
}

impl From<Tensor> for Input {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<Handle<Image>> for Output {
    fn from(image: Handle<Image>) -> Self {
        Self::Texture(TensorToTexture::new(image))
    }
}

impl From<Handle<ShaderBuffer>> for Output {
    fn from(buffer: Handle<ShaderBuffer>) -> Self {
        Self::Buffer(buffer)
    }
}
