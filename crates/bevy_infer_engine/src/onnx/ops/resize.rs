//! Resize and Upsample.

use super::{Operator, one, shape::listed_axes};
use crate::{
    DType, Result, Tensor, Value,
    error::ensure,
    graph::{Filter, Interpolation},
    onnx::{Call, size, sizes},
};

const ALIGNED_CORNERS: &str = "with `align_corners` and a scale that gives a fractional size, a file \
    from PyTorch maps to the rounded size, as PyTorch and ONNX Runtime do. Any other follows the \
    standard, which maps to the fractional one.";

pub(super) const OPERATORS: &[Operator] =
    &[one("Resize", resize).note(ALIGNED_CORNERS), one("Upsample", resize)];

/// How one axis changes.
struct Axis {
    axis: usize,
    from: usize,
    to: usize,
    /// What `from` is scaled to, before that is rounded to `to`.
    exact: f64,
    /// The part of the axis that `tf_crop_and_resize` reads, as fractions.
    crop: (f64, f64),
}

/// Where each element of the result lies in the input.
#[derive(Clone, Copy, PartialEq)]
enum Mapping {
    HalfPixel,
    HalfPixelSymmetric,
    PyTorchHalfPixel,
    TensorFlowHalfPixel,
    AlignCorners,
    Asymmetric,
    Crop,
}

impl Mapping {
    fn read(c: &Call) -> Result<Self> {
        let options = [
            ("half_pixel", Self::HalfPixel),
            ("half_pixel_symmetric", Self::HalfPixelSymmetric),
            ("pytorch_half_pixel", Self::PyTorchHalfPixel),
            ("tf_half_pixel_for_nn", Self::TensorFlowHalfPixel),
            ("align_corners", Self::AlignCorners),
            ("asymmetric", Self::Asymmetric),
            ("tf_crop_and_resize", Self::Crop),
        ];
        if c.opset() < 11 {
            Ok(Self::Asymmetric)
        } else {
            c.choice("coordinate_transformation_mode", &options)
        }
    }

    fn position(self, axis: &Axis, index: usize) -> f64 {
        let (i, from, (start, end)) = (index as f64, axis.from as f64, axis.crop);
        // A scale such as 1/3 is inexact; rounding to `f32` puts whole positions back.
        let unscaled = |at: f64| f64::from((at * from / axis.exact) as f32);
        match self {
            Self::PyTorchHalfPixel | Self::AlignCorners if axis.to == 1 => 0.0,
            Self::HalfPixel | Self::PyTorchHalfPixel => unscaled(i + 0.5) - 0.5,
            Self::HalfPixelSymmetric => {
                unscaled(i + 0.5 + (axis.exact - axis.to as f64) / 2.0) - 0.5
            }
            Self::TensorFlowHalfPixel => unscaled(i + 0.5),
            Self::AlignCorners => i * (from - 1.0) / (axis.exact - 1.0),
            Self::Asymmetric => unscaled(i),
            Self::Crop if axis.to == 1 => (start + end) / 2.0 * (from - 1.0),
            Self::Crop => (start + i * (end - start) / (axis.exact - 1.0)) * (from - 1.0),
        }
    }
}

/// An input's numbers; none if it is absent or empty.
fn numbers<T: crate::graph::Element>(c: &Call, index: usize) -> Result<Vec<T>> {
    c.optional(index).filter(|&x| !c.ty(x).is_empty()).map_or(Ok(Vec::new()), |x| c.list(x))
}

