//! Reads ONNX files and lowers them to graphs. No other module knows the format.

mod disk;
mod file;
mod lower;
mod model;
mod ops;

#[doc(hidden)]
pub use file::proto;
pub use file::{
    signature::{Dim, Signature},
    weights::read_tensor,
};
pub use lower::Call;
pub use model::{Argument, Evaluator, Lowered, Model};
#[doc(hidden)]
pub use ops::operator_reference;

use crate::{Error, Result, TensorType, error::ensure};

/// A number from a model as an extent or a count.
fn size(number: i64) -> Result<usize> {
    ensure!((0..=TensorType::MAX_LEN as i64).contains(&number), "{number} is no valid size");
    Ok(number as usize)
}

fn sizes(numbers: &[i64]) -> Result<Vec<usize>> {
    numbers.iter().map(|&number| size(number)).collect()
}

/// A number from a model as a size that can be divided by.
fn positive(number: i64) -> Result<usize> {
    ensure!(number > 0, "{number} stands where a positive number must");
    size(number)
}

/// A product that cannot overflow. The builder refuses a shape that holds a saturated one.
fn product(extents: &[usize]) -> usize {
    extents.iter().fold(1, |product, &extent| product.saturating_mul(extent))
}

/// An axis that may count from the end.
fn axis(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!((-rank..rank).contains(&axis), "a tensor of rank {rank} has no axis {axis}");
    Ok(axis.rem_euclid(rank) as usize)
}

/// Distinct axes that may count from the end.
fn axes(list: &[i64], rank: usize) -> Result<Vec<usize>> {
    crate::limits::check_rank(rank)?;
    let mut axes = Vec::new();
    for &number in list {
        let axis = axis(number, rank)?;
        ensure!(!axes.contains(&axis), "axis {axis} is named twice");
        axes.push(axis);
    }
    Ok(axes)
}

fn unsupported<T>(what: impl Into<String>) -> Result<T> {
    Err(Error::Unsupported(what.into()))
}
