//! Every element-wise primitive on every type, at the values where implementations go wrong.

use bevy_infer_engine::{
    DType, Tensor,
    graph::{Binary, Unary},
};

use super::support::{BASELINE, Case, FULL};

const INTEGERS: [DType; 9] = {
    use DType::*;
    [Bool, U8, I8, U16, I16, U32, I32, U64, I64]
};
const BINARY: [Binary; 16] = {
    use Binary::*;
    [
        Add,
        Sub,
        Mul,
        Div,
        Rem,
        Pow,
        Min,
        Max,
        And,
        Or,
        Xor,
        ShiftLeft,
        ShiftRight,
        Equal,
        Less,
        LessOrEqual,
    ]
};

fn awkward_integers(dtype: DType) -> Tensor {
    let bounds = [7, 8, 15, 16, 24, 31, 32, 40, 63].map(|bits| 1i64.wrapping_shl(bits));
    let near = bounds.into_iter().flat_map(|bound| [bound.wrapping_sub(1), bound, bound + 1]);
    let values: Vec<i64> =
        near.chain([0, 1, 2, 3, 7, 33, 64, -1, -2, -7, -0x1234_5678_9abc]).collect();
    Tensor::new([values.len()], values).unwrap().cast(dtype)
}

fn floats(values: &[f32]) -> Tensor {
    let both: Vec<f32> = values.iter().flat_map(|&x| [x, -x]).collect();
    Tensor::new([both.len()], both).unwrap()
}

#[test]
fn integer_arithmetic_and_casts_are_exact() {
    for dtype in INTEGERS {
        let mut case = Case::new(0);
        let row = case.input_of(awkward_integers(dtype));
        let b = &case.b;
        let column = b.reshape(row, &[b.shape(row)[0], 1]).unwrap();
        let binary = BINARY.map(|op| b.binary(op, column, row)).into_iter();
        let unary = [Unary::Neg, Unary::Abs, Unary::Sign, Unary::Not].map(|op| b.unary(op, row));
        let casts = INTEGERS.map(|to| b.cast(row, to));
        let outputs: Vec<_> = binary.chain(unary).chain(casts).flatten().collect();
        case.finish(&outputs).check(&BASELINE, &FULL);
    }
}

#[test]
fn casts_between_floats_and_integers_round_and_saturate_alike() {
    let mut case = Case::new(0);
    let values =
        [0.0, 1e-7, 3e-5, 0.6, 1.5, 127.9, 300.0, 2049.0, 65519.0, 65520.0, 3e9, 5e9, 1e19, 1e30];
    let x = case.input_of(floats(&[&values[..], &[f32::INFINITY, f32::NAN]].concat()));
    let finite = case.input_of(floats(&values));
    let wide = [DType::I64, DType::U64].map(|dtype| case.input_of(awkward_integers(dtype)));
    let b = &case.b;
    let mut outputs = INTEGERS.map(|to| b.cast(x, to).unwrap()).to_vec();
    outputs.extend(
        [DType::F16, DType::BF16]
            .map(|to| b.cast(b.cast(finite, to).unwrap(), DType::F32).unwrap()),
    );
    outputs.extend(wide.map(|integers| b.cast(integers, DType::F32).unwrap()));
    let expected = case.finish(&outputs);
    let got = BASELINE.compile(&expected.graph, &FULL).unwrap().run(&expected.inputs).unwrap();
    for (got, expected) in got.iter().zip(&expected.outputs) {
        assert_eq!(got.to_vec::<f64>(), expected.to_vec::<f64>(), "{}", got.dtype());
    }
}

#[test]
fn float_functions_hold_for_tiny_and_huge_arguments() {
    use Unary::*;
    let mut case = Case::new(0);
    let values = [1e-6, 0.01, 0.09, 0.5, 0.99, 1.0, 2.0, 2.5, 3.0, 12.0, 50.0, 200.0, f32::NAN];
    let x = case.input_of(floats(&values));
    let b = &case.b;
    let unary = [
        Neg, Abs, Sign, Floor, Ceil, Round, Sqrt, Exp, Log, Sin, Cos, Tan, Asin, Acos, Atan, Sinh,
        Cosh, Tanh, Asinh, Acosh, Atanh, Erf, Sigmoid,
    ];
    let mut named: Vec<_> = unary.map(|op| (format!("{op:?}"), b.unary(op, x).unwrap())).to_vec();
    let y = b.constant(floats(&[0.25, 1.0, 2.0, 3.0, 4.5]).reshaped([10, 1]).unwrap());
    named.extend(
        [Binary::Div, Binary::Rem, Binary::Pow]
            .map(|op| (format!("{op:?}"), b.binary(op, x, y).unwrap())),
    );
    let expected = case.finish(&named.iter().map(|pair| pair.1).collect::<Vec<_>>());
    let got = BASELINE.compile(&expected.graph, &FULL).unwrap().run(&expected.inputs).unwrap();
    for ((name, _), (got, expected)) in named.iter().zip(got.iter().zip(&expected.outputs)) {
        // WGSL bounds these by an absolute error only.
        let floor =
            if ["Sin", "Cos", "Tan", "Log"].contains(&name.as_str()) { 1e-5 } else { 1e-12 };
        for (got, expected) in got.to_vec::<f32>().into_iter().zip(expected.to_vec::<f32>()) {
            let close = (got - expected).abs() <= 1e-4 * expected.abs() + floor;
            assert!(
                close || got == expected || (got.is_nan() && expected.is_nan()),
                "{name}: {got}, not {expected}"
            );
        }
    }
}

#[test]
fn powers_of_zero_and_infinity_are_those_of_c() {
    let mut case = Case::new(0);
    let x = case.input_of(floats(&[0.0, 1.0, f32::INFINITY]));
    let powers = floats(&[0.0, 0.5, 1.0, 2.0, 40.0, 41.0, f32::INFINITY]);
    let y = case.input_of(powers.reshaped([14, 1]).unwrap());
    let result = case.b.pow(x, y).unwrap();
    let expected = case.finish(&[result]);
    let got = BASELINE.compile(&expected.graph, &FULL).unwrap().run(&expected.inputs).unwrap();
    // As text, NaN equals NaN and the signs of zeros count.
    let text = |tensor: &Tensor| format!("{:?}", tensor.to_vec::<f32>());
    assert_eq!(text(&got[0]), text(&expected.outputs[0]));
}
