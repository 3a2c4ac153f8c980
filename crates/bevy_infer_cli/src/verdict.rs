//! Decides whether a tensor is close enough to the one expected.

use anyhow::{Result, bail, ensure};
use bevy_infer_engine::{DType, Tensor};

/// How far floats may be off. Integers must always be exact.
#[derive(Clone, Copy)]
pub enum Tolerance {
    /// For each element, a thousandth of it (4 units in the last place for 16-bit floats) plus
    /// 1e-5 of the largest finite one.
    PerElement,
    /// A bound on the norm of all differences over the norm of what is expected.
    RelativeL2(f64),
}

pub fn check_type(actual: &Tensor, expected: &Tensor) -> Result<()> {
    ensure!(actual.ty() == expected.ty(), "is {}, not {}", actual.ty(), expected.ty());
    Ok(())
}

/// Fails with what is off. NaN and infinities must be exactly where they are expected.
pub fn check_close(actual: &Tensor, expected: &Tensor, tolerance: Tolerance) -> Result<()> {
    check_type(actual, expected)?;
    let dtype = expected.dtype();
    if !dtype.is_float() {
        return check_each(&actual.to_vec::<i64>(), &expected.to_vec(), |a, e| a == e);
    }
    let (actual, expected) = (actual.to_vec::<f64>(), expected.to_vec::<f64>());
    let within = |allowed: &dyn Fn(f64) -> f64| {
        check_each(&actual, &expected, |a, e| match e.is_finite() {
            true => a.is_finite() && (a - e).abs() <= allowed(e.abs()),
            false => a == e || a.is_nan() && e.is_nan(),
        })
    };
    let finite = || actual.iter().zip(&expected).filter(|(_, e)| e.is_finite());
    match tolerance {
        Tolerance::PerElement => {
            let floor = 1e-5 * finite().map(|(_, e)| e.abs()).fold(0.0, f64::max);
            within(&|size| floor + own_allowance(dtype, size))
        }
        Tolerance::RelativeL2(bound) => {
            const NEGLIGIBLE: f64 = 1e-6;
            within(&|_| f64::INFINITY)?;
            let differences = finite().map(|(a, e)| (a - e).abs()).filter(|&d| d >= NEGLIGIBLE);
            let error = differences.fold(0.0, f64::hypot);
            let norm = finite().map(|(_, &e)| e).fold(0.0, f64::hypot);
            ensure!(
                error <= bound * norm,
                "has a relative L2 error of {:.2e}, above {bound:e}",
                error / norm
            );
            Ok(())
        }
    }
}

fn own_allowance(dtype: DType, size: f64) -> f64 {
    let last_places = |epsilon: f64, least_normal: f64| {
        4.0 * epsilon * size.max(least_normal).log2().floor().exp2()
    };
    match dtype {
        DType::F16 => last_places(half::f16::EPSILON.into(), half::f16::MIN_POSITIVE.into()),
        DType::BF16 => last_places(half::bf16::EPSILON.into(), half::bf16::MIN_POSITIVE.into()),
        _ => 1e-3 * size,
    }
}

fn check_each<T: Copy + std::fmt::Debug>(
    actual: &[T],
    expected: &[T],
    close: impl Fn(T, T) -> bool,
) -> Result<()> {
    let mut wrong = (0..expected.len()).filter(|&i| !close(actual[i], expected[i]));
    let Some(first) = wrong.next() else { return Ok(()) };
    bail!(
        "differs in {} of {} elements, first at {first}: {:?}, not {:?}",
        wrong.count() + 1,
        expected.len(),
        actual[first],
        expected[first]
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn close(actual: &[f32], expected: &[f32], dtype: DType, tolerance: Tolerance) -> bool {
        let tensor = |data: &[f32]| Tensor::new([data.len()], data.to_vec()).unwrap().cast(dtype);
        check_close(&tensor(actual), &tensor(expected), tolerance).is_ok()
    }

    #[test]
    fn elements_get_a_relative_and_an_absolute_allowance() {
        let close = |a: &[f32], e: &[f32], dtype| close(a, e, dtype, Tolerance::PerElement);
        assert!(close(&[100.09, 0.0009], &[100.0, 0.0], DType::F32));
        assert!(!close(&[100.11, 0.0], &[100.0, 0.0], DType::F32));
        assert!(!close(&[100.0, 0.0011], &[100.0, 0.0], DType::F32));
        assert!(close(&[1028.0], &[1024.0], DType::F16));
        assert!(!close(&[1029.0], &[1024.0], DType::F16));
        assert!(!close(&[100_001.0], &[100_000.0], DType::I32));
    }

    #[test]
    fn nan_and_infinity_pass_only_where_expected() {
        for tolerance in [Tolerance::PerElement, Tolerance::RelativeL2(0.1)] {
            let close = |a: &[f32], e: &[f32]| close(a, e, DType::F32, tolerance);
            assert!(close(&[f32::NAN, f32::INFINITY], &[f32::NAN, f32::INFINITY]));
            assert!(!close(&[f32::NAN], &[1.0]));
            assert!(!close(&[1.0], &[f32::NAN]));
            assert!(!close(&[f32::INFINITY, 2.0], &[f32::INFINITY, 1.0]));
        }
    }

    #[test]
    fn the_l2_bound_overlooks_only_tiny_differences() {
        let close = |a: &[f32], e: &[f32]| close(a, e, DType::F32, Tolerance::RelativeL2(0.01));
        assert!(close(&[3.04, 4.0], &[3.0, 4.0]));
        assert!(!close(&[3.06, 4.0], &[3.0, 4.0]));
        assert!(close(&[9e-7], &[0.0]));
        assert!(!close(&[2e-6], &[0.0]));
    }
}
