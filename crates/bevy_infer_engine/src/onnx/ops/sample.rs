//! Operators that read an image at positions which are themselves data.

use super::{
    Operator,
    conv::{add_bias, explicit_windows, kernel_of},
    index::narrow_indices,
    matrix::transposed,
    one,
};
use crate::{
    DType, Result, TensorType, Value,
    error::ensure,
    graph::{Binary, Interpolation, Reduction, strides},
    onnx::{Call, product, size, sizes},
};

pub(super) const OPERATORS: &[Operator] = &[
    one("GridSample", grid_sample).in_f32(),
    one("AffineGrid", affine_grid).in_f32(),
    one("DeformConv", deform_conv).in_f32(),
    one("RoiAlign", roi_align)
        .in_f32()
        .note("with a `sampling_ratio` of 0, the boxes decide a shape."),
    one("MaxRoiPool", max_roi_pool).in_f32(),
];

/// The taps of all axes multiply, so their number must stay small.
const MAX_SAMPLED_AXES: usize = 4;

/// What lies beyond the ends of an axis.
#[derive(Clone, Copy, PartialEq)]
enum Edge {
    Zeros,
    Border,
    /// Mirrored about the centres of the outer elements.
    Reflect,
    /// Mirrored about their outer sides.
    Symmetric,
}

/// One element that a sample draws on, along one axis.
#[derive(Clone, Copy)]
struct Tap {
    index: Value,
    weight: Value,
}

/// The taps that interpolate an axis of `extent` at `position`.
fn taps(
    c: &Call,
    position: Value,
    extent: usize,
    interpolation: Interpolation,
    edge: Edge,
) -> Result<Vec<Tap>> {
    let below = c.floor(position)?;
    let t = c.sub(position, below)?;
    let s = c.sub(1.0, t)?;
    let (first, weights) = match interpolation {
        Interpolation::Nearest => (c.round(position)?, vec![c.scalar(c.dtype(position), 1)]),
        Interpolation::Linear => (below, vec![s, t]),
        Interpolation::Cubic(a) => {
            let near = |d| c.mul_add(c.mul(d, d)?, c.mul_add(d, a + 2.0, -(a + 3.0))?, 1.0);
            let far = |d, rest| c.mul(c.mul(d, a)?, c.mul(rest, rest)?);
            (c.sub(below, 1.0)?, vec![far(t, s)?, near(t)?, near(s)?, far(s, t)?])
        }
    };
    let last = extent as f64 - 1.0;
    let tap = |(offset, weight): (usize, Value)| {
        let index = c.cast(c.add(first, offset as f64)?, DType::I32)?;
        let mirror = |side: f64| {
            let period = 2.0 * (last + side);
            let folded =
                c.binary(Binary::Rem, c.max(index, c.sub(-side, index)?)?, period.max(1.0))?;
            c.min(folded, c.sub(period - side, folded)?)
        };
        let clamped = c.clamp(index, 0.0, last)?;
        Ok(match edge {
            Edge::Zeros => {
                Tap { index: clamped, weight: c.select(c.equal(index, clamped)?, weight, 0.0)? }
            }
            Edge::Border => Tap { index: clamped, weight },
            Edge::Reflect => Tap { index: mirror(0.0)?, weight },
            Edge::Symmetric => Tap { index: mirror(1.0)?, weight },
        })
    };
    weights.into_iter().enumerate().map(tap).collect()
}

