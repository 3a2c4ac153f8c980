//! Lets a list of values pass by name, and through branches and loops, as one value.

use std::{cell::RefCell, collections::HashSet};

use crate::{Builder, Result, Tensor, Value, error::ensure};

/// Starts each list, so that the builder does not share it with a constant of the model.
const MARK: u64 = u64::from_le_bytes(*b"sequence");

/// The constants that stand for sequences. Each lists the numbers of its items.
#[derive(Default)]
pub(super) struct Sequences(RefCell<HashSet<Value>>);

impl Sequences {
    pub fn add(&self, builder: &Builder, items: &[Value]) -> Result<Value> {
        self.check_tensors(items.iter().copied())?;
        let numbers = [MARK].into_iter().chain(items.iter().map(|item| item.0 as u64));
        let list = builder.constant(Tensor::new([items.len() + 1], numbers.collect())?);
        self.0.borrow_mut().insert(list);
        Ok(list)
    }

    pub fn items(&self, builder: &Builder, value: Value) -> Option<Vec<Value>> {
        let list = builder.as_constant(value).filter(|_| self.0.borrow().contains(&value))?;
        Some(list.as_slice::<u64>()?[1..].iter().map(|&number| Value(number as usize)).collect())
    }

    pub fn check_tensors(&self, values: impl IntoIterator<Item = Value>) -> Result<()> {
        let lists = self.0.borrow();
        ensure!(
            !values.into_iter().any(|value| lists.contains(&value)),
            "a sequence stands where a tensor must"
        );
        Ok(())
    }
}
