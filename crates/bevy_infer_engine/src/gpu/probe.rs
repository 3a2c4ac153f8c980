//! Finds out whether a graph can be trusted in half precision.

use super::{Gpu, Options, Precision};
use crate::{Error, Graph, Result, Tensor};

/// A model of a fixed size is probed at that size, on the queue that an app's frames use.
const WORKGROUPS_AT_ONCE: u32 = 1024;

/// How half precision compared with full.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HalfProbe {
    /// On the worst frame, the share of output values that were within the tolerance.
    pub within: f32,
    /// Whether an f16 overflowed. If so, `within` is 0.
    pub overflowed: bool,
}

/// Runs `graph` in both precisions on each frame, a set of inputs. Blocks.
pub fn probe_half(
    gpu: &Gpu,
    graph: &Graph,
    frames: &[Vec<Tensor>],
    tolerance: f32,
) -> Result<HalfProbe> {
    let run = |precision| {
        let program = gpu.compile(graph, &Options { precision, ..Options::default() })?;
        frames
            .iter()
            .map(|inputs| program.run_in_parts(inputs, WORKGROUPS_AT_ONCE))
            .collect::<Result<Vec<_>>>()
    };
    // Most of the time goes on compiling, which the two can do side by side.
    let (half, full) = std::thread::scope(|scope| {
        let full = scope.spawn(|| run(Precision::Full));
        (run(Precision::Half), full.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let half = match half {
        Err(Error::Overflow) => return Ok(HalfProbe { within: 0.0, overflowed: true }),
        half => half?,
    };
    let share = |(half, full): (&Vec<Tensor>, &Vec<Tensor>)| {
        let [half, full] = [half, full]
            .map(|outputs| outputs.iter().flat_map(Tensor::to_vec::<f32>).collect::<Vec<_>>());
        let close = half.iter().zip(&full).filter(|&(a, b)| (a - b).abs() <= tolerance);
        close.count() as f32 / full.len().max(1) as f32
    };
    let within = half.iter().zip(&full?).map(share).fold(1.0, f32::min);
    Ok(HalfProbe { within, overflowed: false })
}
