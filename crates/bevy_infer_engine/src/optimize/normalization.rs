//! Collapses `(x - mean) / deviation * gamma + beta`, however it is spelled, into
//! `x * scale + shift`. The rest of the arithmetic then happens once a channel, not once an element.

use std::collections::HashMap;

use super::{rewrite, variance::centered};
use crate::{
    Builder, DType, Graph, Result, Value,
    graph::{Binary, Node, Op},
};

/// How many elements must share a scale for the rewrite to pay.
const LEAST_SHARING: usize = 32;

#[derive(Clone, Copy)]
struct Affine {
    x: Value,
    scale: Option<Value>,
    shift: Value,
}

pub(super) fn fold(graph: &Graph) -> Result<Graph> {
    let mut affines: HashMap<Value, Affine> = HashMap::new();
    rewrite(graph, |b, node| {
        // In a 16-bit type, the shift would lose the digits that centring keeps.
        if node.ty.dtype != DType::F32 {
            return Ok(None);
        }
        let affine = match centered(b, node) {
            Some((x, mean)) => Some(Affine { x, scale: None, shift: b.neg(mean)? }),
            None => extend(b, node, &affines)?,
        };
        let Some(affine) = affine else { return Ok(None) };
        if b.ty(affine.shift).len() * LEAST_SHARING > node.ty.len() {
            return Ok(None);
        }
        let scaled = affine.scale.map_or(Ok(affine.x), |scale| b.mul(affine.x, scale))?;
        let value = b.add(scaled, affine.shift)?;
        affines.insert(value, affine);
        Ok(Some(value))
    })
}

/// The affine form of `node`, if one of its operands has one.
fn extend(b: &Builder, node: &Node, affines: &HashMap<Value, Affine>) -> Result<Option<Affine>> {
    let (&Op::Binary(op), &[left, right]) = (&node.op, &node.operands[..]) else { return Ok(None) };
    let (affine, other) = match (affines.get(&left), affines.get(&right), op) {
        (Some(&affine), None, _) => (affine, right),
        (None, Some(&affine), Binary::Add | Binary::Mul) => (affine, left),
        _ => return Ok(None),
    };
    let scale = match op {
        Binary::Add | Binary::Sub => affine.scale,
        Binary::Mul | Binary::Div => {
            let scale = affine.scale.unwrap_or_else(|| b.scalar(DType::F32, 1.0));
            Some(b.binary(op, scale, other)?)
        }
        _ => return Ok(None),
    };
    Ok(Some(Affine { scale, shift: b.binary(op, affine.shift, other)?, ..affine }))
}
