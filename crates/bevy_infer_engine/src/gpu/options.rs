//! What a user can choose about how a graph runs on the GPU.

use serde::{Deserialize, Serialize, de::IntoDeserializer};

/// How much of a device the kernels use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    /// WebGPU's default limits, and no optional feature.
    Baseline,
    /// Adds the device's real limits.
    Extended,
    /// Adds cooperative matrices.
    Matrix,
}

/// How activations and weights of convolutions and products are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// Everything is f32.
    #[default]
    Full,
    /// They are f16. Sums, statistics, indices and fused expressions keep 32 bits.
    Half,
}

/// Which kernels run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kernels {
    /// The graph is optimised and fused, and tuned kernels take over where they apply.
    #[default]
    Tuned,
    /// Each primitive runs alone in its simplest kernel, in f32. Slow; for finding faults.
    Reference,
}

macro_rules! named_as_in_serde {
    ($($choice:ty),*) => {$(
        impl std::fmt::Display for $choice {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                self.serialize(f)
            }
        }

        impl std::str::FromStr for $choice {
            type Err = serde::de::value::Error;

            fn from_str(name: &str) -> Result<Self, Self::Err> {
                Self::deserialize(name.into_deserializer())
            }
        }
    )*};
}
named_as_in_serde!(Tier, Precision, Kernels);

/// How [`Gpu::compile`](super::Gpu::compile) builds a program.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// How activations and weights are stored.
    pub precision: Precision,
    /// Which kernels run.
    pub kernels: Kernels,
    /// Gives each convolution and product the tiling that is estimated to be this many places
    /// behind the best. For tests and for checking the estimates; leave it at 0 otherwise.
    pub tiling_rank: usize,
}
