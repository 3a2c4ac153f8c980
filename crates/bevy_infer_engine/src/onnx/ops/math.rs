//! Element-wise arithmetic, comparison and logic.

use super::{Operator, as_real, one};
use crate::{
    Result, Value,
    error::ensure,
    graph::{Binary, Unary},
    onnx::{Call, axis},
};

pub(super) const OPERATORS: &[Operator] = &[
    one("Abs", |c| c.abs(c.arg(0)?)),
    one("Neg", |c| c.neg(c.arg(0)?)),
    one("Sign", |c| c.unary(Unary::Sign, c.arg(0)?)),
    one("Floor", |c| c.floor(c.arg(0)?)),
    one("Ceil", |c| c.unary(Unary::Ceil, c.arg(0)?)),
    one("Round", |c| c.round(c.arg(0)?)),
    one("Reciprocal", |c| c.div(1.0, c.arg(0)?)),
    one("Sqrt", |c| real(c, Unary::Sqrt)),
    one("Exp", |c| real(c, Unary::Exp)),
    one("Log", |c| real(c, Unary::Log)),
    one("Sin", |c| real(c, Unary::Sin)),
    one("Cos", |c| real(c, Unary::Cos)),
    one("Tan", |c| real(c, Unary::Tan)),
    one("Asin", |c| real(c, Unary::Asin)),
    one("Acos", |c| real(c, Unary::Acos)),
    one("Atan", |c| real(c, Unary::Atan)),
    one("Sinh", |c| real(c, Unary::Sinh)),
    one("Cosh", |c| real(c, Unary::Cosh)),
    one("Asinh", |c| real(c, Unary::Asinh)),
    one("Acosh", |c| real(c, Unary::Acosh)),
    one("Atanh", |c| real(c, Unary::Atanh)),
    one("Erf", |c| real(c, Unary::Erf)),
    one("IsNaN", |c| c.unary(Unary::IsNan, c.arg(0)?)),
    one("IsInf", is_inf),
    one("Not", |c| c.not(c.arg(0)?)),
    one("BitwiseNot", |c| c.not(c.arg(0)?)),
    one("Add", |c| binary(c, Binary::Add)),
    one("Sub", |c| binary(c, Binary::Sub)),
    one("Mul", |c| binary(c, Binary::Mul)),
    one("Div", |c| binary(c, Binary::Div)).note("an integer divided by 0 gives 0."),
    one("Mod", modulo),
    one("Pow", pow),
    one("And", |c| binary(c, Binary::And)),
    one("Or", |c| binary(c, Binary::Or)),
    one("Xor", |c| binary(c, Binary::Xor)),
    one("BitwiseAnd", |c| binary(c, Binary::And)),
    one("BitwiseOr", |c| binary(c, Binary::Or)),
    one("BitwiseXor", |c| binary(c, Binary::Xor)),
    one("BitShift", |c| {
        binary(
            c,
            c.choice("direction", &[("LEFT", Binary::ShiftLeft), ("RIGHT", Binary::ShiftRight)])?,
        )
    }),
    one("Equal", |c| binary(c, Binary::Equal)),
    one("Less", |c| binary(c, Binary::Less)),
    one("LessOrEqual", |c| binary(c, Binary::LessOrEqual)),
    one("Greater", |c| operands(c).and_then(|(a, b)| c.less(b, a))),
    one("GreaterOrEqual", |c| operands(c).and_then(|(a, b)| c.less_or_equal(b, a))),
    one("Where", |c| c.select(c.arg(0)?, c.arg(1)?, c.arg(2)?)),
    one("Min", |c| fold(c, Binary::Min)),
    one("Max", |c| fold(c, Binary::Max)),
    one("Sum", |c| fold(c, Binary::Add)),
    one("Mean", |c| c.div(fold(c, Binary::Add)?, c.input_count() as f64)).in_f32(),
];

fn real(c: &Call, op: Unary) -> Result<Value> {
    as_real(c, c.arg(0)?, |x| c.unary(op, x))
}

fn binary(c: &Call, op: Binary) -> Result<Value> {
    let (a, b) = operands(c)?;
    c.binary(op, a, b)
}

/// Before opset 7, an attribute could line the second operand up with any axis of the first.
fn operands(c: &Call) -> Result<(Value, Value)> {
    let (a, b) = (c.arg(0)?, c.arg(1)?);
    let (true, Some(first)) = (c.flag("broadcast", false)?, c.int("axis")?) else {
        return Ok((a, b));
    };
    let (mut shape, room) = (c.shape(b), c.rank(a) - axis(first, c.rank(a))?);
    ensure!(shape.len() <= room, "{shape:?} does not fit in {} from axis {first}", c.ty(a));
    shape.resize(room, 1);
    Ok((a, c.reshape(b, &shape)?))
}

fn fold(c: &Call, op: Binary) -> Result<Value> {
    c.args_from(1)?.into_iter().try_fold(c.arg(0)?, |total, x| c.binary(op, total, x))
}

fn is_inf(c: &Call) -> Result<Value> {
    let x = c.arg(0)?;
    match (c.flag("detect_negative", true)?, c.flag("detect_positive", true)?) {
        (true, true) => c.equal(c.abs(x)?, f64::INFINITY),
        (true, false) => c.equal(x, f64::NEG_INFINITY),
        (false, true) => c.equal(x, f64::INFINITY),
        (false, false) => c.broadcast(c.constant(crate::Tensor::scalar(false)), &c.shape(x)),
    }
}

/// Without `fmod`, the result has the sign of the divisor.
fn modulo(c: &Call) -> Result<Value> {
    let divisor = c.arg(1)?;
    let rest = c.binary(Binary::Rem, c.arg(0)?, divisor)?;
    if c.flag("fmod", false)? {
        return Ok(rest);
    }
    let signs_differ = c.binary(Binary::Xor, c.less(rest, 0.0)?, c.less(divisor, 0.0)?)?;
    c.select(c.and(signs_differ, c.not(c.equal(rest, 0.0)?)?)?, c.add(rest, divisor)?, rest)
}

fn pow(c: &Call) -> Result<Value> {
    let (base, exponent) = operands(c)?;
    let raise = |base| c.pow(base, c.cast(exponent, c.dtype(base))?);
    if c.dtype(exponent).is_float() { as_real(c, base, raise) } else { raise(base) }
}
