//! All that decides what a program is, and building one from it. Building blocks: use a task.

use crate::{
    ColorSpace, NeuralModel, PrecisionReason, Tensor,
    compiled::Compiled,
    error::Result,
    picture::{ALIGNMENTS, Picture},
    precision::{PROBE_SIZE, Pattern, paint, probe},
};
use bevy_infer_engine::{Argument, Error, Graph, TensorType, gpu::Gpu, graph::Op};
use std::time::Duration;

#[derive(Clone, PartialEq)]
pub(super) struct Recipe {
    pub model: NeuralModel,
    pub inputs: Vec<InputShape>,
    pub outputs: Vec<(String, OutputKind)>,
    /// Whether runs are spread over frames.
    pub is_sliced: bool,
}

#[derive(Clone, PartialEq)]
pub(super) enum InputShape {
    Picture(Picture),
    Buffer(TensorType),
    /// With its values, since they may decide a shape.
    Tensor(Tensor),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OutputKind {
    /// A texture of colours.
    Color,
    /// A texture of data, such as heights.
    Map,
    Buffer,
    Tensor,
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
    /// Of each dispatch. Measured only if runs are spread over frames.
    pub costs: Vec<Duration>,
    pub is_random: bool,
}

/// A recipe's graph.
struct Lowered {
    recipe: Recipe,
    graph: Graph,
    output_pictures: Vec<Option<Picture>>,
}

impl Recipe {
    /// Builds the program, in the precision of an `earlier` choice if there is one.
    pub fn build(&self, gpu: &Gpu, earlier: Option<PrecisionReason>) -> Result<Built> {
        let limits = gpu.device().limits();
        // Before lowering, so that an absurd size is never worked on.
        self.pictures().try_for_each(|picture| picture.check_limits(&limits))?;
        let Lowered { recipe, graph, output_pictures } = self.lower()?;
        let mut pictures = recipe.pictures().chain(output_pictures.iter().flatten());
        pictures.try_for_each(|picture| picture.check_limits(&limits))?;
        drop(pictures);

        let reason = match earlier {
            Some(reason) => reason,
            None => self.choose_precision(gpu, &output_pictures)?,
        };
        let arguments = recipe.arguments();
        let compiled = Compiled::new(gpu, &self.model, &arguments, &graph, reason.precision())?;
        let costs = if self.is_sliced {
            // A first run also pays for cold caches and, on some drivers, for compiling.
            compiled.program.profile()?;
            compiled
                .program
                .profile()?
                .into_iter()
                .map(|ms| Duration::from_secs_f64(ms / 1e3))
                .collect()
        } else {
            vec![Duration::ZERO; compiled.program.dispatch_count()]
        };
        let is_random = graph.values().any(|value| matches!(graph.node(value).op, Op::Seed));
        Ok(Built { recipe, compiled, output_pictures, reason, costs, is_random })
    }

    /// How this recipe fits `wanted`, given which tensors can stand in for its own.
    pub fn fit(&self, wanted: &Self, takes: impl Fn(usize, &Tensor, &Tensor) -> bool) -> Fit {
        if self.model != wanted.model
            || self.outputs != wanted.outputs
            || self.is_sliced != wanted.is_sliced
        {
            return Fit::None;
        }
        let inputs = self.inputs.iter().zip(&wanted.inputs).enumerate();
        let fits = inputs.map(|(index, pair)| match pair {
            (InputShape::Picture(a), InputShape::Picture(b)) if a.visible == b.visible => {
                Fit::Exact
            }
            (InputShape::Picture(_), InputShape::Picture(_)) => Fit::Resampled,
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
        self.inputs.iter().filter_map(|input| match input {
            InputShape::Picture(picture) => Some(picture),
            _ => None,
        })
    }

    fn map_pictures(&self, change: impl Fn(&Picture) -> Picture) -> Self {
        let mut recipe = self.clone();
        for input in &mut recipe.inputs {
            if let InputShape::Picture(picture) = input {
                *picture = change(picture);
            }
        }
        recipe
    }

    fn arguments(&self) -> Vec<Argument> {
        let argument = |input: &InputShape| match input {
            InputShape::Picture(picture) => Argument::Type(picture.ty()),
            InputShape::Buffer(ty) => Argument::Type(ty.clone()),
            InputShape::Tensor(tensor) => Argument::Data(tensor.clone()),
        };
        self.inputs.iter().map(argument).collect()
    }

    /// Lowers with the least padding that the model takes: in a U-Net, say, the skip connections
    /// only line up at some sizes.
    fn lower(&self) -> Result<Lowered> {
        let names: Vec<_> = self.outputs.iter().map(|(name, _)| name.as_str()).collect();
        let attempt = |recipe: Self| {
            let graph = recipe.model.onnx().lower(&recipe.arguments(), Some(&names))?;
            Ok((recipe, graph))
        };
        let (recipe, graph) = attempt(self.clone()).or_else(|error: Error| {
            let padded = ALIGNMENTS.map(|step| self.map_pictures(|picture| picture.padded(step)));
            let mut padded = padded.into_iter().filter(|padded| padded != self);
            padded.find_map(|padded| attempt(padded).ok()).ok_or(error)
        })?;

        let picture = |((name, kind), port): (&(String, OutputKind), &bevy_infer_engine::Port)| {
            if !matches!(kind, OutputKind::Color | OutputKind::Map) {
                return Ok(None);
            }
            let settings = self.model.output_settings(name)?;
            Picture::output(name, graph.ty(port.value), &settings, self.pictures().next()).map(Some)
        };
        let output_pictures = self.outputs.iter().zip(graph.outputs()).map(picture);
        let output_pictures = output_pictures.collect::<Result<_>>()?;
        Ok(Lowered { recipe, graph, output_pictures })
    }

    fn choose_precision(&self, gpu: &Gpu, outputs: &[Option<Picture>]) -> Result<PrecisionReason> {
        if let Some(precision) = self.model.settings().precision {
            return Ok(PrecisionReason::Pinned(precision));
        }
        if self.outputs.iter().any(|&(_, kind)| kind != OutputKind::Color)
            || outputs.iter().flatten().any(|picture| picture.color_space != ColorSpace::Srgb)
        {
            return Ok(PrecisionReason::NotOnlyPictures);
        }
        let small = self.map_pictures(|picture| picture.resized(PROBE_SIZE)).lower();
        let has_buffer = self.inputs.iter().any(|input| matches!(input, InputShape::Buffer(_)));
        let (Ok(small), false) = (small, has_buffer) else {
            return Ok(PrecisionReason::NotProbed);
        };
        let frame = |pattern: Pattern| {
            let tensors = small.recipe.inputs.iter().filter_map(|input| match input {
                InputShape::Picture(picture) => Some(paint(picture, pattern)),
                InputShape::Tensor(tensor) => Some(Ok(tensor.clone())),
                InputShape::Buffer(_) => None,
            });
            tensors.collect()
        };
        probe(gpu, &small.graph, frame, outputs.iter().flatten())
    }
}

impl Built {
    pub fn fit(&self, wanted: &Recipe) -> Fit {
        self.recipe.fit(wanted, |index, _, tensor| self.compiled.takes(index, tensor))
    }
}
