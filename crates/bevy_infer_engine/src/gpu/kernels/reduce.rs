//! Long reductions. Threads share each result's terms, and where that leaves too few workgroups,
//! a first pass reduces chunks of them to partial states.

use std::ops::Range;

use minijinja::context;

use super::label;
use crate::{
    DType, Result, Value,
    gpu::{
        schedule::{
            Partials, Planner,
            group::Group,
            lanes::CHANNELS,
            region::{self, Region},
            storage::Walk,
        },
        shader::{Body, Kernel, Launch, Library, Reach, Shader, Term, combiner, wgsl_type},
    },
    graph::{Binary, Op, Reduction},
};

const THREADS: usize = 256;
/// Enough workgroups to fill a large GPU.
const WANTED_WORKGROUPS: usize = 1024;
/// A thread takes this many terms before a second pass is worth its dispatch.
const SHORT_LOOP: usize = 32;
/// No thread takes more terms, which bounds both rounding error and a dispatch's duration.
const LONGEST_LOOP: usize = 1024;

struct Problem<'a> {
    group: &'a Group,
    /// Of twin roots, the one whose state also holds the other.
    kind: Reduction,
    data: Value,
    dtype: DType,
    axes: Vec<usize>,
    extents: Vec<usize>,
    results: Walk,
    terms_are_adjacent: bool,
}

pub fn generate(planner: &mut Planner, group: &Group) -> Result<Vec<Kernel>> {
    let problem = Problem::new(planner, group);
    let mut source = planner.partials.get(&group.roots[0]).copied();
    let mut kernels = Vec::new();
    loop {
        let (kernel, partials) = problem.pass(planner, source)?;
        kernels.push(kernel);
        source = partials;
        if source.is_none() {
            return Ok(kernels);
        }
    }
}

fn kind_of(planner: &Planner, root: Value) -> Reduction {
    match planner.graph.node(root).op {
        Op::Reduce { kind, .. } => kind,
        _ => unreachable!("the roots of a reduction's group are reductions"),
    }
}

impl<'a> Problem<'a> {
    fn new(planner: &Planner, group: &'a Group) -> Self {
        let node = planner.graph.node(group.roots[0]);
        let Op::Reduce { kind, axes } = &node.op else { unreachable!("only reductions come here") };
        let kind = match kind {
            Reduction::Mean if group.roots.len() > 1 => Reduction::Variance,
            Reduction::Max if group.roots.len() > 1 => Reduction::SumExp,
            _ => *kind,
        };
        let data = node.operands[0];
        let source = planner.graph.ty(data);
        let stored_lane = planner.stored.get(&data).map_or(planner.lane(data), |s| s.layout.lane());
        let innermost = stored_lane.or_else(|| source.shape.iter().rposition(|&extent| extent > 1));
        let lane = match planner.partials.contains_key(&group.roots[0]) {
            true => Some(CHANNELS),
            false => stored_lane.filter(|lane| node.ty.dtype.is_float() && !axes.contains(lane)),
        };
        Self {
            group,
            kind,
            data,
            dtype: source.dtype,
            axes: axes.clone(),
            extents: axes.iter().map(|&axis| source.shape[axis]).collect(),
            results: Walk::new(&node.ty.shape, lane),
            terms_are_adjacent: innermost.is_none_or(|axis| axes.contains(&axis)),
        }
    }

