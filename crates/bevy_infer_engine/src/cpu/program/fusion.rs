//! Finds the nodes that need no kernel: reshapes, and the bias and activation of a matrix product.

use std::collections::HashMap;

use super::{matrix::Epilogue, vector::Activation};
use crate::{
    DType, Graph, Tensor, Value,
    graph::{Binary, Op},
};

pub(super) struct Fusion {
    /// For each value, the one whose memory holds it.
    pub homes: Vec<Value>,
    pub epilogues: HashMap<Value, Epilogue>,
}

impl Fusion {
    pub fn new(graph: &Graph) -> Self {
        let readers = Readers::new(graph);
        let mut fusion = Self { homes: graph.values().collect(), epilogues: HashMap::new() };
        for value in graph.values() {
            let node = graph.node(value);
            if node.op == Op::Reshape {
                fusion.homes[value.0] = fusion.homes[node.operands[0].0];
            } else if node.op == Op::MatMul && node.ty.dtype == DType::F32 {
                let bias = readers.bias(value);
                let sum = bias.map(|(sum, _)| sum);
                let activation = readers.activation(sum.unwrap_or(value));
                let activated = activation.map_or(&[][..], |(nodes, _)| nodes);
                sum.iter().chain(activated).for_each(|fused| fusion.homes[fused.0] = value);
                let epilogue = Epilogue::new(bias.map(|b| b.1), activation.map(|a| a.1));
                fusion.epilogues.insert(value, epilogue);
            }
        }
        fusion
    }
}

/// The nodes that read each value, through any reshapes. An output counts as its own reader.
struct Readers<'a> {
    graph: &'a Graph,
    readers: Vec<Vec<Value>>,
}

impl<'a> Readers<'a> {
    fn new(graph: &'a Graph) -> Self {
        let mut readers = vec![Vec::new(); graph.values().len()];
        let source = |mut value: Value| {
            while graph.node(value).op == Op::Reshape {
                value = graph.node(value).operands[0];
            }
            value
        };
        for value in graph.values().filter(|&value| source(value) == value) {
            graph.node(value).operands.iter().for_each(|&x| readers[source(x).0].push(value));
        }
        for output in graph.outputs().iter().map(|port| source(port.value)) {
            readers[output.0].push(output);
        }
        Self { graph, readers }
    }

    /// The only reader of `value`, if it joins it by `op` with a constant that adds no elements.
    fn with_constant(&self, value: Value, op: Binary) -> Option<(Value, &'a Tensor)> {
        let [reader] = self.readers[value.0][..] else { return None };
        let node = self.graph.node(reader);
        let constant = node.operands.iter().find_map(|&x| self.graph.constant(x))?;
        let fits = reader != value && node.ty.len() == self.graph.ty(value).len();
        (fits && node.op == Op::Binary(op)).then_some((reader, constant))
    }

    fn bias(&self, product: Value) -> Option<(Value, &'a Tensor)> {
        let columns = self.graph.ty(product).shape.last();
        self.with_constant(product, Binary::Add)
            .filter(|(_, bias)| bias.shape().last() == columns && Some(&bias.ty().len()) == columns)
    }

    /// The activation that is all that reads `value`, and its nodes.
    fn activation(&self, value: Value) -> Option<(&[Value], Activation)> {
        let readers = &self.readers[value.0][..];
        let op = |value| &self.graph.node(value).op;
        let is_zero = |(_, x): (_, &Tensor)| x.ty().len() == 1 && x.to_vec::<f32>() == [0.0];
        let activation = match *readers {
            _ if self.with_constant(value, Binary::Max).is_some_and(is_zero) => Activation::Relu,
            [only] if only != value => Activation::of(op(only))?,
            [gate, product]
                if Activation::of(op(gate)) == Some(Activation::Sigmoid)
                    && *op(product) == Op::Binary(Binary::Mul)
                    && self.readers[gate.0] == [product]
                    && self.graph.ty(product).len() == self.graph.ty(value).len() =>
            {
                Activation::Swish
            }
            _ => return None,
        };
        Some((readers, activation))
    }
}
