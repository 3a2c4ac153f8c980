//! The builder method that finds the largest or smallest few.

use super::{Builder, DType, Value};
use crate::{Result, error::ensure};

/// Lines up to this long are sorted whole.
const LEAST_BLOCK: usize = 512;

impl Builder {
    /// The `i64` positions of the first `k` elements along `axis` in sorted order, as
    /// [`arg_sort`](Self::arg_sort) would give them, but quick on long axes.
    pub fn top_k(&self, x: Value, axis: usize, k: usize, descending: bool) -> Result<Value> {
        let (ty, len) = (self.ty(x), self.extent(x, axis)?);
        ensure!(k <= len, "{ty} has no top {k} along axis {axis}");
        let block = k.saturating_mul(4).max(LEAST_BLOCK);
        if len <= block || ty.dtype == DType::Bool {
            return self.slice(self.arg_sort(x, axis, descending)?, axis, 0, k, 1);
        }

        // The best of each block go on to the next round. Padding sorts last, and loses ties.
        let fill = match descending {
            true => f64::NEG_INFINITY,
            false if ty.dtype.is_float() => f64::NAN,
            false => f64::INFINITY,
        };
        let last = ty.rank() - 1;
        let blocks = self.blocks(self.move_axis(x, axis, last)?, block, fill)?;
        let best = self.cast(self.top_k(blocks, last + 1, k, descending)?, DType::I32)?;
        let mut shape = self.shape(best);
        let starts = self.count_along(DType::I32, shape[last], last, last + 2)?;
        shape.pop();
        shape[last] *= k;
        let candidates = self.reshape(self.gather(blocks, best, last + 1)?, &shape)?;
        let positions = self.reshape(self.mul_add(starts, block as f64, best)?, &shape)?;
        let winners = self.gather(positions, self.top_k(candidates, last, k, descending)?, last)?;
        self.move_axis(self.cast(winners, DType::I64)?, last, axis)
    }

    /// Cuts the last axis into blocks of `len`, along a new last axis. `fill` completes the last.
    pub(crate) fn blocks(&self, x: Value, len: usize, fill: f64) -> Result<Value> {
        let mut shape = self.shape(x);
        let extent = shape.pop().unwrap_or(1);
        let mut padding = vec![(0, 0); shape.len()];
        padding.push((0, extent.next_multiple_of(len) - extent));
        shape.extend([extent.div_ceil(len), len]);
        self.reshape(self.pad_with(x, &padding, fill)?, &shape)
    }
}
