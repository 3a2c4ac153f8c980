//! Takes requests from waiting, through compiling and running, to answered.

use super::Request;
use crate::{
    InferError, NeuralModel, Outputs, Precision, Tensor,
    compiled::Compiled,
    error::Result,
    model::{Models, position},
};
use bevy::{
    platform::collections::HashMap,
    prelude::*,
    tasks::{AsyncComputeTaskPool, Task, futures::check_ready},
};
use bevy_infer_engine::{
    Argument,
    gpu::{Gpu, Readback},
};
use std::{
    collections::{BTreeMap, VecDeque},
    mem::take,
};

/// Programs kept for a model, one for each set of input shapes. The least recently used goes first.
const PROGRAMS_PER_MODEL: usize = 8;
/// Idle staging buffers kept for a program.
const SPARE_READBACKS: usize = 64;

pub(super) struct Question {
    pub request: Request,
    pub model: Handle<NeuralModel>,
    pub inputs: BTreeMap<String, Tensor>,
}

#[derive(Default)]
pub(super) struct Queue {
    waiting: Vec<Question>,
    models: HashMap<AssetId<NeuralModel>, Programs>,
    refused: Vec<(Request, Result<Outputs>)>,
}

/// The programs of one model, the most recently used last.
#[derive(Default)]
struct Programs {
    ready: Vec<Lane>,
    /// The program being built, and the inputs that it is for.
    building: Option<(Vec<Tensor>, Task<Result<Compiled>>)>,
}

/// A program and the runs of it that are on their way.
struct Lane {
    compiled: Compiled,
    running: VecDeque<(Question, Readback)>,
    spare: Vec<Readback>,
}

impl Queue {
    pub fn push(&mut self, question: Question) {
        self.waiting.push(question);
    }

    /// Drops all that belongs to a lost device. What was running on it is asked again.
    pub fn forget_device(&mut self) {
        let lanes = self.models.drain().flat_map(|(_, programs)| programs.ready);
        let running = lanes.flat_map(|lane| lane.running);
        self.waiting.extend(running.map(|(question, _)| question));
    }

    pub fn submit(&mut self, gpu: std::result::Result<&Gpu, &InferError>, models: &Models) {
        self.models.retain(|&id, programs| {
            programs.evict(models.assets.get(id));
            models.assets.contains(id) || !programs.ready.is_empty()
        });
        for question in take(&mut self.waiting) {
            let lane = gpu.map_err(Clone::clone).and_then(|gpu| {
                let Some(model) = models.get(&question.model)? else {
                    return Ok(None);
                };
                let inputs = in_order(model, &question.inputs)?;
                let programs = self.models.entry(question.model.id()).or_default();
                let Some(lane) = programs.lane(gpu, model, &inputs)? else {
                    return Ok(None);
                };
                let readback = lane.run(gpu, &inputs, question.request.id.0)?;
                Ok(Some((lane, readback)))
            });
            match lane {
                Ok(Some((lane, readback))) => lane.running.push_back((question, readback)),
                Ok(None) => self.waiting.push(question),
                Err(error) => self.refused.push((question.request, Err(error))),
            }
        }
    }

    /// The answers that have arrived, in the order of their requests.
    pub fn receive(&mut self, gpu: Option<&Gpu>) -> Vec<(Request, Result<Outputs>)> {
        let mut answers = take(&mut self.refused);
        let mut lanes = self.models.values().flat_map(|programs| &programs.ready);
        if let Some(gpu) = gpu.filter(|_| lanes.any(|lane| !lane.running.is_empty())) {
            // Fails only when waiting, which this does not.
            _ = gpu.device().poll(wgpu::PollType::Poll);
        }
        for programs in self.models.values_mut() {
            programs.ready.retain_mut(|lane| {
                while let Some((request, answer)) = lane.next_answer() {
                    let failed = answer.is_err();
                    answers.push((request, answer));
                    // A program's overflow flag stays set, so later requests need a fresh one.
                    if failed {
                        self.waiting.extend(lane.running.drain(..).map(|(question, _)| question));
                        return false;
                    }
                }
                true
            });
        }
        answers.sort_by_key(|(request, _)| request.id);
        answers
    }
}

