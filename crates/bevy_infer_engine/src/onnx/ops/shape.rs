//! Operators that reshape, reorder, cut, join and pad.

use super::{Operator, many, one};
use crate::{
    Error, Result, Tensor, TensorType, Value,
    error::ensure,
    graph::{Coordinate, Operand, PadMode},
    limits::check_rank,
    onnx::{Call, axes, axis, product, size, sizes},
};

pub(super) const OPERATORS: &[Operator] = &[
    one("Identity", |c| c.arg(0)).on_sequences(),
    one("Shape", shape),
    one("Size", |c| Ok(c.constant(Tensor::scalar(c.ty(c.arg(0)?).len() as i64)))),
    one("Reshape", reshape),
    one("Flatten", flatten),
    one("Squeeze", squeeze),
    one("Unsqueeze", unsqueeze),
    one("Transpose", transpose),
    one("Expand", expand),
    one("Tile", tile),
    one("Concat", concat),
    many("Split", split),
    one("Slice", slice),
    one("Pad", pad),
    one("CenterCropPad", center_crop_pad),
    one("DepthToSpace", depth_to_space),
    one("SpaceToDepth", space_to_depth),
];

fn required_ints(c: &Call, name: &str, index: usize) -> Result<Vec<i64>> {
    c.ints_or_input(name, index)?.ok_or_else(|| Error::Invalid(format!("`{name}` is missing")))
}

/// The axes that are listed, or else all from the first; there must be `count` of them.
pub(super) fn listed_axes(list: Option<&[i64]>, rank: usize, count: usize) -> Result<Vec<usize>> {
    let axes = list.map_or(Ok((0..rank.min(count)).collect()), |list| axes(list, rank))?;
    ensure!(axes.len() == count, "there are {count} numbers for {} axes", axes.len());
    Ok(axes)
}

/// A position that may count from the end, clamped to `low..=high`.
fn position(at: i64, extent: usize, low: i64, high: i64) -> i64 {
    (if at < 0 { at + extent as i64 } else { at }).max(low).min(high)
}

fn shape(c: &Call) -> Result<Value> {
    let shape = c.shape(c.arg(0)?);
    let bound = |at| position(at, shape.len(), 0, shape.len() as i64) as usize;
    let (start, end) =
        (bound(c.int("start")?.unwrap_or(0)), bound(c.int("end")?.unwrap_or(i64::MAX)));
    let extents: Vec<i64> = shape[start..end.max(start)].iter().map(|&n| n as i64).collect();
    Ok(c.constant(Tensor::new([extents.len()], extents)?))
}

fn reshape(c: &Call) -> Result<Value> {
    let (x, asked) = (c.arg(0)?, required_ints(c, "shape", 1)?);
    check_rank(asked.len())?;
    let (source, keeps_zero) = (c.ty(x), c.flag("allowzero", false)?);
    let extent = |(axis, &extent): (usize, &i64)| match extent {
        -1 => Ok(1),
        0 if !keeps_zero => c.extent(x, axis),
        _ => size(extent),
    };
    let mut shape = asked.iter().enumerate().map(extent).collect::<Result<Vec<_>>>()?;
    let open: Vec<usize> = (0..asked.len()).filter(|&axis| asked[axis] == -1).collect();
    if let Some(&axis) = open.first() {
        let rest = product(&shape);
        ensure!(
            open.len() == 1 && rest > 0 && source.len() % rest == 0,
            "cannot reshape {source} to {asked:?}"
        );
        shape[axis] = source.len() / rest;
    }
    c.reshape(x, &shape)
}

fn flatten(c: &Call) -> Result<Value> {
    let x = c.arg(0)?;
    let (shape, at) = (c.shape(x), c.int("axis")?.unwrap_or(1));
    let at = if at == shape.len() as i64 { shape.len() } else { axis(at, shape.len())? };
    c.reshape(x, &[product(&shape[..at]), product(&shape[at..])])
}

fn squeeze(c: &Call) -> Result<Value> {
    let x = c.arg(0)?;
    let shape = c.shape(x);
    match c.ints_or_input("axes", 1)?.filter(|list| !list.is_empty()) {
        Some(list) => c.squeeze(x, &axes(&list, shape.len())?),
        None => c.reshape(x, &shape.into_iter().filter(|&extent| extent != 1).collect::<Vec<_>>()),
    }
}

