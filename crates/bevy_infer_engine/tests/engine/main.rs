//! The engine's tests, in one binary so that it links once.

mod allocator;
mod builder;
mod cpu;
mod cpu_program;
mod gpu;
mod onnx;
