//! Turns small whole powers into products, which are faster and exact.

use crate::{
    Builder, Result, Value,
    graph::{Binary, Node, Op},
};

pub(super) fn simplify(b: &Builder, node: &Node) -> Result<Option<Value>> {
    let (Op::Binary(Binary::Pow), &[x, power]) = (&node.op, &node.operands[..]) else {
        return Ok(None);
    };
    let Some(power) = b.as_constant(power).filter(|power| power.ty().len() == 1) else {
        return Ok(None);
    };
    Ok(match power.to_vec::<f64>()[0] {
        1.0 => Some(x),
        2.0 => Some(b.mul(x, x)?),
        3.0 => Some(b.mul(b.mul(x, x)?, x)?),
        _ => None,
    })
}