    /// One pass over the data or over partial states, and the partial states that it leaves.
    fn pass(
        &self,
        planner: &mut Planner,
        source: Option<Partials>,
    ) -> Result<(Kernel, Option<Partials>)> {
        let results = self.results.len();
        let terms = source.map_or(self.extents.iter().product(), |partials| partials.count);
        let terms_are_adjacent = self.terms_are_adjacent || source.is_some();
        let most_along = match terms_are_adjacent {
            true => THREADS,
            false if results >= THREADS * WANTED_WORKGROUPS => 1,
            false => THREADS / results.next_power_of_two().min(8),
        };
        let along = terms.div_ceil(2).next_power_of_two().min(most_along);
        let across = THREADS / along;
        let blocks = results.div_ceil(across);
        let loop_len = terms.div_ceil(along);
        let chunks = match loop_len <= SHORT_LOOP {
            true => 1,
            false => {
                (WANTED_WORKGROUPS / blocks).clamp(loop_len.div_ceil(LONGEST_LOOP), loop_len / 8)
            }
        };
        let chunk_len = terms.div_ceil(chunks);
        let chunks = terms.div_ceil(chunk_len);
        let target = (chunks > 1).then(|| Partials::new(planner, results, chunks));

        let name = if target.is_some() { "reduce, in chunks" } else { "reduce" };
        let reach = self.reach(across, chunk_len, source.is_none() && target.is_some());
        let launch = Launch::new(
            "reduce",
            label(planner, self.group, name),
            THREADS,
            blocks * chunks,
            reach,
        );
        let mut shader = Shader::new(planner);
        self.declare_state(&mut shader);
        self.declare_element(&mut shader, source);
        self.declare_finish(&mut shader, target);
        let context = context! {
            along, across, terms_are_adjacent,
            blocks => shader.size(blocks),
            results => shader.size(results),
            terms => shader.size(terms),
            chunk_len => shader.size(chunk_len),
        };
        Ok((shader.finish(launch, context)?, target))
    }

    fn reach(&self, across: usize, chunk_len: usize, reads_chunks: bool) -> Reach {
        let (walk, axes, extents) = (self.results.clone(), self.axes.clone(), self.extents.clone());
        let (data, of_members) = (self.data, self.group.reach());
        let blocks = walk.len().div_ceil(across);
        Box::new(move |groups: Range<usize>| {
            let ends = region::around(
                &[groups.end.div_ceil(blocks), blocks],
                groups.start,
                groups.end - 1,
            );
            let [chunks, blocks] = [ends[0], ends[1]];
            let mut region: Region = walk.region(blocks.0 * across, (blocks.1 + 1) * across - 1);
            if !reads_chunks {
                return of_members(region);
            }
            let terms =
                region::around(&extents, chunks.0 * chunk_len, (chunks.1 + 1) * chunk_len - 1);
            axes.iter().zip(terms).for_each(|(&axis, span)| region[axis] = span);
            vec![(data, region)]
        })
    }

    fn is_quad(&self) -> bool {
        self.results.lane.is_some()
    }

    fn declare_state(&self, shader: &mut Shader) {
        let value = wgsl_type(self.dtype, self.is_quad());
        let mut body = Body::default();
        let (state, merged) = match self.kind {
            Reduction::Variance => {
                shader.require(Library::Moments);
                ("alias State = Moments;".to_owned(), "merge_moments(a, b)".to_owned())
            }
            Reduction::SumExp => {
                // The test keeps a run of masked terms, whose peak is -inf, from giving NaN.
                let [a, b] = ["a", "b"].map(|x| {
                    format!("select({x}.total * exp({x}.peak - peak), {x}.total, {x}.peak == peak)")
                });
                body.text = "let peak = max(a.peak, b.peak);\n".to_owned();
                let state = format!("struct State {{ peak: {value}, total: {value} }}");
                (state, format!("State(peak, {a} + {b})"))
            }
            Reduction::ArgMin | Reduction::ArgMax => {
                let (x, y) = if self.kind == Reduction::ArgMin { ("b", "a") } else { ("a", "b") };
                let [x, y] = [x, y].map(|state| format!("{state}.value"));
                let [wins, loses] = [(&x, &y), (&y, &x)]
                    .map(|(x, y)| shader.binary(Binary::Less, self.dtype, x, y));
                body.text = format!(
                    "if {wins} != 0u || ({loses} == 0u && b.index < a.index) {{ return b; }}\n"
                );
                (format!("struct State {{ value: {value}, index: u32 }}"), "a".to_owned())
            }
            kind => {
                let merged = body.map(
                    shader,
                    self.dtype,
                    &["a", "b"].map(|name| Term::named(name, self.is_quad())),
                    |shader, x| shader.binary(combiner(kind), self.dtype, &x[0], &x[1]),
                );
                (format!("alias State = {value};"), merged.expression(self.dtype, self.is_quad()))
            }
        };
        let start = match self.kind {
            Reduction::Sum | Reduction::Mean | Reduction::Variance => "State()".to_owned(),
            Reduction::Product => Term::Scalar(shader.cast(DType::U32, self.dtype, "1u"))
                .expression(self.dtype, self.is_quad()),
            Reduction::SumExp => format!("State(element(result, first).peak, {value}())"),
            // Taking a term twice does not change these.
            _ => "element(result, first)".to_owned(),
        };
        shader.declare(&state);
        shader.declare(&format!(
            "fn merge(a: State, b: State) -> State {{\n{}return {merged};\n}}",
            body.text
        ));
        shader
            .declare(&format!("fn start(result: u32, first: u32) -> State {{ return {start}; }}"));
    }

