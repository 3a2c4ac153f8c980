//! Rewrites a graph with convolutions so that its tensors lie channels last, and are `f32` where
//! they were narrower floats. The order of axes in memory then spreads through the other nodes,
//! which makes most transposes free.

use super::conv::is_direct;
use crate::{
    Builder, DType, Graph, Limits, Result, Tensor, TensorType, Value,
    graph::{Conv, ConvAxis, Coordinate, Node, Op},
};

/// Gives none if there is nothing to gain. In the result, a convolution that [`is_direct`] has no
/// padding, and has the channels of its data and of its result on the last axis.
pub(super) fn arrange(graph: &Graph) -> Result<Option<Graph>> {
    let gains = |value| match graph.node(value) {
        Node { op: Op::MatMul, ty, .. } => ty.dtype.widened() != ty.dtype,
        node => matches!(node.op, Op::Conv(_)),
    };
    if !graph.values().any(gains) {
        return Ok(None);
    }
    let arranger = Arranger { b: Builder::new(), limits: *graph.limits() };
    let b = &arranger.b;
    let mut placed: Vec<Placed> = Vec::new();
    for value in graph.values() {
        let node = graph.node(value);
        let operands: Vec<_> = node.operands.iter().map(|x| placed[x.0].clone()).collect();
        b.set_label(graph.label(value));
        let plain = match &node.op {
            Op::Input(index) => b.input(&graph.inputs()[*index].name, node.ty.clone())?,
            Op::Constant(tensor) => b.constant(tensor.clone()),
            Op::Seed => b.seed(),
            _ => {
                placed.push(arranger.node(node, &operands)?);
                continue;
            }
        };
        placed.push(arranger.plain(b.cast(plain, node.ty.dtype.widened())?));
    }
    for port in graph.outputs() {
        let ty = graph.ty(port.value);
        let plain = arranger.in_order(&placed[port.value.0], &natural(ty.rank()))?;
        b.output(&port.name, b.cast(plain, ty.dtype)?);
    }
    Ok(Some(graph.succeeded_by(arranger.b)))
}

/// A tensor whose axis `order[i]` is axis `i` of `value`.
#[derive(Clone)]
struct Placed {
    value: Value,
    order: Vec<usize>,
}

struct Arranger {
    b: Builder,
    limits: Limits,
}

fn natural(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

fn place_of(axis: usize, order: &[usize]) -> usize {
    order.iter().position(|&own| own == axis).expect("an order has every axis")
}

fn permuted<T: Clone>(by_axis: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&axis| by_axis[axis].clone()).collect()
}

/// The axes, sorted by their keys. One that has none follows the axis before it.
fn order_by(keys: impl Iterator<Item = Option<usize>>) -> Vec<usize> {
    let filled = keys.scan(0, |last, key| {
        *last = key.unwrap_or(*last);
        Some(*last)
    });
    let keys: Vec<_> = filled.collect();
    let mut order = natural(keys.len());
    order.sort_by_key(|&axis| keys[axis]);
    order
}

impl Arranger {
    fn plain(&self, value: Value) -> Placed {
        Placed { value, order: natural(self.b.rank(value)) }
    }

    fn shape(&self, x: &Placed) -> Vec<usize> {
        let stored = self.b.shape(x.value);
        (0..stored.len()).map(|axis| stored[place_of(axis, &x.order)]).collect()
    }

    /// Whether those of the axes that are `counted`, and longer than 1, lie as in `order`.
    fn lies_as(&self, x: &Placed, order: &[usize], counted: impl Fn(&usize) -> bool) -> bool {
        let shape = self.shape(x);
        let matters = |axis: &&usize| shape[**axis] > 1 && counted(axis);
        x.order.iter().filter(matters).eq(order.iter().filter(matters))
    }

    fn in_order(&self, x: &Placed, order: &[usize]) -> Result<Value> {
        if self.lies_as(x, order, |_| true) {
            return self.b.reshape(x.value, &permuted(&self.shape(x), order));
        }
        let places: Vec<_> = order.iter().map(|&axis| place_of(axis, &x.order)).collect();
        self.b.transpose(x.value, &places)
    }

