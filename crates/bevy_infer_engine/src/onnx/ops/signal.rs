//! Fourier transforms, window functions and mel filters.

use std::f64::consts::TAU;

use super::{Operator, one};
use crate::{
    DType, Result, Tensor, Value,
    error::ensure,
    graph::{Binary, Window},
    onnx::{Call, axis, positive, product, size},
};

const QUADRATIC: &str =
    "a product with the transform's matrix, so time and memory grow with the square of the length.";

pub(super) const OPERATORS: &[Operator] = &[
    one("DFT", dft).in_f32().note(QUADRATIC),
    one("STFT", stft).in_f32().note("as `DFT`, for each frame."),
    one("HannWindow", |c| cosine_window(c, [0.5, -0.5, 0.0])),
    one("HammingWindow", |c| cosine_window(c, [25.0 / 46.0, -21.0 / 46.0, 0.0])),
    one("BlackmanWindow", |c| cosine_window(c, [0.42, -0.5, 0.08])),
    one("MelWeightMatrix", mel_weight_matrix),
];

/// Transforms `[.., samples, 1 or 2]`, cut or padded to `len` samples, into `[.., bins, 2]`.
fn fourier(c: &Call, x: Value, len: usize, bins: usize, inverse: bool) -> Result<Value> {
    let ty = c.ty(x);
    let at = axis(-2, ty.rank())?;
    let (samples, parts) = (ty.shape[at].min(len), ty.shape[at + 1]);
    ensure!(parts == 1 || parts == 2, "{ty} holds neither real nor complex numbers");
    c.check_table(&[len, 4])?;

    // Multiplying by each root of unity, as a matrix on the real and imaginary parts.
    let (sign, gain) = if inverse { (1.0, 1.0 / len as f64) } else { (-1.0, 1.0) };
    let rotation = |turn: usize| {
        let (sin, cos) = (sign * TAU * turn as f64 / len as f64).sin_cos();
        [cos, sin, -sin, cos].map(|entry| entry * gain)
    };
    let rotations = Tensor::new([len, 2, 2], (0..len).flat_map(rotation).collect())?.cast(ty.dtype);
    let turns =
        c.mul(c.count_along(DType::I32, samples, 0, 4)?, c.count_along(DType::I32, bins, 2, 4)?)?;
    let rotations =
        c.rearrange(c.constant(rotations), &[len, 2, 2], &[1, 0, 2], &[1, 2, len, 2])?;
    let matrix = c.gather(
        c.slice(rotations, 1, 0, parts, 1)?,
        c.binary(Binary::Rem, turns, len as f64)?,
        2,
    )?;

    let rows =
        c.reshape(c.slice(x, at, 0, samples, 1)?, &[product(&ty.shape[..at]), samples * parts])?;
    let y = c.matmul(rows, c.reshape(matrix, &[samples * parts, bins * 2])?)?;
    c.reshape(y, &[&ty.shape[..at], &[bins, 2]].concat())
}

fn dft(c: &Call) -> Result<Value> {
    let x = c.arg(0)?;
    let default = if c.opset() < 20 { 1 } else { -2 };
    let along = c
        .optional(2)
        .map_or_else(|| c.axis_of(x, default), |given| axis(c.number(given)?, c.rank(x)))?;
    let at = axis(-2, c.rank(x))?;
    ensure!(along <= at, "the last axis holds the parts of complex numbers");
    let (x, extent) = (c.move_axis(x, along, at)?, c.extent(x, along)? as i64);
    let (inverse, one_sided) = (c.flag("inverse", false)?, c.flag("onesided", false)?);
    let natural = if inverse && one_sided { 2 * (extent - 1) } else { extent };
    let len = positive(c.optional(1).map_or(Ok(natural), |len| c.number(len))?)?;

    let y = if inverse && one_sided {
        // Each bin but the first and the middle one also stands for its mirror image.
        let kept = c.extent(x, at)?.min(len / 2 + 1);
        let bin = c.count_along(DType::I32, kept, 0, 2)?;
        let unpaired = c.equal(c.binary(Binary::Rem, c.mul(bin, 2.0)?, len as f64)?, 0.0)?;
        let x = c.slice(x, at, 0, kept, 1)?;
        c.slice(
            fourier(c, c.select(unpaired, x, c.mul(x, 2.0)?)?, len, len, true)?,
            at + 1,
            0,
            1,
            1,
        )?
    } else {
        fourier(c, x, len, if one_sided { len / 2 + 1 } else { len }, inverse)?
    };
    c.move_axis(y, at, along)
}

fn stft(c: &Call) -> Result<Value> {
    let (x, hop, window) = (c.arg(0)?, positive(c.number(c.arg(1)?)?)?, c.optional(2));
    let x = if c.rank(x) == 2 { c.unsqueeze(x, 2)? } else { x };
    let [_, samples, _] = c.dims(x)?;
    let natural = window.map_or(samples, |window| c.ty(window).len()) as i64;
    let len = positive(c.optional(3).map_or(Ok(natural), |len| c.number(len))?)?;
    let frames =
        c.move_axis(c.windows(c.move_axis(x, 2, 1)?, &[Window::new(len, hop)], 0.0)?, 1, 3)?;
    let frames =
        window.map_or(Ok(frames), |window| c.mul(frames, c.reshape(window, &[len, 1])?))?;
    fourier(c, frames, len, if c.flag("onesided", true)? { len / 2 + 1 } else { len }, false)
}

/// A constant with the element type that `output_datatype` names.
fn table(c: &Call, shape: &[usize], entry: impl Fn(usize) -> f64) -> Result<Value> {
    c.check_table(shape)?;
    let tensor = Tensor::new(shape, (0..product(shape)).map(entry).collect())?;
    Ok(c.constant(tensor.cast(c.element_type("output_datatype")?.unwrap_or(DType::F32))))
}

fn cosine_window(c: &Call, [offset, first, second]: [f64; 3]) -> Result<Value> {
    let len = size(c.number(c.arg(0)?)?)?;
    let period = len as f64 - if c.flag("periodic", true)? { 0.0 } else { 1.0 };
    table(c, &[len], |i| {
        let angle = TAU * i as f64 / period;
        offset + first * angle.cos() + second * (2.0 * angle).cos()
    })
}

fn mel_weight_matrix(c: &Call) -> Result<Value> {
    let numbers = c.host_data(&c.args_from(0)?)?;
    let numbers: Vec<f64> = numbers.iter().filter_map(|n| n.to_vec().first().copied()).collect();
    let [filters, len, rate, low, high] = numbers[..] else {
        return Err(crate::Error::Invalid("it takes five numbers".into()));
    };
    let (filters, bins) = (positive(filters as i64)?, size(len as i64)? / 2 + 1);
    let mel = |hertz: f64| (1.0 + hertz / 700.0).log10();
    let corner = |i: usize| {
        let mel = mel(low) + i as f64 * (mel(high) - mel(low)) / (filters + 2) as f64;
        ((len + 1.0) * 700.0 * (10f64.powf(mel) - 1.0) / rate).floor()
    };
    table(c, &[bins, filters], |i| {
        let (bin, [start, peak, end]) =
            ((i / filters) as f64, [0, 1, 2].map(|n| corner(i % filters + n)));
        match bin {
            _ if bin == peak => 1.0,
            _ if start < bin && bin < peak => (bin - start) / (peak - start),
            _ if peak < bin && bin < end => (end - bin) / (end - peak),
            _ => 0.0,
        }
    })
}
