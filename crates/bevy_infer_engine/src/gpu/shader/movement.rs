//! Load hooks of the primitives that read their operands at other coordinates.
//!
//! Padding clamps and then selects, with no branch, so that a thread's loads can overlap.

use super::{Body, Shader, Term, arithmetic::wgsl_type, push_line};
use crate::{
    DType, Value,
    gpu::schedule::{group::UNROLLED_REDUCTION, lanes::matching_runs},
    graph::{Binary, Coordinate, Node, Op, PadMode, Reduction, strides},
};

impl Shader<'_, '_> {
    /// `value` at the body's coordinates, reading its operands in quads along `lane`, if any.
    pub(super) fn movement(&mut self, body: &mut Body, value: Value, lane: Option<usize>) -> Term {
        let graph = self.planner.graph;
        let node = graph.node(value);
        let mut at = body.at.clone();
        match &node.op {
            Op::Iota { axis } => {
                return Term::Scalar(self.cast(DType::U32, node.ty.dtype, &at[*axis]));
            }
            Op::Reshape => {
                at = self.reshaped(body, &at, &node.ty.shape, &graph.ty(node.operands[0]).shape)
            }
            Op::View(coordinates) => at = coordinates.iter().map(|c| self.viewed(&at, c)).collect(),
            Op::Gather { axis } => {
                let [data, indices] = [0, 1].map(|index| node.operands[index]);
                let index = self.load(body, indices, None, &at).lane(0);
                at[*axis] =
                    self.position(&index, graph.ty(indices).dtype, graph.ty(data).shape[*axis]);
            }
            Op::Pad { before, mode } => return self.padded(body, node, before, *mode),
            Op::Concat { axis } => return self.joined(body, node, *axis),
            Op::Reduce { kind, axes } => return self.reduced(body, node, *kind, axes),
            op => unreachable!("{op:?} has a kernel of its own"),
        }
        self.load(body, node.operands[0], lane, &at)
    }

    /// The coordinates in shape `to` of the element at `at` in shape `from`.
    pub fn reshaped(
        &mut self,
        body: &mut Body,
        at: &[String],
        from: &[usize],
        to: &[usize],
    ) -> Vec<String> {
        let mut moved = vec!["0u".to_owned(); to.len()];
        for (source, result) in matching_runs(from, to) {
            let position = self.flatten(&at[source.clone()], &from[source]);
            moved[result.clone()].clone_from_slice(&self.unflatten(body, &position, &to[result]));
        }
        moved
    }

    fn viewed(&mut self, at: &[String], coordinate: &Coordinate) -> String {
        let mut sum = if coordinate.start == 0 { "0u".into() } else { self.size(coordinate.start) };
        for &(axis, step) in coordinate.steps.iter().filter(|&&(axis, _)| at[axis] != "0u") {
            // A negative step wraps around to the right answer.
            let factor =
                if step == 1 { String::new() } else { format!(" * {}", self.word(step as u32)) };
            sum = format!("{sum} + {}{factor}", at[axis]);
        }
        format!("({sum}) / {}u", coordinate.divisor)
    }

