//! What a request asks, and how that meets a model's inputs and outputs.

use crate::{
    Device, InferError, NeuralModel, Tensor, batch::Questions, error::Result, model::position,
};
use bevy::prelude::*;
use bevy_infer_engine::{Argument, Signature};
use std::collections::BTreeMap;
#[cfg(feature = "render")]
use {
    crate::{
        Framing, Input,
        assets::LinkedAssets,
        batch::links::{End, Link},
        error::refuse,
        picture::Picture,
    },
    bevy::render::storage::ShaderBuffer,
    bevy_infer_engine::TensorType,
};

#[cfg(not(feature = "render"))]
type Input = Tensor;

/// One run of a model, for [`Inference::ask`](crate::Inference::ask).
///
/// ```no_run
/// # use bevy::prelude::*;
/// # use bevy_infer::*;
/// fn classify(mut inference: ResMut<Inference>, assets: Res<AssetServer>) {
///     let photo: Handle<Image> = assets.load("photo.png");
///     inference.ask(Question::new(assets.load("classifier.onnx")).with_input("image", photo));
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Question {
    pub(super) model: Handle<NeuralModel>,
    device: Device,
    inputs: BTreeMap<String, Input>,
    #[cfg(feature = "render")]
    buffers: BTreeMap<String, Handle<ShaderBuffer>>,
}

impl Question {
    /// A question for `model`, which need not have loaded yet.
    pub fn new(model: Handle<NeuralModel>) -> Self {
        Self {
            model,
            device: Device::Auto,
            inputs: default(),
            #[cfg(feature = "render")]
            buffers: default(),
        }
    }

    /// Gives an input: a tensor or, with a renderer, an image or a buffer. Those are read on the
    /// GPU, after this frame's cameras have drawn.
    pub fn with_input(mut self, name: impl Into<String>, input: impl Into<Input>) -> Self {
        self.inputs.insert(name.into(), input.into());
        self
    }

    /// Leaves an output on the GPU, at the start of `buffer`, and out of the answer. It is laid out
    /// like an [`Input::Buffer`], and there for any request made after this one.
    #[cfg(feature = "render")]
    pub fn with_output(mut self, name: impl Into<String>, buffer: Handle<ShaderBuffer>) -> Self {
        self.buffers.insert(name.into(), buffer);
        self
    }

    /// Chooses where the model runs.
    pub fn on(self, device: Device) -> Self {
        Self { device, ..self }
    }

    pub(super) fn with_tensors<N: Into<String>>(
        self,
        tensors: impl IntoIterator<Item = (N, Tensor)>,
    ) -> Self {
        tensors.into_iter().fold(self, |question, (name, tensor)| question.with_input(name, tensor))
    }

    /// The buffers that it reads or writes.
    #[cfg(feature = "render")]
    pub(super) fn buffers(&self) -> impl Iterator<Item = bevy::asset::UntypedAssetId> {
        let read = self.inputs.values().filter_map(|input| match input {
            Input::Buffer { buffer, .. } => Some(buffer),
            _ => None,
        });
        read.chain(self.buffers.values()).map(|buffer| buffer.id().untyped())
    }

    #[cfg(not(feature = "render"))]
    pub(super) fn buffers(&self) -> impl Iterator<Item = bevy::asset::UntypedAssetId> {
        std::iter::empty()
    }

    /// The question in the model's terms, or `None` while something that it names is loading.
    pub(super) fn resolve(
        &self,
        model: &NeuralModel,
        #[cfg(feature = "render")] assets: Option<&LinkedAssets>,
    ) -> Result<Option<Resolved>> {
        let ports = model.onnx().inputs();
        for name in self.inputs.keys() {
            position(ports, name, "input")?;
        }
        let mut resolved = Resolved {
            model: model.clone(),
            device: self.device,
            arguments: Vec::new(),
            read: (0..model.onnx().outputs().len()).collect(),
            #[cfg(feature = "render")]
            links: Vec::new(),
        };
        for port @ Signature { name, .. } in ports {
            let missing =
                || InferError::Binding(format!("the model's input {name:?} was not given"));
            let input = self.inputs.get(name).ok_or_else(missing)?;
            #[cfg(feature = "render")]
            let Some(argument) = resolved.link_input(port, input, assets)? else {
                return Ok(None);
            };
            #[cfg(not(feature = "render"))]
            let argument = Argument::Data(input.clone());
            port.check(argument.ty())?;
            resolved.arguments.push(argument);
        }
        #[cfg(feature = "render")]
        for (name, buffer) in &self.buffers {
            let port = position(model.onnx().outputs(), name, "output")?;
            if !assets.ok_or(InferError::NoRenderer)?.has_buffer(buffer, name)? {
                return Ok(None);
            }
            resolved.read.retain(|&output| output != port);
            resolved.link(port, name, End::Sink(buffer.clone()))?;
        }
        Ok(Some(resolved))
    }
}

