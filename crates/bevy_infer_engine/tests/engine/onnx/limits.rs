//! Small files that ask for endless time or memory.

use bevy_infer_engine::{Limits, Model, Result, Tensor, cpu, onnx::proto::AttributeProto};

use super::{
    control::doubling,
    support::{Net, assert_refused, counting, list, noise},
};
use crate::{
    allocator::{bytes_allocated, peak_bytes},
    gpu::{BASELINE, FULL},
};

fn run_within(net: &Net, limits: Limits) -> Result<Vec<Tensor>> {
    net.run_as(&Model::from_bytes_within(net.bytes(), limits)?)
}

#[test]
fn file_size() {
    let net = doubling(1.0);
    let limits = |file_bytes| Limits { file_bytes, ..Limits::default() };
    run_within(&net, limits(net.bytes().len() as u64)).unwrap();
    assert_refused(run_within(&net, limits(net.bytes().len() as u64 - 1)), "`Limits::file_bytes`");
}

#[test]
fn a_loop_that_never_ends() {
    assert_refused(doubling(0.0).run(), "`Limits::loop_trips` allows 10000");
}

#[test]
fn a_function_that_calls_itself() {
    let net = Net::new("y").input("x", counting(&[1])).node("y = test.F x");
    assert_refused(
        net.function("F", Net::body("x", "y").node("y = test.F x")).run(),
        "`Limits::nesting`",
    );
}

#[test]
fn functions_that_multiply() {
    let mut net = Net::new("y").input("x", counting(&[1])).node("y = test.F30 x");
    net = net.function("F0", Net::body("x", "y").node("y = Identity x"));
    for level in 0..30 {
        let twice = Net::body("x", "y")
            .node(&format!("z = test.F{level} x"))
            .node(&format!("y = test.F{level} z"));
        net = net.function(&format!("F{}", level + 1), twice);
    }
    net.model().unwrap().check_supported().unwrap();
    assert_refused(
        run_within(&net, Limits { nodes: 10_000, ..Limits::default() }),
        "`Limits::nodes`",
    );
}

#[test]
fn subgraphs_nested_without_end() {
    let nest = |inner| Net::body("", "y").node("y = If flag").with("then_branch", inner);
    let net = (0..60).fold(Net::body("", "flag"), |inner, _| nest(inner));
    assert_refused(net.weight("flag", Tensor::scalar(true)).model(), "recursion limit");
}

#[test]
fn huge_tensors() {
    let filled = |shape: &[i64]| {
        Net::new("y").weight("shape", list(shape)).node("y = ConstantOfShape shape")
    };
    assert_refused(filled(&[1 << 30, 1 << 30]).run(), "more than");
    assert_refused(filled(&[40_000, 40_000]).run(), "`Limits::tensor_bytes`");
    assert_refused(filled(&[1; 100]).run(), "100 axes");
    let resize = Net::new("y").input("x", counting(&[1])).weight("size", list(&[2_000_000_000i64]));
    assert_refused(resize.node("y = Resize x _ _ size").run(), "`Limits::folded_bytes`");
}

#[test]
fn constants_that_double() {
    let mut net = Net::new("c28").weight("c0", counting(&[1]));
    for level in 0..28 {
        net = net.node(&format!("c{} = Concat c{level} c{level}", level + 1)).with("axis", 0);
    }
    assert_refused(
        run_within(&net, Limits { folded_bytes: 1 << 20, ..Limits::default() }),
        "`Limits::folded_bytes`",
    );
}

#[test]
fn a_long_chain_is_within_the_limits() {
    let start = Net::new("v10000").input("v0", list(&[0])).weight("one", list(&[1]));
    let net = (0..10_000).fold(start, |net, i| net.node(&format!("v{} = Add v{i} one", i + 1)));
    net.assert_gives(&[list(&[10_000])]);
}

