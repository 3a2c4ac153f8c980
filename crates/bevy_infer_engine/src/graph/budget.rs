//! Holds what a builder computes and adds against its limits, before the memory or time is spent.

use std::cell::Cell;

use super::{Builder, Graph, Node, Op};
use crate::{Limits, Result, limits::check_limit};

#[derive(Default)]
pub(super) struct Spent {
    folded_bytes: Cell<u64>,
    folded_work: Cell<u64>,
    work: Cell<u64>,
}

impl Builder {
    pub(crate) fn limits(&self) -> Limits {
        self.with_graph(|graph| *graph.limits())
    }

    /// Notes a constant that already exists. The next check sees it.
    pub(crate) fn count_constant(&self, bytes: u64) {
        add(&self.spent.folded_bytes, bytes);
    }

    /// Refuses to compute `bytes` more of constants if they would pass the limit.
    pub(crate) fn check_room(&self, bytes: u64) -> Result<()> {
        let total = self.spent.folded_bytes.get().saturating_add(bytes);
        check_limit!(self.limits(), folded_bytes, total, "bytes of computed constants");
        Ok(())
    }

    pub(crate) fn spend_on_folding(&self, work: u64) -> Result<()> {
        let total = add(&self.spent.folded_work, work);
        check_limit!(self.limits(), folded_work, total, "operations to compute constants");
        Ok(())
    }

    pub(crate) fn spend_on_run(&self, work: u64) -> Result<()> {
        let total = add(&self.spent.work, work);
        check_limit!(self.limits(), work, total, "operations for a run");
        Ok(())
    }
}

impl Graph {
    /// About how many operations a run takes. A multiply-add is one.
    pub fn work(&self) -> u64 {
        self.nodes.iter().map(|node| work(self, node)).fold(0, u64::saturating_add)
    }
}

fn add(total: &Cell<u64>, amount: u64) -> u64 {
    total.update(|total| total.saturating_add(amount));
    total.get()
}

/// About how many operations `node` takes. A multiply-add is one.
pub(super) fn work(graph: &Graph, node: &Node) -> u64 {
    let operand = |index: usize| graph.ty(node.operands[index]);
    let len = node.ty.len() as u64;
    match node.op {
        Op::Input(_) | Op::Constant(_) | Op::Seed | Op::Reshape => 0,
        Op::Conv(_) => len * (operand(1).len() / node.ty.shape[1]) as u64,
        Op::MatMul => len * operand(0).shape[node.ty.rank() - 1] as u64,
        // The GPU compares each element with all the others of its line.
        Op::ArgSort { axis, .. } => len * node.ty.shape[axis] as u64,
        Op::Reduce { .. } => operand(0).len() as u64,
        Op::Scatter { .. } => len + operand(2).len() as u64,
        _ => len,
    }
}
