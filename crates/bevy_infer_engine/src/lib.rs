//! Compiles neural networks to wgpu compute dispatches.
//!
//! ```text
//! .onnx -> Model -(input shapes)-> Graph -> optimized Graph -(tier, precision)-> Program
//! ```

pub mod cpu;
mod error;
#[cfg(feature = "gpu")]
pub mod gpu;
/// Without the `gpu` feature, only the settings, so that a server can read a game's files.
#[cfg(not(feature = "gpu"))]
pub mod gpu {
    mod options;
    pub use options::{Kernels, Options, Precision, Tier};
}
pub mod graph;
mod limits;
pub mod onnx;
#[cfg(feature = "gpu")]
mod optimize;

pub use error::{Error, Result};
pub use graph::{Builder, DType, Graph, Port, Tensor, TensorType, Value};
pub use limits::Limits;
pub use onnx::{Argument, Dim, Model, Signature};
