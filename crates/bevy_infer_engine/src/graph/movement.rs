//! Builder methods that move elements without changing them.

use super::{
    Binary, Builder, Coordinate, Op, Operand, PadMode, TensorType, Value,
    builder::{broadcast_shapes, check_axis},
    math::check_combine,
};
use crate::{Result, error::ensure};

impl Builder {
    /// The same elements in row-major order, under another shape.
    pub fn reshape(&self, x: Value, shape: &[usize]) -> Result<Value> {
        let source = self.node(x);
        let ty = TensorType::new(source.ty.dtype, shape);
        ty.check_size()?;
        ensure!(ty.len() == source.ty.len(), "cannot reshape {} to {shape:?}", source.ty);
        match source.op {
            _ if ty == source.ty => Ok(x),
            Op::Reshape => self.reshape(source.operands[0], shape),
            _ => self.push(Op::Reshape, &[x], ty),
        }
    }

    /// Adds leading axes of extent 1 up to `rank`.
    pub fn with_rank(&self, x: Value, rank: usize) -> Result<Value> {
        let shape = self.shape(x);
        ensure!(shape.len() <= rank, "{shape:?} has more than {rank} axes");
        self.reshape(x, &[vec![1; rank - shape.len()], shape].concat())
    }

    /// A tensor of `shape` that reads `x` at `coordinates`, one for each axis of `x`.
    pub fn view(&self, x: Value, shape: &[usize], coordinates: Vec<Coordinate>) -> Result<Value> {
        let source = self.ty(x);
        let ty = TensorType::new(source.dtype, shape);
        ty.check_size()?;
        ensure!(coordinates.len() == source.rank(), "a view needs a coordinate for each axis");
        if !ty.is_empty() {
            for (coordinate, &extent) in coordinates.iter().zip(&source.shape) {
                check_in_bounds(coordinate, &ty, extent)?;
            }
        }
        let mut axes = coordinates.iter().map(Coordinate::as_axis).enumerate();
        if ty == source && axes.all(|(axis, read)| read == Some(axis) || shape[axis] == 1) {
            return Ok(x);
        }
        self.push(Op::View(coordinates), &[x], ty)
    }

    /// Reorders axes: axis `i` of the result is axis `order[i]` of `x`.
    pub fn transpose(&self, x: Value, order: &[usize]) -> Result<Value> {
        let source = self.shape(x);
        let positions: Vec<Coordinate> = (0..source.len())
            .filter_map(|axis| order.iter().position(|&from| from == axis))
            .map(Coordinate::along)
            .collect();
        ensure!(
            positions.len() == source.len() && order.len() == source.len(),
            "{order:?} is no order of the axes of {source:?}"
        );
        self.view(x, &order.iter().map(|&axis| source[axis]).collect::<Vec<_>>(), positions)
    }

    /// Takes `len` elements along `axis`, from `start` by `step`, which may be negative.
    pub fn slice(
        &self,
        x: Value,
        axis: usize,
        start: usize,
        len: usize,
        step: isize,
    ) -> Result<Value> {
        let mut ty = self.ty(x);
        check_axis(axis, &ty)?;
        ty.shape[axis] = len;
        let mut coordinates: Vec<_> = (0..ty.rank()).map(Coordinate::along).collect();
        coordinates[axis] = Coordinate::strided(axis, start, if len > 1 { step } else { 1 });
        self.view(x, &ty.shape, coordinates)
    }

    /// Reverses `axis`.
    pub fn flip(&self, x: Value, axis: usize) -> Result<Value> {
        let ty = self.ty(x);
        check_axis(axis, &ty)?;
        self.slice(x, axis, ty.shape[axis].saturating_sub(1), ty.shape[axis], -1)
    }

    /// Repeats `x` along new leading axes and axes of extent 1, up to `shape`.
    pub fn broadcast(&self, x: Value, shape: &[usize]) -> Result<Value> {
        let x = self.with_rank(x, shape.len())?;
        let source = self.shape(x);
        ensure!(
            broadcast_shapes(&[&source, shape])? == shape,
            "{source:?} is not within {shape:?}"
        );
        let follow = |axis| match source[axis] == shape[axis] {
            true => Coordinate::along(axis),
            false => Coordinate::fixed(0),
        };
        self.view(x, shape, (0..shape.len()).map(follow).collect())
    }

    /// Repeats each element `factors[axis]` times along each axis: nearest upsampling.
    pub fn repeat(&self, x: Value, factors: &[usize]) -> Result<Value> {
        let source = self.shape(x);
        ensure!(factors.len() == source.len(), "{source:?} cannot be repeated by {factors:?}");
        let shape: Vec<_> =
            source.iter().zip(factors).map(|(n, &by)| n.saturating_mul(by)).collect();
        let divide = |(axis, &divisor)| Coordinate { divisor, ..Coordinate::along(axis) };
        self.view(x, &shape, factors.iter().enumerate().map(divide).collect())
    }

    /// Adds `(before, after)` elements to each axis; [`PadMode::Fill`] adds zeros.
    pub fn pad(&self, x: Value, amounts: &[(usize, usize)], mode: PadMode) -> Result<Value> {
        if mode == PadMode::Fill {
            return self.pad_with(x, amounts, 0.0);
        }
        let ty = self.padded_type(x, amounts)?;
        ensure!(ty.is_empty() || !self.ty(x).is_empty(), "an empty tensor has no edge to repeat");
        self.push_pad(&[x], amounts, mode, ty)
    }

