//! Builder methods that resample along axes, through tables of indices and weights.

use super::{Builder, DType, Tensor, TensorType, Value};
use crate::{Result, error::ensure};

/// Up to this many taps are summed one by one, which fuses; more become a reduction.
const UNROLLED_TAPS: usize = 8;

/// How values between elements are found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interpolation {
    /// The nearest element.
    Nearest,
    /// A line through the two nearest.
    Linear,
    /// A cubic through the four nearest, with this coefficient: commonly -0.75 or -0.5.
    Cubic(f64),
}

impl Interpolation {
    fn radius(self) -> f64 {
        match self {
            Self::Nearest => 0.5,
            Self::Linear => 1.0,
            Self::Cubic(_) => 2.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let d = distance.abs();
        match self {
            _ if d > self.radius() => 0.0,
            Self::Nearest => 1.0,
            Self::Linear => 1.0 - d,
            Self::Cubic(a) if d <= 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            Self::Cubic(a) => a * (((d - 5.0) * d + 8.0) * d - 4.0),
        }
    }
}

/// An interpolation and its treatment of scale and edges.
#[derive(Clone, Copy)]
pub(crate) struct Filter {
    pub interpolation: Interpolation,
    /// At least 1. Widening the filter by the factor of a reduction avoids aliasing.
    pub stretch: f64,
    /// Whether taps beyond the edge are dropped, rather than repeating the edge.
    pub drops_outside: bool,
}

impl Builder {
    /// Stretches `x` to `shape`, taking elements as the centres of cells. Edges repeat.
    pub fn resize(
        &self,
        mut x: Value,
        shape: &[usize],
        interpolation: Interpolation,
    ) -> Result<Value> {
        let source = self.ty(x);
        ensure!(source.rank() == shape.len(), "{source} cannot be resized to {shape:?}");
        TensorType::new(source.dtype, shape).check_size()?;
        let filter = Filter { interpolation, stretch: 1.0, drops_outside: false };
        for (axis, (&from, &to)) in source.shape.iter().zip(shape).enumerate() {
            let position = |i| (i as f64 + 0.5) * from as f64 / to as f64 - 0.5;
            x = self.resample(x, axis, &(0..to).map(position).collect::<Vec<_>>(), filter)?;
        }
        Ok(x)
    }

    /// Interpolates `x` at `positions` along `axis`, where element `i` lies at `i`.
    pub(crate) fn resample(
        &self,
        x: Value,
        axis: usize,
        positions: &[f64],
        filter: Filter,
    ) -> Result<Value> {
        let (ty, extent) = (self.ty(x), self.extent(x, axis)?);
        let last = extent.max(1) as f64 - 1.0;
        let whole = filter.stretch == 1.0 && positions.iter().all(|at| at.fract() == 0.0);
        if whole || filter.interpolation == Interpolation::Nearest || positions.is_empty() {
            let nearest = |at: &f64| (at + 0.5).floor().clamp(0.0, last) as usize;
            return self.pick(x, axis, &positions.iter().map(nearest).collect::<Vec<_>>());
        }
        ensure!(ty.dtype.is_float(), "only floats can be interpolated, not {}", ty.dtype);

        let reach = (filter.interpolation.radius() * filter.stretch).ceil();
        let taps = 2 * reach as usize;
        let (mut indices, mut weights) = (Vec::new(), Vec::new());
        for &position in positions {
            let first = weights.len();
            for tap in 0..taps {
                let at = position.floor() - reach + 1.0 + tap as f64;
                let dropped = filter.drops_outside && !(0.0..=last).contains(&at);
                let weight = filter.interpolation.weight((at - position) / filter.stretch);
                indices.push(at.clamp(0.0, last) as i32);
                weights.push(if dropped { 0.0 } else { weight });
            }
            let total: f64 = weights[first..].iter().sum();
            if total != 0.0 {
                weights[first..].iter_mut().for_each(|weight| *weight /= total);
            }
        }
        let table = [positions.len(), taps];
        let indices = self.constant(Tensor::new(table, indices)?);
        let weights = self.constant(Tensor::new(table, weights)?.cast(ty.dtype));
        self.weighted_taps(x, axis, indices, weights)
    }

    /// Sums over the second axis of the tables `indices` and `weights`.
    fn weighted_taps(
        &self,
        x: Value,
        axis: usize,
        indices: Value,
        weights: Value,
    ) -> Result<Value> {
        let (rank, table) = (self.rank(x), self.shape(weights));
        if table[1] > UNROLLED_TAPS {
            let weights = self.reshape(weights, &[table, vec![1; rank - axis - 1]].concat())?;
            let terms = self.mul(self.take(x, indices, axis)?, weights)?;
            return self.squeeze(self.sum(terms, &[axis + 1])?, &[axis + 1]);
        }
        let term = |tap| {
            let weight = self.along(self.index(weights, 1, tap)?, axis, rank)?;
            self.mul(self.take(x, self.index(indices, 1, tap)?, axis)?, weight)
        };
        (1..table[1]).try_fold(term(0)?, |total, tap| self.add(total, term(tap)?))
    }

    /// The slices at known `indices` of `axis`: a view where they follow a pattern.
    pub(crate) fn pick(&self, x: Value, axis: usize, indices: &[usize]) -> Result<Value> {
        let (extent, len) = (self.extent(x, axis)?, indices.len());
        let start = indices.first().copied().unwrap_or(0);
        let step = indices.get(1).map_or(1, |&second| second as isize - start as isize);
        let factor = len.checked_div(extent).filter(|&factor| factor > 1 && factor * extent == len);
        if let Some(factor) = factor
            && indices.iter().enumerate().all(|(i, &index)| index == i / factor)
        {
            let mut factors = vec![1; self.rank(x)];
            factors[axis] = factor;
            return self.repeat(x, &factors);
        }
        if indices.windows(2).all(|pair| pair[1] as isize - pair[0] as isize == step) {
            return self.slice(x, axis, start, len, step);
        }
        let table = Tensor::new([len], indices.iter().map(|&index| index as u32).collect())?;
        self.take(x, self.constant(table.cast(DType::I32)), axis)
    }
}
