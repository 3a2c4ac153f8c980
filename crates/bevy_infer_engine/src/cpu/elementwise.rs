//! Functions of one element, and of two.

use super::{
    number::{Number, narrow, widen},
    walk::{Layout, Row, for_each_row},
};
use crate::{
    DType, Result, Tensor, TensorType,
    graph::{Binary, Unary},
};

pub(super) fn unary<T: Number>(op: Unary, x: &Tensor, ty: &TensorType) -> Result<Tensor> {
    if x.dtype() == DType::Bool {
        return narrow(widen::<bool>(x).iter().map(|&x| !x).collect(), ty);
    }
    narrow(widen::<T>(x).iter().map(|&x| T::unary(op, x)).collect(), ty)
}

pub(super) fn binary<T: Number>(op: Binary, xs: &[Tensor], ty: &TensorType) -> Result<Tensor> {
    let data = [widen::<T>(&xs[0]), widen::<T>(&xs[1])];
    let data = [&*data[0], &*data[1]];
    let layouts = [Layout::dense(xs[0].shape()), Layout::dense(xs[1].shape())];
    let mut result = Vec::with_capacity(ty.len());
    for_each_row(&ty.shape, layouts.each_ref(), &mut |rows| match op {
        // The commonest functions get loops of their own, with no choice inside.
        Binary::Add => extend(&mut result, data, rows, |a, b| T::binary(Binary::Add, a, b)),
        Binary::Mul => extend(&mut result, data, rows, |a, b| T::binary(Binary::Mul, a, b)),
        _ => extend(&mut result, data, rows, |a, b| T::binary(op, a, b)),
    });
    narrow(result, ty)
}

fn extend<T: Copy>(result: &mut Vec<T>, data: [&[T]; 2], [a, b]: [Row; 2], f: impl Fn(T, T) -> T) {
    result.extend((0..a.len).map(|i| f(data[0][a.at(i)], data[1][b.at(i)])));
}
