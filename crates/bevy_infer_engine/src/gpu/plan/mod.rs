//! From a graph to plain data: shaders, a pool of buffers, and dispatches.

mod bands;
pub mod fusion;
pub mod lanes;
pub mod pool;
pub mod region;
pub mod storage;

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
    sync::Arc,
};

use self::{
    fusion::Group,
    storage::{Layout, Storage},
};
use super::{
    Kernels, Options, Precision,
    kernels::{self, Partials},
    shader::Kernel,
    target::Target,
    words,
};
use crate::{DType, Error, Graph, Result, Value, graph::Op, optimize};

/// Everything that a run needs, short of GPU objects.
pub struct Plan {
    pub buffers: Vec<Buffer>,
    pub dispatches: Vec<Dispatch>,
    /// The buffer of each graph input.
    pub inputs: Vec<usize>,
    /// The buffer of each graph output.
    pub outputs: Vec<usize>,
    /// The buffer whose first word kernels set when an f16 overflows.
    pub overflow: usize,
    /// The buffer of the random seed, if anything reads it.
    pub seed: Option<usize>,
}

pub struct Buffer {
    pub bytes: u64,
    /// Data that never changes.
    pub constant: Option<Arc<[u8]>>,
}

pub struct Dispatch {
    pub label: String,
    pub source: Arc<str>,
    pub is_untrusted: bool,
    /// Binding 0.
    pub uniforms: Vec<u32>,
    /// Bindings from 1 up.
    pub bindings: Vec<Binding>,
    pub workgroups: u32,
}

pub struct Binding {
    pub buffer: usize,
    pub bytes: Range<u64>,
    pub writable: bool,
}

/// Memory that holds one thing, before buffers are shared out.
pub struct Slot {
    pub bytes: u64,
    pub kind: SlotKind,
}

pub enum SlotKind {
    /// Read or written from outside the run, so one buffer that nothing else uses.
    Exposed,
    Constant(Arc<[u8]>),
    /// Needed only from the kernel that writes it to the last that reads it.
    Temporary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SlotId(pub usize);

/// The state that kernels share while they are generated.
pub struct Planner<'a> {
    pub graph: &'a Graph,
    pub target: &'a Target,
    pub options: &'a Options,
    pub groups: &'a [Group],
    pub slots: Vec<Slot>,
    /// The values that kernels so far have left in memory.
    pub stored: HashMap<Value, Storage>,
    /// Statistics that a convolution has gathered, by the first root of the group that needs them.
    pub partials: HashMap<Value, Partials>,
    /// Packed weights, by their value and a description of the packing.
    pub packed: HashMap<(Value, String), SlotId>,
    pub overflow: SlotId,
    lanes: Vec<Option<usize>>,
    is_activation: Vec<bool>,
    outputs: BTreeSet<Value>,
}

