//! The camera effect.

use crate::{Framing, NetworkState, NeuralModel, Resolution};
use bevy::prelude::*;
use std::time::Duration;

/// Passes all that a 2D or 3D camera sees through a model, every frame. UI is drawn afterwards.
///
/// Put it on the camera, or on children of the camera for a chain of effects. Within a stage the
/// camera's own runs first, and then those of its children, in their order.
///
/// The frame goes to the model's first input and comes from its first output, not counting those
/// that [`Bindings`](crate::Bindings) names. Until the model is ready the camera shows the plain
/// scene; [`NetworkState`] says how far it is.
#[derive(Component, Clone, Debug, Reflect)]
#[type_path = "bevy_infer"]
#[reflect(Component)]
#[require(NetworkState)]
pub struct NeuralEffect {
    /// The model to run. When it changes, the old one runs until the new one is ready.
    pub model: Handle<NeuralModel>,
    /// How long a new model then takes to fade in over the old one. Both run meanwhile.
    pub fade: Duration,
    /// From 0, the plain scene at no cost, to 1, the model's result alone.
    pub strength: f32,
    /// An image, stretched over the viewport, whose red channel multiplies `strength`.
    pub mask: Option<Handle<Image>>,
    /// The size at which the model sees the viewport.
    pub resolution: Resolution,
    /// How the viewport is brought to a size that the model fixes.
    pub framing: Framing,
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
            fade: Duration::ZERO,
            strength: 1.0,
            mask: None,
            resolution: Resolution::Full,
            framing: Framing::Stretch,
            region: Rect::from_corners(Vec2::ZERO, Vec2::ONE),
            stage: EffectStage::default(),
        }
    }

    /// Has a 3D camera render its scene `factor` times smaller, for `model` to enlarge.
    pub fn upscale(model: Handle<NeuralModel>, factor: f32) -> Self {
        let resolution = Resolution::Scale(factor.recip());
        Self { resolution, stage: EffectStage::Upscale, ..Self::new(model) }
    }
}

/// When a [`NeuralEffect`] runs.
///
/// Before tone mapping, an HDR camera has light that is brighter than white. A model in
/// [`ColorSpace::Linear`](crate::ColorSpace::Linear) sees it. Any other sees the picture clamped,
/// and the excess is added to its result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Reflect)]
#[type_path = "bevy_infer"]
pub enum EffectStage {
    /// Right after a 3D camera's main pass, which renders at the effect's `resolution` for as long
    /// as the effect runs. The model makes the full-size frame.
    Upscale,
    /// After temporal anti-aliasing, before bloom and tone mapping. Needs an `Hdr` camera.
    BeforeTonemapping,
    /// After tone mapping, FXAA, SMAA and sharpening: the model sees the finished picture.
    #[default]
    AfterTonemapping,
}

/// Steadies the [`NeuralEffect`] or [`Network`](crate::Network) beside it over time.
#[derive(Component, Clone, Copy, Debug, Default, PartialEq, Reflect)]
#[type_path = "bevy_infer"]
#[reflect(Component)]
pub struct Smoothing {
    /// Against shimmer, for effects: the share of the last frame's result to keep, below 1. It
    /// follows the camera's `MotionVectorPrepass`, and is dropped wherever the scene has changed.
    pub picture: f32,
    /// Against pulsing: the share of its statistics that each instance or group norm keeps from
    /// the run before. 1 freezes them. Changing it from or to 0 builds a new program.
    pub statistics: f32,
    /// Whenever this number changes, all that was kept is forgotten: see [`Self::cut`].
    pub cuts: u32,
}

impl Smoothing {
    /// Starts over, as a camera should when it jumps to another view.
    pub fn cut(&mut self) {
        self.cuts = self.cuts.wrapping_add(1);
    }
}
