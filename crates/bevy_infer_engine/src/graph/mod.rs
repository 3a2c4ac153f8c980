//! Networks as primitives over concrete shapes, and the [`Builder`] that makes them.

mod axes;
mod batch;
mod budget;
mod builder;
mod custom;
mod dtype;
mod element;
mod layers;
mod math;
mod movement;
mod op;
mod pool;
mod product;
mod random;
mod ranking;
mod resize;
mod splice;
mod tensor;

use std::sync::Arc;

pub use builder::Builder;
pub(crate) use dtype::strides;
pub use dtype::{DType, TensorType};
pub(crate) use element::with_element;
pub use element::{Element, Scalar};
pub use math::Operand;
pub use op::{Binary, Conv, ConvAxis, Coordinate, Op, PadMode, Reduction, Unary};
pub use pool::Window;
pub(crate) use random::seed_words;
pub(crate) use resize::Filter;
pub use resize::Interpolation;
pub use tensor::Tensor;

use crate::{Error, Limits, Result};

/// The result of a node. It has meaning only in the builder or graph that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub(crate) usize);

/// One primitive, applied to earlier values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// What is computed.
    pub op: Op,
    /// What it is computed from. Never empty tensors: the builder folds those away.
    pub operands: Vec<Value>,
    /// The type of the result.
    pub ty: TensorType,
}

/// A named input or output.
#[derive(Clone, Debug)]
pub struct Port {
    /// The name that users bind it by.
    pub name: String,
    /// The value that it carries.
    pub value: Value,
}

/// A network for one set of input shapes. Nodes come after their operands.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: Vec<Node>,
    /// For each node, the part of the source model that it came from.
    labels: Vec<Arc<str>>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// Indices of the inputs whose data decided a shape or a branch.
    decisive_inputs: Vec<usize>,
    /// Those of the model that it was lowered from.
    limits: Option<Limits>,
}

impl Graph {
    /// The inputs, in the order in which a run takes them.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs, in the order in which a run gives them.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// Every value, operands first.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value> + ExactSizeIterator + use<> {
        (0..self.nodes.len()).map(Value)
    }

    /// The node that computes `value`.
    pub fn node(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }

    /// The type of `value`.
    pub fn ty(&self, value: Value) -> &TensorType {
        &self.node(value).ty
    }

    /// The part of the source model that `value` came from.
    pub fn label(&self, value: Value) -> &str {
        &self.labels[value.0]
    }

    /// The data of `value`, if it is a constant.
    pub fn constant(&self, value: Value) -> Option<&Tensor> {
        match &self.node(value).op {
            Op::Constant(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// Whether the graph holds only for the data that this input had while it was built.
    pub fn depends_on_data_of(&self, input: usize) -> bool {
        self.decisive_inputs.contains(&input)
    }

    /// What the graph and its plans may ask for.
    pub(crate) fn limits(&self) -> &Limits {
        self.limits.as_ref().unwrap_or(&Limits::NONE)
    }

    /// Refuses tensors that are not exactly the graph's inputs in number and type.
    pub(crate) fn check_inputs(&self, tensors: &[Tensor]) -> Result<()> {
        check_input_count(self.inputs.len(), tensors.len())?;
        let mut pairs = self.inputs.iter().zip(tensors);
        pairs.try_for_each(|(port, tensor)| check_input(&port.name, self.ty(port.value), tensor))
    }

    /// The graph with other outputs, less the nodes that those do not need. Inputs all stay.
    #[must_use]
    pub fn with_outputs(&self, outputs: &[Port]) -> Self {
        let mut needed = vec![false; self.nodes.len()];
        for port in outputs.iter().chain(&self.inputs) {
            needed[port.value.0] = true;
        }
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if needed[index] {
                node.operands.iter().for_each(|operand| needed[operand.0] = true);
            }
        }

        let mut kept = Self {
            decisive_inputs: self.decisive_inputs.clone(),
            limits: self.limits,
            ..Self::default()
        };
        let mut moved = Vec::with_capacity(needed.len());
        for (index, node) in self.nodes.iter().enumerate() {
            moved.push(Value(kept.nodes.len()));
            if needed[index] {
                let operands = node.operands.iter().map(|operand| moved[operand.0]).collect();
                kept.nodes.push(Node { operands, ..node.clone() });
                kept.labels.push(self.labels[index].clone());
            }
        }
        let move_port = |port: &Port| Port { name: port.name.clone(), value: moved[port.value.0] };
        kept.inputs = self.inputs.iter().map(move_port).collect();
        kept.outputs = outputs.iter().map(move_port).collect();
        kept
    }
}

pub(crate) fn check_input_count(expected: usize, given: usize) -> Result<()> {
    if expected != given {
        return Err(Error::Input(format!("the model takes {expected} inputs, but got {given}")));
    }
    Ok(())
}

pub(crate) fn check_input(name: &str, expected: &TensorType, given: &Tensor) -> Result<()> {
    if given.ty() != expected {
        return Err(Error::Input(format!("`{name}` takes {expected}, but got {}", given.ty())));
    }
    Ok(())
}
