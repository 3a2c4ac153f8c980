//! All that decides what a program is, and building one from it.

use super::{
    build::Compiler,
    compiled::Compiled,
    precision::{PROBE_SIZE, Pattern, paint, probe},
};
use crate::{
    Channels, NeuralModel, Precision, PrecisionReason, Tensor,
    error::{Result, refuse},
    picture::{ALIGNMENTS, Conventions, Picture},
};
use bevy_infer_engine::{Argument, Error, Graph, Port, TensorType, gpu::Options};

/// The progress once the probes' kernels are compiled, and once the program's are.
const PROBED: f32 = 0.5;
const COMPILED: f32 = 0.95;

#[derive(Clone, PartialEq)]
pub(super) struct Recipe {
    pub model: NeuralModel,
    pub inputs: Vec<InputShape>,
    pub outputs: Vec<OutputUse>,
    /// Whether runs are spread over frames.
    pub is_sliced: bool,
    /// Whether normalisation layers remember earlier runs.
    pub keeps_statistics: bool,
}

#[derive(Clone, PartialEq)]
pub(super) enum InputShape {
    /// With the conventions for probe frames.
    Picture(Picture, Conventions),
    Buffer(TensorType),
    /// With its values, since they may decide a shape.
    Tensor(Tensor),
}

#[derive(Clone, PartialEq)]
pub(super) struct OutputUse {
    pub name: String,
    pub is_drawn: bool,
    pub is_read_back: bool,
    /// Whether it is anything but an sRGB picture.
    pub is_data: bool,
}

/// How well something built for one recipe serves another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    None,
    /// Only with pictures resampled to the sizes that it was built for.
    Resampled,
    Exact,
}

/// A program and the pictures at its ends.
pub(super) struct Built {
    /// What was built, with pictures padded as the model needs.
    pub recipe: Recipe,
    pub compiled: Compiled,
    pub output_pictures: Vec<Option<Picture>>,
    pub reason: PrecisionReason,
    pub is_random: bool,
    /// Whether the program has the further inputs and output of running statistics.
    pub has_statistics: bool,
}

/// A recipe's graph.
struct Lowered {
    recipe: Recipe,
    graph: Graph,
    output_pictures: Vec<Option<Picture>>,
}

impl Recipe {
    /// A recipe with no inputs or outputs yet.
    pub fn new(model: &NeuralModel) -> Self {
        let (model, inputs, outputs) = (model.clone(), Vec::new(), Vec::new());
        Self { model, inputs, outputs, is_sliced: false, keeps_statistics: false }
    }

    /// Builds the program, in the precision of an `earlier` choice if there is one.
    pub async fn build(
        &self,
        compiler: &Compiler,
        earlier: Option<PrecisionReason>,
    ) -> Result<Built> {
        let device = compiler.gpu.device();
        if self.is_sliced && !device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            return refuse("a budget needs timestamp queries, which this device lacks");
        }
        let check = |picture: &Picture| picture.check_limits(&device.limits());
        // Before lowering, so that an absurd size is never worked on.
        self.pictures().try_for_each(check)?;
        let Lowered { recipe, graph, output_pictures } = self.lower()?;
        recipe.pictures().chain(output_pictures.iter().flatten()).try_for_each(check)?;

