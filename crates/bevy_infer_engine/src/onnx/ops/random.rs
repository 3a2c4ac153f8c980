//! Random operators.

use super::{Operator, many, one};
use crate::{
    DType, Model, Result, TensorType, Value,
    graph::{Binary, Reduction},
    limits::check_rank,
    onnx::{Call, sizes},
};

const SEEDED: &str = "like all random operators, it draws from the run's seed and the node's \
    `seed`. The CPU and the GPU draw the same numbers, but not those of other runtimes.";

pub(super) const OPERATORS: &[Operator] = &[
    one("RandomUniform", |c| uniform(c, declared_type(c)?)).note(SEEDED),
    one("RandomUniformLike", |c| uniform(c, input_type(c)?)),
    one("RandomNormal", |c| normal(c, declared_type(c)?)),
    one("RandomNormalLike", |c| normal(c, input_type(c)?)),
    one("Bernoulli", bernoulli),
    one("Multinomial", multinomial),
    many("Dropout", dropout).note("passes its input through, unless `training_mode` is true."),
];

impl Model {
    /// The model with a normal draw replaced by its mean, and `Multinomial` by the likeliest class.
    #[must_use]
    pub fn without_sampling(self) -> Self {
        let mean = |c: &Call, ty: TensorType| {
            ["scale", "seed"].into_iter().for_each(|name| c.ignore(name));
            Ok(vec![c.full(&ty, c.float_or("mean", 0.0)?)?])
        };
        self.with_operator("RandomNormal", move |c| mean(c, declared_type(c)?))
            .with_operator("RandomNormalLike", move |c| mean(c, input_type(c)?))
            .with_operator("Multinomial", |c| {
                c.ignore("seed");
                let best = c.reduce(Reduction::ArgMax, c.arg(0)?, &[1])?;
                let shape = [c.extent(best, 0)?, c.count("sample_size")?.unwrap_or(1)];
                let dtype = c.element_type("dtype")?.unwrap_or(DType::I32);
                Ok(vec![c.cast(c.broadcast(best, &shape)?, dtype)?])
            })
    }
}

fn declared_type(c: &Call) -> Result<TensorType> {
    let shape = sizes(c.required("shape", Call::ints)?)?;
    check_rank(shape.len())?;
    Ok(TensorType::new(c.element_type("dtype")?.unwrap_or(DType::F32), shape))
}

fn input_type(c: &Call) -> Result<TensorType> {
    let ty = c.ty(c.arg(0)?);
    Ok(TensorType::new(c.element_type("dtype")?.unwrap_or(ty.dtype), ty.shape))
}

fn uniform(c: &Call, ty: TensorType) -> Result<Value> {
    let (low, high) = (c.float_or("low", 0.0)?, c.float_or("high", 1.0)?);
    c.cast(c.mul_add(c.random_uniform(&ty.shape, c.random_stream()?)?, high - low, low)?, ty.dtype)
}

fn normal(c: &Call, ty: TensorType) -> Result<Value> {
    let (mean, deviation) = (c.float_or("mean", 0.0)?, c.float_or("scale", 1.0)?);
    c.cast(c.mul_add(c.random_normal(&ty.shape, c.random_stream()?)?, deviation, mean)?, ty.dtype)
}

/// True with the given probability, at each element of `shape`.
fn chance(c: &Call, shape: &[usize], probability: Value) -> Result<Value> {
    c.less(c.random_uniform(shape, c.random_stream()?)?, c.cast(probability, DType::F32)?)
}

fn bernoulli(c: &Call) -> Result<Value> {
    let ty = input_type(c)?;
    c.cast(chance(c, &ty.shape, c.arg(0)?)?, ty.dtype)
}

/// Counts the classes whose cumulative probability a uniform draw reaches.
fn multinomial(c: &Call) -> Result<Value> {
    let logits = c.cast(c.arg(0)?, DType::F32)?;
    let ([batch, classes], samples) = (c.dims(logits)?, c.count("sample_size")?.unwrap_or(1));
    let cumulative = c.unsqueeze(c.scan(Binary::Add, c.softmax(logits, &[1])?, 1)?, 1)?;
    // Scaled by the rounded total, no draw can reach a last class of probability zero.
    let total = c.slice(cumulative, 2, classes.saturating_sub(1), 1, 1)?;
    let draws = c.mul(c.random_uniform(&[batch, samples, 1], c.random_stream()?)?, total)?;
    let passed = c.sum(c.cast(c.less(cumulative, draws)?, DType::I32)?, &[2])?;
    c.cast(c.squeeze(passed, &[2])?, c.element_type("dtype")?.unwrap_or(DType::I32))
}

fn dropout(c: &Call) -> Result<Vec<Value>> {
    let (x, ratio) = (c.arg(0)?, c.optional(1).unwrap_or_else(|| c.scalar(DType::F32, 0.5)));
    let ty = c.ty(x);
    if !c.optional(2).map_or(Ok(false), |training| c.number(training))? {
        ["is_test", "ratio", "seed"].into_iter().for_each(|name| c.ignore(name));
        let mask = TensorType::new(if c.opset() < 10 { ty.dtype } else { DType::Bool }, ty.shape);
        return Ok(vec![x, c.full(&mask, 1)?]);
    }
    let share = c.sub(1.0, ratio)?;
    let kept = chance(c, &ty.shape, share)?;
    Ok(vec![c.select(kept, c.div(x, c.cast(share, ty.dtype)?)?, 0.0)?, kept])
}
