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
pub use random_graphs::random_graph;
pub use support::{BASELINE, Case, Expected, FULL, configurations, labels, seeds};
