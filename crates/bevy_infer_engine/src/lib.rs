//! Compiles neural networks to wgpu compute dispatches.
//!
//! ```text
//! .onnx -> Model -(input shapes)-> Graph -> optimized Graph -(tier, precision)-> Program
//! ```
//!
//! A [`Model`] is read from a file or made in Rust. Given the types of its inputs, it is lowered to a
//! [`Graph`], which runs as a [`cpu::Program`] or is compiled for a device by [`gpu`].
//!
//! ```
//! use bevy_infer_engine::{Argument, DType, Model, Signature, Tensor, cpu};
//!
//! // Or `Model::from_file("model.onnx")?`.
//! let vector = |name| vec![Signature::new(name, DType::F32, &[None])];
//! let model = Model::from_fn(vector("x"), vector("y"), |call, x| Ok(vec![call.relu(x[0])?]))?;
//!
//! let x = Tensor::new([2], vec![-1.0_f32, 2.0])?;
//! let graph = model.lower(&[Argument::Type(x.ty().clone())], None)?;
//! let outputs = cpu::Program::new(&graph)?.run(&[x])?;
//! assert_eq!(outputs[0].to_vec::<f32>(), [0.0, 2.0]);
//! # Ok::<(), bevy_infer_engine::Error>(())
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
