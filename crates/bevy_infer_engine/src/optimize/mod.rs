//! Rewrites that keep a graph's meaning and make it cheaper to run. One pass a file.

mod bias_before_norm;
mod concat_tree;
mod doubles;
mod joined_conv;
mod long_scans;
mod normalization;
mod powers;
mod running_statistics;
mod softmax;
mod upsampled_conv;
mod variance;

use crate::{
    Builder, Graph, Result, Value,
    graph::{Node, Op},
};

/// The graph after every pass.
pub(crate) fn optimize(graph: &Graph) -> Result<Graph> {
    let graph = rewrite(graph, powers::simplify)?;
    let graph = rewrite(&graph, variance::recognize)?;
    let graph = rewrite(&graph, softmax::recognize)?;
    let graph = rewrite(&graph, bias_before_norm::remove)?;
    let graph = normalization::fold(&graph)?;
    let graph = rewrite(&graph, joined_conv::split)?;
    let graph = upsampled_conv::fold(&graph)?;
    legalize(&graph)
}

/// Only the passes without which a graph might not fit a device.
pub(crate) fn legalize(graph: &Graph) -> Result<Graph> {
    let graph = rewrite(graph, doubles::narrow)?;
    let graph = rewrite(&graph, long_scans::split)?;
    rewrite(&graph, concat_tree::split)
}

/// Rebuilds `graph`. `replace` sees each node with its operands already rebuilt, and may give a
/// value of the same type to stand for it.
fn rewrite(
    graph: &Graph,
    mut replace: impl FnMut(&Builder, &Node) -> Result<Option<Value>>,
) -> Result<Graph> {
    let b = Builder::new();
    let mut rebuilt: Vec<Value> = Vec::with_capacity(graph.values().len());
    for value in graph.values() {
        let mut node = graph.node(value).clone();
        node.operands.iter_mut().for_each(|operand| *operand = rebuilt[operand.0]);
        b.set_label(graph.label(value));
        rebuilt.push(match &node.op {
            Op::Input(index) => b.input(&graph.inputs()[*index].name, node.ty)?,
            Op::Constant(tensor) => b.constant(tensor.clone()),
            Op::Seed => b.seed(),
            _ => match replace(&b, &node)? {
                Some(replacement) => replacement,
                None => b.push(node.op, &node.operands, node.ty)?,
            },
        });
    }
    for port in graph.outputs() {
        b.output(&port.name, rebuilt[port.value.0]);
    }
    Ok(graph.succeeded_by(b))
}
