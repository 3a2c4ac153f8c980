//! What an entity's components ask for, with every name checked against the model.

use crate::{
    Bake, Bindings, Cadence, CameraTexture, ColorGrade, DispatchTimes, EffectStage, Framing,
    InferError, Input, Lut, Network, NeuralEffect, NeuralModel, Output, Smoothing, TensorToTexture,
    TextureToTensor,
    assets::{LinkedAssets, Models},
    error::{Result, refuse},
    model::position,
};
use bevy::{
    anti_alias::taa::TemporalAntiAliasing,
    asset::UntypedAssetId,
    camera::Hdr,
    core_pipeline::prepass::{DepthPrepass, MotionVectorPrepass, NormalPrepass},
    ecs::query::QueryData,
    prelude::*,
    render::sync_world::RenderEntity,
};
use bevy_infer_engine::Signature;

pub(super) type JobFilter = Or<(With<Network>, With<NeuralEffect>)>;
pub(super) type Cameras<'w, 's> = Query<'w, 's, CameraComponents, With<Camera>>;

#[derive(QueryData)]
pub(super) struct JobComponents {
    pub entity: Entity,
    parent: Option<&'static ChildOf>,
    network: Option<&'static Network>,
    source: Option<&'static TextureToTensor>,
    target: Option<&'static TensorToTexture>,
    effect: Option<&'static NeuralEffect>,
    bindings: Option<&'static Bindings>,
    cadence: Option<&'static Cadence>,
    smoothing: Option<&'static Smoothing>,
    grade: Option<&'static ColorGrade>,
    bakes: Has<Bake>,
    wants_times: Has<DispatchTimes>,
}

#[derive(QueryData)]
pub(super) struct CameraComponents {
    view: &'static RenderEntity,
    children: Option<&'static Children>,
    is_3d: Has<Camera3d>,
    is_hdr: Has<Hdr>,
    has_taa: Has<TemporalAntiAliasing>,
    has_depth: Has<DepthPrepass>,
    has_normals: Has<NormalPrepass>,
    has_motion: Has<MotionVectorPrepass>,
}

/// A place that an output goes to.
#[derive(Clone, PartialEq)]
pub(super) enum End {
    Camera,
    Bound(Output),
}

#[derive(Clone)]
pub(super) struct CameraEffect {
    /// The camera's entity in the render world.
    pub view: Entity,
    /// Its place in the camera's chain.
    pub rank: usize,
    pub effect: NeuralEffect,
    /// The textures that the camera renders.
    pub textures: Vec<CameraTexture>,
}

impl CameraEffect {
    pub fn shows(&self) -> bool {
        self.effect.strength > 0.0 && !self.effect.region.is_empty()
    }
}

#[derive(Clone)]
pub(super) struct Job {
    pub asset: AssetId<NeuralModel>,
    pub model: NeuralModel,
    pub camera: Option<CameraEffect>,
    pub cadence: Cadence,
    pub smoothing: Smoothing,
    pub lut: Option<Lut>,
    pub bakes: bool,
    /// Whether each dispatch is to be timed.
    pub wants_times: bool,
    /// Every input, in the model's order.
    pub inputs: Vec<Input>,
    /// The outputs that are wanted, with their positions in the model. One with no end is only
    /// wanted as state.
    pub outputs: Vec<(usize, Vec<End>)>,
}

impl JobComponentsItem<'_, '_> {
    pub fn handle(&self) -> Result<&Handle<NeuralModel>> {
        match (self.network, self.effect) {
            (Some(Network { model }), None) | (None, Some(NeuralEffect { model, .. })) => Ok(model),
            _ => refuse("an entity takes a Network or a NeuralEffect, not both"),
        }
    }

