//! The kernels that work along whole lines of one axis: scan and sort, and what scatter shares.

use minijinja::context;

use super::{THREADS, launch_over};
use crate::{
    Error, Result, Value,
    gpu::{
        schedule::{Planner, group::Group, storage::Walk},
        shader::{Body, Kernel, Shader},
    },
    graph::Binary,
};

/// The most trips of one thread's loop. Mesa's lavapipe ends a thread's loops after 65,535.
pub const MOST_TRIPS: usize = 60_000;

/// A thread's place: the statements that find it, and its coordinates.
pub struct Line {
    body: Body,
    at: Vec<String>,
    axis: usize,
    steps: String,
}

impl Line {
    pub fn new(shader: &mut Shader, walk: &Walk, axis: usize) -> Self {
        let mut body = Body::default();
        let at = shader.locate(&mut body, "step", walk);
        Self { body, at, axis, steps: shader.size(walk.len()) }
    }

    /// The coordinate of the thread's own step along the line.
    pub fn position(&self) -> &str {
        &self.at[self.axis]
    }

    pub fn at(&self, position: &str) -> Vec<String> {
        let mut at = self.at.clone();
        at[self.axis] = position.into();
        at
    }

    /// Statements that read `value` at a position of the line into `name`.
    pub fn read(&self, shader: &mut Shader, name: &str, value: Value, position: &str) -> String {
        let mut body = Body::default();
        let element = shader.load(&mut body, value, None, &self.at(position)).lane(0);
        format!("{}let {name} = {element};", body.text)
    }

    pub fn context(&self) -> minijinja::Value {
        context! { threads => THREADS, steps => self.steps, locate => self.body.text }
    }
}

/// One step for each line of the group's roots.
pub fn walk_of_lines(planner: &Planner, group: &Group, axis: usize) -> Walk {
    let mut shape = planner.graph.ty(group.roots[0]).shape.clone();
    shape[axis] = 1;
    Walk::new(&shape, None)
}

/// The bound of a loop over a whole line.
fn whole_line(shader: &mut Shader, extent: usize) -> Result<String> {
    if extent > MOST_TRIPS {
        return Err(Error::Limit(format!(
            "it walks an axis of {extent} on the GPU, where {MOST_TRIPS} is the most"
        )));
    }
    Ok(shader.size(extent))
}

pub fn scan(planner: &mut Planner, group: &Group, axis: usize, combine: Binary) -> Result<Kernel> {
    let node = planner.graph.node(group.roots[0]);
    let walk = walk_of_lines(planner, group, axis);
    let launch = launch_over(planner, group, "scan", &walk, Some(axis));
    let mut shader = Shader::new(planner);
    let line = Line::new(&mut shader, &walk, axis);
    shader.declare_store(group, None, None);
    let own = context! {
        read_first => line.read(&mut shader, "first", node.operands[0], "0u"),
        read_next => line.read(&mut shader, "next", node.operands[0], "i"),
        combined => shader.binary(combine, node.ty.dtype, "total", "next"),
        store => shader.call_store(group, &line.at("i"), &["total".into()]),
        extent => whole_line(&mut shader, node.ty.shape[axis])?,
    };
    shader.finish(launch, context! { ..own, ..line.context() })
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
    let own = context! {
        position => line.position(),
        read_own => line.read(&mut shader, "own", data, "position"),
        read_other => line.read(&mut shader, "other", data, "i"),
        is_ahead => shader.sorts_before(dtype, a, b),
        is_behind => shader.sorts_before(dtype, b, a),
        store => shader.call_store(group, &line.at("rank"), &["vec2(position, 0u)".into()]),
        extent => whole_line(&mut shader, node.ty.shape[axis])?,
    };
    shader.finish(launch, context! { ..own, ..line.context() })
}
