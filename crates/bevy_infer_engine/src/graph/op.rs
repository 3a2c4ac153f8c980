//! The primitives that every operator lowers to, and their meaning.
//!
//! Where operands *broadcast*, they have the rank of the result, and each extent is the result's
//! or 1. The CPU evaluator and the GPU kernels both implement exactly what is written here.

use std::sync::Arc;

use super::Tensor;

/// What a node computes from its operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The graph input of this index.
    Input(usize),
    /// A tensor known before the run.
    Constant(Tensor),
    /// The run's random seed as `u32[2]`, low word first.
    Seed,
    /// Each element is its own coordinate along `axis`.
    Iota {
        /// The axis that is counted.
        axis: usize,
    },
    /// A function of each element.
    Unary(Unary),
    /// A function of two broadcast operands of one type.
    Binary(Binary),
    /// Broadcast `[condition, if_true, if_false]`.
    Select,
    /// Converts to the node's type, as [`Element`](super::Element) describes.
    Cast,
    /// The same elements in row-major order, under the node's shape.
    Reshape,
    /// Reads the operand at computed coordinates, one for each of its axes. Slices, transposes,
    /// broadcasts, sliding windows and nearest upsampling are all views.
    View(Vec<Coordinate>),
    /// Places `[data]` inside the node's shape and fills the rest.
    Pad {
        /// Elements added at the start of each axis.
        before: Vec<usize>,
        /// What is added. [`PadMode::Fill`] takes a one-element second operand of the same rank.
        mode: PadMode,
    },
    /// Joins non-empty operands.
    Concat {
        /// The axis along which they are joined.
        axis: usize,
    },
    /// `[data, indices]`: reads `data` at the result's coordinates, with `axis` replaced by the
    /// index there. Both broadcast, `data` on the other axes. An index below zero counts from the
    /// end; one still outside is clamped.
    Gather {
        /// The axis of `data` that is indexed.
        axis: usize,
    },
    /// `[data, indices, updates]`: a copy of `data`, into which each update goes, in order, at its
    /// own coordinates with `axis` replaced by its index. `updates` has the extents of `data` on
    /// the other axes, and `indices` broadcasts to it. Indices are read as [`Op::Gather`] does.
    Scatter {
        /// The axis of `data` that is indexed.
        axis: usize,
        /// Joins the old value and the update; without it the update replaces.
        combine: Option<Binary>,
    },
    /// Reduces non-empty axes to extent 1.
    Reduce {
        /// What is computed.
        kind: Reduction,
        /// Ascending.
        axes: Vec<usize>,
    },
    /// The running result from the start of an axis up to and including each element.
    Scan {
        /// The axis that is walked.
        axis: usize,
        /// Joins the running result and the next element.
        combine: Binary,
    },
    /// The `i64` positions that sort an axis. Equal elements keep their order; NaN is the largest.
    ArgSort {
        /// The axis that is sorted.
        axis: usize,
        /// Whether the largest comes first.
        descending: bool,
    },
    /// Cross-correlates `[data, weights]`, shaped `[batch, in, spatial..]` and
    /// `[out, in / groups, kernel..]`, of a float type or `i32`.
    Conv(Conv),
    /// Multiplies `[.., m, k]` by `[.., k, n]`; the leading axes broadcast.
    MatMul,
    /// A user's WGSL function computes each element; see [`Builder::wgsl`](super::Builder::wgsl).
    Wgsl(Arc<str>),
}

impl Op {
    /// Whether each result depends only on the operands' elements at the same coordinates.
    pub fn is_elementwise(&self) -> bool {
        matches!(self, Self::Unary(_) | Self::Binary(_) | Self::Select | Self::Cast)
    }
}

/// Functions of one element, named as in C. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the usual mathematical functions")]
pub enum Unary {
    Neg,
    Abs,
    /// -1, 0 or 1.
    Sign,
    /// Logical on booleans, bitwise on integers.
    Not,
    Floor,
    Ceil,
    /// To the nearest whole number, halves to even.
    Round,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Sigmoid,
    /// Gives booleans.
    IsNan,
}

