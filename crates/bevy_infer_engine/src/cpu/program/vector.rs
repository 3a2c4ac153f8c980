//! Element-wise functions of `f32`, a vector at a time. All lanes compute alike, so an element's
//! result does not depend on where it lies.

use std::{f32::consts::LOG2_E, ops::RangeInclusive};

use fearless_simd::{f32x16, prelude::*};

use super::memory::LANES;
use crate::{
    cpu::number::Number,
    graph::{Binary, Unary},
};

#[derive(Clone, Copy)]
pub(super) enum Function {
    Unary(Unary),
    Binary(Binary),
    /// The third argument where the first two compare so, else the fourth.
    Select(Binary),
    /// A cast to a byte and back, as in a quantised model.
    ThroughByte {
        least: f32,
    },
    /// Quantises to such a byte and dequantises again. `zero` is whole.
    Requantize {
        scale: f32,
        zero: f32,
        least: f32,
    },
    Clamp {
        low: f32,
        high: f32,
    },
    Silu,
    /// A product and a sum, each rounded.
    ScaleAndShift,
}

impl Function {
    /// The arguments that it takes are at least as long as `result`.
    #[inline(always)]
    pub fn apply<S: Simd>(self, simd: S, arguments: [&[f32]; 4], result: &mut [f32]) {
        macro_rules! each {
            ($($x:ident),+ => $value:expr) => {
                map(simd, arguments, result, #[inline(always)] |[$($x),+]: [f32x16<S>; _]| $value)
            };
        }
        match self {
            Self::Unary(Unary::Neg) => each!(x => -x),
            Self::Unary(Unary::Abs) => each!(x => x.abs()),
            Self::Unary(Unary::Sqrt) => each!(x => x.sqrt()),
            Self::Unary(Unary::Round) => each!(x => x.round_ties_even()),
            Self::Unary(Unary::Exp) => each!(x => exp(simd, x)),
            Self::Unary(Unary::Sigmoid) => each!(x => sigmoid(simd, x)),
            Self::Unary(Unary::Tanh) => each!(x => tanh(simd, x)),
            Self::Unary(Unary::Erf) => each!(x => erf(simd, x)),
            Self::Unary(Unary::Log) => {
                each!(x => log(simd, x));
                mend(Unary::Log, f32::MIN_POSITIVE..=f32::MAX, arguments[0], result);
            }
            Self::Unary(Unary::Cos) => {
                each!(x => cos(simd, x));
                mend(Unary::Cos, -100.0..=100.0, arguments[0], result);
            }
            Self::Unary(op) => {
                result.iter_mut().zip(arguments[0]).for_each(|(y, &x)| *y = f32::unary(op, x));
            }
            Self::Binary(Binary::Add) => each!(a, b => a + b),
            Self::Binary(Binary::Sub) => each!(a, b => a - b),
            Self::Binary(Binary::Mul) => each!(a, b => a * b),
            Self::Binary(Binary::Div) => each!(a, b => a / b),
            Self::Binary(Binary::Min) => each!(a, b => smaller(a, b)),
            Self::Binary(Binary::Max) => each!(a, b => larger(a, b)),
            Self::Binary(op) => {
                let pairs = arguments[0].iter().zip(arguments[1]);
                result.iter_mut().zip(pairs).for_each(|(y, (&a, &b))| *y = f32::binary(op, a, b));
            }
            // The sum turns -0 into 0.
            Self::ThroughByte { least } => each!(x => saturate(simd, x, least).trunc() + 0.0),
            Self::Requantize { scale, zero, least } => each!(x => {
                (saturate(simd, (x / scale).round_ties_even() + zero, least) + (0.0 - zero)) * scale
            }),
            Self::Clamp { low, high } => each!(x => clamp(simd, x, low, high)),
            Self::Silu => each!(x => x * sigmoid(simd, x)),
            Self::ScaleAndShift => each!(x, scale, shift => x * scale + shift),
            Self::Select(Binary::Less) => each!(a, b, x, y => a.simd_lt(b).select(x, y)),
            Self::Select(Binary::LessOrEqual) => each!(a, b, x, y => a.simd_le(b).select(x, y)),
            Self::Select(_) => each!(a, b, x, y => a.simd_eq(b).select(x, y)),
        }
    }
}

/// Puts the evaluator's result wherever an argument is outside the `domain` of a vector function.
#[inline(always)]
fn mend(op: Unary, domain: RangeInclusive<f32>, arguments: &[f32], result: &mut [f32]) {
    let is_outside = |x: f32| !((x >= *domain.start()) & (x <= *domain.end()));
    if arguments[..result.len()].iter().fold(false, |any, &x| any | is_outside(x)) {
        let outside = result.iter_mut().zip(arguments).filter(|(_, x)| is_outside(**x));
        outside.for_each(|(result, &x)| *result = f32::unary(op, x));
    }
}

#[inline(always)]
fn map<S: Simd, const N: usize>(
    simd: S,
    arguments: [&[f32]; 4],
    result: &mut [f32],
    function: impl Fn([f32x16<S>; N]) -> f32x16<S>,
) {
    let (vectors, rest) = result.as_chunks_mut::<LANES>();
    let mut whole = [&arguments[0].as_chunks::<LANES>().0[..vectors.len()]; N];
    for n in 0..N {
        whole[n] = &arguments[n].as_chunks().0[..vectors.len()];
    }
    let mut values = [f32x16::splat(simd, 0.0); N];
    for i in 0..vectors.len() {
        for n in 0..N {
            values[n] = f32x16::load_array_ref(simd, &whole[n][i]);
        }
        function(values).store_array(&mut vectors[i]);
    }
    if !rest.is_empty() {
        for n in 0..N {
            let mut lanes = [0.0; LANES];
            lanes[..rest.len()]
                .copy_from_slice(&arguments[n][vectors.len() * LANES..][..rest.len()]);
            values[n] = f32x16::load_array(simd, lanes);
        }
        rest.copy_from_slice(&function(values).to_array()[..rest.len()]);
    }
}

#[inline(always)]
pub(super) fn smaller<S: Simd>(a: f32x16<S>, b: f32x16<S>) -> f32x16<S> {
    (a.simd_le(b) | a.is_nan()).select(a, b)
}

#[inline(always)]
pub(super) fn larger<S: Simd>(a: f32x16<S>, b: f32x16<S>) -> f32x16<S> {
    (a.simd_ge(b) | a.is_nan()).select(a, b)
}

#[inline(always)]
fn clamp<S: Simd>(simd: S, x: f32x16<S>, low: f32, high: f32) -> f32x16<S> {
    let (low, high) = (f32x16::splat(simd, low), f32x16::splat(simd, high));
    x.simd_lt(low).select(low, x.simd_gt(high).select(high, x))
}

/// Brings `x` into the range of a byte, and NaN to 0.
#[inline(always)]
fn saturate<S: Simd>(simd: S, x: f32x16<S>, least: f32) -> f32x16<S> {
    x.is_nan().select(f32x16::splat(simd, 0.0), x).max(least).min(least + 255.0)
}

#[inline(always)]
fn exp<S: Simd>(simd: S, x: f32x16<S>) -> f32x16<S> {
    // In two factors, the power of two reaches from below the least float to above the greatest.
    let (doublings, rest) = split_exp(simd, clamp(simd, x, -105.0, 89.0));
    let half = (doublings * 0.5).round_ties_even();
    (rest + 1.0) * power_of_two(half) * power_of_two(doublings - half)
}

#[inline(always)]
fn sigmoid<S: Simd>(simd: S, x: f32x16<S>) -> f32x16<S> {
    let (doublings, rest) = split_exp(simd, clamp(simd, -x, -80.0, 89.0));
    power_of_two(doublings).mul_add(rest + 1.0, 1.0).recip()
}

#[inline(always)]
fn tanh<S: Simd>(simd: S, x: f32x16<S>) -> f32x16<S> {
    // Beyond 10 the result rounds to 1.
    let (doublings, rest) = split_exp(simd, smaller(x.abs(), f32x16::splat(simd, 10.0)) * 2.0);
    let scale = power_of_two(doublings);
    let exp_minus_one = scale.mul_add(rest, scale - 1.0);
    (exp_minus_one / (exp_minus_one + 2.0)).copysign(x)
}

/// For normal numbers above 0: `x` is a power of two times `m`, which is near 1, and the logarithm
/// of `m` is twice `atanh((m - 1) / (m + 1))`.
#[inline(always)]
fn log<S: Simd>(simd: S, x: f32x16<S>) -> f32x16<S> {
    const LEAST_M: u32 = std::f32::consts::FRAC_1_SQRT_2.to_bits();
    const LOW_BITS: f32 = (1 << 23) as f32;
    let shifted = x.to_bits() + (1f32.to_bits() - LEAST_M);
    let exponent = f32x16::from_bits((shifted >> 23) | LOW_BITS.to_bits()) - (LOW_BITS + 127.0);
    let m = f32x16::from_bits((shifted & 0x7f_ffff) + LEAST_M);
    let s = (m - 1.0) / (m + 1.0);
    let series = polynomial(simd, &[2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0], s * s);
    exponent.mul_add(std::f32::consts::LN_2, series * s)
}

/// Up to 100, as the sine of the distance from the nearest odd number of right angles.
#[inline(always)]
fn cos<S: Simd>(simd: S, x: f32x16<S>) -> f32x16<S> {
    // A right angle in parts, all but the last so short that their multiples are exact.
    const HIGH: f32 = 102_943.0 / 65_536.0;
    const MIDDLE: f32 = 92_809.0 / 8_589_934_592.0;
    const LOW: f32 = (std::f64::consts::FRAC_PI_2 - HIGH as f64 - MIDDLE as f64) as f32;
    const SERIES: [f32; 7] = {
        let (mut terms, mut n) = ([1.0; 7], 1);
        while n < terms.len() {
            terms[n] = -terms[n - 1] / (2 * n * (2 * n + 1)) as f32;
            n += 1;
        }
        terms
    };
    let half_turns = (x * std::f32::consts::FRAC_1_PI).floor();
    let angles = half_turns.mul_add(2.0, 1.0);
    let r = angles.mul_add(-LOW, angles.mul_add(-MIDDLE, angles.mul_add(-HIGH, x)));
    let sine = polynomial(simd, &SERIES, r * r) * r;
    ((half_turns * 0.5).floor() * 2.0).simd_eq(half_turns).select(-sine, sine)
}

/// Taylor's series below 1, and above it formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
fn erf<S: Simd>(simd: S, x: f32x16<S>) -> f32x16<S> {
    const SERIES: [f32; 11] = {
        let (mut terms, mut n, mut factor) = ([0.0; 11], 0, std::f64::consts::FRAC_2_SQRT_PI);
        while n < terms.len() {
            terms[n] = (factor / (2 * n + 1) as f64) as f32;
            n += 1;
            factor /= -(n as f64);
        }
        terms
    };
    const TAIL: [f32; 5] = [0.254_829_6, -0.284_496_72, 1.421_413_8, -1.453_152_1, 1.061_405_4];
    let square = smaller(x * x, f32x16::splat(simd, 25.0));
    let t = x.abs().mul_add(0.327_591_1, 1.0).recip();
    let far = (polynomial(simd, &TAIL, t) * t).mul_add(-exp(simd, -square), 1.0).copysign(x);
    square.simd_lt(1.0).select(polynomial(simd, &SERIES, square) * x, far)
}

#[inline(always)]
fn polynomial<S: Simd>(simd: S, coefficients: &[f32], x: f32x16<S>) -> f32x16<S> {
    let mut sum = f32x16::splat(simd, coefficients[coefficients.len() - 1]);
    for &coefficient in coefficients.iter().rev().skip(1) {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// `exp(x)` as two to the power of `doublings`, times `1 + rest`.
#[inline(always)]
fn split_exp<S: Simd>(simd: S, x: f32x16<S>) -> (f32x16<S>, f32x16<S>) {
    // ln 2 in two parts, the first so short that its multiples are exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;

    let doublings = (x * LOG2_E).round_ties_even();
    let r = doublings.mul_add(-LN_2_LOW, doublings.mul_add(-LN_2_HIGH, x));
    let series = [1.0, 0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];
    (doublings, polynomial(simd, &series, r) * r)
}

/// For whole numbers from -126 to 128, where it becomes infinite.
#[inline(always)]
fn power_of_two<S: Simd>(exponent: f32x16<S>) -> f32x16<S> {
    // A sum with this has the biased exponent as its low bits.
    const EXPONENT_BITS: f32 = (1 << 23) as f32 + 127.0;
    f32x16::from_bits((exponent + EXPONENT_BITS).to_bits() << 23)
}
