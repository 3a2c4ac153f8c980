//! Runs items on the GPU, and collects their answers in later frames.

use super::{
    Answers, Questions, Runner, Work,
    links::{Errand, Errands, Landing, Link, Outcome, locked},
};
use crate::{Precision, Tensor, builders, error::Result};
use bevy::{
    prelude::*,
    tasks::{Task, futures::check_ready},
};
use bevy_infer_engine::gpu::{Gpu, Options, Program, Readback, byte_size};
use std::{
    collections::VecDeque,
    ops::Range,
    sync::{Arc, Mutex},
};

/// A program for several items has no tensor with more elements: every device binds as many.
const MOST_ELEMENTS: usize = 1 << 25;
/// A run takes no less time for having fewer elements, or fewer items, than these.
const FREE_ELEMENTS: usize = 1 << 16;
const FREE_ITEMS: usize = 256;
/// The runs that one submission may take while a larger program is being built.
const MOST_STOPGAP_RUNS: usize = 8;
/// Idle staging buffers kept for a program.
const SPARE_READBACKS: usize = 16;

pub(super) struct GpuRunner {
    gpu: Gpu,
    errands: Errands,
    work: Arc<Work>,
    /// Never empty. Capacities are powers of two, in ascending order.
    lanes: Vec<Lane>,
    building: Option<(usize, Task<Result<Lane>>)>,
    least_capacity: usize,
    most_capacity: usize,
    /// The runs of each submission that is on its way, oldest first.
    flights: VecDeque<Vec<Run>>,
}

struct Lane {
    capacity: usize,
    /// Locked from the writing of a run's inputs to its submission, which the renderer may do.
    program: Arc<Mutex<Program>>,
    spare: Vec<Readback>,
}

struct Run {
    items: Range<usize>,
    capacity: usize,
    landing: Landing,
    outputs: Option<Result<Vec<Tensor>>>,
}

/// Runs `build` on a task, out of reach of the app's handler for the device's errors.
pub(super) fn spawn<T: Send + 'static>(
    gpu: &Gpu,
    build: impl FnOnce(&Gpu) -> Result<T> + Send + 'static,
) -> Task<Result<T>> {
    let gpu = gpu.clone();
    builders::FOR_BATCHES.spawn(async move { gpu.await_errors(|| build(&gpu)).await? })
}

/// Writes a run's inputs and submits what `record` records. Each run is its own submission, so
/// that the queue orders it after its own writes.
pub(crate) fn launch<'a>(
    gpu: &Gpu,
    program: &Program,
    capacity: usize,
    inputs: impl ExactSizeIterator<Item = &'a [u8]>,
    seeds: &[u64],
    record: impl FnOnce(&Program, &mut wgpu::CommandEncoder),
) {
    let write = |index, bytes| gpu.queue().write_buffer(program.input_buffer(index), 0, bytes);
    match seeds {
        [] => {}
        &[seed] if capacity == 1 => program.set_seed(seed),
        seeds => write(inputs.len(), bytemuck::cast_slice(seeds)),
    }
    for (index, bytes) in inputs.enumerate().filter(|(_, bytes)| !bytes.is_empty()) {
        let ty = program.input_type(index);
        let whole = ty.len() * ty.dtype.size();
        if byte_size(ty) == whole as u64 {
            write(index, bytes);
        } else {
            // The program converts the types that the GPU lacks.
            let mut padded = bytes.to_vec();
            padded.resize(whole, 0);
            let written =
                Tensor::from_bytes(ty, &padded).and_then(|t| program.write_input(index, &t));
            written.expect("the tensor has the input's own type");
        }
    }
    let mut encoder = gpu.device().create_command_encoder(&default());
    record(program, &mut encoder);
    gpu.queue().submit([encoder.finish()]);
}

impl Lane {
    fn new(gpu: &Gpu, work: &Work, capacity: usize) -> Result<Self> {
        let options = Options { precision: work.precision, ..default() };
        let program = gpu.compile(&work.graph_for(capacity)?, &options)?;
        Ok(Self { capacity, program: Arc::new(program.into()), spare: Vec::new() })
    }
}

impl GpuRunner {
    /// Blocks while a program for `items` compiles.
    pub fn new(gpu: Gpu, errands: Errands, work: Arc<Work>, items: usize) -> Result<Self> {
        let items_within = |elements: usize| 1 << (elements / work.item_len()).max(1).ilog2();
        // An overflow fails a whole run, and one item must not fail another.
        let most_capacity =
            if work.precision == Precision::Half { 1 } else { items_within(MOST_ELEMENTS) };
        let mut runner = Self {
            least_capacity: FREE_ITEMS.min(items_within(FREE_ELEMENTS)),
            most_capacity,
            gpu,
            errands,
            work,
            lanes: Vec::new(),
            building: None,
            flights: default(),
        };
        let capacity = runner.capacity_for(items);
        let lane = match Lane::new(&runner.gpu, &runner.work, capacity) {
            Err(error) if capacity > 1 => {
                let lane = Lane::new(&runner.gpu, &runner.work, 1)?;
                warn!("A model runs once for each that asks: {error}");
                runner.most_capacity = 1;
                lane
            }
            lane => lane?,
        };
        runner.lanes.push(lane);
        Ok(runner)
    }

