//! `bevy-infer check`

use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow, ensure};
use bevy_infer_engine::{Error, Graph, Model, Tensor, graph::Op, onnx};

use crate::{
    backend::{Backend, Settings},
    progress,
    verdict::{Tolerance, check_close, check_type},
};

/// Runs every case in ONNX's test layout under the folders, and compares with its stored outputs
#[derive(clap::Args)]
pub struct Check {
    /// A case, or a folder with cases anywhere below it
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Fail on a case that is refused as unsupported, too
    #[arg(long)]
    strict: bool,
}

/// The content of a case's `check.json`.
#[derive(Default, serde::Deserialize)]
struct CaseSettings {
    relative_l2: Option<f64>,
}

impl Check {
    pub fn execute(&self, settings: &Settings) -> Result<ExitCode> {
        let mut cases = Vec::new();
        for folder in &self.folders {
            let earlier = cases.len();
            find_cases(folder, &mut cases)?;
            ensure!(cases.len() > earlier, "there is no model.onnx under {}", folder.display());
        }
        let backend = settings.open()?;
        let (mut passed, mut failed, mut skipped, mut on_gpu) = (0, 0, 0, 0);
        let bar = progress::bar(cases.len());
        for case in bar.wrap_iter(cases.iter()) {
            bar.set_message(case.display().to_string());
            let result = catch_unwind(AssertUnwindSafe(|| check_case(&backend, case)));
            match result.unwrap_or_else(|_| Err(anyhow!("it panicked"))) {
                Ok(wholly_on_gpu) => {
                    passed += 1;
                    on_gpu += usize::from(wholly_on_gpu);
                }
                Err(error) if matches!(error.downcast_ref(), Some(Error::Unsupported(_))) => {
                    skipped += 1;
                    bar.suspend(|| println!("SKIP {}: {error:#}", case.display()));
                }
                Err(error) => {
                    failed += 1;
                    bar.suspend(|| println!("FAIL {}: {error:#}", case.display()));
                }
            }
        }
        println!("{on_gpu} ran wholly on the GPU");
        println!("{passed} passed, {failed} failed, {skipped} skipped");
        Ok(ExitCode::from(u8::from(failed > 0 || self.strict && skipped > 0)))
    }
}

fn subfolders(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.is_dir());
    paths.sort();
    Ok(paths)
}

fn find_cases(folder: &Path, cases: &mut Vec<PathBuf>) -> Result<()> {
    if folder.join("model.onnx").is_file() {
        cases.push(folder.into());
        return Ok(());
    }
    subfolders(folder)?.iter().try_for_each(|below| find_cases(below, cases))
}

/// Whether the case, which has passed, ran wholly on the GPU.
fn check_case(backend: &Backend, case: &Path) -> Result<bool> {
    let model = Model::from_file(case.join("model.onnx"))?;
    model.check_supported()?;
    let settings: CaseSettings = match case.join("check.json") {
        path if path.exists() => serde_json::from_slice(&fs::read(path)?).context("check.json")?,
        _ => CaseSettings::default(),
    };
    let tolerance = settings.relative_l2.map_or(Tolerance::PerElement, Tolerance::RelativeL2);
    let mut data_sets = subfolders(case)?;
    data_sets.retain(|path| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("test_data_set"))
    });
    ensure!(!data_sets.is_empty(), "it has no test_data_set folder");

    let mut wholly_on_gpu = true;
    for data_set in data_sets {
        let outcome = backend.run(&model, &numbered_tensors(&data_set, "input")?, 0)?;
        let (graph, expected) = (&outcome.graph, numbered_tensors(&data_set, "output")?);
        let counts = (outcome.outputs.len(), expected.len());
        ensure!(
            counts.0 == counts.1,
            "the model has {} outputs, but the case {}",
            counts.0,
            counts.1
        );
        for (index, is_random) in random_outputs(graph).into_iter().enumerate() {
            let (actual, expected) = (&outcome.outputs[index], &expected[index]);
            let verdict = if is_random {
                check_type(actual, expected)
            } else {
                check_close(actual, expected, tolerance)
            };
            verdict.map_err(|fault| {
                anyhow!("`{}` {fault}", graph.outputs()[index].name.escape_debug())
            })?;
        }
        wholly_on_gpu &= outcome.wholly_on_gpu;
    }
    Ok(wholly_on_gpu)
}

fn numbered_tensors(folder: &Path, prefix: &str) -> Result<Vec<Tensor>> {
    let paths = (0..).map(|index| folder.join(format!("{prefix}_{index}.pb")));
    let read = |path: PathBuf| {
        onnx::read_tensor(fs::read(&path)?).with_context(|| path.display().to_string())
    };
    paths.take_while(|path| path.exists()).map(read).collect()
}

/// For each output, whether it depends on the seed.
fn random_outputs(graph: &Graph) -> Vec<bool> {
    let mut random = std::collections::HashSet::new();
    for value in graph.values() {
        let node = graph.node(value);
        if node.op == Op::Seed || node.operands.iter().any(|operand| random.contains(operand)) {
            random.insert(value);
        }
    }
    graph.outputs().iter().map(|port| random.contains(&port.value)).collect()
}
