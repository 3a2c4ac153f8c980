//! Normalisation.

use super::{Operator, add_optional, many, one, reduce::p_norm};
use crate::{
    Result, Value,
    error::ensure,
    graph::{Op, Reduction, Window},
    onnx::{Call, axes},
};

pub(super) const OPERATORS: &[Operator] = &[
    many("BatchNormalization", batch_norm).in_f32(),
    one("InstanceNormalization", instance_norm).in_f32(),
    one("GroupNormalization", |c| group_norm(c, c.arg(0)?, c.required("num_groups", Call::count)?))
        .in_f32(),
    many("LayerNormalization", |c| layer_norm(c, 1e-5)),
    one("RMSNormalization", |c| rms_norm(c, 1e-5)).in_f32(),
    one("MeanVarianceNormalization", mean_variance_norm).in_f32(),
    one("LpNormalization", lp_norm).in_f32(),
    one("LRN", local_response_norm).in_f32(),
];

/// Statistics are always kept in 32 bits or more, whatever `stash_type` asks for.
fn epsilon_or(c: &Call, default: f32) -> Result<f64> {
    c.ignore("stash_type");
    c.float_or("epsilon", default)
}

fn epsilon(c: &Call) -> Result<f64> {
    epsilon_or(c, 1e-5)
}

fn batch_norm(c: &Call) -> Result<Vec<Value>> {
    let x = c.arg(0)?;
    let ty = c.ty(x);
    // Without `spatial`, parameters have further axes after the channels.
    ["is_test", "spatial"].into_iter().for_each(|name| c.ignore(name));
    let parameter = |index| {
        let mut shape = c.shape(c.arg(index)?);
        shape.resize(ty.rank().saturating_sub(1), 1);
        c.cast(c.reshape(c.arg(index)?, &shape)?, ty.dtype)
    };
    let (scale, bias, mean, variance) =
        (parameter(1)?, parameter(2)?, parameter(3)?, parameter(4)?);
    let momentum = c.float_or("momentum", 0.9)?;
    if !c.flag("training_mode", false)? {
        let factor = c.div(scale, c.sqrt(c.add(variance, epsilon(c)?)?)?)?;
        return Ok(vec![c.mul_add(x, factor, c.sub(bias, c.mul(mean, factor)?)?)?]);
    }
    let axes: Vec<usize> = (0..ty.rank()).filter(|&axis| axis != 1).collect();
    let running = |old, kind| {
        let new = c.mul(c.reduce(kind, x, &axes)?, 1.0 - momentum)?;
        c.flatten(c.mul_add(old, momentum, new)?)
    };
    let y = c.add(c.standardize(x, &axes, scale, epsilon(c)?)?, bias)?;
    Ok(vec![y, running(mean, Reduction::Mean)?, running(variance, Reduction::Variance)?])
}

fn instance_norm(c: &Call) -> Result<Value> {
    let x = c.arg(0)?;
    // PyTorch writes a group norm as an instance norm of `[batch, groups, all else]`.
    if let (&[batch, groups, _], source) = (&c.shape(x)[..], c.node(x))
        && source.op == Op::Reshape
        && let [own_batch, channels, _, ..] = c.shape(source.operands[0])[..]
        && !source.ty.is_empty()
        && own_batch == batch
        && channels.is_multiple_of(groups)
    {
        return c.reshape(group_norm(c, source.operands[0], groups)?, &c.shape(x));
    }
    let per_channel = |index| c.along(c.arg(index)?, 1, c.rank(x));
    let axes: Vec<usize> = (2..c.rank(x)).collect();
    c.add(c.standardize(x, &axes, per_channel(1)?, epsilon(c)?)?, per_channel(2)?)
}

