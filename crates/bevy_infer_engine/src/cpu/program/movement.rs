//! Kernels that only move elements, whatever their type.

use bytemuck::Pod;

use super::memory::{Kernel, kernel};
use crate::{
    DType, Graph, Result, Tensor, TensorType, Value,
    cpu::{
        evaluate_node,
        walk::{Layout, Row, list_rows},
    },
    graph::{Node, Op},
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

/// Across rows, a copy takes this many at a time, so that they stay in the cache.
const BAND: usize = 128;
/// A shorter row is not worth a loop of its own.
const SHORT_ROW: usize = 8;

/// Copies the elements of a [`Layout`] into row-major order.
pub(super) struct Strided {
    /// The first of the rows.
    row: Row,
    /// Where the rows start, in bands of evenly spaced ones.
    starts: Vec<Row>,
}

impl Strided {
    pub fn new(layout: &Layout) -> Self {
        // The last axes form a row for as long as each carries on from the next.
        let (mut row, mut rank) = (Row::dense(0, 1), layout.shape.len());
        for (&extent, &step) in layout.shape.iter().zip(&layout.steps).rev() {
            if row.len == 1 {
                row.step = step;
            } else if extent > 1 && step != row.step * row.len as isize {
                break;
            }
            (row.len, rank) = (row.len * extent, rank - 1);
        }
        Self { row, starts: list_rows(&layout.shape[..rank], [layout]).into_flattened() }
    }

    pub fn run<T: Pod>(&self, source: &[T], target: &mut [T]) {
        let len = self.row.len;
        for (starts, target) in self.starts.iter().zip(target.chunks_mut(self.starts[0].len * len))
        {
            if len >= SHORT_ROW && starts.step.abs() != 1 || len > starts.len {
                for (index, target) in target.chunks_mut(len).enumerate() {
                    copy_row(source, Row { start: starts.at(index), ..self.row }, target);
                }
                continue;
            }
            for (first, target) in (0..).step_by(BAND).zip(target.chunks_mut(BAND * len)) {
                for column in 0..len {
                    let down = Row {
                        start: Row { start: starts.at(first), ..self.row }.at(column),
                        ..*starts
                    };
                    for (index, target) in target.chunks_exact_mut(len).enumerate() {
                        target[column] = source[down.at(index)];
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn copy_row<T: Pod>(source: &[T], row: Row, target: &mut [T]) {
    match row.step {
        0 => target.fill(source[row.start]),
        1 => target.copy_from_slice(&source[row.start..][..row.len]),
        _ => target.iter_mut().enumerate().for_each(|(i, x)| *x = source[row.at(i)]),
    }
}

pub(super) fn view(dtype: DType, layout: &Layout) -> Kernel {
    fn strided<T: Pod>(copy: Strided) -> Kernel {
        kernel(move |operands, result, _| {
            copy.run(operands.raw::<T>(0), bytemuck::cast_slice_mut(result))
        })
    }
    by_size!(dtype, strided(Strided::new(layout)))
}

/// A view, a padding, a concatenation or a gather at constant indices. The evaluator runs it once on
/// the elements' own addresses, which tells the rows to copy.
pub(super) fn rearrange(graph: &Graph, value: Value) -> Result<Kernel> {
    let node = graph.node(value);
    let addresses = node.operands.iter().enumerate().map(|(operand, &x)| {
        if let (Op::Gather { .. }, 1, Some(indices)) = (&node.op, operand, graph.constant(x)) {
            return Ok(indices.clone());
        }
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
            copy_row(operands.raw(operand), row, &mut result[done..][..row.len]);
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
