//! Runs graphs on a wgpu device: a [`Gpu`] compiles a graph to a [`Program`].

// Each stage imports only those before it: schedule, shader, kernels, plan, and then the files
// here, which alone touch the device.

mod cache;
mod device;
mod download;
mod dump;
mod kernels;
mod options;
mod plan;
mod planned;
mod probe;
mod profile;
mod program;
mod readback;
mod schedule;
mod shader;
mod target;
mod words;

pub use device::Gpu;
pub use download::Download;
pub use options::{Kernels, Options, Precision, Tier};
pub use planned::{MissingKernel, Planned};
pub use probe::{HalfProbe, probe_half};
pub use program::Program;
pub use readback::Readback;
pub use words::byte_size;
