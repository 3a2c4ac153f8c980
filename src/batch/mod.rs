//! Runs the graph of one item for many at a time, on the CPU or the GPU. Agents and requests both
//! go through it.

mod cpu;
#[cfg(feature = "render")]
pub(crate) mod gpu;
#[cfg(feature = "render")]
pub(crate) mod links;

use crate::{InferError, Precision, builders, error::Result};
use bevy::{prelude::*, tasks::Task};
use bevy_infer_engine::{Error, Graph, Model, graph::Op};
use serde::{Deserialize, Serialize};
use std::{ops::Range, sync::Arc};

/// A model that needs more operations than this for one item is not small.
const MOST_WORK_ON_CPU: u64 = 1 << 22;

/// Where a model runs for an [`Agent`](crate::Agent) or a [`Question`](crate::Question).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Reflect, Serialize, Deserialize)]
#[type_path = "bevy_infer"]
pub enum Device {
    /// The CPU for a small model that takes no picture, and in an app with no renderer; else the
    /// GPU. It does not depend on how many are asking.
    #[default]
    Auto,
    /// Answers in the same tick, with bits that do not depend on who else asks.
    Cpu,
    /// Answers in a later tick, and never makes one wait.
    Gpu,
}

/// The items that go into a runner at one time.
#[derive(Clone, Default)]
pub(crate) struct Questions {
    pub len: usize,
    /// For each input, the elements of item after item. Empty where links alone feed it.
    pub inputs: Vec<Vec<u8>>,
    /// One for each item, or none if the graph draws no random numbers.
    pub seeds: Vec<u64>,
    #[cfg(feature = "render")]
    pub links: Vec<links::Link>,
}

impl Questions {
    pub fn new(inputs: usize) -> Self {
        Self { inputs: vec![Vec::new(); inputs], ..default() }
    }

    pub fn clear(&mut self) {
        self.len = 0;
        self.inputs.iter_mut().for_each(Vec::clear);
        self.seeds.clear();
        #[cfg(feature = "render")]
        self.links.clear();
    }

    /// The elements that some items have in one input.
    fn input(&self, index: usize, items: &Range<usize>) -> &[u8] {
        let each = self.inputs[index].len() / self.len;
        &self.inputs[index][items.start * each..items.end * each]
    }

    fn seeds(&self, items: &Range<usize>) -> &[u64] {
        self.seeds.get(items.clone()).unwrap_or_default()
    }
}

/// What comes of some [`Questions`].
#[derive(Default)]
pub(crate) struct Answers {
    /// For each output that is read, the elements of item after item.
    pub outputs: Vec<Vec<u8>>,
    /// The items whose elements mean nothing.
    failures: Vec<(Range<usize>, InferError)>,
}

impl Answers {
    pub fn has_failures(&self) -> bool {
        !self.failures.is_empty()
    }

    pub fn failure(&self, item: usize) -> Option<&InferError> {
        self.failures.iter().find(|(items, _)| items.contains(&item)).map(|(_, error)| error)
    }

    fn prepare(&mut self, work: &Work, items: usize) {
        self.failures.clear();
        self.outputs.resize(work.read.len(), Vec::new());
        for (bytes, &output) in self.outputs.iter_mut().zip(&work.read) {
            bytes.resize(items * work.output_bytes(output), 0);
        }
    }
}

/// Programs for one [`Work`] on one device.
pub(crate) trait Runner: Send + Sync {
    fn is_on_gpu(&self) -> bool;

    /// Starts on a program that suits this many items, if there is none.
    fn expect(&mut self, _items: usize) {}

    /// The most items that it can take at present without holding up the frame.
    fn room(&self) -> usize {
        usize::MAX
    }

    /// There must be at least one item.
    fn submit(&mut self, questions: &Questions);

    /// Fills in the answers to the oldest submission, if they are ready. On the CPU they are at
    /// once, and must be taken before the next.
    fn receive(&mut self, answers: &mut Answers) -> bool;
}

/// What is done for each item.
pub(crate) struct Work {
    pub graph: Graph,
    /// The outputs that go to the CPU.
    pub read: Vec<usize>,
    precision: Precision,
    pub is_random: bool,
}

