//! Activation functions.

use super::{Operator, one};
use crate::{
    DType, Result, Value,
    graph::{Operand, Reduction},
    onnx::{Call, unsupported},
};

pub(super) const OPERATORS: &[Operator] = &[
    one("Relu", |c| c.relu(c.arg(0)?)),
    one("Sigmoid", |c| c.sigmoid(c.arg(0)?)),
    one("Tanh", |c| c.tanh(c.arg(0)?)),
    one("LeakyRelu", |c| by_attributes(c, "LeakyRelu")),
    one("ThresholdedRelu", |c| by_attributes(c, "ThresholdedRelu")),
    one("HardSigmoid", |c| by_attributes(c, "HardSigmoid")).in_f32(),
    one("Elu", |c| by_attributes(c, "Elu")).in_f32(),
    one("Softsign", |c| by_attributes(c, "Softsign")).in_f32(),
    one("Softplus", |c| c.softplus(c.arg(0)?)).in_f32(),
    one("HardSwish", |c| c.mul(c.arg(0)?, hard_sigmoid(c, c.arg(0)?, 1.0 / 6.0, 0.5)?)).in_f32(),
    one("Mish", |c| c.mul(c.arg(0)?, c.tanh(c.softplus(c.arg(0)?)?)?)).in_f32(),
    one("Swish", |c| swish(c, 1.0)).in_f32(),
    one("Selu", |c| by_attributes(c, "Selu")).in_f32(),
    one("Celu", celu).in_f32(),
    one("Gelu", gelu).in_f32(),
    one("PRelu", prelu),
    one("Shrink", shrink),
    one("Clip", clip),
    one("Softmax", |c| c.softmax(c.arg(0)?, &softmax_axes(c, c.opset())?)).in_f32(),
    one("LogSoftmax", |c| c.log_softmax(c.arg(0)?, &softmax_axes(c, c.opset())?)).in_f32(),
    one("Hardmax", hardmax),
];

/// An activation that other operators name, with up to two parameters.
#[derive(Clone, Copy)]
pub(super) struct Activation {
    function: fn(&Call, Value, f64, f64) -> Result<Value>,
    alpha: f64,
    beta: f64,
}

impl Activation {
    /// Asks for only the parameters that the function has; one not given takes its default.
    pub fn named(
        name: &str,
        alpha: impl FnOnce() -> Result<Option<f64>>,
        beta: impl FnOnce() -> Result<Option<f64>>,
    ) -> Result<Self> {
        type Function = fn(&Call, Value, f64, f64) -> Result<Value>;
        let (defaults, function): (&[f32], Function) = match &*name.to_ascii_lowercase() {
            "relu" => (&[], |c, x, _, _| c.relu(x)),
            "tanh" => (&[], |c, x, _, _| c.tanh(x)),
            "sigmoid" => (&[], |c, x, _, _| c.sigmoid(x)),
            "softplus" => (&[], |c, x, _, _| c.softplus(x)),
            "softsign" => (&[], |c, x, _, _| c.div(x, c.add(c.abs(x)?, 1.0)?)),
            "leakyrelu" => (&[0.01], |c, x, slope, _| c.leaky_relu(x, slope)),
            "thresholdedrelu" => (&[1.0], |c, x, least, _| c.select(c.less(least, x)?, x, 0.0)),
            "elu" => (&[1.0], |c, x, alpha, _| elu(c, x, x, alpha)),
            "selu" => {
                (&[1.673_263_2, 1.050_701], |c, x, alpha, gamma| c.mul(elu(c, x, x, alpha)?, gamma))
            }
            "affine" => (&[1.0, 0.0], |c, x, scale, offset| c.mul_add(x, scale, offset)),
            "scaledtanh" => {
                (&[1.0, 1.0], |c, x, outer, inner| c.mul(c.tanh(c.mul(x, inner)?)?, outer))
            }
            "hardsigmoid" => (&[0.2, 0.5], hard_sigmoid),
            "clip" => (&[f32::MIN, f32::MAX], |c, x, low, high| c.clamp(x, low, high)),
            _ => {
                return unsupported(format!("the activation {name:?}; use a separate node for it"));
            }
        };
        let alpha =
            defaults.first().map_or(Ok(0.0), |&d| alpha().map(|a| a.unwrap_or(d.into())))?;
        let beta = defaults.get(1).map_or(Ok(0.0), |&d| beta().map(|b| b.unwrap_or(d.into())))?;
        Ok(Self { function, alpha, beta })
    }

