//! `bevy-infer run`

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, bail};

use crate::{backend::Settings, files::write_npy, images, inputs::ModelAndFiles, progress};

/// Runs a model once, and writes its outputs as DIR/0.npy, DIR/1.npy and so on; pictures as .png too
#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    given: ModelAndFiles,
    /// The folder for the outputs
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Decides the numbers that random operators draw
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

impl Run {
    pub fn execute(&self, settings: &Settings) -> Result<ExitCode> {
        let model = self.given.model()?.with_lowering_seed(self.seed);
        model.check_supported()?;
        let inputs = self.given.tensors(&model, |_, input| {
            bail!("the model takes {input}: pass `--input {}=FILE`", input.name.escape_debug())
        })?;
        let backend = settings.open()?;
        let outcome = progress::during("running", || backend.run(&model, &inputs, self.seed))?;
        fs::create_dir_all(&self.out)
            .with_context(|| format!("cannot make {}", self.out.display()))?;
        for (index, (port, tensor)) in
            outcome.graph.outputs().iter().zip(&outcome.outputs).enumerate()
        {
            let path = self.out.join(format!("{index}.npy"));
            write_npy(&path, tensor)?;
            println!("{}: `{}` {}", path.display(), port.name.escape_debug(), tensor.ty());
            let path = path.with_extension("png");
            if images::write(&path, tensor)? {
                println!("{}: the same as a picture", path.display());
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
