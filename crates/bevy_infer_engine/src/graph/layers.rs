//! Builder methods for the common layers of networks.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::{Builder, Operand, Reduction, Unary, Value};
use crate::Result;

impl Builder {
    /// `max(x, 0)`.
    pub fn relu(&self, x: Value) -> Result<Value> {
        self.max(x, 0.0)
    }

    /// `min(max(x, low), high)`.
    pub fn clamp(
        &self,
        x: Value,
        low: impl Into<Operand>,
        high: impl Into<Operand>,
    ) -> Result<Value> {
        self.min(self.max(x, low)?, high)
    }

    /// `x × scale + offset`.
    pub fn mul_add(
        &self,
        x: Value,
        scale: impl Into<Operand>,
        offset: impl Into<Operand>,
    ) -> Result<Value> {
        self.add(self.mul(x, scale)?, offset)
    }

    /// `x × slope` below zero, else `x`.
    pub fn leaky_relu(&self, x: Value, slope: impl Into<Operand>) -> Result<Value> {
        self.select(self.less(x, 0.0)?, self.mul(x, slope)?, x)
    }

    /// `x × sigmoid(x)`.
    pub fn silu(&self, x: Value) -> Result<Value> {
        self.mul(x, self.sigmoid(x)?)
    }

    /// `x` times the normal distribution function of `x`.
    pub fn gelu(&self, x: Value) -> Result<Value> {
        let erf = self.unary(Unary::Erf, self.mul(x, FRAC_1_SQRT_2)?)?;
        self.mul(x, self.mul_add(erf, 0.5, 0.5)?)
    }

    /// The approximation of [`gelu`](Self::gelu) by `tanh`.
    pub fn gelu_tanh(&self, x: Value) -> Result<Value> {
        let cubic = self.mul(x, self.mul_add(self.mul(x, x)?, 0.044715, 1.0)?)?;
        let tanh = self.tanh(self.mul(cubic, FRAC_2_PI.sqrt())?)?;
        self.mul(x, self.mul_add(tanh, 0.5, 0.5)?)
    }

    /// `log(1 + exp(x))`, without overflow.
    pub fn softplus(&self, x: Value) -> Result<Value> {
        let tail = self.exp(self.neg(self.abs(x)?)?)?;
        self.add(self.relu(x)?, self.log(self.add(tail, 1.0)?)?)
    }

    /// The sum over `axes`, which keep extent 1.
    pub fn sum(&self, x: Value, axes: &[usize]) -> Result<Value> {
        self.reduce(Reduction::Sum, x, axes)
    }

    /// Exponentials that sum to 1 over `axes`.
    pub fn softmax(&self, x: Value, axes: &[usize]) -> Result<Value> {
        let exp = self.exp(self.sub(x, self.reduce(Reduction::Max, x, axes)?)?)?;
        self.div(exp, self.sum(exp, axes)?)
    }

    /// The logarithm of [`softmax`](Self::softmax), without underflow.
    pub fn log_softmax(&self, x: Value, axes: &[usize]) -> Result<Value> {
        let shifted = self.sub(x, self.reduce(Reduction::Max, x, axes)?)?;
        self.sub(shifted, self.log(self.sum(self.exp(shifted)?, axes)?)?)
    }

    /// `(x - mean) × (scale / sqrt(variance + epsilon))`, with the statistics taken over `axes`:
    /// the core of instance, group and layer normalisation.
    pub fn standardize(
        &self,
        x: Value,
        axes: &[usize],
        scale: impl Into<Operand>,
        epsilon: f64,
    ) -> Result<Value> {
        let centred = self.sub(x, self.reduce(Reduction::Mean, x, axes)?)?;
        self.mul(centred, self.div(scale, self.deviation(x, axes, epsilon)?)?)
    }

    /// `sqrt(variance + epsilon)` over `axes`, which keep extent 1.
    pub fn deviation(&self, x: Value, axes: &[usize], epsilon: f64) -> Result<Value> {
        self.sqrt(self.add(self.reduce(Reduction::Variance, x, axes)?, epsilon)?)
    }
}