#[test]
fn one_wide_node_in_a_loop() {
    let wide = format!("next = Max{}", " x".repeat(10_000));
    let net = Net::new("y").input("start", counting(&[1])).weight("trips", Tensor::scalar(100i64));
    let net = net
        .node("y = Loop trips _ start")
        .with("body", Net::body("trip going x", "going next").node(&wide));
    assert_refused(run_within(&net, Limits { nodes: 1000, ..Limits::default() }), "nodes, where");
}

#[test]
fn a_long_name_in_a_loop() {
    let body = Net::body("trip going x", "going next");
    let body = body
        .node(&format!("{0} = Neg x", "n".repeat(1 << 20)))
        .node(&format!("next = Neg {}", "n".repeat(1 << 20)));
    let net = Net::new("y").input("start", counting(&[1])).weight("trips", Tensor::scalar(100i64));
    let net = net.node("y = Loop trips _ start").with("body", body);
    assert_refused(run_within(&net, Limits { nodes: 10_000, ..Limits::default() }), "nodes, where");
}

#[test]
fn a_long_list_that_a_loop_reads_on_each_trip() {
    let zeros = || vec![0i64; 100_000];
    let body = |step: &str| Net::body("trip going x", "going next").node(step);
    let by_attribute = AttributeProto { ints: zeros(), ..Default::default() };
    for body in [
        body("next = Gather x zeros"),
        body("next = NonZero zeros"),
        body("next = Constant").with("value_ints", by_attribute),
        body("next = Einsum x").with("equation", &*format!("i{}", " ".repeat(100_000))),
    ] {
        let net = Net::new("y").input("start", counting(&[1])).weight("zeros", list(&zeros()));
        let net = net.weight("trips", Tensor::scalar(100i64)).node("y = Loop trips _ start");
        let limits = Limits { folded_work: 1_000_000, ..Limits::default() };
        assert_refused(run_within(&net.with("body", body), limits), "`Limits::folded_work`");
    }
}

/// Checks that `net` is refused for `cause` without allocating more than a few megabytes.
#[track_caller]
fn assert_refused_early(net: &Net, limits: Limits, cause: &str) {
    let bytes = net.bytes();
    let load = || {
        assert_refused(
            Model::from_bytes_within(bytes, limits).and_then(|model| net.run_as(&model)),
            cause,
        )
    };
    let allocated = bytes_allocated(load);
    assert!(allocated < 4 << 20, "{allocated} bytes were allocated");
}

#[test]
fn empty_records_that_swell_when_decoded() {
    let limits = Limits { nodes: 1000, ..Limits::default() };
    let [mut nodes, mut weights, mut attributes] = [(); 3].map(|()| doubling(1.0));
    nodes.graph().node.resize(100_000, Default::default());
    weights.graph().initializer.resize(100_000, Default::default());
    attributes.graph().node[0].attribute.resize(100_000, Default::default());
    for net in [nodes, weights, attributes] {
        assert_refused_early(&net, limits, "`Limits::nodes`");
    }
}

#[test]
fn a_huge_constant_that_decides_a_shape() {
    let net = Net::new("y")
        .weight("shape", list(&[900_000_000i64]))
        .node("zeros = ConstantOfShape shape");
    assert_refused_early(
        &net.node("y = NonZero zeros"),
        Limits::default(),
        "`Limits::folded_bytes`",
    );
}

fn squares(side: i64) -> Net {
    let net = Net::new("y").input("x", counting(&[1])).weight("shape", list(&[side, side]));
    net.node("fixed = ConstantOfShape shape").node("square = Add fixed x")
}

#[test]
fn products_without_end() {
    let constant = squares(5000).node("z = MatMul fixed fixed").node("y = NonZero z");
    assert_refused_early(&constant, Limits::default(), "`Limits::folded_work`");
    let computed = squares(30_000).node("a = MatMul square square").node("b = MatMul a a");
    assert_refused_early(
        &computed.node("c = MatMul b b").node("y = MatMul c c"),
        Limits::default(),
        "`Limits::work`",
    );
}

