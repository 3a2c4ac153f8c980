//! Estimates a tiling's time from counts of its work, at costs fitted to `bench --tilings` on an
//! NVIDIA H200.

use super::tiling::Tiling;

const PROCESSORS: usize = 132;
/// What the workgroups on one processor share. Under Vulkan it is no more than one may use,
/// whatever the hardware has, which makes it the scarcest resource of these kernels.
const SHARED_BYTES: usize = 48 << 10;
const REGISTERS: usize = 64 << 10;

/// Clock cycles for each unit of work.
struct Costs {
    // Of a processor, which is then busy for all its workgroups.
    product: f64,
    data_load: f64,
    tight_data_load: f64,
    weight_load: f64,
    direct_weight_load: f64,
    staged_weight: f64,
    staged_item: f64,
    read: f64,
    flat_item: f64,
    drained_quad: f64,
    // Of waiting, which other workgroups can use.
    start: f64,
    batch: f64,
    prefetched_slice: f64,
    turn: f64,
    direct_turn: f64,
    drain: f64,
    own_quad: f64,
    /// How much slower a subgroup gets through its share of the work than a full processor would.
    alone: f64,
}

const MATRICES: Costs = Costs {
    product: 2.6,
    data_load: 3.2,
    tight_data_load: 6.0,
    weight_load: 2.5,
    direct_weight_load: 9.0,
    staged_weight: 0.5,
    staged_item: 0.5,
    read: 0.4,
    flat_item: 0.07,
    drained_quad: 0.8,
    start: 1500.0,
    batch: 400.0,
    prefetched_slice: 200.0,
    turn: 300.0,
    direct_turn: 400.0,
    drain: 100.0,
    own_quad: 90.0,
    alone: 3.6,
};
const REGISTER_BLOCKS: Costs = Costs {
    product: 1.58,
    data_load: 1.16,
    tight_data_load: 2.0,
    weight_load: 2.33,
    direct_weight_load: 0.0,
    staged_weight: 0.42,
    staged_item: 0.34,
    read: 0.13,
    flat_item: 0.1,
    drained_quad: 0.55,
    start: 800.0,
    batch: 514.0,
    prefetched_slice: 300.0,
    turn: 116.0,
    direct_turn: 0.0,
    drain: 500.0,
    own_quad: 225.0,
    alone: 4.1,
};

/// Clock cycles, or nothing for a tiling whose threads would run out of registers.
pub fn cycles(tiling: &Tiling) -> Option<f64> {
    let Tiling { core, choice, threads, slices, down, .. } = *tiling;
    let costs = if core.matrices { &MATRICES } else { &REGISTER_BLOCKS };
    let n = |count: usize| count as f64;
    let items = tiling.staged_items().div_ceil(threads);
    let copies = (tiling.weight_rows * tiling.weight_row_items).div_ceil(threads);
    let turns = slices * tiling.turns;
    let reads = tiling.problem.reads;

    let sums = choice.rows * choice.blocks * if core.matrices || choice.winograd { 8 } else { 4 };
    let weights = if choice.stages_weights { copies * 4 } else { down.taps * choice.blocks * 8 };
    let operands = if core.matrices { 0 } else { choice.rows * 4 };
    let registers = 60 + sums + weights + operands + if choice.prefetch { items * 5 } else { 0 };
    if registers > 240 || (choice.prefetch && items * reads.max(2) > 24) {
        return None;
    }

    let pairs = n(slices * choice.steps * tiling.across.taps * threads / core.team_threads);
    let data_load = if choice.is_tight { costs.tight_data_load } else { costs.data_load };
    let weight_load =
        if choice.stages_weights { costs.weight_load } else { costs.direct_weight_load };
    let item =
        costs.staged_item + costs.read * n(reads) + if choice.flat { costs.flat_item } else { 0.0 };
    let drained = down.outputs * core.width * tiling.quads * choice.depth_teams;
    let transforms = if choice.winograd { n(choice.rows) / 2.0 } else { 0.0 };
    let busy = pairs * (n(choice.products(down.taps)) + transforms) * costs.product
        + pairs * n(tiling.weights_down * choice.blocks) * weight_load
        + pairs * n((choice.rows - 1) * down.stride + down.taps) * data_load
        + n(turns * copies * threads * usize::from(choice.stages_weights)) * costs.staged_weight
        + n(slices * items * threads) * item
        + n(drained) * costs.drained_quad;
    let slice =
        if choice.prefetch { costs.prefetched_slice } else { n(tiling.staging().0) * costs.batch };
    let alone = costs.start
        + n(slices) * slice
        + n(turns) * if choice.stages_weights { costs.turn } else { costs.direct_turn }
        + n(choice.rows / tiling.drained_rows) * costs.drain
        + n(drained / choice.depth_teams) / n(threads) * costs.own_quad
        + busy * 32.0 / n(threads) * costs.alone;

    let resident =
        (REGISTERS / (registers * threads)).min(SHARED_BYTES / tiling.shared_bytes()).clamp(1, 16);
    let each = n(tiling.workgroups().div_ceil(PROCESSORS));
    Some((each * busy).hypot((each / n(resident)).max(1.0) * alone))
}
