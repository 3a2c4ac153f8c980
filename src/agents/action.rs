//! What a policy answers.

use bevy::prelude::*;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::fmt;

/// An agent's latest decision, which stays until the next. It is empty before the first and after
/// a failed one.
// Small and flat, since a crowd's cost is the memory that it touches.
#[derive(Component, Clone, Default, PartialEq, Eq, Reflect, Serialize, Deserialize)]
#[type_path = "bevy_infer"]
#[reflect(opaque, Component, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Action {
    /// The bits of the continuous actions, then the discrete ones.
    words: SmallVec<[u32; 4]>,
    continuous: usize,
    tick: u64,
}

impl Action {
    /// The continuous actions.
    #[inline]
    pub fn continuous(&self) -> &[f32] {
        bytemuck::cast_slice(self.words.get(..self.continuous).unwrap_or_default())
    }

    /// The index chosen in each discrete branch.
    #[inline]
    pub fn discrete(&self) -> &[u32] {
        self.words.get(self.continuous..).unwrap_or_default()
    }

    /// The [tick](crate::AgentTick) of the observation that this answers.
    #[inline]
    pub fn tick(&self) -> Option<u64> {
        (!self.words.is_empty()).then_some(self.tick)
    }

    /// `floats` holds the bytes of that many `continuous` actions, and then of the discrete ones.
    #[inline(always)]
    pub(super) fn set(&mut self, floats: &[[u8; 4]], continuous: usize, tick: u64) {
        if self.words.len() != floats.len() {
            self.words = floats.iter().map(|_| 0).collect();
        }
        let words = &mut self.words[..];
        bytemuck::cast_slice_mut(words).copy_from_slice(floats);
        words[continuous..].iter_mut().for_each(|word| *word = f32::from_bits(*word) as u32);
        (self.continuous, self.tick) = (continuous, tick);
    }
}

impl fmt::Debug for Action {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Action")
            .field("continuous", &self.continuous())
            .field("discrete", &self.discrete())
            .field("tick", &self.tick())
            .finish()
    }
}
