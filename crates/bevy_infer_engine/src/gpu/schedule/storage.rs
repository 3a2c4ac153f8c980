//! Where and how a tensor lies in GPU memory.

use super::{SlotId, group::is_heavy};
use crate::{
    DType, Graph, TensorType,
    gpu::words::{byte_size, device_dtype},
    graph::Op,
};

/// A tensor in memory.
#[derive(Clone, Copy, Debug)]
pub struct Storage {
    pub slot: SlotId,
    pub layout: Layout,
}

/// The order and the format of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Row-major, one element at a time. Inputs and outputs are dense.
    Dense,
    /// Quads along `lane`, which is moved last and padded with unspecified values. With `half`,
    /// a quad is four f16 in two words.
    Quads { lane: usize, half: bool },
}

impl Layout {
    /// Quads along `lane` where they waste little, else dense.
    pub fn choose(ty: &TensorType, lane: Option<usize>, half: bool) -> Self {
        let is_wide = device_dtype(ty.dtype).size() == 8;
        match lane {
            Some(lane)
                if !is_wide && ty.shape[lane].next_multiple_of(4) * 3 <= ty.shape[lane] * 4 =>
            {
                Self::Quads { lane, half: half && ty.dtype.is_float() }
            }
            _ => Self::Dense,
        }
    }

    pub fn lane(self) -> Option<usize> {
        match self {
            Self::Dense => None,
            Self::Quads { lane, .. } => Some(lane),
        }
    }

    /// The bytes of one element of the buffer's array.
    pub fn item_bytes(self, dtype: DType) -> u64 {
        match self {
            Self::Dense => byte_size(&TensorType::new(dtype, [])),
            Self::Quads { half: true, .. } => 8,
            Self::Quads { half: false, .. } => 16,
        }
    }

    pub fn bytes(self, ty: &TensorType) -> u64 {
        Walk::new(&ty.shape, self.lane()).len() as u64 * self.item_bytes(ty.dtype)
    }
}

/// The order in which memory and threads go through a shape: row-major over the axes longer
/// than 1, with the lane axis last and counted in quads.
#[derive(Clone, Debug)]
pub struct Walk {
    /// Pairs of an axis and the number of steps along it, outermost first.
    pub axes: Vec<(usize, usize)>,
    pub lane: Option<usize>,
    pub shape: Vec<usize>,
}

impl Walk {
    pub fn new(shape: &[usize], lane: Option<usize>) -> Self {
        let others = (0..shape.len()).filter(|&axis| shape[axis] > 1 && Some(axis) != lane);
        let quads = lane.map(|lane| (lane, shape[lane].div_ceil(4)));
        let axes = others.map(|axis| (axis, shape[axis])).chain(quads).collect();
        Self { axes, lane, shape: shape.to_vec() }
    }

    pub fn extents(&self) -> Vec<usize> {
        self.axes.iter().map(|&(_, extent)| extent).collect()
    }

    pub fn len(&self) -> usize {
        self.axes.iter().map(|&(_, extent)| extent).product()
    }
}

/// For each value, whether half precision stores it in f16: whether it is on its way, element for
/// element, into a convolution or a product. Statistics, masks and final results are not.
pub fn find_activations(graph: &Graph) -> Vec<bool> {
    let mut is_activation = vec![false; graph.values().len()];
    for value in graph.values().rev() {
        let node = graph.node(value);
        let passes_on = is_activation[value.0] && !is_heavy(graph, node);
        for &operand in &node.operands {
            is_activation[operand.0] |= match node.op {
                Op::Conv(_) | Op::MatMul => true,
                _ if node.op.is_elementwise() => passes_on && graph.ty(operand) == &node.ty,
                _ => passes_on,
            };
        }
    }
    is_activation
}
