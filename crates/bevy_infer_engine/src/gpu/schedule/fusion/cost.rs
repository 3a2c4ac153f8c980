//! What reading a value through a hook takes: arithmetic, calls and bindings.

use std::collections::BTreeSet;

use super::{Fuser, Place};
use crate::{
    Value,
    gpu::{schedule::group::UNROLLED_REDUCTION, words::byte_size},
    graph::{Binary, Node, Op, Unary},
};

/// An operand this many times smaller than its consumer is read again and again.
pub(super) const BROADCAST_GROWTH: usize = 16;

// Costs count about one for a multiplication.
pub(super) const LOAD_COST: usize = 4;
const FUNCTION_COST: usize = 8;

/// The calls of load functions that reading one element of a value makes.
#[derive(Clone, Copy, Default)]
pub(super) struct Calls {
    pub depth: usize,
    pub count: usize,
}

impl Fuser<'_> {
    /// The work of reading one element of `value`.
    pub(super) fn cost(&self, value: Value) -> usize {
        let node = self.graph.node(value);
        if self.places[value.0] != Place::Inlined {
            return if node.ty.len() == 1 { 0 } else { LOAD_COST };
        }
        let costs = distinct_operands(node).map(|operand| {
            // A much smaller operand stays in the cache, or in a register.
            let is_small = self.graph.ty(operand).len() * BROADCAST_GROWTH < node.ty.len();
            let cost = self.cost(operand);
            if is_small && node.op.is_elementwise() { cost.div_ceil(LOAD_COST) } else { cost }
        });
        own_cost(&node.op)
            + match node.op {
                Op::Concat { .. } => costs.max().unwrap_or(0) + 1,
                Op::Reduce { .. } => {
                    let count = self.graph.ty(node.operands[0]).len() / node.ty.len();
                    let each = costs.sum::<usize>() + 1;
                    if count > UNROLLED_REDUCTION { count + each } else { count * each }
                }
                _ => costs.sum(),
            }
    }

    pub(super) fn sources(&self, values: &[Value]) -> BTreeSet<Value> {
        let mut sources = BTreeSet::new();
        values.iter().for_each(|&value| self.add_sources(value, &mut sources));
        sources
    }

    /// Adds the buffers that reading `value` binds. Constants share one, which is reserved.
    pub(super) fn add_sources(&self, value: Value, sources: &mut BTreeSet<Value>) {
        let node = self.graph.node(value);
        if self.places[value.0] == Place::Inlined {
            distinct_operands(node).for_each(|operand| self.add_sources(operand, sources));
        } else if !matches!(node.op, Op::Constant(_)) {
            sources.insert(value);
        }
    }

    pub(super) fn fits(&self, bound: &BTreeSet<Value>, reserved: usize) -> bool {
        let needed: usize = bound.iter().map(|&value| self.bindings_of(value)).sum();
        needed + reserved <= self.target.bindings()
    }

    /// A tensor larger than a binding takes two. Padding its lane axis to whole quads, which is
    /// done only where it adds at most a third, may make it so.
    pub(super) fn bindings_of(&self, value: Value) -> usize {
        1 + usize::from(byte_size(self.graph.ty(value)) * 4 / 3 > self.target.binding_bytes())
    }

    /// Constants and the overflow flag; for a product, also weights and partial statistics.
    pub(super) fn reserved_bindings(&self, root: Value) -> usize {
        if matches!(self.graph.node(root).op, Op::Conv(_) | Op::MatMul) { 4 } else { 2 }
    }

    pub(super) fn calls_of(&self, value: Value) -> Calls {
        let node = self.graph.node(value);
        let own = usize::from(!node.op.is_elementwise());
        let mut operands = node.operands.clone();
        if own == 0 {
            operands.dedup();
        }
        operands.retain(|operand| self.places[operand.0] == Place::Inlined);
        let inner = operands.iter().map(|operand| self.calls[operand.0]);
        let times = match node.op {
            Op::Reduce { .. } => {
                (self.graph.ty(node.operands[0]).len() / node.ty.len()).min(UNROLLED_REDUCTION)
            }
            _ => 1,
        };
        Calls {
            depth: own + inner.clone().map(|calls| calls.depth).max().unwrap_or(0),
            count: own + times * inner.map(|calls| calls.count).sum::<usize>(),
        }
    }
}

fn distinct_operands(node: &Node) -> impl Iterator<Item = Value> {
    node.operands.iter().copied().collect::<BTreeSet<_>>().into_iter()
}

pub(super) fn own_cost(op: &Op) -> usize {
    match op {
        Op::View(_) | Op::Reshape | Op::Pad { .. } | Op::Concat { .. } => 0,
        Op::Unary(Unary::Neg | Unary::Abs | Unary::Not | Unary::Floor | Unary::Round) => 1,
        Op::Unary(_) | Op::Binary(Binary::Pow | Binary::Rem) => FUNCTION_COST,
        Op::Binary(Binary::Div) => FUNCTION_COST / 2,
        _ => 1,
    }
}
