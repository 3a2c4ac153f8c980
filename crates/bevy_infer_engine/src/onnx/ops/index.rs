//! Gathering, scattering and masking by indices.

use super::{Operator, constant::diagonals, one};
use crate::{
    Builder, DType, Result, Tensor, TensorType, Value,
    error::ensure,
    graph::{Binary, strides},
    onnx::{Call, axis, positive, product, size},
};

const CLAMPED: &str =
    "an index computed at run time is clamped to its axis, as in all gathers and scatters.";

pub(super) const OPERATORS: &[Operator] = &[
    one("Gather", gather).note(CLAMPED),
    one("GatherElements", gather_elements),
    one("GatherND", gather_nd),
    one("Scatter", scatter_elements),
    one("ScatterElements", scatter_elements),
    one("ScatterND", scatter_nd),
    one("TensorScatter", tensor_scatter),
    one("OneHot", one_hot),
    one("Trilu", trilu),
    one("ReverseSequence", reverse_sequence),
];

/// Converts indices to `i32`, which the GPU is quick with. Larger ones saturate.
pub(super) fn narrow_indices(b: &Builder, indices: Value) -> Result<Value> {
    let indices = match b.dtype(indices) {
        DType::I64 | DType::U64 | DType::U32 => {
            b.clamp(indices, f64::from(i32::MIN), f64::from(i32::MAX))?
        }
        _ => indices,
    };
    b.cast(indices, DType::I32)
}

/// `i32` indices, of which those below zero have had `extent` added.
fn from_start(b: &Builder, indices: Value, extent: usize) -> Result<Value> {
    let indices = narrow_indices(b, indices)?;
    b.select(b.less(indices, 0.0)?, b.add(indices, extent as f64)?, indices)
}

/// The row-major positions in `shape` of the coordinates along the last axis of `indices`.
fn flat_positions(b: &Builder, indices: Value, shape: &[usize]) -> Result<Value> {
    let index_shape = b.shape(indices);
    ensure!(
        index_shape.last() == Some(&shape.len()),
        "{index_shape:?} holds no coordinates in {shape:?}"
    );
    let last = index_shape.len() - 1;
    let mut positions = b.full(&TensorType::new(DType::I32, &index_shape[..last]), 0)?;
    for (axis, (&extent, stride)) in shape.iter().zip(strides(shape)).enumerate() {
        let coordinate = from_start(b, b.index(indices, last, axis)?, extent)?;
        positions =
            b.mul_add(b.clamp(coordinate, 0.0, extent as f64 - 1.0)?, stride as f64, positions)?;
    }
    Ok(positions)
}

/// Zeros, but for `values` at `indices`: row-major positions, or a row of coordinates for each.
pub(in crate::onnx) fn densify(
    b: &Builder,
    ty: &TensorType,
    values: Value,
    indices: Value,
) -> Result<Value> {
    let positions =
        if b.rank(indices) == 2 { flat_positions(b, indices, &ty.shape)? } else { indices };
    let zeros = b.full(&TensorType::new(ty.dtype, [ty.len()]), 0)?;
    b.reshape(b.scatter(zeros, positions, values, 0, None)?, &ty.shape)
}

/// [`Builder::take`]. A quantised table stays whole numbers, which the GPU stores as bytes.
pub(super) fn look_up(c: &Call, table: Value, indices: Value, axis: usize) -> Result<Value> {
    let (table, scale) = c.factored(table, None)?;
    let rows = c.take(table, indices, axis)?;
    scale.map_or(Ok(rows), |scale| c.mul(rows, c.reshape(scale, &[])?))
}

fn gather(c: &Call) -> Result<Value> {
    let (x, indices) = (c.arg(0)?, c.arg(1)?);
    let axis = c.axis_of(x, 0)?;
    let Some(known) = c.as_constant(indices).filter(|known| known.dtype().is_integer()) else {
        return look_up(c, x, indices, axis);
    };
    c.check_table(known.shape())?;
    let shape = c.shape(x);
    let extent = shape[axis] as i64;
    let resolve = |index: i64| {
        ensure!((-extent..extent).contains(&index), "index {index} is outside an axis of {extent}");
        Ok(index.rem_euclid(extent) as usize)
    };
    let list = known.to_vec().into_iter().map(resolve).collect::<Result<Vec<_>>>()?;
    c.reshape(
        c.pick(x, axis, &list)?,
        &[&shape[..axis], known.shape(), &shape[axis + 1..]].concat(),
    )
}

/// The corner of `x` that `shape` covers on every axis but `axis`.
fn corner(c: &Call, mut x: Value, shape: &[usize], axis: usize) -> Result<Value> {
    ensure!(shape.len() == c.rank(x), "indices of {shape:?} do not suit {}", c.ty(x));
    for (other, &len) in shape.iter().enumerate().filter(|(other, _)| *other != axis) {
        x = c.slice(x, other, 0, len, 1)?;
    }
    Ok(x)
}

fn gather_elements(c: &Call) -> Result<Value> {
    let (x, indices) = (c.arg(0)?, c.arg(1)?);
    let axis = c.axis_of(x, 0)?;
    c.gather(corner(c, x, &c.shape(indices), axis)?, indices, axis)
}

/// How many coordinates each row of `indices` holds, and the shape of the list of rows.
fn coordinate_rows(c: &Call, indices: Value) -> Result<(usize, Vec<usize>)> {
    let mut shape = c.shape(indices);
    let depth = c.extent(indices, shape.len().saturating_sub(1))?;
    shape.pop();
    Ok((depth, shape))
}

