//! The four types that all arithmetic is done in, and each function's meaning in them.

use std::borrow::Cow;

use crate::{
    Result, Tensor, TensorType,
    graph::{Binary, Element, Unary},
};

/// Evaluates an expression with an alias bound to the [`Number`] that holds a `DType` exactly.
macro_rules! with_number {
    ($dtype:expr, $alias:ident => $body:expr) => {
        match $dtype {
            $crate::DType::F64 => with_number!(@ f64, $alias, $body),
            dtype if dtype.is_float() => with_number!(@ f32, $alias, $body),
            dtype if dtype.is_signed_integer() => with_number!(@ i64, $alias, $body),
            _ => with_number!(@ u64, $alias, $body),
        }
    };
    (@ $rust:ty, $alias:ident, $body:expr) => {{
        type $alias = $rust;
        $body
    }};
}
pub(super) use with_number;

/// The elements of `tensor` as `T`, copied only if they are of another type.
pub(super) fn widen<T: Element>(tensor: &Tensor) -> Cow<'_, [T]> {
    tensor.as_slice().map_or_else(|| Cow::Owned(tensor.to_vec()), Cow::Borrowed)
}

/// Rounds or wraps results to the type of their node.
pub(super) fn narrow<T: Element>(elements: Vec<T>, ty: &TensorType) -> Result<Tensor> {
    Ok(Tensor::new(&*ty.shape, elements)?.cast(ty.dtype))
}

/// The extents of `c[m, n] = a[m, k] × b[k, n]`, and the distance between the rows of `c`.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub m: usize,
    pub k: usize,
    pub n: usize,
    pub c_stride: usize,
}

/// The builder lets a function through only for the types that it applies to.
pub(super) trait Number: Element + bytemuck::Pod + Default + PartialOrd {
    /// What sums and products accumulate in.
    type Wide: Number;
    fn unary(op: Unary, x: Self) -> Self;
    /// Comparisons give 0 or 1.
    fn binary(op: Binary, a: Self, b: Self) -> Self;
    /// Multiplies row-major matrices into `c`, which holds zeros.
    fn multiply(product: Product, a: &[Self], b: &[Self], c: &mut [Self]);