/// Joins the weighted elements at every combination of taps. The last axis of `data` holds a
/// row-major `image`, and the taps broadcast with its other axes.
fn blend(c: &Call, data: Value, image: &[usize], axes: &[Vec<Tap>], join: Binary) -> Result<Value> {
    ensure!((1..=MAX_SAMPLED_AXES).contains(&image.len()), "{image:?} cannot be sampled");
    let mut corners =
        vec![Tap { index: c.scalar(DType::I32, 0), weight: c.scalar(c.dtype(data), 1) }];
    for (taps, stride) in axes.iter().zip(strides(image)) {
        let pairs = corners.iter().flat_map(|corner| taps.iter().map(move |tap| (corner, tap)));
        let extend = |(corner, tap): (&Tap, &Tap)| {
            let index = c.mul_add(tap.index, stride as f64, corner.index)?;
            Ok(Tap { index, weight: c.mul(corner.weight, tap.weight)? })
        };
        corners = pairs.map(extend).collect::<Result<_>>()?;
    }
    let rank = c.rank(data);
    let term =
        |tap: &Tap| c.mul(c.gather(data, c.with_rank(tap.index, rank)?, rank - 1)?, tap.weight);
    corners[1..].iter().try_fold(term(&corners[0])?, |total, tap| c.binary(join, total, term(tap)?))
}

fn grid_sample(c: &Call) -> Result<Value> {
    let (x, grid) = (c.arg(0)?, c.arg(1)?);
    let ((batch, channels, image), grid_shape) = (c.image_dims(x)?, c.shape(grid));
    let rank = image.len();
    ensure!(grid_shape.len() == rank + 2, "a grid of {grid_shape:?} does not suit {}", c.ty(x));
    let (linear, cubic) = (Interpolation::Linear, Interpolation::Cubic(-0.75));
    let modes = [
        ("linear", linear),
        ("bilinear", linear),
        ("nearest", Interpolation::Nearest),
        ("cubic", cubic),
        ("bicubic", cubic),
    ];
    let (interpolation, aligned) = (c.choice("mode", &modes)?, c.flag("align_corners", false)?);
    let mirror = if aligned { Edge::Reflect } else { Edge::Symmetric };
    let edge = c.choice(
        "padding_mode",
        &[("zeros", Edge::Zeros), ("border", Edge::Border), ("reflection", mirror)],
    )?;

    let output = &grid_shape[1..=rank];
    let real = if c.dtype(x).is_float() { c.dtype(x) } else { c.dtype(grid) };
    let grid = c.cast(c.reshape(grid, &[batch, 1, product(output), rank])?, real)?;
    let axis_taps = |(axis, &extent): (usize, &usize)| {
        // The grid lists x first, and spans each axis from -1 to 1.
        let fraction = c.mul(c.add(c.index(grid, 3, rank - 1 - axis)?, 1.0)?, 0.5)?;
        let position = match aligned {
            true => c.mul(fraction, extent as f64 - 1.0)?,
            false => c.mul_add(fraction, extent as f64, -0.5)?,
        };
        taps(c, position, extent, interpolation, edge)
    };
    let axes = image.iter().enumerate().map(axis_taps).collect::<Result<Vec<_>>>()?;
    let data = c.cast(c.reshape(x, &[batch, channels, product(&image)])?, real)?;
    let y = c.cast(blend(c, data, &image, &axes, Binary::Add)?, c.dtype(x))?;
    c.reshape(y, &[&[batch, channels], output].concat())
}

fn affine_grid(c: &Call) -> Result<Value> {
    let (theta, shape) = (c.arg(0)?, sizes(&c.list(c.arg(1)?)?)?);
    let ([batch, rank, _], dtype) = (c.dims(theta)?, c.dtype(theta));
    ensure!(
        (2..=3).contains(&rank) && shape.len() == rank + 2,
        "{} makes no grid of {shape:?}",
        c.ty(theta)
    );
    let (image, aligned) = (&shape[2..], c.flag("align_corners", false)?);
    let mut coordinates = Vec::new();
    for (axis, &extent) in image.iter().enumerate().rev() {
        let step = 2.0 / extent.saturating_sub(usize::from(aligned)).max(1) as f64;
        let start = if aligned { -1.0 } else { step / 2.0 - 1.0 };
        coordinates.push(c.broadcast(
            c.mul_add(c.count_along(dtype, extent, axis, rank)?, step, start)?,
            image,
        )?);
    }
    coordinates.push(c.full(&TensorType::new(dtype, image), 1)?);
    let points = c.reshape(c.stack(&coordinates, rank)?, &[product(image), rank + 1])?;
    c.reshape(c.matmul(points, transposed(c, theta)?)?, &[&[batch], image, &[rank]].concat())
}

