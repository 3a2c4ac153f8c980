//! One entity's state: what it wants, what it runs, and what is being built for it.

use super::{
    frame::{Frame, GpuAssets, Unavailable},
    job::{Job, JobComponentsItem},
    pass::Pass,
    pipelines::Converter,
    recipe::{Built, Fit, Recipe},
};
use crate::{
    InferError, NetworkState, NeuralModel, Outputs, PrecisionReason, RunningProgram, error::Result,
};
use bevy::{
    ecs::component::Mutable,
    prelude::*,
    render::{renderer::RenderContext, view::ViewTarget},
    tasks::{AsyncComputeTaskPool, Task, futures::check_ready},
};
use bevy_infer_engine::{Error, gpu::Gpu};

#[derive(Default)]
pub(super) struct Runner {
    asset: Option<AssetId<NeuralModel>>,
    wanted: Option<Job>,
    /// The present bindings on the running program's model, if they fit it.
    stand_in: Option<Job>,
    state: NetworkState,
    pass: Option<Pass>,
    building: Option<(Job, Recipe, Task<Result<Built>>)>,
    /// The last recipe that failed, so that it is not tried every frame.
    failed: Option<(Recipe, InferError)>,
    /// The last choice of precision, so that a resize does not probe again.
    chosen: Option<(Recipe, PrecisionReason)>,
    builds: u32,
    outputs: Option<Outputs>,
}

impl Runner {
    /// Takes in this frame's components, with their `job`: `None` while the model loads.
    pub fn assign(
        &mut self,
        entity: Entity,
        components: &JobComponentsItem,
        job: Result<Option<Job>>,
    ) {
        let model = |job: &Option<Job>| job.as_ref().map(|job| job.model.clone());
        match &job {
            Ok(None) => self.state = NetworkState::Loading,
            Ok(job) if model(job) != model(&self.wanted) => self.state = NetworkState::Compiling,
            Ok(_) => {}
            Err(error) => self.set_state(entity, NetworkState::Failed(error.clone())),
        }
        self.wanted = job.ok().flatten();
        let running = self.pass.as_ref().map(|pass| &pass.job);
        self.stand_in = running
            .and_then(|job| components.job_for(job.asset, &job.model, job.lut.as_ref()).ok());
        self.asset = components.model_and_camera().ok().map(|(handle, _)| handle.id());
    }

    /// Advances the build, and readies whichever program can run in this frame.
    pub fn prepare(
        &mut self,
        entity: Entity,
        gpu: &Gpu,
        assets: &GpuAssets,
        converter: &mut Converter,
    ) {
        self.receive();
        let mut ran_as_asked = false;
        let state = match self.wanted.as_ref().map(|job| assets.frame(job)) {
            None => self.state.clone(),
            Some(Err(Unavailable::Waiting)) => NetworkState::Loading,
            Some(Err(Unavailable::Failed(error))) => NetworkState::Failed(error),
            Some(Ok(frame)) => match self.build(gpu, &frame) {
                Ok(Some(pass)) => {
                    ran_as_asked = true;
                    match pass.prepare(frame, converter) {
                        Ok(true) => NetworkState::Ready,
                        Ok(false) => NetworkState::Compiling,
                        Err(error) => NetworkState::Failed(error),
                    }
                }
                Ok(None) => {
                    converter.warm_up(&frame);
                    NetworkState::Compiling
                }
                Err(error) => NetworkState::Failed(error),
            },
        };
        if !ran_as_asked {
            self.keep_running(matches!(state, NetworkState::Failed(_)), assets, converter);
        }
        self.set_state(entity, state);
    }

    /// The job that is ready to be recorded in this frame.
    pub fn running(&self) -> Option<&Job> {
        self.pass.as_ref()?.running()
    }

    pub fn record(&mut self, context: &mut RenderContext, camera: Option<&ViewTarget>) {
        if let Some(pass) = &mut self.pass {
            pass.record(context, camera);
        }
    }

