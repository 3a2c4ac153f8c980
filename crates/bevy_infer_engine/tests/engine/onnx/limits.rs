//! Small files that ask for endless time or memory.

use bevy_infer_engine::{Limits, Model, Result, Tensor};

use super::{
    control::doubling,
    support::{Net, assert_refused, counting, list},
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
