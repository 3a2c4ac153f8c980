//! Matrix products, and convolutions as matrix products.

use std::ops::Range;

use super::{
    number::{Number, Product, narrow, widen},
    walk::{Layout, for_each_position, for_each_row},
};
use crate::{
    Result, Tensor, TensorType,
    graph::{Conv, strides},
};

/// Windows are unfolded about this many elements at a time, so that they stay in the cache.
const UNFOLDED_LEN: usize = 1 << 17;
/// Fewer windows at a time make a slow product, but are taken where these would fill memory.
const LEAST_WINDOWS: usize = 16;
const MOST_UNFOLDED_LEN: usize = 1 << 21;

/// Marks a tap that falls on padding. No tensor is this long.
const PADDING: u32 = u32::MAX;

pub(super) fn matmul<T: Number>(xs: &[Tensor], ty: &TensorType) -> Result<Tensor> {
    let (a, b) = (widen::<T>(&xs[0]), widen::<T>(&xs[1]));
    let batch_rank = ty.rank() - 2;
    let (m, n) = (ty.shape[batch_rank], ty.shape[batch_rank + 1]);
    let product = Product { m, k: xs[1].shape()[batch_rank], n, c_stride: n };
    let layouts = [xs[0].shape(), xs[1].shape(), &ty.shape].map(Layout::dense);
    let mut c = vec![T::default(); ty.len()];
    for_each_row(&ty.shape[..batch_rank], layouts.each_ref(), &mut |rows| {
        for i in 0..rows[0].len {
            T::multiply(product, &a[rows[0].at(i)..], &b[rows[1].at(i)..], &mut c[rows[2].at(i)..]);
        }
    });
    narrow(c, ty)
}

pub(super) fn conv<T: Number>(xs: &[Tensor], conv: &Conv, ty: &TensorType) -> Result<Tensor> {
    let (data, weights) = (widen::<T>(&xs[0]), widen::<T>(&xs[1]));
    let (input, kernel, output) = (&xs[0].shape()[2..], &xs[1].shape()[2..], &ty.shape[2..]);
    let [input_len, taps, output_len] =
        [input, kernel, output].map(|s| s.iter().product::<usize>());
    let channels = xs[1].shape()[1];
    let (m, k) = (ty.shape[1] / conv.groups, channels * taps);
    let chunk = (UNFOLDED_LEN / k).max(LEAST_WINDOWS).min(MOST_UNFOLDED_LEN / k).max(1);

    let mut result = vec![T::default(); ty.len()];
    let mut unfolded = Vec::new();
    for first in (0..output_len).step_by(chunk) {
        let n = chunk.min(output_len - first);
        let reads = tap_positions(conv, [input, kernel, output], first..first + n);
        // One part for each group of each batch item.
        for (part, planes) in data.chunks(channels * input_len).enumerate() {
            unfolded.clear();
            for plane in planes.chunks(input_len) {
                let read = |&at: &u32| plane.get(at as usize).copied().unwrap_or_default();
                unfolded.extend(reads.iter().map(read));
            }
            let weights = &weights[part % conv.groups * m * k..];
            let target = &mut result[part * m * output_len + first..];
            T::multiply(Product { m, k, n, c_stride: output_len }, weights, &unfolded, target);
        }
    }
    narrow(result, ty)
}

/// For each tap, then each of `outputs`, the position in an input plane that is read.
fn tap_positions(
    conv: &Conv,
    [input, kernel, output]: [&[usize]; 3],
    outputs: Range<usize>,
) -> Vec<u32> {
    let (input_strides, output_strides) = (strides(input), strides(output));
    let window_starts = |i: usize| -> Vec<isize> {
        let start = |at| (at / output_strides[i] % output[i] * conv.axes[i].stride) as isize;
        outputs.clone().map(|at| start(at) - conv.axes[i].pad_before).collect()
    };
    let window_starts: Vec<_> = (0..input.len()).map(window_starts).collect();

    let mut positions = Vec::new();
    for_each_position(kernel, &mut |tap| {
        let first = positions.len();
        positions.resize(first + outputs.len(), 0u32);
        for (i, axis) in conv.axes.iter().enumerate() {
            let (reach, spread) = ((tap[i] * axis.dilation) as isize, axis.spread as isize);
            for (position, start) in positions[first..].iter_mut().zip(&window_starts[i]) {
                let at = match start + reach {
                    at if spread == 1 => at,
                    at if at % spread == 0 => at / spread,
                    _ => -1,
                };
                *position = match (0..input[i] as isize).contains(&at) {
                    true => position.saturating_add((at as usize * input_strides[i]) as u32),
                    false => PADDING,
                };
            }
        }
    });
    positions
}
