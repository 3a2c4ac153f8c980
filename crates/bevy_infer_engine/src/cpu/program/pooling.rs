//! Reductions of `f32`, several vectors of results at a time. Each lane does the evaluator's
//! arithmetic in the evaluator's order.

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

use super::{
    memory::{Kernel, LANES, kernel, produce},
    vector::{larger, smaller},
};
use crate::{
    DType,
    cpu::{MOST_TABULATED, axis::Groups, walk::Row},
    graph::Reduction,
};

/// Enough independent vectors to hide the latency of a comparison.
const EXTREMES_AT_ONCE: usize = 4;

/// A vector of results: where the first goes, and the origins of their elements.
type Vector = (usize, Row);

pub(super) fn fits(kind: Reduction, dtype: DType, groups: &Groups) -> bool {
    let is_exact = match kind {
        Reduction::Min | Reduction::Max => matches!(dtype, DType::F32 | DType::U8 | DType::I8),
        Reduction::Sum | Reduction::Mean | Reduction::Variance => dtype == DType::F32,
        _ => false,
    };
    let is_small = groups.rows.len() * groups.rows[0].len <= MOST_TABULATED;
    is_exact && is_small && groups.origins[0].len >= LANES / 4
}

pub(super) fn reduce(kind: Reduction, dtype: DType, groups: &Groups) -> Kernel {
    let (level, len) = (Level::new(), groups.origins[0].len);
    let offsets: Vec<_> =
        groups.rows.iter().flat_map(|row| (0..row.len).map(|i| row.at(i))).collect();
    // The last vector of a row overlaps the one before.
    let mut vectors: Vec<Vector> = Vec::new();
    for (index, row) in groups.origins.iter().enumerate() {
        for first in (0..len).step_by(LANES).map(|first| first.min(len.saturating_sub(LANES))) {
            let origins = Row { start: row.at(first), len: len.min(LANES), ..*row };
            vectors.push((index * len + first, origins));
        }
    }
    let is_extreme = matches!(kind, Reduction::Min | Reduction::Max);
    if is_extreme {
        vectors.resize(vectors.len().next_multiple_of(EXTREMES_AT_ONCE), vectors[0]);
    }
    kernel(move |operands, result, [first, spare, _]| {
        let data = operands.widened::<f32>(0, first);
        produce(result, dtype, spare, |result: &mut [f32]| match is_extreme {
            true => dispatch!(level, simd => for vectors in vectors.as_chunks().0 {
                extremes(simd, kind, &offsets, vectors, data, result);
            }),
            false => dispatch!(level, simd => for &vector in &vectors {
                store(moment(simd, kind, &offsets, vector.1, data), vector, result);
            }),
        });
    })
}

#[inline(always)]
fn extremes<S: Simd>(
    simd: S,
    kind: Reduction,
    offsets: &[usize],
    vectors: &[Vector; EXTREMES_AT_ONCE],
    data: &[f32],
    result: &mut [f32],
) {
    let mut best = [f32x16::splat(simd, 0.0); EXTREMES_AT_ONCE];
    for v in 0..EXTREMES_AT_ONCE {
        best[v] = load(simd, data, vectors[v].1, offsets[0]);
    }
    for &offset in &offsets[1..] {
        for v in 0..EXTREMES_AT_ONCE {
            let x = load(simd, data, vectors[v].1, offset);
            best[v] = if kind == Reduction::Min { smaller(best[v], x) } else { larger(best[v], x) };
        }
    }
    for v in 0..EXTREMES_AT_ONCE {
        store(best[v].to_array(), vectors[v], result);
    }
}

#[inline(always)]
fn moment<S: Simd>(
    simd: S,
    kind: Reduction,
    offsets: &[usize],
    origins: Row,
    data: &[f32],
) -> [f32; LANES] {
    let count = if kind == Reduction::Sum { 1.0 } else { offsets.len() as f64 };
    let mut sums = [0.0; LANES];
    for &offset in offsets {
        add(&mut sums, load(simd, data, origins, offset), None);
    }
    if kind == Reduction::Variance {
        let means = std::mem::take(&mut sums).map(|sum| sum / count);
        for &offset in offsets {
            add(&mut sums, load(simd, data, origins, offset), Some(&means));
        }
    }
    sums.map(|sum| (sum / count) as f32)
}

/// The elements that are `offset` from `origins`. Lanes beyond those hold anything.
#[inline(always)]
fn load<S: Simd>(simd: S, data: &[f32], origins: Row, offset: usize) -> f32x16<S> {
    #[cold]
    fn gather(data: &[f32], row: Row) -> [f32; LANES] {
        std::array::from_fn(|lane| data[row.at(lane.min(row.len - 1))])
    }
    let start = origins.start.wrapping_add(offset);
    match data.get(start..start.wrapping_add(LANES)) {
        Some(lanes) if origins.step == 1 => f32x16::from_slice(simd, lanes),
        _ => f32x16::load_array(simd, gather(data, Row { start, ..origins })),
    }
}

#[inline(always)]
fn store(lanes: [f32; LANES], (first, origins): Vector, result: &mut [f32]) {
    match origins.len {
        LANES => result[first..][..LANES].copy_from_slice(&lanes),
        len => result[first..][..len].copy_from_slice(&lanes[..len]),
    }
}

/// Adds `x`, or its squared distance from `means`.
#[inline(always)]
fn add<S: Simd>(sums: &mut [f64; LANES], x: f32x16<S>, means: Option<&[f64; LANES]>) {
    let x = x.to_array();
    for lane in 0..LANES {
        let x = f64::from(x[lane]);
        sums[lane] += means.map_or(x, |means| (x - means[lane]) * (x - means[lane]));
    }
}
