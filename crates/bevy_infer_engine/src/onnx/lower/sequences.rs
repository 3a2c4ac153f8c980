//! Lets a list of values pass by name, and through branches and loops, as one value.

use std::{cell::RefCell, collections::HashSet};

use super::Call;
use crate::{Error, Result, Tensor, Value, error::ensure};

/// Starts each list, so that the builder does not share it with a constant of the model.
const MARK: u64 = u64::from_le_bytes(*b"sequence");

/// The constants that stand for sequences. Each lists the numbers of its items.
#[derive(Default)]
pub(super) struct Sequences(RefCell<HashSet<Value>>);

impl Sequences {
    pub fn check_tensors(&self, values: impl IntoIterator<Item = Value>) -> Result<()> {
        let lists = self.0.borrow();
        ensure!(
            !values.into_iter().any(|value| lists.contains(&value)),
            "a sequence stands where a tensor must"
        );
        Ok(())
    }
}

impl Call<'_> {
    /// The value that stands for a sequence of `items`.
    pub(crate) fn sequence(&self, items: &[Value]) -> Result<Value> {
        let sequences = &self.lowering.sequences;
        sequences.check_tensors(items.iter().copied())?;
        let numbers = [MARK].into_iter().chain(items.iter().map(|item| item.0 as u64));
        let list = self.constant(Tensor::new([items.len() + 1], numbers.collect())?);
        sequences.0.borrow_mut().insert(list);
        Ok(list)
    }

    /// The items of the sequence that is input `index`.
    pub(crate) fn items(&self, index: usize) -> Result<Vec<Value>> {
        let value = self.arg(index)?;
        let is_sequence = self.lowering.sequences.0.borrow().contains(&value);
        let Some(list) = self.as_constant(value).filter(|_| is_sequence) else {
            return Err(Error::Invalid(format!("input {index} is no sequence")));
        };
        Ok(list.to_vec::<u64>()[1..].iter().map(|&number| Value(number as usize)).collect())
    }
}
