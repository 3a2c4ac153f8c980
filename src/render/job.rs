//! What an entity's components ask for, with every name checked against the model.

use crate::{
    Bindings, Cadence, ColorGrade, EffectStage, InferError, Input, Lut, Network, NeuralEffect,
    NeuralModel, Output, Resolution, TensorToTexture, TextureToTensor,
    error::Result,
    model::{Models, position},
};
use bevy::{
    asset::UntypedAssetId, camera::Hdr, ecs::query::QueryData, prelude::*,
    render::sync_world::RenderEntity,
};
use bevy_infer_engine::Signature;
use std::collections::BTreeMap;

pub(super) type JobFilter = Or<(With<Network>, With<NeuralEffect>)>;

#[derive(QueryData)]
pub(super) struct JobComponents {
    network: Option<&'static Network>,
    source: Option<&'static TextureToTensor>,
    target: Option<&'static TensorToTexture>,
    effect: Option<&'static NeuralEffect>,
    bindings: Option<&'static Bindings>,
    cadence: Option<&'static Cadence>,
    grade: Option<&'static ColorGrade>,
    view: Option<&'static RenderEntity>,
    is_camera: Has<Camera>,
    is_hdr: Has<Hdr>,
}

/// One end of an input or an output.
#[derive(Clone)]
pub(super) enum End<T> {
    Camera(CameraEffect),
    Bound(T),
}

#[derive(Clone, Copy)]
pub(super) struct CameraEffect {
    /// The camera's entity in the render world.
    pub view: Entity,
    pub strength: f32,
    pub resolution: Resolution,
    pub region: Rect,
    pub stage: EffectStage,
}

impl CameraEffect {
    pub fn shows(self) -> bool {
        self.strength > 0.0 && !self.region.is_empty()
    }
}

#[derive(Clone)]
pub(super) struct Job {
    pub asset: AssetId<NeuralModel>,
    pub model: NeuralModel,
    pub camera: Option<CameraEffect>,
    pub cadence: Cadence,
    pub lut: Option<Lut>,
    /// Every input, in the model's order.
    pub inputs: Vec<End<Input>>,
    /// The outputs that are wanted, with their positions in the model. One with no end is only
    /// wanted as state.
    pub outputs: Vec<(usize, Option<End<Output>>)>,
}

impl JobComponentsItem<'_, '_> {
    /// The job for the model that the entity names, or `None` while that loads.
    pub fn job(&self, models: &Models) -> Result<Option<Job>> {
        let (handle, _) = self.model_and_camera()?;
        let Some(model) = models.get(handle)? else {
            return Ok(None);
        };
        let lut = match self.grade.map(|grade| models.lut(&grade.0)).transpose()? {
            Some(None) => return Ok(None),
            lut => lut.flatten(),
        };
        let job = self.job_for(handle.id(), model, lut)?;
        let failure = job.reads().chain(job.writes()).find_map(|id| models.load_failure(id));
        failure.map_or(Ok(Some(job)), Err)
    }

    /// The entity's bindings, connected to `model`.
    pub fn job_for(
        &self,
        asset: AssetId<NeuralModel>,
        model: &NeuralModel,
        lut: Option<&Lut>,
    ) -> Result<Job> {
        let (_, camera) = self.model_and_camera()?;
        let none = Bindings::default();
        let bindings = self.bindings.unwrap_or(&none);
        let source = self.source.cloned().map(Input::Texture).map(End::Bound);
        let target = self.target.cloned().map(Output::Texture).map(End::Bound);
        let ports = model.onnx().inputs();
        let inputs = connect(ports, &bindings.inputs, camera.map(End::Camera).or(source), "input")?;
        let inputs = inputs.into_iter().zip(ports).map(|(end, port)| {
            let name = &port.name;
            end.ok_or_else(|| {
                InferError::Binding(format!("nothing feeds the input {name:?}: add it to Bindings"))
            })
        });
        let unnamed = camera.map(End::Camera).or(target);
        let outputs = connect(model.onnx().outputs(), &bindings.outputs, unnamed, "output")?;
        let mut states = Vec::new();
        for input in bindings.inputs.values() {
            if let Input::State { output, .. } = input {
                states.push(position(model.onnx().outputs(), output, "output")?);
            }
        }
        let outputs = outputs.into_iter().enumerate();
        let job = Job {
            asset,
            model: model.clone(),
            camera,
            lut: lut.cloned(),
            inputs: inputs.collect::<Result<_>>()?,
            outputs: outputs
                .filter(|(index, end)| end.is_some() || states.contains(index))
                .collect(),
            cadence: self.cadence.copied().unwrap_or_default(),
        };
        if job.outputs.is_empty() {
            return refuse("no output is bound: add a TensorToTexture or Bindings");
        }
        Ok(job)
    }

