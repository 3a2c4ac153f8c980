//! The builder method for kernels that users write in WGSL.

use std::sync::Arc;

use super::{Builder, DType, Op, TensorType, Value};
use crate::{Result, error::ensure};

impl Builder {
    /// A tensor of type `result`, each element of which a WGSL function computes. It runs only on
    /// the GPU, with wgpu's bounds checks on.
    ///
    /// `source` defines `compute`, with an `i32` parameter for each axis of the result. It may call:
    ///
    /// | Function | Gives |
    /// |---|---|
    /// | `input0(i, j, ..)`, `input1(..)`, .. | an element of that input, by an `i32` for each of its axes; each is clamped to its axis |
    /// | `input0_size(axis)`, .., `output_size(axis)` | the extent of an axis, as `i32` |
    ///
    /// The result is `f32`, `i32` or `u32`. Inputs are read as the one of those that holds them;
    /// 64-bit ones must be cast first. Pass a setting as a [`scalar`](Self::scalar), read as
    /// `input1()`: neither its value nor the extents make a new shader.
    ///
    /// ```
    /// # use bevy_infer_engine::{Builder, DType, TensorType};
    /// let builder = Builder::new();
    /// let image = builder.input("image", TensorType::new(DType::F32, [480, 640]))?;
    /// let source = "fn compute(y: i32, x: i32) -> f32 { return input0(y, x + 1) - input0(y, x); }";
    /// builder.output("edges", builder.wgsl(source, &[image], builder.ty(image))?);
    /// # Ok::<(), bevy_infer_engine::Error>(())
    /// ```
    pub fn wgsl(
        &self,
        source: impl Into<Arc<str>>,
        inputs: &[Value],
        result: TensorType,
    ) -> Result<Value> {
        ensure!(
            matches!(result.dtype, DType::F32 | DType::I32 | DType::U32),
            "WGSL gives f32, i32 or u32, not {}",
            result.dtype
        );
        ensure!(!inputs.is_empty(), "WGSL needs an input");
        for ty in inputs.iter().map(|&input| self.ty(input)) {
            ensure!(ty.dtype.size() < 8, "WGSL cannot read {ty}; cast it to 32 bits");
            ensure!(!ty.is_empty() || result.is_empty(), "WGSL cannot read the empty {ty}");
        }
        self.push(Op::Wgsl(source.into()), inputs, result)
    }
}