    /// Brings the entity's components in the main world up to date.
    pub fn report(&mut self, entity: &mut EntityWorldMut) {
        let program = self.pass.as_ref().map(|Pass { built, .. }| RunningProgram {
            precision: built.reason.precision(),
            precision_reason: built.reason,
            input_size: built.recipe.pictures().next().map(|picture| picture.visible),
            output_size: built.output_pictures.iter().flatten().next().map(|p| p.visible),
            bytes: built.compiled.program.bytes(),
            builds: self.builds,
        });
        update(entity, program);
        update(entity, self.pass.as_ref().and_then(Pass::time));
        if let Some(outputs) = self.outputs.take() {
            entity.insert(outputs);
        }
        update(entity, Some(self.state.clone()));
    }

    /// Collects what earlier frames have sent back.
    fn receive(&mut self) {
        let Some(pass) = &mut self.pass else { return };
        match pass.receive() {
            Ok(outputs) => self.outputs = outputs.or(self.outputs.take()),
            Err(error) => {
                let recipe = pass.recipe.clone();
                let pinned = matches!(pass.built.reason, PrecisionReason::Pinned(_));
                if error == Error::Overflow && !pinned {
                    self.chosen = Some((recipe, PrecisionReason::Overflowed));
                    // A resize may be under way, in the precision that has just failed.
                    self.building = None;
                } else {
                    self.failed = Some((recipe, error.into()));
                }
                self.pass = None;
            }
        }
    }

    /// The pass for exactly this frame, or `None` while it is being built.
    fn build(&mut self, gpu: &Gpu, frame: &Frame) -> Result<Option<&mut Pass>> {
        let wanted = &frame.recipe;
        let fit = |pass: &Option<Pass>| pass.as_ref().map_or(Fit::None, |p| p.built.fit(wanted));
        // A program that was replaced before its first answer would never give one.
        if !self.pass.as_ref().is_some_and(Pass::awaits_first_answer)
            && let Some(built) = self.building.as_mut().and_then(|(.., task)| check_ready(task))
            && let Some((job, recipe, _)) = self.building.take()
        {
            match built {
                Ok(built) => {
                    self.chosen = Some((recipe.clone(), built.reason));
                    // While sizes change every frame, a stale program is still the closest yet.
                    if recipe.is_like(wanted) && fit(&self.pass) < Fit::Exact {
                        self.pass = Some(Pass::new(gpu, built, job, recipe));
                        self.failed = None;
                        self.builds += 1;
                    }
                }
                Err(error) => self.failed = Some((recipe, error)),
            }
        }
        if fit(&self.pass) == Fit::Exact {
            return Ok(self.pass.as_mut());
        }
        if self.building.is_none() && self.failed.as_ref().is_none_or(|(r, _)| r != wanted) {
            let chosen = self.chosen.as_ref().filter(|(recipe, _)| recipe.is_like(wanted));
            let (gpu, recipe, reason) = (gpu.clone(), wanted.clone(), chosen.map(|&(_, r)| r));
            let task = AsyncComputeTaskPool::get().spawn(async move { recipe.build(&gpu, reason) });
            self.building = Some((frame.job.clone(), wanted.clone(), task));
        }
        // New tensor values may cure a failure, but until they do it stands.
        match &self.failed {
            Some((recipe, error))
                if recipe.fit(wanted, |_, a, b| a.ty() == b.ty()) == Fit::Exact =>
            {
                Err(error.clone())
            }
            _ => Ok(None),
        }
    }

    /// Runs the old program in place of the one that is wanted: on the new bindings if it can,
    /// else on those that it last had. After a failure, only on new bindings of the same asset.
    fn keep_running(&mut self, failed: bool, assets: &GpuAssets, converter: &mut Converter) {
        let Some(pass) = &mut self.pass else { return };
        let usable = |job: &Job| {
            assets.frame(job).ok().filter(|frame| pass.built.fit(&frame.recipe) > Fit::None)
        };
        let stand_in =
            self.stand_in.as_ref().filter(|job| !failed || Some(job.asset) == self.asset);
        let frame = stand_in.and_then(usable);
        match frame.or_else(|| usable(&pass.job).filter(|_| !failed)) {
            // Its errors would be about a job that is no longer wanted.
            Some(frame) => _ = pass.prepare(frame, converter),
            None if failed => self.pass = None,
            None => pass.pause(),
        }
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