    fn capacity_for(&self, items: usize) -> usize {
        items.next_power_of_two().max(self.least_capacity).min(self.most_capacity)
    }

    fn largest(&self) -> usize {
        self.lanes[self.lanes.len() - 1].capacity
    }

    fn start(&mut self, lane: usize, questions: &Questions, items: Range<usize>) -> Run {
        let Lane { capacity, program, spare } = &mut self.lanes[lane];
        let new = || self.gpu.catch_errors(|| locked(program).readback_of(&self.work.read));
        let mut readback = match spare.pop().map_or_else(new, Ok) {
            Ok(readback) => readback,
            Err(refusal) => {
                let outputs = Some(Err(refusal.into()));
                return Run { items, capacity: *capacity, landing: default(), outputs };
            }
        };
        let inputs = (0..questions.inputs.len()).map(|index| questions.input(index, &items));
        let seeds = questions.seeds(&items);
        let links = questions.links.iter().filter(|link| items.contains(&link.item));
        let links = links.map(|link| Link { item: link.item - items.start, ..link.clone() });
        let (links, landing) = (links.collect::<Vec<_>>(), Landing::default());
        if links.is_empty() {
            launch(&self.gpu, &locked(program), *capacity, inputs, seeds, |program, encoder| {
                program.record(encoder, None);
                readback.request(encoder);
            });
            *locked(&landing) = Some(Outcome { readback, failures: Vec::new() });
        } else {
            let (inputs, seeds) = (inputs.map(Vec::from).collect(), seeds.into());
            locked(&self.errands).push(Errand {
                gpu: self.gpu.clone(),
                program: program.clone(),
                capacity: *capacity,
                questions: Questions { len: items.len(), inputs, seeds, links },
                readback,
                landing: landing.clone(),
            });
        }
        Run { items, capacity: *capacity, landing, outputs: None }
    }
}

impl Runner for GpuRunner {
    fn is_on_gpu(&self) -> bool {
        true
    }

    fn expect(&mut self, items: usize) {
        if let Some(built) = self.building.as_mut().and_then(|(_, task)| check_ready(task))
            && let Some((capacity, _)) = self.building.take()
        {
            match built {
                Ok(lane) => self.lanes.push(lane),
                Err(error) if capacity > self.largest() => {
                    self.most_capacity = self.largest();
                    warn!("A model stays at {} items a run: {error}", self.most_capacity);
                }
                Err(_) => self.least_capacity = capacity * 2,
            }
            self.lanes.sort_by_key(|lane| lane.capacity);
        }
        let capacity = self.capacity_for(items);
        let suits = |lane: &Lane| lane.capacity == capacity || lane.capacity == 2 * capacity;
        if items > 0 && self.building.is_none() && !self.lanes.iter().any(suits) {
            let work = self.work.clone();
            let build = spawn(&self.gpu, move |gpu| Lane::new(gpu, &work, capacity));
            self.building = Some((capacity, build));
        }
    }

    fn room(&self) -> usize {
        match self.largest() {
            largest if largest < self.most_capacity => largest * MOST_STOPGAP_RUNS,
            _ => usize::MAX,
        }
    }

    fn submit(&mut self, questions: &Questions) {
        let (mut runs, mut next) = (Vec::new(), 0);
        while next < questions.len {
            let lane = self.lanes.iter().position(|lane| next + lane.capacity >= questions.len);
            let lane = lane.unwrap_or(self.lanes.len() - 1);
            let items = next..questions.len.min(next + self.lanes[lane].capacity);
            next = items.end;
            runs.push(self.start(lane, questions, items));
        }
        self.flights.push_back(runs);
    }

    fn receive(&mut self, answers: &mut Answers) -> bool {
        let Some(runs) = self.flights.front_mut() else { return false };
        // Fails only when waiting, which this does not.
        _ = self.gpu.device().poll(wgpu::PollType::Poll);
        for Run { landing, outputs, .. } in runs.iter_mut().filter(|run| run.outputs.is_none()) {
            let arrived = locked(landing).as_mut().and_then(|outcome| outcome.readback.poll());
            let Some(arrived) = arrived else { return false };
            *outputs = Some(arrived.map_err(Into::into));
        }
        answers.prepare(&self.work, runs[runs.len() - 1].items.end);
        let runs = self.flights.pop_front().into_iter().flatten();
        for Run { items, capacity, landing, outputs } in runs {
            let outputs = outputs.expect("all runs have arrived");
            // A run that was refused its staging buffers has no outcome.
            let outcome =
                locked(&landing).take().map(|Outcome { readback, failures }| (readback, failures));
            let (readback, failures) = outcome.unzip();
            for (item, error) in failures.into_iter().flatten() {
                answers.failures.push((items.start + item..items.start + item + 1, error));
            }
            match outputs {
                Ok(tensors) => {
                    for (all, tensor) in answers.outputs.iter_mut().zip(tensors) {
                        let each = tensor.bytes().len() / capacity;
                        all[items.start * each..items.end * each]
                            .copy_from_slice(&tensor.bytes()[..items.len() * each]);
                    }
                }
                Err(error) => answers.failures.push((items, error)),
            }
            let lane = self.lanes.iter_mut().find(|lane| lane.capacity == capacity);
            if let Some(lane) = lane.filter(|lane| lane.spare.len() < SPARE_READBACKS) {
                lane.spare.extend(readback);
            }
        }
        true
    }
}