    /// The job for the model that the entity names, or `None` while that loads.
    pub fn job(
        &self,
        models: &Models,
        assets: &LinkedAssets,
        cameras: &Cameras,
    ) -> Result<Option<Job>> {
        let handle = self.handle()?;
        let Some(model) = models.get(handle)? else {
            return Ok(None);
        };
        let lut = match self.grade.map(|grade| models.lut(&grade.0)).transpose()? {
            Some(None) => return Ok(None),
            lut => lut.flatten(),
        };
        let job = self.job_for(handle.id(), model, lut, cameras)?;
        job.reads().chain(job.writes()).try_for_each(|id| assets.check(id))?;
        Ok(Some(job))
    }

    /// The entity's bindings, connected to `model`.
    pub fn job_for(
        &self,
        asset: AssetId<NeuralModel>,
        model: &NeuralModel,
        lut: Option<&Lut>,
        cameras: &Cameras,
    ) -> Result<Job> {
        let camera = self.effect.map(|effect| self.camera(effect, cameras)).transpose()?;
        let none = Bindings::default();
        let bindings = self.bindings.unwrap_or(&none);
        let job = Job {
            asset,
            model: model.clone(),
            camera,
            cadence: match self.cadence.copied().unwrap_or_default() {
                Cadence::OnDemand(_) | Cadence::OnChange if self.bakes => default(),
                cadence => cadence,
            },
            smoothing: self.smoothing.copied().unwrap_or_default(),
            lut: lut.cloned(),
            bakes: self.bakes,
            wants_times: self.wants_times,
            inputs: self.inputs(model.onnx().inputs(), bindings)?,
            outputs: self.outputs(model.onnx().outputs(), bindings)?,
        };
        if job.outputs.is_empty() {
            return refuse("no output is bound: add a TensorToTexture or Bindings");
        }
        Ok(job)
    }

    fn inputs(&self, ports: &[Signature], bindings: &Bindings) -> Result<Vec<Input>> {
        let frame = Input::Camera(CameraTexture::Color);
        let names_frame = bindings.inputs.values().flat_map(parts).any(|part| *part == frame);
        let unnamed = match self.effect {
            Some(_) => (!names_frame).then_some(frame),
            None => self.source.cloned().map(Input::Texture),
        };
        let named = bindings.inputs.iter().map(|(name, input)| (name, input.clone()));
        let inputs = connect(ports, named, unnamed, "input")?.into_iter().zip(ports);
        let fed = inputs.map(|(input, Signature { name, .. })| {
            input.ok_or_else(|| {
                InferError::Binding(format!("nothing feeds the input {name:?}: add it to Bindings"))
            })
        });
        fed.collect()
    }

    fn outputs(&self, ports: &[Signature], bindings: &Bindings) -> Result<Vec<(usize, Vec<End>)>> {
        let target = self.target.cloned().map(Output::Texture).map(End::Bound);
        let unnamed = self.effect.map(|_| End::Camera).or(target).map(|end| vec![end]);
        let named = bindings.outputs.iter();
        let named =
            named.map(|(name, ends)| (name, ends.iter().cloned().map(End::Bound).collect()));
        let mut outputs = connect(ports, named, unnamed, "output")?;
        for input in bindings.inputs.values() {
            if let Input::State { output, .. } = input {
                outputs[position(ports, output, "output")?].get_or_insert_default();
            }
        }
        Ok((0..).zip(outputs).filter_map(|(index, ends)| Some((index, ends?))).collect())
    }