impl Work {
    pub fn new(graph: Graph, read: Vec<usize>, precision: Precision) -> Arc<Self> {
        Arc::new(Self { is_random: graph.is_random(), graph, read, precision })
    }

    /// The bytes that an item has in an output.
    pub fn output_bytes(&self, output: usize) -> usize {
        let ty = self.graph.ty(self.graph.outputs()[output].value);
        ty.len() * ty.dtype.size()
    }

    /// For one item, the graph itself, since not every graph can be batched.
    fn graph_for(&self, capacity: usize) -> Result<Graph> {
        Ok(if capacity == 1 { self.graph.clone() } else { self.graph.batched(capacity)? })
    }

    /// The elements of the largest tensor that each item has for itself.
    fn item_len(&self) -> usize {
        let own = self.graph.values().filter(|&value| self.graph.constant(value).is_none());
        own.map(|value| self.graph.ty(value).len()).fold(1, usize::max)
    }

    fn suits_cpu(&self) -> bool {
        let is_wgsl = |value| matches!(self.graph.node(value).op, Op::Wgsl(_));
        self.graph.work() <= MOST_WORK_ON_CPU && !self.graph.values().any(is_wgsl)
    }
}

/// The devices that an app has.
#[derive(Clone, Default)]
pub(crate) struct Backend {
    /// `None` until the engine has started.
    #[cfg(feature = "render")]
    pub gpu: Option<Result<bevy_infer_engine::gpu::Gpu>>,
    #[cfg(feature = "render")]
    pub errands: links::Errands,
    /// Counts the GPUs that there have been.
    pub epoch: u32,
}

impl Backend {
    /// Whether [`Self::runner`] can tell yet what `device` means.
    pub fn knows(&self, device: Device) -> bool {
        device == Device::Cpu || self.has_started()
    }

    /// Runs `build` on a task.
    pub fn spawn<T: Send + 'static>(
        &self,
        build: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Task<Result<T>> {
        let backend = self.clone();
        #[cfg(feature = "render")]
        if let Some(Ok(gpu)) = &self.gpu {
            return gpu::spawn(gpu, move |_| build(&backend));
        }
        builders::FOR_BATCHES.spawn(async move { build(&backend) })
    }

    /// Blocks while a program for about that many `items` is built. `work` comes from `model`.
    pub fn runner(
        &self,
        model: &Model,
        work: &Arc<Work>,
        device: Device,
        items: usize,
    ) -> Result<Box<dyn Runner>> {
        let mut shapes = model.inputs().iter().filter_map(|input| input.dims.as_ref());
        let is_small = !shapes.any(|dims| dims.len() > 3) && work.suits_cpu();
        if device == Device::Gpu || (device == Device::Auto && !is_small) {
            match self.gpu_runner(work, items) {
                // There is no GPU that can run networks, or it lacks a type such as f64.
                Err(InferError::Engine(Error::Unsupported(_))) if device == Device::Auto => {}
                Err(_) if device == Device::Auto && !self.has_gpu() => {}
                runner => return runner,
            }
        }
        Ok(Box::new(cpu::CpuRunner::new(work.clone())?))
    }
}

#[cfg(feature = "render")]
impl Backend {
    fn has_started(&self) -> bool {
        self.gpu.is_some()
    }

    fn has_gpu(&self) -> bool {
        matches!(self.gpu, Some(Ok(_)))
    }

    fn gpu_runner(&self, work: &Arc<Work>, items: usize) -> Result<Box<dyn Runner>> {
        let gpu = self.gpu.clone().unwrap_or(Err(InferError::NoRenderer))?;
        Ok(Box::new(gpu::GpuRunner::new(gpu, self.errands.clone(), work.clone(), items)?))
    }
}

#[cfg(not(feature = "render"))]
impl Backend {
    fn has_started(&self) -> bool {
        true
    }

    fn has_gpu(&self) -> bool {
        false
    }

    fn gpu_runner(&self, _: &Arc<Work>, _: usize) -> Result<Box<dyn Runner>> {
        Err(InferError::NoRenderer)
    }
}
