//! The kernel around a user's WGSL function: a thread for each element, and helpers that hide how
//! tensors lie in memory.

use minijinja::context;

use super::{THREADS, launch_over};
use crate::{
    Result,
    gpu::{
        schedule::{Planner, group::Group, storage::Walk},
        shader::{Body, Kernel, Shader, wgsl_type},
    },
};

pub fn generate(planner: &mut Planner, group: &Group, source: &str) -> Result<Kernel> {
    let graph = planner.graph;
    let node = graph.node(group.roots[0]);
    let walk = Walk::new(&node.ty.shape, None);
    let launch = launch_over(planner, group, "custom", &walk, None);
    let mut shader = Shader::new(planner);
    let extents = |shader: &mut Shader, shape: &[usize]| -> Vec<String> {
        shape.iter().map(|&extent| shader.offset(extent as isize)).collect()
    };

    let mut inputs = Vec::new();
    for &input in &node.operands {
        let (ty, mut load) = (graph.ty(input), Body::default());
        let at: Vec<String> = (0..ty.rank()).map(|axis| format!("inside{axis}")).collect();
        let element = shader.load(&mut load, input, None, &at).lane(0);
        inputs.push(context! {
            element,
            load => load.text,
            type => wgsl_type(ty.dtype, false),
            extents => extents(&mut shader, &ty.shape),
        });
    }

    let mut locate = Body::default();
    let at = shader.locate(&mut locate, "step", &walk);
    shader.declare_store(group, None, None);
    let context = context! {
        source, inputs, at,
        threads => THREADS,
        steps => shader.size(walk.len()),
        extents => extents(&mut shader, &node.ty.shape),
        locate => locate.text,
        store => shader.call_store(group, &at, &["result".into()]),
    };
    Ok(Kernel { is_untrusted: true, ..shader.finish(launch, context)? })
}