/// Samples each tap of each window, then multiplies by the weights.
fn deform_conv(c: &Call) -> Result<Value> {
    let (x, weights, offsets) = (c.arg(0)?, c.arg(1)?, c.arg(2)?);
    let ((batch, channels, image), kernel) = (c.image_dims(x)?, kernel_of(c, weights)?);
    let (output, rank) = (c.image_dims(offsets)?.2, image.len());
    ensure!(
        kernel.len() == rank && output.len() == rank,
        "weights and offsets do not suit {}",
        c.ty(x)
    );
    let (groups, parts) = (c.count("group")?.unwrap_or(1), c.count("offset_group")?.unwrap_or(1));
    let (tap_count, places) = (product(&kernel), product(&output));
    let offsets = c.reshape(offsets, &[batch, parts, 1, tap_count, rank, places])?;

    let mut axes = Vec::new();
    for (axis, window) in explicit_windows(c, &kernel)?.into_iter().enumerate() {
        let coordinate = |shape: &[usize], step: usize| {
            c.mul(c.flatten(c.iota(&TensorType::new(c.dtype(x), shape), axis)?)?, step as f64)
        };
        let regular = c.add(
            c.unsqueeze(coordinate(&kernel, window.dilation)?, 1)?,
            coordinate(&output, window.stride)?,
        )?;
        let position =
            c.add(c.sub(regular, window.padding.0 as f64)?, c.index(offsets, 4, axis)?)?;
        axes.push(taps(c, position, image[axis], Interpolation::Linear, Edge::Zeros)?);
    }
    let data = c.reshape(x, &[batch, parts, channels / parts, 1, product(&image)])?;
    let mut samples = blend(c, data, &image, &axes, Binary::Add)?;
    if let Some(mask) = c.optional(4) {
        samples = c.mul(samples, c.reshape(mask, &[batch, parts, 1, tap_count, places])?)?;
    }
    let (outputs, depth) = (c.extent(weights, 0)?, channels / groups * tap_count);
    let y = c.matmul(
        c.reshape(weights, &[groups, outputs / groups, depth])?,
        c.reshape(samples, &[batch, groups, depth, places])?,
    )?;
    add_bias(c, c.reshape(y, &[&[batch, outputs], &output[..]].concat())?, c.optional(3))
}

