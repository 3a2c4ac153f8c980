//! Bounds on what a model may ask for, so that no file can hang or exhaust the process.

use crate::{Error, Result, TensorType};

/// The most axes that a tensor of a model may have.
const MAX_RANK: usize = 16;

/// What a model may ask for. Past a limit, it is refused with [`Error::Limit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Limits {
    /// Bytes of the model's file, and of its external weights together.
    pub file_bytes: u64,
    /// Nodes, and primitives made from them, with functions inlined and loops unrolled.
    pub nodes: u64,
    /// Depth of subgraphs and function calls within each other.
    pub nesting: u64,
    /// Trips of one `Loop` or `Scan`, and steps of one recurrent operator.
    pub loop_trips: u64,
    /// Bytes of any one tensor.
    pub tensor_bytes: u64,
    /// Bytes of all constants that are computed during lowering, weights aside.
    pub folded_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            file_bytes: 4 << 30,
            nodes: 500_000,
            nesting: 32,
            loop_trips: 10_000,
            tensor_bytes: 4 << 30,
            folded_bytes: 2 << 30,
        }
    }
}

/// Returns [`Error::Limit`] if `amount` of `what` is over the named field of `limits`.
macro_rules! check_limit {
    ($limits:expr, $field:ident, $amount:expr, $what:expr) => {
        let (amount, limit) = ($amount as u64, $limits.$field);
        if amount > limit {
            let (what, field) = ($what, stringify!($field));
            let message = format!("{amount} {what}, where `Limits::{field}` allows {limit}");
            return Err($crate::Error::Limit(message));
        }
    };
}
pub(super) use check_limit;

impl Limits {
    /// Refuses a tensor with too many bytes or axes.
    pub fn check_tensor(&self, ty: &TensorType) -> Result<()> {
        check_rank(ty.rank())?;
        ty.check_size()?;
        let bytes = ty.len() as u64 * ty.dtype.size() as u64;
        check_limit!(self, tensor_bytes, bytes, format_args!("bytes for {ty}"));
        Ok(())
    }
}

pub(super) fn check_rank(rank: usize) -> Result<()> {
    if rank > MAX_RANK {
        return Err(Error::Limit(format!(
            "a tensor has {rank} axes, where {MAX_RANK} is the most"
        )));
    }
    Ok(())
}
