//! Removes a bias that a normalisation subtracts again. Besides the work, that saves the digits
//! that the bias would take from an f16.

use super::variance::centered;
use crate::{
    Builder, Result, Value,
    graph::{Binary, Node, Op, Reduction},
};

pub(super) fn remove(b: &Builder, node: &Node) -> Result<Option<Value>> {
    let (biased, statistic) = match centered(b, node) {
        Some((biased, mean)) => (biased, b.node(mean).op),
        None if matches!(node.op, Op::Reduce { kind: Reduction::Variance, .. }) => {
            (node.operands[0], node.op.clone())
        }
        None => return Ok(None),
    };
    let sum = b.node(biased);
    let (Op::Reduce { kind, axes }, Op::Binary(Binary::Add), &[x, bias]) =
        (statistic, sum.op, &sum.operands[..])
    else {
        return Ok(None);
    };
    if b.ty(x) != sum.ty || axes.iter().any(|&axis| b.shape(bias)[axis] > 1) {
        return Ok(None);
    }
    let unbiased = b.reduce(kind, x, &axes)?;
    Ok(Some(if kind == Reduction::Mean { b.sub(x, unbiased)? } else { unbiased }))
}
