//! A program, with the arguments that it is good for.

use bevy_infer_engine::{Argument, Graph, Tensor, gpu::Program};

pub(super) struct Compiled {
    pub program: Program,
    /// Data for the inputs whose values decided a shape or a branch, and types for the rest.
    key: Vec<Argument>,
}

impl Compiled {
    /// For the `program` of `graph`, which was lowered with `arguments`.
    pub fn new(arguments: &[Argument], graph: &Graph, program: Program) -> Self {
        let key = arguments.iter().enumerate().map(|(index, argument)| match argument {
            Argument::Data(data) if !graph.depends_on_data_of(index) => {
                Argument::Type(data.ty().clone())
            }
            argument => argument.clone(),
        });
        Self { program, key: key.collect() }
    }

    /// Whether the program is right with `tensor` as input number `index`.
    pub fn takes(&self, index: usize, tensor: &Tensor) -> bool {
        match &self.key[index] {
            Argument::Type(ty) => ty == tensor.ty(),
            Argument::Data(data) => data == tensor,
        }
    }
}
