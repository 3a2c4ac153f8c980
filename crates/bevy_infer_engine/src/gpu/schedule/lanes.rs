//! Kernels work on *quads*: four neighbours along one axis, the *lane axis*. This follows a lane
//! axis through the primitives, and picks one for each tensor.

use std::ops::Range;

use crate::{
    Graph, Value,
    graph::{Op, PadMode},
};

/// The channel axis of a convolution's data and result.
pub const CHANNELS: usize = 1;

/// The axis of `value`'s data operands along which a quad of `value` along `axis` is also an
/// aligned quad, if there is one.
pub fn operand_lane(graph: &Graph, value: Value, axis: usize) -> Option<usize> {
    let node = graph.node(value);
    let source = &graph.ty(*node.operands.first()?).shape;
    let keeps = match &node.op {
        Op::Reshape => return reshaped_lane(&node.ty.shape, source, axis),
        Op::View(coordinates) => {
            let mut followers = coordinates
                .iter()
                .enumerate()
                .filter(|(_, coordinate)| coordinate.steps.iter().any(|&(along, _)| along == axis));
            let (lane, only) = followers.next().filter(|_| followers.next().is_none())?;
            let aligned = only.steps == [(axis, 1)] && only.start % 4 == 0 && only.divisor == 1;
            return aligned.then_some(lane);
        }
        Op::Pad { before, mode } => {
            let whole_quads = before[axis] % 4 == 0 && source[axis].is_multiple_of(4);
            source[axis] == node.ty.shape[axis] || (*mode == PadMode::Fill && whole_quads)
        }
        Op::Concat { axis: joined } => {
            let mut leading = node.operands.iter().rev().skip(1);
            *joined != axis || leading.all(|&part| graph.ty(part).shape[axis].is_multiple_of(4))
        }
        Op::Gather { axis: indexed } => {
            *indexed != axis && graph.ty(node.operands[1]).shape[axis] == 1
        }
        Op::Reduce { axes, .. } => !axes.contains(&axis),
        op => op.is_elementwise(),
    };
    keeps.then_some(axis)
}

fn reshaped_lane(shape: &[usize], source: &[usize], axis: usize) -> Option<usize> {
    let runs = matching_runs(shape, source);
    let (own, theirs) = runs.into_iter().find(|(own, _)| own.contains(&axis))?;
    let innermost = |shape: &[usize], run: Range<usize>| run.rev().find(|&axis| shape[axis] > 1);
    let lane = innermost(source, theirs).filter(|_| innermost(shape, own) == Some(axis))?;
    let whole_quads = shape[axis].is_multiple_of(4) && source[lane].is_multiple_of(4);
    (whole_quads || shape[axis] == source[lane]).then_some(lane)
}

/// Cuts two shapes of as many elements into the shortest runs of axes that hold the same elements.
pub fn matching_runs(a: &[usize], b: &[usize]) -> Vec<(Range<usize>, Range<usize>)> {
    let mut runs = Vec::new();
    let (mut i, mut j) = (0, 0);
    while i < a.len() && j < b.len() {
        let start = (i, j);
        let (mut left, mut right) = (a[i], b[j]);
        (i, j) = (i + 1, j + 1);
        while left != right {
            if left < right {
                (left, i) = (left * a[i], i + 1);
            } else {
                (right, j) = (right * b[j], j + 1);
            }
        }
        runs.push((start.0..i, start.1..j));
    }
    runs
}

/// For each value, the lane axis that suits a kernel that stores it: the one its consumers read
/// by, or else the one its operands are stored by. A single element has none.
pub fn choose(graph: &Graph) -> Vec<Option<usize>> {
    let product_lane = |value: Value| match graph.node(value).op {
        Op::Conv(_) => Some(CHANNELS),
        Op::MatMul => Some(graph.ty(value).rank() - 1),
        _ => None,
    };
    let is_long =
        |value: Value, axis: usize| graph.ty(value).shape.get(axis).is_some_and(|&n| n > 1);

    let mut wanted = vec![None; graph.values().len()];
    for value in graph.values().rev() {
        let through = || operand_lane(graph, value, wanted[value.0]?);
        if let Some(lane) = product_lane(value).or_else(through) {
            let operands = &graph.node(value).operands;
            let data = if product_lane(value).is_some() { &operands[..1] } else { operands };
            for &operand in data.iter().filter(|&&operand| is_long(operand, lane)) {
                wanted[operand.0] = Some(lane);
            }
        }
    }

    let mut settled: Vec<Option<usize>> = Vec::with_capacity(wanted.len());
    for value in graph.values() {
        let node = graph.node(value);
        let inherit = |operand: &Value| {
            let lane = settled[operand.0]?;
            (0..node.ty.rank()).find(|&axis| operand_lane(graph, value, axis) == Some(lane))
        };
        let inherited = || node.operands.iter().find_map(inherit);
        let lane = product_lane(value).or(wanted[value.0]).or_else(inherited);
        settled.push(lane.filter(|&axis| is_long(value, axis)));
    }
    let last_long = |value| (0..graph.ty(value).rank()).rfind(|&axis| is_long(value, axis));
    graph.values().map(|value| settled[value.0].or_else(|| last_long(value))).collect()
}
