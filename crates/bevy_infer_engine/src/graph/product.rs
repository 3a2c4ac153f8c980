//! Builder methods for convolutions and matrix products.

use super::{Builder, Conv, ConvAxis, DType, Op, TensorType, Value, builder::broadcast_shapes};
use crate::{Result, error::ensure};

impl Builder {
    /// Cross-correlates `data` with `weights`; see [`Op::Conv`].
    pub fn conv(&self, data: Value, weights: Value, conv: Conv) -> Result<Value> {
        let (x, w) = (self.ty(data), self.ty(weights));
        self.check_same_dtype(data, weights)?;
        ensure!(x.dtype.is_float() || x.dtype == DType::I32, "cannot convolve {}", x.dtype);
        let rank = conv.axes.len() + 2;
        ensure!(
            rank > 2
                && (x.rank(), w.rank()) == (rank, rank)
                && conv.groups > 0
                && w.shape[0] % conv.groups == 0
                && w.shape[1].checked_mul(conv.groups) == Some(x.shape[1]),
            "cannot convolve {x} with {w} in {} groups over {} axes",
            conv.groups,
            conv.axes.len()
        );
        let mut shape = vec![x.shape[0], w.shape[0]];
        for (i, axis) in conv.axes.iter().enumerate() {
            shape.push(axis.output_extent(x.shape[i + 2], w.shape[i + 2])?);
        }
        self.push_product(Op::Conv(conv), [data, weights], TensorType::new(x.dtype, shape))
    }

    /// Multiplies matrices on the last two axes; the others broadcast.
    pub fn matmul(&self, a: Value, b: Value) -> Result<Value> {
        let (left, right) = (self.ty(a), self.ty(b));
        self.check_same_dtype(a, b)?;
        ensure!(
            left.rank().min(right.rank()) >= 2
                && left.dtype != DType::Bool
                && left.shape[left.rank() - 1] == right.shape[right.rank() - 2],
            "cannot multiply {left} by {right}"
        );
        let rank = left.rank().max(right.rank());
        let operands = [self.with_rank(a, rank)?, self.with_rank(b, rank)?];
        let [a, b] = operands.map(|operand| self.shape(operand));
        let mut shape = broadcast_shapes(&[&a[..rank - 2], &b[..rank - 2]])?;
        shape.extend([a[rank - 2], b[rank - 1]]);
        self.push_product(Op::MatMul, operands, TensorType::new(left.dtype, shape))
    }

    fn push_product(&self, op: Op, operands: [Value; 2], ty: TensorType) -> Result<Value> {
        if operands.iter().any(|&operand| self.ty(operand).is_empty()) {
            return self.full(&ty, 0);
        }
        self.push(op, &operands, ty)
    }
}

impl ConvAxis {
    /// How many outputs `extent` inputs give under `taps` weights.
    pub fn output_extent(&self, extent: usize, taps: usize) -> Result<usize> {
        let in_range = |n: usize| (1..=TensorType::MAX_LEN).contains(&n);
        ensure!(
            [self.stride, self.dilation, self.spread, taps].into_iter().all(in_range),
            "strides, dilations and kernel sizes must be positive"
        );
        let spread = (extent as i128 - 1) * self.spread as i128 + 1;
        let (before, after) = (self.pad_before as i128, self.pad_after as i128);
        let window = (taps as i128 - 1) * self.dilation as i128 + 1;
        ensure!(
            spread + before.abs() + after.abs() <= TensorType::MAX_LEN as i128,
            "padding of {before} and {after} is too large"
        );
        let padded = spread + before + after;
        ensure!(padded >= window, "a window of {window} does not fit in {padded} elements");
        Ok(((padded - window) / self.stride as i128 + 1) as usize)
    }
}
