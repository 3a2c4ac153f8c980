//! Bounds on what a model may ask for, so that no file can hang or exhaust the process.

use crate::{Error, Result, TensorType};

/// The most axes that a tensor of a model may have.
const MAX_RANK: usize = 16;

/// What a model may ask for. Past a limit, it is refused with [`Error::Limit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Bytes of the model's file, and bytes of all its external weights.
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
    /// Operations that the CPU spends on computing those. A multiply-add is one.
    pub folded_work: u64,
    /// Operations of one run.
    pub work: u64,
    /// Bytes of one plan: on the GPU its tensors and weights, and on the CPU its tensors.
    pub plan_bytes: u64,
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
            folded_work: 10_000_000_000,
            work: 100_000_000_000_000,
            plan_bytes: 8 << 30,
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
pub(crate) use check_limit;

impl Limits {
    /// For graphs that the program itself makes.
    pub(crate) const NONE: Self = Self {
        file_bytes: u64::MAX,
        nodes: u64::MAX,
        nesting: u64::MAX,
        loop_trips: u64::MAX,
        tensor_bytes: u64::MAX,
        folded_bytes: u64::MAX,
        folded_work: u64::MAX,
        work: u64::MAX,
        plan_bytes: u64::MAX,
    };

    /// Refuses files of more than [`file_bytes`](Self::file_bytes), for a caller that reads them.
    pub fn check_files(&self, bytes: u64) -> Result<()> {
        check_limit!(self, file_bytes, bytes, "bytes of files");
        Ok(())
    }

    pub(crate) fn check_plan(&self, bytes: u64) -> Result<()> {
        check_limit!(self, plan_bytes, bytes, "bytes of memory for a run");
        Ok(())
    }

    /// Refuses a tensor with too many bytes or axes.
    pub fn check_tensor(&self, ty: &TensorType) -> Result<()> {
        check_rank(ty.rank())?;
        ty.check_size()?;
        check_limit!(self, tensor_bytes, ty.bytes(), format_args!("bytes for {ty}"));
        Ok(())
    }
}

pub(crate) fn check_rank(rank: usize) -> Result<()> {
    if rank > MAX_RANK {
        return Err(Error::Limit(format!(
            "a tensor has {rank} axes, where {MAX_RANK} is the most"
        )));
    }
    Ok(())
}