    /// Adds `(before, after)` copies of a single element to each axis.
    pub fn pad_with(
        &self,
        x: Value,
        amounts: &[(usize, usize)],
        fill: impl Into<Operand>,
    ) -> Result<Value> {
        let ty = self.padded_type(x, amounts)?;
        let fill = match fill.into() {
            Operand::Value(value) => value,
            Operand::Number(number) => self.scalar(ty.dtype, number),
        };
        self.check_same_dtype(x, fill)?;
        let fill = self.reshape(fill, &vec![1; ty.rank()])?;
        if self.ty(x).is_empty() {
            return self.broadcast(fill, &ty.shape);
        }
        self.push_pad(&[x, fill], amounts, PadMode::Fill, ty)
    }

    fn padded_type(&self, x: Value, amounts: &[(usize, usize)]) -> Result<TensorType> {
        let mut ty = self.ty(x);
        ensure!(amounts.len() == ty.rank(), "{ty} cannot be padded by {amounts:?}");
        for (extent, &(before, after)) in ty.shape.iter_mut().zip(amounts) {
            *extent = extent.saturating_add(before).saturating_add(after);
        }
        Ok(ty)
    }

    fn push_pad(
        &self,
        operands: &[Value],
        amounts: &[(usize, usize)],
        mode: PadMode,
        ty: TensorType,
    ) -> Result<Value> {
        if ty == self.ty(operands[0]) {
            return Ok(operands[0]);
        }
        let before = amounts.iter().map(|amount| amount.0).collect();
        self.push(Op::Pad { before, mode }, operands, ty)
    }

    /// Joins tensors that differ only along `axis`.
    pub fn concat(&self, parts: &[Value], axis: usize) -> Result<Value> {
        ensure!(!parts.is_empty(), "there is nothing to join");
        let mut ty = self.ty(parts[0]);
        check_axis(axis, &ty)?;
        ty.shape[axis] = 0;
        for &part in parts {
            let own = self.ty(part);
            self.check_same_dtype(parts[0], part)?;
            ensure!(same_except(&own, &ty, axis), "{own} cannot join {}", self.ty(parts[0]));
            ty.shape[axis] = ty.shape[axis].saturating_add(own.shape[axis]);
        }
        let filled: Vec<_> = parts.iter().copied().filter(|&p| !self.ty(p).is_empty()).collect();
        match filled[..] {
            [only] => Ok(only),
            _ => self.push(Op::Concat { axis }, &filled, ty),
        }
    }

    /// Reads `data` along `axis` at `indices` of the same rank; see [`Op::Gather`].
    pub fn gather(&self, data: Value, indices: Value, axis: usize) -> Result<Value> {
        let (mut ty, index_ty) = (self.ty(data), self.index_type(data, indices, axis)?);
        let extent = std::mem::replace(&mut ty.shape[axis], 1);
        ty.shape = broadcast_shapes(&[&ty.shape, &index_ty.shape])?;
        ensure!(extent > 0 || ty.is_empty(), "an empty axis has nothing to gather");
        self.push(Op::Gather { axis }, &[data, indices], ty)
    }

    /// Picks whole slices along `axis`, which gives way to the axes of `indices`.
    pub fn take(&self, data: Value, indices: Value, axis: usize) -> Result<Value> {
        let (source, index_ty) = (self.ty(data), self.ty(indices));
        check_axis(axis, &source)?;
        let mut list = vec![1; source.rank()];
        list[axis] = index_ty.len();
        let picked = self.gather(data, self.reshape(indices, &list)?, axis)?;
        let shape = [&source.shape[..axis], &index_ty.shape, &source.shape[axis + 1..]].concat();
        self.reshape(picked, &shape)
    }

    /// A copy of `data` with `updates` put at `indices` along `axis`; see [`Op::Scatter`].
    pub fn scatter(
        &self,
        data: Value,
        indices: Value,
        updates: Value,
        axis: usize,
        combine: Option<Binary>,
    ) -> Result<Value> {
        let (ty, update_ty) = (self.ty(data), self.ty(updates));
        let index_ty = self.index_type(data, indices, axis)?;
        self.check_same_dtype(data, updates)?;
        combine.map_or(Ok(()), |combine| check_combine(combine, ty.dtype))?;
        ensure!(
            same_except(&update_ty, &ty, axis)
                && broadcast_shapes(&[&update_ty.shape, &index_ty.shape])? == update_ty.shape,
            "cannot scatter {update_ty} at {index_ty} into {ty}"
        );
        if update_ty.is_empty() {
            return Ok(data);
        }
        self.push(Op::Scatter { axis, combine }, &[data, indices, updates], ty)
    }

    fn index_type(&self, data: Value, indices: Value, axis: usize) -> Result<TensorType> {
        let (data, indices) = (self.ty(data), self.ty(indices));
        check_axis(axis, &data)?;
        ensure!(
            indices.dtype.is_integer() && indices.rank() == data.rank(),
            "{indices} cannot index {data}"
        );
        Ok(indices)
    }
}

fn same_except(a: &TensorType, b: &TensorType, axis: usize) -> bool {
    a.rank() == b.rank() && (0..a.rank()).all(|i| i == axis || a.shape[i] == b.shape[i])
}

/// Kernels run with no bounds checks, so every view is proved to stay inside its operand.
fn check_in_bounds(coordinate: &Coordinate, view: &TensorType, extent: usize) -> Result<()> {
    let (mut low, mut high) = (coordinate.start as i128, coordinate.start as i128);
    for &(axis, step) in &coordinate.steps {
        check_axis(axis, view)?;
        let reach = step as i128 * (view.shape[axis] as i128 - 1);
        low += reach.min(0);
        high += reach.max(0);
    }
    let end = (extent as i128 * coordinate.divisor as i128).min(TensorType::MAX_LEN as i128);
    ensure!(low >= 0 && high < end, "a view reads {low}..={high} of an axis of {end}");
    Ok(())
}
