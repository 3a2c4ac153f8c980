//! Builder methods that add, remove and reorder axes.

use super::{Builder, DType, TensorType, Value, builder::check_axis};
use crate::{Result, error::ensure};

impl Builder {
    /// The extent of one axis.
    pub fn extent(&self, x: Value, axis: usize) -> Result<usize> {
        let ty = self.ty(x);
        check_axis(axis, &ty)?;
        Ok(ty.shape[axis])
    }

    /// All elements along one axis.
    pub fn flatten(&self, x: Value) -> Result<Value> {
        self.reshape(x, &[self.ty(x).len()])
    }

    /// Inserts an axis of extent 1, which becomes `axis`.
    pub fn unsqueeze(&self, x: Value, axis: usize) -> Result<Value> {
        let mut shape = self.shape(x);
        ensure!(axis <= shape.len(), "{shape:?} has no place for an axis {axis}");
        shape.insert(axis, 1);
        self.reshape(x, &shape)
    }

    /// Removes axes of extent 1.
    pub fn squeeze(&self, x: Value, axes: &[usize]) -> Result<Value> {
        let shape = self.shape(x);
        let all_single = axes.iter().all(|&axis| shape.get(axis) == Some(&1));
        ensure!(all_single, "axes {axes:?} of {shape:?} are not all of extent 1");
        let kept = (0..shape.len()).filter(|axis| !axes.contains(axis));
        self.reshape(x, &kept.map(|axis| shape[axis]).collect::<Vec<_>>())
    }

    /// The slice at one position of `axis`, without that axis.
    pub fn index(&self, x: Value, axis: usize, position: usize) -> Result<Value> {
        self.squeeze(self.slice(x, axis, position, 1, 1)?, &[axis])
    }

    /// Joins tensors of one shape along a new `axis`.
    pub fn stack(&self, parts: &[Value], axis: usize) -> Result<Value> {
        let parts: Result<Vec<_>> = parts.iter().map(|&part| self.unsqueeze(part, axis)).collect();
        self.concat(&parts?, axis)
    }

    /// Moves one axis, and keeps the others in order.
    pub fn move_axis(&self, x: Value, from: usize, to: usize) -> Result<Value> {
        let ty = self.ty(x);
        check_axis(from.max(to), &ty)?;
        let mut order: Vec<usize> = (0..ty.rank()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.transpose(x, &order)
    }

    /// Reshapes to `split`, transposes by `order` and reshapes to `shape`.
    pub fn rearrange(
        &self,
        x: Value,
        split: &[usize],
        order: &[usize],
        shape: &[usize],
    ) -> Result<Value> {
        self.reshape(self.transpose(self.reshape(x, split)?, order)?, shape)
    }

    /// Lays the elements of `x` along `axis` of `rank` axes, as a bias lies along the channels.
    pub fn along(&self, x: Value, axis: usize, rank: usize) -> Result<Value> {
        self.reshape(x, &line(self.ty(x).len(), axis, rank)?)
    }

    /// The numbers `0..len` along `axis` of `rank` axes.
    pub fn count_along(&self, dtype: DType, len: usize, axis: usize, rank: usize) -> Result<Value> {
        self.iota(&TensorType::new(dtype, line(len, axis, rank)?), axis)
    }

    /// Each element's own row-major position, as `i32`.
    pub fn positions(&self, shape: &[usize]) -> Result<Value> {
        let ty = TensorType::new(DType::I32, shape);
        ty.check_size()?;
        self.reshape(self.count_along(DType::I32, ty.len(), 0, 1)?, shape)
    }
}

fn line(len: usize, axis: usize, rank: usize) -> Result<Vec<usize>> {
    ensure!(axis < rank, "a tensor of rank {rank} has no axis {axis}");
    Ok((0..rank).map(|i| if i == axis { len } else { 1 }).collect())
}
