//! Primitives that only move elements. Each lists the rows to copy, whatever their type.

use super::{
    number::widen,
    walk::{Layout, Row, for_each_position, for_each_row},
};
use crate::{
    DType, Result, Tensor, TensorType,
    graph::{Coordinate, Element, PadMode, strides, with_element},
};

/// Appends a row of the source of the given index to the result.
type Append<'a> = &'a mut dyn FnMut(usize, Row);

fn assemble(sources: &[Tensor], ty: &TensorType, list: &dyn Fn(Append)) -> Result<Tensor> {
    fn typed<T: Element>(
        from: &[Tensor],
        ty: &TensorType,
        list: &dyn Fn(Append),
    ) -> Result<Tensor> {
        let sources: Vec<_> = from.iter().map(widen::<T>).collect();
        let mut result = Vec::with_capacity(ty.len());
        list(&mut |source, row| {
            let source = &*sources[source];
            match row {
                Row { start, len: 1, .. } => result.push(source[start]),
                Row { start, len, step: 1 } => result.extend_from_slice(&source[start..][..len]),
                _ => result.extend((0..row.len).map(|i| source[row.at(i)])),
            }
        });
        Tensor::new(&*ty.shape, result)
    }
    with_element!(ty.dtype, T => typed::<T>(sources, ty, list))
}

pub(super) fn iota(axis: usize, ty: &TensorType) -> Result<Tensor> {
    let extent = ty.shape[axis];
    let counts = Tensor::new([extent], (0..extent as u32).collect())?.cast(ty.dtype);
    view(&[counts], &[Coordinate::along(axis)], ty)
}

pub(super) fn select(xs: &[Tensor], ty: &TensorType) -> Result<Tensor> {
    let conditions = xs[0].bytes();
    let layouts = [0, 1, 2].map(|i| Layout::dense(xs[i].shape()));
    assemble(&xs[1..], ty, &|append| {
        for_each_row(&ty.shape, layouts.each_ref(), &mut |[condition, choices @ ..]| {
            for i in 0..condition.len {
                let choice = usize::from(conditions[condition.at(i)] == 0);
                append(choice, Row::dense(choices[choice].at(i), 1));
            }
        });
    })
}

pub(super) fn view(xs: &[Tensor], coordinates: &[Coordinate], ty: &TensorType) -> Result<Tensor> {
    if let Some(layout) = Layout::of_view(xs[0].shape(), &ty.shape, coordinates) {
        return assemble(xs, ty, &|append| {
            for_each_row(&ty.shape, [&layout], &mut |[row]| append(0, row));
        });
    }
    let strides = strides(xs[0].shape());
    let (outer, len) = split_rows(&ty.shape);
    assemble(xs, ty, &|append| {
        let mut offsets = vec![0; len];
        for_each_position(outer, &mut |position| {
            offsets.fill(0);
            for (coordinate, stride) in coordinates.iter().zip(&strides) {
                let mut sums = Row { start: coordinate.start, step: 0, len };
                for &(axis, step) in &coordinate.steps {
                    match position.get(axis) {
                        Some(&at) => sums.start = Row { step, ..sums }.at(at),
                        None => sums.step += step,
                    }
                }
                let offset = |i| sums.at(i) / coordinate.divisor * stride;
                let first = offset(0);
                for (i, total) in offsets.iter_mut().enumerate() {
                    *total += if sums.step == 0 { first } else { offset(i) };
                }
            }
            offsets.iter().for_each(|&offset| append(0, Row::dense(offset, 1)));
        });
    })
}

/// All axes but the last, and the extent of the last.
fn split_rows(shape: &[usize]) -> (&[usize], usize) {
    shape.split_last().map_or((&[], 1), |(&len, outer)| (outer, len))
}

pub(super) fn pad(
    xs: &[Tensor],
    before: &[usize],
    mode: PadMode,
    ty: &TensorType,
) -> Result<Tensor> {
    let shape = xs[0].shape();
    let strides = strides(shape);
    let (outer, len) = split_rows(&ty.shape);
    let last = outer.len();
    let source = |axis: usize, at: usize| {
        padded_source(at as i64 - before[axis] as i64, shape[axis] as i64, mode)
    };
    let fill = |len| Row { start: 0, step: 0, len };
    assemble(xs, ty, &|append| {
        for_each_position(outer, &mut |position| {
            let offset = |axis| Some(source(axis, position[axis])? * strides[axis]);
            let Some(start) = (0..last).map(offset).sum::<Option<usize>>() else {
                return append(1, fill(len));
            };
            let margin = |append: Append, at| match source(last, at) {
                Some(at) => append(0, Row::dense(start + at, 1)),
                None => append(1, fill(1)),
            };
            (0..before[last]).for_each(|at| margin(append, at));
            append(0, Row::dense(start, shape[last]));
            (before[last] + shape[last]..len).for_each(|at| margin(append, at));
        });
    })
}

/// The position within `0..extent` that padding shows at `at`; none where it is filled.
fn padded_source(at: i64, extent: i64, mode: PadMode) -> Option<usize> {
    let source = match mode {
        PadMode::Fill => (0..extent).contains(&at).then_some(at)?,
        PadMode::Edge => at.clamp(0, extent - 1),
        PadMode::Wrap => at.rem_euclid(extent),
        PadMode::Reflect => {
            let period = (2 * extent - 2).max(1);
            at.rem_euclid(period).min((-at).rem_euclid(period))
        }
        PadMode::Symmetric => at.rem_euclid(2 * extent).min((-1 - at).rem_euclid(2 * extent)),
    };
    Some(source as usize)
}

pub(super) fn concat(parts: &[Tensor], axis: usize, ty: &TensorType) -> Result<Tensor> {
    let blocks: usize = ty.shape[..axis].iter().product();
    let lens: Vec<usize> = parts.iter().map(|part| part.ty().len() / blocks).collect();
    assemble(parts, ty, &|append| {
        for block in 0..blocks {
            for (part, &len) in lens.iter().enumerate() {
                append(part, Row::dense(block * len, len));
            }
        }
    })
}

/// What each index adds to a position in `data`, once it is wrapped and clamped to `axis`.
pub(super) fn index_offsets(indices: &Tensor, data: &[usize], axis: usize) -> Vec<usize> {
    let (extent, stride) = (data[axis] as i64, strides(data)[axis]);
    let resolve = |index: i64| match index {
        ..0 if indices.dtype() == DType::U64 => extent - 1,
        ..0 => (index + extent).max(0),
        _ => index.min(extent - 1),
    };
    widen::<i64>(indices).iter().map(|&index| resolve(index) as usize * stride).collect()
}

pub(super) fn gather(xs: &[Tensor], axis: usize, ty: &TensorType) -> Result<Tensor> {
    let offsets = index_offsets(&xs[1], xs[0].shape(), axis);
    let layouts = [Layout::dense(xs[0].shape()).without(axis), Layout::dense(xs[1].shape())];
    assemble(&xs[..1], ty, &|append| {
        for_each_row(&ty.shape, layouts.each_ref(), &mut |[data, index]| {
            if index.step == 0 {
                return append(0, Row { start: data.start + offsets[index.start], ..data });
            }
            (0..data.len).for_each(|i| append(0, Row::dense(data.at(i) + offsets[index.at(i)], 1)));
        });
    })
}
