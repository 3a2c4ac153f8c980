//! Chooses each node's kernel. Those here apply the evaluator's arithmetic to planned memory.

use super::{
    chain::Chain,
    conv::conv,
    fusion::Fusion,
    matrix::{PackedWeights, matmul},
    memory::{Kernel, kernel, narrow, produce},
    movement::{broadcast_rows, rearrange, select, view},
    pooling,
};
use crate::{
    DType, Graph, Result, Value,
    cpu::{
        MOST_TABULATED,
        axis::{Groups, lanes, scan_lane},
        evaluate_node,
        number::{Number, with_number},
        reduced_view,
        walk::{Layout, Row},
    },
    graph::{Binary, Node, Op, Reduction, Unary},
};

pub(super) fn choose(
    graph: &Graph,
    value: Value,
    fusion: &Fusion,
    weights: &mut PackedWeights,
) -> Result<Kernel> {
    if let Some(group) = fusion.groups.get(&value) {
        let chain = Chain::new(graph, group, &fusion.homes);
        return Ok(match group.product {
            None => chain.kernel(),
            Some(product) => match &graph.node(product).op {
                Op::Conv(geometry) => conv(graph, product, geometry, chain, weights),
                _ => matmul(graph, product, chain, weights),
            },
        });
    }
    let node = graph.node(value);
    let to = node.ty.dtype;
    let from = node.operands.first().map_or(to, |&x| graph.ty(x).dtype);
    let is_small =
        node.operands.iter().chain([&value]).all(|&x| graph.ty(x).len() <= MOST_TABULATED);
    Ok(match node.op {
        Op::Unary(op) if from != DType::Bool => with_number!(from, T => unary::<T>(op, to)),
        Op::Unary(_) => kernel(|operands, result, _| {
            result.iter_mut().zip(operands.raw::<u8>(0)).for_each(|(result, x)| *result = x ^ 1);
        }),
        Op::Binary(op)
            if from == DType::U32
                && let Some(kernel) = hashing(op, graph, node) =>
        {
            kernel
        }
        Op::Binary(op) => with_number!(from, T => binary::<T>(op, broadcast_rows(graph, node), to)),
        Op::Select => select(graph, node),
        Op::Cast if to == DType::F32 => kernel(|operands, result, _| {
            operands.convert::<f32>(0, bytemuck::cast_slice_mut(result));
        }),
        Op::Cast => with_number!(from, T => kernel(move |operands, result, [spare, ..]| {
            narrow(operands.widened::<T>(0, spare), to, result);
        })),
        Op::View(ref coordinates)
            if let source = &graph.ty(node.operands[0]).shape
                && let Some(layout) = Layout::of_view(source, &node.ty.shape, coordinates) =>
        {
            view(to, &layout)
        }
        Op::View(_) | Op::Pad { .. } | Op::Concat { .. } if is_small => rearrange(graph, value)?,
        Op::Gather { .. } if is_small && graph.constant(node.operands[1]).is_some() => {
            rearrange(graph, value)?
        }
        Op::Reduce { kind, ref axes } => {
            let dense = || Layout::dense(&graph.ty(node.operands[0]).shape);
            let layout = reduced_view(graph, node).map_or_else(dense, |(_, layout)| layout);
            match Groups::new(&layout, axes, &node.ty) {
                groups if pooling::fits(kind, from, &groups) => {
                    pooling::reduce(kind, from, &groups)
                }
                groups => with_number!(from, T => reduce::<T>(kind, groups, to)),
            }
        }
        Op::Scan { axis, combine } => {
            let lanes = lanes(&node.ty.shape, axis).collect();
            with_number!(from, T => scan::<<T as Number>::Wide>(combine, lanes, to))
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

/// The functions of words that random numbers are made of, which are not worth widening.
fn hashing(op: Binary, graph: &Graph, node: &Node) -> Option<Kernel> {
    fn each(rows: Vec<[Row; 2]>, f: impl Fn(u32, u32) -> u32 + Send + Sync + 'static) -> Kernel {
        kernel(move |operands, result, _| {
            let (x, y) = (operands.raw::<u32>(0), operands.raw::<u32>(1));
            let results = bytemuck::cast_slice_mut(result).chunks_mut(rows[0][0].len);
            for ([a, b], result) in rows.iter().zip(results) {
                let (x, y, result) = (&x[a.start..], &y[b.start..], result.iter_mut());
                match (a.step, b.step) {
                    (0, 1) => result.zip(y).for_each(|(z, &y)| *z = f(x[0], y)),
                    (1, 1) => result.zip(x.iter().zip(y)).for_each(|(z, (&x, &y))| *z = f(x, y)),
                    (1, _) => result.zip(x).for_each(|(z, &x)| *z = f(x, y[0])),
                    _ => result.for_each(|z| *z = f(x[0], y[0])),
                }
            }
        })
    }
    let rows = || broadcast_rows(graph, node);
    Some(match op {
        Binary::Add => each(rows(), u32::wrapping_add),
        Binary::Mul => each(rows(), u32::wrapping_mul),
        Binary::Xor => each(rows(), |x, y| x ^ y),
        Binary::ShiftRight => each(rows(), u32::unbounded_shr),
        _ => return None,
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