fn gather_nd(c: &Call) -> Result<Value> {
    let (x, indices, batch_rank) = (c.arg(0)?, c.arg(1)?, size(c.int("batch_dims")?.unwrap_or(0))?);
    let (shape, (depth, rows)) = (c.shape(x), coordinate_rows(c, indices)?);
    ensure!(
        batch_rank + depth <= shape.len() && rows.starts_with(&shape[..batch_rank]),
        "{} cannot index {shape:?} after {batch_rank} batch axes",
        c.ty(indices)
    );
    let (batch, rest) = shape.split_at(batch_rank);
    let (indexed, item) = rest.split_at(depth);
    let positions = flat_positions(c, indices, indexed)?;
    let positions = c.reshape(positions, &[product(batch), product(&rows[batch_rank..]), 1])?;
    let picked = c.gather(c.reshape(x, &[batch, indexed, item].map(product))?, positions, 1)?;
    c.reshape(picked, &[&rows, item].concat())
}

fn combination(c: &Call) -> Result<Option<Binary>> {
    let (add, mul, min, max) =
        (Some(Binary::Add), Some(Binary::Mul), Some(Binary::Min), Some(Binary::Max));
    c.choice("reduction", &[("none", None), ("add", add), ("mul", mul), ("min", min), ("max", max)])
}

fn scatter_elements(c: &Call) -> Result<Value> {
    let (x, indices, updates) = (c.arg(0)?, c.arg(1)?, c.arg(2)?);
    let (shape, axis) = (c.shape(x), c.axis_of(x, 0)?);
    let covered = corner(c, x, &c.shape(indices), axis)?;
    if c.shape(covered) == shape {
        return c.scatter(x, indices, updates, axis, combination(c)?);
    }
    let targets =
        c.gather(corner(c, c.positions(&shape)?, &c.shape(indices), axis)?, indices, axis)?;
    let flat =
        c.scatter(c.flatten(x)?, c.flatten(targets)?, c.flatten(updates)?, 0, combination(c)?)?;
    c.reshape(flat, &shape)
}

fn scatter_nd(c: &Call) -> Result<Value> {
    let (x, indices) = (c.arg(0)?, c.arg(1)?);
    let (shape, (depth, rows)) = (c.shape(x), coordinate_rows(c, indices)?);
    ensure!(depth <= shape.len(), "{} cannot index {shape:?}", c.ty(indices));
    let (indexed, item) = shape.split_at(depth);
    let positions = c.reshape(flat_positions(c, indices, indexed)?, &[product(&rows), 1])?;
    let updates = c.reshape(c.arg(2)?, &[&rows, item].map(product))?;
    let table = c.reshape(x, &[indexed, item].map(product))?;
    c.reshape(c.scatter(table, positions, updates, 0, combination(c)?)?, &shape)
}

fn tensor_scatter(c: &Call) -> Result<Value> {
    let (cache, update) = (c.arg(0)?, c.arg(1)?);
    let (axis, rank) = (c.axis_of(cache, -2)?, c.rank(cache));
    let mut targets = c.count_along(DType::I32, c.extent(update, axis)?, axis, rank)?;
    if let Some(starts) = c.optional(2) {
        targets = c.add(targets, c.along(narrow_indices(c, starts)?, 0, rank)?)?;
    }
    if c.choice("mode", &[("linear", false), ("circular", true)])? {
        targets = c.binary(Binary::Rem, targets, c.extent(cache, axis)? as f64)?;
    }
    c.scatter(cache, targets, update, axis, None)
}

fn one_hot(c: &Call) -> Result<Value> {
    let (indices, depth, values) = (c.arg(0)?, positive(c.number(c.arg(1)?)?)?, c.arg(2)?);
    let rank = c.rank(indices) + 1;
    let axis = axis(c.int("axis")?.unwrap_or(-1), rank)?;
    let chosen = c.unsqueeze(from_start(c, indices, depth)?, axis)?;
    let hot = c.equal(chosen, c.count_along(DType::I32, depth, axis, rank)?)?;
    let values = c.reshape(values, &[2])?;
    c.select(hot, c.index(values, 0, 1)?, c.index(values, 0, 0)?)
}

fn trilu(c: &Call) -> Result<Value> {
    let x = c.arg(0)?;
    let rows = axis(-2, c.rank(x))?;
    let diagonals = diagonals(c, c.extent(x, rows)?, c.extent(x, rows + 1)?)?;
    let k = c.optional(1).unwrap_or_else(|| c.constant(Tensor::scalar(0)));
    let k = c.reshape(narrow_indices(c, k)?, &[])?;
    let (low, high) = if c.flag("upper", true)? { (k, diagonals) } else { (diagonals, k) };
    c.select(c.less_or_equal(low, high)?, x, 0.0)
}

fn reverse_sequence(c: &Call) -> Result<Value> {
    let x = c.arg(0)?;
    let rank = c.rank(x);
    let named = |name, default| axis(c.int(name)?.unwrap_or(default), rank);
    let (time, batch) = (named("time_axis", 0)?, named("batch_axis", 1)?);
    let lens = c.along(narrow_indices(c, c.arg(1)?)?, batch, rank)?;
    let steps = c.count_along(DType::I32, c.extent(x, time)?, time, rank)?;
    let mirrored = c.sub(c.sub(lens, 1.0)?, steps)?;
    c.gather(x, c.select(c.less(steps, lens)?, mirrored, steps)?, time)
}
