//! Cuts a kernel into dispatches over ranges of its workgroups. A dispatch holds only so many
//! workgroups, and sees only two neighbouring segments of a tensor that exceeds a binding.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use super::{Binding, Dispatch, pool::Pool};
use crate::{
    Error, Result, Value,
    gpu::{
        schedule::{
            Planner, SlotId,
            region::{self, Region},
            storage::Walk,
        },
        shader::{FIRST_GROUP, Kernel},
    },
};

pub fn split(planner: &Planner, pool: &Pool, kernel: &Kernel) -> Result<Vec<Dispatch>> {
    let most = planner.target.limits.max_compute_workgroups_per_dimension as usize;
    let mut dispatches = Vec::new();
    let mut first = 0;
    while first < kernel.workgroups {
        let mut count = most.min(kernel.workgroups - first);
        dispatches.push(loop {
            match dispatch(planner, pool, kernel, first..first + count) {
                Some(dispatch) => break dispatch,
                None if count > 1 => count = count.div_ceil(2),
                None => {
                    return Err(Error::Limit(format!(
                        "it reads across more of a tensor than two bindings of {} bytes hold",
                        planner.target.segment_bytes()
                    )));
                }
            }
        });
        first += count;
    }
    Ok(dispatches)
}

/// The dispatch of some workgroups, unless they reach too far in some tensor.
fn dispatch(
    planner: &Planner,
    pool: &Pool,
    kernel: &Kernel,
    groups: Range<usize>,
) -> Option<Dispatch> {
    let segment_bytes = planner.target.segment_bytes();
    let needs_window = kernel.bindings.iter().any(|binding| pool.segments(binding.slot).len() > 2);
    let reached =
        if needs_window { reach(planner, kernel, groups.clone()) } else { HashMap::new() };

    let mut uniforms = kernel.uniforms.clone();
    uniforms[FIRST_GROUP] = groups.start as u32;
    let mut bindings = Vec::new();
    for binding in &kernel.bindings {
        let mut segments = pool.segments(binding.slot);
        if let Some(window) = binding.window.filter(|_| segments.len() > 2) {
            let bytes = reached.get(&binding.slot)?;
            let first = ((bytes.start / segment_bytes) as usize).min(segments.len() - 2);
            if bytes.end > (first as u64 + 2) * segment_bytes {
                return None;
            }
            uniforms[window.base_uniform] =
                (first as u64 * segment_bytes / window.item_bytes) as u32;
            segments = &segments[first..first + 2];
        }
        bindings.extend(segments.iter().map(|(buffer, bytes)| Binding {
            buffer: *buffer,
            bytes: bytes.clone(),
            writable: binding.writable,
        }));
    }
    let (label, source) = (kernel.label.clone(), kernel.source.clone());
    let (is_untrusted, workgroups) = (kernel.is_untrusted, groups.len() as u32);
    Some(Dispatch { label, source, is_untrusted, uniforms, bindings, workgroups })
}

/// The bytes of each tensor on which the results of some workgroups depend.
fn reach(planner: &Planner, kernel: &Kernel, groups: Range<usize>) -> HashMap<SlotId, Range<u64>> {
    let graph = planner.graph;
    let is_written =
        |slot| kernel.bindings.iter().any(|bound| bound.slot == slot && bound.writable);
    let mut pending: BTreeMap<Value, Region> = (kernel.reach)(groups).into_iter().collect();
    let mut reached = HashMap::new();
    while let Some((value, region)) = pending.pop_last() {
        if let Some(storage) = planner.stored.get(&value) {
            let ty = graph.ty(value);
            let steps = Walk::new(&ty.shape, storage.layout.lane()).steps(&region);
            let item = storage.layout.item_bytes(ty.dtype);
            reached.insert(
                storage.slot,
                *steps.start() as u64 * item..(*steps.end() as u64 + 1) * item,
            );
            if !is_written(storage.slot) {
                continue;
            }
        }
        for (index, &operand) in graph.node(value).operands.iter().enumerate() {
            let needed = region::of_operand(graph, value, index, &region);
            let joint = pending.entry(operand).or_insert_with(|| needed.clone());
            for (span, needed) in joint.iter_mut().zip(needed) {
                *span = (span.0.min(needed.0), span.1.max(needed.1));
            }
        }
    }
    reached
}
