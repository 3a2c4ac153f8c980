//! The engine's tests, in one binary so that it links once.

mod builder;
mod cpu;
mod gpu;
mod onnx;
