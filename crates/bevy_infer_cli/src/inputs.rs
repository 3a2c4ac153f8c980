//! The flags that give a model its inputs.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bevy_infer_engine::{DType, Dim, Limits, Model, Signature, Tensor, TensorType};

use crate::files::read_tensor;

/// A model and files for its inputs.
#[derive(clap::Args)]
pub struct ModelAndFiles {
    /// The `.onnx` file
    model: PathBuf,
    /// An input's data: a `.npy`, `.pb` or image file
    #[arg(long = "input", value_name = "NAME=FILE", value_parser = named_file)]
    files: Vec<(String, PathBuf)>,
    /// Changes one of the limits on what the model may ask for, such as `nodes`
    #[arg(long = "limit", value_name = "NAME=NUMBER", value_parser = named_number)]
    limits: Vec<(String, u64)>,
}

/// A model whose inputs are made up where no file gives them.
#[derive(clap::Args)]
pub struct ModelAndShapes {
    #[command(flatten)]
    given: ModelAndFiles,
    /// The shape of an input that is filled with random numbers
    #[arg(long = "shape", value_name = "NAME=1x3x720x1280", value_parser = named_shape)]
    shapes: Vec<(String, Vec<usize>)>,
}

fn named_file(text: &str) -> Result<(String, PathBuf)> {
    let (name, file) = text.split_once('=').context("write it as NAME=FILE")?;
    Ok((name.into(), file.into()))
}

fn named_number(text: &str) -> Result<(String, u64)> {
    let (name, number) = text.split_once('=').context("write it as NAME=NUMBER")?;
    Ok((name.into(), number.parse()?))
}

fn named_shape(text: &str) -> Result<(String, Vec<usize>)> {
    let (name, shape) = text.rsplit_once('=').context("write it as NAME=1x3x720x1280")?;
    Ok((name.into(), shape.split_terminator('x').map(str::parse).collect::<Result<_, _>>()?))
}

/// What was given for each of the model's inputs.
fn by_input<'a, T>(model: &Model, given: &'a [(String, T)]) -> Result<Vec<Option<&'a T>>> {
    let names: Vec<&String> = model.inputs().iter().map(|input| &input.name).collect();
    for (index, (name, _)) in given.iter().enumerate() {
        ensure!(names.contains(&name), "the model has no input `{name}`; its inputs are {names:?}");
        ensure!(given[..index].iter().all(|earlier| earlier.0 != *name), "`{name}` is given twice");
    }
    let find = |name: &String| given.iter().find(|entry| entry.0 == *name).map(|entry| &entry.1);
    Ok(names.into_iter().map(find).collect())
}

impl ModelAndFiles {
    fn limits(&self) -> Result<Limits> {
        serde_json::from_value(self.limits.iter().cloned().collect()).context("--limit")
    }

    pub fn model(&self) -> Result<Model> {
        Model::from_file_within(&self.model, self.limits()?)
            .with_context(|| self.model.display().to_string())
    }

    /// The model's inputs in order; `otherwise` makes those that have no file.
    pub fn tensors(
        &self,
        model: &Model,
        mut otherwise: impl FnMut(usize, &Signature) -> Result<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let files = model.inputs().iter().zip(by_input(model, &self.files)?).enumerate();
        files
            .map(|(index, (input, file))| {
                file.map_or_else(|| otherwise(index, input), |f| read_tensor(f, input))
            })
            .collect()
    }
}

/// An input has a free axis, and no flag gives its extent.
#[derive(Debug, thiserror::Error)]
#[error("{0} needs a shape: pass `--shape {name}=1x..` or `--input {name}=FILE`", name = .0.name.escape_debug())]
pub struct OpenShape(Signature);

impl ModelAndShapes {
    pub fn model(&self) -> Result<Model> {
        self.given.model()
    }

    /// The model's inputs in order. They are the same on every call.
    pub fn tensors(&self, model: &Model) -> Result<Vec<Tensor>> {
        let (shapes, mut random) = (by_input(model, &self.shapes)?, fastrand::Rng::with_seed(0));
        for (name, _) in &self.shapes {
            let has_file = self.given.files.iter().any(|file| file.0 == *name);
            ensure!(!has_file, "`{name}` has the shape of its file: leave out `--shape`");
        }
        self.given.tensors(model, |index, input| {
            let shape = shapes[index].cloned().or_else(|| declared_shape(input));
            let ty = TensorType::new(input.dtype, shape.ok_or_else(|| OpenShape(input.clone()))?);
            input.check(&ty)?;
            self.given.limits()?.check_tensor(&ty)?;
            // Bytes are pixels. Wider integers are indices or counts, where 0 or 1 is safe.
            let range = match ty.dtype {
                DType::U8 => 256.0,
                dtype if dtype.is_float() => 1.0,
                _ => 2.0,
            };
            let numbers = (0..ty.len()).map(|_| random.f32() * range);
            let numbers =
                numbers.map(|n| if ty.dtype.is_float() { n } else { n.floor() }).collect();
            Ok(Tensor::new(&*ty.shape, numbers)?.cast(ty.dtype))
        })
    }
}

/// A free first axis is taken for a batch of one.
fn declared_shape(input: &Signature) -> Option<Vec<usize>> {
    let extent = |(axis, dim): (usize, &Dim)| dim.fixed().or((axis == 0).then_some(1));
    input.dims.as_ref()?.iter().enumerate().map(extent).collect()
}
