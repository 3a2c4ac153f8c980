//! A program, with the arguments that it is good for.

use crate::{NeuralModel, Precision, error::Result};
use bevy_infer_engine::{
    Argument, Graph, Tensor,
    gpu::{Gpu, Options, Program},
};

pub(crate) struct Compiled {
    pub model: NeuralModel,
    pub program: Program,
    /// Data for the inputs whose values decided a shape or a branch, and types for the rest.
    key: Vec<Argument>,
}

impl Compiled {
    /// Compiles `graph`, which is `model` lowered with `arguments`. Blocks.
    pub fn new(
        gpu: &Gpu,
        model: &NeuralModel,
        arguments: &[Argument],
        graph: &Graph,
        precision: Precision,
    ) -> Result<Self> {
        let options = Options { precision, ..Default::default() };
        let key = arguments.iter().enumerate().map(|(index, argument)| match argument {
            Argument::Data(data) if !graph.depends_on_data_of(index) => {
                Argument::Type(data.ty().clone())
            }
            argument => argument.clone(),
        });
        Ok(Self {
            model: model.clone(),
            program: gpu.compile(graph, &options)?,
            key: key.collect(),
        })
    }

    /// Whether the program is right with `tensor` as input number `index`.
    pub fn takes(&self, index: usize, tensor: &Tensor) -> bool {
        match &self.key[index] {
            Argument::Type(ty) => ty == tensor.ty(),
            Argument::Data(data) => data == tensor,
        }
    }
}
