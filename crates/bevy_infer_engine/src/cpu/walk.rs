//! Visits the elements of strided tensors in row-major order, a row at a time.

use crate::graph::{Coordinate, strides};

/// Where the elements of a tensor lie in a flat array.
#[derive(Clone)]
pub(super) struct Layout {
    pub shape: Vec<usize>,
    pub start: usize,
    pub steps: Vec<isize>,
}

impl Layout {
    /// A row-major tensor. Axes of extent 1 have no step, so the layout also broadcasts.
    pub fn dense(shape: &[usize]) -> Self {
        let step = |(stride, &extent)| if extent == 1 { 0 } else { stride as isize };
        let steps = strides(shape).into_iter().zip(shape).map(step).collect();
        Self { shape: shape.to_vec(), start: 0, steps }
    }

    /// A view of a row-major tensor, unless a coordinate divides.
    pub fn of_view(source: &[usize], shape: &[usize], coordinates: &[Coordinate]) -> Option<Self> {
        let mut layout = Self { shape: shape.to_vec(), start: 0, steps: vec![0; shape.len()] };
        for (coordinate, stride) in coordinates.iter().zip(strides(source)) {
            if coordinate.divisor != 1 {
                return None;
            }
            layout.start += coordinate.start * stride;
            for &(axis, step) in coordinate.steps.iter().filter(|(axis, _)| shape[*axis] > 1) {
                layout.steps[axis] += step * stride as isize;
            }
        }
        Some(layout)
    }

    /// The same layout, staying at the start of `axis`.
    pub fn without(mut self, axis: usize) -> Self {
        self.steps[axis] = 0;
        self
    }
}

/// Evenly spaced positions in a flat array.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub start: usize,
    pub step: isize,
    pub len: usize,
}

impl Row {
    pub fn dense(start: usize, len: usize) -> Self {
        Self { start, step: 1, len }
    }

    #[inline]
    pub fn at(self, index: usize) -> usize {
        self.start.wrapping_add_signed(self.step.wrapping_mul(index as isize))
    }
}

/// Walks `shape` in all layouts at once, in rows as long as they allow.
pub(super) fn for_each_row<const N: usize>(
    shape: &[usize],
    layouts: [&Layout; N],
    visit: &mut dyn FnMut([Row; N]),
) {
    let mut axes: Vec<(usize, [isize; N])> = Vec::new();
    for (axis, &extent) in shape.iter().enumerate().filter(|(_, extent)| **extent != 1) {
        let steps = layouts.map(|layout| layout.steps[axis]);
        match axes.last_mut() {
            Some(outer) if outer.1 == steps.map(|step| step * extent as isize) => {
                *outer = (outer.0 * extent, steps);
            }
            _ => axes.push((extent, steps)),
        }
    }
    let (len, inner) = axes.pop().unwrap_or((1, [0; N]));
    let extents: Vec<usize> = axes.iter().map(|axis| axis.0).collect();
    for_each_position(&extents, &mut |position| {
        visit(std::array::from_fn(|i| {
            let offset = position.iter().zip(&axes).map(|(&at, axis)| at as isize * axis.1[i]);
            Row { start: layouts[i].start.wrapping_add_signed(offset.sum()), step: inner[i], len }
        }));
    });
}

/// All that [`for_each_row`] visits. The rows are of one length.
pub(super) fn list_rows<const N: usize>(shape: &[usize], layouts: [&Layout; N]) -> Vec<[Row; N]> {
    let mut list = Vec::new();
    for_each_row(shape, layouts, &mut |rows| list.push(rows));
    list
}

/// Visits the coordinates of a shape that is not empty.
pub(super) fn for_each_position(shape: &[usize], visit: &mut dyn FnMut(&[usize])) {
    let mut position = vec![0; shape.len()];
    loop {
        visit(&position);
        let Some(axis) = (0..shape.len()).rfind(|&axis| position[axis] + 1 < shape[axis]) else {
            return;
        };
        position[axis] += 1;
        position[axis + 1..].fill(0);
    }
}
