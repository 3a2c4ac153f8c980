//! Kernels that only move elements, whatever their type.

use bytemuck::Pod;

use super::memory::{Kernel, kernel};
use crate::{
    DType, Graph, Result, Tensor, TensorType, Value,
    cpu::{
        evaluate_node,
        walk::{Layout, Row, list_rows},
    },
    graph::Node,
};

/// Calls a function with the unsigned type that is as wide as a `DType`.
macro_rules! by_size {
    ($dtype:expr, $function:ident($argument:expr)) => {
        match $dtype.size() {
            1 => $function::<u8>($argument),
            2 => $function::<u16>($argument),
            4 => $function::<u32>($argument),
            _ => $function::<u64>($argument),
        }
    };
}

/// A view, a padding or a concatenation. The evaluator runs it once on the elements' own addresses,
/// which tells the rows to copy.
pub(super) fn rearrange(graph: &Graph, value: Value) -> Result<Kernel> {
    let node = graph.node(value);
    let addresses = node.operands.iter().enumerate().map(|(operand, &x)| {
        let first = (operand as u64) << 32;
        Tensor::new(&*graph.ty(x).shape, (first..first + graph.ty(x).len() as u64).collect())
    });
    let traced = Node { ty: TensorType::new(DType::U64, &*node.ty.shape), ..node.clone() };
    let addresses = evaluate_node(&traced, &addresses.collect::<Result<Vec<_>>>()?)?;

    let mut rows: Vec<(usize, Row)> = Vec::new();
    for &address in bytemuck::cast_slice::<_, u64>(addresses.bytes()) {
        let (operand, at) = ((address >> 32) as usize, address as u32 as usize);
        match rows.last_mut() {
            Some((from, row)) if *from == operand && row.len == 1 => {
                *row = Row { step: at as isize - row.start as isize, len: 2, ..*row };
            }
            Some((from, row)) if *from == operand && row.at(row.len) == at => row.len += 1,
            _ => rows.push((operand, Row::dense(at, 1))),
        }
    }
    Ok(by_size!(node.ty.dtype, copy(rows)))
}

fn copy<T: Pod>(rows: Vec<(usize, Row)>) -> Kernel {
    kernel(move |operands, result, _| {
        let (result, mut done) = (bytemuck::cast_slice_mut::<_, T>(result), 0);
        for &(operand, row) in &rows {
            let (source, target) = (operands.raw::<T>(operand), &mut result[done..][..row.len]);
            match row.step {
                1 => target.copy_from_slice(&source[row.start..][..row.len]),
                _ => target.iter_mut().enumerate().for_each(|(i, x)| *x = source[row.at(i)]),
            }
            done += row.len;
        }
    })
}

/// The rows in which the operands of an element-wise node broadcast.
pub(super) fn broadcast_rows<const N: usize>(graph: &Graph, node: &Node) -> Vec<[Row; N]> {
    let layouts: [_; N] = std::array::from_fn(|i| Layout::dense(&graph.ty(node.operands[i]).shape));
    list_rows(&node.ty.shape, layouts.each_ref())
}

pub(super) fn select(graph: &Graph, node: &Node) -> Kernel {
    by_size!(node.ty.dtype, pick(broadcast_rows(graph, node)))
}

fn pick<T: Pod>(rows: Vec<[Row; 3]>) -> Kernel {
    kernel(move |operands, result, _| {
        let (conditions, choices) = (operands.raw::<u8>(0), [1, 2].map(|i| operands.raw::<T>(i)));
        let targets = bytemuck::cast_slice_mut::<_, T>(result).chunks_mut(rows[0][0].len);
        for ([condition, choice_rows @ ..], target) in rows.iter().zip(targets) {
            for (i, element) in target.iter_mut().enumerate() {
                let choice = usize::from(conditions[condition.at(i)] == 0);
                *element = choices[choice][choice_rows[choice].at(i)];
            }
        }
    })
}
