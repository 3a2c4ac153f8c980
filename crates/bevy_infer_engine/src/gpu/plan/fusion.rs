//! Decides which values reach memory, and so which kernels there are.
//!
//! A *heavy* node is the root of a kernel. Element-wise nodes that follow it join that kernel as
//! its store hook. Every other node is *inlined*: computed where it is read, by a load hook,
//! unless that would repeat too much work or bind too many buffers. Then it is a root too.

use std::collections::{BTreeSet, HashMap};

use super::region::Region;
use crate::{
    Graph, Value,
    gpu::{Kernels, target::Target, words::byte_size},
    graph::{Binary, Node, Op, Reduction, Unary},
};

/// Reductions of up to this many elements, such as most pools, are unrolled where they are read.
pub const UNROLLED_REDUCTION: usize = 16;
/// Somewhat longer ones become loops there, if their data is so small that a dispatch costs more.
const LOOPED_REDUCTION: usize = 48;
const TINY_LEN: usize = 4096;
/// An operand this many times smaller than its consumer is read again and again.
const BROADCAST_GROWTH: usize = 16;

// Costs count about one for a multiplication.
const LOAD_COST: usize = 4;
const FUNCTION_COST: usize = 8;
/// The most that is computed again for each of several readers.
const REPEATABLE_COST: usize = 10;
/// The most that a convolution or product, which reads elements more than once, takes on.
const PRODUCT_LOAD_COST: usize = 24;
/// The most that any hook holds, which bounds a shader's size.
const HOOK_COST: usize = 240;
/// Moves cost nothing to run, but each is a call for the planner to follow and the driver to inline.
const MOST_CALLS: Calls = Calls { depth: 48, count: 128 };

/// The calls of load functions that reading one element of a value makes.
#[derive(Clone, Copy, Default)]
struct Calls {
    depth: usize,
    count: usize,
}

/// The values that one kernel computes.
#[derive(Debug)]
pub struct Group {
    /// One node, or two reductions that one pass over the same data gives.
    pub roots: Vec<Value>,
    /// The roots and the store hook's nodes. All have one shape.
    pub members: Vec<Value>,
    /// What the kernel writes.
    pub sinks: Vec<Sink>,
}

impl Group {
    /// Maps a region of the roots to the same region of every member.
    pub fn reach(&self) -> impl Fn(Region) -> Vec<(Value, Region)> + use<> {
        let members = self.members.clone();
        move |region| members.iter().map(|&member| (member, region.clone())).collect()
    }
}

/// A member on its way to memory.
#[derive(Debug)]
pub struct Sink {
    pub member: Value,
    /// Reshapes, transposes and crops that it passes through to a graph output.
    pub moves: Vec<Value>,
}

impl Sink {
    pub fn stored(&self) -> Value {
        self.moves.last().copied().unwrap_or(self.member)
    }
}

/// The graph's kernels, in an order in which they can run.
pub fn group(graph: &Graph, target: &Target, kernels: Kernels) -> Vec<Group> {
    let mut fuser = Fuser::new(graph, target, kernels == Kernels::Tuned);
    graph.values().for_each(|value| fuser.place(value));
    fuser.finish()
}

