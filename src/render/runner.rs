//! One entity's state: what it wants, and the passes that run for it.

use super::{
    assets::{GpuAssets, Unavailable},
    build::Compiler,
    convert::Converter,
    frame::{Canvas, Frame, Sink},
    job::{Cameras, Job, JobComponentsItem},
    pass::{Duty, Pass},
    recipe::Fit,
    surface::CameraViews,
    workshop::Workshop,
};
use crate::{
    DispatchTimes, EffectStage, InferError, NetworkState, NeuralModel, Outputs, Progress,
    RunningProgram, error::Result,
};
use bevy::{
    core_pipeline::prepass::ViewPrepassTextures,
    ecs::component::Mutable,
    prelude::*,
    render::{renderer::RenderContext, view::ViewTarget},
};
use std::time::Duration;

/// A camera at one stage of its passes.
pub(super) struct Stage<'a> {
    pub place: (Entity, EffectStage),
    pub target: &'a ViewTarget,
    pub prepass: Option<&'a ViewPrepassTextures>,
}

#[derive(Default)]
pub(super) struct Runner {
    asset: Option<AssetId<NeuralModel>>,
    wanted: Option<Job>,
    state: NetworkState,
    pass: Option<Pass>,
    /// The pass before, until the new one has a result and has faded in.
    outgoing: Option<Pass>,
    faded: Duration,
    workshop: Workshop,
    builds: u32,
    outputs: Option<Outputs>,
}

impl Runner {
    /// Takes in this frame's components, with their `job`: `None` while the model loads.
    pub fn assign(
        &mut self,
        components: &JobComponentsItem,
        cameras: &Cameras,
        job: Result<Option<Job>>,
    ) {
        let model = |job: &Option<Job>| job.as_ref().map(|job| job.model.clone());
        match &job {
            Ok(None) => self.state = NetworkState::Loading,
            Ok(job) if model(job) != model(&self.wanted) => self.state = NetworkState::Compiling,
            Ok(_) => {}
            Err(error) => self.set_state(components.entity, NetworkState::Failed(error.clone())),
        }
        self.wanted = job.ok().flatten();
        for pass in self.passes() {
            let Job { asset, model, lut, .. } = &pass.job;
            pass.stand_in = components.job_for(*asset, model, lut.as_ref(), cameras).ok();
        }
        self.asset = components.handle().ok().map(Handle::id);
    }

    /// The job that is wanted, or else the one that runs in its place.
    pub fn job(&self) -> Option<&Job> {
        self.wanted.as_ref().or(self.pass.as_ref().map(|pass| &pass.job))
    }

    /// The old pass and the new.
    pub fn passes(&mut self) -> impl Iterator<Item = &mut Pass> {
        self.outgoing.iter_mut().chain(&mut self.pass)
    }

    /// The job, if a run of it ends in this frame that can be trusted.
    pub fn finishing(&self) -> Option<&Job> {
        self.pass
            .as_ref()
            .filter(|pass| self.state == NetworkState::Ready && pass.finishes())?
            .running()
    }

    /// Advances the build, and readies whichever programs can run in this frame.
    pub fn prepare(
        &mut self,
        entity: Entity,
        compiler: &Compiler,
        assets: &GpuAssets,
        converter: &mut Converter,
        elapsed: Duration,
    ) {
        self.receive();
        let mut ran_as_asked = false;
        let state = match self.wanted.as_ref().map(|job| Frame::new(job, assets)) {
            None => self.state.clone(),
            Some(Err(Unavailable::Waiting)) => NetworkState::Loading,
            Some(Err(Unavailable::Failed(error))) => NetworkState::Failed(error),
            Some(Ok(frame)) => match self.pass_for(compiler, &frame) {
                Ok(Some(pass)) => {
                    ran_as_asked = true;
                    match pass.prepare(frame, converter, Duty::Run) {
                        Ok(true) => NetworkState::Ready,
                        Ok(false) => NetworkState::Compiling,
                        Err(error) => NetworkState::Failed(error),
                    }
                }
                Ok(None) => {
                    warm_up(&frame, converter);
                    NetworkState::Compiling
                }
                Err(error) => NetworkState::Failed(error),
            },
        };
        let failed = matches!(state, NetworkState::Failed(_)).then_some(self.asset);
        if !ran_as_asked {
            keep_running(&mut self.pass, failed, Duty::Run, assets, converter);
        }
        if self.pass.as_ref().is_some_and(Pass::shows) {
            self.faded += elapsed;
        }
        let is_off = state == NetworkState::Ready && !self.pass.as_ref().is_some_and(Pass::shows);
        if is_off || self.opacity().is_some_and(|opacity| opacity >= 1.0) {
            self.outgoing = None;
        }
        let is_busy = |pass: &Pass| pass.recipe.is_sliced && pass.running().is_some();
        let duty = if self.pass.as_ref().is_some_and(is_busy) { Duty::Show } else { Duty::Run };
        keep_running(&mut self.outgoing, failed, duty, assets, converter);
        self.set_state(entity, state);
    }

    /// How far the pass has faded in, if it has anything to show.
    fn opacity(&self) -> Option<f32> {
        let Job { camera, model, .. } = &self.pass.as_ref().filter(|pass| pass.shows())?.job;
        let is_new_model = self.outgoing.as_ref().is_some_and(|old| old.job.model != *model);
        let fade = camera.as_ref().filter(|_| is_new_model).map_or(default(), |c| c.effect.fade);
        Some(if self.faded < fade { self.faded.div_duration_f32(fade) } else { 1.0 })
    }

