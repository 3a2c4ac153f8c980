//! Finds a variance that is spelled out in basic operators, so that it is computed in the same
//! pass over the data as its mean.

use crate::{
    Builder, Result, Value,
    graph::{Binary, Node, Op, Reduction},
};

pub(super) fn recognize(b: &Builder, node: &Node) -> Result<Option<Value>> {
    let Op::Reduce { kind: Reduction::Mean, axes } = &node.op else { return Ok(None) };
    let square = b.node(node.operands[0]);
    if square.op != Op::Binary(Binary::Mul) || square.operands[0] != square.operands[1] {
        return Ok(None);
    }
    match centered(b, &b.node(square.operands[0])) {
        Some((x, mean)) if b.node(mean).op == node.op => {
            b.reduce(Reduction::Variance, x, axes).map(Some)
        }
        _ => Ok(None),
    }
}

/// `(x, mean)`, if `node` is `x - mean(x)`.
pub(super) fn centered(b: &Builder, node: &Node) -> Option<(Value, Value)> {
    let (Op::Binary(Binary::Sub), &[x, mean]) = (&node.op, &node.operands[..]) else { return None };
    let reduce = b.node(mean);
    let is_mean = matches!(reduce.op, Op::Reduce { kind: Reduction::Mean, .. });
    (is_mean && reduce.operands == [x]).then_some((x, mean))
}
