//! Decides which values reach memory, and so which kernels there are.
//!
//! A *heavy* node is the root of a kernel. Element-wise nodes that follow it join that kernel as
//! its store hook. Every other node is *inlined*: computed where it is read, by a load hook,
//! unless that would repeat too much work or bind too many buffers. Then it is a root too.

mod cost;
mod sinks;

use std::collections::{BTreeSet, HashMap};

use self::cost::{BROADCAST_GROWTH, Calls, LOAD_COST, own_cost};
use super::group::{Group, is_heavy};
use crate::{
    Graph, Value,
    gpu::{Kernels, target::Target},
    graph::{Op, Reduction},
};

/// The most that is computed again for each of several readers.
const REPEATABLE_COST: usize = 10;
/// The most that a convolution or product, which reads elements more than once, takes on.
const PRODUCT_LOAD_COST: usize = 24;
/// The most that any hook holds, which bounds a shader's size.
const HOOK_COST: usize = 240;
/// Moves cost nothing to run, but each is a call for the planner to follow and the driver to inline.
const MOST_CALLS: Calls = Calls { depth: 48, count: 128 };

/// The graph's kernels, in an order in which they can run.
pub fn group(graph: &Graph, target: &Target, kernels: Kernels) -> Vec<Group> {
    let mut fuser = Fuser::new(graph, target, kernels == Kernels::Tuned);
    graph.values().for_each(|value| fuser.place(value));
    fuser.into_groups()
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// An input or a constant.
    Given,
    Inlined,
    /// The root of a kernel that only copies it to memory.
    Stored,
    /// In the kernel of the heavy node given.
    Member(Value),
}

struct Fuser<'a> {
    graph: &'a Graph,
    target: &'a Target,
    fuses: bool,
    consumers: Vec<Vec<Value>>,
    is_output: Vec<bool>,
    /// Whether more than one hook would compute a value, were it inlined.
    is_shared: Vec<bool>,
    places: Vec<Place>,
    /// As they were when each value was placed.
    calls: Vec<Calls>,
    /// The last heavy node that each value waits for.
    awaited: Vec<Option<Value>>,
    /// The members of each heavy node's kernel.
    members: HashMap<Value, Vec<Value>>,
}

impl<'a> Fuser<'a> {
    fn new(graph: &'a Graph, target: &'a Target, fuses: bool) -> Self {
        let count = graph.values().len();
        let mut consumers = vec![Vec::new(); count];
        for value in graph.values() {
            graph.node(value).operands.iter().for_each(|operand| consumers[operand.0].push(value));
        }
        let mut is_output = vec![false; count];
        graph.outputs().iter().for_each(|port| is_output[port.value.0] = true);

        // Element-wise nodes of one hook share their operands; any other node starts a hook.
        let mut hooks: Vec<Value> = graph.values().collect();
        let mut is_shared = vec![false; count];
        for value in graph.values().rev() {
            let readers: BTreeSet<Value> = consumers[value.0].iter().map(|c| hooks[c.0]).collect();
            is_shared[value.0] = readers.len() > 1;
            if readers.len() == 1 && graph.node(value).op.is_elementwise() && !is_output[value.0] {
                hooks[value.0] = hooks[consumers[value.0][0].0];
            }
        }
        let (places, calls, awaited, members) = Default::default();
        Self {
            graph,
            target,
            fuses,
            consumers,
            is_output,
            is_shared,
            places,
            calls,
            awaited,
            members,
        }
    }

    fn place(&mut self, value: Value) {
        let node = self.graph.node(value);
        self.places.push(Place::Inlined);
        self.calls.push(Calls::default());
        self.awaited.push(node.operands.iter().filter_map(|operand| self.awaited[operand.0]).max());
        if matches!(node.op, Op::Input(_) | Op::Constant(_) | Op::Seed) {
            self.places[value.0] = Place::Given;
            return;
        }
        self.store_costly_operands(value);
        if is_heavy(self.graph, node) {
            let root = self.twin_statistic(value).unwrap_or(value);
            let reserved = self.reserved_bindings(root) + self.bindings_of(value);
            self.store_operands_to_fit(value, reserved);
            self.join(value, root);
        } else if let Some(root) = self.awaited[value.0].filter(|&root| self.can_join(value, root))
        {
            self.join(value, root);
        } else {
            self.store_operands_to_fit(
                value,
                self.reserved_bindings(value) + self.bindings_of(value),
            );
            let most = if self.is_shared[value.0] { REPEATABLE_COST } else { HOOK_COST };
            let is_view = matches!(node.op, Op::View(_) | Op::Reshape);
            if self.is_output[value.0] || !(self.fuses || is_view) {
                self.places[value.0] = Place::Stored;
            } else if self.cost(value) > most {
                self.store_under_moves(value);
            }
            self.bound_calls(value);
        }
    }

