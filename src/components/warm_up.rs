//! Compiling ahead of need, and where compiling happens.

use crate::{NetworkState, NeuralModel};
use bevy::{prelude::*, tasks::available_parallelism};
use std::collections::BTreeMap;

/// Compiles a model for given shapes and runs nothing, so that it starts quickly later on.
///
/// [`Progress`](crate::Progress) says how far it is, and [`NetworkSettled`](crate::NetworkSettled)
/// when it is done. Despawn it then: the kernels are kept.
///
/// ```
/// # use bevy::prelude::*;
/// # use bevy_infer::*;
/// fn load(mut commands: Commands, assets: Res<AssetServer>) {
///     let style = WarmUp::new(assets.load("style.onnx")).with_picture(UVec2::new(1920, 1080));
///     commands.spawn(style).observe(|done: On<NetworkSettled>| info!("{:?}", done.result));
/// }
/// ```
#[derive(Component, Clone, Debug)]
#[require(NetworkState)]
pub struct WarmUp {
    pub(crate) model: Handle<NeuralModel>,
    pub(crate) picture: Option<UVec2>,
    pub(crate) shapes: BTreeMap<String, Vec<usize>>,
}

impl WarmUp {
    /// Warms `model` up for all its outputs. Inputs whose shapes it fixes need not be given.
    pub fn new(model: Handle<NeuralModel>) -> Self {
        Self { model, picture: None, shapes: BTreeMap::new() }
    }

    /// Warms it up as a camera effect, or between two textures, that sees pictures of this size.
    #[must_use]
    pub fn with_picture(self, size: UVec2) -> Self {
        Self { picture: Some(size), ..self }
    }

    /// Gives the shape of an input.
    #[must_use]
    pub fn with_shape(mut self, input: impl Into<String>, shape: impl Into<Vec<usize>>) -> Self {
        self.shapes.insert(input.into(), shape.into());
        self
    }
}

/// How many threads compile the kernels of a network, an effect or a [`WarmUp`].
///
/// The default is half of the cores, which leaves the game its own. With 0, the default where Bevy
/// has no threads, each frame compiles one kernel, and half precision is not probed for.
#[derive(Resource, Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompileThreads(pub usize);

impl Default for CompileThreads {
    fn default() -> Self {
        let has_threads = bevy::tasks::cfg::multi_threaded!();
        Self(if has_threads { available_parallelism().div_ceil(2) } else { 0 })
    }
}
