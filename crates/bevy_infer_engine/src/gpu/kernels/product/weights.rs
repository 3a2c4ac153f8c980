//! Packs weights in the order in which a tiling's workgroups stage them.

use half::{f16, slice::HalfFloatSliceExt};
use minijinja::context;

use super::tiling::{Choice, Tiling};
use crate::{
    Error, Result, Tensor,
    gpu::{
        kernels::THREADS,
        schedule::{Planner, SlotId, SlotKind, region},
        shader::{Body, Kernel, Launch, Shader},
        words::base_of_bytes,
    },
    graph::{Node, Op, strides},
};

/// How each weight is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Full,
    Half,
    /// Whole numbers, as their distance from `lowest`: the weights of a quantised model.
    Bytes {
        lowest: f32,
    },
}

impl Format {
    pub fn choose(planner: &Planner, node: &Node) -> Self {
        let weights = node.operands[1];
        let constant = planner.graph.constant(weights).filter(|_| has_own_weights(planner, node));
        if let Some(lowest) = constant.and_then(base_of_bytes) {
            return Self::Bytes { lowest };
        }
        if planner.is_half() { Self::Half } else { Self::Full }
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Full => 4,
            Self::Half => 2,
            Self::Bytes { .. } => 1,
        }
    }

    /// What is added to a stored weight.
    pub fn lowest(self) -> f32 {
        if let Self::Bytes { lowest } = self { lowest } else { 0.0 }
    }

    fn encode(self, weights: &[f32]) -> Result<Vec<u8>> {
        Ok(match self {
            Self::Full => bytemuck::cast_slice(weights).to_vec(),
            Self::Half if weights.iter().any(|weight| weight.abs() > f16::MAX.to_f32()) => {
                return Err(Error::Overflow);
            }
            Self::Half => {
                let mut narrow = vec![f16::ZERO; weights.len()];
                narrow.convert_from_f32_slice(weights);
                bytemuck::cast_slice(&narrow).to_vec()
            }
            Self::Bytes { lowest } => {
                weights.iter().map(|weight| (weight - lowest) as u8).collect()
            }
        })
    }
}

/// The axes of packed weights, outermost first: group, tile of outputs, slice, turn, depth team,
/// output, pair of a block of inputs and a tap across, tap down, input.
fn extents(tiling: &Tiling) -> [usize; 9] {
    [
        tiling.problem.groups,
        tiling.channel_tiles,
        tiling.slices,
        tiling.turns,
        tiling.choice.depth_teams,
        tiling.quads * 4,
        tiling.pairs_at_once,
        tiling.weights_down,
        tiling.core.block,
    ]
}

/// The slot of a product's packed weights, and the kernel that fills it if they are not constant.
pub fn pack(
    planner: &mut Planner,
    node: &Node,
    tiling: &Tiling,
    format: Format,
) -> Result<(SlotId, Option<Kernel>)> {
    let weights = node.operands[1];
    let times = |bytes: u64, extent: usize| bytes.saturating_mul(extent as u64);
    let bytes = extents(tiling).into_iter().fold(format.bytes() as u64, times);
    planner.graph.limits().check_plan(bytes)?;
    let Some(tensor) = planner.graph.constant(weights).filter(|_| has_own_weights(planner, node))
    else {
        let slot = planner.add_slot(bytes, SlotKind::Temporary);
        return Ok((slot, Some(packing_kernel(planner, node, tiling, format, slot)?)));
    };
    let uses: Vec<_> = tiling.problem.axes.iter().map(|axis| axis.uses()).collect();
    let key = (weights, format!("{:?} {uses:?} {tiling}", extents(tiling)));
    if let Some(&slot) = planner.packed.get(&key) {
        return Ok((slot, None));
    }
    let slot = planner.add_constant(&format.encode(&pack_constant(tensor, node, tiling))?);
    planner.packed.insert(key, slot);
    Ok((slot, None))
}

/// False for a product that broadcasts its second operand over some batch axes but not all.
fn has_own_weights(planner: &Planner, node: &Node) -> bool {
    let batch = ..node.ty.rank() - 2;
    let own = &planner.graph.ty(node.operands[1]).shape[batch];
    node.op != Op::MatMul || own == &node.ty.shape[batch] || own.iter().all(|&extent| extent == 1)
}

