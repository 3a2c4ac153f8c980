//! The kernels that work along whole lines of one axis: scan, scatter and sort.

use minijinja::context;

use super::{THREADS, launch_over};
use crate::{
    Result, Value,
    gpu::{
        plan::{Planner, fusion::Group, storage::Walk},
        shader::{Body, Kernel, Shader, Term},
    },
    graph::Binary,
};

/// A thread's place: the statements that find it, and its coordinates.
struct Line {
    body: Body,
    at: Vec<String>,
    axis: usize,
    steps: String,
}

impl Line {
    fn new(shader: &mut Shader, walk: &Walk, axis: usize) -> Self {
        let mut body = Body::default();
        let at = shader.locate(&mut body, "step", walk);
        Self { body, at, axis, steps: shader.size(walk.len()) }
    }

    fn at(&self, position: &str) -> Vec<String> {
        let mut at = self.at.clone();
        at[self.axis] = position.into();
        at
    }

    /// Statements that read `value` at a position of the line into `name`.
    fn read(&self, shader: &mut Shader, name: &str, value: Value, position: &str) -> String {
        let mut body = Body::default();
        let element = shader.load(&mut body, value, None, &self.at(position)).lane(0);
        format!("{}let {name} = {element};", body.text)
    }

    fn context(&self, extent: String) -> minijinja::Value {
        context! { threads => THREADS, steps => self.steps, locate => self.body.text, extent }
    }
}

/// One step for each line of the group's roots.
fn walk_of_lines(planner: &Planner, group: &Group, axis: usize) -> Walk {
    let mut shape = planner.graph.ty(group.roots[0]).shape.clone();
    shape[axis] = 1;
    Walk::new(&shape, None)
}

pub fn scan(planner: &mut Planner, group: &Group, axis: usize, combine: Binary) -> Result<Kernel> {
    let node = planner.graph.node(group.roots[0]);
    let walk = walk_of_lines(planner, group, axis);
    let launch = launch_over(planner, group, "scan", &walk, Some(axis));
    let mut shader = Shader::new(planner);
    let line = Line::new(&mut shader, &walk, axis);
    shader.declare_store(group, None, None);
    let context = context! {
        read_first => line.read(&mut shader, "first", node.operands[0], "0u"),
        read_next => line.read(&mut shader, "next", node.operands[0], "i"),
        combined => shader.binary(combine, node.ty.dtype, "total", "next"),
        store => shader.call_store(group, &line.at("i"), &["total".into()]),
        ..line.context(shader.size(node.ty.shape[axis]))
    };
    shader.finish(launch, context)
}

pub fn scatter(
    planner: &mut Planner,
    group: &Group,
    axis: usize,
    combine: Option<Binary>,
) -> Result<Kernel> {
    let (graph, root) = (planner.graph, group.roots[0]);
    let node = graph.node(root);
    let [data, indices, updates] = [0, 1, 2].map(|index| node.operands[index]);
    let walk = walk_of_lines(planner, group, axis);
    let launch = launch_over(planner, group, "scatter", &walk, Some(axis));
    let mut shader = Shader::new(planner);
    let line = Line::new(&mut shader, &walk, axis);
    let storage = shader.allocate(root, None);

    let (mut copy, mut apply) = (Body::default(), Body::default());
    shader.write(&mut copy, storage, &node.ty, &line.at("i"), &Term::Scalar("original".into()));
    let mut new = "update".to_owned();
    if let Some(combine) = combine {
        let old = shader.read(&mut apply, storage, &node.ty, &line.at("place")).lane(0);
        new = shader.binary(combine, node.ty.dtype, &old, &new);
    }
    shader.write(&mut apply, storage, &node.ty, &line.at("place"), &Term::Scalar(new));
    let context = context! {
        read_original => line.read(&mut shader, "original", data, "i"),
        read_index => line.read(&mut shader, "index", indices, "i"),
        read_update => line.read(&mut shader, "update", updates, "i"),
        place => shader.position("index", graph.ty(indices).dtype, node.ty.shape[axis]),
        updates => shader.size(graph.ty(updates).shape[axis]),
        copy => copy.text,
        apply => apply.text,
        ..line.context(shader.size(node.ty.shape[axis]))
    };
    shader.finish(launch, context)
}

pub fn sort(planner: &mut Planner, group: &Group, axis: usize, descending: bool) -> Result<Kernel> {
    let node = planner.graph.node(group.roots[0]);
    let data = node.operands[0];
    let dtype = planner.graph.ty(data).dtype;
    let walk = Walk::new(&node.ty.shape, None);
    let launch = launch_over(planner, group, "sort", &walk, Some(axis));
    let mut shader = Shader::new(planner);
    let line = Line::new(&mut shader, &walk, axis);
    let (a, b) = if descending { ("own", "other") } else { ("other", "own") };
    shader.declare_store(group, None, None);
    let context = context! {
        position => line.at[axis],
        read_own => line.read(&mut shader, "own", data, "position"),
        read_other => line.read(&mut shader, "other", data, "i"),
        is_ahead => shader.sorts_before(dtype, a, b),
        is_behind => shader.sorts_before(dtype, b, a),
        store => shader.call_store(group, &line.at("rank"), &["vec2(position, 0u)".into()]),
        ..line.context(shader.size(node.ty.shape[axis]))
    };
    shader.finish(launch, context)
}
