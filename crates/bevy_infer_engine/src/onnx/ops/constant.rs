//! Operators that make tensors from attributes and shapes, or change their type.

use super::{Operator, one};
use crate::{
    DType, Error, Result, Tensor, TensorType, Value,
    error::ensure,
    limits::check_rank,
    onnx::{Call, size, sizes, unsupported},
};

pub(super) const OPERATORS: &[Operator] = &[
    one("Constant", constant),
    one("ConstantOfShape", constant_of_shape),
    one("EyeLike", eye_like),
    one("Range", range),
    one("Cast", |c| cast(c, c.required("to", Call::element_type)?))
        .note("a float beyond an integer type's range saturates, and NaN gives 0."),
    one("CastLike", |c| cast(c, c.dtype(c.arg(1)?))),
    one("BitCast", bit_cast).note("to or from a float type, it runs on the CPU."),
    one("OptionalHasElement", |c| Ok(c.scalar(DType::Bool, c.optional(0).is_some())))
        .note("for a plain tensor or an input that is left out."),
    one("OptionalGetElement", |c| c.arg(0)).note("for a plain tensor."),
];

fn constant(c: &Call) -> Result<Value> {
    if let Some(value) = c.tensor("value")?.or(c.tensor("sparse_value")?) {
        return Ok(value);
    }
    let tensor = match (
        c.float("value_float")?,
        c.int("value_int")?,
        c.floats("value_floats")?,
        c.ints("value_ints")?,
    ) {
        (Some(float), ..) => Tensor::scalar(float as f32),
        (_, Some(int), ..) => Tensor::scalar(int),
        (_, _, Some(floats), _) => Tensor::new([floats.len()], floats.to_vec())?,
        (.., Some(ints)) => Tensor::new([ints.len()], ints.to_vec())?,
        _ if c.text("value_string")?.is_some() || c.texts("value_strings")?.is_some() => {
            return unsupported("string tensors; export the model without them");
        }
        _ => return Err(Error::Invalid("it has no value".into())),
    };
    Ok(c.constant(tensor))
}

fn constant_of_shape(c: &Call) -> Result<Value> {
    let shape = sizes(&c.list(c.arg(0)?)?)?;
    check_rank(shape.len())?;
    let value = c.tensor("value")?.unwrap_or_else(|| c.scalar(DType::F32, 0));
    c.broadcast(c.reshape(value, &[])?, &shape)
}

/// Column less row, for each element of a matrix: the number of the diagonal that it is on.
pub(super) fn diagonals(c: &Call, rows: usize, columns: usize) -> Result<Value> {
    c.sub(c.count_along(DType::I32, columns, 1, 2)?, c.count_along(DType::I32, rows, 0, 2)?)
}

fn eye_like(c: &Call) -> Result<Value> {
    let x = c.arg(0)?;
    let [rows, columns] = c.dims(x)?;
    let ones = c.equal(diagonals(c, rows, columns)?, c.int("k")?.unwrap_or(0) as f64)?;
    c.cast(ones, c.element_type("dtype")?.unwrap_or(c.dtype(x)))
}

fn range(c: &Call) -> Result<Value> {
    let (start, limit, delta) = (c.arg(0)?, c.arg(1)?, c.arg(2)?);
    let dtype = c.dtype(start);
    c.ignore("stash_type");
    ensure!(c.number::<f64>(delta)? != 0.0, "the step is 0");
    let len = if dtype.is_float() {
        ((c.number::<f64>(limit)? - c.number::<f64>(start)?) / c.number::<f64>(delta)?).ceil()
            as i64
    } else {
        let exact = |value| c.number::<i64>(value).map(i128::from);
        let (distance, step) = (exact(limit)? - exact(start)?, exact(delta)?);
        let steps = ((distance * step.signum()).max(0) as u128).div_ceil(step.unsigned_abs());
        steps.try_into().unwrap_or(i64::MAX)
    };
    let wide = dtype.widened();
    let known = |value| c.reshape(c.constant(c.data(value)?.cast(wide)), &[]);
    let counts = c.iota(&TensorType::new(wide, [size(len.max(0))?]), 0)?;
    c.cast(c.mul_add(counts, known(delta)?, known(start)?)?, dtype)
}

fn cast(c: &Call, dtype: DType) -> Result<Value> {
    // Both concern only 8-bit floats.
    ["saturate", "round_mode"].into_iter().for_each(|name| c.ignore(name));
    c.cast(c.arg(0)?, dtype)
}

fn bit_cast(c: &Call) -> Result<Value> {
    let (x, to) = (c.arg(0)?, c.required("to", Call::element_type)?);
    let from = c.dtype(x);
    ensure!(from.size() == to.size(), "{from} and {to} differ in width");
    if from == to || !(from.is_float() || to.is_float()) {
        return c.cast(x, to);
    }
    let data = c.host_data(&[x])?.remove(0);
    Ok(c.constant(Tensor::from_bytes(&TensorType::new(to, data.shape()), data.bytes())?))
}
