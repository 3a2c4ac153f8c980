//! The CPU program and batched graphs, against the plain evaluator.

use bevy_infer_engine::{
    Builder, DType, Graph, Tensor, Value,
    cpu::{Program, evaluate},
    graph::{Binary, Reduction, Unary, Window},
};

use crate::{
    allocator::ALLOCATIONS,
    gpu::{
        BASELINE, Case, Expected, FULL, random_convolution, random_graph, random_matrix_product,
        random_steps, seeds,
    },
};

const EXTENTS: &[usize] = &[1, 2, 3, 4, 5, 8, 13, 17];

#[track_caller]
fn assert_close(got: &[Tensor], expected: &[Tensor], seed: u64) {
    assert_eq!(got.len(), expected.len());
    for (got, expected) in got.iter().zip(expected) {
        assert_eq!(got.ty(), expected.ty(), "seed {seed}");
        let expected = expected.to_vec::<f64>();
        let bound = 2e-5 * expected.iter().fold(0.1f64, |most, x| most.max(x.abs()));
        for (got, expected) in got.to_vec::<f64>().iter().zip(expected) {
            assert!((got - expected).abs() <= bound, "seed {seed}: {got} is not {expected}");
        }
    }
}

/// Each item's tensors, joined along a new first axis.
fn stacked(items: &[Vec<Tensor>]) -> Vec<Tensor> {
    let stack = |index: usize| {
        let b = Builder::new();
        let parts: Vec<_> = items.iter().map(|item| b.constant(item[index].clone())).collect();
        b.as_constant(b.stack(&parts, 0).unwrap()).unwrap()
    };
    (0..items[0].len()).map(stack).collect()
}

/// Inputs for `count` items of `graph`, the last of which is the item's number as its seed.
fn items(graph: &Graph, count: u32) -> Vec<Vec<Tensor>> {
    let mut case = Case::new(7);
    let item = |seed| {
        let types = graph.inputs().iter().map(|port| graph.ty(port.value));
        let inputs = types.map(|ty| case.noise(&ty.shape, 2.0).cast(ty.dtype));
        inputs.chain([Tensor::new([2], vec![seed, 0]).unwrap()]).collect()
    };
    (0..count).map(item).collect()
}

/// A bit of everything that policies are made of, with its batch fixed at 1.
fn policy() -> Expected {
    let mut case = Case::new(1);
    let picture = case.input(&[1, 3, 19, 19]);
    let features = case.conv(picture, 5, 3, 2, 1);
    let mut x = case.b.reshape(case.b.leaky_relu(features, 0.01).unwrap(), &[1, 500]).unwrap();
    let activations = [Builder::silu, Builder::tanh, Builder::relu, Builder::sigmoid];
    let mut outputs: Vec<Value> = Vec::new();
    for (activation, width) in activations.into_iter().zip([83, 64, 17, 12]) {
        let weights = case.constant(&[case.b.shape(x)[1], width], 0.2);
        let bias = case.constant(&[width], 0.5);
        let sum = case.b.add(case.b.matmul(x, weights).unwrap(), bias).unwrap();
        x = activation(&case.b, sum).unwrap();
        // A sum that is also read elsewhere cannot be activated in place.
        outputs.push(if width == 17 { sum } else { x });
    }
    let b = &case.b;
    let entities = b.reshape(x, &[3, 4]).unwrap();
    let scores = b.matmul(entities, b.transpose(entities, &[1, 0]).unwrap()).unwrap();
    let noisy = b.add(scores, b.random_normal(&[3, 3], 0).unwrap()).unwrap();
    let cumulative = b.scan(Binary::Add, b.softmax(noisy, &[1]).unwrap(), 1).unwrap();
    let passed = b.cast(b.not(b.less(cumulative, 0.5).unwrap()).unwrap(), DType::I32).unwrap();
    outputs.extend([noisy, b.sum(passed, &[1]).unwrap()]);
    outputs.push(b.reduce(Reduction::ArgMax, noisy, &[1]).unwrap());
    case.finish(&outputs)
}

/// Random steps on tensors that lie channels last.
fn after_a_convolution(seed: u64) -> Expected {
    let mut case = Case::new(seed);
    let shape = [case.rng.usize(1..3), 3, case.rng.usize(1..9), case.rng.usize(1..9)];
    let (x, channels) = (case.input(&shape), case.rng.choice([1, 4, 6, 18]).unwrap());
    let first = case.conv(x, channels, 3, 1, 1);
    random_steps(case, first)
}

#[test]
fn programs_match_the_evaluator_run_after_run() {
    let kinds = |seed| {
        let products = [random_convolution(seed), random_matrix_product(seed)];
        let graphs = [random_graph(seed, EXTENTS), after_a_convolution(seed)];
        products.into_iter().chain(graphs).map(move |case| (seed, case))
    };
    for (seed, case) in seeds(200).flat_map(kinds).chain([(0, policy())]) {
        let mut program = Program::new(&case.graph).unwrap();
        let first = program.run(&case.inputs).unwrap();
        assert_close(&first, &case.outputs, seed);
        assert_eq!(program.run(&case.inputs).unwrap(), first, "seed {seed}");
    }
}

#[test]
fn an_item_has_the_same_bits_alone_and_in_any_batch() {
    let graphs = seeds(100).map(|seed| (seed, random_graph(seed, EXTENTS).graph, 3));
    let graphs = graphs.chain(seeds(60).map(|seed| (seed, after_a_convolution(seed).graph, 5)));
    let policies = [1, 4, 9].map(|count| (0, policy().graph, count));
    for (seed, graph, count) in graphs.chain(policies) {
        let items = items(&graph, count);
        let mut single = Program::new(&graph).unwrap();
        let alone = |(item, inputs): (u64, &Vec<Tensor>)| {
            single.set_seed(item);
            single.run(&inputs[..inputs.len() - 1]).unwrap()
        };
        let expected = stacked(&(0..).zip(&items).map(alone).collect::<Vec<_>>());
        let mut batch = Program::new(&graph.batched(items.len()).unwrap()).unwrap();
        assert_eq!(batch.run(&stacked(&items)).unwrap(), expected, "seed {seed}");
    }
}