    pub fn apply(&self, c: &Call, x: Value) -> Result<Value> {
        (self.function)(c, x, self.alpha, self.beta)
    }
}

fn by_attributes(c: &Call, name: &str) -> Result<Value> {
    Activation::named(name, || c.float("alpha"), || Ok(c.float("beta")?.or(c.float("gamma")?)))?
        .apply(c, c.arg(0)?)
}

fn hard_sigmoid(c: &Call, x: Value, slope: f64, offset: f64) -> Result<Value> {
    c.clamp(c.mul_add(x, slope, offset)?, 0.0, 1.0)
}

/// `alpha × (exp(exponent) - 1)` below zero, else `x`.
fn elu(c: &Call, x: Value, exponent: Value, alpha: f64) -> Result<Value> {
    c.select(c.less(x, 0.0)?, c.mul(c.sub(c.exp(exponent)?, 1.0)?, alpha)?, x)
}

fn celu(c: &Call) -> Result<Value> {
    let (x, alpha) = (c.arg(0)?, c.float_or("alpha", 1.0)?);
    elu(c, x, c.div(x, alpha)?, alpha)
}

pub(super) fn swish(c: &Call, default_alpha: f32) -> Result<Value> {
    let x = c.arg(0)?;
    c.mul(x, c.sigmoid(super::scaled(c, x, c.float_or("alpha", default_alpha)?)?)?)
}

fn gelu(c: &Call) -> Result<Value> {
    let by_tanh = c.choice("approximate", &[("none", false), ("tanh", true)])?;
    if by_tanh { c.gelu_tanh(c.arg(0)?) } else { c.gelu(c.arg(0)?) }
}

fn prelu(c: &Call) -> Result<Value> {
    let (x, slope) = (c.arg(0)?, c.arg(1)?);
    let per_channel = c.opset() < 7 && c.rank(slope) == 1 && c.rank(x) > 1;
    c.leaky_relu(x, if per_channel { c.along(slope, 1, c.rank(x))? } else { slope })
}

fn shrink(c: &Call) -> Result<Value> {
    let (bias, limit) = (c.float_or("bias", 0.0)?, c.float_or("lambd", 0.5)?);
    super::as_real(c, c.arg(0)?, |x| {
        let upper = c.select(c.less(limit, x)?, c.sub(x, bias)?, 0.0)?;
        c.select(c.less(x, -limit)?, c.add(x, bias)?, upper)
    })
}

fn clip(c: &Call) -> Result<Value> {
    let bound = |index, name| -> Result<Option<Operand>> {
        match c.optional(index) {
            Some(value) => Ok(Some(c.reshape(value, &[])?.into())),
            None => Ok(c.float(name)?.map(Operand::from)),
        }
    };
    let x = c.arg(0)?;
    let x = bound(1, "min")?.map_or(Ok(x), |low| c.max(x, low))?;
    bound(2, "max")?.map_or(Ok(x), |high| c.min(x, high))
}

/// Before opset 13, all axes from `axis` on counted as one.
pub(super) fn softmax_axes(c: &Call, opset: i64) -> Result<Vec<usize>> {
    let x = c.arg(0)?;
    Ok(if opset < 13 { (c.axis_of(x, 1)?..c.rank(x)).collect() } else { vec![c.axis_of(x, -1)?] })
}

fn hardmax(c: &Call) -> Result<Value> {
    let (x, axes) = (c.arg(0)?, softmax_axes(c, c.opset())?);
    let ty = c.ty(x);
    let first = c.cast(c.reduce(Reduction::ArgMax, x, &axes)?, DType::I32)?;
    let extent = |axis| if axes.contains(&axis) { ty.shape[axis] } else { 1 };
    let group: Vec<usize> = (0..ty.rank()).map(extent).collect();
    c.cast(c.equal(c.positions(&group)?, first)?, ty.dtype)
}
