//! Branches, loops, functions, sequences and shapes that depend on data.

use std::cell::Cell;

use bevy_infer_engine::{Tensor, cpu, onnx::proto::AttributeProto};

use super::support::{Net, assert_refused, counting, list, tensor};

/// Doubles `x` until it reaches 100, and collects each value.
pub fn doubling(start: f32) -> Net {
    let body = Net::body("trip going x", "more next next")
        .node("next = Add x x")
        .node("more = Less next limit");
    let net = Net::new("last all")
        .input("start", Tensor::scalar(start))
        .weight("limit", Tensor::scalar(100f32));
    net.node("begin = Less start limit").node("last all = Loop _ begin start").with("body", body)
}

/// Scales the absolute or the negated input, by a function with an attribute.
pub fn branching(condition: bool) -> Net {
    let by_caller = AttributeProto { ref_attr_name: "factor".into(), ..Default::default() };
    let scale =
        Net::body("x", "y").node("k = Constant").with("value_float", by_caller).node("y = Mul x k");
    let branch = |operator| Net::body("", "out").node(&format!("out = {operator} x"));
    let net =
        Net::new("y").input("flag", Tensor::scalar(condition)).input("x", list(&[1.0f32, -2.0]));
    let net = net
        .node("chosen = If flag")
        .with("then_branch", branch("Abs"))
        .with("else_branch", branch("Neg"));
    net.node("y = test.Scale chosen").with("factor", 3.0).function("Scale", scale)
}

/// Reverses the rows of a matrix, through a sequence that a loop carries.
pub fn reversing() -> Net {
    let body = Net::body("trip going items", "going more").node("row = SequenceAt rows trip");
    let body = body.node("more = SequenceInsert items row front");
    let net = Net::new("y").input("x", counting(&[3, 2])).weight("front", Tensor::scalar(0i64));
    let net = net
        .node("rows = SplitToSequence x")
        .with("keepdims", 0)
        .node("count = SequenceLength rows");
    let net = net.node("none = SequenceEmpty").node("all = Loop count _ none").with("body", body);
    net.node("y = ConcatFromSequence all").with("axis", 0).with("new_axis", 1)
}

#[test]
fn a_loop_runs_until_computed_data_stops_it() {
    doubling(20.0).assert_gives(&[Tensor::scalar(160f32), list(&[40.0f32, 80.0, 160.0])]);
    doubling(200.0).assert_gives(&[Tensor::scalar(200f32), list::<f32>(&[])]);
}

#[test]
fn a_loop_computes_each_trip_once_to_find_its_end() {
    let (net, largest_part) = (doubling(1e-20), Cell::new(0));
    let lowered = net.model().unwrap().lower_with(&net.arguments(), None, &|part, inputs| {
        largest_part.set(largest_part.get().max(part.values().len()));
        cpu::evaluate(part, inputs, 0)
    });
    assert_eq!(lowered.unwrap().host_nodes, ["last (Loop)"]);
    assert_eq!(largest_part.get(), 4);
}

#[test]
fn a_branch_sees_outer_names_and_a_function_its_caller_s_attributes() {
    branching(true).assert_gives(&[list(&[3.0f32, 6.0])]);
    branching(false).assert_gives(&[list(&[-3.0f32, 6.0])]);
    let graph = branching(true).lower().unwrap();
    assert_eq!([0, 1].map(|input| graph.depends_on_data_of(input)), [true, false]);
}

#[test]
fn a_scan_follows_its_axes_and_directions() {
    let body = Net::body("total item", "next next").node("next = Add total item");
    let net = Net::new("last all").input("x", counting(&[2, 3])).weight("zero", list(&[0.0f32; 2]));
    let net = net.node("last all = Scan zero x").with("body", body).with("num_scan_inputs", 1);
    let net = net.with("scan_input_axes", [1]).with("scan_input_directions", [1]);
    net.with("scan_output_axes", [-1]).with("scan_output_directions", [1]).assert_gives(&[
        list(&[3.0f32, 12.0]),
        tensor(&[2, 3], &[3.0f32, 3.0, 2.0, 12.0, 9.0, 5.0]),
    ]);
}

#[test]
fn sequences_pass_through_loops_but_are_no_tensors() {
    reversing().assert_gives(&[tensor(&[3, 2], &[4.0f32, 5.0, 2.0, 3.0, 0.0, 1.0])]);
    let sequence =
        |outputs| Net::new(outputs).input("x", counting(&[2])).node("s = SequenceConstruct x");
    assert_refused(sequence("s").run(), "a sequence stands where a tensor must");
    assert_refused(sequence("y").node("y = Neg s").run(), "a sequence stands where a tensor must");
    assert_refused(sequence("y").node("y = SequenceLength x").run(), "no sequence");
}

#[test]
fn a_model_goes_on_after_a_shape_that_depends_on_data() {
    let net = |x: &[f32]| {
        let net = Net::new("y")
            .input("x", list(x))
            .node("positive = Relu x")
            .node("at = NonZero positive");
        net.node("picked = Gather x at").node("y = Neg picked")
    };
    net(&[3.0, -1.0, 5.0]).assert_gives(&[tensor(&[1, 2], &[-3.0f32, -5.0])]);
    net(&[-3.0]).assert_gives(&[tensor::<f32>(&[1, 0], &[])]);
}
