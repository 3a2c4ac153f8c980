//! Turns nearest upsampling followed by a convolution into a transposed convolution of the small
//! image. Taps that read the same pixel are added beforehand, which leaves 4/9 of the work of a
//! 3x3 kernel after 2x upsampling.

use super::rewrite;
use crate::{
    Builder, Graph, Result, Value,
    graph::{Conv, ConvAxis, Node, Op, PadMode},
};

pub(super) fn fold(graph: &Graph) -> Result<Graph> {
    let mut room = graph.limits().folded_bytes;
    rewrite(graph, |b, node| fold_one(b, node, &mut room))
}

/// `room` is the bytes that summing weights may still take.
fn fold_one(b: &Builder, node: &Node, room: &mut u64) -> Result<Option<Value>> {
    let (Op::Conv(conv), &[data, weights]) = (&node.op, &node.operands[..]) else {
        return Ok(None);
    };
    let is_plain = |axis: &ConvAxis| (axis.stride, axis.dilation, axis.spread) == (1, 1, 1);
    if conv.groups != 1 || !conv.axes.iter().all(is_plain) || b.as_constant(weights).is_none() {
        return Ok(None);
    }
    let (upsampled, border) = strip_border(b, data);
    let Some((small, factors)) = strip_upsampling(b, upsampled) else { return Ok(None) };
    if factors.iter().product::<usize>() > Conv::MOST_PHASES {
        return Ok(None);
    }

    let mut small_border = vec![(0, 0); factors.len()];
    let mut axes = Vec::new();
    let mut summed = weights;
    for (axis, own) in (2..).zip(&conv.axes) {
        let (factor, (before, after)) = (factors[axis], border.amounts[axis]);
        // Within a repeated edge pixel, a mirror shows only that pixel. Past it, or with zeros
        // beyond a border that is no whole pixel of the small image, the forms differ.
        let whole = before.div_ceil(factor) * factor;
        let has_zeros = own.pad_before > 0 || own.pad_after > 0;
        if before.max(after) > 0 && (has_zeros || before.max(after) > border.depth(factor)) {
            return Ok(None);
        }
        small_border[axis] = (before.div_ceil(factor), after.div_ceil(factor));
        let spare_after = small_border[axis].1 * factor - after;
        axes.push(ConvAxis {
            spread: factor,
            pad_before: own.pad_before + (factor - 1) as isize - (whole - before) as isize,
            pad_after: own.pad_after + (factor - 1) as isize - spare_after as isize,
            ..*own
        });
        let Some(wider) = sum_shifted(b, summed, axis, factor, room)? else { return Ok(None) };
        summed = wider;
    }
    let small = b.pad(small, &small_border, PadMode::Edge)?;
    b.conv(small, summed, Conv { axes, groups: 1 }).map(Some)
}

struct Border {
    amounts: Vec<(usize, usize)>,
    mode: PadMode,
}

impl Border {
    /// How far the border equals the edge pixel, when that pixel stands `factor` times.
    fn depth(&self, factor: usize) -> usize {
        match self.mode {
            PadMode::Edge => usize::MAX,
            PadMode::Symmetric => factor,
            PadMode::Reflect => factor - 1,
            PadMode::Fill | PadMode::Wrap => 0,
        }
    }
}

/// What lies under any padding of the spatial axes, and that padding.
fn strip_border(b: &Builder, data: Value) -> (Value, Border) {
    let node = b.node(data);
    if let Op::Pad { before, mode } = &node.op {
        let inner = b.shape(node.operands[0]);
        let amount = |axis: usize| (before[axis], node.ty.shape[axis] - before[axis] - inner[axis]);
        let amounts: Vec<_> = (0..inner.len()).map(amount).collect();
        if amounts[..2] == [(0, 0); 2] {
            return (node.operands[0], Border { amounts, mode: *mode });
        }
    }
    (data, Border { amounts: vec![(0, 0); node.ty.rank()], mode: PadMode::Edge })
}

/// The small image and the factor of each axis, if `data` repeats pixels by whole factors.
pub(super) fn strip_upsampling(b: &Builder, mut data: Value) -> Option<(Value, Vec<usize>)> {
    let mut factors = vec![1; b.rank(data)];
    loop {
        let node = b.node(data);
        let Op::View(coordinates) = &node.op else { break };
        let own: Vec<usize> = coordinates.iter().map(|coordinate| coordinate.divisor).collect();
        if b.repeat(node.operands[0], &own) != Ok(data) {
            break;
        }
        factors.iter_mut().zip(own).for_each(|(factor, own)| *factor *= own);
        data = node.operands[0];
    }
    (factors[..2] == [1, 1] && factors.iter().any(|&factor| factor > 1)).then_some((data, factors))
}

/// The sum of `count` copies of the kernel, each one tap further along `axis`. Gives none if that
/// takes more than `room`, or grows too much to be a constant, which the tiled kernel needs.
fn sum_shifted(
    b: &Builder,
    weights: Value,
    axis: usize,
    count: usize,
    room: &mut u64,
) -> Result<Option<Value>> {
    let (ty, more) = (b.ty(weights), count as u64 - 1);
    let each = ty.bytes() + ty.bytes() / ty.shape[axis] as u64 * more;
    // The builder keeps each copy and each partial sum.
    let Some(left) = room.checked_sub(2 * more * each) else { return Ok(None) };
    let shifted = |by: usize| {
        let mut amounts = vec![(0, 0); b.rank(weights)];
        amounts[axis] = (by, count - 1 - by);
        b.pad(weights, &amounts, PadMode::Fill)
    };
    let first = shifted(0)?;
    if b.as_constant(first).is_none() {
        return Ok(None);
    }
    *room = left;
    (1..count).try_fold(first, |sum, by| b.add(sum, shifted(by)?)).map(Some)
}
