//! Lists the tilings of a problem that fit the device, and ranks them by their estimated time.

use super::{
    estimate::cycles,
    problem::Problem,
    tiling::{Choice, Core, Patch, Tiling},
    weights::Format,
};
use crate::gpu::target::Target;

/// What a kernel must do besides the arithmetic.
#[derive(Clone, Copy)]
pub struct Needs {
    pub statistics: bool,
    pub format: Format,
}

/// The tiling `rank` places behind the best, counting round.
pub fn choose(problem: &Problem, core: Core, target: &Target, needs: Needs, rank: usize) -> Tiling {
    let most_bytes = target.limits.max_compute_workgroup_storage_size as usize;
    let forms = problem.forms(core.block);
    let mut ranked = Vec::new();
    for (form, typical) in forms.iter().map(|form| (form, form.of_typical_size())) {
        let may_fit = |choice: &Choice| Patch::least_bytes(form, core, choice) <= most_bytes;
        for choice in choices(form, core, needs).into_iter().filter(may_fit) {
            let tiling = Tiling::new(&typical, core, choice, needs.statistics);
            // A thread gathers statistics of one quad only, within one image.
            let suits_statistics =
                tiling.threads.is_multiple_of(tiling.quads) && (!choice.flat || form.images == 1);
            if tiling.shared_bytes() <= most_bytes && (suits_statistics || !needs.statistics) {
                ranked.extend(cycles(&tiling).map(|cycles| (cycles, form, choice)));
            }
        }
    }
    if ranked.is_empty() && needs.statistics {
        return choose(problem, core, target, Needs { statistics: false, ..needs }, rank);
    }
    let rank = rank % ranked.len();
    let (_, &mut (_, form, choice), _) =
        ranked.select_nth_unstable_by(rank, |a, b| a.0.total_cmp(&b.0));
    Tiling::new(form, core, choice, needs.statistics)
}

fn choices(problem: &Problem, core: Core, needs: Needs) -> Vec<Choice> {
    let out_blocks = (problem.out_quads() * 4).div_ceil(core.block);
    let in_blocks = |choice: &Choice| {
        (problem.in_quads() * 4 * if choice.flat { problem.taps() } else { 1 }).div_ceil(core.block)
    };
    let powers_up_to = |most: usize| (0..=most.max(1).ilog2()).map(|power| 1usize << power);
    let either = |allowed: bool| [false, true].into_iter().take(1 + usize::from(allowed));

    let mut all = vec![Choice::default()];
    vary(&mut all, |_| either(problem.axes.len() == 2), |c, is_patch| c.flat = !is_patch);
    // All teams start out along the rows, and the next two steps move some elsewhere.
    vary(
        &mut all,
        |_| [64, 128, 256],
        |c, threads| c.row_teams = (threads / core.team_threads).max(1),
    );
    vary(
        &mut all,
        |c| powers_up_to(c.row_teams.min(in_blocks(c))),
        |c, teams| (c.depth_teams, c.row_teams) = (teams, c.row_teams / teams),
    );
    vary(
        &mut all,
        |c| powers_up_to(c.row_teams.min(out_blocks.next_power_of_two())),
        |c, teams| (c.block_teams, c.row_teams) = (teams, c.row_teams / teams),
    );
    vary(
        &mut all,
        |c| 1..=out_blocks.div_ceil(c.block_teams).min(4),
        |c, blocks| c.blocks = blocks,
    );
    vary(&mut all, |_| powers_up_to(if core.matrices { 8 } else { 16 }), |c, rows| c.rows = rows);
    vary(&mut all, |c| 1..=in_blocks(c).div_ceil(c.depth_teams).min(4), |c, steps| c.steps = steps);
    vary(
        &mut all,
        |c| either(c.steps * c.depth_teams < in_blocks(c)),
        |c, prefetch| c.prefetch = prefetch,
    );
    // Other weights are converted on their way in.
    let can_be_direct = core.matrices && needs.format == Format::Half;
    vary(&mut all, |_| either(can_be_direct), |c, direct| c.stages_weights = !direct);
    let down = &problem.axes[0];
    let suits_winograd = !core.matrices
        && (down.taps, down.stride, down.dilation) == (3, 1, 1)
        && !matches!(needs.format, Format::Bytes { .. });
    vary(&mut all, |c| either(suits_winograd && !c.flat && c.rows > 1), |c, on| c.winograd = on);
    // With two items a pixel, padding costs half as much again, and conflicts are only two-way.
    vary(
        &mut all,
        |c| either(c.steps * c.depth_teams * core.block == 2 * core.item_channels),
        |c, tight| c.is_tight = tight,
    );
    all
}

/// Replaces each choice by one for each of its `options`.
fn vary<Options: IntoIterator>(
    choices: &mut Vec<Choice>,
    options: impl Fn(&Choice) -> Options,
    set: impl Fn(&mut Choice, Options::Item),
) {
    for choice in std::mem::take(choices) {
        for option in options(&choice) {
            choices.push(choice);
            set(choices.last_mut().expect("one was just pushed"), option);
        }
    }
}
