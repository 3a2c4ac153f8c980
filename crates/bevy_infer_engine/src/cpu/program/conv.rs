//! Convolutions of `f32`, whose windows are unfolded straight into the panels of a product.

use fearless_simd::Level;

use super::{
    kernels::MOST_TABULATED,
    matrix::{Epilogue, multiply},
    memory::{Kernel, LANES, Lanes, kernel},
};
use crate::{
    Graph, Value,
    cpu::{number::Product, product::tap_positions},
    graph::Conv,
};

/// The outputs of a plane that are computed at a time.
const BLOCK: usize = 4 * LANES;

/// Gives none if the table of what each tap reads would be too large.
pub(super) fn conv(graph: &Graph, value: Value, conv: &Conv) -> Option<Kernel> {
    let node = graph.node(value);
    let [data, weights] = [0, 1].map(|i| &graph.ty(node.operands[i]).shape);
    let planes = [&data[2..], &weights[2..], &node.ty.shape[2..]];
    let [input_len, taps, output_len] = planes.map(|shape| shape.iter().product::<usize>());
    if taps.saturating_mul(output_len) > MOST_TABULATED {
        return None;
    }
    let table = |first| tap_positions(conv, planes, first..output_len.min(first + LANES));
    let tables: Vec<_> = (0..output_len).step_by(LANES).map(table).collect();
    let (groups, channels) = (conv.groups, weights[1]);
    let (m, k) = (weights[0] / groups, channels * taps);
    let level = Level::new();

    Some(kernel(move |operands, result, [spare, ..]| {
        let (panels, result) = (spare.room(BLOCK / LANES * k), bytemuck::cast_slice_mut(result));
        // One part for each group of each batch item.
        for (part, planes) in operands.raw(0).chunks(channels * input_len).enumerate() {
            let weights = &operands.raw(1)[part % groups * m * k..];
            for (first, tables) in (0..).step_by(BLOCK).zip(tables.chunks(BLOCK / LANES)) {
                for (table, panel) in tables.iter().zip(panels.chunks_mut(k)) {
                    for (plane, rows) in planes.chunks(input_len).zip(panel.chunks_mut(taps)) {
                        unfold(plane, table, rows);
                    }
                }
                let n = BLOCK.min(output_len - first);
                let product = Product { m, k, n, c_stride: output_len };
                let target = &mut result[part * m * output_len + first..];
                multiply(level, product, weights, panels, &Epilogue::default(), target);
            }
        }
    }))
}

/// Fills a row for each tap. A position outside the plane is padding.
fn unfold(plane: &[f32], table: &[u32], rows: &mut [Lanes]) {
    for (reads, row) in table.chunks(table.len() / rows.len()).zip(rows) {
        for (element, &at) in row.0.iter_mut().zip(reads) {
            *element = plane.get(at as usize).copied().unwrap_or_default();
        }
    }
}
