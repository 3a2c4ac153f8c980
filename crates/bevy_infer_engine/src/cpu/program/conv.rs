//! Convolutions of `f32` with channels last, as products whose rows are read where they lie.

use std::sync::Arc;

use super::{
    chain::Chain,
    matrix::{Left, PackedWeights, Product, Right, packed},
    memory::Kernel,
};
use crate::{
    DType, Graph, Value,
    cpu::walk::{Layout, list_rows},
    graph::{Conv, strides},
};

/// Whether a convolution of these operands has a kernel here. Others are left to the evaluator.
pub(super) fn is_direct(graph: &Graph, operands: &[Value]) -> bool {
    let is_f32 = graph.constant(operands[1]).is_some_and(|weights| weights.dtype() == DType::F32);
    is_f32 && graph.constant(operands[0]).is_none()
}

/// `value` is as [`arrange`](super::arrange::arrange) leaves it.
pub(super) fn conv(
    graph: &Graph,
    value: Value,
    conv: &Conv,
    chain: Chain,
    cache: &mut PackedWeights,
) -> Kernel {
    let node = graph.node(value);
    let weights = graph.constant(node.operands[1]).expect("the convolution is direct");
    let (&[outputs, depth, ref window @ ..], rank) = (weights.shape(), node.ty.rank()) else {
        unreachable!("weights have two axes of channels");
    };
    let steps = strides(&graph.ty(node.operands[0]).shape);
    let spatial = || conv.axes.iter().zip(&steps[1..]);
    let moves = [steps[0]].into_iter().chain(spatial().map(|(axis, step)| axis.stride * step));
    let starts = positions(&node.ty.shape[..rank - 1], moves);
    let taps = positions(window, spatial().map(|(axis, step)| axis.dilation * step));

    let (values, count): (&[f32], _) = (bytemuck::cast_slice(weights.bytes()), taps.len());
    if depth == 1 && conv.groups == outputs {
        let panels = packed(count, outputs, |tap, channel| values[channel * count + tap]);
        let left = Left { starts, pieces: taps, piece_len: 1 };
        return Product { left, right: Right::Depthwise(panels), columns: outputs }.kernel(chain);
    }
    let each = outputs / conv.groups;
    let pack = || -> Arc<[_]> {
        let group = |values: &[f32]| {
            packed(count * depth, each, |k, column| {
                values[(column * depth + k % depth) * count + k / depth]
            })
        };
        values.chunks(each * depth * count).flat_map(group).collect()
    };
    let panels = cache.entry((weights.clone(), conv.groups)).or_insert_with(pack).clone();
    // Neighbouring taps of an ungrouped convolution read one stretch of memory.
    let are_joined = conv.groups == 1 && conv.axes[rank - 3].dilation == 1;
    let joined = if are_joined { window[rank - 3] } else { 1 };
    let pieces = taps.into_iter().step_by(joined).collect();
    let left = Left { starts, pieces, piece_len: depth * joined };
    Product { left, right: Right::Constant { panels, groups: conv.groups }, columns: outputs }
        .kernel(chain)
}

/// Where each element of `shape` lies, given the step along each axis.
pub(super) fn positions(shape: &[usize], steps: impl Iterator<Item = usize>) -> Vec<u32> {
    let layout =
        Layout { shape: shape.into(), start: 0, steps: steps.map(|s| s as isize).collect() };
    let rows = list_rows(shape, [&layout]).into_iter();
    rows.flat_map(|[row]| (0..row.len).map(move |i| row.at(i) as u32)).collect()
}
