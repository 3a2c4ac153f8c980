//! What a game puts on its entities to have the renderer run a network, and what it is told back.

mod bindings;
mod cadence;
mod effect;
mod framing;
mod lut;
mod network;
mod precision;
mod status;
mod warm_up;

pub use bindings::{Bindings, CameraTexture, Input, Output};
pub use cadence::Cadence;
pub use effect::{EffectStage, NeuralEffect, Smoothing};
pub use framing::Framing;
pub use lut::{ColorGrade, Lut};
pub use network::{Bake, Baked, Network, Resolution, TensorToTexture, TextureToTensor};
pub use precision::PrecisionReason;
pub use status::{DispatchTimes, GpuTime, NetworkSettled, NetworkState, Progress, RunningProgram};
pub use warm_up::{CompileThreads, WarmUp};
