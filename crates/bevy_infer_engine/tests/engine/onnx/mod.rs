//! Reading and lowering ONNX, where the standard's own cases (`scripts/conformance`) do not reach.

mod control;
mod files;
mod growth;
mod hostile;
mod limits;
mod mutation;
mod operators;
mod runtime_operators;
mod support;
