//! Splits the convolution at a U-Net's skip connection, over an upsampled image joined to a
//! full-size one, into a sum of two. The first can then run on the small image.

use super::upsampled_conv::strip_upsampling;
use crate::{
    Builder, Result, Value,
    graph::{Node, Op},
};

/// With fewer taps or pixels, the work saved is less than the second kernel costs.
const LEAST_TAPS: usize = 9;
const LEAST_ELEMENTS: usize = 1 << 18;

pub(super) fn split(b: &Builder, node: &Node) -> Result<Option<Value>> {
    let (Op::Conv(conv), &[data, weights]) = (&node.op, &node.operands[..]) else {
        return Ok(None);
    };
    let joined = b.node(data);
    let is_upsampled = |&part: &Value| strip_upsampling(b, part).is_some();
    if joined.op != (Op::Concat { axis: 1 })
        || joined.operands.len() != 2
        || !joined.operands.iter().any(is_upsampled)
        || conv.groups != 1
        || conv.axes.iter().any(|axis| (axis.stride, axis.dilation, axis.spread) != (1, 1, 1))
        || b.shape(weights)[2..].iter().product::<usize>() < LEAST_TAPS
        || node.ty.len() < LEAST_ELEMENTS
    {
        return Ok(None);
    }
    let convolve = |part: Value, start: usize| {
        b.conv(part, b.slice(weights, 1, start, b.shape(part)[1], 1)?, conv.clone())
    };
    let [first, second] = [joined.operands[0], joined.operands[1]];
    b.add(convolve(first, 0)?, convolve(second, b.shape(first)[1])?).map(Some)
}
