//! The tiled kernel for convolutions and matrix products.

mod estimate;
mod problem;
mod search;
mod tiling;
mod weights;

use std::ops::Range;

use minijinja::context;

use self::{
    problem::Problem,
    search::Needs,
    tiling::{Core, Tiling},
    weights::Format,
};
use super::label;
use crate::{
    DType, Result, Value,
    gpu::{
        schedule::{
            Partials, Planner,
            group::Group,
            lanes::CHANNELS,
            region::{self, Region},
            storage::Layout,
        },
        shader::{Body, Kernel, Launch, Library, Reach, Shader, arguments},
    },
    graph::{Conv, ConvAxis, Node, Op, Reduction},
};

pub fn applies(planner: &Planner, node: &Node) -> bool {
    let suits = match &node.op {
        Op::MatMul => true,
        Op::Conv(conv) => {
            let per_group =
                [node.ty.shape[1] / conv.groups, planner.graph.ty(node.operands[1]).shape[1]];
            planner.graph.constant(node.operands[1]).is_some()
                && (conv.groups == 1 || per_group.iter().all(|channels| channels.is_multiple_of(4)))
                && of_spread_axes(conv, |axis| axis.spread) <= Conv::MOST_PHASES
                // Along those, the gaps between taps become weights too.
                && of_spread_axes(conv, |axis| axis.dilation) <= Conv::MOST_PHASES
        }
        _ => false,
    };
    suits && planner.is_tuned() && node.ty.dtype.is_float()
}

/// The product of a number of each axis whose inputs are spread out.
fn of_spread_axes(conv: &Conv, number: fn(&ConvAxis) -> usize) -> usize {
    conv.axes.iter().filter(|axis| axis.spread > 1).map(number).fold(1, usize::saturating_mul)
}

pub fn generate(planner: &mut Planner, group: &Group) -> Result<Vec<Kernel>> {
    let node = planner.graph.node(group.roots[0]);
    let problem = Problem::new(planner, node);
    let format = Format::choose(planner, node);
    let core = planner
        .target
        .matrices
        .filter(|_| planner.is_half())
        .map_or(Core::REGISTERS, Core::matrices);
    let statistics = find_statistics(planner, group, &problem);
    let rank = planner.options.tiling_rank;
    let tiling = search::choose(
        &problem,
        core,
        planner.target,
        Needs { statistics: statistics.is_some(), format },
        rank,
    );
    let statistics = statistics.filter(|_| tiling.has_statistics);
    let problem = &tiling.problem;

    let (weights, packing_kernel) = weights::pack(planner, node, &tiling, format)?;

    let label = label(planner, group, &tiling.to_string());
    let reach = reach(group, node, &tiling);
    let mut launch = Launch::new("product", label, tiling.threads, tiling.workgroups(), reach);
    launch.matrices = core.matrices;

    let mut shader = Shader::new(planner);
    shader.reads_pairs_of_quads = core.matrices && problem.inputs.div_ceil(4).is_multiple_of(2);
    let weight_words = match core.item_channels * format.bytes() / 4 {
        _ if !tiling.choice.stages_weights => "vec4<f16>".to_owned(),
        1 => "array<u32, 1>".to_owned(),
        words => format!("vec{words}<u32>"),
    };
    shader.bind_as("weights", weights, &weight_words, false);
    let input_is_half = is_exactly_half(shader.planner, node.operands[0]);
    if core.matrices && !input_is_half {
        shader.require_narrowing();
    }
    declare_hooks(&mut shader, group, problem, statistics.map(|found| found.member));
    let [_, down, across] = tiling.pixel_tiles();
    let parts = down * across * problem.out_phases();
    if let Some(found) = statistics {
        let partials =
            Partials::new(shader.planner, problem.images * problem.outputs.div_ceil(4), parts);
        shader.planner.partials.insert(found.root, partials);
        shader.require(Library::Moments);
        shader.bind_as("partials", partials.slot, "Moments", true);
    }

    let (mut find_tile, mut find_row) = (Body::default(), Body::default());
    let extents = problem.row_extents();
    let sizes = |axis: &problem::Axis| {
        context! {
            source => shader.size(axis.source),
            result => shader.size(axis.result),
            ..minijinja::Value::from_serialize(axis)
        }
    };
    let (batches, items_at_once) = tiling.staging();
    let axes: Vec<_> = problem.axes.iter().map(sizes).collect();
    let mut count = |trips: usize| if trips == 1 { "1u".into() } else { shader.size(trips) };
    let trips = context! {
        batches => count(batches),
        slices => count(tiling.slices),
        drains => count(tiling.choice.rows / tiling.drained_rows),
    };
    let context = context! {
        axes, trips, input_is_half, items_at_once, weight_words,
        weight_bytes => format.bytes(),
        lowest_weight => shader.float(format.lowest()),
        drained => if core.matrices { "drained" } else { "staged" },
        inputs => problem.inputs,
        outputs => problem.outputs,
        in_quads => problem.in_quads(),
        out_quads => problem.out_quads(),
        team_rows => tiling.team_rows(),
        staged_items => tiling.staged_items(),
        tile => shader.unflatten(&mut find_tile, "group", &tiling.grid()),
        find_tile => find_tile.text,
        row => shader.unflatten(&mut find_row, "row", &extents),
        find_row => find_row.text,
        row_count => shader.size(extents.iter().product()),
        tiles_across => shader.size(across),
        parts => shader.size(parts),
        ..minijinja::Value::from_serialize(&tiling)
    };
    Ok(packing_kernel.into_iter().chain([shader.finish(launch, context)?]).collect())
}

