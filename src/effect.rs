//! The camera effect.

use crate::{NetworkState, NeuralModel, Resolution};
use bevy::prelude::*;

/// Passes all that a 2D or 3D camera sees through a model, every frame. UI is drawn afterwards.
///
/// The frame goes to the model's first input and comes from its first output, not counting those
/// that [`Bindings`](crate::Bindings) names. Until the model is ready the camera shows the plain
/// scene; [`NetworkState`] says how far it is.
#[derive(Component, Clone, Debug, Reflect)]
#[reflect(Component)]
#[require(NetworkState)]
pub struct NeuralEffect {
    /// The model to run. When it changes, the old one runs until the new one is ready.
    pub model: Handle<NeuralModel>,
    /// From 0, the plain scene at no cost, to 1, the model's result alone.
    pub strength: f32,
    /// The size at which the model sees the viewport.
    pub resolution: Resolution,
    /// The part of the viewport that shows the effect, from (0, 0) at the top left to (1, 1).
    /// The model still sees all of it.
    pub region: Rect,
    /// When in the camera's post-processing it runs.
    pub stage: EffectStage,
}

impl NeuralEffect {
    /// The effect at full strength and resolution.
    pub fn new(model: Handle<NeuralModel>) -> Self {
        Self {
            model,
            strength: 1.0,
            resolution: Resolution::Full,
            region: Rect::from_corners(Vec2::ZERO, Vec2::ONE),
            stage: EffectStage::default(),
        }
    }
}

/// When a [`NeuralEffect`] runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Reflect)]
pub enum EffectStage {
    /// After temporal anti-aliasing, before bloom and tone mapping. Needs an `Hdr` camera, and a
    /// model in [`ColorSpace::Linear`](crate::ColorSpace::Linear) if highlights are to survive.
    BeforeTonemapping,
    /// After tone mapping, FXAA, SMAA and sharpening: the model sees the finished picture.
    #[default]
    AfterTonemapping,
}
