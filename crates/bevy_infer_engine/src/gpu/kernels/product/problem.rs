//! A convolution or matrix product as the tiled kernel sees it.
//!
//! The kernel only knows plain convolutions. *Blocks* turn others into those: neighbouring pixels
//! of the input or of the output become further channels of one larger pixel. Output blocks make
//! a transposed convolution plain, and both kinds fill the tiles of layers with few channels.

use serde::Serialize;

use crate::{
    Value,
    gpu::schedule::{Planner, storage::Layout},
    graph::{ConvAxis, Node, Op},
};

/// A block of input pixels is as wide as the stride, so this bounds its size.
const MOST_PACKED_STRIDE: usize = 64;

#[derive(Clone, Debug)]
pub struct Problem {
    /// Inputs that share their weights.
    pub images: usize,
    /// Parts with weights of their own: a convolution's groups, or a product's batch.
    pub groups: usize,
    /// Channels in each group.
    pub inputs: usize,
    pub outputs: usize,
    /// The spatial axes, or a product's rows.
    pub axes: Vec<Axis>,
    /// How many reads of memory the load hook makes for a quad.
    pub reads: usize,
}

/// Block `o` of the output reads blocks `o × stride + k × dilation` of the input, for `k < taps`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Axis {
    #[serde(skip)]
    real: ConvAxis,
    real_taps: usize,
    /// The real extents of the input and the output.
    pub source: usize,
    pub result: usize,
    pub in_block: usize,
    pub out_block: usize,
    /// The real position at which input block 0 starts.
    pub origin: isize,
    /// How far before position 0 output block 0 starts.
    pub shift: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The number of output blocks.
    pub extent: usize,
    /// Whether any output reads zero padding. If none does, reads past the edge need no mask.
    has_zeros: bool,
}

impl Problem {
    pub fn new(planner: &Planner, node: &Node) -> Self {
        let (graph, reads) = (planner.graph, reads_of(planner, node.operands[0]));
        let [data, weights] = [0, 1].map(|index| &graph.ty(node.operands[index]).shape);
        let shape = &node.ty.shape;
        if let Op::Conv(conv) = &node.op {
            let axis = |(i, &real): (usize, _)| Axis::new(real, weights[i], data[i], shape[i]);
            let (groups, axes) = (conv.groups, (2..).zip(&conv.axes).map(axis).collect());
            return Self {
                images: shape[0],
                groups,
                inputs: weights[1],
                outputs: shape[1] / groups,
                axes,
                reads,
            };
        }
        let rank = shape.len();
        let batch: usize = shape[..rank - 2].iter().product();
        let shares_weights = weights[..rank - 2].iter().all(|&extent| extent == 1);
        let (images, groups) = if shares_weights { (batch, 1) } else { (1, batch) };
        let rows = Axis::new(ConvAxis::default(), 1, shape[rank - 2], shape[rank - 2]);
        Self {
            images,
            groups,
            inputs: data[rank - 1],
            outputs: shape[rank - 1],
            axes: vec![rows],
            reads,
        }
    }

    /// The problem itself, and the forms with larger blocks that may run faster.
    pub fn forms(&self, block_channels: usize) -> Vec<Self> {
        let mut forms = vec![self.clone()];
        let is_narrow = self.inputs.min(self.outputs) < block_channels;
        let suits = |axis: &Axis| axis.real.dilation == 1 && axis.real.stride <= MOST_PACKED_STRIDE;
        if is_narrow && self.axes.len() == 2 && self.axes.iter().all(suits) {
            for (growth, packs_input) in [(1, true), (2, true), (2, false)] {
                let block = |axis: &Axis| {
                    let in_block = if packs_input { growth * axis.real.stride } else { 1 };
                    axis.blocked(in_block, growth * axis.real.spread)
                };
                let form = Self { axes: self.axes.iter().map(block).collect(), ..self.clone() };
                if form.in_phases() * form.out_phases() > self.out_phases() {
                    forms.push(form);
                }
            }
        }
        forms
    }

    /// The problem with its long axes rounded to a power of two. Tilings are chosen for that, so
    /// that a window can be resized a good deal before it needs other shaders.
    pub fn of_typical_size(&self) -> Self {
        let mut typical = self.clone();
        for axis in typical.axes.iter_mut().filter(|axis| axis.extent > 128) {
            axis.extent = (axis.extent * 2 / 3).next_power_of_two();
        }
        typical
    }