    /// Records what belongs to a camera's `stage`, or without one what belongs to no camera.
    pub fn record(&mut self, context: &mut RenderContext, stage: Option<&Stage>) {
        let (opacity, place) = (self.opacity(), stage.map(|stage| stage.place));
        let is_due = |pass: &&mut Pass| pass.running().is_some_and(|job| job.place() == place);
        let shows = self.passes().filter(is_due).any(|pass| pass.shows());
        let camera = stage.map(|&Stage { target, prepass, .. }| match shows {
            true => {
                let swap = target.post_process_write();
                CameraViews { plain: swap.source, styled: Some(swap.destination), prepass }
            }
            false => CameraViews { plain: target.main_texture_view(), styled: None, prepass },
        });
        for (index, pass) in self.passes().filter(is_due).enumerate() {
            pass.record(context, camera.as_ref(), opacity.filter(|_| index > 0));
        }
    }

    /// Brings the entity's components in the main world up to date.
    pub fn report(&mut self, entity: &mut EntityWorldMut) {
        let program = self.pass.as_ref().map(|pass| RunningProgram {
            precision: pass.built.reason.precision(),
            precision_reason: pass.built.reason,
            input_size: pass.built.recipe.pictures().next().map(|picture| picture.assembled().0),
            output_size: pass
                .built
                .output_pictures
                .iter()
                .flatten()
                .next()
                .map(|p| p.assembled().0),
            bytes: pass.bytes(),
            builds: self.builds,
        });
        update(entity, program);
        update(entity, self.pass.as_ref().and_then(Pass::time));
        if entity.contains::<DispatchTimes>() {
            update(entity, Some(self.pass.as_ref().map_or(default(), Pass::dispatch_times)));
        }
        if let Some(outputs) = self.outputs.take() {
            entity.insert(outputs);
        }
        let progress = match (&self.state, self.workshop.progress()) {
            (NetworkState::Compiling, Some(progress)) => progress,
            (NetworkState::Compiling, None) if self.pass.is_some() => 1.0,
            (NetworkState::Ready, _) => 1.0,
            _ => 0.0,
        };
        update(entity, Some(Progress(progress)));
        update(entity, Some(self.state.clone()));
    }

    /// Collects what earlier frames have sent back.
    fn receive(&mut self) {
        for slot in [&mut self.outgoing, &mut self.pass] {
            let Some(pass) = slot else { continue };
            match pass.receive() {
                Ok(outputs) => self.outputs = outputs.or(self.outputs.take()),
                Err(error) => {
                    self.workshop.recall(pass, error);
                    *slot = None;
                }
            }
        }
        if self.pass.is_none() {
            self.pass = self.outgoing.take();
        }
    }

    /// The pass for exactly this frame, or `None` while it is being built.
    fn pass_for(&mut self, compiler: &Compiler, frame: &Frame) -> Result<Option<&mut Pass>> {
        let wanted = &frame.recipe;
        let fits =
            |pass: &Option<Pass>| pass.as_ref().is_some_and(|p| p.built.fit(wanted) == Fit::Exact);
        // A program that was replaced before its first answer would never give one.
        if !self.pass.as_ref().is_some_and(Pass::awaits_first_answer)
            && let Some(mut new) = self.workshop.collect(wanted)
            && !fits(&self.pass)
        {
            if let Some(old) = self.pass.take().filter(Pass::has_result) {
                (self.outgoing, self.faded) = (Some(old), Duration::ZERO);
            }
            self.outgoing.iter().for_each(|old| new.inherit(old));
            self.pass = Some(new);
            self.builds += 1;
        }
        if fits(&self.pass) {
            return Ok(self.pass.as_mut());
        }
        self.workshop.order(compiler, frame).map(|()| None)
    }

    fn set_state(&mut self, entity: Entity, state: NetworkState) {
        // The asset server has already logged what it could not load.
        if let NetworkState::Failed(error) = &state
            && state != self.state
            && !matches!(error, InferError::Load(_))
        {
            error!("The network on entity {entity} cannot run: {error}");
        }
        self.state = state;
    }
}

/// Runs an old program in place of the one that is wanted: on the new bindings if it can, else on
/// those that it last had. If an asset has `failed`, only on new bindings of that asset.
fn keep_running(
    slot: &mut Option<Pass>,
    failed: Option<Option<AssetId<NeuralModel>>>,
    duty: Duty,
    assets: &GpuAssets,
    converter: &mut Converter,
) {
    let Some(pass) = slot else { return };
    let usable = |job: &Job| {
        Frame::new(job, assets).ok().filter(|frame| pass.built.fit(&frame.recipe) > Fit::None)
    };
    let stand_in = pass.stand_in.as_ref().filter(|job| failed.is_none_or(|a| a == Some(job.asset)));
    match stand_in.and_then(usable).or_else(|| usable(&pass.job).filter(|_| failed.is_none())) {
        // Its errors would be about a job that is no longer wanted.
        Some(frame) => _ = pass.prepare(frame, converter, duty),
        None if failed.is_some() => *slot = None,
        None => pass.pause(),
    }
}

/// Has the frame's usual pipelines compile while its program does.
fn warm_up(frame: &Frame, converter: &mut Converter) {
    for (_, sink) in &frame.sinks {
        if let Sink::Picture(target) = sink {
            converter.warm_up(target.surface.format, matches!(target.canvas, Canvas::Camera(_)));
        }
    }
}

/// Inserts, changes or removes a component, leaving its change tick alone if it is the same.
fn update<C: Component<Mutability = Mutable> + PartialEq>(
    entity: &mut EntityWorldMut,
    value: Option<C>,
) {
    match (entity.get_mut::<C>(), value) {
        (Some(mut old), Some(value)) => _ = old.set_if_neq(value),
        (None, Some(value)) => _ = entity.insert(value),
        (Some(_), None) => _ = entity.remove::<C>(),
        (None, None) => {}
    }
}
