//! The `bevy-infer` command: runs, checks and examines ONNX models on the engine.

mod backend;
mod bench;
mod check;
mod compare;
mod files;
mod images;
mod inputs;
mod inspect;
mod progress;
mod run;
mod verdict;

use std::process::ExitCode;

use clap::Parser;

const EXAMPLES: &str = "\
Examples:
  bevy-infer inspect model.onnx
  bevy-infer run model.onnx --input image=photo.png --out results
  bevy-infer bench model.onnx --shape image=1x3x720x1280 --precision half";

/// Runs, checks and examines ONNX models on the bevy_infer engine.
#[derive(Parser)]
#[command(name = "bevy-infer", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    settings: backend::Settings,
}

#[derive(clap::Subcommand)]
enum Command {
    Run(run::Run),
    Check(check::Check),
    Bench(bench::Bench),
    Inspect(inspect::Inspect),
    Compare(compare::Compare),
}

fn main() -> ExitCode {
    // So that `| head` ends the command quietly.
    sigpipe::reset();
    let Arguments { command, settings } = Arguments::parse();
    let result = match command {
        Command::Run(run) => run.execute(&settings),
        Command::Check(check) => check.execute(&settings),
        Command::Bench(bench) => bench.execute(&settings),
        Command::Inspect(inspect) => inspect.execute(&settings),
        Command::Compare(compare) => compare.execute(&settings),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