    /// Pixels in a block of the input.
    pub fn in_phases(&self) -> usize {
        self.axes.iter().map(|axis| axis.in_block).product()
    }

    pub fn out_phases(&self) -> usize {
        self.axes.iter().map(|axis| axis.out_block).product()
    }

    /// Quads in a block of the input.
    pub fn in_quads(&self) -> usize {
        self.inputs.div_ceil(4) * self.in_phases()
    }

    pub fn out_quads(&self) -> usize {
        self.outputs.div_ceil(4) * self.out_phases()
    }

    pub fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.taps).product()
    }

    /// The extents of the images and of the output's blocks.
    pub fn row_extents(&self) -> Vec<usize> {
        std::iter::once(self.images).chain(self.axes.iter().map(|axis| axis.extent)).collect()
    }
}

fn reads_of(planner: &Planner, value: Value) -> usize {
    let node = planner.graph.node(value);
    let len = |value: Value| planner.graph.ty(value).len();
    if let Some(storage) = planner.stored.get(&value) {
        return if storage.layout == Layout::Dense { 4 } else { 1 };
    }
    let large = node.operands.iter().filter(|&&operand| len(operand) * 16 > node.ty.len());
    let reads = large.map(|&operand| reads_of(planner, operand)).max().unwrap_or(0);
    match node.op {
        Op::Reduce { .. } => reads * len(node.operands[0]) / node.ty.len(),
        _ => reads,
    }
}

impl Axis {
    fn new(real: ConvAxis, real_taps: usize, source: usize, result: usize) -> Self {
        let plain = Self {
            real,
            real_taps,
            source,
            result,
            in_block: 1,
            out_block: 1,
            origin: -real.pad_before,
            shift: 0,
            taps: real_taps,
            stride: real.stride,
            dilation: real.dilation,
            extent: result,
            has_zeros: real.pad_before > 0 || real.pad_after > 0,
        };
        if real.spread == 1 { plain } else { plain.blocked(1, real.spread) }
    }

    /// The axis in blocks, shifted so that it has the fewest taps.
    fn blocked(&self, in_block: usize, out_block: usize) -> Self {
        let stride = out_block * self.real.stride / self.real.spread / in_block;
        let shifted = |shift: usize| {
            let mut axis = Self { in_block, out_block, shift, stride, dilation: 1, ..*self };
            let pairs =
                (0..out_block).flat_map(|phase| (0..self.real_taps).map(move |k| (phase, k)));
            let reads: Vec<isize> = pairs.filter_map(|(phase, k)| axis.read_by(phase, k)).collect();
            axis.origin = reads.iter().copied().min().unwrap_or(0);
            axis.taps =
                reads.iter().max().map_or(0, |last| last.abs_diff(axis.origin)) / in_block + 1;
            axis.extent = (self.result + shift).div_ceil(out_block);
            axis
        };
        (0..out_block).map(shifted).min_by_key(|axis| axis.taps).expect("blocks are not empty")
    }

    /// The real input position that real tap `k` reads for a pixel of output block 0, if any.
    fn read_by(&self, phase: usize, k: usize) -> Option<isize> {
        let ConvAxis { stride, dilation, spread, pad_before, .. } = self.real;
        let output = phase as isize - self.shift as isize;
        let position = output * stride as isize + (k * dilation) as isize - pad_before;
        (position % spread as isize == 0).then_some(position / spread as isize)
    }

    /// Every use of a real tap, as `[real tap, output phase, tap, input phase]`.
    pub fn uses(&self) -> Vec<[usize; 4]> {
        let pairs =
            (0..self.out_block).flat_map(|phase| (0..self.real_taps).map(move |k| (phase, k)));
        let place = |(phase, k)| {
            let offset = self.read_by(phase, k)?.abs_diff(self.origin);
            Some([k, phase, offset / self.in_block / self.dilation, offset % self.in_block])
        };
        pairs.filter_map(place).collect()
    }

    pub fn real_taps(&self) -> usize {
        self.real_taps
    }
}
