//! Damages valid models at random. Each must then run or be refused, and never panic.

use std::{
    fmt::Debug,
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use bevy_infer_engine::{
    Error, Graph, Limits, Model, Tensor, cpu,
    onnx::{
        proto::{GraphProto, Message, ModelProto},
        read_tensor,
    },
};
use fastrand::Rng;

use super::{
    control::{branching, doubling, reversing},
    support::{Net, list, noise},
};
use crate::gpu::{BASELINE, BEST, FULL, HALF, seeds};

const LIMITS: Limits = Limits {
    file_bytes: 1 << 24,
    nodes: 20_000,
    nesting: 8,
    loop_trips: 100,
    tensor_bytes: 1 << 22,
    folded_bytes: 1 << 25,
    folded_work: 1 << 28,
    work: 1 << 30,
    plan_bytes: 1 << 28,
};

const AWKWARD: [i64; 16] =
    [0, 0, 1, 1, 2, 3, 4, -1, -2, -5, 1000, 46_341, i32::MAX as i64, 1 << 32, i64::MAX, i64::MIN];

fn image_network() -> Net {
    let net =
        Net::new("y top").input("x", noise(&[1, 2, 6, 6], 0)).weight("w", noise(&[2, 2, 3, 3], 1));
    let net = net.weight("pads", list(&[0i64, 0, 1, 1, 0, 0, 1, 1])).weight("gain", noise(&[2], 2));
    let net = net
        .weight("sizes", list(&[1i64, 2, 5, 4]))
        .weight("shape", list(&[-1i64, 4]))
        .weight("k", list(&[2i64]));
    let net = net
        .node("a = Pad x pads")
        .with("mode", "reflect")
        .node("b = Conv a w gain")
        .with("strides", [2, 1]);
    let net = net
        .node("c = InstanceNormalization b gain gain")
        .node("d = ConvTranspose c w")
        .with("pads", [1, 0, 0, 1]);
    let net = net
        .node("e = AveragePool d")
        .with("kernel_shape", [2, 3])
        .with("ceil_mode", 1)
        .with("strides", [2, 2]);
    let net = net.node("f = Resize e _ _ sizes").with("mode", "linear").node("g = Reshape f shape");
    net.node("h = Gemm g g")
        .with("transB", 1)
        .node("y = Softmax h")
        .with("axis", 0)
        .node("_ top = TopK y k")
}

/// The models above, or the cases in the folders of `BEVY_INFER_TEST_CORPUS`.
fn corpus() -> Vec<Net> {
    let Some(folders) = std::env::var_os("BEVY_INFER_TEST_CORPUS") else {
        return vec![image_network(), image_network(), doubling(1.0), branching(true), reversing()];
    };
    let cases = std::env::split_paths(&folders).flat_map(|folder| fs::read_dir(folder).unwrap());
    let mut cases: Vec<_> = cases.map(|entry| entry.unwrap().path()).collect();
    cases.sort();
    cases.iter().filter_map(|case| read_case(case)).collect()
}

fn read_case(case: &Path) -> Option<Net> {
    let files =
        (0..).map_while(|i| fs::read(case.join(format!("test_data_set_0/input_{i}.pb"))).ok());
    let inputs = files.map(|bytes| read_tensor(bytes).ok()).collect::<Option<_>>()?;
    let mut net =
        Net { proto: ModelProto::decode(&*fs::read(case.join("model.onnx")).ok()?).ok()?, inputs };
    // Without declared shapes, damaged inputs reach the operators.
    for input in &mut net.graph().input {
        input.r#type.as_mut()?.tensor_type.as_mut()?.shape = None;
    }
    Some(net)
}

fn pick<'a, T>(random: &mut Rng, items: &'a mut [T]) -> Option<&'a mut T> {
    random.choice(items.iter_mut())
}

fn awkward(random: &mut Rng) -> i64 {
    random.choice(AWKWARD).unwrap()
}

fn damage_list(random: &mut Rng, list: &mut Vec<i64>) {
    match (random.u8(..6), pick(random, list)) {
        (0, _) => drop(list.pop()),
        (1, _) => list.push(awkward(random)),
        (2, _) => list.fill(awkward(random)),
        (_, item) => item.into_iter().for_each(|item| *item = awkward(random)),
    }
}

/// Gives the tensor another shape, or one awkward element.
fn damage_tensor(random: &mut Rng, tensor: &Tensor) -> Tensor {
    let mut numbers = tensor.to_vec::<f64>();
    let mut shape: Vec<i64> = tensor.shape().iter().map(|&extent| extent as i64).collect();
    if random.bool() {
        let special =
            [f64::NAN, f64::INFINITY, 1e-30, awkward(random) as f64, awkward(random) as f64];
        pick(random, &mut numbers).into_iter().for_each(|n| *n = random.choice(special).unwrap());
    } else {
        damage_list(random, &mut shape);
    }
    // Awkward extents shrink, so that the data stays small.
    let shape: Vec<usize> =
        shape.iter().map(|&n| if (0..1000).contains(&n) { n } else { n & 3 } as usize).collect();
    let numbers = numbers.into_iter().chain([1.0]).cycle().take(shape.iter().product());
    Tensor::new(shape, numbers.collect()).unwrap().cast(tensor.dtype())
}

