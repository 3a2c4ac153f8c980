//! Pooling.

use super::{
    Operator,
    conv::{explicit_windows, windows},
    many, one,
    reduce::p_norm,
};
use crate::{
    DType, Result, TensorType, Value,
    error::ensure,
    graph::{Reduction, Window},
    onnx::{Call, sizes, unsupported},
};

const OTHER_SHAPE: &str = "an `output_shape` other than the inferred one is refused: the standard \
    and ONNX Runtime disagree on what the indices then mean.";

pub(super) const OPERATORS: &[Operator] = &[
    many("MaxPool", max_pool),
    one("AveragePool", average_pool).in_f32(),
    one("LpPool", lp_pool).in_f32(),
    one("GlobalMaxPool", |c| global(c, Reduction::Max, c.arg(0)?)),
    one("GlobalAveragePool", |c| global(c, Reduction::Mean, c.arg(0)?)),
    one("GlobalLpPool", |c| p_norm(c, c.arg(0)?, power(c)?, |x| global(c, Reduction::Sum, x)))
        .in_f32(),
    one("MaxUnpool", max_unpool).note(OTHER_SHAPE),
];

pub(super) fn global(c: &Call, kind: Reduction, x: Value) -> Result<Value> {
    c.reduce(kind, x, &(2..c.rank(x)).collect::<Vec<_>>())
}

fn kernel_shape(c: &Call) -> Result<Vec<usize>> {
    sizes(c.required("kernel_shape", Call::ints)?)
}

/// The windows as they are declared, and with the further padding that `ceil_mode` calls for.
fn pool_windows(c: &Call) -> Result<[Vec<Window>; 2]> {
    let input = c.image_dims(c.arg(0)?)?.2;
    let declared = windows(c, &input, &kernel_shape(c)?)?;
    let mut extended = declared.clone();
    if c.flag("ceil_mode", false)? {
        for (window, &extent) in extended.iter_mut().zip(&input) {
            let data_end = window.padding.0 + extent;
            let padded = data_end + window.padding.1;
            let last_start = padded.saturating_sub(window.span()).next_multiple_of(window.stride);
            // A window that would start past the data is left out.
            let last_start = if last_start < data_end {
                last_start
            } else {
                last_start.saturating_sub(window.stride)
            };
            window.padding.1 = (last_start + window.span()).saturating_sub(data_end);
        }
    }
    Ok([declared, extended])
}

pub(super) fn max_pool(c: &Call) -> Result<Vec<Value>> {
    let (x, [_, windows]) = (c.arg(0)?, pool_windows(c)?);
    let (largest, column_major) = (c.max_pool(x, &windows)?, c.flag("storage_order", false)?);
    if c.output_count() < 2 {
        return Ok(vec![largest]);
    }
    let (shape, nowhere) = (c.shape(x), f64::from(i32::MAX));
    let taps: Vec<usize> = (shape.len()..).take(windows.len()).collect();
    let values = c.windows(x, &windows, f64::NEG_INFINITY)?;
    let smaller = c.less(values, c.reduce(Reduction::Max, values, &taps)?)?;
    let candidates =
        c.select(smaller, nowhere, c.windows(c.positions(&shape)?, &windows, nowhere)?)?;
    let mut first = c.squeeze(c.reduce(Reduction::Min, candidates, &taps)?, &taps)?;
    if column_major {
        let order: Vec<usize> = (0..2).chain((2..shape.len()).rev()).collect();
        let reversed: Vec<usize> = order.iter().map(|&axis| shape[axis]).collect();
        first = c.take(c.flatten(c.transpose(c.positions(&reversed)?, &order)?)?, first, 0)?;
    }
    Ok(vec![largest, c.cast(first, DType::I64)?])
}

pub(super) fn average_pool(c: &Call) -> Result<Value> {
    let (x, [declared, mut windows]) = (c.arg(0)?, pool_windows(c)?);
    if !c.flag("count_include_pad", false)? {
        return c.average_pool(x, &windows);
    }
    // Declared padding counts as data. What `ceil_mode` adds to it never does.
    let mut counted = vec![(0, 0); 2];
    for (window, declared) in windows.iter_mut().zip(declared) {
        let after = window.padding.1.min(declared.padding.1);
        counted.push((window.padding.0, after));
        window.padding = (0, window.padding.1 - after);
    }
    c.average_pool(c.pad_with(x, &counted, 0.0)?, &windows)
}

fn power(c: &Call) -> Result<f64> {
    if c.opset() < 2 { c.float_or("p", 2.0) } else { Ok(c.count("p")?.unwrap_or(2) as f64) }
}

fn lp_pool(c: &Call) -> Result<Value> {
    let [_, windows] = pool_windows(c)?;
    p_norm(c, c.arg(0)?, power(c)?, |x| c.pool(Reduction::Sum, x, &windows, 0.0))
}

fn max_unpool(c: &Call) -> Result<Value> {
    let x = c.arg(0)?;
    let (mut ty, windows) = (c.ty(x), explicit_windows(c, &kernel_shape(c)?)?);
    ensure!(ty.rank() == windows.len() + 2, "`kernel_shape` does not suit {ty}");
    for (extent, window) in ty.shape[2..].iter_mut().zip(windows) {
        let padded = extent.saturating_sub(1) * window.stride + window.span();
        *extent = padded.saturating_sub(window.padding.0 + window.padding.1);
    }
    c.check_result(&ty)?;
    if let Some(asked) = c.optional(2)
        && sizes(&c.list(asked)?)? != ty.shape
    {
        return unsupported(format!(
            "an output shape other than {:?}; pad the input of the pool",
            ty.shape
        ));
    }
    let zeros = c.full(&TensorType::new(ty.dtype, [ty.len()]), 0)?;
    c.reshape(c.scatter(zeros, c.flatten(c.arg(1)?)?, c.flatten(x)?, 0, None)?, &ty.shape)
}
