//! Convolutions, and the attributes of sliding windows that pools share.

use super::{Operator, many, one};
use crate::{
    Result, Value,
    error::ensure,
    graph::{Binary, Conv, ConvAxis, Window},
    onnx::{Call, positive, product, size, sizes},
};

pub(super) const OPERATORS: &[Operator] = &[
    one("Conv", conv),
    one("ConvTranspose", conv_transpose),
    one("Col2Im", col2im),
    many("CausalConvWithState", causal_conv).in_f32(),
];

#[derive(Clone, Copy, PartialEq)]
enum AutoPad {
    Explicit,
    /// An odd element of padding goes at the end.
    Upper,
    Lower,
}

impl AutoPad {
    fn read(c: &Call) -> Result<Self> {
        let explicit =
            [("NOTSET", Self::Explicit), ("VALID", Self::Explicit), ("", Self::Explicit)];
        c.choice(
            "auto_pad",
            &[&explicit[..], &[("SAME_UPPER", Self::Upper), ("SAME_LOWER", Self::Lower)]].concat(),
        )
    }

    /// The part of `total` padding that goes at the start.
    fn leading(self, total: usize) -> usize {
        if self == Self::Upper { total / 2 } else { total.div_ceil(2) }
    }
}

/// An attribute with `len` sizes, each `default` where it is absent.
fn per_axis(c: &Call, name: &str, len: usize, default: usize) -> Result<Vec<usize>> {
    let list = c.ints(name)?.filter(|list| !list.is_empty());
    let list = list.map_or(Ok(vec![default; len]), sizes).map_err(|error| error.within(name))?;
    ensure!(list.len() == len, "`{name}` has {} numbers, where {len} are needed", list.len());
    ensure!(list.iter().all(|&n| n >= default), "`{name}` must be positive, but is {list:?}");
    Ok(list)
}

/// The windows of `kernel` as `strides`, `dilations` and `pads` give them.
pub(super) fn explicit_windows(c: &Call, kernel: &[usize]) -> Result<Vec<Window>> {
    let rank = kernel.len();
    ensure!(rank > 0 && !kernel.contains(&0), "{kernel:?} is no kernel size");
    let (strides, dilations) =
        (per_axis(c, "strides", rank, 1)?, per_axis(c, "dilations", rank, 1)?);
    let pads = per_axis(c, "pads", 2 * rank, 0)?;
    let window = |i: usize| Window {
        size: kernel[i],
        stride: strides[i],
        dilation: dilations[i],
        padding: (pads[i], pads[rank + i]),
    };
    Ok((0..rank).map(window).collect())
}

/// The windows of `kernel` over `input`, with `auto_pad` applied.
pub(super) fn windows(c: &Call, input: &[usize], kernel: &[usize]) -> Result<Vec<Window>> {
    ensure!(
        input.len() == kernel.len(),
        "a kernel of {kernel:?} does not suit an image of {input:?}"
    );
    let (mut windows, auto_pad) = (explicit_windows(c, kernel)?, AutoPad::read(c)?);
    if auto_pad != AutoPad::Explicit {
        for (window, &extent) in windows.iter_mut().zip(input) {
            let last_start = extent.saturating_sub(1) / window.stride * window.stride;
            let total = (last_start + window.span()).saturating_sub(extent);
            window.padding = (auto_pad.leading(total), total - auto_pad.leading(total));
        }
    }
    Ok(windows)
}

/// The spatial extents of `weights`, which `kernel_shape` may repeat.
pub(super) fn kernel_of(c: &Call, weights: Value) -> Result<Vec<usize>> {
    let kernel = c.image_dims(weights)?.2;
    let declared = c.ints("kernel_shape")?.map(sizes).transpose()?;
    ensure!(
        declared.is_none_or(|declared| declared.is_empty() || declared == kernel),
        "`kernel_shape` differs from the weights' {kernel:?}"
    );
    Ok(kernel)
}

pub(super) fn add_bias(c: &Call, y: Value, bias: Option<Value>) -> Result<Value> {
    let Some(bias) = bias else { return Ok(y) };
    let channels = c.extent(y, 1)?;
    ensure!(
        c.ty(bias).len() == channels,
        "a bias of {} does not suit {channels} channels",
        c.ty(bias)
    );
    c.add(y, c.along(bias, 1, c.rank(y))?)
}

/// Scales each channel of a convolution's result, and adds the bias in input 2.
fn finish(c: &Call, y: Value, scale: Option<Value>) -> Result<Value> {
    let y = scale.map_or(Ok(y), |scale| c.mul(y, c.along(scale, 1, c.rank(y))?))?;
    add_bias(c, y, c.optional(2))
}

pub(super) fn conv(c: &Call) -> Result<Value> {
    let (x, (weights, scale)) = (c.arg(0)?, c.factored(c.arg(1)?, Some(0))?);
    let windows = windows(c, &c.image_dims(x)?.2, &kernel_of(c, weights)?)?;
    let axes = windows.into_iter().map(ConvAxis::from).collect();
    let y = c.conv(x, weights, Conv { axes, groups: c.count("group")?.unwrap_or(1) })?;
    finish(c, y, scale)
}

