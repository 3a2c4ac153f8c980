//! The builder's core: adding nodes, folding constants and sharing repeated work.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use super::{
    DType, Element, Graph, Node, Op, Port, Tensor, TensorType, Value,
    budget::{Spent, work},
    seed_words,
};
use crate::{Limits, Result, cpu, error::ensure};

/// A constant is folded if it has at most this many elements, or [`FOLDED_GROWTH`] times those of
/// its operands. Others are cheaper to compute where they are used than to store.
const ALWAYS_FOLDED: usize = 1 << 14;
const FOLDED_GROWTH: usize = 4;

/// Makes a [`Graph`]. Types are checked, constants folded and equal nodes shared as it goes.
///
/// Methods take `&self`, so that calls nest: `b.add(b.mul(x, 2.0)?, y)?`.
#[derive(Default)]
pub struct Builder {
    state: RefCell<State>,
    pub(super) spent: Spent,
}

#[derive(Default)]
struct State {
    graph: Graph,
    known: HashMap<Node, Value>,
    label: Arc<str>,
}

impl Builder {
    /// An empty builder.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty builder that refuses to go past `limits`.
    pub(crate) fn within(limits: Limits) -> Self {
        let builder = Self::new();
        builder.state.borrow_mut().graph.limits = Some(limits);
        builder
    }

    /// Adds the graph's next input.
    pub fn input(&self, name: impl Into<String>, ty: TensorType) -> Result<Value> {
        ty.check_size()?;
        let index = self.with_graph(|graph| graph.inputs.len());
        let value = self.intern(Node { op: Op::Input(index), operands: Vec::new(), ty });
        self.state.borrow_mut().graph.inputs.push(Port { name: name.into(), value });
        Ok(value)
    }

    /// Adds the graph's next output.
    pub fn output(&self, name: impl Into<String>, value: Value) {
        self.state.borrow_mut().graph.outputs.push(Port { name: name.into(), value });
    }

    /// The graph, less all that its outputs do not need.
    pub fn finish(self) -> Graph {
        self.with_graph(|graph| graph.with_outputs(&graph.outputs))
    }

    /// Names the source of the nodes added from now on, for profiles and messages.
    pub fn set_label(&self, label: &str) {
        self.state.borrow_mut().label = label.into();
    }

    /// Records that the data of an input decided a shape or a branch.
    pub(crate) fn mark_decisive(&self, input: usize) {
        let inputs = &mut self.state.borrow_mut().graph.decisive_inputs;
        if !inputs.contains(&input) {
            inputs.push(input);
        }
    }

    /// Looks at what has been built so far. `read` must not call the builder.
    pub fn with_graph<T>(&self, read: impl FnOnce(&Graph) -> T) -> T {
        read(&self.state.borrow().graph)
    }

    /// The node that computes `value`.
    pub fn node(&self, value: Value) -> Node {
        self.with_graph(|graph| graph.node(value).clone())
    }

    /// The type of `value`.
    pub fn ty(&self, value: Value) -> TensorType {
        self.with_graph(|graph| graph.ty(value).clone())
    }

    /// The shape of `value`.
    pub fn shape(&self, value: Value) -> Vec<usize> {
        self.ty(value).shape
    }

    /// The number of axes of `value`.
    pub fn rank(&self, value: Value) -> usize {
        self.with_graph(|graph| graph.ty(value).rank())
    }

    /// The element type of `value`.
    pub fn dtype(&self, value: Value) -> DType {
        self.with_graph(|graph| graph.ty(value).dtype)
    }

    /// The data of `value`, if it has folded to a constant.
    pub fn as_constant(&self, value: Value) -> Option<Tensor> {
        self.with_graph(|graph| graph.constant(value).cloned())
    }

    /// A tensor known before the run.
    pub fn constant(&self, tensor: Tensor) -> Value {
        let (count, bytes) = (self.with_graph(|graph| graph.nodes.len()), tensor.ty().bytes());
        let value = self.weight(tensor);
        if value.0 == count {
            self.count_constant(bytes);
        }
        value
    }

