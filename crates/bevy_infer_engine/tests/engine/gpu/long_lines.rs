//! Scans, scatters and sorts along axes that are too long for one thread.

use bevy_infer_engine::{DType, Error, Tensor, Value, graph::Binary};

use super::support::{BASELINE, BEST, Case, FULL, HALF, REFERENCE};

/// An input of whole numbers below `end` in size, which sum exactly and often tie.
fn integers(case: &mut Case, shape: &[usize], end: usize, dtype: DType) -> Value {
    let tensor = case.noise(shape, end as f32).cast(DType::I32).cast(dtype);
    case.input_of(tensor)
}

fn check(case: Case, outputs: &[Value]) {
    let expected = case.finish(outputs);
    for (gpu, options) in [(&BASELINE, FULL), (&BEST, HALF), (&BASELINE, REFERENCE)] {
        expected.check(gpu, &options);
    }
}

#[test]
fn scans() {
    for (shape, combine, dtype) in [
        ([1, 200_001, 1], Binary::Add, DType::F32),
        ([2, 513, 3], Binary::Max, DType::I64),
        ([3, 1024, 1], Binary::Add, DType::F16),
        ([1, 70_000, 2], Binary::Xor, DType::U8),
    ] {
        let mut case = Case::new(0);
        let x = integers(&mut case, &shape, 300, dtype);
        let y = case.b.scan(combine, x, 1).unwrap();
        check(case, &[y]);
    }
}

#[test]
fn scatters_keep_their_order() {
    for (extent, indices, dtype) in [
        (100_000, [1, 130_000, 1], DType::F32),
        (7, [2, 40, 3], DType::I64),
        (50, [2, 41, 1], DType::I32),
        (5, [1, 1, 3], DType::F32),
    ] {
        let mut case = Case::new(1);
        let data = integers(&mut case, &[2, extent, 3], 100, dtype);
        let updates = integers(&mut case, &[2, indices[1].max(40), 3], 100, dtype);
        let indices = integers(&mut case, &indices, extent + 2, DType::I64);
        let scatter = |combine| case.b.scatter(data, indices, updates, 1, combine).unwrap();
        let outputs = [None, Some(Binary::Add)].map(scatter);
        check(case, &outputs);
    }
}

#[test]
fn the_top_few_are_the_start_of_the_sorted_order() {
    for (len, k, dtype) in [(70_001, 5, DType::F32), (1300, 200, DType::U8), (513, 1, DType::I64)] {
        for descending in [false, true] {
            let mut case = Case::new(2);
            // The extremes tie with the padding of the last block.
            let extremes = [f32::NAN, f32::NEG_INFINITY, f32::INFINITY];
            let numbers = case.noise(&[len, 2], 40.0).to_vec::<f32>().into_iter().map(f32::round);
            let numbers = numbers.skip(3).chain(extremes).collect();
            let x = case.input_of(Tensor::new([len, 2], numbers).unwrap().cast(dtype));
            let top = case.b.top_k(x, 0, k, descending).unwrap();
            let sorted = case.b.arg_sort(case.b.constant(case.inputs[0].clone()), 0, descending);
            let start = case.b.as_constant(case.b.slice(sorted.unwrap(), 0, 0, k, 1).unwrap());
            let expected = case.finish(&[top]);
            assert_eq!(expected.outputs, [start.unwrap()]);
            expected.check(&BASELINE, &FULL);
        }
    }
}

#[test]
fn a_sort_that_a_driver_might_cut_short_is_refused() {
    let mut case = Case::new(3);
    let x = case.input(&[60_001]);
    let order = case.b.arg_sort(x, 0, false).unwrap();
    assert!(matches!(BASELINE.compile(&case.finish(&[order]).graph, &FULL), Err(Error::Limit(_))));
}
