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

pub use support::{BASELINE, seeds};
