//! Matrix products and determinants.

use super::{Operator, einsum::einsum, one, scaled};
use crate::{
    DType, Result, Value,
    error::ensure,
    graph::Reduction,
    onnx::{Call, axis, product},
};

pub(super) const OPERATORS: &[Operator] = &[
    one("MatMul", |c| matmul(c, c.arg(0)?, c.arg(1)?)),
    one("Gemm", gemm),
    one("Einsum", einsum),
    one("Det", determinant).in_f32(),
];

/// As NumPy's: a vector counts as a row on the left, and as a column on the right.
pub(super) fn matmul(c: &Call, a: Value, b: Value) -> Result<Value> {
    oriented_product(c, a, b, false)
}

fn oriented_product(c: &Call, a: Value, b: Value, turns_b: bool) -> Result<Value> {
    let (row, column) = (c.rank(a) == 1, c.rank(b) == 1);
    let outputs = c.rank(b).checked_sub(2).map(|rows| if turns_b { rows } else { rows + 1 });
    let (b, scale) = c.factored(b, outputs)?;
    let b = if turns_b && !column { transposed(c, b)? } else { b };
    let y = c.matmul(
        if row { c.unsqueeze(a, 0)? } else { a },
        if column { c.unsqueeze(b, 1)? } else { b },
    )?;
    let y = scale.map_or(Ok(y), |scale| c.mul(y, scale))?;
    let added = [(row, c.rank(y) - 2), (column, c.rank(y) - 1)];
    c.squeeze(
        y,
        &added.into_iter().filter_map(|(added, axis)| added.then_some(axis)).collect::<Vec<_>>(),
    )
}

/// Swaps the last two axes.
pub(super) fn transposed(c: &Call, x: Value) -> Result<Value> {
    let rows = axis(-2, c.rank(x))?;
    c.move_axis(x, rows, rows + 1)
}

/// `alpha` times the product of the first two inputs, as `transA` and `transB` turn them.
pub(super) fn scaled_product(c: &Call) -> Result<Value> {
    let a = c.arg(0)?;
    let a = if c.flag("transA", false)? && c.rank(a) > 1 { transposed(c, a)? } else { a };
    let y = oriented_product(c, a, c.arg(1)?, c.flag("transB", false)?)?;
    scaled(c, y, c.float_or("alpha", 1.0)?)
}

pub(super) fn gemm(c: &Call) -> Result<Value> {
    c.ignore("broadcast");
    let (y, beta) = (scaled_product(c)?, c.float_or("beta", 1.0)?);
    let Some(bias) = c.optional(2).filter(|_| beta != 0.0) else { return Ok(y) };
    let sum = c.add(y, scaled(c, bias, beta)?)?;
    ensure!(c.shape(sum) == c.shape(y), "a bias of {} does not suit {}", c.ty(bias), c.ty(y));
    Ok(sum)
}

/// Gaussian elimination with partial pivoting, unrolled.
fn determinant(c: &Call) -> Result<Value> {
    let x = c.arg(0)?;
    let shape = c.shape(x);
    let (batch, matrix) = shape.split_at(axis(-2, shape.len())?);
    ensure!(matrix[0] == matrix[1], "{shape:?} is not square");
    let mut rest = c.reshape(x, &[product(batch), matrix[0], matrix[0]])?;
    let mut result = c.broadcast(c.scalar(c.dtype(x), 1), &[product(batch), 1, 1])?;
    for left in (0..matrix[0]).rev() {
        c.check_trips(matrix[0])?;
        let (head, tail) = (|x| c.slice(x, 2, 0, 1, 1), |x| c.slice(x, 2, 1, left, 1));
        let best = c.cast(c.reduce(Reduction::ArgMax, c.abs(head(rest)?)?, &[1])?, DType::I32)?;
        let pivot_row = c.gather(rest, best, 1)?;
        let pivot = head(pivot_row)?;
        result = c.mul(result, c.select(c.equal(best, 0.0)?, pivot, c.neg(pivot)?)?)?;

        // The first row takes the place of the pivot's.
        let rows = c.add(c.count_along(DType::I32, left, 1, 3)?, 1.0)?;
        let others = c.gather(rest, c.select(c.equal(rows, best)?, 0.0, rows)?, 1)?;
        let factors = c.div(head(others)?, c.select(c.equal(pivot, 0.0)?, 1.0, pivot)?)?;
        rest = c.sub(tail(others)?, c.mul(factors, tail(pivot_row)?)?)?;
    }
    c.reshape(result, batch)
}