/// Functions of two elements. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the usual mathematical functions")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers round toward zero, and give 0 when divided by 0.
    Div,
    /// Has the sign of the dividend. Integers give 0 when divided by 0.
    Rem,
    /// As C's `pow`. An integer to a negative power is its reciprocal rounded toward zero.
    Pow,
    /// With a NaN, either operand.
    Min,
    /// With a NaN, either operand.
    Max,
    /// Logical on booleans, bitwise on integers, as are `Or` and `Xor`.
    And,
    Or,
    Xor,
    /// Unsigned only; a shift by the type's width or more gives 0.
    ShiftLeft,
    /// Unsigned only; a shift by the type's width or more gives 0.
    ShiftRight,
    Equal,
    Less,
    LessOrEqual,
}

impl Binary {
    /// Whether the result is a boolean, whatever the operands are.
    pub(super) fn is_comparison(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessOrEqual)
    }
}

/// One coordinate of a view's operand: `(start + Σ step × result[axis]) / divisor`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Coordinate {
    /// The sum at the result's origin.
    pub start: usize,
    /// Pairs of an axis of the result and the step along it.
    pub steps: Vec<(usize, isize)>,
    /// At least 1; the quotient is rounded down.
    pub divisor: usize,
}

impl Coordinate {
    /// Follows one axis of the result.
    pub fn along(axis: usize) -> Self {
        Self::strided(axis, 0, 1)
    }

    /// Follows one axis of the result from `start`, by `step`.
    pub fn strided(axis: usize, start: usize, step: isize) -> Self {
        Self { start, steps: vec![(axis, step)], divisor: 1 }
    }

    /// Stays at one position.
    pub fn fixed(start: usize) -> Self {
        Self { start, steps: Vec::new(), divisor: 1 }
    }

    /// The axis of the result that this coordinate equals, if there is one.
    pub(super) fn as_axis(&self) -> Option<usize> {
        match self.steps[..] {
            [(axis, 1)] if self.start == 0 && self.divisor == 1 => Some(axis),
            _ => None,
        }
    }
}

/// What padding holds, shown for `abc`. Padding wider than the data repeats the pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PadMode {
    /// One value.
    Fill,
    /// `aa|abc|cc`
    Edge,
    /// `cb|abc|ba`
    Reflect,
    /// `ba|abc|cb`
    Symmetric,
    /// `bc|abc|ab`
    Wrap,
}

/// What [`Op::Reduce`] computes. Floats narrower than `f32` are summed in `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// The smallest; on booleans, whether all are true.
    Min,
    /// The largest; on booleans, whether any is true.
    Max,
    /// The mean, of floats.
    Mean,
    /// The mean squared distance from the mean, of floats.
    Variance,
    /// The sum of `exp(x - max(x))`, of floats: the denominator of a softmax.
    SumExp,
    /// The `i64` row-major position, among the reduced axes, of the first smallest.
    ArgMin,
    /// The `i64` row-major position, among the reduced axes, of the first largest.
    ArgMax,
}

/// The geometry of [`Op::Conv`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    /// One for each spatial axis.
    pub axes: Vec<ConvAxis>,
    /// How many independent parts the channels form.
    pub groups: usize,
}

impl Conv {
    /// Tuned kernels hold a weight for every pair of phases, so they take spreads whose product is
    /// at most this.
    #[cfg(feature = "gpu")]
    pub(crate) const MOST_PHASES: usize = 1024;
}

/// One spatial axis of a convolution: `out[o] = Σ w[k] × spread[o × stride + k × dilation - pad_before]`,
/// where `spread[i × spread] = data[i]` and all else is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConvAxis {
    /// Distance between outputs.
    pub stride: usize,
    /// Distance between taps.
    pub dilation: usize,
    /// Distance between inputs; above 1 it makes a transposed convolution.
    pub spread: usize,
    /// Zeros added at the start; below zero, positions removed.
    pub pad_before: isize,
    /// Zeros added at the end; below zero, positions removed.
    pub pad_after: isize,
}

impl Default for ConvAxis {
    fn default() -> Self {
        Self { stride: 1, dilation: 1, spread: 1, pad_before: 0, pad_after: 0 }
    }
}
