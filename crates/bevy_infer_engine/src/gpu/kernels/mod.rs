//! The kernels: for each, a chooser in Rust beside its WGSL template.

mod custom;
mod lines;
mod map;
mod product;
mod reduce;
mod scatter;

use super::{
    schedule::{
        Planner,
        group::{Group, is_heavy},
        storage::Walk,
    },
    shader::{Kernel, Launch},
};
use crate::{Result, graph::Op};

/// Threads in a workgroup of the kernels that give each thread its own results.
const THREADS: usize = 128;

/// The kernels that compute `group`, in order.
pub fn generate(planner: &mut Planner, group: &Group) -> Result<Vec<Kernel>> {
    let node = planner.graph.node(group.roots[0]);
    match node.op {
        Op::Reduce { .. } if is_heavy(planner.graph, node) => reduce::generate(planner, group),
        Op::Scan { axis, combine } => lines::scan(planner, group, axis, combine).map(|k| vec![k]),
        Op::Scatter { axis, combine } => scatter::generate(planner, group, axis, combine),
        Op::ArgSort { axis, descending } => {
            lines::sort(planner, group, axis, descending).map(|k| vec![k])
        }
        Op::Wgsl(ref source) => custom::generate(planner, group, source).map(|k| vec![k]),
        _ if product::applies(planner, node) => product::generate(planner, group),
        _ => map::generate(planner, group).map(|kernel| vec![kernel]),
    }
}

/// A profile's name for a kernel.
fn label(planner: &Planner, group: &Group, kernel: &str) -> String {
    let root = group.roots[0];
    format!("{} {:?} | {kernel}", planner.graph.label(root), planner.graph.ty(root).shape)
}

/// Starts a thread for each step of `walk`, which covers the group's roots but for whole `lines`.
fn launch_over(
    planner: &Planner,
    group: &Group,
    template: &'static str,
    walk: &Walk,
    lines: Option<usize>,
) -> Launch {
    let shape = planner.graph.ty(group.roots[0]).shape.clone();
    let (own_walk, of_members) = (walk.clone(), group.reach());
    let reach = Box::new(move |groups: std::ops::Range<usize>| {
        let mut region = own_walk.region(groups.start * THREADS, groups.end * THREADS - 1);
        if let Some(axis) = lines {
            region[axis] = (0, shape[axis] - 1);
        }
        of_members(region)
    });
    Launch::new(
        template,
        label(planner, group, template),
        THREADS,
        walk.len().div_ceil(THREADS),
        reach,
    )
}
