//! The kernel for any value that has a load hook: each thread computes one quad or element.

use minijinja::context;

use super::{THREADS, label, launch_over};
use crate::{
    Result,
    gpu::{
        schedule::{Planner, group::Group, storage::Walk},
        shader::{Body, Kernel, Shader},
    },
    graph::Op,
};

pub fn generate(planner: &mut Planner, group: &Group) -> Result<Kernel> {
    let root = group.roots[0];
    let node = planner.graph.node(root);
    let lane = planner.lane(root);
    let walk = Walk::new(&node.ty.shape, lane);
    let mut launch = launch_over(planner, group, "map", &walk, None);
    match &node.op {
        Op::Conv(conv) if lane.is_some() && conv.groups == node.ty.shape[1] => {
            launch.label = label(planner, group, "depthwise");
        }
        Op::Conv(_) | Op::MatMul => launch.label = label(planner, group, "reference"),
        _ => {}
    }

    let mut shader = Shader::new(planner);
    let mut body = Body::default();
    let at = shader.locate(&mut body, "step", &walk);
    let result = shader.load(&mut body, root, lane, &at).expression(node.ty.dtype, lane.is_some());
    shader.declare_store(group, lane, None);
    body.text += &shader.call_store(group, &at, &[result]);
    let steps = shader.size(walk.len());
    shader.finish(launch, context! { threads => THREADS, steps, body => body.text })
}
