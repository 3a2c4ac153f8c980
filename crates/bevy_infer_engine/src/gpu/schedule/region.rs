//! Which part of its operands a part of a value needs.

use std::ops::RangeInclusive;

use super::{lanes::matching_runs, storage::Walk};
use crate::{
    Graph, Value,
    graph::{Op, PadMode},
};

/// A box of coordinates: the first and the last along each axis.
pub type Region = Vec<(usize, usize)>;

pub fn whole(shape: &[usize]) -> Region {
    shape.iter().map(|extent| (0, extent - 1)).collect()
}

/// The smallest box that holds the row-major positions `first..=last` of `extents`.
pub fn around(extents: &[usize], mut first: usize, mut last: usize) -> Region {
    let mut region = whole(extents);
    let mut stride: usize = extents.iter().product();
    last = last.min(stride - 1);
    first = first.min(last);
    for (span, extent) in region.iter_mut().zip(extents) {
        stride /= extent;
        *span = (first / stride, last / stride);
        if span.0 != span.1 {
            break;
        }
        (first, last) = (first % stride, last % stride);
    }
    region
}

/// The row-major positions of a box's first and last corners.
fn corners(extents: &[usize], spans: impl Iterator<Item = (usize, usize)>) -> (usize, usize) {
    let flatten = |(first, last), (span, extent): ((usize, usize), &usize)| {
        (first * extent + span.0, last * extent + span.1)
    };
    spans.zip(extents).fold((0, 0), flatten)
}

impl Walk {
    /// The box that the steps `first..=last` visit.
    pub fn region(&self, first: usize, last: usize) -> Region {
        let mut region = whole(&self.shape);
        for (&(axis, _), span) in self.axes.iter().zip(around(&self.extents(), first, last)) {
            let quads = (span.0 * 4, (span.1 * 4 + 3).min(self.shape[axis] - 1));
            region[axis] = if self.lane == Some(axis) { quads } else { span };
        }
        region
    }

    /// The steps that cover `region`.
    pub fn steps(&self, region: &Region) -> RangeInclusive<usize> {
        let spans = self.axes.iter().map(|&(axis, _)| match region[axis] {
            (first, last) if self.lane == Some(axis) => (first / 4, last / 4),
            span => span,
        });
        let (first, last) = corners(&self.extents(), spans);
        first..=last
    }
}

/// The span of an axis of `extent` that `region` of a gather reads, if its indices are constant,
/// as those of a resize are.
fn gathered(graph: &Graph, value: Value, region: &Region, extent: usize) -> Option<(usize, usize)> {
    let indices = graph.constant(graph.node(value).operands[1])?;
    let (first, last) = corners(indices.shape(), of_operand(graph, value, 1, region).into_iter());
    let positions = indices.as_slice::<i32>()?[first..=last].iter().map(|&index| {
        let from_start = if index < 0 { index + extent as i32 } else { index };
        from_start.clamp(0, extent as i32 - 1) as usize
    });
    Some((positions.clone().min()?, positions.max()?))
}

/// A box that holds all that `region` of `value` reads of its operand number `index`.
pub fn of_operand(graph: &Graph, value: Value, index: usize, region: &Region) -> Region {
    let node = graph.node(value);
    let shape = &graph.ty(node.operands[index]).shape;
    let clamp = |axis: usize, first: isize, last: isize| {
        let inside = |position: isize| position.clamp(0, shape[axis] as isize - 1) as usize;
        (inside(first), inside(last))
    };
    let shifted = |axis: usize, by: usize| {
        clamp(axis, region[axis].0 as isize - by as isize, region[axis].1 as isize - by as isize)
    };
    let all = |axis: usize| (0, shape[axis] - 1);
    let span = |axis: usize| match &node.op {
        Op::View(coordinates) => {
            let coordinate = &coordinates[axis];
            let (mut first, mut last) = (coordinate.start as isize, coordinate.start as isize);
            for &(along, step) in &coordinate.steps {
                let ends = [region[along].0, region[along].1].map(|end| end as isize * step);
                first += ends[0].min(ends[1]);
                last += ends[0].max(ends[1]);
            }
            clamp(axis, first / coordinate.divisor as isize, last / coordinate.divisor as isize)
        }
        Op::Pad { before, mode } => {
            let (first, last) = shifted(axis, before[axis]);
            let under = before[axis].saturating_sub(region[axis].0);
            let over = region[axis].1.saturating_sub(before[axis] + shape[axis] - 1);
            match mode {
                PadMode::Wrap if under + over > 0 => all(axis),
                PadMode::Reflect | PadMode::Symmetric => {
                    let first = first.min(all(axis).1.saturating_sub(over));
                    clamp(axis, first as isize, last.max(under) as isize)
                }
                _ => (first, last),
            }
        }
        Op::Concat { axis: joined } if axis == *joined => {
            shifted(axis, node.operands[..index].iter().map(|&v| graph.ty(v).shape[axis]).sum())
        }
        Op::Gather { axis: indexed } if axis == *indexed && index == 0 => {
            gathered(graph, value, region, shape[axis]).unwrap_or(all(axis))
        }
        Op::Scatter { axis: line, .. }
        | Op::Scan { axis: line, .. }
        | Op::ArgSort { axis: line, .. }
            if axis == *line =>
        {
            all(axis)
        }
        Op::Reduce { axes, .. } if axes.contains(&axis) => all(axis),
        Op::Wgsl(_) => all(axis),
        Op::Conv(_) if index == 1 || axis == 1 => all(axis),
        Op::Conv(conv) if axis > 1 => {
            let own = conv.axes[axis - 2];
            let window = (graph.ty(node.operands[1]).shape[axis] - 1) * own.dilation;
            let read = |position: usize| (position as isize - own.pad_before) / own.spread as isize;
            clamp(
                axis,
                read(region[axis].0 * own.stride),
                read(region[axis].1 * own.stride + window),
            )
        }
        Op::MatMul if axis + 1 + index == shape.len() => all(axis),
        _ => shifted(axis, 0),
    };
    if node.op != Op::Reshape {
        return (0..shape.len()).map(span).collect();
    }
    let mut result = whole(shape);
    for (own, theirs) in matching_runs(&node.ty.shape, shape) {
        let (first, last) = corners(&node.ty.shape[own.clone()], region[own].iter().copied());
        result[theirs.clone()].copy_from_slice(&around(&shape[theirs], first, last));
    }
    result
}
