//! `bevy-infer inspect`

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use bevy_infer_engine::{Graph, Model, gpu::Program, onnx::Lowered};

use crate::{
    backend::Settings,
    inputs::{ModelAndShapes, OpenShape},
    progress,
};

/// Shows a model's inputs, outputs and operators, all that is unsupported, and its plan
#[derive(clap::Args)]
pub struct Inspect {
    #[command(flatten)]
    given: ModelAndShapes,
    /// Writes the GPU's plan to this file, for Graphviz
    #[arg(long, value_name = "FILE")]
    dot: Option<PathBuf>,
}

impl Inspect {
    pub fn execute(&self, settings: &Settings) -> Result<ExitCode> {
        let model = self.given.model()?;
        describe_model(&model);
        model.check_supported()?;
        let inputs = match self.given.tensors(&model) {
            Err(error) if error.is::<OpenShape>() && self.dot.is_none() => {
                println!("\nThere is no plan yet, since {error}");
                return Ok(ExitCode::SUCCESS);
            }
            inputs => inputs?,
        };
        let backend = settings.open()?;
        let lowered = progress::during("lowering", || backend.lower(&model, &inputs))?;
        describe_graph(&lowered);

        let program = progress::during("compiling", || backend.compile(&lowered.graph))?;
        match &program {
            Some(program) => {
                let plan = (0..program.dispatch_count()).map(|index| program.dispatch_label(index));
                section(&format!("Plan on {}", backend.description), plan);
                let megabytes = program.bytes() as f64 / 1e6;
                println!(
                    "\n{} dispatches, {megabytes:.1} MB of GPU memory",
                    program.dispatch_count()
                );
            }
            None if backend.gpu.is_some() => {
                println!("\nIt runs on the CPU, since the GPU has no f64")
            }
            None => {
                println!("\nIt runs on the CPU, as {} primitives", primitive_count(&lowered.graph))
            }
        }
        if let Some(path) = &self.dot {
            let program = program.context("only the GPU has a plan to draw")?;
            fs::write(path, graphviz(&program))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Prints a heading and its lines, unless there are none.
fn section(heading: &str, lines: impl IntoIterator<Item = impl std::fmt::Display>) {
    for (index, line) in lines.into_iter().enumerate() {
        if index == 0 {
            println!("\n{heading}");
        }
        // Names come from the file, and must not steer the terminal.
        println!("  {}", line.to_string().replace(char::is_control, " "));
    }
}

fn describe_model(model: &Model) {
    println!("Opset {}", model.opset());
    section("Inputs", model.inputs());
    section("Outputs", model.outputs());
    section("Metadata", model.metadata().iter().map(|(key, value)| format!("{key}: {value:.200}")));
    section("External weights", model.external_files());
    section(
        "Operators",
        model.operator_counts().iter().map(|(name, count)| format!("{count:5} {name}")),
    );
}

fn describe_graph(Lowered { graph, host_nodes }: &Lowered) {
    let ports = graph.inputs().iter().chain(graph.outputs());
    section("Shapes", ports.map(|port| format!("`{}` {}", port.name, graph.ty(port.value))));
    let decisive =
        graph.inputs().iter().enumerate().filter(|(index, _)| graph.depends_on_data_of(*index));
    section("Inputs whose data decides the plan", decisive.map(|(_, port)| &port.name));
    section("Nodes that need their data on the CPU", host_nodes);
}

fn primitive_count(graph: &Graph) -> usize {
    graph.values().filter(|&value| !graph.node(value).operands.is_empty()).count()
}

/// The dispatches, with an arrow wherever one reads the result of another.
fn graphviz(program: &Program) -> String {
    let mut text = String::from("digraph plan {\n  node [shape=box];\n");
    for index in 0..program.dispatch_count() {
        text += &format!("  {index} [label={:?}];\n", program.dispatch_label(index));
        for feeder in program.dispatch_feeders(index) {
            text += &format!("  {feeder} -> {index};\n");
        }
    }
    text + "}\n"
}
