//! Builder methods for element-wise arithmetic and reductions. Operands broadcast as in NumPy.

use super::{
    Binary, Builder, DType, Op, Reduction, TensorType, Unary, Value,
    builder::{broadcast_shapes, check_axis},
};
use crate::{Error, Result, error::ensure};

/// A value, or a number that takes the type of the value beside it.
#[derive(Clone, Copy, Debug)]
pub enum Operand {
    /// A tensor.
    Value(Value),
    /// A constant.
    Number(f64),
}

impl From<Value> for Operand {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<f64> for Operand {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

macro_rules! shorthands {
    (unary: $($name:ident $op:ident),*) => {$(
        #[doc = concat!("[`Unary::", stringify!($op), "`] of each element.")]
        pub fn $name(&self, x: Value) -> Result<Value> {
            self.unary(Unary::$op, x)
        }
    )*};
    (binary: $($name:ident $op:ident),*) => {$(
        #[doc = concat!("[`Binary::", stringify!($op), "`] of each pair of elements.")]
        pub fn $name(&self, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<Value> {
            self.binary(Binary::$op, a, b)
        }
    )*};
}

impl Builder {
    shorthands!(unary: neg Neg, abs Abs, not Not, floor Floor, round Round, sqrt Sqrt, exp Exp,
        log Log, tanh Tanh, sigmoid Sigmoid);
    shorthands!(binary: add Add, sub Sub, mul Mul, div Div, pow Pow, min Min, max Max, and And,
        or Or, equal Equal, less Less, less_or_equal LessOrEqual);

    /// A function of each element.
    pub fn unary(&self, op: Unary, x: Value) -> Result<Value> {
        let mut ty = self.ty(x);
        let allowed = match op {
            Unary::Neg | Unary::Abs | Unary::Sign => ty.dtype != DType::Bool,
            Unary::Not => !ty.dtype.is_float(),
            _ => ty.dtype.is_float(),
        };
        ensure!(allowed, "{op:?} does not apply to {}", ty.dtype);
        if op == Unary::IsNan {
            ty.dtype = DType::Bool;
        }
        self.push(Op::Unary(op), &[x], ty)
    }

    /// A function of each pair of elements.
    pub fn binary(
        &self,
        op: Binary,
        a: impl Into<Operand>,
        b: impl Into<Operand>,
    ) -> Result<Value> {
        let [a, b] = self.of_one_type(a.into(), b.into())?;
        let dtype = self.dtype(a);
        check_binary(op, dtype)?;
        let dtype = if op.is_comparison() { DType::Bool } else { dtype };
        self.elementwise(Op::Binary(op), [a, b], dtype)
    }

    /// `if_true` where `condition` holds, else `if_false`.
    pub fn select(
        &self,
        condition: Value,
        if_true: impl Into<Operand>,
        if_false: impl Into<Operand>,
    ) -> Result<Value> {
        ensure!(self.dtype(condition) == DType::Bool, "a condition is {}", self.ty(condition));
        let [a, b] = self.of_one_type(if_true.into(), if_false.into())?;
        self.elementwise(Op::Select, [condition, a, b], self.dtype(a))
    }

    /// Converts to another element type, as [`Element`](super::Element) describes.
    pub fn cast(&self, x: Value, dtype: DType) -> Result<Value> {
        if self.dtype(x) == dtype {
            return Ok(x);
        }
        self.elementwise(Op::Cast, [x], dtype)
    }

    /// Reduces `axes` to extent 1.
    pub fn reduce(&self, kind: Reduction, x: Value, axes: &[usize]) -> Result<Value> {
        let source = self.ty(x);
        let mut ty = source.clone();
        for &axis in axes {
            check_axis(axis, &ty)?;
            ty.shape[axis] = 1;
        }
        let allowed = match kind {
            Reduction::Mean | Reduction::Variance | Reduction::SumExp => ty.dtype.is_float(),
            Reduction::Min | Reduction::Max => true,
            _ => ty.dtype != DType::Bool,
        };
        ensure!(allowed, "{kind:?} does not apply to {}", ty.dtype);
        if matches!(kind, Reduction::ArgMin | Reduction::ArgMax) {
            ty.dtype = DType::I64;
        }
        if source.is_empty() && !ty.is_empty() {
            return self.full(&ty, reduction_of_nothing(kind, ty.dtype)?);
        }
        let axes: Vec<usize> = (0..ty.rank()).filter(|axis| axes.contains(axis)).collect();
        self.push(Op::Reduce { kind, axes }, &[x], ty)
    }

    /// The running `combine` along `axis`, each element included.
    pub fn scan(&self, combine: Binary, x: Value, axis: usize) -> Result<Value> {
        let ty = self.ty(x);
        check_axis(axis, &ty)?;
        check_combine(combine, ty.dtype)?;
        self.push(Op::Scan { axis, combine }, &[x], ty)
    }

    /// The `i64` positions that sort `axis`; equal elements keep their order.
    pub fn arg_sort(&self, x: Value, axis: usize, descending: bool) -> Result<Value> {
        let ty = self.ty(x);
        check_axis(axis, &ty)?;
        self.push(Op::ArgSort { axis, descending }, &[x], TensorType::new(DType::I64, ty.shape))
    }

    fn elementwise<const N: usize>(
        &self,
        op: Op,
        mut xs: [Value; N],
        dtype: DType,
    ) -> Result<Value> {
        let rank = xs.iter().map(|&x| self.rank(x)).max().unwrap_or(0);
        for x in &mut xs {
            *x = self.with_rank(*x, rank)?;
        }
        let shapes = xs.map(|x| self.shape(x));
        let shape = broadcast_shapes(&shapes.each_ref().map(Vec::as_slice))?;
        self.push(op, &xs, TensorType::new(dtype, shape))
    }

    /// Two numbers with no value beside them are `f32`.
    fn of_one_type(&self, a: Operand, b: Operand) -> Result<[Value; 2]> {
        let dtype = match (a, b) {
            (Operand::Value(value), _) | (_, Operand::Value(value)) => self.dtype(value),
            _ => DType::F32,
        };
        let [a, b] = [a, b].map(|operand| match operand {
            Operand::Value(value) => value,
            Operand::Number(number) => self.scalar(dtype, number),
        });
        self.check_same_dtype(a, b)?;
        Ok([a, b])
    }

    pub(super) fn check_same_dtype(&self, a: Value, b: Value) -> Result<()> {
        let (a, b) = (self.dtype(a), self.dtype(b));
        ensure!(a == b, "operands must have one type, but are {a} and {b}");
        Ok(())
    }
}

fn check_binary(op: Binary, dtype: DType) -> Result<()> {
    let allowed = match op {
        Binary::And | Binary::Or | Binary::Xor => !dtype.is_float(),
        Binary::ShiftLeft | Binary::ShiftRight => dtype.is_integer() && !dtype.is_signed_integer(),
        Binary::Equal | Binary::Min | Binary::Max => true,
        _ => dtype != DType::Bool,
    };
    ensure!(allowed, "{op:?} does not apply to {dtype}");
    Ok(())
}

/// Checks a function whose result is fed back into it.
pub(super) fn check_combine(op: Binary, dtype: DType) -> Result<()> {
    ensure!(!op.is_comparison(), "{op:?} cannot accumulate");
    check_binary(op, dtype)
}

/// Infinities saturate to an integer type's limits.
fn reduction_of_nothing(kind: Reduction, dtype: DType) -> Result<f64> {
    Ok(match kind {
        Reduction::Sum | Reduction::SumExp => 0.0,
        Reduction::Product => 1.0,
        Reduction::Min => f64::INFINITY,
        Reduction::Max if dtype == DType::Bool => 0.0,
        Reduction::Max => f64::NEG_INFINITY,
        Reduction::Mean | Reduction::Variance => f64::NAN,
        Reduction::ArgMin | Reduction::ArgMax => {
            return Err(Error::Invalid(format!("{kind:?} of an empty axis")));
        }
    })
}