#[derive(Clone)]
pub(super) struct Resolved {
    pub model: NeuralModel,
    pub device: Device,
    /// Data for each input that is a tensor, and a type for each that is linked.
    pub arguments: Vec<Argument>,
    /// The outputs that go into the answer.
    pub read: Vec<usize>,
    #[cfg(feature = "render")]
    links: Vec<Link>,
}

impl Resolved {
    /// Whether one program serves both, given which inputs' values went into it.
    pub fn is_like(&self, other: &Self, is_decisive: impl Fn(usize) -> bool) -> bool {
        let mut pairs = self.arguments.iter().zip(&other.arguments).enumerate();
        (self.model == other.model && self.device == other.device && self.read == other.read)
            && pairs.all(|(index, pair)| match pair {
                (Argument::Data(a), Argument::Data(b)) if is_decisive(index) => a == b,
                (Argument::Data(a), Argument::Data(b)) => a.ty() == b.ty(),
                (Argument::Type(a), Argument::Type(b)) => a == b,
                _ => false,
            })
    }

    pub fn add_to(self, questions: &mut Questions, seed: Option<u64>) {
        for (bytes, argument) in questions.inputs.iter_mut().zip(&self.arguments) {
            if let Argument::Data(tensor) = argument {
                bytes.extend_from_slice(tensor.bytes());
            }
        }
        questions.seeds.extend(seed);
        #[cfg(feature = "render")]
        questions.links.extend(self.links.into_iter().map(|l| Link { item: questions.len, ..l }));
        questions.len += 1;
    }
}

#[cfg(feature = "render")]
impl Resolved {
    /// The argument for the next input, or `None` while its asset loads.
    fn link_input(
        &mut self,
        port: &Signature,
        input: &Input,
        assets: Option<&LinkedAssets>,
    ) -> Result<Option<Argument>> {
        let (name, assets) = (&port.name, assets.ok_or(InferError::NoRenderer));
        let (ty, end) = match input {
            Input::Tensor(tensor) => return Ok(Some(Argument::Data(tensor.clone()))),
            Input::Texture(texture)
                if matches!(
                    texture.framing,
                    Framing::Stretch | Framing::Letterbox | Framing::Crop
                ) =>
            {
                let Some(size) = assets?.image(&texture.image, name)? else { return Ok(None) };
                let of_model = self.model.input_settings(name)?;
                let picture = Picture::input(port, &of_model, texture.resolution.of(size))?;
                let settings = texture.settings.as_ref().unwrap_or(&of_model);
                settings.validate()?;
                let conventions = picture.conventions(settings)?;
                let (image, framing) = (texture.image.clone(), texture.framing.clone());
                (picture.ty(), End::Picture { image, picture, conventions, framing, start: 0 })
            }
            Input::Buffer { buffer, shape } => {
                if !assets?.has_buffer(buffer, name)? {
                    return Ok(None);
                }
                (TensorType::new(port.dtype, &**shape), End::Source(buffer.clone()))
            }
            _ => {
                let why = format!(
                    "{name:?} is bound to state, a camera or several pictures, which only a \
                     Network or a NeuralEffect takes"
                );
                return refuse(why);
            }
        };
        ty.check_size()?;
        self.link(self.arguments.len(), name, end)?;
        Ok(Some(Argument::Type(ty)))
    }

    fn link(&mut self, port: usize, name: &str, end: End) -> Result<()> {
        if self.device == Device::Cpu {
            let why = format!("{name:?} is bound to the GPU's memory, but the CPU was asked for");
            return refuse(why);
        }
        self.device = Device::Gpu;
        self.links.push(Link { item: 0, port, name: name.into(), end });
        Ok(())
    }
}