fn read_axes(c: &Call, shape: &[usize], mapping: Mapping) -> Result<Vec<Axis>> {
    let scales: Vec<f32> = match c.floats("scales")? {
        Some(scales) => scales.to_vec(),
        None => numbers(c, if c.opset() < 11 { 1 } else { 2 })?,
    };
    let targets = sizes(&numbers(c, 3)?)?;
    ensure!(scales.is_empty() != targets.is_empty(), "it needs either scales or sizes");
    let (listed, count) = (c.ints("axes")?, scales.len().max(targets.len()));
    ensure!(
        listed.is_some() || count == shape.len(),
        "{shape:?} cannot be resized by {count} numbers"
    );
    let axes = listed_axes(listed, shape.len(), count)?;
    let crops = if c.optional(1).is_some() && mapping == Mapping::Crop {
        numbers(c, 1)?
    } else {
        Vec::new()
    };
    ensure!(
        mapping != Mapping::Crop || crops.len() == 2 * count,
        "`roi` needs {} numbers",
        2 * count
    );

    type Pick = Option<fn(f64, f64) -> f64>;
    let policies: [(_, Pick); 3] =
        [("stretch", None), ("not_larger", Some(f64::min)), ("not_smaller", Some(f64::max))];
    let ratios = axes.iter().zip(&targets).map(|(&axis, &to)| to as f64 / shape[axis] as f64);
    let common =
        c.choice("keep_aspect_ratio_policy", &policies)?.and_then(|pick| ratios.reduce(pick));
    let read = |(i, axis): (usize, usize)| {
        let from = shape[axis];
        let (exact, to) = match (scales.get(i), common) {
            (Some(&scale), _) => {
                ensure!(scale.is_normal() && scale.is_sign_positive(), "a scale is {scale}");
                // Exporters and other runtimes find the size in `f32`.
                (from as f64 * f64::from(scale), size((from as f32 * scale) as i64)?)
            }
            (None, Some(scale)) => {
                (from as f64 * scale, size((from as f64 * scale).round() as i64)?)
            }
            (None, None) => (targets[i] as f64, targets[i]),
        };
        let rounds = mapping == Mapping::AlignCorners && c.is_from_pytorch();
        let exact = if rounds { to as f64 } else { exact };
        let crop = crops.get(i).map_or((0.0, 1.0), |&start| (start, crops[count + i]));
        Ok(Axis { axis, from, to, exact, crop })
    };
    axes.iter().copied().enumerate().map(read).collect()
}

fn resize(c: &Call) -> Result<Value> {
    let (x, mapping) = (c.arg(0)?, Mapping::read(c)?);
    let cubic = Interpolation::Cubic(c.float_or("cubic_coeff_a", -0.75)?);
    let (nearest, linear) = (Interpolation::Nearest, Interpolation::Linear);
    let interpolation = c.choice(
        "mode",
        &[("nearest", nearest), ("linear", linear), ("bilinear", linear), ("cubic", cubic)],
    )?;
    type Round = fn(f64) -> f64;
    let roundings: [(_, Round); 4] = [
        ("round_prefer_floor", |at| (at - 0.5).ceil()),
        ("round_prefer_ceil", |at| (at + 0.5).floor()),
        ("floor", f64::floor),
        ("ceil", f64::ceil),
    ];
    let rounding = c.choice("nearest_mode", &roundings)?;
    let (antialias, drops_outside) =
        (c.flag("antialias", false)?, c.flag("exclude_outside", false)?);
    let beyond = c.float_or("extrapolation_value", 0.0)?;

    let ty = c.ty(x);
    let blends = interpolation != nearest;
    let mut y = if blends && ty.dtype != DType::F64 { c.cast(x, DType::F32)? } else { x };
    let mut outside = Vec::new();
    for axis in read_axes(c, &ty.shape, mapping)? {
        if axis.from == axis.to && axis.exact == axis.to as f64 && axis.crop == (0.0, 1.0) {
            continue;
        }
        c.check_table(&[axis.from.max(axis.to), 4])?;
        let mut positions: Vec<f64> = (0..axis.to).map(|i| mapping.position(&axis, i)).collect();
        if mapping == Mapping::Crop {
            let within = |at: &f64| (0.0..=axis.from as f32 - 1.0).contains(&(*at as f32));
            let mask = Tensor::new([axis.to], positions.iter().map(|at| !within(at)).collect())?;
            outside.push(c.along(c.constant(mask), axis.axis, ty.rank())?);
        }
        let shrinks = axis.exact < axis.from as f64;
        if !blends {
            let round: Round = match c.opset() {
                11.. => rounding,
                _ if shrinks => f64::ceil,
                _ => f64::floor,
            };
            positions.iter_mut().for_each(|at| *at = round(*at));
        }
        let stretch = if antialias && shrinks { axis.from as f64 / axis.exact } else { 1.0 };
        y =
            c.resample(y, axis.axis, &positions, Filter { interpolation, stretch, drops_outside })?;
    }
    for mask in outside {
        y = c.select(mask, beyond, y)?;
    }
    c.cast(if blends && !ty.dtype.is_float() { c.round(y)? } else { y }, ty.dtype)
}