    fn declare_element(&self, shader: &mut Shader, source: Option<Partials>) {
        let mut body = Body::default();
        let state = if let Some(partials) = source {
            let states = shader.bind(partials.slot, "State", false);
            format!("{states}[result * {} + i]", shader.size(partials.count))
        } else {
            let mut at = shader.locate(&mut body, "result", &self.results);
            for (&axis, along) in
                self.axes.iter().zip(shader.unflatten(&mut body, "i", &self.extents))
            {
                at[axis] = along;
            }
            let term = shader.load(&mut body, self.data, self.results.lane, &at);
            match self.kind {
                Reduction::Variance => {
                    format!("State({}, vec4(0.0), 1.0)", term.expression(self.dtype, true))
                }
                Reduction::SumExp => {
                    let peak = term.expression(self.dtype, self.is_quad());
                    format!("State({peak}, {}(1.0))", wgsl_type(self.dtype, self.is_quad()))
                }
                Reduction::ArgMin | Reduction::ArgMax => format!("State({}, i)", term.lane(0)),
                _ => term.expression(self.dtype, self.is_quad()),
            }
        };
        shader.declare(&format!(
            "fn element(result: u32, i: u32) -> State {{\n{}return {state};\n}}",
            body.text
        ));
    }

    fn declare_finish(&self, shader: &mut Shader, target: Option<Partials>) {
        let mut body = Body::default();
        if let Some(partials) = target {
            let states = shader.bind(partials.slot, "State", true);
            body.text =
                format!("{states}[result * {} + chunk] = state;\n", shader.size(partials.count));
        } else {
            let lanes = if self.is_quad() { "" } else { ".x" };
            let count = shader.float(self.extents.iter().product::<usize>() as f32);
            let result = |&root: &Value| match (kind_of(shader.planner, root), self.kind) {
                (Reduction::Mean, Reduction::Variance) => format!("state.mean{lanes}"),
                (Reduction::Variance, _) => format!("state.spread{lanes} / {count}"),
                (Reduction::Max, Reduction::SumExp) => "state.peak".to_owned(),
                (Reduction::SumExp, _) => "state.total".to_owned(),
                (Reduction::Mean, _) => format!("state / {count}"),
                (Reduction::ArgMin | Reduction::ArgMax, _) => "vec2(state.index, 0u)".to_owned(),
                _ => "state".to_owned(),
            };
            let roots: Vec<String> = self.group.roots.iter().map(result).collect();
            let at = shader.locate(&mut body, "result", &self.results);
            shader.declare_store(self.group, self.results.lane, None);
            body.text += &shader.call_store(self.group, &at, &roots);
        }
        shader.declare(&format!(
            "fn finish(result: u32, chunk: u32, state: State) {{\n{}}}",
            body.text
        ));
    }
}