    /// A constant that its file bounds, and that therefore does not count as computed.
    pub(crate) fn weight(&self, tensor: Tensor) -> Value {
        let ty = tensor.ty().clone();
        self.intern(Node { op: Op::Constant(tensor), operands: Vec::new(), ty })
    }

    /// A constant of rank 0, converted to `dtype`.
    pub fn scalar(&self, dtype: DType, value: impl Element) -> Value {
        self.constant(Tensor::scalar(value).cast(dtype))
    }

    /// A tensor with one value everywhere.
    pub fn full(&self, ty: &TensorType, value: impl Element) -> Result<Value> {
        self.broadcast(self.scalar(ty.dtype, value), &ty.shape)
    }

    /// Numbers that count up from 0 along `axis`.
    pub fn iota(&self, ty: &TensorType, axis: usize) -> Result<Value> {
        check_axis(axis, ty)?;
        ensure!(ty.dtype != DType::Bool, "booleans cannot count");
        self.push(Op::Iota { axis }, &[], ty.clone())
    }

    /// The run's random seed as `u32[2]`, low word first.
    pub fn seed(&self) -> Value {
        let ty = TensorType::new(DType::U32, [2]);
        self.intern(Node { op: Op::Seed, operands: Vec::new(), ty })
    }

    /// Turns the seed into a constant, so that every run draws the same numbers.
    pub(crate) fn fix_seed(&self, seed: u64) -> Result<Tensor> {
        let (value, words) = (self.seed(), Tensor::new([2], seed_words(seed).into())?);
        self.state.borrow_mut().graph.nodes[value.0].op = Op::Constant(words.clone());
        Ok(words)
    }

    /// Adds a node whose types the caller has checked.
    pub(crate) fn push(&self, op: Op, operands: &[Value], ty: TensorType) -> Result<Value> {
        ty.check_size()?;
        if ty.is_empty() {
            return Ok(self.constant(Tensor::from_bytes(&ty, &[])?));
        }
        let node = Node { op, operands: operands.to_vec(), ty };
        let work = self.with_graph(|graph| work(graph, &node));
        let constants: Option<Vec<Tensor>> =
            operands.iter().map(|&v| self.as_constant(v)).collect();
        if let Some(constants) = constants.filter(|_| !matches!(node.op, Op::Wgsl(_))) {
            let given: usize = constants.iter().map(|tensor| tensor.ty().len()).sum();
            if node.ty.len() <= (given * FOLDED_GROWTH).max(ALWAYS_FOLDED) {
                self.check_room(node.ty.bytes())?;
                self.spend_on_folding(work)?;
                let tensor = cpu::evaluate_node(&node, &constants)?;
                // A reshaped constant shares its data.
                let is_shared = node.op == Op::Reshape;
                return Ok(if is_shared { self.weight(tensor) } else { self.constant(tensor) });
            }
        }
        self.spend_on_run(work)?;
        Ok(self.intern(node))
    }

    fn intern(&self, node: Node) -> Value {
        let State { graph, known, label } = &mut *self.state.borrow_mut();
        *known.entry(node).or_insert_with_key(|node| {
            graph.nodes.push(node.clone());
            graph.labels.push(label.clone());
            Value(graph.nodes.len() - 1)
        })
    }
}

pub(super) fn check_axis(axis: usize, ty: &TensorType) -> Result<()> {
    ensure!(axis < ty.rank(), "{ty} has no axis {axis}");
    Ok(())
}

/// The extents that shapes of one rank broadcast to.
pub(super) fn broadcast_shapes(shapes: &[&[usize]]) -> Result<Vec<usize>> {
    let mut result = shapes[0].to_vec();
    for shape in &shapes[1..] {
        for (joint, &extent) in result.iter_mut().zip(*shape) {
            if *joint == 1 {
                *joint = extent;
            }
            ensure!(extent == *joint || extent == 1, "shapes {shapes:?} do not broadcast");
        }
    }
    Ok(result)
}
