//! The plugin, run headless on a real adapter and judged by the pixels and tensors that come out.

mod agents;
mod alone;
mod bindings;
mod cadence;
mod camera;
#[path = "../../examples/common/mod.rs"]
#[expect(dead_code, reason = "the examples use the rest")]
mod common;
mod devices;
mod dump;
mod effects;
mod framing;
mod game;
mod grading;
mod inference;
mod lifetimes;
mod loading;
mod models;
mod operators;
mod pictures;
mod precision;
#[cfg(target_os = "linux")]
mod process_memory;
mod scene;
mod smoothing;
mod steadiness;
mod targets;
mod textures;
mod untrusted;
mod warm_up;
