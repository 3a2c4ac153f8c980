//! Turns the graph of one item into that of many.

use super::{Builder, Coordinate, DType, Graph, Node, Op, TensorType, Value};
use crate::{Error, Result};

impl Graph {
    /// The graph that does for each of `count` items what this one does for one, whatever shapes
    /// it has fixed. No item affects another.
    ///
    /// Every input and output gains a first axis. One more input comes last: `seeds`,
    /// `u32[count, 2]`, which holds each item's random seed, low word first.
    pub fn batched(&self, count: usize) -> Result<Self> {
        let batch = Batch { b: Builder::new(), count };
        let b = &batch.b;
        let input = |port: &super::Port| b.input(&port.name, batch.widen(self.ty(port.value)));
        let inputs = self.inputs().iter().map(input).collect::<Result<Vec<_>>>()?;
        let seeds = b.input("seeds", TensorType::new(DType::U32, [count, 2]))?;

        let mut lifted: Vec<Lifted> = Vec::new();
        for value in self.values() {
            let node = self.node(value);
            let operands: Vec<_> = node.operands.iter().map(|operand| lifted[operand.0]).collect();
            b.set_label(self.label(value));
            lifted.push(match &node.op {
                Op::Input(index) => Lifted::Each(inputs[*index]),
                Op::Seed => Lifted::Each(seeds),
                Op::Constant(tensor) => Lifted::Shared(b.constant(tensor.clone())),
                op => match operands.iter().map(|x| x.shared()).collect::<Option<Vec<_>>>() {
                    Some(shared) => Lifted::Shared(b.push(op.clone(), &shared, node.ty.clone())?),
                    None => Lifted::Each(
                        batch.lift(node, &operands).map_err(|e| e.within(self.label(value)))?,
                    ),
                },
            });
        }
        for port in self.outputs() {
            b.output(&port.name, batch.repeated(lifted[port.value.0])?);
        }
        Ok(self.succeeded_by(batch.b))
    }

    /// The graph that runs this one on each of `count` items. Inputs for which `is_per_item` holds
    /// gain a first axis, and the others are shared. Each output has the items along its first
    /// axis, which is a new one unless the old one had extent 1.
    pub fn for_items(&self, count: usize, is_per_item: impl Fn(usize) -> bool) -> Result<Self> {
        let b = Builder::new();
        let widened = |shape: &[usize]| [&[count], shape].concat();
        let mut inputs = Vec::new();
        for (index, port) in self.inputs().iter().enumerate() {
            let ty = self.ty(port.value);
            inputs.push(match is_per_item(index) {
                true => b.input(&port.name, TensorType::new(ty.dtype, widened(&ty.shape)))?,
                false => b.broadcast(b.input(&port.name, ty.clone())?, &widened(&ty.shape))?,
            });
        }
        let items = b.iota(&TensorType::new(DType::U32, [count, 2]), 0)?;
        inputs.push(b.add(b.unsqueeze(b.seed(), 0)?, items)?);
        let results = b.splice(&self.batched(count)?, &inputs, |_, _| Ok(None))?;
        for (port, result) in self.outputs().iter().zip(results) {
            let has_batch = self.ty(port.value).shape.first() == Some(&1);
            b.output(&port.name, if has_batch { b.squeeze(result, &[1])? } else { result });
        }
        Ok(self.succeeded_by(b))
    }
}

#[derive(Clone, Copy)]
enum Lifted {
    /// The same for all items, and of its old shape.
    Shared(Value),
    /// Has the items along a new first axis.
    Each(Value),
}

impl Lifted {
    fn shared(self) -> Option<Value> {
        match self {
            Self::Shared(value) => Some(value),
            Self::Each(_) => None,
        }
    }
}

struct Batch {
    b: Builder,
    count: usize,
}

impl Batch {
    fn widen(&self, ty: &TensorType) -> TensorType {
        TensorType::new(ty.dtype, [&[self.count], &*ty.shape].concat())
    }

    /// With a first axis that broadcasts to the items.
    fn aligned(&self, x: Lifted) -> Result<Value> {
        match x {
            Lifted::Shared(value) => self.b.unsqueeze(value, 0),
            Lifted::Each(value) => Ok(value),
        }
    }

    /// With a first axis of all the items.
    fn repeated(&self, x: Lifted) -> Result<Value> {
        match x {
            Lifted::Shared(value) => self.b.broadcast(value, &self.widen(&self.b.ty(value)).shape),
            Lifted::Each(value) => Ok(value),
        }
    }

    /// `node`, of which some operand differs between items.
    fn lift(&self, node: &Node, operands: &[Lifted]) -> Result<Value> {
        let (b, ty) = (&self.b, self.widen(&node.ty));
        let mut op = node.op.clone();
        match (&mut op, operands) {
            (Op::Reshape, &[Lifted::Each(x)]) => return b.reshape(x, &ty.shape),
            (Op::Conv(conv), &[Lifted::Each(x), Lifted::Shared(weights)]) => {
                let mut shape = b.shape(x);
                shape.remove(0);
                shape[0] *= self.count;
                let sums = b.conv(b.reshape(x, &shape)?, weights, conv.clone())?;
                return b.reshape(sums, &ty.shape);
            }
            (Op::Pad { .. }, [_, Lifted::Each(_)]) | (Op::Conv(_) | Op::Wgsl(_), _) => {
                let what = "WGSL, computed convolution weights or computed padding in a batch";
                return Err(Error::Unsupported(what.into()));
            }
            (Op::View(coordinates), _) => {
                coordinates.iter_mut().flat_map(|c| &mut c.steps).for_each(|step| step.0 += 1);
                coordinates.insert(0, Coordinate::along(0));
            }
            (Op::Pad { before, .. }, _) => before.insert(0, 0),
            (Op::Reduce { axes, .. }, _) => axes.iter_mut().for_each(|axis| *axis += 1),
            (
                Op::Concat { axis }
                | Op::Gather { axis }
                | Op::Scatter { axis, .. }
                | Op::Scan { axis, .. }
                | Op::ArgSort { axis, .. },
                _,
            ) => *axis += 1,
            _ => {}
        }
        let operand = |&x| match op {
            Op::Concat { .. } | Op::Scatter { .. } => self.repeated(x),
            _ => self.aligned(x),
        };
        let operands = operands.iter().map(operand).collect::<Result<Vec<_>>>()?;
        b.push(op, &operands, ty)
    }
}
