//! How a problem is cut among workgroups and threads.
//!
//! A workgroup makes a patch of pixels, one *team* wide, for a range of output channels. A team
//! is a subgroup that multiplies cooperative matrices, or 16 threads with a column of pixels each.
//! It holds `rows` × `blocks` sums. The input is staged in workgroup memory a slice of channels at
//! a time.

use std::fmt;

use serde::Serialize;

use super::problem::Problem;
use crate::gpu::target::Matrices;

/// Bytes in an item of workgroup memory.
const ITEM_BYTES: usize = 16;
/// The most items of weights in a turn, for each thread, if they are staged and if not.
const STAGED_WEIGHT_ITEMS: usize = 3;
const HELD_WEIGHT_ITEMS: usize = 12;
const READS_AT_ONCE: usize = 12;

/// What does the arithmetic.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Core {
    pub matrices: bool,
    /// Pixels across a team.
    pub width: usize,
    /// Channels, in and out, of a square block of weights.
    pub block: usize,
    pub team_threads: usize,
    /// Channels in an item of workgroup memory.
    pub item_channels: usize,
}

impl Core {
    pub const REGISTERS: Self =
        Self { matrices: false, width: 16, block: 4, team_threads: 16, item_channels: 4 };

    pub fn matrices(Matrices { side, subgroup_size }: Matrices) -> Self {
        Self {
            matrices: true,
            width: side,
            block: side,
            team_threads: subgroup_size,
            item_channels: 8,
        }
    }
}

/// The free choices.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Choice {
    /// Whether pixels form one list and taps are further channels. That wastes no work at the
    /// edges of small images, but reads the input once for each tap.
    pub flat: bool,
    pub rows: usize,
    pub blocks: usize,
    /// Teams side by side along rows, output channels and input channels.
    pub row_teams: usize,
    pub block_teams: usize,
    pub depth_teams: usize,
    /// Blocks of input channels that a team takes from each slice.
    pub steps: usize,
    /// Whether the next slice is read into registers during the arithmetic.
    pub prefetch: bool,
    /// Whether weights pass through workgroup memory. Matrices can also be loaded straight from
    /// their buffer, which saves that memory, though NVIDIA does so two bytes at a time.
    pub stages_weights: bool,
    /// Whether the patch gives up its padding against bank conflicts, to save memory.
    pub is_tight: bool,
    /// Whether two rows under three taps take four products in place of six, by Winograd's F(2, 3).
    pub winograd: bool,
}

impl Choice {
    /// A team's products with a block of weights, for a column of `taps`.
    pub fn products(&self, taps: usize) -> usize {
        self.rows * self.blocks * (taps - usize::from(self.winograd))
    }
}

/// One axis of the staged patch.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Patch {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Outputs, and the inputs that they need.
    pub outputs: usize,
    pub inputs: usize,
}

impl Patch {
    /// Down and across.
    fn axes(problem: &Problem, core: Core, choice: &Choice) -> [Self; 2] {
        [(0, choice.rows * choice.row_teams), (1, core.width)].map(|(index, outputs)| {
            let (taps, stride, dilation) = match problem.axes.get(index).filter(|_| !choice.flat) {
                Some(axis) => (axis.taps, axis.stride, axis.dilation),
                None => (1, 1, 1),
            };
            let inputs =
                stride.saturating_mul(outputs - 1).saturating_add((taps - 1) * dilation + 1);
            Self { taps, stride, dilation, outputs, inputs }
        })
    }

    /// The least memory that a choice's patch takes. Where that is huge, the arithmetic of its
    /// [`Tiling`] would overflow.
    pub fn least_bytes(problem: &Problem, core: Core, choice: &Choice) -> usize {
        let [down, across] = Self::axes(problem, core, choice);
        down.inputs.saturating_mul(across.inputs).saturating_mul(ITEM_BYTES)
    }
}

/// A choice, and all that follows from it.
#[derive(Clone, Debug, Serialize)]
pub struct Tiling {
    #[serde(skip)]
    pub problem: Problem,
    pub core: Core,
    #[serde(flatten)]
    pub choice: Choice,
    /// Whether the kernel gathers the mean and variance of each channel as it stores.
    pub has_statistics: bool,
    pub threads: usize,
    pub down: Patch,
    pub across: Patch,
    /// Blocks of weights for each tap across.
    pub weights_down: usize,
    /// Input quads of one output pixel and tap; when flat, of all taps.
    pub depth_quads: usize,
    pub slices: usize,
    /// Items of one pixel in a slice, and their distance, which is odd to avoid bank conflicts.
    pub slice_items: usize,
    pub pixel_pitch: usize,
    /// Items between rows of the patch.
    pub row_pitch: usize,
    /// A slice takes `turns` turns, each over this many pairs of a block of inputs and a tap across.
    pub pairs_at_once: usize,
    pub turns: usize,
    /// A turn's weights: a row for each output of each depth team, its items, and their distance.
    pub weight_rows: usize,
    pub weight_row_items: usize,
    pub weight_pitch: usize,
    /// Output quads of a workgroup.
    pub quads: usize,
    /// Rows of each team that pass through workgroup memory together on their way out.
    pub drained_rows: usize,
    /// Items of workgroup memory for the patch, and for sums on their way out.
    pub patch_items: usize,
    pub drain_items: usize,
    /// Workgroups along the output channels.
    pub channel_tiles: usize,
}

