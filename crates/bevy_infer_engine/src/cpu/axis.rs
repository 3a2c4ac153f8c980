//! Primitives that work along axes: reductions, scans, sorting and scattering.

use std::cmp::Ordering;

use super::{
    movement::index_offsets,
    number::{Number, narrow, widen},
    walk::{Layout, Row, for_each_row, list_rows},
};
use crate::{
    Result, Tensor, TensorType,
    graph::{Binary, Element, Reduction, strides},
};

/// The elements that are reduced to one result: `rows`, counted from `origin`.
struct Group<'a, T> {
    data: &'a [T],
    rows: &'a [Row],
    origin: usize,
}

impl<T: Number> Group<'_, T> {
    fn fold<A>(&self, mut total: A, f: impl Fn(A, T) -> A) -> A {
        for row in self.rows {
            for i in 0..row.len {
                total = f(total, self.data[self.origin.wrapping_add(row.at(i))]);
            }
        }
        total
    }

    fn accumulate(&self, op: Binary, start: T::Wide) -> T::Wide {
        self.fold(start, |total, x| T::Wide::binary(op, total, x.cast()))
    }

    fn mean(&self, f: impl Fn(f64) -> f64) -> f64 {
        let count = self.rows.len() * self.rows[0].len;
        self.fold(0.0, |total, x| total + f(x.cast())) / count as f64
    }

    fn position_of_first(&self, wanted: Ordering) -> i64 {
        let start = (self.data[self.origin], 0, 0);
        let step = |(best, best_at, at): (T, i64, i64), x: T| match x.partial_cmp(&best) {
            Some(order) if order == wanted => (x, at, at + 1),
            _ => (best, best_at, at + 1),
        };
        self.fold(start, step).1
    }

    fn reduce(&self, kind: Reduction) -> T::Wide {
        match kind {
            Reduction::Sum => self.accumulate(Binary::Add, 0u8.cast()),
            Reduction::Product => self.accumulate(Binary::Mul, 1u8.cast()),
            Reduction::Min => self.accumulate(Binary::Min, self.data[self.origin].cast()),
            Reduction::Max => self.accumulate(Binary::Max, self.data[self.origin].cast()),
            Reduction::Mean => self.mean(|x| x).cast(),
            Reduction::Variance => {
                let mean = self.mean(|x| x);
                self.mean(|x| (x - mean) * (x - mean)).cast()
            }
            Reduction::SumExp => {
                let peak: f64 = self.reduce(Reduction::Max).cast();
                self.fold(0.0, |total, x| total + libm::exp(x.cast::<f64>() - peak)).cast()
            }
            Reduction::ArgMin => self.position_of_first(Ordering::Less).cast(),
            Reduction::ArgMax => self.position_of_first(Ordering::Greater).cast(),
        }
    }
}

/// Where the elements of each result of a reduction lie.
pub(super) struct Groups {
    pub rows: Vec<Row>,
    pub origins: Vec<Row>,
}

impl Groups {
    pub fn new(layout: &Layout, axes: &[usize], ty: &TensorType) -> Self {
        let mut group_shape = vec![1; ty.rank()];
        axes.iter().for_each(|&axis| group_shape[axis] = layout.shape[axis]);
        let rows = list_rows(&group_shape, [&Layout { start: 0, ..layout.clone() }]);
        Self {
            rows: rows.into_flattened(),
            origins: list_rows(&ty.shape, [layout]).into_flattened(),
        }
    }

    pub fn reduce<T: Number>(&self, kind: Reduction, data: &[T], result: &mut [T::Wide]) {
        for (origins, result) in self.origins.iter().zip(result.chunks_mut(self.origins[0].len)) {
            for (i, result) in result.iter_mut().enumerate() {
                *result = Group { data, rows: &self.rows, origin: origins.at(i) }.reduce(kind);
            }
        }
    }
}

/// Reduces `x` as it is seen through `layout`.
pub(super) fn reduce<T: Number>(
    kind: Reduction,
    x: &Tensor,
    layout: &Layout,
    axes: &[usize],
    ty: &TensorType,
) -> Result<Tensor> {
    let mut result = vec![T::Wide::default(); ty.len()];
    Groups::new(layout, axes, ty).reduce(kind, &widen::<T>(x), &mut result);
    narrow(result, ty)
}

/// Every line of elements along `axis`.
pub(super) fn lanes(shape: &[usize], axis: usize) -> impl Iterator<Item = Row> {
    let (len, stride) = (shape[axis], strides(shape)[axis]);
    (0..shape.iter().product::<usize>() / len).map(move |lane| {
        let start = lane / stride * stride * len + lane % stride;
        Row { start, step: stride as isize, len }
    })
}

pub(super) fn scan_lane<T: Number>(data: &mut [T], lane: Row, combine: Binary) {
    for i in 1..lane.len {
        data[lane.at(i)] = T::binary(combine, data[lane.at(i - 1)], data[lane.at(i)]);
    }
}

pub(super) fn scan<T: Number>(x: &Tensor, axis: usize, combine: Binary) -> Result<Tensor> {
    let mut data = x.to_vec::<T::Wide>();
    lanes(x.shape(), axis).for_each(|lane| scan_lane(&mut data, lane, combine));
    narrow(data, x.ty())
}

pub(super) fn arg_sort<T: Number>(x: &Tensor, axis: usize, descending: bool) -> Result<Tensor> {
    let data = widen::<T>(x);
    let mut result = vec![0i64; data.len()];
    for lane in lanes(x.shape(), axis) {
        let mut order: Vec<usize> = (0..lane.len).collect();
        order.sort_by(|&i, &j| {
            let (a, b) = (data[lane.at(i)], data[lane.at(j)]);
            let order = a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()));
            if descending { order.reverse() } else { order }
        });
        order.iter().enumerate().for_each(|(i, &from)| result[lane.at(i)] = from as i64);
    }
    Tensor::new(x.shape(), result)
}

pub(super) fn scatter<T: Number>(
    xs: &[Tensor],
    axis: usize,
    combine: Option<Binary>,
    ty: &TensorType,
) -> Result<Tensor> {
    let (mut result, updates) = (xs[0].to_vec::<T>(), widen::<T>(&xs[2]));
    let offsets = index_offsets(&xs[1], &ty.shape, axis);
    let [data, indices, source] = [0, 1, 2].map(|i| Layout::dense(xs[i].shape()));
    let layouts = [&data.without(axis), &indices, &source];
    for_each_row(xs[2].shape(), layouts, &mut |[target, index, update]| {
        for i in 0..target.len {
            let (old, new) =
                (&mut result[target.at(i) + offsets[index.at(i)]], updates[update.at(i)]);
            *old = combine.map_or(new, |op| T::binary(op, *old, new));
        }
    });
    narrow(result, ty)
}
