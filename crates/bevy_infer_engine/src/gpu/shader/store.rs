//! The store hook: from a kernel's results, through the nodes fused after it, to memory.

use super::{Body, Shader, Term, arguments, arithmetic::wgsl_type, parameters, push_line};
use crate::{
    Value,
    gpu::schedule::{
        group::{Group, Sink},
        storage::{Layout, Storage},
    },
    graph::Op,
};

impl Shader<'_, '_> {
    /// Declares `store(coordinates.., roots.., live)`, which takes quads along `lane` or single
    /// elements, and writes only if `live`. With `observed`, it returns that member.
    pub fn declare_store(&mut self, group: &Group, lane: Option<usize>, observed: Option<Value>) {
        let graph = self.planner.graph;
        let shape = &graph.ty(group.roots[0]).shape;
        let mut body = Body::over(shape, lane);
        let mut signature = parameters(shape);
        for (index, &root) in group.roots.iter().enumerate() {
            let name = format!("root{index}");
            signature += &format!("{name}: {}, ", wgsl_type(graph.ty(root).dtype, lane.is_some()));
            body.terms.insert(root, Term::named(name, lane.is_some()));
        }
        let terms: Vec<Term> =
            group.sinks.iter().map(|sink| self.term(&mut body, sink.member)).collect();
        // Only the writes are conditional, so that the loads of several calls can overlap.
        push_line!(body.text, "if live {{");
        for (sink, term) in group.sinks.iter().zip(terms) {
            self.write_sink(&mut body, sink, &term);
        }
        push_line!(body.text, "}}");
        let mut result = String::new();
        if let Some(member) = observed {
            let term = self.term(&mut body, member);
            push_line!(body.text, "return {};", term.expression(graph.ty(member).dtype, true));
            result = " -> vec4<f32>".into();
        }
        self.declare(&format!("fn store({signature}live: bool){result} {{\n{}}}", body.text));
    }

    /// A statement that passes results at `at` to the hook of [`Self::declare_store`].
    pub fn call_store(&self, group: &Group, at: &[String], roots: &[String]) -> String {
        let at = arguments(&self.planner.graph.ty(group.roots[0]).shape, at);
        format!("store({at}{}, true);\n", roots.join(", "))
    }

    /// Makes room for a value that the kernel writes.
    pub fn allocate(&mut self, value: Value, lane: Option<usize>) -> Storage {
        let storage = self.planner.allocate(value, lane);
        self.results.push((value, storage));
        storage
    }

    fn write_sink(&mut self, body: &mut Body, sink: &Sink, term: &Term) {
        let graph = self.planner.graph;
        let storage = self.allocate(sink.stored(), body.lane);
        let at = body.at.clone();
        if storage.layout != Layout::Dense {
            return self.write(body, storage, graph.ty(sink.member), &at, term);
        }
        let extent = body.lane.map_or(1, |lane| graph.ty(sink.member).shape[lane]);
        for offset in 0..extent.min(4) {
            let (mut at, mut inside) = (at.clone(), "true".to_owned());
            if let Some(lane) = body.lane.filter(|_| offset > 0) {
                at[lane] = format!("({} + {offset}u)", at[lane]);
                if !extent.is_multiple_of(4) {
                    inside = format!("({} < {})", at[lane], self.size(extent));
                }
            }
            for &moved in &sink.moves {
                at = self.moved_coordinates(body, moved, &at, &mut inside);
            }
            push_line!(body.text, "if {inside} {{");
            self.write(
                body,
                storage,
                graph.ty(sink.stored()),
                &at,
                &Term::Scalar(term.lane(offset)),
            );
            push_line!(body.text, "}}");
        }
    }

    /// Where a reshape, transpose or crop puts its operand's element; a crop narrows `inside`.
    fn moved_coordinates(
        &mut self,
        body: &mut Body,
        moved: Value,
        at: &[String],
        inside: &mut String,
    ) -> Vec<String> {
        let node = self.planner.graph.node(moved);
        let (source, shape) = (&self.planner.graph.ty(node.operands[0]).shape, &node.ty.shape);
        let Op::View(coordinates) = &node.op else { return self.reshaped(body, at, source, shape) };
        let mut result = vec![String::new(); shape.len()];
        for ((coordinate, own), &extent) in coordinates.iter().zip(at).zip(source) {
            let axis = coordinate.steps[0].0;
            result[axis].clone_from(own);
            if shape[axis] < extent {
                result[axis] = format!("({own} - {})", self.size(coordinate.start));
                *inside = format!("{inside} & ({} < {})", result[axis], self.size(shape[axis]));
            }
        }
        result
    }
}