fn pack_constant(tensor: &Tensor, node: &Node, tiling: &Tiling) -> Vec<f32> {
    let problem = &tiling.problem;
    let real_taps: usize = problem.axes.iter().map(|axis| axis.real_taps()).product();
    let (out_stride, in_stride) = match node.op {
        Op::MatMul => (1, problem.outputs),
        _ => (problem.inputs * real_taps, real_taps),
    };
    // Joins the axes' uses into row-major numbers of the real tap, the phases and the tap.
    let uses = problem.axes.iter().fold(vec![[0; 4]], |outer, axis| {
        let extents = [axis.real_taps(), axis.out_block, axis.taps, axis.in_block];
        let join = |outer: [usize; 4], own: [usize; 4]| {
            [0, 1, 2, 3].map(|i| outer[i] * extents[i] + own[i])
        };
        outer
            .into_iter()
            .flat_map(|outer| axis.uses().into_iter().map(move |own| join(outer, own)))
            .collect()
    });

    let [groups, tiles, .., block] = extents(tiling);
    let stride = strides(&extents(tiling));
    let (tile_outputs, at_once, across) =
        (tiling.quads * 4, tiling.pairs_at_once, tiling.across.taps);
    let Choice { flat, steps, depth_teams, .. } = tiling.choice;
    let offset_of = |input: usize, tap: usize| {
        let (input, tap) =
            if flat { (tap * problem.in_quads() * 4 + input, 0) } else { (input, tap) };
        let (run, pair) = (input / block / steps, input / block % steps * across + tap % across);
        let at = [
            0,
            0,
            run / depth_teams,
            pair / at_once,
            run % depth_teams,
            0,
            pair % at_once,
            tap / across,
            input % block,
        ];
        at.iter().zip(&stride).map(|(position, stride)| position * stride).sum::<usize>()
    };
    // For each use of a tap, where each input's weight goes in its output's rows.
    let offsets = |&[_, _, tap, in_phase]: &[usize; 4]| {
        let first = in_phase * problem.inputs.next_multiple_of(4);
        (first..first + problem.inputs).map(|input| offset_of(input, tap)).collect::<Vec<_>>()
    };
    let offsets: Vec<_> = uses.iter().map(offsets).collect();

    let weights = tensor.to_vec::<f32>();
    let mut packed = vec![0.0; groups * tiles * stride[1]];
    for (weights, packed) in
        weights.chunks_exact(weights.len() / groups).zip(packed.chunks_exact_mut(stride[0]))
    {
        for output in 0..problem.outputs {
            for (&[real_tap, out_phase, ..], offsets) in uses.iter().zip(&offsets) {
                let row = out_phase * problem.outputs.next_multiple_of(4) + output;
                let start = row / tile_outputs * stride[1] + row % tile_outputs * stride[5];
                for (input, offset) in offsets.iter().enumerate() {
                    packed[start + offset] =
                        weights[output * out_stride + input * in_stride + real_tap];
                }
            }
        }
    }
    if tiling.choice.winograd {
        packed.chunks_exact_mut(4 * block).for_each(to_winograd);
    }
    packed
}

/// Turns three taps of a block of inputs, with room for a fourth, into the factors of F(2, 3).
fn to_winograd(taps: &mut [f32]) {
    let block = taps.len() / 4;
    for input in 0..block {
        let [a, b, c] = [0, 1, 2].map(|tap| taps[tap * block + input]);
        for (tap, factor) in [a, (a + b + c) / 2.0, (a - b + c) / 2.0, c].into_iter().enumerate() {
            taps[tap * block + input] = factor;
        }
    }
}

/// Packs the second operand of a matrix product on the GPU.
fn packing_kernel(
    planner: &mut Planner,
    node: &Node,
    tiling: &Tiling,
    format: Format,
    slot: SlotId,
) -> Result<Kernel> {
    let weights = node.operands[1];
    let shape = &planner.graph.ty(weights).shape;
    let rank = shape.len();
    let mut extents = extents(tiling);
    extents[8] /= 4;
    let steps: usize = extents.iter().product();
    let label = format!("{} {shape:?} | pack", planner.graph.label(weights));
    let whole = region::whole(shape);
    let reach = Box::new(move |_| vec![(weights, whole.clone())]);
    let launch = Launch::new("pack", label, THREADS, steps.div_ceil(THREADS), reach);

    let mut shader = Shader::new(planner);
    let (mut locate, mut body) = (Body::default(), Body::default());
    let place = shader.unflatten(&mut locate, "step", &extents);
    for (name, axes) in [("input", &[2, 4, 3, 6, 8][..]), ("output", &[1, 5])] {
        let (at, extents): (Vec<_>, Vec<_>) =
            axes.iter().map(|&axis| (place[axis].clone(), extents[axis])).unzip();
        let unit = if name == "input" { 4 } else { 1 };
        locate.text += &format!("let {name} = {} * {unit}u;\n", shader.flatten(&at, &extents));
    }
    let mut at = shader.unflatten(&mut body, &place[0], &node.ty.shape[..rank - 2]);
    at.extend(["input".into(), "output".into()]);
    let quad = shader.load(&mut body, weights, Some(rank - 2), &at).expression(node.ty.dtype, true);
    let quad = shader.zero_spare_lanes(&quad, "input", shape[rank - 2]);
    let is_half = format == Format::Half;
    if is_half {
        shader.require_narrowing();
    }
    let context = context! {
        is_half, quad, locate => locate.text,
        threads => THREADS,
        steps => shader.size(steps),
        inputs => shader.size(shape[rank - 2]),
        outputs => shader.size(shape[rank - 1]),
        packed => shader.bind(slot, if is_half { "vec2<u32>" } else { "vec4<f32>" }, true),
        load => body.text,
    };
    shader.finish(launch, context)
}
