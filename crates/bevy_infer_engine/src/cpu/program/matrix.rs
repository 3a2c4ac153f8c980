//! Matrix products of `f32`. Each element is one chain of multiply-adds in the order of `k`, so its
//! bits do not depend on the tile that it falls in.

use std::{collections::HashMap, sync::Arc};

use fearless_simd::{Level, dispatch};

use super::{
    chain::Chain,
    conv::positions,
    memory::{Kernel, LANES, Lanes, kernel},
    tiles::Block,
};
use crate::{Graph, Tensor, Value, cpu::walk::Layout};

/// Sums are made, and handed to the chain, about this many at a time, so that they stay in cache.
const BLOCK_LEN: usize = 4096;
/// The height of every tile divides it.
const BLOCK_ROWS: usize = 72;
/// More weights than this do not stay in the cache, so a block is taller and fetches them less often.
const CACHED_WEIGHTS: usize = 1 << 16;

/// Constant right-hand matrices, by their tensor and number of groups, as [`pack`] lays them out.
pub(super) type PackedWeights = HashMap<(Tensor, usize), Arc<[Lanes]>>;

/// Where the rows of the left-hand matrix lie in the first operand: each is in `pieces`, which are
/// that far from its start.
pub(super) struct Left {
    pub starts: Vec<u32>,
    pub pieces: Vec<u32>,
    pub piece_len: usize,
}

pub(super) enum Right {
    /// Each group has its share of the columns, and reads the stretch after the group before.
    Constant { panels: Arc<[Lanes]>, groups: usize },
    /// Each column reads the element after that of the column before.
    Depthwise(Vec<Lanes>),
    /// Where the second operand has a matrix for each equal share of the rows.
    Computed(Vec<u32>),
}

pub(super) struct Product {
    pub left: Left,
    pub right: Right,
    pub columns: usize,
}

pub(super) fn matmul(
    graph: &Graph,
    value: Value,
    chain: Chain,
    cache: &mut PackedWeights,
) -> Kernel {
    let node = graph.node(value);
    let [a, b] = [0, 1].map(|i| &graph.ty(node.operands[i]).shape[..]);
    let rank = node.ty.rank();
    let (k, n) = (b[rank - 2], b[rank - 1]);
    let starts = |of: &[usize], axes: usize| {
        let steps = Layout::dense(of).steps.into_iter().map(|step| step as usize);
        positions(&node.ty.shape[..axes], steps.take(axes))
    };
    let right = match graph.constant(node.operands[1]).filter(|b| b.ty().len() == k * n) {
        Some(b) => {
            let values: &[f32] = bytemuck::cast_slice(b.bytes());
            let pack = || packed(k, n, |row, column| values[row * n + column]).into();
            // No convolution has 0 groups, so none shares the entry.
            let panels = cache.entry((b.clone(), 0)).or_insert_with(pack).clone();
            Right::Constant { panels, groups: 1 }
        }
        None => Right::Computed(starts(b, rank - 2)),
    };
    let left = Left { starts: starts(a, rank - 1), pieces: vec![0], piece_len: k };
    Product { left, right, columns: n }.kernel(chain)
}

impl Product {
    /// A kernel whose first two operands are those of the product, and whose result is that of
    /// `chain` on the sums.
    pub fn kernel(self, chain: Chain) -> Kernel {
        let Self { left, right, columns } = self;
        let (level, k) = (Level::new(), left.pieces.len() * left.piece_len);
        let least = if k * columns > CACHED_WEIGHTS { 4 * BLOCK_ROWS } else { BLOCK_ROWS };
        let height = (BLOCK_LEN / columns).max(least).next_multiple_of(BLOCK_ROWS);
        let share = match &right {
            Right::Computed(matrices) => left.starts.len() / matrices.len(),
            _ => left.starts.len(),
        };
        kernel(move |operands, result, [sums, spare, registers]| {
            let result: &mut [f32] = bytemuck::cast_slice_mut(result);
            let sums = sums.room(height.min(share) * columns + LANES);
            let (mut run, mut done) = (chain.start(operands, registers), 0);
            for (matrix, starts) in left.starts.chunks(share).enumerate() {
                let (panels, groups): (&[Lanes], _) = match &right {
                    Right::Constant { panels, groups } => (panels, *groups),
                    Right::Depthwise(panels) => (panels, 1),
                    Right::Computed(matrices) => {
                        let values = &operands.raw::<f32>(1)[matrices[matrix] as usize..];
                        let panels = spare.room(columns.div_ceil(LANES) * k);
                        pack(k, columns, |row, column| values[row * columns + column], panels);
                        (panels, 1)
                    }
                };
                for starts in starts.chunks(height) {
                    for (group, panels) in panels.chunks(panels.len() / groups).enumerate() {
                        let block = Block {
                            data: &operands.padded(0)[group * left.piece_len..],
                            starts,
                            pieces: &left.pieces,
                            piece_len: left.piece_len,
                            panels,
                            columns: columns / groups,
                            stride: columns,
                            is_depthwise: matches!(right, Right::Depthwise(_)),
                        };
                        let sums = &mut sums[group * block.columns..];
                        dispatch!(level, simd => block.multiply(simd, sums));
                    }
                    let len = starts.len() * columns;
                    run.apply(done, &sums[..len], &mut result[done..][..len]);
                    done += len;
                }
            }
        })
    }
}

pub(super) fn packed(k: usize, n: usize, element: impl Fn(usize, usize) -> f32) -> Vec<Lanes> {
    let mut panels = vec![Lanes::default(); n.div_ceil(LANES) * k];
    pack(k, n, element, &mut panels);
    panels
}

/// Lays a `k` by `n` matrix out as panels, each a vector wide and `k` long.
fn pack(k: usize, n: usize, element: impl Fn(usize, usize) -> f32, panels: &mut [Lanes]) {
    for (first, panel) in (0..n).step_by(LANES).zip(panels.chunks_mut(k)) {
        for (row, lanes) in panel.iter_mut().enumerate() {
            *lanes = Lanes::default();
            lanes.0.iter_mut().zip(first..n).for_each(|(x, column)| *x = element(row, column));
        }
    }
}
