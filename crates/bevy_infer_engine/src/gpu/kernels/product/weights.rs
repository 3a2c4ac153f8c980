//! Packs weights into the square blocks that a tiling reads in order:
//! `[group][output block][input block][tap across][tap down][output][input]`.

use half::{f16, slice::HalfFloatSliceExt};
use minijinja::context;

use super::tiling::Tiling;
use crate::{
    Error, Result, Tensor, Value,
    gpu::{
        kernels::THREADS,
        plan::{Planner, SlotId, SlotKind},
        shader::{Body, Kernel, Launch, Shader},
    },
    graph::{Node, Op},
};

/// The extents of packed weights.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Packing {
    pub groups: usize,
    pub out_blocks: usize,
    pub in_blocks: usize,
    pub taps: usize,
    pub block: usize,
    pub half: bool,
}

impl Packing {
    pub fn new(tiling: &Tiling, half: bool) -> Self {
        let choice = tiling.choice;
        Self {
            groups: tiling.problem.groups,
            out_blocks: tiling.channel_tiles * choice.block_teams * choice.blocks,
            in_blocks: tiling.slices * choice.depth_teams * choice.steps,
            taps: tiling.down.taps * tiling.across.taps,
            block: tiling.core.block,
            half,
        }
    }

    fn len(&self) -> usize {
        self.groups * self.out_blocks * self.in_blocks * self.taps * self.block * self.block
    }

    fn index(&self, group: usize, output: usize, input: usize, tap: usize) -> usize {
        // Blocks are powers of two, and this runs for every weight.
        let (bits, mask) = (self.block.ilog2(), self.block - 1);
        let block = (group * self.out_blocks + (output >> bits)) * self.in_blocks + (input >> bits);
        ((block * self.taps + tap) * self.block + (output & mask)) * self.block + (input & mask)
    }
}

/// The slot of a product's packed weights, and the kernel that fills it if they are not constant.
pub fn pack(
    planner: &mut Planner,
    node: &Node,
    tiling: &Tiling,
    packing: Packing,
) -> Result<(SlotId, Option<Kernel>)> {
    let weights = node.operands[1];
    let uses: Vec<_> = tiling.problem.axes.iter().map(|axis| axis.uses()).collect();
    let key = (weights, format!("{packing:?} {uses:?} {}", tiling.choice.flat));
    let Some(tensor) = planner.graph.constant(weights).filter(|t| t.ty().len() >= own_len(tiling))
    else {
        let slot = planner
            .add_slot(packing.len() as u64 * if packing.half { 2 } else { 4 }, SlotKind::Temporary);
        return Ok((slot, Some(packing_kernel(planner, node, weights, packing, slot)?)));
    };
    if let Some(&slot) = planner.packed.get(&key) {
        return Ok((slot, None));
    }
    let packed = pack_constant(tensor, node, tiling, packing);
    let slot = if packing.half {
        if packed.iter().any(|weight| weight.abs() > f16::MAX.to_f32()) {
            return Err(Error::Overflow);
        }
        let mut narrow = vec![f16::ZERO; packed.len()];
        narrow.convert_from_f32_slice(&packed);
        planner.add_constant(bytemuck::cast_slice(&narrow))
    } else {
        planner.add_constant(bytemuck::cast_slice(&packed))
    };
    planner.packed.insert(key, slot);
    Ok((slot, None))
}

/// How many weights there are unless a product broadcasts them over part of its batch.
fn own_len(tiling: &Tiling) -> usize {
    let problem = &tiling.problem;
    problem.groups * problem.inputs * problem.outputs
}

fn pack_constant(tensor: &Tensor, node: &Node, tiling: &Tiling, packing: Packing) -> Vec<f32> {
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

    let weights = tensor.to_vec::<f32>();
    let mut packed = vec![0.0; packing.len()];
    for (group, weights) in weights.chunks_exact(weights.len() / problem.groups).enumerate() {
        for output in 0..problem.outputs {
            for &[real_tap, out_phase, tap, in_phase] in &uses {
                let mut first_input = in_phase * problem.inputs.next_multiple_of(4);
                let mut packed_tap = 0;
                if tiling.choice.flat {
                    first_input += tap * problem.in_quads() * 4;
                } else {
                    packed_tap =
                        tap % tiling.across.taps * tiling.down.taps + tap / tiling.across.taps;
                }
                let packed_output = out_phase * problem.outputs.next_multiple_of(4) + output;
                for input in 0..problem.inputs {
                    packed[packing.index(group, packed_output, first_input + input, packed_tap)] =
                        weights[output * out_stride + input * in_stride + real_tap];
                }
            }
        }
    }
    packed
}

/// Packs the second operand of a matrix product on the GPU.
fn packing_kernel(
    planner: &mut Planner,
    node: &Node,
    weights: Value,
    packing: Packing,
    slot: SlotId,
) -> Result<Kernel> {
    let shape = &planner.graph.ty(weights).shape;
    let rank = shape.len();
    let steps = packing.len() / 4;
    let label = format!("{} {shape:?} | pack", planner.graph.label(weights));
    let whole = crate::gpu::plan::region::whole(shape);
    let reach = Box::new(move |_| vec![(weights, whole.clone())]);
    let launch = Launch::new("pack", label, THREADS, steps.div_ceil(THREADS), reach);

    let mut shader = Shader::new(planner);
    let mut body = Body::default();
    let mut at = shader.unflatten(&mut body, "part", &node.ty.shape[..rank - 2]);
    at.extend(["input".into(), "output".into()]);
    let quad = shader.load(&mut body, weights, Some(rank - 2), &at).expression(node.ty.dtype, true);
    let quad = shader.zero_spare_lanes(&quad, "input", shape[rank - 2]);
    if packing.half {
        shader.require_narrowing();
    }
    let context = context! {
        packing, quad,
        threads => THREADS,
        steps => shader.size(steps),
        inputs => shader.size(shape[rank - 2]),
        outputs => shader.size(shape[rank - 1]),
        packed => shader.bind(slot, if packing.half { "vec2<u32>" } else { "vec4<f32>" }, true),
        load => body.text,
    };
    shader.finish(launch, context)
}
