//! Builds on a finished graph.

use super::{Builder, DType, Graph, Op, TensorType, Value};
use crate::Result;

impl Graph {
    /// The graph that runs this one on each of `count` items. Inputs for which `is_per_item` holds
    /// gain a first axis, and the others are shared. Each output has the items along its first
    /// axis, which is a new one unless the old one had extent 1.
    pub fn for_items(&self, count: usize, is_per_item: impl Fn(usize) -> bool) -> Result<Self> {
        let b = Builder::new();
        let widened = |shape: &[usize]| [&[count], shape].concat();
        let mut inputs = Vec::new();
        for (index, port) in self.inputs().iter().enumerate() {
            let ty = self.ty(port.value);
            inputs.push(match is_per_item(index) {
                true => b.input(&port.name, TensorType::new(ty.dtype, widened(&ty.shape)))?,
                false => b.broadcast(b.input(&port.name, ty.clone())?, &widened(&ty.shape))?,
            });
        }
        let items = b.iota(&TensorType::new(DType::U32, [count, 2]), 0)?;
        inputs.push(b.add(b.unsqueeze(b.seed(), 0)?, items)?);
        let results = b.splice(&self.batched(count)?, &inputs, |_, value| Ok(value))?;
        for (port, result) in self.outputs().iter().zip(results) {
            let has_batch = self.ty(port.value).shape.first() == Some(&1);
            b.output(&port.name, if has_batch { b.squeeze(result, &[1])? } else { result });
        }
        Ok(self.succeeded_by(b))
    }

    /// The graph of `b`, with this one's limits, and for the same input data.
    pub(crate) fn succeeded_by(&self, b: Builder) -> Self {
        Self { limits: self.limits, decisive_inputs: self.decisive_inputs.clone(), ..b.finish() }
    }
}

impl Builder {
    /// Adds `graph` on `inputs`, and gives its outputs. `replace` sees each computed value of
    /// `graph` with its copy, and gives what stands for it.
    pub(crate) fn splice(
        &self,
        graph: &Graph,
        inputs: &[Value],
        mut replace: impl FnMut(Value, Value) -> Result<Value>,
    ) -> Result<Vec<Value>> {
        let mut copies: Vec<Value> = Vec::new();
        for value in graph.values() {
            let node = graph.node(value);
            let operands: Vec<_> = node.operands.iter().map(|operand| copies[operand.0]).collect();
            self.set_label(graph.label(value));
            copies.push(match &node.op {
                Op::Input(index) => inputs[*index],
                Op::Constant(tensor) => self.constant(tensor.clone()),
                Op::Seed => self.seed(),
                op => replace(value, self.push(op.clone(), &operands, node.ty.clone())?)?,
            });
        }
        Ok(graph.outputs().iter().map(|port| copies[port.value.0]).collect())
    }
}
