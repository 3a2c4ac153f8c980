//! How often a network runs.

use bevy::prelude::*;
use std::time::Duration;

/// When a [`Network`](crate::Network) or a [`NeuralEffect`](crate::NeuralEffect) runs. Without this
/// component, once in every frame.
///
/// Between runs the outputs stay as they are, and a camera shows the last result. A new program
/// always starts with a run.
#[derive(Component, Clone, Copy, Debug, PartialEq, Eq, Reflect)]
#[type_path = "bevy_infer"]
#[reflect(Component)]
pub enum Cadence {
    /// Once in this many frames.
    EveryNth(u32),
    /// This many times in each frame, which advances an [`Input::State`](crate::Input::State) as
    /// many steps. A model with random operators is refused more than one.
    Steps(u32),
    /// Once whenever the number has changed: see [`Self::request`].
    OnDemand(u32),
    /// Once whenever a binding, or the content of a bound image or buffer, has changed: as an
    /// asset, or because another network or a camera has drawn into it.
    OnChange,
    /// Spread over as many frames as it takes to spend at most this much GPU time on the network
    /// in each, by its measured cost. A layer that is too heavy is split into up to 64 parts.
    /// Inputs are read when a run starts, and outputs change only when it is whole.
    Budget(Duration),
}

impl Default for Cadence {
    fn default() -> Self {
        Self::EveryNth(1)
    }
}

impl Cadence {
    /// Asks for one run, and for no more until the next request.
    pub fn request(&mut self) {
        *self = Self::OnDemand(match *self {
            Self::OnDemand(requests) => requests.wrapping_add(1),
            _ => 0,
        });
    }
}
