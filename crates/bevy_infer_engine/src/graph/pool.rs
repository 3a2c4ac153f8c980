//! Builder methods for sliding windows and pooling.

use super::{Builder, ConvAxis, Coordinate, Reduction, TensorType, Value};
use crate::{Result, error::ensure};

/// How a window slides along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// How many elements it holds.
    pub size: usize,
    /// Distance between windows.
    pub stride: usize,
    /// Distance between its elements.
    pub dilation: usize,
    /// Elements added before and after the data.
    pub padding: (usize, usize),
}

impl Window {
    /// A dense window over data with no padding.
    pub fn new(size: usize, stride: usize) -> Self {
        Self { size, stride, dilation: 1, padding: (0, 0) }
    }

    /// The distance from its first element to just past its last.
    pub(crate) fn span(&self) -> usize {
        self.size.saturating_sub(1) * self.dilation + 1
    }

    /// How many windows fit along `extent` elements.
    pub(crate) fn count(&self, extent: usize) -> Result<usize> {
        ConvAxis::from(*self).output_extent(extent, self.size)
    }
}

impl From<Window> for ConvAxis {
    fn from(Window { stride, dilation, padding, .. }: Window) -> Self {
        let [pad_before, pad_after] =
            [padding.0, padding.1].map(|n| n.min(TensorType::MAX_LEN) as isize);
        Self { stride, dilation, spread: 1, pad_before, pad_after }
    }
}

impl Builder {
    /// Slides `windows` along the last axes of `x`, padded with `fill`. Those axes then count
    /// windows, and as many new ones after them run through each window.
    pub fn windows(&self, x: Value, windows: &[Window], fill: f64) -> Result<Value> {
        let mut shape = self.shape(x);
        let rank = shape.len();
        ensure!(windows.len() <= rank, "{shape:?} has fewer than {} axes", windows.len());
        let mut padding = vec![(0, 0); rank];
        let mut coordinates: Vec<_> = (0..rank).map(Coordinate::along).collect();
        for (axis, window) in (rank - windows.len()..).zip(windows) {
            shape[axis] = window.count(shape[axis])?;
            padding[axis] = window.padding;
            coordinates[axis].steps =
                vec![(axis, window.stride as isize), (shape.len(), window.dilation as isize)];
            shape.push(window.size);
        }
        self.view(self.pad_with(x, &padding, fill)?, &shape, coordinates)
    }

    /// Reduces each of the [`windows`](Self::windows) of `x`.
    pub fn pool(&self, kind: Reduction, x: Value, windows: &[Window], fill: f64) -> Result<Value> {
        let axes: Vec<usize> = (self.rank(x)..).take(windows.len()).collect();
        self.squeeze(self.reduce(kind, self.windows(x, windows, fill)?, &axes)?, &axes)
    }

    /// The largest element of each window along the last axes.
    pub fn max_pool(&self, x: Value, windows: &[Window]) -> Result<Value> {
        self.pool(Reduction::Max, x, windows, f64::NEG_INFINITY)
    }

    /// The mean of each window along the last axes. Padding does not count.
    pub fn average_pool(&self, x: Value, windows: &[Window]) -> Result<Value> {
        if windows.iter().all(|window| window.padding == (0, 0)) {
            return self.pool(Reduction::Mean, x, windows, 0.0);
        }
        let sums = self.pool(Reduction::Sum, x, windows, 0.0)?;
        let ty = self.ty(x);
        let mut counts = self.scalar(ty.dtype, 1);
        for (axis, window) in (ty.rank() - windows.len()..).zip(windows) {
            let ones = self.full(&TensorType::new(ty.dtype, [ty.shape[axis]]), 1)?;
            let inside = self.pool(Reduction::Sum, ones, &[*window], 0.0)?;
            counts = self.mul(counts, self.along(inside, axis, ty.rank())?)?;
        }
        self.div(sums, counts)
    }
}
