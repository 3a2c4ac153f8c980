//! Once every value has its place: what each kernel writes, and the order of the kernels.

use super::{Fuser, Place};
use crate::{
    Value,
    gpu::schedule::group::{Group, Sink, is_heavy},
    graph::{Node, Op},
};

impl Fuser<'_> {
    pub(super) fn into_groups(mut self) -> Vec<Group> {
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
        while self.has_store_hook(member) && !self.is_output[last.0] {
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
