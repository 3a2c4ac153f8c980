//! Convolutions and matrix products as plain loops for one result: the reference kernels, and the
//! kernel for depthwise convolutions, which have too little arithmetic to gain from tiles.

use super::{Body, Shader, Term, arithmetic::wgsl_type, push_line};
use crate::{
    DType, Value,
    gpu::schedule::lanes::CHANNELS,
    graph::{Binary, Conv, Node, Op},
};

impl Shader<'_, '_> {
    pub(super) fn direct_product(&mut self, body: &mut Body, value: Value) -> Term {
        let graph = self.planner.graph;
        let node = graph.node(value);
        let Op::Conv(conv) = &node.op else { return self.direct_matmul(body, node) };
        let weights = &graph.ty(node.operands[1]).shape;
        let outputs = weights[0] / conv.groups;
        let is_depthwise = outputs == 1 && weights[1] == 1;
        let shares_inputs = conv.groups == 1 || outputs.is_multiple_of(4);
        match body.lane {
            Some(lane) if lane != CHANNELS || !(is_depthwise || shares_inputs) => {
                self.lane_by_lane(body, value)
            }
            lane => self.direct_conv(body, node, conv, lane.filter(|_| is_depthwise)),
        }
    }

    fn direct_conv(
        &mut self,
        body: &mut Body,
        node: &Node,
        conv: &Conv,
        data_lane: Option<usize>,
    ) -> Term {
        let [data, weights] = [0, 1].map(|index| node.operands[index]);
        let [source, kernel] = [data, weights].map(|value| &self.planner.graph.ty(value).shape);
        let out = body.at[CHANNELS].clone();
        let channel = format!("{out} / {}u * {}u + k", kernel[0] / conv.groups, kernel[1]);
        let mut data_at = vec![body.at[0].clone(), channel];
        let mut weight_at = vec![out, "k".into()];
        let mut inside = "true".to_owned();

        start_sum(body, node.ty.dtype);
        push_line!(body.text, "for (var k = 0u; k < {}u; k++) {{", kernel[1]);
        for (axis, own) in (2..).zip(&conv.axes) {
            let (tap, spread) = (format!("tap{axis}"), own.spread);
            push_line!(body.text, "for (var {tap} = 0u; {tap} < {}u; {tap}++) {{", kernel[axis]);
            // A position before the start wraps around to one past the end.
            let reached =
                format!("{} * {}u + {tap} * {}u", body.at[axis], own.stride, own.dilation);
            let position = format!("{reached} - u32({})", self.offset(own.pad_before));
            let position = body.bind(self, &position);
            let last = self.size((source[axis] - 1) * spread);
            inside = format!("{inside} & ({position} <= {last}) & ({position} % {spread}u == 0u)");
            data_at.push(format!("min({position}, {last}) / {spread}u"));
            weight_at.push(tap);
        }
        let inside = body.bind(self, &inside);
        let zero = format!("{}()", wgsl_type(node.ty.dtype, false));
        let read = [self.load(body, data, data_lane, &data_at)];
        let read = body
            .map(self, node.ty.dtype, &read, |_, x| format!("select({zero}, {}, {inside})", x[0]));
        let weight = self.load(body, weights, body.lane.map(|_| 0), &weight_at);
        self.finish_sum(body, node.ty.dtype, [read, weight], conv.axes.len() + 1)
    }

    fn direct_matmul(&mut self, body: &mut Body, node: &Node) -> Term {
        let rank = node.ty.rank();
        let depth = self.size(self.planner.graph.ty(node.operands[0]).shape[rank - 1]);
        start_sum(body, node.ty.dtype);
        push_line!(body.text, "for (var k = 0u; k < {depth}; k++) {{");
        let factors = [0, 1].map(|index| {
            let summed = rank - 1 - index;
            let mut at = body.at.clone();
            at[summed] = "k".into();
            self.load(body, node.operands[index], body.lane.filter(|&lane| lane != summed), &at)
        });
        self.finish_sum(body, node.ty.dtype, factors, 1)
    }

    fn finish_sum(
        &mut self,
        body: &mut Body,
        dtype: DType,
        [a, b]: [Term; 2],
        loops: usize,
    ) -> Term {
        let is_quad = body.lane.is_some();
        let sum = Term::named("sum", is_quad);
        let next = body.map(self, dtype, &[sum.clone(), a, b], |shader, x| {
            let product = shader.binary(Binary::Mul, dtype, &x[1], &x[2]);
            shader.binary(Binary::Add, dtype, &x[0], &product)
        });
        push_line!(body.text, "sum = {};\n{}", next.expression(dtype, is_quad), "}".repeat(loops));
        sum
    }
}

fn start_sum(body: &mut Body, dtype: DType) {
    push_line!(body.text, "var sum = {}();", wgsl_type(dtype, body.lane.is_some()));
}
