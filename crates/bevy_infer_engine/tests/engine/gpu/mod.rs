//! The GPU executor against the CPU evaluator.

mod arithmetic;
mod custom;
mod doubles;
mod fusion;
mod limits;
mod long_lines;
mod products;
mod programs;
mod random_graphs;
mod support;

pub use limits::gpu_with_bindings_of;
pub use products::{random_convolution, random_matrix_product};
pub use random_graphs::{random_graph, random_steps};
pub use support::{BASELINE, BEST, Case, Expected, FULL, HALF, configurations, labels, seeds};