/// Scale and bias are for each group or each channel. The statistics of a group are made of those
/// of its channels, which a convolution gathers as it stores, and `x` keeps its shape.
fn group_norm(c: &Call, x: Value, groups: usize) -> Result<Value> {
    let ((batch, channels, _), rank) = (c.image_dims(x)?, c.rank(x));
    ensure!(channels % groups == 0, "{channels} channels do not make {groups} groups");
    let grouped = [batch, groups, channels / groups];
    let axes: Vec<usize> = (2..rank).collect();
    let of_channels = |kind| c.reshape(c.reduce(kind, x, &axes)?, &grouped);
    let (means, variances) = (of_channels(Reduction::Mean)?, of_channels(Reduction::Variance)?);
    let over_group = |kind, x| c.reduce(kind, x, &[2]);
    let variance =
        c.add(over_group(Reduction::Mean, variances)?, over_group(Reduction::Variance, means)?)?;

    let parameter = |index| c.reshape(c.arg(index)?, &[groups, c.ty(c.arg(index)?).len() / groups]);
    let by_channel = |y| {
        c.reshape(c.broadcast(y, &grouped)?, &[vec![batch, channels], vec![1; rank - 2]].concat())
    };
    let scale = c.div(parameter(1)?, c.sqrt(c.add(variance, epsilon(c)?)?)?)?;
    let centred = c.sub(x, by_channel(over_group(Reduction::Mean, means)?)?)?;
    c.mul_add(centred, by_channel(scale)?, by_channel(parameter(2)?)?)
}

fn trailing_axes(c: &Call, x: Value) -> Result<Vec<usize>> {
    Ok((c.axis_of(x, -1)?..c.rank(x)).collect())
}

/// Gives the result, and the mean and inverse deviation, which are never narrower than `f32`.
pub(super) fn layer_norm(c: &Call, default_epsilon: f32) -> Result<Vec<Value>> {
    let dtype = c.dtype(c.arg(0)?);
    let widen = |x| c.cast(x, dtype.widened());
    let x = widen(c.arg(0)?)?;
    let (axes, epsilon) = (trailing_axes(c, x)?, epsilon_or(c, default_epsilon)?);
    let y = c.mul(c.standardize(x, &axes, 1.0, epsilon)?, widen(c.arg(1)?)?)?;
    let y = c.cast(add_optional(c, y, c.optional(2).map(widen).transpose()?)?, dtype)?;
    Ok(vec![y, c.reduce(Reduction::Mean, x, &axes)?, c.div(1.0, c.deviation(x, &axes, epsilon)?)?])
}

pub(super) fn rms_norm(c: &Call, default_epsilon: f32) -> Result<Value> {
    let x = c.arg(0)?;
    let mean_square = c.reduce(Reduction::Mean, c.mul(x, x)?, &trailing_axes(c, x)?)?;
    let y = c.div(x, c.sqrt(c.add(mean_square, epsilon_or(c, default_epsilon)?)?)?)?;
    c.mul(y, c.cast(c.arg(1)?, c.dtype(x))?)
}

fn mean_variance_norm(c: &Call) -> Result<Value> {
    let x = c.arg(0)?;
    let axes = axes(c.ints("axes")?.unwrap_or(&[0, 2, 3]), c.rank(x))?;
    let centred = c.sub(x, c.reduce(Reduction::Mean, x, &axes)?)?;
    c.div(centred, c.add(c.deviation(x, &axes, 0.0)?, 1e-9)?)
}

fn lp_norm(c: &Call) -> Result<Value> {
    let x = c.arg(0)?;
    let (axis, p) = (c.axis_of(x, -1)?, c.count("p")?.unwrap_or(2));
    let norm = p_norm(c, x, p as f64, |x| c.sum(x, &[axis]))?;
    c.select(c.equal(norm, 0.0)?, 0.0, c.div(x, norm)?)
}

fn local_response_norm(c: &Call) -> Result<Value> {
    let (x, size) = (c.arg(0)?, c.required("size", Call::count)?);
    let mut windows = vec![Window::new(1, 1); c.image_dims(x)?.2.len() + 1];
    windows[0] = Window { padding: ((size - 1) / 2, size / 2), ..Window::new(size, 1) };
    let mean_square = c.pool(Reduction::Mean, c.mul(x, x)?, &windows, 0.0)?;
    let base = c.mul_add(mean_square, c.float_or("alpha", 1e-4)?, c.float_or("bias", 1.0)?)?;
    c.div(x, c.pow(base, c.float_or("beta", 0.75)?)?)
}
