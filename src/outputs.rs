//! Results that have reached the CPU.

use crate::Tensor;
use bevy::prelude::*;

/// A model's outputs by name: the answer to a [`Request`](crate::Request), or, as a component, the
/// latest values of a network's [`Output::Tensor`](crate::Output::Tensor) bindings.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct Outputs(Vec<(String, Tensor)>);

impl Outputs {
    pub(crate) fn new(names: impl IntoIterator<Item = String>, tensors: Vec<Tensor>) -> Self {
        Self(names.into_iter().zip(tensors).collect())
    }

    /// The output called `name`.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.iter().find(|&(n, _)| n == name).map(|(_, tensor)| tensor)
    }

    /// All outputs with their names, in the model's order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }
}
