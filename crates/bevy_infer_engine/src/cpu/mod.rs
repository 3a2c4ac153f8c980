//! Evaluates primitives on the CPU: [`evaluate`] runs a graph once, and is the tests' oracle; a
//! [`Program`] runs it many times.

mod axis;
mod elementwise;
mod movement;
mod number;
mod product;
mod program;
mod walk;

use number::with_number;
pub use program::Program;
use walk::Layout;

use crate::{
    Error, Graph, Result, Tensor, Value,
    graph::{Node, Op, seed_words},
};

/// Beyond this many elements, a table of what to read costs more than it saves.
const MOST_TABULATED: usize = 1 << 22;

/// Runs `graph` and gives its outputs in order. `seed` decides all random numbers.
pub fn evaluate(graph: &Graph, inputs: &[Tensor], seed: u64) -> Result<Vec<Tensor>> {
    graph.check_inputs(inputs)?;
    let mut uses = vec![0usize; graph.values().len()];
    graph.outputs().iter().for_each(|port| uses[port.value.0] += 1);
    for value in graph.values().rev() {
        if uses[value.0] > 0 {
            sources(graph, value).iter().for_each(|source| uses[source.0] += 1);
        }
    }

    let mut live: Vec<Option<Tensor>> = vec![None; uses.len()];
    // Inputs and constants exist already.
    let own_bytes = |value: Value| match graph.node(value).op {
        Op::Input(_) | Op::Constant(_) => 0,
        _ => graph.ty(value).bytes(),
    };
    let mut live_bytes = 0;
    let read = |live: &[Option<Tensor>], value: Value| {
        live[value.0].clone().expect("a tensor lives until its last use")
    };
    for value in graph.values() {
        if uses[value.0] == 0 {
            continue;
        }
        let node = graph.node(value);
        live_bytes += own_bytes(value);
        graph.limits().check_plan(live_bytes)?;
        let operands: Vec<_> = sources(graph, value).iter().map(|&v| read(&live, v)).collect();
        let result = match (&node.op, reduced_view(graph, node)) {
            (&Op::Input(index), _) => Ok(inputs[index].clone()),
            (Op::Seed, _) => Tensor::new([2], seed_words(seed).into()),
            (Op::Reduce { kind, axes }, Some((_, layout))) => with_number!(operands[0].dtype(),
                T => axis::reduce::<T>(*kind, &operands[0], &layout, axes, &node.ty)),
            _ => evaluate_node(node, &operands),
        };
        live[value.0] = Some(result.map_err(|error| error.within(graph.label(value)))?);
        for source in sources(graph, value) {
            uses[source.0] -= 1;
            if uses[source.0] == 0 {
                live[source.0] = None;
                live_bytes -= own_bytes(*source);
            }
        }
    }
    Ok(graph.outputs().iter().map(|port| read(&live, port.value)).collect())
}

/// The values whose tensors are read to compute `value`.
fn sources(graph: &Graph, value: Value) -> &[Value] {
    let node = graph.node(value);
    &reduced_view(graph, node).map_or(node, |(view, _)| view).operands
}

/// The view that a reduction can read through. Stored, sliding windows would be huge.
fn reduced_view<'a>(graph: &'a Graph, node: &Node) -> Option<(&'a Node, Layout)> {
    let Op::Reduce { .. } = node.op else { return None };
    let view = graph.node(node.operands[0]);
    let Op::View(coordinates) = &view.op else { return None };
    let source = graph.ty(view.operands[0]);
    // A reduction lists where the terms of a result lie, and no limit counts that list.
    let terms = view.ty.len() / node.ty.len();
    let layout = Layout::of_view(&source.shape, &view.ty.shape, coordinates)?;
    (terms <= source.len().max(MOST_TABULATED)).then_some((view, layout))
}

/// Computes one node from the tensors of its operands.
pub(crate) fn evaluate_node(node: &Node, operands: &[Tensor]) -> Result<Tensor> {
    let ty = &node.ty;
    let dtype = operands.first().map_or(ty.dtype, Tensor::dtype);
    match &node.op {
        Op::Input(_) | Op::Seed => Err(Error::Invalid(format!("{:?} is no constant", node.op))),
        Op::Wgsl(_) => Err(Error::Unsupported("WGSL on the CPU; run this model on the GPU".into())),
        Op::Constant(tensor) => Ok(tensor.clone()),
        Op::Iota { axis } => movement::iota(*axis, ty),
        Op::Unary(op) => with_number!(dtype, T => elementwise::unary::<T>(*op, &operands[0], ty)),
        Op::Binary(op) => with_number!(dtype, T => elementwise::binary::<T>(*op, operands, ty)),
        Op::Select => movement::select(operands, ty),
        Op::Cast => Ok(operands[0].cast(ty.dtype)),
        Op::Reshape => operands[0].reshaped(&*ty.shape),
        Op::View(coordinates) => movement::view(operands, coordinates, ty),
        Op::Pad { before, mode } => movement::pad(operands, before, *mode, ty),
        Op::Concat { axis } => movement::concat(operands, *axis, ty),
        Op::Gather { axis } => movement::gather(operands, *axis, ty),
        Op::Scatter { axis, combine } => {
            with_number!(dtype, T => axis::scatter::<T>(operands, *axis, *combine, ty))
        }
        Op::Reduce { kind, axes } => {
            let layout = Layout::dense(operands[0].shape());
            with_number!(dtype, T => axis::reduce::<T>(*kind, &operands[0], &layout, axes, ty))
        }
        Op::Scan { axis, combine } => {
            with_number!(dtype, T => axis::scan::<T>(&operands[0], *axis, *combine))
        }
        Op::ArgSort { axis, descending } => {
            with_number!(dtype, T => axis::arg_sort::<T>(&operands[0], *axis, *descending))
        }
        Op::Conv(conv) => with_number!(dtype, T => product::conv::<T>(operands, conv, ty)),
        Op::MatMul => with_number!(dtype, T => product::matmul::<T>(operands, ty)),
    }
}
