//! Builds on a finished graph.

use super::{Builder, Graph, Node, Op, Value};
use crate::Result;

impl Graph {
    /// The graph of `b`, with this one's limits, and for the same input data.
    pub(crate) fn succeeded_by(&self, b: Builder) -> Self {
        Self { limits: self.limits, decisive_inputs: self.decisive_inputs.clone(), ..b.finish() }
    }
}

impl Builder {
    /// Adds `graph` on `inputs`, and gives its outputs. `replace` sees each computed value of
    /// `graph`, and its node with the operands already copied. It may give a value of the same type
    /// to stand for it.
    pub(crate) fn splice(
        &self,
        graph: &Graph,
        inputs: &[Value],
        mut replace: impl FnMut(Value, &Node) -> Result<Option<Value>>,
    ) -> Result<Vec<Value>> {
        let mut copies: Vec<Value> = Vec::with_capacity(graph.values().len());
        for value in graph.values() {
            let mut node = graph.node(value).clone();
            node.operands.iter_mut().for_each(|operand| *operand = copies[operand.0]);
            self.set_label(graph.label(value));
            copies.push(match &node.op {
                Op::Input(index) => inputs[*index],
                Op::Constant(tensor) => self.constant(tensor.clone()),
                Op::Seed => self.seed(),
                _ => match replace(value, &node)? {
                    Some(replacement) => replacement,
                    None => self.push(node.op, &node.operands, node.ty)?,
                },
            });
        }
        Ok(graph.outputs().iter().map(|port| copies[port.value.0]).collect())
    }
}
