//! The inner loops of products: tiles of sums that stay in registers.

#![expect(clippy::needless_range_loop, reason = "these loops are unrolled over several arrays")]

use std::sync::atomic::{Ordering, compiler_fence};

use fearless_simd::{f32x16, prelude::*};

use super::memory::{LANES, Lanes};

/// Some rows of a [`Product`](super::matrix::Product), for one of its groups.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    /// It goes on for a vector after its last element.
    pub data: &'a [f32],
    pub starts: &'a [u32],
    pub pieces: &'a [u32],
    pub piece_len: usize,
    pub panels: &'a [Lanes],
    pub columns: usize,
    /// From one row of sums to the next.
    pub stride: usize,
    pub is_depthwise: bool,
}

type Tile<S, const ROWS: usize, const PANELS: usize> = [[f32x16<S>; PANELS]; ROWS];

impl Block<'_> {
    /// `sums` has a vector to spare. Where rows follow one another, the last panel is stored whole
    /// and spills into the next row, so it comes first and rows come in order.
    #[inline(always)]
    pub fn multiply<S: Simd>(self, simd: S, sums: &mut [f32]) {
        let has_wide_registers = S::f32s::LEN == LANES;
        let is_wide = !self.is_depthwise && (has_wide_registers || self.starts.len() < 4);
        let mut end = self.columns.div_ceil(LANES);
        while end > 0 {
            let count = match is_wide {
                true if has_wide_registers => end.div_ceil(end.div_ceil(4)),
                true if end >= 4 => 4,
                _ => 1,
            };
            end -= count;
            match count {
                4 => self.strip::<S, 4, 4>(simd, end, sums),
                3 if has_wide_registers => self.strip::<S, 6, 3>(simd, end, sums),
                2 if has_wide_registers => self.strip::<S, 8, 2>(simd, end, sums),
                _ if has_wide_registers => self.strip::<S, 8, 1>(simd, end, sums),
                _ => self.strip::<S, 6, 1>(simd, end, sums),
            }
        }
    }

    /// A function of its own, so that nothing else competes for registers.
    #[inline(never)]
    fn strip<S: Simd, const ROWS: usize, const PANELS: usize>(
        self,
        simd: S,
        panel: usize,
        sums: &mut [f32],
    ) {
        simd.vectorize(
            #[inline(always)]
            || {
                let mut row = self.tiles::<S, ROWS, PANELS>(simd, 0, panel, sums);
                if ROWS > 4 {
                    row = self.tiles::<S, 4, PANELS>(simd, row, panel, sums);
                }
                self.tiles::<S, 1, PANELS>(simd, row, panel, sums);
            },
        );
    }

    /// Does as many tiles as fit from `row` on, and gives the row after them.
    #[inline(always)]
    fn tiles<S: Simd, const ROWS: usize, const PANELS: usize>(
        self,
        simd: S,
        mut row: usize,
        panel: usize,
        sums: &mut [f32],
    ) -> usize {
        while let Some(starts) = self.starts[row..].first_chunk::<ROWS>() {
            let tile: Tile<S, ROWS, PANELS> = match PANELS == 1 && self.is_depthwise {
                true => self.depthwise_tile(simd, starts, panel),
                false => self.tile(simd, starts, panel),
            };
            let first = panel * LANES;
            let is_whole = self.stride == self.columns || first + PANELS * LANES <= self.columns;
            for r in 0..ROWS {
                let sums = &mut sums[(row + r) * self.stride + first..];
                if is_whole {
                    let vectors = &mut sums.as_chunks_mut().0[..PANELS];
                    for p in 0..PANELS {
                        tile[r][p].store_array(&mut vectors[p]);
                    }
                } else {
                    let mut vectors = [[0.0; LANES]; PANELS];
                    for p in 0..PANELS {
                        tile[r][p].store_array(&mut vectors[p]);
                    }
                    let len = self.columns - first;
                    sums[..len].copy_from_slice(&vectors.as_flattened()[..len]);
                }
            }
            row += ROWS;
        }
        row
    }

    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        self,
        simd: S,
        starts: &[u32; ROWS],
        panel: usize,
    ) -> Tile<S, ROWS, PANELS> {
        let (len, k) = (self.piece_len, self.piece_len * self.pieces.len());
        let mut tile = [[f32x16::splat(simd, 0.0); PANELS]; ROWS];
        for (index, &piece) in self.pieces.iter().enumerate() {
            let (mut rows, mut panels) = ([&self.data[..len]; ROWS], [&self.panels[..len]; PANELS]);
            for r in 0..ROWS {
                rows[r] = &self.data[starts[r] as usize + piece as usize..][..len];
            }
            for p in 0..PANELS {
                panels[p] = &self.panels[(panel + p) * k + index * len..][..len];
            }
            for i in 0..len {
                let mut weights = [f32x16::splat(simd, 0.0); PANELS];
                for p in 0..PANELS {
                    weights[p] = f32x16::load_array(simd, panels[p][i].0);
                }
                for r in 0..ROWS {
                    let x = f32x16::splat(simd, rows[r][i]);
                    for p in 0..PANELS {
                        tile[r][p] = x.mul_add(weights[p], tile[r][p]);
                    }
                    keep_order();
                }
            }
        }
        tile
    }

    #[inline(always)]
    fn depthwise_tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        self,
        simd: S,
        starts: &[u32; ROWS],
        panel: usize,
    ) -> Tile<S, ROWS, PANELS> {
        let mut tile = [[f32x16::splat(simd, 0.0); PANELS]; ROWS];
        // Windows of one length need one bounds check between them. The last tap is the farthest.
        let len = self.pieces[self.pieces.len() - 1] as usize + LANES;
        let data = &self.data[panel * LANES..];
        let mut windows = [&data[..len]; ROWS];
        for r in 0..ROWS {
            windows[r] = &data[starts[r] as usize..][..len];
        }
        for (&tap, weights) in self.pieces.iter().zip(&self.panels[panel * self.pieces.len()..]) {
            let (tap, weights) = (tap as usize, f32x16::load_array(simd, weights.0));
            for r in 0..ROWS {
                let x = f32x16::from_slice(simd, &windows[r][tap..tap + LANES]);
                tile[r][0] = x.mul_add(weights, tile[r][0]);
                keep_order();
            }
        }
        tile
    }
}

/// Stops the compiler from reading all rows first, which with 16 registers spills the sums and
/// halves the speed.
#[inline(always)]
fn keep_order() {
    compiler_fence(Ordering::SeqCst);
}
