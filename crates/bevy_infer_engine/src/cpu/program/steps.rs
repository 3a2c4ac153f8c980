//! Recognises the steps of a chain. Each passes its result through memory, so common runs of nodes
//! are one step, with the same bits as the nodes would give.

use super::vector::Function;
use crate::{
    DType, Graph, Value,
    graph::{Binary, Node, Op, Unary},
};

/// A function, and the values that it takes.
type Step = (Function, Vec<Value>);

/// The step that gives `value`, if one can.
pub(super) fn step(graph: &Graph, value: Value) -> Option<Step> {
    let nodes = Nodes(graph);
    if !nodes.is_f32(value) {
        return None;
    }
    (nodes.requantized(value))
        .or_else(|| nodes.clamped(value))
        .or_else(|| nodes.gated(value))
        .or_else(|| nodes.scaled_and_shifted(value))
        .or_else(|| nodes.single(value))
}

/// What a node reads as a step of a chain, if it can be one.
pub(super) fn arguments(graph: &Graph, value: Value) -> Option<Vec<Value>> {
    step(graph, value).map(|(_, arguments)| arguments)
}

#[derive(Clone, Copy)]
struct Nodes<'a>(&'a Graph);

impl Nodes<'_> {
    fn single(self, value: Value) -> Option<Step> {
        let node = self.0.node(value);
        Some(match (&node.op, &node.operands[..]) {
            (&Op::Unary(op), &[x]) if op != Unary::Not => (Function::Unary(op), vec![x]),
            (Op::Binary(Binary::Pow), &[x, y]) if self.number(y) == Some(2.0) => {
                (Function::Binary(Binary::Mul), vec![x, x])
            }
            (&Op::Binary(op), &[x, y]) => (Function::Binary(op), vec![x, y]),
            (Op::Cast, _) => {
                let (x, least) = self.through_byte(value)?;
                (Function::ThroughByte { least }, vec![x])
            }
            (Op::Select, &[condition, x, y]) => {
                let test = self.0.node(condition);
                let Op::Binary(op) = test.op else { return None };
                let arguments = [&test.operands[..], &[x, y]].concat();
                let are_f32 = arguments.iter().all(|&x| self.is_f32(x));
                are_f32.then_some((Function::Select(op), arguments))?
            }
            _ => return None,
        })
    }

    fn requantized(self, value: Value) -> Option<Step> {
        let (centred, scale) = self.with_number(Binary::Mul, value)?;
        let (whole, zero) = self.with_number(Binary::Sub, centred).unwrap_or((centred, 0.0));
        let (shifted, least) = self.through_byte(whole)?;
        let (rounded, added) = self.with_number(Binary::Add, shifted).unwrap_or((shifted, 0.0));
        let (x, divisor) = self.with_number(Binary::Div, self.unary(Unary::Round, rounded)?)?;
        let is_undone = divisor == scale && added == zero && zero.fract() == 0.0;
        is_undone.then(|| (Function::Requantize { scale, zero, least }, vec![x]))
    }

    fn clamped(self, value: Value) -> Option<Step> {
        let (floored, high) =
            self.with_number(Binary::Min, value).unwrap_or((value, f32::INFINITY));
        let (x, low) = self.with_number(Binary::Max, floored)?;
        (low < high).then(|| (Function::Clamp { low, high }, vec![x]))
    }

    fn gated(self, value: Value) -> Option<Step> {
        let [x, gate] = self.binary(Binary::Mul, value)?;
        (self.unary(Unary::Sigmoid, gate)? == x).then(|| (Function::Silu, vec![x]))
    }

    fn scaled_and_shifted(self, value: Value) -> Option<Step> {
        let [product, shift] = self.binary(Binary::Add, value)?;
        let [x, scale] = self.binary(Binary::Mul, product)?;
        // The product of a quantised value is better left to its own step.
        let is_plain = self.0.constant(scale).is_some() && self.requantized(product).is_none();
        (is_plain && self.0.ty(x) == self.0.ty(value))
            .then(|| (Function::ScaleAndShift, vec![x, scale, shift]))
    }

    /// The float that `value` is after a cast to a byte and back, and the least such byte.
    fn through_byte(self, value: Value) -> Option<(Value, f32)> {
        let cast = |value| match self.0.node(value) {
            Node { op: Op::Cast, operands, .. } => Some(operands[0]),
            _ => None,
        };
        let byte = cast(value)?;
        let least = match self.0.ty(byte).dtype {
            DType::U8 => 0.0,
            DType::I8 => -128.0,
            _ => return None,
        };
        Some((cast(byte).filter(|&x| self.is_f32(x))?, least))
    }

    /// The operands of `value`, if it is `op` of something and one constant.
    fn with_number(self, op: Binary, value: Value) -> Option<(Value, f32)> {
        let [x, y] = self.binary(op, value)?;
        Some((x, self.number(y)?))
    }

    fn unary(self, op: Unary, value: Value) -> Option<Value> {
        let node = self.0.node(value);
        (node.op == Op::Unary(op)).then(|| node.operands[0])
    }

    fn binary(self, op: Binary, value: Value) -> Option<[Value; 2]> {
        let node = self.0.node(value);
        (node.op == Op::Binary(op)).then(|| [node.operands[0], node.operands[1]])
    }

    fn number(self, value: Value) -> Option<f32> {
        let &[number] = self.0.constant(value)?.as_slice()? else { return None };
        Some(number)
    }

    fn is_f32(self, value: Value) -> bool {
        self.0.ty(value).dtype == DType::F32
    }
}
