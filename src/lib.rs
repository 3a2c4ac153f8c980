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
//! | let a policy decide for entities | [`Agent`] |
//! | compile behind a loading screen | [`WarmUp`] |
//! | ask a model one question | [`Inference`] |
//! | add an operator that ONNX lacks | [`Operators`] |
//! | see why nothing happens | [`NetworkState`] |
//! | say how a model wants its pictures | [`ModelSettings`] |

// Models and settings are the same on a server, which leaves their picture conventions unused.
#![cfg_attr(not(feature = "render"), allow(dead_code))]

mod agents;
mod assets;
mod batch;
mod builders;
mod error;
mod inference;
mod loader;
mod model;
mod operators;
mod outputs;
mod settings;
mod tensors;

#[cfg(feature = "render")]
mod components;
#[cfg(feature = "render")]
mod cube;
#[cfg(feature = "render")]
mod picture;
#[cfg(feature = "render")]
mod render;

#[cfg(doctest)]
mod manual;

pub use agents::{Action, Agent, AgentState, AgentStatus, AgentTick, Choice, Observation};
pub use batch::Device;
pub use bevy_infer_engine as engine;
pub use bevy_infer_engine::{
    DType, Limits, Tensor,
    gpu::{Precision, Tier},
};
#[cfg(feature = "render")]
pub use components::*;
pub use error::InferError;
pub use inference::{Answered, Inference, Question, Request, RequestId};
pub use loader::OnnxLoader;
pub use model::NeuralModel;
pub use operators::Operators;
pub use outputs::Outputs;
pub use settings::{
    ActionPart, Channels, ColorSpace, Layout, ModelSettings, Normalization, PictureSettings,
    PolicySettings,
};
pub use tensors::{TensorExt, Vector};

use bevy::{
    ecs::schedule::{InternedScheduleLabel, ScheduleLabel},
    prelude::*,
};

/// Adds the `.onnx` loader, the [`Inference`] resource and the passes that run networks.
///
/// Add it after `DefaultPlugins`.
#[derive(Clone, Debug)]
pub struct InferPlugin {
    /// The best tier of kernels that may be used. The device may limit it further.
    pub highest_tier: Tier,
    /// The schedule in which [`Agent`]s decide: `Update` by default.
    pub agent_schedule: InternedScheduleLabel,
    /// What a model that is loaded from a file may ask for. No `.meta` file can change it.
    pub limits: Limits,
}

impl Default for InferPlugin {
    fn default() -> Self {
        Self {
            highest_tier: Tier::Matrix,
            agent_schedule: Update.intern(),
            limits: Limits::default(),
        }
    }
}

impl Plugin for InferPlugin {
    fn build(&self, app: &mut App) {
        let loader = OnnxLoader::new(app, self.limits);
        app.init_asset::<NeuralModel>().register_asset_loader(loader);
        #[cfg(feature = "render")]
        app.add_plugins(render::plugin);
        inference::add_to(app, self.highest_tier);
        agents::add_to(app, self.agent_schedule);
    }
}

/// Where the plugin's systems run, to order yours around them.
#[derive(SystemSet, Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InferSystems {
    /// In `PreUpdate`: answers that have arrived are handed out.
    Receive,
    /// In [`InferPlugin::agent_schedule`]: your systems write [`Observation`]s.
    Observe,
    /// After `Observe`: [`Agent`]s decide.
    Decide,
    /// After `Decide`: your systems read [`Action`]s.
    Act,
    /// In `PostUpdate`: requests made through [`Inference`] run on the CPU or go to the GPU.
    Submit,
    /// In `RenderGraph`: [`Network`]s run, unless they depend on what a camera renders.
    BeforeCameras,
    /// In `RenderGraph`: the remaining [`Network`]s run.
    AfterCameras,
    /// In `Core2d` and `Core3d`: [`NeuralEffect`]s of one stage run.
    #[cfg(feature = "render")]
    Effect(EffectStage),
}
