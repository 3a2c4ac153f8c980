//! Ranks the tilings of a problem by an estimate of their time.

use super::{
    problem::Problem,
    tiling::{Choice, Core, ITEM_BYTES, Tiling},
};
use crate::gpu::target::Target;

/// The tiling `rank` places behind the best, counting round.
pub fn choose(
    problem: &Problem,
    core: Core,
    target: &Target,
    has_statistics: bool,
    rank: usize,
) -> Tiling {
    let most_bytes = target.limits.max_compute_workgroup_storage_size as usize;
    let mut ranked = Vec::new();
    for form in problem.forms(core.block) {
        for choice in choices(&form, core) {
            let tiling = Tiling::new(&form, core, choice, has_statistics);
            // A thread gathers statistics of one quad only, within one image.
            let suits_statistics =
                tiling.threads.is_multiple_of(tiling.quads) && (!choice.flat || form.images == 1);
            if tiling.shared_items * ITEM_BYTES <= most_bytes
                && (suits_statistics || !has_statistics)
            {
                ranked.push((estimate(&tiling), tiling));
            }
        }
    }
    ranked.retain(|(time, _)| time.is_finite());
    if ranked.is_empty() && has_statistics {
        return choose(problem, core, target, false, rank);
    }
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    ranked.swap_remove(rank % ranked.len()).1
}

fn choices(problem: &Problem, core: Core) -> Vec<Choice> {
    let out_blocks = (problem.out_quads() * 4).div_ceil(core.block);
    let modes: &[bool] = if problem.axes.len() == 2 { &[false, true] } else { &[true] };
    let team_counts = [64, 128, 256].map(|threads| threads / core.team_threads);
    let powers = |most: usize| (0..=most.max(1).ilog2()).map(|power| 1usize << power);
    let mut choices = Vec::new();
    for &flat in modes {
        let depth_quads = problem.in_quads() * if flat { problem.taps() } else { 1 };
        let in_blocks = (depth_quads * 4).div_ceil(core.block);
        for teams in powers(16).filter(|teams| team_counts.contains(teams) || *teams == 1) {
            for depth_teams in powers(teams.min(in_blocks)) {
                for block_teams in powers((teams / depth_teams).min(out_blocks.next_power_of_two()))
                {
                    let row_teams = teams / depth_teams / block_teams;
                    for blocks in 1..=out_blocks.div_ceil(block_teams).min(4) {
                        for steps in [1, 2, 3, 4, 8] {
                            if steps > in_blocks.div_ceil(depth_teams) {
                                continue;
                            }
                            let is_sliced = steps * depth_teams < in_blocks;
                            for (rows, prefetch) in
                                powers(8).flat_map(|rows| [(rows, false), (rows, true)])
                            {
                                if is_sliced || !prefetch {
                                    choices.push(Choice {
                                        flat,
                                        rows,
                                        blocks,
                                        row_teams,
                                        block_teams,
                                        depth_teams,
                                        steps,
                                        prefetch,
                                    });
                                }
                            }
                        }
                    }
                }
            }
        }
    }
    choices
}

/// Clock cycles on a large desktop GPU, or infinity for a tiling that would not fit its registers.
fn estimate(tiling: &Tiling) -> f64 {
    const PROCESSORS: f64 = 132.0;
    let Tiling { core, choice, .. } = tiling;
    let n = |count: usize| count as f64;
    let teams = tiling.threads / core.team_threads;
    let steps = n(tiling.slices * choice.steps * tiling.across.taps);
    let products = steps * n(tiling.down.taps * choice.rows * choice.blocks * teams);
    let data_loads = steps * n(((choice.rows - 1) * tiling.down.stride + tiling.down.taps) * teams);
    let weight_loads = steps * n(tiling.down.taps * choice.blocks * teams);
    let thread_items = tiling.staged_items().div_ceil(tiling.threads);
    let staged = n(tiling.slices * thread_items * tiling.threads);
    let drained = n(tiling.down.outputs * core.width * tiling.quads);

    let held = if choice.prefetch { thread_items * 4 } else { 0 };
    let (sum_registers, weight_registers) = if core.matrices { (8, 4) } else { (4, 5) };
    let registers = 40
        + held
        + choice.blocks * (choice.rows * sum_registers + tiling.down.taps * weight_registers);
    if registers > 250 || thread_items > 24 || tiling.down.taps * choice.rows * choice.blocks > 96 {
        return f64::INFINITY;
    }
    let by_memory = 200_000 / (tiling.shared_items * ITEM_BYTES + 1024);
    let resident = n((65_536 / (registers * tiling.threads)).min(by_memory).clamp(1, 16));

    let arithmetic = match core.matrices {
        true => products * 3.0 + data_loads * 2.5 + weight_loads * 5.0,
        false => products * 2.0 + data_loads * 1.2 + weight_loads * 2.5,
    };
    let staging = staged * n(core.item_channels) * if choice.flat { 0.09 } else { 0.07 };
    let busy =
        arithmetic + staging + drained * (0.3 + 0.15 * n(choice.depth_teams)) + n(tiling.threads);
    let slice_wait = if choice.prefetch { 350.0 } else { 700.0 };
    let waiting = 1000.0
        + n(tiling.slices) * slice_wait
        + steps * 120.0
        + n(choice.rows / tiling.drained_rows) * 300.0;

    let each = (n(tiling.workgroups()) / PROCESSORS).ceil();
    let waves = (each / resident).max(1.0);
    let warps = resident.min(each) * n(tiling.threads) / 32.0;
    (each * busy * (4.0 / warps).max(1.0)).hypot(waves * (waiting + busy))
}
