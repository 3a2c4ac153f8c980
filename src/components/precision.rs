//! Why a program runs in half or in full precision.

use crate::Precision;
use std::fmt;

/// The share of each probe frame's values that must match full precision.
const REQUIRED_SHARE: f32 = 0.999;

/// Why a program has its precision.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum PrecisionReason {
    /// The model's settings name this precision.
    Pinned(Precision),
    /// Full, because some output is data rather than an sRGB picture.
    NotOnlyPictures,
    /// Full, because the model cannot be tried on probe frames: an input is a buffer or state,
    /// the model does not take their size, or there is no thread to wait for them on.
    NotProbed,
    /// Half if it matched full on a textured, a flat and a gradient frame.
    Probed {
        /// The share of values within 2/255 on the worst frame. Half needs 0.999.
        matching: f32,
    },
    /// Full, because a value was too large for half.
    Overflowed,
}

impl PrecisionReason {
    pub(crate) fn precision(self) -> Precision {
        match self {
            Self::Pinned(precision) => precision,
            Self::Probed { matching } if matching >= REQUIRED_SHARE => Precision::Half,
            _ => Precision::Full,
        }
    }
}

impl fmt::Display for PrecisionReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Pinned(_) => f.write_str("pinned by the model's settings"),
            Self::NotOnlyPictures => f.write_str("the result is not only a picture"),
            Self::NotProbed => f.write_str("the model cannot be tried on probe frames"),
            Self::Probed { matching } => write!(
                f,
                "half kept {:.2}% of the worst probe frame within 2/255 of full",
                matching * 100.0
            ),
            Self::Overflowed => f.write_str("a value overflowed half precision"),
        }
    }
}