    fn node(&self, node: &Node, operands: &[Placed]) -> Result<Placed> {
        let (b, plain) = (&self.b, natural(node.ty.rank()));
        let mut op = node.op.clone();
        let order = match (&op, operands) {
            (Op::Reshape, [x]) => return self.reshape(x, &node.ty.shape),
            (Op::View(coordinates), [x]) => return self.view(x, &node.ty.shape, coordinates),
            (Op::Cast, [x]) => {
                let value = b.cast(b.cast(x.value, node.ty.dtype)?, node.ty.dtype.widened())?;
                return Ok(Placed { value, ..x.clone() });
            }
            (Op::Conv(conv), [x, weights])
                if b.with_graph(|graph| is_direct(graph, &[x.value, weights.value])) =>
            {
                return self.conv(x, self.in_order(weights, &plain)?, conv, &node.ty.shape);
            }
            (Op::Conv(_) | Op::MatMul | Op::Wgsl(_) | Op::Scatter { .. } | Op::Iota { .. }, _) => {
                let operands = operands.iter().map(|x| self.in_order(x, &natural(x.order.len())));
                let ty = TensorType::new(node.ty.dtype.widened(), &*node.ty.shape);
                return Ok(self.plain(b.push(op, &operands.collect::<Result<Vec<_>>>()?, ty)?));
            }
            // Elements are summed, and their positions counted, in the order of the model.
            (Op::Reduce { axes, .. }, [x]) if !self.lies_as(x, &plain, |a| axes.contains(a)) => {
                plain
            }
            (Op::Reduce { .. } | Op::Pad { .. }, [x, ..]) => x.order.clone(),
            _ => {
                let moved = operands.iter().filter(|x| !self.lies_as(x, &plain, |_| true));
                let largest = moved.max_by_key(|x| b.ty(x.value).len());
                largest.or(operands.first()).map_or(plain, |x| x.order.clone())
            }
        };
        match &mut op {
            Op::Pad { before, .. } => *before = permuted(before, &order),
            Op::Reduce { axes, .. } => {
                axes.iter_mut().for_each(|axis| *axis = place_of(*axis, &order));
                axes.sort_unstable();
            }
            Op::Concat { axis }
            | Op::Gather { axis }
            | Op::Scan { axis, .. }
            | Op::ArgSort { axis, .. } => *axis = place_of(*axis, &order),
            _ => {}
        }
        let operands = operands.iter().map(|x| self.in_order(x, &order));
        let ty = TensorType::new(node.ty.dtype.widened(), permuted(&node.ty.shape, &order));
        Ok(Placed { value: b.push(op, &operands.collect::<Result<Vec<_>>>()?, ty)?, order })
    }

    /// Axes that merge or split form a group, which moves as one to where its last axis lies.
    fn reshape(&self, x: &Placed, shape: &[usize]) -> Result<Placed> {
        let source = self.shape(x);
        // For each axis, how many elements it spans with all before it.
        let spans = |shape: &[usize]| -> Vec<usize> {
            (1..=shape.len()).map(|end| shape[..end].iter().product()).collect()
        };
        let (old, new) = (spans(&source), spans(shape));
        let order = |shape: &[usize], spans: &[usize]| {
            order_by(shape.iter().zip(spans).map(|(&extent, &span)| {
                let last = old.iter().position(|end| *end >= span && new.contains(end));
                last.filter(|_| extent > 1).map(|axis| place_of(axis, &x.order))
            }))
        };
        let (stored, order) = (self.in_order(x, &order(&source, &old))?, order(shape, &new));
        Ok(Placed { value: self.b.reshape(stored, &permuted(shape, &order))?, order })
    }

    /// Each axis of the result lies where the axis that it walks does.
    fn view(&self, x: &Placed, shape: &[usize], coordinates: &[Coordinate]) -> Result<Placed> {
        let mut coordinates = permuted(coordinates, &x.order);
        let walked = |axis| coordinates.iter().rposition(|c| c.steps.iter().any(|s| s.0 == axis));
        let order = order_by((0..shape.len()).map(walked));
        let steps = coordinates.iter_mut().flat_map(|coordinate| &mut coordinate.steps);
        steps.for_each(|(axis, _)| *axis = place_of(*axis, &order));
        Ok(Placed { value: self.b.view(x.value, &permuted(shape, &order), coordinates)?, order })
    }

