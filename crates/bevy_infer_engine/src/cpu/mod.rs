//! Evaluates primitives on the CPU.

use crate::{Error, Result, Tensor, graph::Node};

pub(crate) fn evaluate_node(node: &Node, _: &[Tensor]) -> Result<Tensor> {
    Err(Error::Unsupported(format!("{:?} on the CPU", node.op)))
}
