//! Exact products of 8-bit integers, computed in floats, which have the fast kernels.

use super::add_optional;
use crate::{DType, Result, Value, onnx::Call};

/// `f32` holds every whole number up to this.
const EXACT_SUM: f32 = 16_777_216.0;
/// The furthest that a byte lies from its zero point.
const FURTHEST: f32 = 255.0;

/// How the terms of each sum are laid out.
pub(super) struct Terms {
    /// The axis of each operand that is summed over, unless the sums cannot be cut along one.
    pub axes: Option<[usize; 2]>,
    /// How many terms a sum has.
    pub count: usize,
}

/// `product` of two `f32` operands that hold centred bytes, as `i32`. Sums are cut into parts so
/// short that none rounds.
pub(super) fn exactly(
    c: &Call,
    operands: [Value; 2],
    terms: Terms,
    product: fn(&Call) -> Result<Value>,
) -> Result<Value> {
    let multiply = |[a, b]: [Result<Value>; 2]| {
        c.cast(product(&c.with_inputs([Some(a?), Some(b?)]))?, DType::I32)
    };
    let weights = c.as_constant(operands[1]);
    let weights = weights.as_ref().and_then(|weights| weights.as_slice::<f32>());
    let largest = weights.map_or(FURTHEST, |all| all.iter().fold(1.0, |most, w| w.abs().max(most)));
    let most_terms = (EXACT_SUM / (FURTHEST * largest)) as usize;
    if terms.count <= most_terms {
        return multiply(operands.map(Ok));
    }
    let extent = terms.axes.map_or(Ok(1), |axes| c.extent(operands[1], axes[1]))?;
    let most_len = most_terms / (terms.count / extent);
    let cuttable = |axes: &[usize; 2]| most_len > 0 && c.extent(operands[0], axes[0]) == Ok(extent);
    let Some(axes) = terms.axes.filter(cuttable) else {
        return multiply(operands.map(|operand| c.cast(operand, DType::I32)));
    };
    // Equal parts share a shader, and parts of whole quads load quickly.
    let len = extent.div_ceil(extent.div_ceil(most_len)).next_multiple_of(4).min(most_len);
    let mut total = None;
    for start in (0..extent).step_by(len) {
        c.check_trips(extent / len)?;
        let part = |i: usize| c.slice(operands[i], axes[i], start, len.min(extent - start), 1);
        total = Some(add_optional(c, multiply([0, 1].map(part))?, total)?);
    }
    Ok(total.expect("a sum that is too long has terms"))
}