        let reason = match earlier {
            Some(reason) => reason,
            None => self.choose_precision(compiler).await?,
        };
        let running = if self.keeps_statistics { graph.with_running_statistics()? } else { None };
        let (has_statistics, graph) = (running.is_some(), running.unwrap_or(graph));
        let planned = compiler.gpu.plan(&graph, &options(reason.precision()))?;
        compiler.compile(std::slice::from_ref(&planned), COMPILED).await?;
        let program = compiler.gpu.await_errors(|| planned.finish()).await??;
        let compiled = Compiled::new(&recipe.arguments(), &graph, program);
        let is_random = graph.is_random();
        Ok(Built { recipe, compiled, output_pictures, reason, is_random, has_statistics })
    }

    /// How this recipe fits `wanted`, given which tensors can stand in for its own.
    pub fn fit(&self, wanted: &Self, takes: impl Fn(usize, &Tensor, &Tensor) -> bool) -> Fit {
        if (&self.model, &self.outputs, self.is_sliced, self.keeps_statistics)
            != (&wanted.model, &wanted.outputs, wanted.is_sliced, wanted.keeps_statistics)
        {
            return Fit::None;
        }
        let inputs = self.inputs.iter().zip(&wanted.inputs).enumerate();
        let fits = inputs.map(|(index, pair)| match pair {
            (InputShape::Picture(a, _), InputShape::Picture(b, _))
                if (a.depth, a.assembled().1) == (b.depth, b.assembled().1) =>
            {
                let is_same = (a.visible, a.tiles) == (b.visible, b.tiles);
                if is_same { Fit::Exact } else { Fit::Resampled }
            }
            (InputShape::Buffer(a), InputShape::Buffer(b)) if a == b => Fit::Exact,
            (InputShape::Tensor(a), InputShape::Tensor(b)) if takes(index, a, b) => Fit::Exact,
            _ => Fit::None,
        });
        fits.min().unwrap_or(Fit::Exact)
    }

    /// Whether the two differ in no more than picture sizes and tensor values.
    pub fn is_like(&self, other: &Self) -> bool {
        self.fit(other, |_, a, b| a.ty() == b.ty()) > Fit::None
    }

    pub fn pictures(&self) -> impl Iterator<Item = &Picture> {
        self.inputs.iter().filter_map(InputShape::picture)
    }

    fn map_pictures(&self, change: impl Fn(&Picture) -> Picture) -> Self {
        let mut recipe = self.clone();
        for input in &mut recipe.inputs {
            if let InputShape::Picture(picture, _) = input {
                *picture = change(picture);
            }
        }
        recipe
    }

    fn arguments(&self) -> Vec<Argument> {
        let argument = |input: &InputShape| match input {
            InputShape::Picture(picture, _) => Argument::Type(picture.ty()),
            InputShape::Buffer(ty) => Argument::Type(ty.clone()),
            InputShape::Tensor(tensor) => Argument::Data(tensor.clone()),
        };
        self.inputs.iter().map(argument).collect()
    }

    /// Lowers with the least padding that the model takes: in a U-Net, say, the skip connections
    /// only line up at some sizes.
    fn lower(&self) -> Result<Lowered> {
        let names: Vec<_> = self.outputs.iter().map(|output| output.name.as_str()).collect();
        let attempt = |recipe: Self| {
            let graph = recipe.model.onnx().lower(&recipe.arguments(), Some(&names))?;
            Ok((recipe, graph))
        };
        let (recipe, mut graph) = attempt(self.clone()).or_else(|error: Error| {
            let padded = ALIGNMENTS.map(|step| self.map_pictures(|picture| picture.padded(step)));
            let mut padded = padded.into_iter().filter(|padded| padded != self);
            padded.find_map(|padded| attempt(padded).ok()).ok_or(error)
        })?;

        let looped = |index: usize| self.inputs[index].picture().filter(|p| p.is_looped);
        let mut counts = (0..self.inputs.len()).filter_map(looped).map(|picture| picture.items);
        if let Some(count) = counts.next() {
            if counts.any(|other| other != count) {
                return refuse("the inputs differ in their number of regions, tiles or pictures");
            }
            graph = graph.for_items(count as usize, |index| looped(index).is_some())?;
        }

        let picture = |(OutputUse { name, is_drawn, .. }, port): (&OutputUse, &Port)| {
            let picture = || {
                let settings = self.model.output_settings(name)?;
                Picture::output(name, graph.ty(port.value), &settings, self.pictures().next())
            };
            is_drawn.then(picture).transpose()
        };
        let output_pictures = self.outputs.iter().zip(graph.outputs()).map(picture);
        let output_pictures = output_pictures.collect::<Result<_>>()?;
        Ok(Lowered { recipe, graph, output_pictures })
    }

    async fn choose_precision(&self, compiler: &Compiler) -> Result<PrecisionReason> {
        if let Some(precision) = self.model.settings().precision {
            return Ok(PrecisionReason::Pinned(precision));
        }
        if self.outputs.iter().any(|output| output.is_data) {
            return Ok(PrecisionReason::NotOnlyPictures);
        }
        let small = self.map_pictures(|picture| picture.sample(PROBE_SIZE)).lower();
        let has_buffer = self.inputs.iter().any(|input| matches!(input, InputShape::Buffer(_)));
        let (Ok(small), false, true) = (small, has_buffer, compiler.may_block()) else {
            return Ok(PrecisionReason::NotProbed);
        };
        let plan = |precision| compiler.gpu.plan(&small.graph, &options(precision));
        let plans = [plan(Precision::Half)?, plan(Precision::Full)?];
        compiler.compile(&plans, PROBED).await?;

        let frame = |pattern: Pattern| {
            let tensors = small.recipe.inputs.iter().filter_map(|input| match input {
                InputShape::Picture(picture, colors) => Some(paint(picture, colors, pattern)),
                InputShape::Tensor(tensor) => Some(Ok(tensor.clone())),
                InputShape::Buffer(_) => None,
            });
            tensors.collect()
        };
        let outputs = small.graph.outputs().iter().map(|port| {
            let settings = self.model.output_settings(&port.name)?;
            Ok(Conventions::new(&settings, small.graph.ty(port.value).dtype, Channels::Rgb))
        });
        probe(&compiler.gpu, &small.graph, frame, &outputs.collect::<Result<Vec<_>>>()?)
    }
}

fn options(precision: Precision) -> Options {
    Options { precision, ..Options::default() }
}

impl InputShape {
    pub fn picture(&self) -> Option<&Picture> {
        match self {
            Self::Picture(picture, _) => Some(picture),
            _ => None,
        }
    }
}

impl Built {
    pub fn fit(&self, wanted: &Recipe) -> Fit {
        self.recipe.fit(wanted, |index, _, tensor| self.compiled.takes(index, tensor))
    }
}
