//! The uses of `f64` that the GPU can do exactly without.

use bevy_infer_engine::{DType, Error, Tensor, graph::Binary};

use super::support::{BASELINE, Case, FULL};

#[test]
fn comparisons_with_a_double_are_exact() {
    // One that f32 rounds down, one that it rounds up, one that it holds, and one beyond it.
    let bounds = [0.01, 0.1, 0.5, -1e300];
    let around = |bound: f64| {
        [f32::next_down, |x| x, f32::next_up].map(|step| step((bound as f32).max(f32::MIN)))
    };
    let mut case = Case::new(0);
    let x =
        case.input_of(Tensor::new([4, 3], bounds.into_iter().flat_map(around).collect()).unwrap());
    let b = &case.b;
    let (wide, bounds) =
        (b.cast(x, DType::F64).unwrap(), b.constant(Tensor::new([4, 1], bounds.into()).unwrap()));
    let mut outputs = vec![b.cast(wide, DType::I32).unwrap()];
    for op in [Binary::Less, Binary::LessOrEqual] {
        outputs.extend([b.binary(op, wide, bounds).unwrap(), b.binary(op, bounds, wide).unwrap()]);
    }
    case.finish(&outputs).check_everywhere();
}

#[test]
fn arithmetic_in_doubles_is_not_narrowed() {
    let mut case = Case::new(0);
    let x = case.input(&[3]);
    let b = &case.b;
    let y = b.less(b.add(b.cast(x, DType::F64).unwrap(), 1e-12).unwrap(), 0.5).unwrap();
    assert!(matches!(
        BASELINE.compile(&case.finish(&[y]).graph, &FULL),
        Err(Error::Unsupported(_))
    ));
}