/// Works on the axes `[box, channel, row, sample in row, column, sample in column]`.
fn roi_align(c: &Call) -> Result<Value> {
    let (x, boxes) = (c.arg(0)?, c.arg(1)?);
    let ([batch, channels, height, width], dtype) = (c.dims(x)?, c.dtype(x));
    let centred = c.opset() >= 16
        && c.choice(
            "coordinate_transformation_mode",
            &[("half_pixel", true), ("output_half_pixel", false)],
        )?;
    let boxes =
        c.mul_add(boxes, c.float_or("spatial_scale", 1.0)?, if centred { -0.5 } else { 0.0 })?;
    let side = |index| c.along(c.index(boxes, 1, index)?, 0, 6);
    let fixed_samples = size(c.int("sampling_ratio")?.unwrap_or(0))?;

    let image = c.clamp(c.along(narrow_indices(c, c.arg(2)?)?, 0, 6)?, 0.0, batch as f64 - 1.0)?;
    let one = c.scalar(dtype, 1);
    let mut axes = vec![vec![Tap { index: image, weight: one }]];
    let (mut count, mut unused) = (one, c.scalar(DType::Bool, false));
    for (axis, first, extent, name) in
        [(2, 1, height, "output_height"), (4, 0, width, "output_width")]
    {
        let (start, bins) = (side(first)?, c.count(name)?.unwrap_or(1));
        let len = c.sub(side(first + 2)?, start)?;
        let bin = c.div(if centred { len } else { c.max(len, 1.0)? }, bins as f64)?;
        let samples = match fixed_samples {
            0 => c.unary(crate::graph::Unary::Ceil, bin)?,
            fixed => c.scalar(dtype, fixed as u64),
        };
        let most = c.list::<i64>(samples)?.into_iter().fold(1, i64::max);
        let sample = c.count_along(dtype, size(most)?, axis + 1, 6)?;
        let within_bin = c.div(c.add(sample, 0.5)?, c.max(samples, 1.0)?)?;
        let position =
            c.mul_add(c.add(c.count_along(dtype, bins, axis, 6)?, within_bin)?, bin, start)?;
        let near = c.equal(position, c.clamp(position, -1.0, extent as f64)?)?;
        let inside = c.clamp(position, 0.0, extent as f64 - 1.0)?;
        let masked = |tap: Tap| Ok(Tap { weight: c.select(near, tap.weight, 0.0)?, ..tap });
        let taps = taps(c, inside, extent, Interpolation::Linear, Edge::Border)?;
        axes.push(taps.into_iter().map(masked).collect::<Result<_>>()?);
        count = c.mul(count, c.relu(samples)?)?;
        unused = c.or(unused, c.less_or_equal(samples, sample)?)?;
    }

    let data = c.reshape(c.move_axis(x, 1, 0)?, &[1, channels, 1, 1, 1, batch * height * width])?;
    let sampled =
        |join, idle| c.select(unused, idle, blend(c, data, &[batch, height, width], &axes, join)?);
    let pooled = match c.choice("mode", &[("avg", false), ("max", true)])? {
        true => c.reduce(Reduction::Max, sampled(Binary::Max, f64::NEG_INFINITY)?, &[3, 5])?,
        false => c.div(c.sum(sampled(Binary::Add, 0.0)?, &[3, 5])?, count)?,
    };
    c.squeeze(c.select(c.equal(count, 0.0)?, 0.0, pooled)?, &[3, 5])
}

/// Pools one axis at a time, with a mask of the elements in each bin.
fn max_roi_pool(c: &Call) -> Result<Value> {
    let (x, boxes, bins) = (c.arg(0)?, c.arg(1)?, sizes(c.required("pooled_shape", Call::ints)?)?);
    ensure!(c.rank(x) == 4 && bins.len() == 2, "it pools images of two axes");
    let (dtype, scale) = (c.dtype(x), c.float_or("spatial_scale", 1.0)?);
    let side = |index| c.along(c.floor(c.mul_add(c.index(boxes, 1, index)?, scale, 0.5)?)?, 0, 5);
    let mut y = c.take(x, c.cast(c.index(boxes, 1, 0)?, DType::I32)?, 0)?;
    for (axis, first) in [(3, 1), (2, 2)] {
        let (start, count) = (side(first)?, bins[axis - 2] as f64);
        let len = c.max(c.add(c.sub(side(first + 2)?, start)?, 1.0)?, 1.0)?;
        // Bin edges and elements, both times the number of bins, are whole numbers.
        let low = c.mul(c.count_along(dtype, bins[axis - 2], axis, 5)?, len)?;
        let at =
            c.mul(c.sub(c.count_along(dtype, c.extent(y, axis)?, axis + 1, 5)?, start)?, count)?;
        let overlaps = c.and(c.less(low, c.add(at, count)?)?, c.less(at, c.add(low, len)?)?)?;
        let candidates = c.select(overlaps, c.unsqueeze(y, axis)?, f64::NEG_INFINITY)?;
        y = c.squeeze(c.reduce(Reduction::Max, candidates, &[axis + 1])?, &[axis + 1])?;
    }
    c.select(c.equal(y, f64::NEG_INFINITY)?, 0.0, y)
}
