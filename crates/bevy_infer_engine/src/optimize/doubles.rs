//! Removes `f64` where `f32` gives exactly the same, since GPUs lack it. PyTorch widens a tensor
//! just to compare it with a Python number, as in the attention masks of ML-Agents.

use crate::{
    Builder, DType, Result, Tensor, Value,
    graph::{Binary, Node, Op},
};

pub(super) fn narrow(b: &Builder, node: &Node) -> Result<Option<Value>> {
    match (&node.op, &node.operands[..]) {
        (Op::Cast, &[x]) => before_widening(b, x)?.map(|x| b.cast(x, node.ty.dtype)).transpose(),
        (&Op::Binary(op @ (Binary::Less | Binary::LessOrEqual)), &[left, right]) => {
            // No f32 lies between a constant and its neighbour, so the right neighbour can stand in.
            let is_strict = op == Binary::Less;
            let narrowed = match (before_widening(b, left)?, before_widening(b, right)?) {
                (Some(left), Some(right)) => Some((left, right)),
                (Some(left), None) => rounded(b, right, is_strict)?.map(|right| (left, right)),
                (None, Some(right)) => rounded(b, left, !is_strict)?.map(|left| (left, right)),
                (None, None) => None,
            };
            narrowed.map(|(left, right)| b.binary(op, left, right)).transpose()
        }
        _ => Ok(None),
    }
}

/// `x` as `f32`, if it is a narrower float that was cast to `f64`.
fn before_widening(b: &Builder, x: Value) -> Result<Option<Value>> {
    let node = b.node(x);
    let is_widened =
        node.op == Op::Cast && node.ty.dtype == DType::F64 && b.dtype(node.operands[0]).is_float();
    is_widened.then(|| b.cast(node.operands[0], DType::F32)).transpose()
}

/// `x` rounded up or down to `f32`, if it is a constant.
fn rounded(b: &Builder, x: Value, up: bool) -> Result<Option<Value>> {
    let Some(tensor) = b.as_constant(x) else { return Ok(None) };
    let round = |exact: f64| match exact as f32 {
        near if up && f64::from(near) < exact => near.next_up(),
        near if !up && f64::from(near) > exact => near.next_down(),
        near => near,
    };
    let elements = tensor.to_vec().into_iter().map(round).collect();
    Ok(Some(b.constant(Tensor::new(tensor.shape(), elements)?)))
}
