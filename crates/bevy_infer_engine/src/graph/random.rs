//! Builder methods for random numbers: a hash of position, stream and the run's seed, so that
//! every executor draws the same ones. Draws with different `stream` numbers are independent.

use std::f64::consts::TAU;

use super::{Binary, Builder, DType, Unary, Value};
use crate::Result;

impl Builder {
    /// `f32` numbers spread evenly between 0 and 1, both excluded. They change with the run's
    /// seed and with `stream`.
    pub fn random_uniform(&self, shape: &[usize], stream: u32) -> Result<Value> {
        self.unit_interval(self.random_bits(shape, stream)?)
    }

    /// `f32` numbers from the standard normal distribution. They change with the run's seed and
    /// with `stream`.
    pub fn random_normal(&self, shape: &[usize], stream: u32) -> Result<Value> {
        let bits = self.random_bits(shape, stream)?;
        let (radial, angular) =
            (self.unit_interval(bits)?, self.unit_interval(self.scramble(bits)?)?);
        // A GPU's logarithm may come out above zero just below 1.
        let radius = self.sqrt(self.relu(self.mul(self.log(radial)?, -2.0)?)?)?;
        self.mul(radius, self.unary(Unary::Cos, self.mul(self.sub(angular, 0.5)?, TAU)?)?)
    }

    fn random_bits(&self, shape: &[usize], stream: u32) -> Result<Value> {
        let absorb = |state, word| self.scramble(self.binary(Binary::Xor, state, word)?);
        let stream = self.scramble(self.scalar(DType::U32, stream))?;
        let first_key = absorb(stream, self.index(self.seed(), 0, 0)?)?;
        // Scrambled only once, it would cancel against the counter that equals the seed's high word.
        let second_key = self.scramble(absorb(first_key, self.index(self.seed(), 0, 1)?)?)?;
        let counter = self.cast(self.positions(shape)?, DType::U32)?;
        absorb(absorb(counter, first_key)?, second_key)
    }

    /// A bijection of `u32` in which each bit affects all others. The shifts and multipliers are
    /// those of MurmurHash3's last step; the sum keeps zero from mapping to itself.
    fn scramble(&self, x: Value) -> Result<Value> {
        let fold =
            |x, by: f64| self.binary(Binary::Xor, x, self.binary(Binary::ShiftRight, x, by)?);
        let x = self.add(x, f64::from(0x9e37_79b9_u32))?;
        let x = self.mul(fold(x, 16.0)?, f64::from(0x85eb_ca6b_u32))?;
        let x = self.mul(fold(x, 13.0)?, f64::from(0xc2b2_ae35_u32))?;
        fold(x, 16.0)
    }

    /// The centre of one of 2²³ equal steps, which `f32` holds exactly.
    fn unit_interval(&self, bits: Value) -> Result<Value> {
        let step = self.cast(self.binary(Binary::ShiftRight, bits, 9.0)?, DType::F32)?;
        self.mul(self.add(step, 0.5)?, 0.5f64.powi(23))
    }
}

/// A seed as [`Op::Seed`](super::Op::Seed) holds it.
pub(crate) fn seed_words(seed: u64) -> [u32; 2] {
    [seed as u32, (seed >> 32) as u32]
}

impl super::Graph {
    /// Whether a run draws random numbers.
    pub fn is_random(&self) -> bool {
        self.nodes.iter().any(|node| node.op == super::Op::Seed)
    }
}