/// A convolution of the spread-out input with the flipped weights.
fn conv_transpose(c: &Call) -> Result<Value> {
    let (x, groups) = (c.arg(0)?, c.count("group")?.unwrap_or(1));
    let (weights, scale) = c.factored(c.arg(1)?, (groups == 1).then_some(1))?;
    let (input, kernel) = (c.image_dims(x)?.2, kernel_of(c, weights)?);
    let rank = kernel.len();
    ensure!(input.len() == rank, "a kernel of {kernel:?} does not suit an image of {input:?}");
    let (auto_pad, extra) = (AutoPad::read(c)?, per_axis(c, "output_padding", rank, 0)?);
    let asked = sizes(c.ints("output_shape")?.unwrap_or(&[]))?;
    ensure!(
        [0, rank, rank + 2].contains(&asked.len()),
        "{asked:?} is no output shape for {input:?}"
    );

    let mut axes = Vec::new();
    for (i, window) in explicit_windows(c, &kernel)?.into_iter().enumerate() {
        let spread = positive(input[i] as i64)? * window.stride - window.stride + 1;
        let reach = size(window.span() as i64 - 1)?;
        let full = spread + reach + extra[i];
        let output = match asked.len() {
            0 if auto_pad == AutoPad::Explicit => None,
            0 => Some(input[i] * window.stride),
            len => Some(asked[len - rank + i]),
        };
        let (cut, output) = match output {
            Some(output) => (auto_pad.leading(full.saturating_sub(output)), output),
            None => (window.padding.0, full.saturating_sub(window.padding.0 + window.padding.1)),
        };
        let pad_before = reach as isize - cut as isize;
        let pad_after = (output + cut) as isize - spread as isize;
        axes.push(ConvAxis {
            stride: 1,
            dilation: window.dilation,
            spread: window.stride,
            pad_before,
            pad_after,
        });
    }

    let (inputs, outputs, _) = c.image_dims(weights)?;
    // Reversing all taps as one axis flips each of the kernel's axes.
    let split = [groups, inputs / groups, outputs, product(&kernel)];
    let flipped = c.flip(c.reshape(weights, &split)?, 3)?;
    let shape = [&[groups * outputs, inputs / groups], &kernel[..]].concat();
    let weights = c.rearrange(flipped, &split, &[0, 2, 1, 3], &shape)?;
    finish(c, c.conv(x, weights, Conv { axes, groups })?, scale)
}

/// Adds each column's elements to where its window lies; padding goes to a spare position.
fn col2im(c: &Call) -> Result<Value> {
    let x = c.arg(0)?;
    let (image, block) = (sizes(&c.list(c.arg(1)?)?)?, sizes(&c.list(c.arg(2)?)?)?);
    c.check_table(&image)?;
    let ([batch, rows, columns], taps, spare) = (c.dims(x)?, product(&block), product(&image));
    let targets = c.windows(c.positions(&image)?, &windows(c, &image, &block)?, spare as f64)?;
    let targets = c.rearrange(targets, &[columns, taps], &[1, 0], &[1, 1, taps * columns])?;
    let channels = rows / taps;
    let updates = c.reshape(x, &[batch, channels, taps * columns])?;
    let zeros = c.broadcast(c.scalar(c.dtype(x), 0), &[batch, channels, spare + 1])?;
    let sums = c.scatter(zeros, targets, updates, 2, Some(Binary::Add))?;
    c.reshape(c.slice(sums, 2, 0, spare, 1)?, &[&[batch, channels], &image[..]].concat())
}

fn causal_conv(c: &Call) -> Result<Vec<Value>> {
    let (x, weights) = (c.arg(0)?, c.arg(1)?);
    let ([_, channels, len], [_, _, taps]) = (c.dims(x)?, c.dims(weights)?);
    let history = taps.saturating_sub(1);
    let joined = match c.optional(3) {
        Some(past) => c.concat(&[past, x], 2)?,
        None => c.pad_with(x, &[(0, 0), (0, 0), (history, 0)], 0.0)?,
    };
    let y = c.conv(joined, weights, Conv { axes: vec![ConvAxis::default()], groups: channels })?;
    let y = add_bias(c, y, c.optional(2))?;
    let gated = c.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    Ok(vec![if gated { c.silu(y)? } else { y }, c.slice(joined, 2, len, history, 1)?])
}

/// Lowers an operator on images whose first input and result have their channels last, if `last`.
pub(super) fn channels_last(
    c: &Call,
    last: bool,
    lower: impl FnOnce(&Call) -> Result<Value>,
) -> Result<Value> {
    let x = c.arg(0)?;
    let channels = if last { c.rank(x).saturating_sub(1) } else { 1 };
    let others = (1..c.input_count()).map(|index| c.optional(index));
    let inputs = [Some(c.move_axis(x, channels, 1)?)].into_iter().chain(others);
    c.move_axis(lower(&c.with_inputs(inputs))?, 1, channels)
}