    fn camera(&self, effect: &NeuralEffect, cameras: &Cameras) -> Result<CameraEffect> {
        let own = cameras.get(self.entity).ok().map(|camera| (camera, 0));
        let inherited = || {
            let camera = cameras.get(self.parent?.parent()).ok()?;
            let rank = camera.children?.iter().position(|child| child == self.entity)?;
            Some((camera, rank + 1))
        };
        let Some((camera, rank)) = own.or_else(inherited) else {
            return refuse("a NeuralEffect must be on a camera, or on a child of one");
        };
        if self.source.is_some() || self.target.is_some() || self.bakes {
            return refuse(
                "a NeuralEffect reads and writes its camera: bind textures by name, and use a \
                 Network to bake",
            );
        }
        match effect.stage {
            EffectStage::BeforeTonemapping if !camera.is_hdr => {
                return refuse("an effect before tone mapping needs `Hdr` on its camera");
            }
            EffectStage::Upscale if !camera.is_3d || rank > 0 => {
                return refuse("an effect that upscales must be on a Camera3d itself");
            }
            EffectStage::Upscale if camera.has_taa => {
                return refuse("Bevy's TAA cannot work on a smaller main pass: use MSAA or SMAA");
            }
            EffectStage::Upscale if matches!(self.cadence, Some(Cadence::Budget(_))) => {
                return refuse("an effect that upscales cannot be spread over frames");
            }
            _ => {}
        }
        let textures = [
            (CameraTexture::Color, true),
            (CameraTexture::Depth, camera.is_3d && camera.has_depth),
            (CameraTexture::Normals, camera.is_3d && camera.has_normals),
            (CameraTexture::Motion, camera.is_3d && camera.has_motion),
        ];
        let textures = textures.into_iter().filter_map(|(texture, has)| has.then_some(texture));
        let (view, effect) = (camera.view.id(), effect.clone());
        Ok(CameraEffect { view, rank, effect, textures: textures.collect() })
    }
}

/// The pictures that an input joins, or else the input alone.
pub(super) fn parts(input: &Input) -> &[Input] {
    match input {
        Input::Channels(parts) | Input::Batch(parts) => parts,
        input => std::slice::from_ref(input),
    }
}

impl Job {
    /// The images and buffers that it reads.
    pub fn reads(&self) -> impl Iterator<Item = UntypedAssetId> {
        let regions = |framing: &Framing| match framing {
            Framing::RegionBuffer { buffer, .. } => Some(buffer.id().untyped()),
            _ => None,
        };
        let inputs = self.inputs.iter().flat_map(parts).flat_map(move |input| match input {
            Input::Texture(texture) => [Some(texture.image.id().into()), regions(&texture.framing)],
            Input::Buffer { buffer, .. } => [Some(buffer.id().into()), None],
            _ => [None; 2],
        });
        let effect = self.camera.iter().flat_map(move |CameraEffect { effect, .. }| {
            [effect.mask.as_ref().map(|mask| mask.id().into()), regions(&effect.framing)]
        });
        inputs.chain(effect).flatten().chain(self.lut.iter().map(|lut| lut.image.id().into()))
    }

    /// The images and buffers that it writes.
    pub fn writes(&self) -> impl Iterator<Item = UntypedAssetId> {
        self.outputs.iter().flat_map(|(_, ends)| ends).filter_map(|end| match end {
            End::Bound(Output::Texture(texture)) => Some(texture.image.id().untyped()),
            End::Bound(Output::Buffer(buffer)) => Some(buffer.id().untyped()),
            End::Bound(Output::Tensor) | End::Camera => None,
        })
    }

    /// Whether the two make the same results of the same images and buffers.
    pub fn is_same_work(&self, other: &Self) -> bool {
        (&self.inputs, &self.outputs, &self.lut, self.smoothing)
            == (&other.inputs, &other.outputs, &other.lut, other.smoothing)
    }

    /// If it is an effect, its camera in the render world and its stage.
    pub fn place(&self) -> Option<(Entity, EffectStage)> {
        self.camera.as_ref().map(|camera| (camera.view, camera.effect.stage))
    }
}

/// What is bound to each port. `unnamed` goes to the first free one that could be a picture.
pub(super) fn connect<'a, T: Clone>(
    ports: &[Signature],
    named: impl Iterator<Item = (&'a String, T)>,
    unnamed: Option<T>,
    kind: &str,
) -> Result<Vec<Option<T>>> {
    let mut ends = vec![None; ports.len()];
    for (name, bound) in named {
        ends[position(ports, name, kind)?] = Some(bound);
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