impl Programs {
    /// Drops idle programs that are for an older version of the model, or too many.
    fn evict(&mut self, current: Option<&NeuralModel>) {
        let mut excess = self.ready.len().saturating_sub(PROGRAMS_PER_MODEL);
        self.ready.retain(|lane| {
            let unwanted = excess > 0 || Some(&lane.compiled.model) != current;
            excess = excess.saturating_sub(1);
            !(unwanted && lane.running.is_empty())
        });
    }

    /// The program for these inputs, or `None` while it is yet to be built.
    fn lane(
        &mut self,
        gpu: &Gpu,
        model: &NeuralModel,
        inputs: &[Tensor],
    ) -> Result<Option<&mut Lane>> {
        if let Some(built) = self.building.as_mut().and_then(|(_, task)| check_ready(task)) {
            let built_for = self.building.take().map(|(inputs, _)| inputs);
            match built {
                Ok(compiled) => {
                    self.ready.push(Lane { compiled, running: VecDeque::new(), spare: Vec::new() })
                }
                Err(error) if built_for.as_deref() == Some(inputs) => return Err(error),
                Err(_) => {}
            }
        }
        let fits = |Lane { compiled, .. }: &Lane| {
            let mut inputs = inputs.iter().enumerate();
            compiled.model == *model && inputs.all(|(index, input)| compiled.takes(index, input))
        };
        if let Some(index) = self.ready.iter().position(fits) {
            self.ready[index..].rotate_left(1);
            return Ok(self.ready.last_mut());
        }
        self.building.get_or_insert_with(|| {
            let (gpu, model) = (gpu.clone(), model.clone());
            let arguments: Vec<_> = inputs.iter().cloned().map(Argument::Data).collect();
            let task = AsyncComputeTaskPool::get().spawn(async move {
                let graph = model.onnx().lower(&arguments, None)?;
                let precision = model.settings().precision.unwrap_or(Precision::Full);
                Compiled::new(&gpu, &model, &arguments, &graph, precision)
            });
            (inputs.to_vec(), task)
        });
        Ok(None)
    }
}

impl Lane {
    /// Each run is its own submission, so that the queue orders it after its own inputs' writes.
    fn run(&mut self, gpu: &Gpu, inputs: &[Tensor], seed: u64) -> Result<Readback> {
        let program = &self.compiled.program;
        for (index, input) in inputs.iter().enumerate() {
            program.write_input(index, input)?;
        }
        program.set_seed(seed);
        let mut readback = self.spare.pop().unwrap_or_else(|| program.readback());
        let mut encoder = gpu.device().create_command_encoder(&default());
        program.record(&mut encoder, None);
        readback.request(&mut encoder);
        gpu.queue().submit([encoder.finish()]);
        Ok(readback)
    }

    fn next_answer(&mut self) -> Option<(Request, Result<Outputs>)> {
        let tensors = self.running.front_mut()?.1.poll()?;
        let (question, readback) = self.running.pop_front()?;
        if self.spare.len() < SPARE_READBACKS {
            self.spare.push(readback);
        }
        let names = self.compiled.model.onnx().outputs().iter().map(|port| port.name.clone());
        let outputs = tensors.map(|tensors| Outputs::new(names, tensors));
        Some((question.request, outputs.map_err(Into::into)))
    }
}

fn in_order(model: &NeuralModel, inputs: &BTreeMap<String, Tensor>) -> Result<Vec<Tensor>> {
    let ports = model.onnx().inputs();
    for name in inputs.keys() {
        position(ports, name, "input")?;
    }
    let tensor = |name: &String| {
        let missing = || InferError::Binding(format!("the model's input {name:?} was not given"));
        inputs.get(name).cloned().ok_or_else(missing)
    };
    ports.iter().map(|port| tensor(&port.name)).collect()
}
