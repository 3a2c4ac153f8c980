//! Finds the denominator of a softmax, so that it is computed in the same pass over the data as the
//! maximum, and the exponentials need not be stored.

use crate::{
    Builder, DType, Result, Value,
    graph::{Binary, Node, Op, Reduction, Unary},
};

/// Shorter sums are cheaper as loops in the kernels that read them.
const LEAST_TERMS: usize = 49;

pub(super) fn recognize(b: &Builder, node: &Node) -> Result<Option<Value>> {
    let Op::Reduce { kind: Reduction::Sum, axes } = &node.op else { return Ok(None) };
    let exp = b.node(node.operands[0]);
    let is_long = exp.ty.len() >= LEAST_TERMS * node.ty.len();
    if exp.op != Op::Unary(Unary::Exp) || exp.ty.dtype != DType::F32 || !is_long {
        return Ok(None);
    }
    let shifted = b.node(exp.operands[0]);
    let (Op::Binary(Binary::Sub), &[x, peak]) = (&shifted.op, &shifted.operands[..]) else {
        return Ok(None);
    };
    let peak = b.node(peak);
    let is_peak = peak.op == Op::Reduce { kind: Reduction::Max, axes: axes.clone() };
    (is_peak && peak.operands == [x]).then(|| b.reduce(Reduction::SumExp, x, axes)).transpose()
}
