//! `bevy-infer bench`

use std::{process::ExitCode, time::Instant};

use anyhow::{Context, Result};
use bevy_infer_engine::{
    Graph, Tensor, cpu,
    gpu::{Gpu, Options, Program},
};
use serde::Serialize;

use crate::{
    backend::{Backend, Settings},
    inputs::ModelAndShapes,
    progress,
};

const ROUNDS: usize = 9;
/// A round holds as many runs as take about this long, so that waiting for it costs little.
const ROUND_MS: f64 = 60.0;
const MOST_RUNS_A_ROUND: f64 = 100.0;
const TILINGS_AT_ONCE: usize = 12;

/// Times a model with its data already on the device
#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    given: ModelAndShapes,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Time the tilings at these places in the estimated order, a report for each
    #[arg(
        long,
        value_delimiter = ',',
        value_name = "RANK,...",
        default_value = "0",
        hide_short_help = true
    )]
    tilings: Vec<usize>,
}

#[derive(Default, Serialize)]
struct Report {
    device: String,
    /// The median time of a run.
    ms: f64,
    /// The CPU's time to record a run.
    record_ms: f64,
    /// From the parsed model to a program that is ready.
    compile_ms: f64,
    dispatches: usize,
    bytes: u64,
    profile: Vec<Dispatch>,
}

#[derive(Serialize)]
struct Dispatch {
    label: String,
    ms: f64,
}

impl Bench {
    pub fn execute(&self, settings: &Settings) -> Result<ExitCode> {
        let model = self.given.model()?;
        let inputs = self.given.tensors(&model)?;
        let backend = settings.open()?;
        let (graph, lower_ms) =
            progress::during("lowering", || timed(|| backend.lower(&model, &inputs)));
        let graph = graph?.graph;
        let compile = |&tiling_rank: &usize| {
            let options = Options { tiling_rank, ..backend.options };
            let backend = Backend { options, ..backend.clone() };
            timed(|| backend.compile(&graph))
        };
        // Compiling takes far longer than timing, so a batch of tilings does it side by side.
        let compiled = self
            .tilings
            .chunks(TILINGS_AT_ONCE)
            .flat_map(|ranks| progress::during("compiling", || side_by_side(ranks, compile)));
        for (program, compile_ms) in compiled {
            let mut report = progress::during("timing", || match (program?, &backend.gpu) {
                (Some(program), Some(gpu)) => Ok(Report {
                    device: backend.description.clone(),
                    ..on_gpu(gpu, &program, &inputs)?
                }),
                _ => on_cpu(&graph, &inputs),
            })?;
            report.compile_ms += lower_ms + compile_ms;
            if self.json {
                println!("{}", serde_json::to_string(&report)?);
            } else {
                report.print();
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn side_by_side<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().expect("it does not panic")).collect()
    })
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    (work(), start.elapsed().as_secs_f64() * 1e3)
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The median time of one run, where `round(n)` makes `n` runs and waits for them.
fn median_ms(mut round: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    let mut each = |runs: usize| {
        let (result, ms) = timed(|| round(runs));
        result.map(|()| ms / runs as f64)
    };
    each(1)?;
    let runs = (ROUND_MS / each(1)?).clamp(1.0, MOST_RUNS_A_ROUND) as usize;
    Ok(median((0..ROUNDS).map(|_| each(runs)).collect::<Result<_>>()?))
}

fn on_cpu(graph: &Graph, inputs: &[Tensor]) -> Result<Report> {
    let (program, compile_ms) = timed(|| cpu::Program::new(graph));
    let mut program = program?;
    program.run(inputs)?;
    let ms = median_ms(|runs| Ok((0..runs).try_for_each(|_| program.execute())?))?;
    let mut times = vec![Vec::new(); program.step_count()];
    for index in (0..times.len()).cycle().take(ROUNDS * times.len()) {
        let (result, ms) = timed(|| program.execute_range(index..index + 1));
        times[index].push(result.map(|()| ms)?);
    }
    let step =
        |(index, times)| Dispatch { label: program.step_label(index).into(), ms: median(times) };
    let profile = times.into_iter().enumerate().map(step).collect();
    Ok(Report { device: "the CPU".into(), ms, compile_ms, profile, ..Report::default() })
}

fn on_gpu(gpu: &Gpu, program: &Program, inputs: &[Tensor]) -> Result<Report> {
    program.run(inputs)?;
    let mut record_times = Vec::new();
    let ms = median_ms(|runs| {
        for _ in 0..runs {
            let (commands, record_ms) = timed(|| {
                let mut encoder = gpu.device().create_command_encoder(&Default::default());
                program.record(&mut encoder, None);
                encoder.finish()
            });
            record_times.push(record_ms);
            gpu.queue().submit([commands]);
        }
        gpu.device().poll(wgpu::PollType::wait_indefinitely()).map(drop).context("the GPU was lost")
    })?;

    let mut profile = Vec::new();
    if gpu.device().features().contains(wgpu::Features::TIMESTAMP_QUERY) {
        let rounds = (0..ROUNDS).map(|_| program.profile()).collect::<Result<Vec<_>, _>>()?;
        profile.extend((0..program.dispatch_count()).map(|index| Dispatch {
            label: program.dispatch_label(index).to_owned(),
            ms: median(rounds.iter().map(|round| round[index]).collect()),
        }));
    }
    Ok(Report {
        ms,
        record_ms: median(record_times),
        dispatches: program.dispatch_count(),
        bytes: program.bytes(),
        profile,
        ..Report::default()
    })
}

impl Report {
    fn print(&self) {
        for (index, dispatch) in self.profile.iter().enumerate() {
            println!("{index:4} {:9.4} ms  {}", dispatch.ms, dispatch.label);
        }
        println!("{:.4} ms a run on {}", self.ms, self.device);
        if self.dispatches > 0 {
            println!(
                "{} dispatches, recorded in {:.3} ms; {:.1} MB; compiled in {:.0} ms",
                self.dispatches,
                self.record_ms,
                self.bytes as f64 / 1e6,
                self.compile_ms
            );
        }
    }
}
