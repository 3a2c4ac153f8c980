//! What a policy's file does not say about itself.

use bevy::prelude::*;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How [`Agent`](crate::Agent)s use a model. Files from ML-Agents need none of it.
#[derive(Clone, Debug, Default, PartialEq, Reflect, Serialize, Deserialize)]
#[type_path = "bevy_infer"]
#[serde(default, deny_unknown_fields)]
pub struct PolicySettings {
    /// What the numbers of a float action output are, in order. Without it they are all continuous
    /// actions, as the model gives them.
    pub actions: Vec<ActionPart>,
    /// The statistics that normalise an input, by its name.
    pub normalization: BTreeMap<String, Normalization>,
    /// For each input that is recurrent state, the output that gives its next value.
    pub memory: BTreeMap<String, String>,
}

/// Some consecutive numbers of a model's action output.
#[derive(Clone, Copy, Debug, PartialEq, Reflect, Serialize, Deserialize)]
#[type_path = "bevy_infer"]
pub enum ActionPart {
    /// `(count, low, high)`: continuous actions that are clamped to the range.
    Clamped(usize, f32, f32),
    /// `(count, low, high)`: continuous actions that are clamped to ±1 and stretched to the range.
    Rescaled(usize, f32, f32),
    /// The logits of one discrete branch of this many actions.
    Logits(usize),
    /// This many numbers that are no actions.
    Skipped(usize),
}

impl ActionPart {
    pub(crate) fn len(self) -> usize {
        let (Self::Clamped(len, ..)
        | Self::Rescaled(len, ..)
        | Self::Logits(len)
        | Self::Skipped(len)) = self;
        len
    }
}

/// Stable-Baselines3's `VecNormalize`: `(x - mean) / sqrt(variance + epsilon)`, clamped to ±`clip`.
#[derive(Clone, Debug, PartialEq, Reflect, Serialize, Deserialize)]
#[type_path = "bevy_infer"]
#[serde(default, deny_unknown_fields)]
pub struct Normalization {
    /// One for each value of the input.
    pub mean: Vec<f32>,
    /// One for each value of the input.
    pub variance: Vec<f32>,
    /// Default: 1e-8.
    pub epsilon: f32,
    /// Default: 10.
    pub clip: f32,
}

impl Default for Normalization {
    fn default() -> Self {
        Self { mean: Vec::new(), variance: Vec::new(), epsilon: 1e-8, clip: 10.0 }
    }
}