fn unsqueeze(c: &Call) -> Result<Value> {
    let (x, list) = (c.arg(0)?, required_ints(c, "axes", 1)?);
    let mut shape = c.shape(x);
    let mut added = axes(&list, shape.len() + list.len())?;
    added.sort_unstable();
    added.into_iter().for_each(|axis| shape.insert(axis, 1));
    c.reshape(x, &shape)
}

fn transpose(c: &Call) -> Result<Value> {
    let x = c.arg(0)?;
    let reversed = || Ok((0..c.rank(x)).rev().collect());
    c.transpose(x, &c.ints("perm")?.map_or_else(reversed, |order| axes(order, c.rank(x)))?)
}

fn expand(c: &Call) -> Result<Value> {
    let (x, asked) = (c.arg(0)?, sizes(&c.list(c.arg(1)?)?)?);
    check_rank(asked.len())?;
    let mut shape = c.shape(c.with_rank(x, c.rank(x).max(asked.len()))?);
    for (extent, &asked) in shape.iter_mut().rev().zip(asked.iter().rev()) {
        if asked != 1 {
            *extent = asked;
        }
    }
    c.broadcast(x, &shape)
}

fn tile(c: &Call) -> Result<Value> {
    let (x, repeats) = (c.arg(0)?, sizes(&c.list(c.arg(1)?)?)?);
    let shape = c.shape(x);
    ensure!(repeats.len() == shape.len(), "{shape:?} cannot be tiled by {repeats:?}");
    let added = |(&extent, &times): (&usize, &usize)| (0, extent as i64 * (times as i64 - 1));
    pad_or_crop(
        c,
        x,
        &shape.iter().zip(&repeats).map(added).collect::<Vec<_>>(),
        PadMode::Wrap,
        0.0.into(),
    )
}

pub(super) fn concat(c: &Call) -> Result<Value> {
    let (first, mut parts) = (c.arg(0)?, c.args_from(0)?);
    // Exporters start lists with an empty vector, whatever the rank of what follows.
    parts.retain(|&part| c.shape(part) != [0]);
    let Some(&typical) = parts.first() else { return c.axis_of(first, 0).map(|_| first) };
    let len = parts.iter().fold(0usize, |len, &part| len.saturating_add(c.ty(part).len()));
    c.check_result(&TensorType::new(c.dtype(typical), [len]))?;
    c.concat(&parts, c.axis_of(typical, 1)?)
}

fn split(c: &Call) -> Result<Vec<Value>> {
    let x = c.arg(0)?;
    let axis = c.axis_of(x, 0)?;
    let (extent, count) = (c.extent(x, axis)?, c.output_count());
    ensure!(c.count("num_outputs")?.is_none_or(|n| n == count), "`num_outputs` is not {count}");
    let lens = match c.ints_or_input("split", 1)?.filter(|lens| !lens.is_empty()) {
        Some(lens) => sizes(&lens)?,
        None => {
            let len = extent.div_ceil(count);
            (0..count).map(|part| len.min(extent.saturating_sub(part * len))).collect()
        }
    };
    ensure!(lens.len() == count, "there are {} sizes for {count} outputs", lens.len());
    cut(c, x, axis, &lens)
}

/// The parts of `lens` that `axis` consists of.
pub(super) fn cut(c: &Call, x: Value, axis: usize, lens: &[usize]) -> Result<Vec<Value>> {
    let (extent, total) = (c.extent(x, axis)?, lens.iter().sum::<usize>());
    ensure!(total == extent, "parts of {total} elements in all do not make an axis of {extent}");
    c.check_trips(lens.len())?;
    let mut end = 0;
    let part = |len| {
        end += len;
        c.slice(x, axis, end - len, len, 1)
    };
    lens.iter().copied().map(part).collect()
}

fn slice(c: &Call) -> Result<Value> {
    let (x, starts, ends) =
        (c.arg(0)?, required_ints(c, "starts", 1)?, required_ints(c, "ends", 2)?);
    let mut shape = c.shape(x);
    let axes = listed_axes(c.ints_or_input("axes", 3)?.as_deref(), shape.len(), starts.len())?;
    let steps = c.optional(4).map_or(Ok(vec![1i64; axes.len()]), |steps| c.list(steps))?;
    ensure!(
        ends.len() == axes.len() && steps.len() == axes.len(),
        "starts, ends and steps differ in number"
    );
    ensure!(!steps.contains(&0), "a step is 0");

    let mut coordinates: Vec<_> = (0..shape.len()).map(Coordinate::along).collect();
    for (i, axis) in axes.into_iter().enumerate() {
        let (extent, step) = (shape[axis], steps[i]);
        let low = if step < 0 { -1 } else { 0 };
        let start = position(starts[i], extent, 0, extent as i64 + low);
        let end = position(ends[i], extent, low, extent as i64 + low);
        let distance = ((end - start) * step.signum()).max(0) as u64;
        shape[axis] = distance.div_ceil(step.unsigned_abs()) as usize;
        let step = if shape[axis] > 1 { step as isize } else { 1 };
        coordinates[axis] = Coordinate::strided(axis, start.max(0) as usize, step);
    }
    c.view(x, &shape, coordinates)
}

