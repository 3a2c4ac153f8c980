//! Lets normalisation layers keep their statistics from run to run.

use std::collections::{HashMap, HashSet};

use crate::{
    Builder, DType, Graph, Result, TensorType, Value,
    graph::{Op, Reduction},
};

impl Graph {
    /// The graph with running statistics in its instance and group norms, if it has any.
    ///
    /// It has two more inputs: all statistics of the run before, as one `f32` vector, and the
    /// share of them to keep, as `f32[1]`. One more output holds the statistics that were used.
    pub fn with_running_statistics(&self) -> Result<Option<Self>> {
        // The passes recognise norms by their means, so they must come first.
        let graph = super::optimize(self)?;
        let (mut places, mut length) = (HashMap::new(), 0);
        for value in statistics(&graph) {
            places.insert(value, length);
            length += graph.ty(value).len();
        }
        if length == 0 {
            return Ok(None);
        }
        let b = Builder::new();
        let inputs = b.inputs_of(&graph)?;
        let earlier = b.input("earlier statistics", TensorType::new(DType::F32, [length]))?;
        let kept = b.input("share of statistics kept", TensorType::new(DType::F32, [1]))?;

        let mut used = Vec::new();
        let results = b.splice(&graph, &inputs, |original, node| {
            let Some(&start) = places.get(&original) else { return Ok(None) };
            let ty = &node.ty;
            let value = b.push(node.op.clone(), &node.operands, ty.clone())?;
            let old = b.reshape(b.slice(earlier, 0, start, ty.len(), 1)?, &ty.shape)?;
            let new = b.cast(value, DType::F32)?;
            // A statistic that has overflowed is neither kept, nor let into one that is frozen.
            let is_finite = |x| b.less(b.abs(x)?, f64::from(f32::MAX));
            let (old, new) =
                (b.select(is_finite(old)?, old, new)?, b.select(is_finite(new)?, new, old)?);
            let mixed = b.mul_add(old, kept, b.mul(new, b.sub(1.0, kept)?)?)?;
            used.push(b.flatten(mixed)?);
            b.cast(mixed, ty.dtype).map(Some)
        })?;
        b.outputs_of(&graph, results);
        b.output("statistics", b.concat(&used, 0)?);
        Ok(Some(self.succeeded_by(b)))
    }
}

/// The variances over whole pictures, and their means. A layer norm's, which belong to one pixel,
/// are more than the elements behind each, and those lie along one axis.
fn statistics(graph: &Graph) -> impl Iterator<Item = Value> {
    let reduction = |value| match &graph.node(value).op {
        Op::Reduce { kind: kind @ (Reduction::Mean | Reduction::Variance), axes } => {
            Some((*kind, (graph.node(value).operands[0], axes)))
        }
        _ => None,
    };
    let normalised = graph.values().filter_map(|value| {
        let (kind, (x, axes)) = reduction(value)?;
        let count = graph.ty(value).len();
        let spans_picture = axes.len() > 1 || graph.ty(x).len() / count > count;
        (kind == Reduction::Variance && spans_picture).then_some((x, axes))
    });
    let normalised: HashSet<_> = normalised.collect();
    graph.values().filter(move |&v| reduction(v).is_some_and(|(_, of)| normalised.contains(&of)))
}