    #[inline]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

/// The functions that mean the same for every type. `Min` and `Max` pass a NaN on.
#[inline(always)]
fn order<T: Number>(op: Binary, a: T, b: T) -> T {
    match op {
        Binary::Min if a <= b || a.is_nan() => a,
        Binary::Max if a >= b || a.is_nan() => a,
        Binary::Min | Binary::Max => b,
        Binary::Equal => (a == b).cast(),
        Binary::Less => (a < b).cast(),
        Binary::LessOrEqual => (a <= b).cast(),
        _ => unreachable!("the builder refuses {op:?} of {}", T::DTYPE),
    }
}

/// From `libm`, which has the same bits on every platform.
fn real_function(op: Unary, x: f64) -> f64 {
    match op {
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Sign if x == 0.0 => 0.0,
        Unary::Sign => x.signum(),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round_ties_even(),
        Unary::Sqrt => x.sqrt(),
        Unary::Exp => libm::exp(x),
        Unary::Log => libm::log(x),
        Unary::Sin => libm::sin(x),
        Unary::Cos => libm::cos(x),
        Unary::Tan => libm::tan(x),
        Unary::Asin => libm::asin(x),
        Unary::Acos => libm::acos(x),
        Unary::Atan => libm::atan(x),
        Unary::Sinh => libm::sinh(x),
        Unary::Cosh => libm::cosh(x),
        Unary::Tanh => libm::tanh(x),
        Unary::Asinh => libm::asinh(x),
        Unary::Acosh => libm::acosh(x),
        Unary::Atanh => libm::atanh(x),
        Unary::Erf => libm::erf(x),
        Unary::Sigmoid => 1.0 / (1.0 + libm::exp(-x)),
        Unary::IsNan => x.is_nan().into(),
        Unary::Not => unreachable!("the builder refuses Not of floats"),
    }
}

macro_rules! floats {
    ($($rust:ty: $gemm:ident),*) => {$(
        impl Number for $rust {
            type Wide = f64;

            #[inline]
            fn unary(op: Unary, x: Self) -> Self {
                real_function(op, x.cast()).cast()
            }

            #[inline(always)]
            fn binary(op: Binary, a: Self, b: Self) -> Self {
                match op {
                    Binary::Add => a + b,
                    Binary::Sub => a - b,
                    Binary::Mul => a * b,
                    Binary::Div => a / b,
                    Binary::Rem => a % b,
                    Binary::Pow => libm::pow(a.cast(), b.cast()).cast(),
                    _ => order(op, a, b),
                }
            }

            fn multiply(product: Product, a: &[Self], b: &[Self], c: &mut [Self]) {
                let Product { m, k, n, c_stride } = product;
                assert!(a.len() >= m * k && b.len() >= k * n);
                assert!(c_stride >= n && c.len() >= (m - 1) * c_stride + n);
                let [a_row, b_row, c_row] = [k, n, c_stride].map(|stride| stride as isize);
                let (a, b, c) = (a.as_ptr(), b.as_ptr(), c.as_mut_ptr());
                // SAFETY: the assertions keep every element inside its slice and the rows of `c`
                // apart, and `c` is borrowed exclusively.
                unsafe {
                    matrixmultiply::$gemm(m, k, n, 1.0, a, a_row, 1, b, b_row, 1, 0.0, c, c_row, 1);
                }
            }
        }
    )*};
}
floats!(f32: sgemm, f64: dgemm);

/// The low 64 bits of a power. A negative exponent rounds the reciprocal toward zero.
fn integer_power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let (mut result, mut square, mut left) = (1i128, base, exponent.unsigned_abs());
    while left > 0 {
        if left & 1 == 1 {
            result = result.wrapping_mul(square);
        }
        square = square.wrapping_mul(square);
        left >>= 1;
    }
    result
}

macro_rules! integers {
    ($($rust:ty),*) => {$(
        impl Number for $rust {
            type Wide = Self;

            #[inline]
            fn unary(op: Unary, x: Self) -> Self {
                match op {
                    Unary::Neg => x.wrapping_neg(),
                    Unary::Abs => x.abs_diff(0) as Self,
                    Unary::Sign => i128::from(x).signum() as Self,
                    Unary::Not => !x,
                    _ => unreachable!("the builder refuses {op:?} of integers"),
                }
            }

            #[inline(always)]
            fn binary(op: Binary, a: Self, b: Self) -> Self {
                match op {
                    Binary::Add => a.wrapping_add(b),
                    Binary::Sub => a.wrapping_sub(b),
                    Binary::Mul => a.wrapping_mul(b),
                    Binary::Div | Binary::Rem if b == 0 => 0,
                    Binary::Div => a.wrapping_div(b),
                    Binary::Rem => a.wrapping_rem(b),
                    Binary::Pow => integer_power(a.into(), b.into()) as Self,
                    Binary::And => a & b,
                    Binary::Or => a | b,
                    Binary::Xor => a ^ b,
                    Binary::ShiftLeft => a.unbounded_shl(b.min(64) as u32),
                    Binary::ShiftRight => a.unbounded_shr(b.min(64) as u32),
                    _ => order(op, a, b),
                }
            }

            fn multiply(product: Product, a: &[Self], b: &[Self], c: &mut [Self]) {
                let Product { m, k, n, c_stride } = product;
                for (a_row, c_row) in a.chunks(k).zip(c.chunks_mut(c_stride)).take(m) {
                    for (a, b_row) in a_row.iter().zip(b.chunks(n)) {
                        for (c, &b) in c_row.iter_mut().zip(b_row) {
                            *c = c.wrapping_add(a.wrapping_mul(b));
                        }
                    }
                }
            }
        }
    )*};
}
integers!(i64, u64);
