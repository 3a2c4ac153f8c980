//! From a graph to plain data: runs the stages before it, shares out buffers and cuts dispatches.

mod bands;
mod pool;

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use super::{
    Kernels, Options, kernels,
    schedule::{
        Planner, SlotKind, fusion,
        storage::{Layout, Storage},
    },
    shader::Kernel,
    target::Target,
    words,
};
use crate::{DType, Error, Graph, Result, graph::Op, optimize};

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
