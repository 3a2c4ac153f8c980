//! Cuts a long scan into blocks. The kernel gives each line one thread, so blocks run side by side,
//! and a scan of their totals then carries each block on from the ones before.

use crate::{
    Builder, Result, Value,
    graph::{Binary, Node, Op},
};

const BLOCK: usize = 128;

pub(super) fn split(b: &Builder, node: &Node) -> Result<Option<Value>> {
    use Binary::{Add, And, Max, Min, Mul, Or, Xor};
    let Op::Scan { axis, combine: combine @ (Add | Mul | Min | Max | And | Or | Xor) } = node.op
    else {
        return Ok(None);
    };
    if node.ty.shape[axis] <= 4 * BLOCK {
        return Ok(None);
    }
    let (dtype, last) = (node.ty.dtype, node.ty.rank() - 1);
    let lines = b.move_axis(b.cast(node.operands[0], dtype.widened())?, axis, last)?;
    let scanned = scan_lines(b, combine, lines)?;
    b.cast(b.move_axis(scanned, last, axis)?, dtype).map(Some)
}

/// Scans the last axis.
fn scan_lines(b: &Builder, combine: Binary, x: Value) -> Result<Value> {
    let mut shape = b.shape(x);
    let axis = shape.len() - 1;
    let (len, count) = (shape[axis], shape[axis].div_ceil(BLOCK));
    if count == 1 {
        return b.scan(combine, x, axis);
    }
    let blocks = b.scan(combine, b.blocks(x, BLOCK, 0.0)?, axis + 1)?;
    let totals = scan_lines(b, combine, b.index(blocks, axis + 1, BLOCK - 1)?)?;
    let before = b.unsqueeze(b.slice(totals, axis, 0, count - 1, 1)?, axis + 1)?;
    let later = b.binary(combine, before, b.slice(blocks, axis, 1, count - 1, 1)?)?;
    let joined = b.concat(&[b.slice(blocks, axis, 0, 1, 1)?, later], axis)?;
    shape[axis] = count * BLOCK;
    b.slice(b.reshape(joined, &shape)?, axis, 0, len, 1)
}
