//! Load hooks: for any value, a WGSL function from coordinates to an element or a quad.
//!
//! Coordinates are always inside the value, and a quad starts at a multiple of 4. Its lanes past
//! the end of the axis hold anything. Axes of extent 1 take no argument, which is all that
//! broadcasting needs.

use std::collections::HashMap;

use super::{
    Shader, Term,
    arithmetic::{quad, wgsl_type},
    push_line,
};
use crate::{DType, Value, gpu::schedule::lanes::operand_lane, graph::Op};

/// The statements of a function, at one set of coordinates.
#[derive(Default)]
pub struct Body {
    pub text: String,
    pub at: Vec<String>,
    /// The lane axis, if the function works on quads.
    pub lane: Option<usize>,
    /// Values already computed at these coordinates.
    pub terms: HashMap<Value, Term>,
}

impl Body {
    /// The body of a function with the [`parameters`] of `shape`.
    pub fn over(shape: &[usize], lane: Option<usize>) -> Self {
        let name = |(axis, &extent)| if extent > 1 { format!("c{axis}") } else { "0u".into() };
        Self { at: shape.iter().enumerate().map(name).collect(), lane, ..Self::default() }
    }

    /// Evaluates `expression` once, and gives its name.
    pub fn bind(&mut self, shader: &mut Shader, expression: &str) -> String {
        let name = shader.name("t");
        push_line!(self.text, "let {name} = {expression};");
        name
    }

    /// Applies an expression for one element to every lane of `terms`.
    pub fn map(
        &mut self,
        shader: &mut Shader,
        dtype: DType,
        terms: &[Term],
        mut element: impl FnMut(&mut Shader, &[String]) -> String,
    ) -> Term {
        let mut lane = |lane: usize| {
            element(shader, &terms.iter().map(|term| term.lane(lane)).collect::<Vec<_>>())
        };
        if terms.iter().any(|term| matches!(term, Term::Quad(_))) {
            let lanes = quad(dtype, lane);
            Term::Quad(self.bind(shader, &lanes))
        } else {
            let scalar = lane(0);
            Term::Scalar(self.bind(shader, &scalar))
        }
    }
}

/// The parameters of a function over `shape`, each followed by a comma.
pub fn parameters(shape: &[usize]) -> String {
    let long = (0..shape.len()).filter(|&axis| shape[axis] > 1);
    long.map(|axis| format!("c{axis}: u32, ")).collect()
}

/// The arguments for [`parameters`].
pub fn arguments(shape: &[usize], at: &[String]) -> String {
    let long = at.iter().zip(shape).filter(|&(_, &extent)| extent > 1);
    long.map(|(coordinate, _)| format!("{coordinate}, ")).collect()
}

impl Shader<'_, '_> {
    /// Reads `value` at any coordinates: in a quad along `lane`, or one element.
    pub fn load(
        &mut self,
        body: &mut Body,
        value: Value,
        lane: Option<usize>,
        at: &[String],
    ) -> Term {
        let ty = self.planner.graph.ty(value);
        let lane = lane.filter(|&lane| ty.shape[lane] > 1);
        let call = format!("{}({})", self.function(value, lane), arguments(&ty.shape, at));
        let name = body.bind(self, &call);
        Term::named(name, lane.is_some())
    }

    /// `value` at the body's own coordinates. Element-wise nodes are written out in place.
    pub fn term(&mut self, body: &mut Body, value: Value) -> Term {
        if let Some(term) = body.terms.get(&value) {
            return term.clone();
        }
        let graph = self.planner.graph;
        let node = graph.node(value);
        let term = if node.op.is_elementwise() && !self.planner.stored.contains_key(&value) {
            let terms: Vec<Term> = node.operands.iter().map(|&x| self.term(body, x)).collect();
            let (from, to) = (graph.ty(node.operands[0]).dtype, node.ty.dtype);
            body.map(self, to, &terms, |shader, x| shader.elementwise(&node.op, from, to, x))
        } else if let Some(tensor) = graph.constant(value).filter(|_| node.ty.len() == 1) {
            let scalar = self.scalar_constant(tensor);
            Term::Scalar(body.bind(self, &scalar))
        } else {
            self.load(body, value, body.lane, &body.at.clone())
        };
        body.terms.insert(value, term.clone());
        term
    }

    fn function(&mut self, value: Value, lane: Option<usize>) -> String {
        if let Some(name) = self.functions.get(&(value, lane)) {
            return name.clone();
        }
        let ty = self.planner.graph.ty(value);
        let mut body = Body::over(&ty.shape, lane);
        let result = self.compute(&mut body, value).expression(ty.dtype, lane.is_some());
        let name = self.name("load");
        let signature =
            format!("({}) -> {}", parameters(&ty.shape), wgsl_type(ty.dtype, lane.is_some()));
        self.declare(&format!("fn {name}{signature} {{\n{}return {result};\n}}", body.text));
        self.functions.insert((value, lane), name.clone());
        name
    }

    fn compute(&mut self, body: &mut Body, value: Value) -> Term {
        let graph = self.planner.graph;
        let node = graph.node(value);
        let at = body.at.clone();
        if let Some(&storage) = self.planner.stored.get(&value) {
            return match (body.lane, storage.layout.lane()) {
                (wanted, stored) if wanted == stored => self.read(body, storage, &node.ty, &at),
                (None, Some(lane)) => {
                    let whole = self.load(body, value, Some(lane), &at);
                    let whole = whole.expression(node.ty.dtype, true);
                    Term::Scalar(format!("{whole}[{} & 3u]", at[lane]))
                }
                _ => self.lane_by_lane(body, value),
            };
        }
        match &node.op {
            Op::Constant(tensor) if node.ty.len() > 1 => self.read_constant(body, tensor, &at),
            op if op.is_elementwise() || matches!(op, Op::Constant(_)) => self.term(body, value),
            Op::Conv(_) | Op::MatMul => self.direct_product(body, value),
            _ => match body.lane.map(|lane| operand_lane(graph, value, lane)) {
                Some(None) => self.lane_by_lane(body, value),
                inner => self.movement(body, value, inner.flatten()),
            },
        }
    }

    /// A quad of `value` from four reads of one element.
    pub fn lane_by_lane(&mut self, body: &mut Body, value: Value) -> Term {
        let ty = self.planner.graph.ty(value);
        let lane = body.lane.expect("only quads have lanes");
        let last = self.size(ty.shape[lane] - 1);
        let elements = [0, 1, 2, 3].map(|offset| {
            let mut at = body.at.clone();
            if offset > 0 {
                let moved = format!("{} + {offset}u", at[lane]);
                let whole = ty.shape[lane].is_multiple_of(4);
                at[lane] = if whole { moved } else { format!("min({moved}, {last})") };
            }
            self.load(body, value, None, &at).lane(0)
        });
        Term::Quad(body.bind(self, &quad(ty.dtype, |offset| elements[offset].clone())))
    }
}
