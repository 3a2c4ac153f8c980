//! Chooses each node's kernel. Those here apply the evaluator's arithmetic to planned memory.

use super::{
    conv::conv,
    matrix::{Epilogue, PackedWeights, matmul},
    memory::{Kernel, kernel, narrow, produce},
    movement::{broadcast_rows, rearrange, select},
    vector::{self, Activation},
};
use crate::{
    DType, Graph, Result, Value,
    cpu::{
        axis::{Groups, lanes, scan_lane},
        evaluate_node,
        number::{Number, with_number},
        reduced_view,
        walk::{Layout, Row},
    },
    graph::{Binary, Node, Op, Reduction, Unary},
};

/// Beyond this many elements, a table of what to read costs more than it saves.
pub(super) const MOST_TABULATED: usize = 1 << 22;

/// Every `f32` matrix product has an `epilogue`.
pub(super) fn choose(
    graph: &Graph,
    value: Value,
    epilogue: Option<Epilogue>,
    weights: &mut PackedWeights,
) -> Result<Kernel> {
    if let Some(epilogue) = epilogue {
        return Ok(matmul(graph, value, epilogue, weights));
    }
    let node = graph.node(value);
    let to = node.ty.dtype;
    let from = node.operands.first().map_or(to, |&x| graph.ty(x).dtype);
    let is_small = |x: &Value| graph.ty(*x).len() <= MOST_TABULATED;
    Ok(match node.op {
        ref op if let (DType::F32, Some(activation)) = (from, Activation::of(op)) => {
            activation.kernel()
        }
        Op::Unary(op) if from != DType::Bool => with_number!(from, T => unary::<T>(op, to)),
        Op::Unary(_) => kernel(|operands, result, _| {
            result.iter_mut().zip(operands.raw::<u8>(0)).for_each(|(result, x)| *result = x ^ 1);
        }),
        Op::Binary(op) if from == DType::F32 && vector::has_binary(op) => {
            vector::binary(op, broadcast_rows(graph, node))
        }
        Op::Binary(op) => with_number!(from, T => binary::<T>(op, broadcast_rows(graph, node), to)),
        Op::Select => select(graph, node),
        Op::Cast => with_number!(from, T => kernel(move |operands, result, [spare, ..]| {
            narrow(operands.widened::<T>(0, spare), to, result);
        })),
        Op::View(_) | Op::Pad { .. } | Op::Concat { .. }
            if is_small(&value) && node.operands.iter().all(is_small) =>
        {
            rearrange(graph, value)?
        }
        Op::Reduce { kind, ref axes } => {
            let dense = || Layout::dense(&graph.ty(node.operands[0]).shape);
            let layout = reduced_view(graph, node).map_or_else(dense, |(_, layout)| layout);
            with_number!(from, T => reduce::<T>(kind, Groups::new(&layout, axes, &node.ty), to))
        }
        Op::Scan { axis, combine } => {
            let lanes = lanes(&node.ty.shape, axis).collect();
            with_number!(from, T => scan::<<T as Number>::Wide>(combine, lanes, to))
        }
        Op::Conv(ref geometry) if from == DType::F32 => {
            conv(graph, value, geometry).unwrap_or_else(|| evaluated(node.clone()))
        }
        _ => evaluated(node.clone()),
    })
}

/// The evaluator itself, on copies of the operands.
fn evaluated(node: Node) -> Kernel {
    Box::new(move |operands, result, _| {
        let tensors = operands.places.iter().map(|place| place.to_tensor(operands.buffers));
        result
            .copy_from_slice(evaluate_node(&node, &tensors.collect::<Result<Vec<_>>>()?)?.bytes());
        Ok(())
    })
}

fn unary<T: Number>(op: Unary, dtype: DType) -> Kernel {
    kernel(move |operands, result, [first, spare, _]| {
        let x = operands.widened::<T>(0, first);
        produce(result, dtype, spare, |result: &mut [T]| {
            result.iter_mut().zip(x).for_each(|(result, &x)| *result = T::unary(op, x));
        });
    })
}

fn binary<T: Number>(op: Binary, rows: Vec<[Row; 2]>, dtype: DType) -> Kernel {
    kernel(move |operands, result, [first, second, spare]| {
        let (x, y) = (operands.widened::<T>(0, first), operands.widened::<T>(1, second));
        produce(result, dtype, spare, |result: &mut [T]| {
            for ([a, b], result) in rows.iter().zip(result.chunks_mut(rows[0][0].len)) {
                for (i, result) in result.iter_mut().enumerate() {
                    *result = T::binary(op, x[a.at(i)], y[b.at(i)]);
                }
            }
        });
    })
}

fn reduce<T: Number>(kind: Reduction, groups: Groups, dtype: DType) -> Kernel {
    kernel(move |operands, result, [first, spare, _]| {
        let x = operands.widened::<T>(0, first);
        produce(result, dtype, spare, |result| groups.reduce(kind, x, result));
    })
}

fn scan<T: Number>(combine: Binary, lanes: Vec<Row>, dtype: DType) -> Kernel {
    kernel(move |operands, result, [first, spare, _]| {
        let x = operands.widened::<T>(0, first);
        produce(result, dtype, spare, |result: &mut [T]| {
            result.copy_from_slice(x);
            lanes.iter().for_each(|&lane| scan_lane(result, lane, combine));
        });
    })
}
