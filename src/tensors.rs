//! What game code usually wants of a tensor.

use crate::{InferError, Tensor, error::Result};
use bevy::math::{Quat, Vec2, Vec3, Vec4};
use bevy_infer_engine::Error;

/// A row of `f32`s: a glam vector, or a type of your own that holds nothing else.
pub trait Vector: bytemuck::Pod {}
impl Vector for Vec2 {}
impl Vector for Vec3 {}
impl Vector for Vec4 {}
impl Vector for Quat {}

/// Conversions and readings of a [`Tensor`]. Each works on its rows: the runs along its last axis.
/// In rankings a NaN is below every number.
///
/// ```
/// # use bevy::math::Vec2;
/// # use bevy_infer::{Tensor, TensorExt};
/// let scores = Tensor::new([2, 3], vec![0.0_f32, 7.0, f32::NAN, 2.0, 2.0, -1.0])?;
/// assert_eq!(scores.argmax(), [1, 0]);
/// assert_eq!(scores.top_k(2), [[(1, 7.0), (0, 0.0)], [(0, 2.0), (1, 2.0)]]);
///
/// let points = Tensor::from_vectors(&[Vec2::new(1000.0, 1000.0)])?;
/// assert_eq!(points.softmax().to_vectors::<Vec2>()?, [Vec2::splat(0.5)]);
/// assert!(scores.to_vectors::<Vec2>().is_err());
/// # Ok::<(), bevy_infer::InferError>(())
/// ```
pub trait TensorExt: Sized {
    /// An `f32` tensor with a row for each vector.
    ///
    /// # Errors
    /// If there are more elements than a tensor may have.
    fn from_vectors<V: Vector>(vectors: &[V]) -> Result<Self>;

    /// A vector for each row.
    ///
    /// # Errors
    /// If the rows have another length than the vectors.
    fn to_vectors<V: Vector>(&self) -> Result<Vec<V>>;

    /// For each row that is not empty, the position of its first largest element.
    fn argmax(&self) -> Vec<usize>;

    /// For each row that is not empty, the positions and values of its `k` largest elements,
    /// largest first.
    fn top_k(&self, k: usize) -> Vec<Vec<(usize, f32)>>;

    /// An `f32` tensor in which each row of scores has become probabilities.
    #[must_use]
    fn softmax(&self) -> Self;
}

impl TensorExt for Tensor {
    fn from_vectors<V: Vector>(vectors: &[V]) -> Result<Self> {
        let shape = [vectors.len(), size_of::<V>() / size_of::<f32>()];
        Ok(Self::new(shape, bytemuck::pod_collect_to_vec::<V, f32>(vectors))?)
    }

    fn to_vectors<V: Vector>(&self) -> Result<Vec<V>> {
        let length = size_of::<V>() / size_of::<f32>();
        if self.shape().last() != Some(&length) {
            let why = format!("the rows of {} are no vectors of {length}", self.ty());
            return Err(InferError::Engine(Error::Input(why)));
        }
        Ok(bytemuck::pod_collect_to_vec(&self.to_vec::<f32>()))
    }

    fn argmax(&self) -> Vec<usize> {
        self.top_k(1).into_iter().flatten().map(|(position, _)| position).collect()
    }

    fn top_k(&self, k: usize) -> Vec<Vec<(usize, f32)>> {
        // Ranked in f64, which tells apart large integers that f32 does not.
        let best = |row: &[f64]| {
            let mut order: Vec<_> = (0..row.len()).collect();
            let rank = |&position: &usize| Some(row[position]).filter(|value| !value.is_nan());
            order.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).expect("neither is NaN"));
            order.into_iter().take(k).map(|position| (position, row[position] as f32)).collect()
        };
        self.to_vec::<f64>().chunks(row_length(self)).map(best).collect()
    }

    fn softmax(&self) -> Self {
        let mut values = self.to_vec::<f32>();
        for row in values.chunks_mut(row_length(self)) {
            let largest = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            row.iter_mut().for_each(|value| *value = (*value - largest).exp());
            let sum: f32 = row.iter().sum();
            row.iter_mut().for_each(|value| *value /= sum);
        }
        Self::new(self.shape(), values).expect("the shape is the same")
    }
}

fn row_length(tensor: &Tensor) -> usize {
    tensor.shape().last().map_or(1, |&length| length.max(1))
}
