//! Matrix products of `f32`. Each element is one chain of multiply-adds in the order of `k`, so its
//! bits do not depend on the tile that it falls in.

use std::{collections::HashMap, ops::Range, sync::Arc};

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

use super::{
    memory::{Kernel, LANES, Lanes, kernel},
    vector::Activation,
};
use crate::{
    Graph, Tensor, Value,
    cpu::{
        number::Product,
        walk::{Layout, list_rows},
    },
};

/// Constant right-hand matrices, as [`pack`] lays them out.
#[derive(Default)]
pub(super) struct PackedWeights(HashMap<Tensor, Arc<[Lanes]>>);

/// What is done to a product's sums before they leave the kernel.
#[derive(Default)]
pub(super) struct Epilogue {
    /// One for each panel, or none.
    bias: Vec<Lanes>,
    activation: Option<Activation>,
}

impl Epilogue {
    pub fn new(bias: Option<&Tensor>, activation: Option<Activation>) -> Self {
        let bias = bias.map_or(Vec::new(), |bias| packed(bias, 1, bias.ty().len()));
        Self { bias, activation }
    }
}

pub(super) fn matmul(
    graph: &Graph,
    value: Value,
    epilogue: Epilogue,
    weights: &mut PackedWeights,
) -> Kernel {
    let node = graph.node(value);
    let [a, b] = [0, 1].map(|i| &graph.ty(node.operands[i]).shape[..]);
    let batch_rank = node.ty.rank() - 2;
    let (m, k, n) = (a[batch_rank], b[batch_rank], b[batch_rank + 1]);
    let level = Level::new();

    if let Some(b) = graph.constant(node.operands[1]).filter(|b| b.ty().len() == k * n) {
        let b = weights.0.entry(b.clone()).or_insert_with(|| packed(b, k, n).into()).clone();
        let product = Product { m: node.ty.len() / n, k, n, c_stride: n };
        return kernel(move |operands, result, _| {
            let c = bytemuck::cast_slice_mut(result);
            multiply(level, product, operands.raw(0), &b, &epilogue, c);
        });
    }
    let product = Product { m, k, n, c_stride: n };
    let layouts = [a, b, &node.ty.shape].map(Layout::dense);
    let matrices = list_rows(&node.ty.shape[..batch_rank], layouts.each_ref());
    kernel(move |operands, result, [spare, ..]| {
        let (panels, result) =
            (spare.room(n.div_ceil(LANES) * k), bytemuck::cast_slice_mut(result));
        for [a, b, c] in &matrices {
            for i in 0..a.len {
                pack(&operands.raw(1)[b.at(i)..], k, n, panels);
                let (a, c) = (&operands.raw(0)[a.at(i)..], &mut result[c.at(i)..][..m * n]);
                multiply(level, product, a, panels, &epilogue, c);
            }
        }
    })
}

fn packed(matrix: &Tensor, k: usize, n: usize) -> Vec<Lanes> {
    let mut panels = vec![Lanes::default(); n.div_ceil(LANES) * k];
    pack(bytemuck::cast_slice(matrix.bytes()), k, n, &mut panels);
    panels
}

/// Lays a `k` by `n` matrix out as panels, each a vector wide and `k` long.
fn pack(matrix: &[f32], k: usize, n: usize, panels: &mut [Lanes]) {
    for (i, row) in matrix.chunks(n).take(k).enumerate() {
        for (panel, columns) in row.chunks(LANES).enumerate() {
            panels[panel * k + i] = Lanes::default();
            panels[panel * k + i].0[..columns.len()].copy_from_slice(columns);
        }
    }
}

/// `c = a × b`, where `b` is packed. An activation applies to all of `c`.
pub(super) fn multiply(
    level: Level,
    product: Product,
    a: &[f32],
    b: &[Lanes],
    epilogue: &Epilogue,
    c: &mut [f32],
) {
    let matrices = Matrices { product, a, b, bias: &epilogue.bias };
    dispatch!(level, simd => matrices.multiply(simd, c));
    if let Some(activation) = epilogue.activation {
        activation.apply(level, c);
    }
}

#[derive(Clone, Copy)]
struct Matrices<'a> {
    product: Product,
    a: &'a [f32],
    b: &'a [Lanes],
    bias: &'a [Lanes],
}

impl Matrices<'_> {
    /// Takes the largest tiles whose sums stay in registers.
    #[inline(always)]
    fn multiply<S: Simd>(self, simd: S, c: &mut [f32]) {
        let (m, panels) = (self.product.m, self.product.n.div_ceil(LANES));
        let (tall, wide) = (m - m % 4, panels - panels % 4);
        if S::f32s::LEN == LANES {
            self.tiles::<S, 4, 4>(simd, 0..tall, 0..wide, c);
            self.tiles::<S, 4, 1>(simd, 0..tall, wide..panels, c);
        } else {
            self.tiles::<S, 4, 1>(simd, 0..tall, 0..panels, c);
        }
        self.tiles::<S, 1, 4>(simd, tall..m, 0..wide, c);
        self.tiles::<S, 1, 1>(simd, tall..m, wide..panels, c);
    }

    #[inline(always)]
    fn tiles<S: Simd, const ROWS: usize, const PANELS: usize>(
        self,
        simd: S,
        rows: Range<usize>,
        panels: Range<usize>,
        c: &mut [f32],
    ) {
        let Product { k, n, c_stride, .. } = self.product;
        for panel in panels.step_by(PANELS) {
            let b = &self.b[panel * k..][..PANELS * k];
            for row in rows.clone().step_by(ROWS) {
                let sums = tile::<S, ROWS, PANELS>(simd, k, &self.a[row * k..][..ROWS * k], b);
                for (row, sums) in (row..).zip(sums) {
                    for (panel, mut sum) in (panel..).zip(sums) {
                        if let Some(bias) = self.bias.get(panel) {
                            sum += f32x16::load_array_ref(simd, &bias.0);
                        }
                        let c = &mut c[row * c_stride..][panel * LANES..n];
                        match c.first_chunk_mut() {
                            Some(whole) => sum.store_array(whole),
                            None => c.copy_from_slice(&sum.to_array()[..c.len()]),
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn tile<S: Simd, const ROWS: usize, const PANELS: usize>(
    simd: S,
    k: usize,
    a: &[f32],
    b: &[Lanes],
) -> [[f32x16<S>; PANELS]; ROWS] {
    let (mut rows, mut panels) = ([&a[..k]; ROWS], [&b[..k]; PANELS]);
    for row in 0..ROWS {
        rows[row] = &a[row * k..][..k];
    }
    for panel in 0..PANELS {
        panels[panel] = &b[panel * k..][..k];
    }
    let mut sums = [[f32x16::splat(simd, 0.0); PANELS]; ROWS];
    for i in 0..k {
        for row in 0..ROWS {
            let x = f32x16::splat(simd, rows[row][i]);
            for panel in 0..PANELS {
                let weights = f32x16::load_array(simd, panels[panel][i].0);
                sums[row][panel] = x.mul_add(weights, sums[row][panel]);
            }
        }
    }
    sums
}
