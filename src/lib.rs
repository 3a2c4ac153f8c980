//! Runs ONNX networks inside a Bevy frame, on the renderer's own GPU.
//!
//! ```no_run
//! use bevy::prelude::*;
//! use bevy_infer::{InferPlugin, NeuralEffect};
//!
//! App::new()
//!     .add_plugins((DefaultPlugins, InferPlugin::default()))
//!     .add_systems(Startup, |mut commands: Commands, assets: Res<AssetServer>| {
//!         let effect = NeuralEffect::new(assets.load("models/wave.onnx"));
//!         commands.spawn((Camera3d::default(), effect));
//!     })
//!     .run();
//! ```
//!
//! | To | Use |
//! |---|---|
//! | restyle what a camera sees | [`NeuralEffect`] |
//! | run a model between textures or buffers every frame | [`Network`], [`TextureToTensor`], [`TensorToTexture`] |
//! | feed or take other inputs and outputs by name | [`Bindings`] |
//! | run less often, or within a time budget | [`Cadence`] |
//! | ask a model one question | [`Inference`] |
//! | add an operator that ONNX lacks | [`Operators`] |
//! | see why nothing happens | [`NetworkState`] |
//! | say how a model wants its pictures | [`ModelSettings`] |

mod bindings;
mod cadence;
mod compiled;
mod diagnostics;
mod effect;
mod error;
mod inference;
mod lut;
mod model;
mod network;
mod operators;
mod outputs;
mod picture;
mod precision;
mod render;
mod settings;
mod status;
mod tensors;

pub use bevy_infer_engine as engine;
pub use bevy_infer_engine::{
    DType, Tensor,
    gpu::{Precision, Tier},
};
pub use bindings::{Bindings, Input, Output};
pub use cadence::Cadence;
pub use effect::{EffectStage, NeuralEffect};
pub use error::InferError;
pub use inference::{Answered, Inference, Request, RequestId};
pub use lut::{ColorGrade, Lut};
pub use model::{NeuralModel, OnnxLoader};
pub use network::{Network, Resolution, TensorToTexture, TextureToTensor};
pub use operators::Operators;
pub use outputs::Outputs;
pub use precision::PrecisionReason;
pub use settings::{Channels, ColorSpace, Layout, ModelSettings, PictureSettings};
pub use status::{GpuTime, NetworkState, RunningProgram};
pub use tensors::{TensorExt, Vector};

use bevy::prelude::*;

/// Adds the `.onnx` loader, the [`Inference`] resource and the passes that run networks.
///
/// Add it after `DefaultPlugins`.
#[derive(Clone, Debug)]
pub struct InferPlugin {
    /// The best tier of kernels that may be used. The device may limit it further.
    pub highest_tier: Tier,
}

impl Default for InferPlugin {
    fn default() -> Self {
        Self { highest_tier: Tier::Matrix }
    }
}

impl Plugin for InferPlugin {
    fn build(&self, app: &mut App) {
        let operators = app.world_mut().get_resource_or_init::<Operators>().share();
        app.init_asset::<NeuralModel>()
            .register_asset_loader(OnnxLoader(operators))
            .init_asset::<Lut>()
            .register_asset_loader(lut::CubeLoader)
            .add_systems(PreUpdate, diagnostics::record_gpu_times)
            .insert_resource(Inference::new(self.highest_tier))
            .add_plugins((inference::plugin, render::plugin));
    }
}

/// Where the plugin's systems run, to order yours around them.
#[derive(SystemSet, Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InferSystems {
    /// In `PreUpdate`: answers that have arrived are handed out.
    Receive,
    /// In `PostUpdate`: requests made through [`Inference`] go to the GPU.
    Submit,
    /// In `RenderGraph`: [`Network`]s run, unless they depend on what a camera renders.
    BeforeCameras,
    /// In `RenderGraph`: the remaining [`Network`]s run.
    AfterCameras,
    /// In `Core2d` and `Core3d`: [`NeuralEffect`]s of one stage run.
    Effect(EffectStage),
}