impl Plan {
    pub fn new(graph: &Graph, target: &Target, options: &Options) -> Result<Self> {
        let graph = &match options.kernels {
            Kernels::Tuned => optimize::optimize(graph)?,
            Kernels::Reference => optimize::legalize(graph)?,
        };
        if let Some(value) = graph.values().find(|&value| graph.ty(value).dtype == DType::F64) {
            let refusal = Error::Unsupported("GPUs have no f64; run this model on the CPU".into());
            return Err(refusal.within(graph.label(value)));
        }
        let limits = graph.limits();
        let groups = fusion::group(graph, target, options.kernels);
        let mut planner = Planner::new(graph, target, options, &groups);

        let mut seed = None;
        for value in graph.values() {
            let slot = match graph.node(value).op {
                Op::Input(_) => {
                    planner.add_slot(words::byte_size(graph.ty(value)), SlotKind::Exposed)
                }
                Op::Seed => *seed.insert(planner.add_slot(8, SlotKind::Exposed)),
                _ => continue,
            };
            planner.stored.insert(value, Storage { slot, layout: Layout::Dense });
        }
        let mut generated: Vec<Kernel> = Vec::new();
        let mut constant_bytes = 0;
        for group in &groups {
            let (label, known_slots) = (graph.label(group.roots[0]), planner.slots.len());
            generated.extend(kernels::generate(&mut planner, group).map_err(|e| e.within(label))?);
            // Each kernel has its own copy of its constants, so these can pile up.
            let constants = planner.slots[known_slots..]
                .iter()
                .filter(|slot| matches!(slot.kind, SlotKind::Constant(_)));
            constant_bytes += constants.map(|slot| slot.bytes).sum::<u64>();
            limits.check_plan(constant_bytes)?;
        }
        let mut outputs = Vec::new();
        for port in graph.outputs() {
            outputs.push(match graph.constant(port.value) {
                Some(tensor) => {
                    constant_bytes += words::byte_size(tensor.ty());
                    limits.check_plan(constant_bytes)?;
                    planner.add_constant(words::encode(tensor).bytes())
                }
                None => planner.stored[&port.value].slot,
            });
        }

        let pool = pool::Pool::new(&planner.slots, &generated, target)?;
        limits.check_plan(pool.buffers.iter().map(|buffer| buffer.bytes).sum())?;
        let mut dispatches = Vec::new();
        for kernel in &generated {
            dispatches.extend(
                bands::split(&planner, &pool, kernel).map_err(|e| e.within(&kernel.label))?,
            );
        }
        let input = |port: &crate::Port| pool.buffer(planner.stored[&port.value].slot);
        Ok(Self {
            dispatches,
            inputs: graph.inputs().iter().map(input).collect(),
            outputs: outputs.into_iter().map(|slot| pool.buffer(slot)).collect(),
            overflow: pool.buffer(planner.overflow),
            seed: seed.map(|slot| pool.buffer(slot)),
            buffers: pool.buffers,
        })
    }
    /// For each dispatch, those whose results it reads.
    pub fn feeders(&self) -> Vec<BTreeSet<usize>> {
        let mut writers: Vec<Vec<usize>> = vec![Vec::new(); self.buffers.len()];
        let mut feeders = Vec::new();
        for (index, dispatch) in self.dispatches.iter().enumerate() {
            let bound = |writable| dispatch.bindings.iter().filter(move |b| b.writable == writable);
            feeders.push(bound(false).flat_map(|read| &writers[read.buffer]).copied().collect());
            for written in bound(true) {
                // The bands of one kernel share its source, and each writes a part.
                let writers = &mut writers[written.buffer];
                writers.retain(|&i| Arc::ptr_eq(&self.dispatches[i].source, &dispatch.source));
                writers.push(index);
            }
        }
        feeders
    }
}

impl<'a> Planner<'a> {
    fn new(
        graph: &'a Graph,
        target: &'a Target,
        options: &'a Options,
        groups: &'a [Group],
    ) -> Self {
        Self {
            graph,
            target,
            options,
            groups,
            slots: vec![Slot { bytes: 4, kind: SlotKind::Exposed }],
            stored: HashMap::new(),
            partials: HashMap::new(),
            packed: HashMap::new(),
            overflow: SlotId(0),
            lanes: lanes::choose(graph),
            is_activation: storage::find_activations(graph),
            outputs: graph.outputs().iter().map(|port| port.value).collect(),
        }
    }

    pub fn is_tuned(&self) -> bool {
        self.options.kernels == Kernels::Tuned
    }

    pub fn is_half(&self) -> bool {
        self.is_tuned() && self.options.precision == Precision::Half
    }

    /// The lane axis for a kernel that is free to choose one for `value`.
    pub fn lane(&self, value: Value) -> Option<usize> {
        self.lanes[value.0].filter(|_| self.is_tuned())
    }

    pub fn add_slot(&mut self, bytes: u64, kind: SlotKind) -> SlotId {
        self.slots.push(Slot { bytes, kind });
        SlotId(self.slots.len() - 1)
    }

    pub fn add_constant(&mut self, data: &[u8]) -> SlotId {
        self.add_slot(data.len() as u64, SlotKind::Constant(data.into()))
    }

    /// Makes room for `value`, which a kernel produces in quads along `lane` or one at a time.
    pub fn allocate(&mut self, value: Value, lane: Option<usize>) -> Storage {
        let ty = self.graph.ty(value);
        let (layout, kind) = if self.outputs.contains(&value) {
            (Layout::Dense, SlotKind::Exposed)
        } else {
            let half = self.is_half() && self.is_activation[value.0];
            (Layout::choose(ty, lane, half), SlotKind::Temporary)
        };
        Storage { slot: self.add_slot(layout.bytes(ty), kind), layout }
    }
}