impl Tiling {
    pub fn new(problem: &Problem, core: Core, choice: Choice, has_statistics: bool) -> Self {
        let [down, across] = Patch::axes(problem, core, &choice);
        let depth_quads = problem.in_quads() * if choice.flat { problem.taps() } else { 1 };
        let slice_channels = choice.steps * choice.depth_teams * core.block;
        let slice_items = slice_channels / core.item_channels;
        let pixel_pitch = if choice.is_tight { slice_items } else { slice_items | 1 };
        let row_pitch = across.inputs.next_multiple_of(across.stride) * pixel_pitch;
        let threads =
            choice.row_teams * choice.block_teams * choice.depth_teams * core.team_threads;
        let quads = choice.blocks * choice.block_teams * core.block / 4;

        let (pairs, weight_rows) = (choice.steps * across.taps, choice.depth_teams * quads * 4);
        let weights_down = down.taps + usize::from(choice.winograd);
        let pair_items = weights_down * core.block / core.item_channels;
        let most_weight_items =
            threads * if choice.stages_weights { STAGED_WEIGHT_ITEMS } else { HELD_WEIGHT_ITEMS };
        let is_short = |&at_once: &usize| {
            let products = at_once * choice.products(down.taps);
            pairs.is_multiple_of(at_once)
                && products <= if core.matrices { 150 } else { 72 }
                && at_once * pair_items * weight_rows <= most_weight_items
        };
        let pairs_at_once = (1..=pairs).rfind(is_short).unwrap_or(1);

        let row_items = choice.row_teams * choice.depth_teams * core.width * (quads | 1);
        let patch_items = down.inputs * row_pitch;
        // Sums can take the place of the patch only where both are f32.
        let room = if core.matrices { 0 } else { patch_items };
        let fits = |&rows: &usize| {
            choice.rows.is_multiple_of(rows)
                && rows * row_items <= room
                && rows * choice.blocks <= 8
        };
        let drained_rows = (1..=choice.rows).rfind(fits).unwrap_or(1);
        Self {
            problem: problem.clone(),
            core,
            choice,
            has_statistics,
            threads,
            down,
            across,
            weights_down,
            depth_quads,
            slices: (depth_quads * 4).div_ceil(slice_channels),
            slice_items,
            pixel_pitch,
            row_pitch,
            pairs_at_once,
            turns: pairs / pairs_at_once,
            weight_rows,
            weight_row_items: pairs_at_once * pair_items,
            weight_pitch: (pairs_at_once * pair_items) | usize::from(choice.stages_weights),
            quads,
            drained_rows,
            patch_items,
            drain_items: (drained_rows * row_items).max(if has_statistics {
                3 * threads
            } else {
                0
            }),
            channel_tiles: problem.out_quads().div_ceil(quads),
        }
    }

    /// Workgroups along the images, down and across. When flat, all are down.
    pub fn pixel_tiles(&self) -> [usize; 3] {
        let extents = self.problem.row_extents();
        if self.choice.flat {
            let rows: usize = extents.iter().product();
            return [1, rows.div_ceil(self.down.outputs * self.across.outputs), 1];
        }
        [
            extents[0],
            extents[1].div_ceil(self.down.outputs),
            extents[2].div_ceil(self.across.outputs),
        ]
    }

    /// Workgroups along the images, down, across, the groups and the output channels.
    pub fn grid(&self) -> [usize; 5] {
        let [images, down, across] = self.pixel_tiles();
        [images, down, across, self.problem.groups, self.channel_tiles]
    }

    pub fn workgroups(&self) -> usize {
        self.grid().iter().product()
    }

    /// The workgroup memory in use. Sums take the place of the patch where both are f32.
    pub fn shared_bytes(&self) -> usize {
        let (patch, drain) = (self.patch_items, self.drain_items);
        let data = if self.core.matrices { patch + drain } else { patch.max(drain) };
        ITEM_BYTES
            * (data
                + self.weight_rows * self.weight_pitch * usize::from(self.choice.stages_weights))
    }

    /// Items that a workgroup stages for each slice.
    pub fn staged_items(&self) -> usize {
        self.down.inputs * self.across.inputs * self.slice_items
    }

    /// A thread stages its items of a slice in `(batches, items in each)`. A batch's reads overlap,
    /// and take registers.
    pub fn staging(&self) -> (usize, usize) {
        let items = self.staged_items().div_ceil(self.threads);
        let at_once = if self.choice.prefetch {
            items
        } else {
            (READS_AT_ONCE / self.problem.reads.max(2)).max(1)
        };
        let batches = items.div_ceil(at_once);
        (batches, items.div_ceil(batches))
    }

    /// The rows of its patch that a team reads.
    pub fn team_rows(&self) -> Vec<usize> {
        let Patch { taps, stride, dilation, .. } = self.down;
        let pairs = (0..self.choice.rows)
            .flat_map(|row| (0..taps).map(move |tap| row * stride + tap * dilation));
        pairs.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Choice { flat, rows, blocks, row_teams, block_teams, depth_teams, steps, .. } =
            self.choice;
        write!(
            f,
            "{} {} {rows}x{blocks} teams {row_teams}x{block_teams}x{depth_teams} slices {}x{steps} blocks {}:{}{}{}{}{}",
            if self.core.matrices { "matrices" } else { "registers" },
            if flat { "flat" } else { "patch" },
            self.slices,
            self.problem.in_phases(),
            self.problem.out_phases(),
            if self.choice.prefetch { " prefetch" } else { "" },
            if self.choice.stages_weights { "" } else { " direct" },
            if self.choice.is_tight { " tight" } else { "" },
            if self.choice.winograd { " winograd" } else { "" },
        )
    }
}