    fn padded(&mut self, body: &mut Body, node: &Node, before: &[usize], mode: PadMode) -> Term {
        let source = &self.planner.graph.ty(node.operands[0]).shape;
        let mut at = body.at.clone();
        let mut inside = "true".to_owned();
        for axis in (0..source.len()).filter(|&axis| source[axis] != node.ty.shape[axis]) {
            let (extent, start) = (source[axis], before[axis]);
            let widest = start.max(node.ty.shape[axis] - extent - start);
            let shifted = format!("i32({}) - {}", at[axis], self.offset(start as isize));
            let i = body.bind(self, &shifted);
            // The last position, or the last quad's, when the lane axis itself is padded.
            let last = self.offset(extent as isize - if body.lane == Some(axis) { 4 } else { 1 });
            let mut wrapped = |period: usize| {
                let (turns, period) =
                    (self.size(start.next_multiple_of(period)), self.size(period));
                format!("i32((u32({i}) + {turns}) % {period})")
            };
            let position = match mode {
                _ if extent == 1 => "0".to_owned(),
                PadMode::Fill | PadMode::Edge => format!("clamp({i}, 0, {last})"),
                PadMode::Reflect if widest < extent => format!("{last} - abs({last} - abs({i}))"),
                PadMode::Reflect => format!("{last} - abs({last} - {})", wrapped(2 * extent - 2)),
                PadMode::Symmetric => {
                    format!("min({0}, 2 * {last} + 1 - {0})", wrapped(2 * extent))
                }
                PadMode::Wrap => wrapped(extent),
            };
            at[axis] = format!("u32({position})");
            inside = format!("{inside} & (u32({i}) <= u32({last}))");
        }
        let data = self.load(body, node.operands[0], body.lane, &at);
        if mode != PadMode::Fill {
            return data;
        }
        let inside = body.bind(self, &inside);
        let terms = [self.term(body, node.operands[1]), data];
        body.map(self, node.ty.dtype, &terms, |_, x| {
            format!("select({}, {}, {inside})", x[0], x[1])
        })
    }

    fn joined(&mut self, body: &mut Body, node: &Node, axis: usize) -> Term {
        let (dtype, is_quad) = (node.ty.dtype, body.lane.is_some());
        push_line!(body.text, "var joined: {};", wgsl_type(dtype, is_quad));
        let mut start = 0;
        for (index, &part) in node.operands.iter().enumerate() {
            let mut at = body.at.clone();
            at[axis] = format!("{} - {}", body.at[axis], self.size(start));
            start += self.planner.graph.ty(part).shape[axis];
            let otherwise = if index > 0 { "else " } else { "" };
            if index + 1 < node.operands.len() {
                push_line!(body.text, "{otherwise}if {} < {} {{", body.at[axis], self.size(start));
            } else {
                push_line!(body.text, "{otherwise}{{");
            }
            let term = self.load(body, part, body.lane, &at);
            push_line!(body.text, "joined = {};\n}}", term.expression(dtype, is_quad));
        }
        Term::named("joined", is_quad)
    }

    /// A short reduction.
    fn reduced(&mut self, body: &mut Body, node: &Node, kind: Reduction, axes: &[usize]) -> Term {
        let (data, dtype) = (node.operands[0], node.ty.dtype);
        let source = &self.planner.graph.ty(data).shape;
        let extents: Vec<usize> = axes.iter().map(|&axis| source[axis]).collect();
        let count: usize = extents.iter().product();
        let is_quad = body.lane.is_some();
        let result = Term::named("total", is_quad);
        let take = |shader: &mut Self, body: &mut Body, index: &str| {
            let mut at = body.at.clone();
            for ((&axis, stride), extent) in axes.iter().zip(strides(&extents)).zip(&extents) {
                at[axis] = format!("({index} / {stride}u % {extent}u)");
            }
            let mut next = shader.load(body, data, body.lane, &at);
            if index != "0u" {
                next = body.map(shader, dtype, &[result.clone(), next], |shader, x| {
                    shader.binary(combiner(kind), dtype, &x[0], &x[1])
                });
            }
            push_line!(body.text, "total = {};", next.expression(dtype, is_quad));
        };
        push_line!(body.text, "var total: {};", wgsl_type(dtype, is_quad));
        if count <= UNROLLED_REDUCTION {
            (0..count).for_each(|index| take(self, body, &format!("{index}u")));
        } else {
            take(self, body, "0u");
            push_line!(body.text, "for (var i = 1u; i < {count}u; i++) {{");
            take(self, body, "i");
            push_line!(body.text, "}}");
        }
        match kind {
            Reduction::Mean => {
                body.map(self, dtype, &[result], |_, x| format!("{} / {count}.0", x[0]))
            }
            _ => result,
        }
    }
}

/// The function that joins two partial results of a plain reduction.
pub fn combiner(kind: Reduction) -> Binary {
    match kind {
        Reduction::Product => Binary::Mul,
        Reduction::Min => Binary::Min,
        Reduction::Max => Binary::Max,
        _ => Binary::Add,
    }
}
