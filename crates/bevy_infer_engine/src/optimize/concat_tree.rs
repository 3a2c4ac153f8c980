//! Splits a concatenation of many tensors, since a kernel can bind only a few.

use crate::{
    Builder, Result, Value,
    graph::{Node, Op},
};

const MOST_PARTS: usize = 3;

pub(super) fn split(b: &Builder, node: &Node) -> Result<Option<Value>> {
    let Op::Concat { axis } = node.op else { return Ok(None) };
    let mut parts = node.operands.clone();
    while parts.len() > 1 {
        parts = parts.chunks(MOST_PARTS).map(|few| b.concat(few, axis)).collect::<Result<_>>()?;
    }
    Ok(parts.pop())
}