    fn conv(&self, x: &Placed, weights: Value, conv: &Conv, shape: &[usize]) -> Result<Placed> {
        if let Some(axis) = conv.axes.iter().position(|axis| axis.spread > 1) {
            return self.conv_in_phases(x, weights, conv, shape, axis);
        }
        let b = &self.b;
        let order: Vec<_> = [0].into_iter().chain(2..shape.len()).chain([1]).collect();
        let mut padding = vec![(0, 0); shape.len()];
        for (amounts, axis) in padding[1..].iter_mut().zip(&conv.axes) {
            *amounts = (axis.pad_before.max(0) as usize, axis.pad_after.max(0) as usize);
        }
        let mut data = b.pad_with(self.in_order(x, &order)?, &padding, 0.0)?;
        let mut conv = conv.clone();
        for (place, axis) in (1..).zip(&mut conv.axes) {
            let cut = (-axis.pad_before).max(0) as usize;
            data = b.slice(data, place, cut, b.extent(data, place)? - cut, 1)?;
            (axis.pad_before, axis.pad_after) = (0, 0);
        }
        let ty = TensorType::new(DType::F32, permuted(shape, &order));
        Ok(Placed { value: b.push(Op::Conv(conv), &[data, weights], ty)?, order })
    }

    /// Along a spread axis, outputs that are `spread` apart meet the data with the same taps. Each
    /// such phase becomes a channel of a plain convolution.
    fn conv_in_phases(
        &self,
        x: &Placed,
        weights: Value,
        conv: &Conv,
        shape: &[usize],
        spatial: usize,
    ) -> Result<Placed> {
        let (b, axis) = (&self.b, spatial + 2);
        let ConvAxis { stride, dilation, spread, pad_before, .. } = conv.axes[spatial];
        let (taps, period) = (b.extent(weights, axis)?, spread as isize);
        let reach =
            |phase: usize, tap: usize| (phase * stride + tap * dilation) as isize - pad_before;
        let first = reach(0, 0).div_euclid(period);
        let span = (reach(spread - 1, taps - 1).div_euclid(period) - first + 1) as usize;
        let each = b.ty(weights).bytes() / taps as u64;
        self.limits.check_plan((spread as u64).saturating_mul(span as u64).saturating_mul(each))?;
        // The tap after the last is zero.
        let mut sources = vec![taps as i64; spread * span];
        for (phase, tap) in (0..spread).flat_map(|phase| (0..taps).map(move |tap| (phase, tap))) {
            if reach(phase, tap) % period == 0 {
                sources[phase * span + (reach(phase, tap) / period - first) as usize] = tap as i64;
            }
        }
        let mut padding = vec![(0, 0); shape.len()];
        padding[axis].1 = 1;
        let padded = b.unsqueeze(b.pad_with(weights, &padding, 0.0)?, 1)?;
        let mut extents = vec![1; shape.len() + 1];
        (extents[1], extents[axis + 1]) = (spread, span);
        let mut phased = b.shape(padded);
        (phased[1], phased[axis + 1]) = (spread, span);
        let operands = [padded, b.constant(Tensor::new(extents, sources)?)];
        let gather = Node {
            op: Op::Gather { axis: axis + 1 },
            operands: operands.into(),
            ty: TensorType::new(DType::F32, &*phased),
        };
        // Evaluated here, since the builder leaves large results to the run.
        let tensors: Vec<_> = operands.iter().filter_map(|&x| b.as_constant(x)).collect();
        let weights = crate::cpu::evaluate_node(&gather, &tensors)?;
        let weights = weights.reshaped([&[phased[0] * spread], &phased[2..]].concat())?;

        let (mut conv, mut inner) = (conv.clone(), shape.to_vec());
        (inner[1], inner[axis]) = (shape[1] * spread, shape[axis].div_ceil(spread));
        let read = ((inner[axis] - 1) * stride + span) as isize;
        let pad_after = read + first - self.shape(x)[axis] as isize;
        conv.axes[spatial] =
            ConvAxis { stride, pad_before: -first, pad_after, ..Default::default() };
        let sums = self.conv(x, b.constant(weights), &conv, &inner)?;

        let mut split = inner.clone();
        split.splice(1..2, [shape[1], spread]);
        let mut sums = self.reshape(&sums, &split)?;
        // The phases become the axis after the one that they interleave.
        let mut axes = natural(split.len());
        axes[2..=axis + 1].rotate_left(1);
        sums.order.iter_mut().for_each(|own| *own = place_of(*own, &axes));
        (inner[1], inner[axis]) = (shape[1], inner[axis] * spread);
        let whole: Vec<_> = (0..shape.len()).map(Coordinate::along).collect();
        // A group would move to where the phases lie, among the channels.
        let mut order = sums.order.clone();
        order.retain(|&own| own != axis + 1);
        order.insert(place_of(axis, &order) + 1, axis + 1);
        let sums = Placed { value: self.in_order(&sums, &order)?, order };
        self.view(&self.reshape(&sums, &inner)?, shape, &whole)
    }
}
