//! Scatter. Updates that replace claim their places all at once, and a copy of the data then takes
//! the last claim on each. Updates that combine go into a copy in order, a thread for each line.

use minijinja::context;

use super::{
    THREADS, label, launch_over,
    lines::{Line, MOST_TRIPS, walk_of_lines},
};
use crate::{
    Result, Value,
    gpu::{
        schedule::{Planner, SlotId, SlotKind, group::Group, region, storage::Walk},
        shader::{Body, Kernel, Launch, Shader, Term},
    },
    graph::Binary,
};

/// Up to this many updates a line, going through them beats the two kernels that claims take.
const FEW_UPDATES: usize = 32;

struct Scatter<'a> {
    group: &'a Group,
    axis: usize,
    data: Value,
    indices: Value,
    updates: Value,
}

/// For each place, the number of its last update counted from 1, or 0. It broadcasts as the
/// indices do.
struct Claims {
    slot: SlotId,
    shape: Vec<usize>,
}

pub fn generate(
    planner: &mut Planner,
    group: &Group,
    axis: usize,
    combine: Option<Binary>,
) -> Result<Vec<Kernel>> {
    let graph = planner.graph;
    let [data, indices, updates] = [0, 1, 2].map(|i| graph.node(group.roots[0]).operands[i]);
    let scatter = Scatter { group, axis, data, indices, updates };
    let count = graph.ty(updates).shape[axis];

    let mut shape = graph.ty(indices).shape.clone();
    shape[axis] = graph.ty(data).shape[axis];
    let bytes = 4 * shape.iter().product::<usize>() as u64;
    if combine.is_none() && count > FEW_UPDATES && !planner.target.is_segmented(bytes) {
        let claims = Claims { slot: planner.add_slot(bytes, SlotKind::Temporary), shape };
        let [clear, claim] = [scatter.clear(planner, &claims)?, scatter.claim(planner, &claims)?];
        return Ok(vec![clear, claim, scatter.copy(planner, Some(&claims))?]);
    }
    let mut kernels = vec![scatter.copy(planner, None)?];
    for first in (0..count).step_by(MOST_TRIPS) {
        kernels.push(scatter.apply(planner, first..count.min(first + MOST_TRIPS), combine)?);
    }
    Ok(kernels)
}

impl Scatter<'_> {
    /// A thread for each step of `walk`, in a kernel that reads at most the indices.
    fn launch_for_claims(&self, planner: &Planner, walk: &Walk) -> Launch {
        let indices = (self.indices, region::whole(&planner.graph.ty(self.indices).shape));
        let (label, reach) = (label(planner, self.group, "claims"), move |_| vec![indices.clone()]);
        Launch::new("scatter", label, THREADS, walk.len().div_ceil(THREADS), Box::new(reach))
    }

    /// Reads the index at `position` of a line, and finds the `place` that it names.
    fn find_place(&self, shader: &mut Shader, line: &Line, position: &str) -> minijinja::Value {
        let graph = shader.planner.graph;
        context! {
            read_index => line.read(shader, "index", self.indices, position),
            place => shader.position("index", graph.ty(self.indices).dtype, graph.ty(self.data).shape[self.axis]),
        }
    }

    fn clear(&self, planner: &mut Planner, claims: &Claims) -> Result<Kernel> {
        let walk = Walk::new(&claims.shape, None);
        let launch = self.launch_for_claims(planner, &walk);
        let mut shader = Shader::new(planner);
        let line = Line::new(&mut shader, &walk, self.axis);
        let claims = shader.bind(claims.slot, "u32", true);
        shader.finish(launch, context! { step => "clear", claims, ..line.context() })
    }

    fn claim(&self, planner: &mut Planner, claims: &Claims) -> Result<Kernel> {
        let mut shape = claims.shape.clone();
        shape[self.axis] = planner.graph.ty(self.updates).shape[self.axis];
        let walk = Walk::new(&shape, None);
        let launch = self.launch_for_claims(planner, &walk);
        let mut shader = Shader::new(planner);
        let line = Line::new(&mut shader, &walk, self.axis);
        let own = context! {
            step => "claim",
            position => line.position(),
            claims => shader.bind(claims.slot, "atomic<u32>", true),
            claim => shader.flatten(&line.at("place"), &claims.shape),
        };
        let place = self.find_place(&mut shader, &line, line.position());
        shader.finish(launch, context! { ..own, ..place, ..line.context() })
    }

    fn copy(&self, planner: &mut Planner, claims: Option<&Claims>) -> Result<Kernel> {
        let ty = planner.graph.ty(self.data);
        let walk = Walk::new(&ty.shape, None);
        let launch = launch_over(planner, self.group, "scatter", &walk, None);
        let mut shader = Shader::new(planner);
        let line = Line::new(&mut shader, &walk, self.axis);
        let (at, mut write) = (line.at(line.position()), Body::default());
        let storage = shader.allocate(self.group.roots[0], None);
        shader.write(&mut write, storage, ty, &at, &Term::Scalar("result".into()));
        let claimed = claims.map_or(context! {}, |claims| {
            context! {
                claims => shader.bind(claims.slot, "u32", false),
                claim => shader.flatten(&at, &claims.shape),
                read_update => line.read(&mut shader, "update", self.updates, "(number - 1u)"),
            }
        });
        let read_original = line.read(&mut shader, "original", self.data, line.position());
        let own = context! { step => "copy", read_original, write => write.text };
        shader.finish(launch, context! { ..own, ..claimed, ..line.context() })
    }

    fn apply(
        &self,
        planner: &mut Planner,
        updates: std::ops::Range<usize>,
        combine: Option<Binary>,
    ) -> Result<Kernel> {
        let (ty, storage) = (planner.graph.ty(self.data), planner.stored[&self.group.roots[0]]);
        let walk = walk_of_lines(planner, self.group, self.axis);
        let launch = launch_over(planner, self.group, "scatter", &walk, Some(self.axis));
        let mut shader = Shader::new(planner);
        let line = Line::new(&mut shader, &walk, self.axis);

        // The write is generated first, so that the tensor is bound writable.
        let (at, mut read, mut write) = (line.at("place"), Body::default(), Body::default());
        shader.write(&mut write, storage, ty, &at, &Term::Scalar("result".into()));
        let result = combine.map_or("update".into(), |combine| {
            let old = shader.read(&mut read, storage, ty, &at).lane(0);
            shader.binary(combine, ty.dtype, &old, "update")
        });
        let own = context! {
            step => "apply",
            first => shader.size(updates.start),
            end => shader.size(updates.end),
            read_update => line.read(&mut shader, "update", self.updates, "i"),
            apply => format!("{}let result = {result};\n{}", read.text, write.text),
        };
        let place = self.find_place(&mut shader, &line, "i");
        shader.finish(launch, context! { ..own, ..place, ..line.context() })
    }
}