#[test]
fn the_memory_of_a_plan() {
    let lower = |net: Net, plan_bytes| {
        let model =
            Model::from_bytes_within(net.bytes(), Limits { plan_bytes, ..Limits::default() });
        model.unwrap().lower(&net.arguments(), None).unwrap()
    };
    let net = || squares(200).node("y = Neg square");
    for (graph, fits) in [
        (lower(net(), 1 << 20), true),
        (lower(net(), 100_000), false),
        (lower(net(), 1 << 20).batched(10).unwrap(), false),
    ] {
        for result in
            [BASELINE.compile(&graph, &FULL).map(drop), cpu::Program::new(&graph).map(drop)]
        {
            if fits { result.unwrap() } else { assert_refused(result, "`Limits::plan_bytes`") }
        }
    }
    assert_refused_early(
        &squares(20_000).node("y = Neg square"),
        Limits { plan_bytes: 1 << 30, ..Limits::default() },
        "`Limits::plan_bytes`",
    );
}

#[test]
fn a_sum_over_a_huge_broadcast() {
    let net = Net::new("y").input("x", counting(&[1, 2])).weight("shape", list(&[1i64 << 23, 2]));
    let net = net.node("wide = Expand x shape").node("y = ReduceSum wide");
    let limits = Limits { plan_bytes: 1 << 20, ..Limits::default() };
    assert_refused_early(&net, limits, "`Limits::plan_bytes`");
    let model = Model::from_bytes_within(net.bytes(), limits).unwrap();
    let program = cpu::Program::new(&model.lower(&net.arguments(), None).unwrap());
    assert_refused(program, "`Limits::plan_bytes`");
}

#[test]
fn the_windows_of_a_huge_kernel_are_not_unfolded_many_at_once() {
    let taps = 1 << 21;
    let net = Net::new("y").input("x", counting(&[1])).weight("w_shape", list(&[1, 1, taps]));
    let net = net.weight("x_shape", list(&[1, 1, taps + 15])).node("w = Expand x w_shape");
    let net = net.node("wide = Expand x x_shape").node("y = Conv wide w");
    let peak = peak_bytes(|| drop(net.run().unwrap()));
    assert!(peak < 10 * 4 * taps as usize, "{peak} bytes were in use at once");
}

#[test]
fn upsampling_that_would_swell_the_weights_after_it() {
    let cost_of_planning = |x: &[usize], w: &[usize], scales: &[f32]| {
        let net = Net::new("y").input("x", counting(x)).weight("w", noise(w, 0));
        let net = net.weight("by", list(scales)).node("z = Resize x _ by").node("y = Conv z w");
        let limits = Limits { folded_bytes: 16 << 20, ..Limits::default() };
        let model = Model::from_bytes_within(net.bytes(), limits).unwrap();
        let (graph, gpu) = (model.lower(&net.arguments(), None).unwrap(), &*BASELINE);
        peak_bytes(|| drop(gpu.plan(&graph, &FULL).unwrap()))
    };
    for peak in [
        cost_of_planning(&[1, 1, 1], &[1, 1, 1], &[1.0, 1.0, 4000.0]),
        cost_of_planning(&[1, 128, 2, 2], &[128, 128, 3, 3], &[1.0, 1.0, 8.0, 8.0]),
    ] {
        assert!(peak < 32 << 20, "{peak} bytes were in use at once");
    }
}

#[test]
fn weights_that_swell_when_packed() {
    // Each of the 1,024 phases gets a copy.
    let net =
        Net::new("y").input("x", counting(&[1, 64, 1, 1])).weight("w", noise(&[64, 64, 1, 1], 0));
    let net = net.node("y = ConvTranspose x w").with("strides", [32, 32]);
    let model =
        Model::from_bytes_within(net.bytes(), Limits { plan_bytes: 1 << 20, ..Limits::default() });
    let (graph, gpu) = (model.unwrap().lower(&net.arguments(), None).unwrap(), &*BASELINE);
    let peak = peak_bytes(|| assert_refused(gpu.plan(&graph, &FULL), "`Limits::plan_bytes`"));
    assert!(peak < 8 << 20, "{peak} bytes were in use at once");
}