/// Adds `(before, after)` elements to each axis, or removes them where the amount is negative.
pub(super) fn pad_or_crop(
    c: &Call,
    mut x: Value,
    amounts: &[(i64, i64)],
    mode: PadMode,
    fill: Operand,
) -> Result<Value> {
    let mut added = Vec::new();
    for (axis, &(before, after)) in amounts.iter().enumerate() {
        let cut = |amount: i64| size(amount.min(0).saturating_neg());
        let (extent, start, removed) =
            (c.extent(x, axis)?, cut(before)?, cut(before)? + cut(after)?);
        ensure!(removed <= extent, "cannot remove {removed} of {extent} elements");
        x = c.slice(x, axis, start, extent - removed, 1)?;
        added.push((size(before.max(0))?, size(after.max(0))?));
    }
    if mode == PadMode::Fill { c.pad_with(x, &added, fill) } else { c.pad(x, &added, mode) }
}

fn pad(c: &Call) -> Result<Value> {
    let (x, pads) = (c.arg(0)?, required_ints(c, "pads", 1)?);
    let listed = c.optional(3).map(|axes| c.list(axes)).transpose()?;
    let count = listed.as_ref().map_or(c.rank(x), Vec::len);
    ensure!(
        pads.len() == 2 * count,
        "there are {} amounts of padding for {count} axes",
        pads.len()
    );
    let mut amounts = vec![(0, 0); c.rank(x)];
    for (i, axis) in listed_axes(listed.as_deref(), c.rank(x), count)?.into_iter().enumerate() {
        amounts[axis] = (pads[i], pads[count + i]);
    }
    let modes = [
        ("constant", PadMode::Fill),
        ("reflect", PadMode::Reflect),
        ("edge", PadMode::Edge),
        ("wrap", PadMode::Wrap),
    ];
    let fill = c.optional(2).filter(|&fill| !c.ty(fill).is_empty());
    let fill = fill.map_or(c.float_or("value", 0.0)?.into(), Operand::from);
    pad_or_crop(c, x, &amounts, c.choice("mode", &modes)?, fill)
}

fn center_crop_pad(c: &Call) -> Result<Value> {
    let (x, asked) = (c.arg(0)?, sizes(&c.list(c.arg(1)?)?)?);
    let shape = c.shape(x);
    let mut amounts = vec![(0, 0); shape.len()];
    for (axis, &extent) in
        listed_axes(c.ints("axes")?, shape.len(), asked.len())?.into_iter().zip(&asked)
    {
        let growth = extent as i64 - shape[axis] as i64;
        amounts[axis] = (growth / 2, growth - growth / 2);
    }
    pad_or_crop(c, x, &amounts, PadMode::Fill, 0.0.into())
}

fn depth_to_space(c: &Call) -> Result<Value> {
    let (x, block) = (c.arg(0)?, c.required("blocksize", Call::count)?);
    let [n, depth, h, w] = c.dims(x)?;
    let channels = depth / block / block;
    let shape = [n, channels, h.saturating_mul(block), w.saturating_mul(block)];
    match c.choice("mode", &[("DCR", false), ("CRD", true)])? {
        true => c.rearrange(x, &[n, channels, block, block, h, w], &[0, 1, 4, 2, 5, 3], &shape),
        false => c.rearrange(x, &[n, block, block, channels, h, w], &[0, 3, 4, 1, 5, 2], &shape),
    }
}

fn space_to_depth(c: &Call) -> Result<Value> {
    let (x, block) = (c.arg(0)?, c.required("blocksize", Call::count)?);
    let [n, channels, h, w] = c.dims(x)?;
    let (h, w) = (h / block, w / block);
    let shape = [n, product(&[channels, block, block]), h, w];
    c.rearrange(x, &[n, channels, h, block, w, block], &[0, 3, 5, 1, 2, 4], &shape)
}