    /// Stores the operands of `value` if reading through them would take too many calls.
    fn bound_calls(&mut self, value: Value) {
        let calls = self.calls_of(value);
        if calls.depth > MOST_CALLS.depth || calls.count > MOST_CALLS.count {
            for &operand in &self.graph.node(value).operands {
                if self.places[operand.0] == Place::Inlined {
                    self.store_under_moves(operand);
                }
            }
        }
        self.calls[value.0] = self.calls_of(value);
    }

    fn join(&mut self, value: Value, root: Value) {
        self.places[value.0] = Place::Member(root);
        self.awaited[value.0] = Some(root);
        self.members.entry(root).or_default().push(value);
    }

    /// An earlier reduction whose pass over the data also gives `value`.
    fn twin_statistic(&self, value: Value) -> Option<Value> {
        let node = self.graph.node(value);
        let Op::Reduce { kind, axes } = &node.op else { return None };
        let kind = match kind {
            _ if !self.fuses => return None,
            Reduction::Mean => Reduction::Variance,
            Reduction::Variance => Reduction::Mean,
            Reduction::Max => Reduction::SumExp,
            Reduction::SumExp => Reduction::Max,
            _ => return None,
        };
        let wanted = Op::Reduce { kind, axes: axes.clone() };
        let siblings = &self.consumers[node.operands[0].0];
        let twin = *siblings.iter().find(|&&sibling| self.graph.node(sibling).op == wanted)?;
        self.members.contains_key(&twin).then_some(twin)
    }

    /// A scatter revisits its results, so it has no single moment at which to call a hook.
    fn has_store_hook(&self, root: Value) -> bool {
        self.fuses && !matches!(self.graph.node(root).op, Op::Scatter { .. })
    }

    fn can_join(&self, value: Value, root: Value) -> bool {
        let node = self.graph.node(value);
        let is_ready = |operand: &Value| {
            self.places[operand.0] == Place::Member(root) || self.awaited[operand.0] < Some(root)
        };
        if !(self.has_store_hook(root) && node.op.is_elementwise())
            || node.ty.shape != self.graph.ty(root).shape
            || !node.operands.iter().all(is_ready)
        {
            return false;
        }
        let members = [&self.members[&root][..], &[value]].concat();
        let mut bound = BTreeSet::new();
        let mut cost = 0;
        for &member in &members {
            let outside = self.graph.node(member).operands.iter().filter(|o| !members.contains(o));
            for &operand in outside {
                self.add_sources(operand, &mut bound);
                cost += if member == root { 0 } else { self.cost(operand) };
            }
            cost += own_cost(&self.graph.node(member).op);
            if self.escapes(member, &members) {
                bound.insert(member);
            }
        }
        cost <= HOOK_COST && self.fits(&bound, self.reserved_bindings(root))
    }

    fn escapes(&self, member: Value, members: &[Value]) -> bool {
        self.is_output[member.0] || self.consumers[member.0].iter().any(|c| !members.contains(c))
    }

    fn store_costly_operands(&mut self, value: Value) {
        let node = self.graph.node(value);
        for &operand in &node.operands {
            let growth = node.ty.len() / self.graph.ty(operand).len();
            let most = match node.op {
                // A depthwise convolution reads each element once for every tap.
                Op::Conv(ref conv) if conv.groups == node.ty.shape[1] && conv.groups > 1 => {
                    REPEATABLE_COST
                }
                Op::Conv(_) | Op::MatMul => PRODUCT_LOAD_COST,
                Op::ArgSort { .. } | Op::Wgsl(_) => LOAD_COST,
                Op::Concat { .. } | Op::Pad { .. } => continue,
                _ if growth > BROADCAST_GROWTH => LOAD_COST,
                _ if growth > 1 => REPEATABLE_COST,
                _ => continue,
            };
            if self.cost(operand) > most {
                self.store_under_moves(operand);
            }
        }
    }

    /// Stores `value`, or what it enlarges: padding and upsampling are free to read through.
    fn store_under_moves(&mut self, value: Value) {
        let node = self.graph.node(value);
        let enlarges = matches!(node.op, Op::View(_) | Op::Pad { .. })
            && node.ty.len() > self.graph.ty(node.operands[0]).len();
        if enlarges && self.places[node.operands[0].0] == Place::Inlined {
            self.store_under_moves(node.operands[0]);
        } else {
            self.places[value.0] = Place::Stored;
        }
    }

    fn store_operands_to_fit(&mut self, value: Value, reserved: usize) {
        let operands = &self.graph.node(value).operands;
        while !self.fits(&self.sources(operands), reserved) {
            let inlined =
                operands.iter().filter(|operand| self.places[operand.0] == Place::Inlined);
            let Some(&widest) = inlined.max_by_key(|&&operand| self.sources(&[operand]).len())
            else {
                return;
            };
            self.places[widest.0] = Place::Stored;
        }
    }
}
