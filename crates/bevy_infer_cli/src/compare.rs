//! `bevy-infer compare`

use std::{collections::BTreeSet, process::ExitCode};

use anyhow::{Context, Result};
use bevy_infer_engine::{Graph, Port, Tensor, Value, cpu, gpu::Precision};

use crate::{
    backend::{Backend, Settings},
    inputs::ModelAndShapes,
    progress,
    verdict::{Tolerance, check_close},
};

/// Names the first node at which the GPU departs from the CPU
#[derive(clap::Args)]
pub struct Compare {
    #[command(flatten)]
    given: ModelAndShapes,
    /// The relative L2 error that counts as departing [default: 1e-3, or 1e-2 in half precision]
    #[arg(long)]
    tolerance: Option<f64>,
}

impl Compare {
    pub fn execute(&self, settings: &Settings) -> Result<ExitCode> {
        let model = self.given.model()?;
        let (inputs, backend) = (self.given.tensors(&model)?, settings.open()?);
        let graph = progress::during("lowering", || backend.lower(&model, &inputs))?.graph;
        let bound = self.tolerance.unwrap_or(if settings.precision == Precision::Half {
            1e-2
        } else {
            1e-3
        });
        let fault_in = |graph: &Graph| {
            progress::during("comparing", || departure(&backend, graph, &inputs, bound))
        };
        let Some(mut fault) = fault_in(&graph)? else {
            println!("{} agrees with the CPU within {bound:e}", backend.description);
            return Ok(ExitCode::SUCCESS);
        };
        println!("output {fault}");

        // Reading back every tensor would undo the fusion that may be at fault. So the graph is
        // cut short between nodes, and the first cut whose results depart is found by bisection.
        let ends = node_ends(&graph);
        let (mut agreeing, mut departing) = (0, ends.len() - 1);
        while agreeing < departing {
            let middle = agreeing.midpoint(departing);
            match fault_in(&cut_after(&graph, ends[middle]))? {
                Some(found) => (departing, fault) = (middle, found),
                None => agreeing = middle + 1,
            }
        }
        println!("the GPU first departs at {}: {fault}", graph.label(ends[departing]));
        Ok(ExitCode::FAILURE)
    }
}

/// What is off in the first output that departs.
fn departure(
    backend: &Backend,
    graph: &Graph,
    inputs: &[Tensor],
    bound: f64,
) -> Result<Option<String>> {
    let program = backend
        .compile(graph)?
        .context("the model runs on the CPU, so there is nothing to compare")?;
    let actual = match program.run(inputs) {
        Err(overflow @ bevy_infer_engine::Error::Overflow) => {
            return Ok(Some(overflow.to_string()));
        }
        outputs => outputs?,
    };
    let expected = cpu::evaluate(graph, inputs, 0)?;
    let fault = |(index, port): (usize, &Port)| {
        let fault =
            check_close(&actual[index], &expected[index], Tolerance::RelativeL2(bound)).err()?;
        Some(format!("`{}` {fault}", port.name.escape_debug()))
    };
    Ok(graph.outputs().iter().enumerate().find_map(fault))
}

/// The last primitive of each of the model's nodes.
fn node_ends(graph: &Graph) -> Vec<Value> {
    let values: Vec<Value> = graph.values().collect();
    values
        .chunk_by(|&a, &b| graph.label(a) == graph.label(b))
        .map(|run| run[run.len() - 1])
        .collect()
}

/// The graph up to `end`, giving all computed values that are still needed after it.
fn cut_after(graph: &Graph, end: Value) -> Graph {
    let later =
        graph.values().filter(|&value| value > end).flat_map(|value| &graph.node(value).operands);
    let needed = later.chain(graph.outputs().iter().map(|port| &port.value)).copied();
    let live: BTreeSet<Value> =
        needed.filter(|&v| v <= end && !graph.node(v).operands.is_empty()).collect();
    let port = |value| Port { name: graph.label(value).into(), value };
    graph.with_outputs(&live.into_iter().map(port).collect::<Vec<_>>())
}
