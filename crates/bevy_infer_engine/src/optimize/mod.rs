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

use crate::{Builder, Graph, Port, Result, Value, graph::Node};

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
    let results = b.splice(graph, &b.inputs_of(graph)?, |_, node| replace(&b, node))?;
    b.outputs_of(graph, results);
    Ok(graph.succeeded_by(b))
}

impl Builder {
    /// Adds the inputs of `graph` as the next ones here.
    fn inputs_of(&self, graph: &Graph) -> Result<Vec<Value>> {
        let input = |port: &Port| self.input(&port.name, graph.ty(port.value).clone());
        graph.inputs().iter().map(input).collect()
    }

    /// Adds `values` as outputs, under the names that `graph` gives its own.
    fn outputs_of(&self, graph: &Graph, values: Vec<Value>) {
        graph.outputs().iter().zip(values).for_each(|(port, value)| self.output(&port.name, value));
    }
}