/// Whether `value` only moves elements that are stored in f16, so that narrowing cannot overflow.
fn is_exactly_half(planner: &Planner, value: Value) -> bool {
    if let Some(storage) = planner.stored.get(&value) {
        return matches!(storage.layout, Layout::Quads { half: true, .. });
    }
    let node = planner.graph.node(value);
    match &node.op {
        Op::Constant(fill) if node.ty.len() == 1 => fill.to_vec::<f32>() == [0.0],
        Op::View(_)
        | Op::Reshape
        | Op::Pad { .. }
        | Op::Concat { .. }
        | Op::Reduce { kind: Reduction::Max, .. } => {
            node.operands.iter().all(|&operand| is_exactly_half(planner, operand))
        }
        _ => false,
    }
}

/// A member whose mean and variance over each channel of each image a later kernel needs.
#[derive(Clone, Copy)]
struct Statistics {
    member: Value,
    /// The first root of that kernel.
    root: Value,
}

fn find_statistics(planner: &Planner, group: &Group, problem: &Problem) -> Option<Statistics> {
    let graph = planner.graph;
    if graph.node(group.roots[0]).op == Op::MatMul || problem.groups > 1 || problem.outputs == 1 {
        return None;
    }
    let wanted =
        Op::Reduce { kind: Reduction::Variance, axes: (2..2 + problem.axes.len()).collect() };
    group.members.iter().find_map(|&member| {
        let mut variances = planner.variances.get(&member)?.iter();
        let &(_, root) = variances.find(|&&(variance, _)| graph.node(variance).op == wanted)?;
        Some(Statistics { member, root })
    })
}

/// Declares `read_input` and `write_output`, which take a quad of `(image, part, channel, positions..)`.
fn declare_hooks(shader: &mut Shader, group: &Group, problem: &Problem, observed: Option<Value>) {
    let node = shader.planner.graph.node(group.roots[0]);
    let (shape, is_conv) = (&node.ty.shape, node.op != Op::MatMul);
    let lane = if is_conv { CHANNELS } else { shape.len() - 1 };
    let positions: Vec<String> = (0..problem.axes.len()).map(|axis| format!("p{axis}")).collect();
    let parameters =
        format!("image: u32, part: u32, channel: u32, {}: u32", positions.join(": u32, "));
    let coordinates = |shader: &mut Shader, body: &mut Body, channels: usize| {
        if is_conv {
            return [
                &[
                    "image".into(),
                    if problem.groups == 1 {
                        "channel".into()
                    } else {
                        format!("part * {channels}u + channel")
                    },
                ],
                &positions[..],
            ]
            .concat();
        }
        let batch = shader.unflatten(body, "image + part", &shape[..shape.len() - 2]);
        [batch, vec!["p0".into(), "channel".into()]].concat()
    };

    let mut body = Body::default();
    let at = coordinates(shader, &mut body, problem.inputs);
    let quad =
        shader.load(&mut body, node.operands[0], Some(lane), &at).expression(DType::F32, true);
    let quad = shader.zero_spare_lanes(&quad, "channel", problem.inputs);
    shader.declare(&format!(
        "fn read_input({parameters}) -> vec4<f32> {{\n{}return {quad};\n}}",
        body.text
    ));

    let mut body = Body::default();
    let at = arguments(shape, &coordinates(shader, &mut body, problem.outputs));
    let lane = Some(lane).filter(|&lane| shape[lane] > 1);
    shader.declare_store(group, lane, observed);
    let sum = if lane.is_some() { "sum" } else { "sum.x" };
    let (result, give) = if observed.is_some() { (" -> vec4<f32>", "return ") } else { ("", "") };
    shader.declare(&format!(
        "fn write_output({parameters}, sum: vec4<f32>, live: bool){result} {{\n{}{give}store({at}{sum}, live);\n}}",
        body.text
    ));
}

fn reach(group: &Group, node: &Node, tiling: &Tiling) -> Reach {
    let (of_members, tiling, shape) = (group.reach(), tiling.clone(), node.ty.shape.clone());
    let is_conv = node.op != Op::MatMul;
    Box::new(move |groups: Range<usize>| {
        let tiles = region::around(&tiling.grid(), groups.start, groups.end - 1);
        let scaled = |(first, last): (usize, usize), by: usize| (first * by, (last + 1) * by - 1);
        let mut rows: Region = if tiling.choice.flat {
            let (first, last) = scaled(tiles[1], tiling.down.outputs * tiling.across.outputs);
            region::around(&tiling.problem.row_extents(), first, last)
        } else {
            vec![
                tiles[0],
                scaled(tiles[1], tiling.down.outputs),
                scaled(tiles[2], tiling.across.outputs),
            ]
        };
        for (span, axis) in rows[1..].iter_mut().zip(&tiling.problem.axes) {
            let real = |position: usize| position.saturating_sub(axis.shift).min(axis.result - 1);
            let (first, last) = scaled(*span, axis.out_block);
            *span = (real(first), real(last));
        }
        let mut region = region::whole(&shape);
        if is_conv {
            region[0] = rows[0];
            region[2..].copy_from_slice(&rows[1..]);
        } else {
            let batch = shape.len() - 2;
            let (first, last) = (rows[0].0 + tiles[3].0, rows[0].1 + tiles[3].1);
            region[..batch].copy_from_slice(&region::around(&shape[..batch], first, last));
            region[batch] = rows[1];
        }
        of_members(region)
    })
}