#[test]
fn a_thousand_items_take_the_gpu_as_many_dispatches_as_two() {
    let graph = policy().graph;
    let compile = |count| BASELINE.compile(&graph.batched(count).unwrap(), &FULL).unwrap();
    assert_eq!(compile(1000).dispatch_count(), compile(2).dispatch_count());
    let inputs = stacked(&items(&graph, 5));
    let expected = evaluate(&graph.batched(5).unwrap(), &inputs, 0).unwrap();
    assert_close(&compile(5).run(&inputs).unwrap()[..4], &expected[..4], 0);
}

#[test]
fn a_policy_allocates_only_in_its_first_run() {
    let mut program = Program::new(&policy().graph.batched(5).unwrap()).unwrap();
    let before_first = ALLOCATIONS.get();
    program.execute().unwrap();
    let before_second = ALLOCATIONS.get();
    program.execute().unwrap();
    assert!(before_second > before_first);
    assert_eq!(ALLOCATIONS.get(), before_second);
}

#[test]
fn vector_functions_are_accurate_at_every_magnitude() {
    let magnitudes = (-600..200).map(|power| 1.1f32.powi(power));
    let mut values: Vec<f32> = magnitudes.flat_map(|x| [x, -x]).collect();
    values.extend([0.0, f32::MAX, f32::MIN, f32::INFINITY, f32::NEG_INFINITY, f32::NAN]);
    let mut case = Case::new(0);
    let x = case.input_of(Tensor::new([values.len()], values).unwrap());
    let functions = [Unary::Tanh, Unary::Sigmoid, Unary::Exp, Unary::Log, Unary::Cos, Unary::Erf];
    let through = |dtype| case.b.cast(case.b.cast(x, dtype).unwrap(), DType::F32).unwrap();
    let outputs = functions.map(|function| case.b.unary(function, x).unwrap());
    let outputs = [&outputs[..], &[DType::U8, DType::I8].map(through)].concat();
    let case = case.finish(&outputs);
    let outputs = Program::new(&case.graph).unwrap().run(&case.inputs).unwrap();
    for (got, expected) in outputs.iter().zip(&case.outputs) {
        for (got, expected) in got.to_vec::<f32>().into_iter().zip(expected.to_vec::<f32>()) {
            let is_close = (got - expected).abs() <= 5e-7 * expected.abs() + f32::MIN_POSITIVE;
            assert!(
                is_close || got == expected || got.is_nan() && expected.is_nan(),
                "{got} is not {expected}"
            );
        }
    }
}

#[test]
fn pools_have_the_evaluators_bits() {
    use Reduction::{Max, Mean, Min, Sum, Variance};
    for channels in [1, 5, 16, 37] {
        let mut case = Case::new(0);
        let x = case.input(&[2, 7, 9, channels]);
        let b = &case.b;
        let windows = [Window::new(3, 2), Window::new(2, 1), Window::new(1, 1)];
        let bytes = b.cast(b.mul(x, 100.0).unwrap(), DType::I8).unwrap();
        let mut outputs = vec![b.pool(Max, bytes, &windows, 0.0).unwrap()];
        for kind in [Max, Mean, Min, Sum, Variance] {
            outputs.extend(
                [b.pool(kind, x, &windows, 0.0), b.reduce(kind, x, &[3])].map(Result::unwrap),
            );
        }
        let case = case.finish(&outputs);
        assert_eq!(Program::new(&case.graph).unwrap().run(&case.inputs).unwrap(), case.outputs);
    }
}

#[test]
fn runs_of_nodes_that_are_one_step_give_the_evaluators_bits() {
    let mut case = Case::new(0);
    let odd = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.0, -0.01, 0.125, 0.375, 1e30];
    let values: Vec<_> = odd.into_iter().chain((-200..200).map(|i| i as f32 * 0.37)).collect();
    let x = case.input_of(Tensor::new([values.len()], values).unwrap());
    let b = &case.b;
    let requantized = |dtype, zero: f64, scale: f64| {
        let shifted = b.add(b.round(b.div(x, 0.25)?)?, zero)?;
        b.mul(b.sub(b.cast(b.cast(shifted, dtype)?, DType::F32)?, zero)?, scale)
    };
    let outputs = [
        requantized(DType::U8, 0.0, 0.25),
        requantized(DType::U8, 77.0, 0.25),
        requantized(DType::I8, -3.0, 0.25),
        requantized(DType::I8, 0.5, 0.25),
        requantized(DType::U8, 77.0, 0.5),
        b.relu(x),
        b.min(b.relu(x).unwrap(), 6.0),
        b.min(b.max(x, 2.0).unwrap(), 1.0),
        b.add(b.mul(x, 0.3).unwrap(), 0.7),
    ];
    let expected = case.finish(&outputs.map(Result::unwrap));
    let got = Program::new(&expected.graph).unwrap().run(&expected.inputs).unwrap();
    let bits = |tensor: &Tensor| -> Vec<_> {
        tensor.to_vec::<f32>().into_iter().map(|x| (!x.is_nan()).then(|| x.to_bits())).collect()
    };
    for (index, (got, expected)) in got.iter().zip(&expected.outputs).enumerate() {
        assert_eq!(bits(got), bits(expected), "output {index}");
    }
}
