//! A graph prepared for many runs on the CPU.

mod arrange;
mod chain;
mod conv;
mod fusion;
mod kernels;
mod matrix;
mod memory;
mod movement;
mod plan;
mod pooling;
mod steps;
mod tiles;
mod vector;

use std::{ops::Range, sync::Arc};

use matrix::PackedWeights;
use memory::{Buffer, Operands, Scratch};
use plan::Plan;

use crate::{
    Graph, Result, Tensor,
    graph::{check_input, check_input_count, seed_words},
};

/// A graph with its buffers planned and its weights packed, which runs on the calling thread.
///
/// An element's bits do not depend on how many rows are computed beside it. After the first run,
/// [`execute`](Self::execute) allocates only for computed indices, sorts, products of integers
/// or `f64`, convolutions with computed weights, and tensors of millions of elements.
/// A clone has its own buffers and shares the rest.
#[derive(Clone)]
pub struct Program {
    plan: Arc<Plan>,
    buffers: Vec<Buffer>,
    scratch: Scratch,
}

impl Program {
    /// Prepares `graph`.
    pub fn new(graph: &Graph) -> Result<Self> {
        Self::sharing(graph, &mut PackedWeights::default())
    }

    /// Prepares graphs that have weights in common, and packs those once.
    pub fn for_each(graphs: &[Graph]) -> Result<Vec<Self>> {
        let mut weights = PackedWeights::default();
        graphs.iter().map(|graph| Self::sharing(graph, &mut weights)).collect()
    }

    fn sharing(graph: &Graph, weights: &mut PackedWeights) -> Result<Self> {
        let arranged = arrange::arrange(graph)?;
        let plan = Plan::new(arranged.as_ref().unwrap_or(graph), weights)?;
        let buffers = plan.buffer_bytes.iter().map(|&bytes| Buffer::new(bytes)).collect();
        Ok(Self { plan: Arc::new(plan), buffers, scratch: Scratch::default() })
    }

    /// The bytes of an input's elements, as in a [`Tensor`]. They last from run to run.
    pub fn input_mut(&mut self, index: usize) -> &mut [u8] {
        let input = &self.plan.inputs[index];
        self.buffers[input.buffer].room(input.ty.len() * input.ty.dtype.size())
    }

    /// The bytes of an output's elements after a run.
    pub fn output(&self, index: usize) -> &[u8] {
        self.plan.outputs[index].bytes(&self.buffers)
    }

    /// Sets the seed of random operators. It starts at 0.
    pub fn set_seed(&mut self, seed: u64) {
        if let Some(buffer) = self.plan.seed {
            self.buffers[buffer].room(2).copy_from_slice(&seed_words(seed));
        }
    }

    /// Runs on the inputs as they are.
    pub fn execute(&mut self) -> Result<()> {
        self.execute_range(0..self.step_count())
    }

    /// Runs some of a run's steps, which must follow those before them. For timing each.
    pub fn execute_range(&mut self, steps: Range<usize>) -> Result<()> {
        for step in &self.plan.steps[steps] {
            let mut result = std::mem::take(&mut self.buffers[step.buffer]);
            let operands = Operands { places: &step.operands, buffers: &self.buffers };
            let outcome = (step.kernel)(operands, result.room(step.bytes), &mut self.scratch);
            self.buffers[step.buffer] = result;
            outcome.map_err(|error| error.within(&step.label))?;
        }
        Ok(())
    }

    /// How many steps a run has.
    pub fn step_count(&self) -> usize {
        self.plan.steps.len()
    }

    /// The model's node that a step ends with.
    pub fn step_label(&self, index: usize) -> &str {
        &self.plan.steps[index].label
    }

    /// Runs on `inputs` and gives copies of the outputs.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        check_input_count(self.plan.inputs.len(), inputs.len())?;
        for (input, tensor) in self.plan.inputs.iter().zip(inputs) {
            check_input(&input.name, &input.ty, tensor)?;
            self.buffers[input.buffer].room(tensor.bytes().len()).copy_from_slice(tensor.bytes());
        }
        self.execute()?;
        self.plan.outputs.iter().map(|output| output.to_tensor(&self.buffers)).collect()
    }
}
