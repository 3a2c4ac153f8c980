//! What the plugin reports on an entity that has a network or an effect.

use crate::{InferError, Precision, PrecisionReason};
use bevy::prelude::*;
use std::{fmt, time::Duration};

/// How far a [`Network`](crate::Network) or a [`NeuralEffect`](crate::NeuralEffect) has come. It
/// trails the renderer by a frame or two.
#[derive(Component, Clone, Debug, Default, PartialEq)]
pub enum NetworkState {
    /// Waiting for the model, a bound texture or buffer, or an active camera.
    #[default]
    Loading,
    /// A program is being built. If there is an earlier one, it runs meanwhile.
    Compiling,
    /// Running as asked.
    Ready,
    /// Not running as asked. It is tried again when the model or what is bound to it changes.
    Failed(InferError),
}

impl fmt::Display for NetworkState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Loading => f.write_str("loading"),
            Self::Compiling => f.write_str("compiling"),
            Self::Ready => f.write_str("ready"),
            Self::Failed(error) => write!(f, "failed: {error}"),
        }
    }
}

/// Triggered on an entity whenever its [`NetworkState`] becomes `Ready` or `Failed`.
#[derive(EntityEvent, Clone, Debug)]
pub struct NetworkSettled {
    /// The entity with the network, the effect or the [`WarmUp`](crate::WarmUp).
    pub entity: Entity,
    /// Whether it is ready, or why not.
    pub result: Result<(), InferError>,
}

/// How much of the way from `Loading` to `Ready` an entity has come, from 0 to 1.
#[derive(Component, Clone, Copy, Debug, PartialEq, Deref)]
pub struct Progress(pub(crate) f32);

/// Add this beside a network or an effect, and it is kept filled with the GPU time of each
/// dispatch. Measuring slows the network a little, so remove it afterwards. It prints as a table.
#[derive(Component, Clone, Debug, Default, PartialEq, Deref)]
pub struct DispatchTimes(pub(crate) Vec<(String, Duration)>);

impl fmt::Display for DispatchTimes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.iter().try_for_each(|(label, time)| {
            writeln!(f, "{:9.3} ms  {label}", time.as_secs_f64() * 1e3)
        })
    }
}

/// Describes the program that an entity runs. It changes only when the program is replaced.
#[derive(Component, Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RunningProgram {
    /// The precision that it runs in.
    pub precision: Precision,
    /// Why it has that precision.
    pub precision_reason: PrecisionReason,
    /// The size of the first picture that the model sees, if it sees one.
    pub input_size: Option<UVec2>,
    /// The size of the first picture that the model makes, if it makes one.
    pub output_size: Option<UVec2>,
    /// The GPU memory of its tensors and weights. Programs of one model share the weights.
    pub bytes: u64,
    /// How many programs this entity has had, this one included.
    pub builds: u32,
}

/// The GPU time of a recent frame in which the network ran. Absent while nothing runs, and where
/// the device has no timestamp queries.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct GpuTime {
    /// The network with the conversions from and to textures.
    pub total: Duration,
    /// The network alone.
    pub network: Duration,
}
