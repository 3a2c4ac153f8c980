//! The CPU evaluator, which is the oracle for all else, against values worked out apart from it.

use bevy_infer_engine::{
    Builder, DType, Result, Tensor, Value, cpu,
    graph::{Binary, Conv, ConvAxis, Element, PadMode, Reduction, Unary},
};
use fastrand::Rng;

pub fn list<T: Element>(data: &[T]) -> Tensor {
    Tensor::new([data.len()], data.to_vec()).unwrap()
}

/// What `build` makes of inputs with this data.
pub fn evaluate<const N: usize>(
    inputs: [Tensor; N],
    build: impl FnOnce(&Builder, [Value; N]) -> Result<Value>,
) -> Tensor {
    let builder = Builder::new();
    let values = inputs.each_ref().map(|tensor| builder.input("", tensor.ty().clone()).unwrap());
    builder.output("", build(&builder, values).unwrap());
    cpu::evaluate(&builder.finish(), &inputs, 0).unwrap().remove(0)
}

#[track_caller]
fn assert_binary<T: Element>(op: Binary, a: &[T], b: &[T], expected: &[T]) {
    assert_eq!(
        evaluate([list(a), list(b)], |builder, [a, b]| builder.binary(op, a, b)),
        list(expected)
    );
}

#[test]
fn integers_wrap_and_never_trap() {
    assert_binary(Binary::Add, &[200u8], &[100], &[44]);
    assert_binary(Binary::Mul, &[u64::MAX], &[2], &[u64::MAX - 1]);
    assert_binary(Binary::Div, &[-7, 5, i64::MIN], &[2, 0, -1], &[-3, 0, i64::MIN]);
    assert_binary(Binary::Rem, &[-7, 5, i32::MIN], &[2, 0, -1], &[-1, 0, 0]);
    assert_binary(
        Binary::Pow,
        &[3i64, 2, -1, 0, 0],
        &[39, -1, -3, -1, 0],
        &[3i64.pow(39), 0, -1, 0, 1],
    );
    assert_binary(Binary::ShiftLeft, &[3u8, 1], &[7, 8], &[128, 0]);
    assert_binary(Binary::ShiftRight, &[u64::MAX; 2], &[63, 1 << 32], &[1, 0]);
    assert_eq!(evaluate([list(&[5u8])], |b, [x]| b.not(x)), list(&[250u8]));
    assert_eq!(evaluate([list(&[true, false])], |b, [x]| b.not(x)), list(&[false, true]));
}

#[test]
fn halves_round_to_even() {
    let rounded = evaluate([list(&[0.5f32, 1.5, -2.5])], |b, [x]| b.unary(Unary::Round, x));
    assert_eq!(rounded, list(&[0.0f32, 2.0, -2.0]));
}

#[test]
fn padding_wider_than_the_data_repeats() {
    for (mode, expected) in [
        (PadMode::Fill, [0, 0, 0, 0, 1, 2, 3, 0, 0]),
        (PadMode::Edge, [1, 1, 1, 1, 1, 2, 3, 3, 3]),
        (PadMode::Reflect, [1, 2, 3, 2, 1, 2, 3, 2, 1]),
        (PadMode::Symmetric, [3, 3, 2, 1, 1, 2, 3, 3, 2]),
        (PadMode::Wrap, [3, 1, 2, 3, 1, 2, 3, 1, 2]),
    ] {
        assert_eq!(
            evaluate([list(&[1, 2, 3])], |b, [x]| b.pad(x, &[(4, 2)], mode)),
            list(&expected)
        );
    }
}

#[test]
fn sorting_is_stable_with_nan_largest() {
    let order = |descending| {
        evaluate([list(&[1.0, f32::NAN, 0.0, 1.0])], |b, [x]| b.arg_sort(x, 0, descending))
    };
    assert_eq!((order(false), order(true)), (list(&[2i64, 0, 3, 1]), list(&[1i64, 0, 3, 2])));
}

#[test]
fn the_last_scattered_update_wins() {
    let inputs = [list(&[0, 0, 0]), list(&[1, -2, 9]), list(&[4, 5, 6])];
    assert_eq!(
        evaluate(inputs, |b, [x, at, new]| b.scatter(x, at, new, 0, None)),
        list(&[0, 5, 6])
    );
}

#[test]
fn a_small_variance_survives_a_large_mean() {
    let data: Vec<f32> = (0..1 << 20).map(|i| 10_000.0 + (i % 2) as f32).collect();
    let variance = evaluate([list(&data)], |b, [x]| b.reduce(Reduction::Variance, x, &[0]));
    assert_eq!(variance, list(&[0.25f32]));
}

#[test]
fn a_reduction_reads_through_a_reversed_view() {
    let first_largest =
        evaluate([list(&[7, 7, 1, 2])], |b, [x]| b.reduce(Reduction::ArgMax, b.flip(x, 0)?, &[0]));
    assert_eq!(first_largest, list(&[2i64]));
}

#[test]
fn convolutions_follow_their_definition() {
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let [groups, inputs, outputs, taps] = [(); 4].map(|()| random.usize(1..4));
        // Now and then, long enough to be unfolded in several chunks.
        let len = if seed % 50 == 0 { 50_000 } else { random.usize(12..20) };
        let [stride, dilation, spread] = [(); 3].map(|()| random.usize(1..4));
        let axis = ConvAxis {
            stride,
            dilation,
            spread,
            pad_before: random.isize(-2..5),
            pad_after: random.isize(-2..5),
        };
        let mut numbers = |count| (0..count).map(|_| random.i32(-9..10)).collect::<Vec<_>>();
        let (x, w) =
            (numbers(2 * groups * inputs * len), numbers(groups * outputs * inputs * taps));

        let mut expected = Vec::new();
        for (item, output) in
            (0..2 * groups * outputs).map(|i| (i / (groups * outputs), i % (groups * outputs)))
        {
            for at in 0..axis.output_extent(len, taps).unwrap() {
                let term = |i: usize| {
                    let read =
                        (at * stride + i % taps * dilation).checked_add_signed(-axis.pad_before)?;
                    let plane = (item * groups + output / outputs) * inputs + i / taps;
                    (read % spread == 0 && read / spread < len)
                        .then(|| x[plane * len + read / spread] * w[output * inputs * taps + i])
                };
                expected.push((0..inputs * taps).filter_map(term).sum::<i32>());
            }
        }
        let dtype = [DType::I32, DType::F32, DType::F64][seed as usize % 3];
        let operands = [
            Tensor::new([2, groups * inputs, len], x),
            Tensor::new([groups * outputs, inputs, taps], w),
        ];
        let operands = operands.map(|tensor| tensor.unwrap().cast(dtype));
        let actual =
            evaluate(operands, |b, [x, w]| b.conv(x, w, Conv { axes: vec![axis], groups }));
        assert!(actual.to_vec::<i32>() == expected, "seed {seed}");
    }
}