fn damage_graph(random: &mut Rng, graph: &mut GraphProto, donor: &GraphProto) -> Option<()> {
    let other = random.choice(&donor.node)?;
    if random.u8(..4) == 0 && !graph.initializer.is_empty() {
        let weight = pick(random, &mut graph.initializer)?;
        let damaged = damage_tensor(random, &read_tensor(weight.encode_to_vec()).ok()?);
        weight.dims = damaged.shape().iter().map(|&extent| extent as i64).collect();
        weight.raw_data = damaged.bytes().to_vec().into();
        return Some(());
    }
    let node = pick(random, &mut graph.node)?;
    match random.u8(..10) {
        0 => (node.op_type, node.domain) = (other.op_type.clone(), other.domain.clone()),
        1 => node.attribute.push(random.choice(&other.attribute)?.clone()),
        2 => drop(node.attribute.pop()),
        3 => random.shuffle(&mut node.input),
        4 => pick(random, &mut node.input)?.clear(),
        5 => node.input.push(random.choice(&node.input)?.clone()),
        _ => {
            let attribute = pick(random, &mut node.attribute)?;
            match (&mut attribute.g, &mut attribute.i, &mut attribute.f) {
                (Some(body), ..) => damage_graph(random, body, donor)?,
                (_, Some(int), _) => *int = awkward(random),
                (.., Some(float)) => *float = awkward(random) as f32,
                _ => damage_list(random, &mut attribute.ints),
            }
        }
    }
    Some(())
}

/// The graph of a damaged model and its inputs, unless it is refused.
fn lower_damaged(corpus: &[Net], seed: u64) -> Option<(Graph, Vec<Tensor>)> {
    let random = &mut Rng::with_seed(seed);
    let (mut net, donor) = (random.choice(corpus).unwrap().clone(), random.choice(corpus).unwrap());
    for _ in 0..random.u8(1..4) {
        match (random.u8(..10), pick(random, &mut net.inputs)) {
            (..4, Some(input)) => *input = damage_tensor(random, input),
            (4, _) => net = net.opset(random.i64(1..28)),
            _ => drop(damage_graph(random, net.graph(), donor.proto.graph.as_ref().unwrap())),
        }
    }
    let mut bytes = net.bytes();
    let [at, other] = [(); 2].map(|()| random.usize(..bytes.len()));
    let run = (bytes.len() - at.max(other)).min(8);
    match random.u8(..24) {
        0..3 => bytes[at] ^= 1 << random.u8(..8),
        3 => bytes[at] = random.u8(..),
        4 => bytes.truncate(at),
        5 => bytes.insert(at, 0xff),
        6 => bytes.copy_within(at..at + run, other),
        _ => {}
    }
    let graph = Model::from_bytes_within(bytes, LIMITS).ok()?.lower(&net.arguments(), None).ok()?;
    Some((graph, net.inputs))
}

/// Runs each damaged model that is not refused.
fn for_each_damaged(count: u64, run: impl Fn(&Graph, &[Tensor])) {
    let (corpus, mut ran, mut refused, mut panicked) = (corpus(), 0, 0, Vec::new());
    for seed in seeds(count) {
        let attempt = || lower_damaged(&corpus, seed).map(|(graph, inputs)| run(&graph, &inputs));
        match catch_unwind(AssertUnwindSafe(attempt)) {
            Ok(Some(())) => ran += 1,
            Ok(None) => refused += 1,
            Err(_) => panicked.push(seed),
        }
    }
    println!("{ran} ran, {refused} were refused");
    assert!(panicked.is_empty(), "the seeds {panicked:?} panicked");
    assert!(
        ran > 0 && refused > 0,
        "the damage should be neither always harmless nor always fatal"
    );
}

fn assert_ran_or_was_refused<T: Debug>(result: Result<T, Error>) {
    assert!(matches!(result, Ok(_) | Err(Error::Unsupported(_) | Error::Limit(_))), "{result:?}");
}

#[test]
fn damaged_models_run_on_the_cpu_or_are_refused() {
    for_each_damaged(5000, |graph, inputs| {
        assert_ran_or_was_refused(cpu::evaluate(graph, inputs, 0));
        assert_ran_or_was_refused(
            cpu::Program::new(graph).and_then(|mut program| program.run(inputs)),
        );
    });
}

/// With no shader to compile, this gets through far more models than the test below.
#[test]
fn damaged_models_are_planned_for_the_gpu_or_refused() {
    for_each_damaged(1000, |graph, _| {
        assert_ran_or_was_refused(BASELINE.plan(graph, &FULL).map(drop));
        match BEST.plan(graph, &HALF) {
            Err(Error::Overflow) => {}
            result => assert_ran_or_was_refused(result.map(drop)),
        }
    });
}

#[test]
fn damaged_models_run_on_the_gpu_or_are_refused() {
    for_each_damaged(100, |graph, inputs| {
        assert_ran_or_was_refused(
            BASELINE.compile(graph, &FULL).and_then(|program| program.run(inputs)),
        );
    });
}
