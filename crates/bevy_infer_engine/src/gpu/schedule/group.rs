//! What one kernel computes, and which nodes need a kernel of their own.

use super::region::Region;
use crate::{
    Graph, Value,
    graph::{Node, Op, Reduction},
};

/// Reductions of up to this many elements, such as most pools, are unrolled where they are read.
pub const UNROLLED_REDUCTION: usize = 16;
/// Somewhat longer ones become loops there, if their data is so small that a dispatch costs more.
const LOOPED_REDUCTION: usize = 48;
const TINY_LEN: usize = 4096;

/// The values that one kernel computes.
#[derive(Debug)]
pub struct Group {
    /// One node, or two reductions that one pass over the same data gives.
    pub roots: Vec<Value>,
    /// The roots and the store hook's nodes. All have one shape.
    pub members: Vec<Value>,
    /// What the kernel writes.
    pub sinks: Vec<Sink>,
}

impl Group {
    /// Maps a region of the roots to the same region of every member.
    pub fn reach(&self) -> impl Fn(Region) -> Vec<(Value, Region)> + use<> {
        let members = self.members.clone();
        move |region| members.iter().map(|&member| (member, region.clone())).collect()
    }
}

/// A member on its way to memory.
#[derive(Debug)]
pub struct Sink {
    pub member: Value,
    /// Reshapes, transposes and crops that it passes through to a graph output.
    pub moves: Vec<Value>,
}

impl Sink {
    pub fn stored(&self) -> Value {
        self.moves.last().copied().unwrap_or(self.member)
    }
}

/// Whether `node` is always the root of a kernel.
pub fn is_heavy(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Op::Reduce {
            kind: Reduction::Variance | Reduction::SumExp | Reduction::ArgMin | Reduction::ArgMax,
            ..
        } => true,
        Op::Wgsl(_) => true,
        Op::Reduce { .. } => {
            let len = graph.ty(node.operands[0]).len();
            len / node.ty.len()
                > if len <= TINY_LEN { LOOPED_REDUCTION } else { UNROLLED_REDUCTION }
        }
        Op::Conv(_) | Op::MatMul | Op::Scan { .. } | Op::Scatter { .. } | Op::ArgSort { .. } => {
            true
        }
        _ => false,
    }
}
