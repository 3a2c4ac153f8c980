//! Orders a graph's kernels and gives each a buffer from a pool.

use std::collections::BTreeSet;

use super::{
    fusion::Fusion,
    kernels,
    matrix::PackedWeights,
    memory::{Kernel, Place, Store},
};
use crate::{Graph, Result, TensorType, Value, graph::Op};

#[derive(Default)]
pub(super) struct Plan {
    pub steps: Vec<Step>,
    pub buffer_bytes: Vec<usize>,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Place>,
    pub seed: Option<usize>,
    /// The sum of `buffer_bytes`.
    bytes: u64,
}

pub(super) struct Step {
    pub kernel: Kernel,
    pub operands: Vec<Place>,
    pub buffer: usize,
    pub bytes: usize,
    pub label: String,
}

pub(super) struct Input {
    pub name: String,
    pub ty: TensorType,
    pub buffer: usize,
}

impl Plan {
    pub fn new(graph: &Graph, weights: &mut PackedWeights) -> Result<Self> {
        let fusion = Fusion::new(graph);
        let homes = &fusion.homes;
        let home = |value: Value| homes[value.0].0;
        let mut uses = vec![0usize; homes.len()];
        graph.inputs().iter().chain(graph.outputs()).for_each(|port| uses[home(port.value)] += 1);
        for value in graph.values().rev() {
            if uses[value.0] > 0 {
                fusion.sources(graph, value).iter().for_each(|&source| uses[home(source)] += 1);
            }
        }

        let bytes = |value: Value| graph.ty(value).len() * graph.ty(value).dtype.size();
        let place = |buffers: &[usize], value: Value| Place {
            ty: graph.ty(value).clone(),
            store: match graph.constant(homes[value.0]) {
                Some(tensor) => Store::Constant(tensor.clone()),
                None => Store::Buffer { index: buffers[home(value)], bytes: bytes(value) },
            },
        };
        let mut plan = Self::default();
        let (mut buffers, mut free) = (vec![0; homes.len()], BTreeSet::new());
        for value in graph.values() {
            match graph.node(value).op {
                _ if uses[value.0] == 0 => {}
                Op::Constant(_) => {}
                // These are written before a run, so no kernel may have had their buffers.
                Op::Input(_) => buffers[value.0] = plan.buffer(bytes(value), &mut BTreeSet::new()),
                Op::Seed => {
                    buffers[value.0] = plan.buffer(bytes(value), &mut BTreeSet::new());
                    plan.seed = Some(buffers[value.0]);
                    uses[value.0] += 1;
                }
                _ => {
                    let sources = fusion.sources(graph, value);
                    buffers[value.0] = plan.buffer(bytes(value), &mut free);
                    // Before the kernel, whose tables grow with its tensors.
                    graph.limits().check_plan(plan.bytes)?;
                    plan.steps.push(Step {
                        kernel: kernels::choose(graph, value, &fusion, weights)?,
                        operands: sources.iter().map(|&source| place(&buffers, source)).collect(),
                        buffer: buffers[value.0],
                        bytes: bytes(value),
                        label: graph.label(value).into(),
                    });
                    for &source in sources {
                        uses[home(source)] -= 1;
                        if uses[home(source)] == 0 && graph.constant(homes[source.0]).is_none() {
                            let buffer = buffers[home(source)];
                            free.insert((plan.buffer_bytes[buffer], buffer));
                        }
                    }
                }
            }
        }
        plan.inputs.extend(graph.inputs().iter().map(|port| Input {
            name: port.name.clone(),
            ty: graph.ty(port.value).clone(),
            buffer: buffers[port.value.0],
        }));
        plan.outputs.extend(graph.outputs().iter().map(|port| place(&buffers, port.value)));
        graph.limits().check_plan(plan.bytes)?;
        Ok(plan)
    }

    /// The buffer in `free`, which has each one's size first, that is nearest in size, or else a new one.
    fn buffer(&mut self, bytes: usize, free: &mut BTreeSet<(usize, usize)>) -> usize {
        let neighbours = [free.range((bytes, 0)..).next(), free.range(..(bytes, 0)).next_back()];
        let nearest = neighbours.into_iter().flatten().min_by_key(|(size, _)| size.abs_diff(bytes));
        let (size, buffer) = nearest.copied().unwrap_or_else(|| {
            self.buffer_bytes.push(0);
            (0, self.buffer_bytes.len() - 1)
        });
        free.remove(&(size, buffer));
        self.buffer_bytes[buffer] = size.max(bytes);
        self.bytes += bytes.saturating_sub(size) as u64;
        buffer
    }
}
