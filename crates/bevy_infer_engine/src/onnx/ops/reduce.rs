//! Reductions, running sums, sorting and losses.

use super::{Operator, as_real, many, one};
use crate::{
    Result, Value,
    graph::{Binary, Reduction},
    onnx::{Call, axes, axis, product, size},
};

pub(super) const OPERATORS: &[Operator] = &[
    one("ReduceSum", |c| reduce(c, |x, axes| c.sum(x, axes))),
    one("ReduceProd", |c| reduce(c, |x, axes| c.reduce(Reduction::Product, x, axes))),
    one("ReduceMin", |c| reduce(c, |x, axes| c.reduce(Reduction::Min, x, axes))),
    one("ReduceMax", |c| reduce(c, |x, axes| c.reduce(Reduction::Max, x, axes))),
    one("ReduceMean", |c| reduce(c, |x, axes| mean(c, x, axes))),
    one("ReduceL1", |c| reduce(c, |x, axes| c.sum(c.abs(x)?, axes))),
    one("ReduceL2", |c| real(c, |x, axes| p_norm(c, x, 2.0, |x| c.sum(x, axes)))).in_f32(),
    one("ReduceSumSquare", |c| reduce(c, |x, axes| c.sum(c.mul(x, x)?, axes))).in_f32(),
    one("ReduceLogSum", |c| real(c, |x, axes| c.log(c.sum(x, axes)?))).in_f32(),
    one("ReduceLogSumExp", |c| real(c, |x, axes| log_sum_exp(c, x, axes))).in_f32(),
    one("ArgMin", |c| arg_extreme(c, Reduction::ArgMin)),
    one("ArgMax", |c| arg_extreme(c, Reduction::ArgMax)),
    one("CumSum", |c| cumulative(c, Binary::Add, 0.0)),
    one("CumProd", |c| cumulative(c, Binary::Mul, 1.0)),
    many("TopK", top_k)
        .note("on the GPU, `k` is at most 15,000 where the axis is longer than 60,000."),
    one("NegativeLogLikelihoodLoss", |c| likelihood_loss(c, c.arg(0)?)).in_f32(),
    many("SoftmaxCrossEntropyLoss", cross_entropy_loss).in_f32(),
];

fn reduce(c: &Call, over: impl FnOnce(Value, &[usize]) -> Result<Value>) -> Result<Value> {
    let x = c.arg(0)?;
    let mut axes = axes(&c.ints_or_input("axes", 1)?.unwrap_or_default(), c.rank(x))?;
    if !c.flag("noop_with_empty_axes", false)? && axes.is_empty() {
        axes.extend(0..c.rank(x));
    }
    keep_or_drop(c, over(x, &axes)?, &axes)
}

fn real(c: &Call, over: impl FnOnce(Value, &[usize]) -> Result<Value>) -> Result<Value> {
    reduce(c, |x, axes| as_real(c, x, |x| over(x, axes)))
}

fn keep_or_drop(c: &Call, y: Value, axes: &[usize]) -> Result<Value> {
    if c.flag("keepdims", true)? { Ok(y) } else { c.squeeze(y, axes) }
}

fn mean(c: &Call, x: Value, axes: &[usize]) -> Result<Value> {
    let ty = c.ty(x);
    if ty.dtype.is_float() {
        return c.reduce(Reduction::Mean, x, axes);
    }
    let extents: Vec<usize> = axes.iter().map(|&axis| ty.shape[axis]).collect();
    c.div(c.sum(x, axes)?, product(&extents) as f64)
}

/// The `p`-th root of what `sum` makes of `|x|` to the power of `p`.
pub(super) fn p_norm(
    c: &Call,
    x: Value,
    p: f64,
    sum: impl FnOnce(Value) -> Result<Value>,
) -> Result<Value> {
    match p {
        1.0 => sum(c.abs(x)?),
        2.0 => c.sqrt(sum(c.mul(x, x)?)?),
        _ => c.pow(sum(c.pow(c.abs(x)?, p)?)?, 1.0 / p),
    }
}

fn log_sum_exp(c: &Call, x: Value, axes: &[usize]) -> Result<Value> {
    // Subtracting an infinite maximum would give NaN.
    let largest = c.reduce(Reduction::Max, x, axes)?;
    let shift = c.select(c.equal(c.abs(largest)?, f64::INFINITY)?, 0.0, largest)?;
    c.add(c.log(c.sum(c.exp(c.sub(x, shift)?)?, axes)?)?, shift)
}

fn arg_extreme(c: &Call, kind: Reduction) -> Result<Value> {
    let x = c.arg(0)?;
    let axis = c.axis_of(x, 0)?;
    let position = if c.flag("select_last_index", false)? {
        c.sub(c.extent(x, axis)? as f64 - 1.0, c.reduce(kind, c.flip(x, axis)?, &[axis])?)?
    } else {
        c.reduce(kind, x, &[axis])?
    };
    keep_or_drop(c, position, &[axis])
}

fn cumulative(c: &Call, op: Binary, identity: f64) -> Result<Value> {
    let x = c.arg(0)?;
    let axis = axis(c.number(c.arg(1)?)?, c.rank(x))?;
    let reverse = c.flag("reverse", false)?;
    let orient = |x| if reverse { c.flip(x, axis) } else { Ok(x) };
    let mut terms = orient(x)?;
    if c.flag("exclusive", false)? {
        let shift: Vec<_> = (0..c.rank(x)).map(|i| (usize::from(i == axis), 0)).collect();
        terms = c.slice(c.pad_with(terms, &shift, identity)?, axis, 0, c.extent(x, axis)?, 1)?;
    }
    orient(c.scan(op, terms, axis)?)
}

fn top_k(c: &Call) -> Result<Vec<Value>> {
    let x = c.arg(0)?;
    let k = size(c.optional(1).map_or_else(|| c.required("k", Call::int), |k| c.number(k))?)?;
    let axis = c.axis_of(x, -1)?;

    c.ignore("sorted");
    let positions = c.top_k(x, axis, k, c.flag("largest", true)?)?;
    Ok(vec![c.gather(x, positions, axis)?, positions])
}

fn likelihood_loss(c: &Call, log_probabilities: Value) -> Result<Value> {
    let (target, dtype) = (c.arg(1)?, c.dtype(log_probabilities));
    let picked = c.squeeze(c.gather(log_probabilities, c.unsqueeze(target, 1)?, 1)?, &[1])?;
    let mut weights = match c.optional(2) {
        Some(weights) => c.take(weights, target, 0)?,
        None => c.broadcast(c.scalar(dtype, 1), &c.shape(target))?,
    };
    let mut losses = c.neg(c.mul(picked, weights)?)?;
    if let Some(ignored) = c.int("ignore_index")? {
        let ignored = c.equal(target, c.scalar(c.dtype(target), ignored))?;
        (losses, weights) = (c.select(ignored, 0.0, losses)?, c.select(ignored, 0.0, weights)?);
    }
    let total = |x| c.reshape(c.sum(c.flatten(x)?, &[0])?, &[]);
    match c.choice("reduction", &[("mean", Some(true)), ("sum", Some(false)), ("none", None)])? {
        Some(true) => c.div(total(losses)?, total(weights)?),
        Some(false) => total(losses),
        None => Ok(losses),
    }
}

fn cross_entropy_loss(c: &Call) -> Result<Vec<Value>> {
    let log_probabilities = c.log_softmax(c.arg(0)?, &[1])?;
    Ok(vec![likelihood_loss(c, log_probabilities)?, log_probabilities])
}