pub fn is_heavy(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Op::Reduce {
            kind: Reduction::Variance | Reduction::SumExp | Reduction::ArgMin | Reduction::ArgMax,
            ..
        } => true,
        Op::Wgsl(_) => true,
        Op::Reduce { .. } => {
            let len = graph.ty(node.operands[0]).len();
            len / node.ty.len()
                > if len <= TINY_LEN { LOOPED_REDUCTION } else { UNROLLED_REDUCTION }
        }
        Op::Conv(_) | Op::MatMul | Op::Scan { .. } | Op::Scatter { .. } | Op::ArgSort { .. } => {
            true
        }
        _ => false,
    }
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

    fn calls_of(&self, value: Value) -> Calls {
        let node = self.graph.node(value);
        let own = usize::from(!node.op.is_elementwise());
        let mut operands = node.operands.clone();
        if own == 0 {
            operands.dedup();
        }
        operands.retain(|operand| self.places[operand.0] == Place::Inlined);
        let inner = operands.iter().map(|operand| self.calls[operand.0]);
        let times = match node.op {
            Op::Reduce { .. } => {
                (self.graph.ty(node.operands[0]).len() / node.ty.len()).min(UNROLLED_REDUCTION)
            }
            _ => 1,
        };
        Calls {
            depth: own + inner.clone().map(|calls| calls.depth).max().unwrap_or(0),
            count: own + times * inner.map(|calls| calls.count).sum::<usize>(),
        }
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

    fn can_join(&self, value: Value, root: Value) -> bool {
        let node = self.graph.node(value);
        let is_ready = |operand: &Value| {
            self.places[operand.0] == Place::Member(root) || self.awaited[operand.0] < Some(root)
        };
        // A scatter revisits its results, so it has no single moment at which to call a hook.
        let has_hook = !matches!(self.graph.node(root).op, Op::Scatter { .. });
        if !(self.fuses && has_hook && node.op.is_elementwise())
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

    /// The work of reading one element of `value`.
    fn cost(&self, value: Value) -> usize {
        let node = self.graph.node(value);
        if self.places[value.0] != Place::Inlined {
            return if node.ty.len() == 1 { 0 } else { LOAD_COST };
        }
        let costs = distinct_operands(node).map(|operand| {
            // A much smaller operand stays in the cache, or in a register.
            let is_small = self.graph.ty(operand).len() * BROADCAST_GROWTH < node.ty.len();
            let cost = self.cost(operand);
            if is_small && node.op.is_elementwise() { cost.div_ceil(LOAD_COST) } else { cost }
        });
        own_cost(&node.op)
            + match node.op {
                Op::Concat { .. } => costs.max().unwrap_or(0) + 1,
                Op::Reduce { .. } => {
                    let count = self.graph.ty(node.operands[0]).len() / node.ty.len();
                    let each = costs.sum::<usize>() + 1;
                    if count > UNROLLED_REDUCTION { count + each } else { count * each }
                }
                _ => costs.sum(),
            }
    }

    fn sources(&self, values: &[Value]) -> BTreeSet<Value> {
        let mut sources = BTreeSet::new();
        values.iter().for_each(|&value| self.add_sources(value, &mut sources));
        sources
    }

    /// Adds the buffers that reading `value` binds. Constants share one, which is reserved.
    fn add_sources(&self, value: Value, sources: &mut BTreeSet<Value>) {
        let node = self.graph.node(value);
        if self.places[value.0] == Place::Inlined {
            distinct_operands(node).for_each(|operand| self.add_sources(operand, sources));
        } else if !matches!(node.op, Op::Constant(_)) {
            sources.insert(value);
        }
    }

    fn fits(&self, bound: &BTreeSet<Value>, reserved: usize) -> bool {
        let needed: usize = bound.iter().map(|&value| self.bindings_of(value)).sum();
        needed + reserved <= self.target.bindings()
    }

    /// A tensor larger than a binding takes two. Padding its lane axis to whole quads, which is
    /// done only where it adds at most a third, may make it so.
    fn bindings_of(&self, value: Value) -> usize {
        1 + usize::from(byte_size(self.graph.ty(value)) * 4 / 3 > self.target.binding_bytes())
    }

    /// Constants and the overflow flag; for a product, also weights and partial statistics.
    fn reserved_bindings(&self, root: Value) -> usize {
        if matches!(self.graph.node(root).op, Op::Conv(_) | Op::MatMul) { 4 } else { 2 }
    }

    fn finish(mut self) -> Vec<Group> {
        let mut groups = Vec::new();
        for value in self.graph.values() {
            let (members, is_copy) = match self.places[value.0] {
                Place::Stored => (vec![value], true),
                Place::Member(root) if root == value => (self.members[&root].clone(), false),
                _ => continue,
            };
            let escaping = members.iter().filter(|&&member| self.escapes(member, &members));
            let sink = |&member: &Value| Sink { member, moves: self.moves_to_output(member) };
            let sinks: Vec<Sink> = escaping.map(sink).collect();
            for moved in sinks.iter().flat_map(|sink| &sink.moves) {
                self.places[moved.0] = Place::Inlined;
            }
            let is_root =
                |&member: &Value| is_copy || is_heavy(self.graph, self.graph.node(member));
            let roots = members.iter().copied().filter(is_root).collect();
            groups.push(((self.awaited[value.0], is_copy, value), Group { roots, members, sinks }));
        }
        groups.sort_by_key(|(order, _)| *order);
        groups.into_iter().map(|(_, group)| group).collect()
    }

    /// The moves that lead from `member` to a graph output, if nothing else reads any of them.
    fn moves_to_output(&self, member: Value) -> Vec<Value> {
        let mut moves = Vec::new();
        let mut last = member;
        let has_hook = self.fuses && !matches!(self.graph.node(member).op, Op::Scatter { .. });
        while has_hook && !self.is_output[last.0] {
            match self.consumers[last.0][..] {
                [only] if is_invertible(self.graph.node(only)) => last = only,
                _ => return Vec::new(),
            }
            moves.push(last);
        }
        // Moves may scatter a kernel's results further than a window of two bindings reaches.
        if self.bindings_of(last) > 1 {
            moves.clear();
        }
        moves
    }
}

/// Whether each element of the operand goes to at most one place, found by subtraction.
fn is_invertible(node: &Node) -> bool {
    let Op::View(coordinates) = &node.op else { return node.op == Op::Reshape };
    let mut followed = vec![0; node.ty.rank()];
    for coordinate in coordinates {
        match coordinate.steps[..] {
            [(axis, 1)] if coordinate.divisor == 1 => followed[axis] += 1,
            _ => return false,
        }
    }
    followed.iter().all(|&times| times == 1)
}

fn distinct_operands(node: &Node) -> impl Iterator<Item = Value> {
    node.operands.iter().copied().collect::<BTreeSet<_>>().into_iter()
}

fn own_cost(op: &Op) -> usize {
    match op {
        Op::View(_) | Op::Reshape | Op::Pad { .. } | Op::Concat { .. } => 0,
        Op::Unary(Unary::Neg | Unary::Abs | Unary::Not | Unary::Floor | Unary::Round) => 1,
        Op::Unary(_) | Op::Binary(Binary::Pow | Binary::Rem) => FUNCTION_COST,
        Op::Binary(Binary::Div) => FUNCTION_COST / 2,
        _ => 1,
    }
}
