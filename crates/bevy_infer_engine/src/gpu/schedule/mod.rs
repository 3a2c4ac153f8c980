//! Decides which kernels a graph needs, and how each tensor lies in memory. It writes no WGSL.

pub mod fusion;
pub mod group;
pub mod lanes;
pub mod region;
pub mod storage;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use self::{
    group::Group,
    storage::{Layout, Storage},
};
use super::{Kernels, Options, Precision, target::Target};
use crate::{
    Graph, Value,
    graph::{Op, Reduction},
};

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
    /// By their operand, the variances that groups compute, each with its group's first root.
    pub variances: HashMap<Value, Vec<(Value, Value)>>,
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

impl<'a> Planner<'a> {
    pub fn new(
        graph: &'a Graph,
        target: &'a Target,
        options: &'a Options,
        groups: &[Group],
    ) -> Self {
        let mut variances = HashMap::<_, Vec<_>>::new();
        for Group { roots, .. } in groups {
            for &root in roots {
                let node = graph.node(root);
                if matches!(node.op, Op::Reduce { kind: Reduction::Variance, .. }) {
                    variances.entry(node.operands[0]).or_default().push((root, roots[0]));
                }
            }
        }
        Self {
            graph,
            target,
            options,
            variances,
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

/// States of a reduction in memory: `count` in a row for each result.
#[derive(Clone, Copy)]
pub struct Partials {
    pub slot: SlotId,
    pub count: usize,
}

impl Partials {
    /// The size of WGSL's `Moments`, which is the largest state.
    const STATE_BYTES: u64 = 48;

    pub fn new(planner: &mut Planner, results: usize, count: usize) -> Self {
        let bytes = (results * count) as u64 * Self::STATE_BYTES;
        Self { slot: planner.add_slot(bytes, SlotKind::Temporary), count }
    }
}
