//! Compiles neural networks to wgpu compute dispatches.
//!
//! ```text
//! .onnx -> Model -(input shapes)-> Graph -> optimized Graph -(tier, precision)-> Program
//! ```

pub mod cpu;
mod error;
pub mod gpu;
pub mod graph;
pub mod onnx;
mod optimize;

pub use error::{Error, Result};
pub use graph::{Builder, DType, Graph, Port, Tensor, TensorType, Value};
pub use onnx::{Argument, Dim, Limits, Model, Signature};