    pub fn model_and_camera(&self) -> Result<(&Handle<NeuralModel>, Option<CameraEffect>)> {
        let (effect, view) = match (self.network, self.effect, self.view) {
            (Some(network), None, _) => return Ok((&network.model, None)),
            (None, Some(effect), Some(view)) if self.is_camera => (effect, view.id()),
            (None, ..) => return refuse("a NeuralEffect must be on a camera"),
            (Some(_), ..) => {
                return refuse("an entity takes a Network or a NeuralEffect, not both");
            }
        };
        let &NeuralEffect { strength, resolution, region, stage, .. } = effect;
        if stage == EffectStage::BeforeTonemapping && !self.is_hdr {
            return refuse("an effect before tone mapping needs `Hdr` on its camera");
        }
        if self.source.is_some() || self.target.is_some() {
            return refuse("a NeuralEffect reads and writes its camera: bind textures by name");
        }
        let strength = strength.clamp(0.0, 1.0);
        Ok((&effect.model, Some(CameraEffect { view, strength, resolution, region, stage })))
    }
}

fn refuse<T>(why: &str) -> Result<T> {
    Err(InferError::Binding(why.into()))
}

impl Job {
    /// The images and buffers that it reads.
    pub fn reads(&self) -> impl Iterator<Item = UntypedAssetId> {
        let inputs = self.inputs.iter().filter_map(|end| match end {
            End::Bound(Input::Texture(texture)) => Some(texture.image.id().untyped()),
            End::Bound(Input::Buffer { buffer, .. }) => Some(buffer.id().untyped()),
            End::Bound(Input::Tensor(_) | Input::State { .. }) | End::Camera(_) => None,
        });
        inputs.chain(self.lut.iter().map(|lut| lut.image.id().untyped()))
    }

    /// The images and buffers that it writes.
    pub fn writes(&self) -> impl Iterator<Item = UntypedAssetId> {
        self.outputs.iter().filter_map(|(_, end)| match end.as_ref()? {
            End::Bound(Output::Texture(texture)) => Some(texture.image.id().untyped()),
            End::Bound(Output::Buffer(buffer)) => Some(buffer.id().untyped()),
            End::Bound(Output::Tensor) | End::Camera(_) => None,
        })
    }
}

/// What is bound to each port. `unnamed` goes to the first free one that could be a picture.
fn connect<T: Clone>(
    ports: &[Signature],
    named: &BTreeMap<String, T>,
    unnamed: Option<End<T>>,
    kind: &str,
) -> Result<Vec<Option<End<T>>>> {
    let mut ends = vec![None; ports.len()];
    for (name, bound) in named {
        ends[position(ports, name, kind)?] = Some(End::Bound(bound.clone()));
    }
    if unnamed.is_some() {
        let too_flat = |port: &Signature| port.dims.as_ref().is_some_and(|dims| dims.len() < 3);
        let free = ends.iter_mut().zip(ports).filter(|(end, _)| end.is_none());
        let (end, _) = free.min_by_key(|(_, port)| too_flat(port)).ok_or_else(|| {
            InferError::Binding(format!("the model has no {kind} left for the picture"))
        })?;
        *end = unnamed;
    }
    Ok(ends)
}
