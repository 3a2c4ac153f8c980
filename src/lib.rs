//! Runs ONNX networks inside a Bevy frame.
