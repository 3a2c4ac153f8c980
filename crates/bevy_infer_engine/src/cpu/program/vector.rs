//! Element-wise functions of `f32`, a vector at a time. All lanes compute alike, so an element's
//! result does not depend on where it lies.

use std::f32::consts::LOG2_E;

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

use super::memory::{Kernel, LANES, kernel};
use crate::{
    cpu::{number::Number, walk::Row},
    graph::{Binary, Op, Unary},
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Activation {
    Relu,
    Sigmoid,
    Swish,
    Tanh,
}

impl Activation {
    pub fn of(op: &Op) -> Option<Self> {
        match op {
            Op::Unary(Unary::Sigmoid) => Some(Self::Sigmoid),
            Op::Unary(Unary::Tanh) => Some(Self::Tanh),
            _ => None,
        }
    }

    pub fn kernel(self) -> Kernel {
        let level = Level::new();
        kernel(move |operands, result, _| {
            result.copy_from_slice(operands.raw(0));
            self.apply(level, bytemuck::cast_slice_mut(result));
        })
    }

    pub fn apply(self, level: Level, values: &mut [f32]) {
        dispatch!(level, simd => self.apply_with(simd, values));
    }

    #[inline(always)]
    fn apply_with<S: Simd>(self, simd: S, values: &mut [f32]) {
        let (vectors, rest) = values.as_chunks_mut::<LANES>();
        for vector in vectors {
            self.at(simd, f32x16::load_array_ref(simd, vector)).store_array(vector);
        }
        if !rest.is_empty() {
            let mut last = [0.0; LANES];
            last[..rest.len()].copy_from_slice(rest);
            let last = self.at(simd, f32x16::load_array(simd, last)).to_array();
            rest.copy_from_slice(&last[..rest.len()]);
        }
    }

    #[inline(always)]
    fn at<S: Simd>(self, simd: S, x: f32x16<S>) -> f32x16<S> {
        match self {
            Self::Relu => larger(x, f32x16::splat(simd, 0.0)),
            Self::Sigmoid => sigmoid(simd, x),
            Self::Swish => x * sigmoid(simd, x),
            Self::Tanh => {
                // Beyond 10 the result rounds to 1.
                let (scale, rest) = exp(simd, smaller(x.abs(), f32x16::splat(simd, 10.0)) * 2.0);
                let exp_minus_one = scale.mul_add(rest, scale - 1.0);
                (exp_minus_one / (exp_minus_one + 2.0)).copysign(x)
            }
        }
    }
}

#[inline(always)]
fn smaller<S: Simd>(a: f32x16<S>, b: f32x16<S>) -> f32x16<S> {
    (a.simd_le(b) | a.is_nan()).select(a, b)
}

#[inline(always)]
fn larger<S: Simd>(a: f32x16<S>, b: f32x16<S>) -> f32x16<S> {
    (a.simd_ge(b) | a.is_nan()).select(a, b)
}

#[inline(always)]
fn sigmoid<S: Simd>(simd: S, x: f32x16<S>) -> f32x16<S> {
    let bounded = smaller(larger(-x, f32x16::splat(simd, -80.0)), f32x16::splat(simd, 89.0));
    let (scale, rest) = exp(simd, bounded);
    scale.mul_add(rest + 1.0, 1.0).recip()
}

/// `exp(x)` as `scale × (1 + rest)`, for `x` from -87 to 89, where `scale` becomes infinite.
#[inline(always)]
fn exp<S: Simd>(simd: S, x: f32x16<S>) -> (f32x16<S>, f32x16<S>) {
    // ln 2 in two parts, the first so short that its multiples are exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    // A sum with this has the biased exponent of two to the power of the other term as its low bits.
    const EXPONENT_BITS: f32 = (1 << 23) as f32 + 127.0;

    let doublings = (x * LOG2_E).round_ties_even();
    let r = doublings.mul_add(-LN_2_LOW, doublings.mul_add(-LN_2_HIGH, x));
    let series = f32x16::splat(simd, 1.0 / 5040.0)
        .mul_add(r, 1.0 / 720.0)
        .mul_add(r, 1.0 / 120.0)
        .mul_add(r, 1.0 / 24.0)
        .mul_add(r, 1.0 / 6.0)
        .mul_add(r, 0.5)
        .mul_add(r, 1.0);
    (f32x16::from_bits((doublings + EXPONENT_BITS).to_bits() << 23), series * r)
}

/// Whether [`binary`] has this function. Those give the same bits as their scalar forms.
pub(super) fn has_binary(op: Binary) -> bool {
    use Binary::{Add, Div, Max, Min, Mul, Sub};
    matches!(op, Add | Sub | Mul | Div | Min | Max)
}

/// `rows` are those of two broadcast operands, so they step by 0 or 1.
pub(super) fn binary(op: Binary, rows: Vec<[Row; 2]>) -> Kernel {
    let level = Level::new();
    kernel(move |operands, result, _| {
        let (data, result) = ([operands.raw(0), operands.raw(1)], bytemuck::cast_slice_mut(result));
        dispatch!(level, simd => binary_with(simd, op, &rows, data, result));
    })
}

#[inline(always)]
fn binary_with<S: Simd>(
    simd: S,
    op: Binary,
    rows: &[[Row; 2]],
    data: [&[f32]; 2],
    result: &mut [f32],
) {
    for (&[a, b], result) in rows.iter().zip(result.chunks_mut(rows[0][0].len)) {
        let (vectors, rest) = result.as_chunks_mut::<LANES>();
        let mut at = 0;
        for vector in vectors {
            let (x, y) = (load(simd, data[0], a, at), load(simd, data[1], b, at));
            let z = match op {
                Binary::Add => x + y,
                Binary::Sub => x - y,
                Binary::Mul => x * y,
                Binary::Div => x / y,
                Binary::Min => smaller(x, y),
                _ => larger(x, y),
            };
            z.store_array(vector);
            at += LANES;
        }
        for element in rest {
            *element = f32::binary(op, data[0][a.at(at)], data[1][b.at(at)]);
            at += 1;
        }
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, data: &[f32], row: Row, at: usize) -> f32x16<S> {
    match row.step {
        0 => f32x16::splat(simd, data[row.start]),
        _ => f32x16::from_slice(simd, &data[row.start + at..][..LANES]),
    }
}
