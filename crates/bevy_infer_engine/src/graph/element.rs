//! The Rust types that tensors hold, and the one definition of conversion between them.

use half::{bf16, f16};

use super::DType;

/// Any element, without loss.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// An integer, or a boolean as 0 or 1.
    Int(i128),
    /// A floating-point number.
    Float(f64),
}

/// A Rust type that a [`Tensor`](super::Tensor) can hold.
///
/// Conversions wrap between integers and round to the nearest float. From float to integer they
/// drop the fraction and saturate, with NaN as 0. Anything but zero is `true`.
pub trait Element: bytemuck::NoUninit + bytemuck::CheckedBitPattern + Send + Sync {
    /// The matching element type.
    const DTYPE: DType;
    /// Widens without loss.
    fn to_scalar(self) -> Scalar;
    /// Converts as the trait describes.
    fn from_scalar(scalar: Scalar) -> Self;
    /// Converts to another element type.
    #[inline]
    fn cast<T: Element>(self) -> T {
        T::from_scalar(self.to_scalar())
    }
}

macro_rules! elements {
    ($($rust:ty = $dtype:ident as $class:ident, $from_int:expr, $from_float:expr;)*) => {$(
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
            #[inline]
            fn to_scalar(self) -> Scalar {
                Scalar::$class(self.into())
            }
            #[inline]
            fn from_scalar(scalar: Scalar) -> Self {
                match scalar {
                    Scalar::Int(value) => $from_int(value),
                    Scalar::Float(value) => $from_float(value),
                }
            }
        }
    )*};
    ($($rust:ty = $dtype:ident as $class:ident),*) => {
        elements!($($rust = $dtype as $class, |i: i128| i as $rust, |f: f64| f as $rust;)*);
    };
}

elements!(
    u8 = U8 as Int,
    i8 = I8 as Int,
    u16 = U16 as Int,
    i16 = I16 as Int,
    u32 = U32 as Int,
    i32 = I32 as Int,
    u64 = U64 as Int,
    i64 = I64 as Int
);
elements! {
    bool = Bool as Int, |i| i != 0, |f| f != 0.0;
    f16 = F16 as Float, |i| f16::from_f64(i as f64), f16::from_f64;
    bf16 = BF16 as Float, |i| bf16::from_f64(i as f64), bf16::from_f64;
    f32 = F32 as Float, |i| i as f32, |f| f as f32;
    f64 = F64 as Float, |i| i as f64, std::convert::identity;
}

/// Evaluates an expression with a type alias bound to the Rust type of a [`DType`].
macro_rules! with_element {
    ($dtype:expr, $alias:ident => $body:expr) => {
        $crate::graph::with_element!(@ $dtype, $alias, $body; Bool bool, U8 u8, I8 i8, U16 u16,
            I16 i16, U32 u32, I32 i32, U64 u64, I64 i64, F16 half::f16, BF16 half::bf16, F32 f32,
            F64 f64)
    };
    (@ $dtype:expr, $alias:ident, $body:expr; $($name:ident $rust:ty),*) => {
        match $dtype {
            $($crate::DType::$name => {
                type $alias = $rust;
                $body
            })*
        }
    };
}
pub(crate) use with_element;
