//! Runs networks and effects in the render world.
//!
//! Each frame an entity's components become a `Job`, and the job, with the GPU resources that it
//! names, a `Frame`. The frame's shapes are a `Recipe`. A `Runner` builds a program for the recipe
//! on a task and keeps it, as a `Pass`, for as long as the recipe stays the same.

mod conversion;
mod errands;
mod frame;
mod job;
mod order;
mod pace;
mod pass;
mod pipelines;
mod recipe;
mod runner;
mod surface;
mod timer;

use crate::{
    EffectStage, GpuTime, InferError, InferSystems, Inference, NetworkState, Outputs,
    RunningProgram, model::Models,
};
use bevy::{
    anti_alias::{contrast_adaptive_sharpening::cas, fxaa::fxaa, smaa::smaa},
    asset::embedded_asset,
    core_pipeline::{
        Core2d, Core2dSystems, Core3d, Core3dSystems, schedule::camera_driver,
        tonemapping::tonemapping,
    },
    ecs::{entity::EntityHashMap, schedule::ScheduleLabel},
    prelude::*,
    render::{
        Extract, GpuResourceAppExt, MainWorld, Render, RenderApp, RenderSystems,
        renderer::{RenderContext, RenderGraph, RenderGraphSystems, ViewQuery},
        sync_world::MainEntity,
        view::ViewTarget,
    },
};
use bevy_infer_engine::gpu::Gpu;
use frame::GpuAssets;
use job::{JobComponents, JobFilter};
use order::Order;
use pipelines::{ConversionPipelines, Converter};
use runner::Runner;

pub(crate) fn plugin(app: &mut App) {
    let Some(render_app) = app.get_sub_app_mut(RenderApp) else {
        app.add_systems(PostUpdate, report_no_renderer);
        return;
    };
    render_app
        .init_resource::<Runners>()
        .init_gpu_resource::<Runners>()
        .init_gpu_resource::<ConversionPipelines>()
        .add_systems(ExtractSchedule, (extract, report).chain())
        .add_systems(Render, prepare.in_set(RenderSystems::PrepareBindGroups))
        .add_systems(
            RenderGraph,
            (
                run_networks::<false>.in_set(InferSystems::BeforeCameras).before(camera_driver),
                run_networks::<true>.in_set(InferSystems::AfterCameras).after(camera_driver),
            )
                .in_set(RenderGraphSystems::Render),
        );
    errands::add_to(render_app);
    add_effects(render_app, Core2d, Core2dSystems::EarlyPostProcess, Core2dSystems::PostProcess);
    add_effects(render_app, Core3d, Core3dSystems::EarlyPostProcess, Core3dSystems::PostProcess);
    embedded_asset!(app, "conversion.wgsl");
}

/// Passes that swap a camera's textures flicker unless each is ordered against all the others.
fn add_effects(
    render_app: &mut SubApp,
    schedule: impl ScheduleLabel,
    early_post_process: impl SystemSet,
    post_process: impl SystemSet + Clone,
) {
    let effects = |stage| {
        let run = move |view: View, runners: ResMut<Runners>, context: RenderContext| {
            run_effect(stage, view, runners, context);
        };
        run.in_set(InferSystems::Effect(stage))
    };
    let early = effects(EffectStage::BeforeTonemapping);
    let late = effects(EffectStage::AfterTonemapping);
    render_app.add_systems(
        schedule,
        (
            early.after(early_post_process).before(post_process.clone()),
            late.in_set(post_process).after(tonemapping).after(fxaa).after(smaa).after(cas),
        ),
    );
}

#[derive(Resource, Default)]
struct Runners {
    gpu: Option<Gpu>,
    /// By entity in the main world.
    by_entity: EntityHashMap<Runner>,
    /// Entities whose network or effect is gone, and whose reports must go too.
    stopped: Vec<Entity>,
    order: Order,
}

fn extract(
    mut runners: ResMut<Runners>,
    entities: Extract<Query<(Entity, JobComponents), JobFilter>>,
    models: Extract<Models>,
    inference: Extract<Res<Inference>>,
) {
    let runners = &mut *runners;
    let stopped = runners.by_entity.extract_if(|&entity, _| !entities.contains(entity));
    runners.stopped.extend(stopped.map(|(entity, _)| entity));
    let gpu = inference.gpu();
    for (entity, components) in &entities {
        let job = gpu.clone().and_then(|_| components.job(&models));
        runners.by_entity.entry(entity).or_default().assign(entity, &components, job);
    }
    runners.gpu = gpu.ok().flatten().cloned();
}

fn report(mut runners: ResMut<Runners>, mut main_world: ResMut<MainWorld>) {
    for entity in runners.stopped.drain(..) {
        if let Ok(mut entity) = main_world.get_entity_mut(entity) {
            entity.remove::<(NetworkState, RunningProgram, GpuTime, Outputs)>();
        }
    }
    for (&entity, runner) in &mut runners.by_entity {
        if let Ok(mut entity) = main_world.get_entity_mut(entity) {
            runner.report(&mut entity);
        }
    }
}

fn report_no_renderer(mut states: Query<&mut NetworkState>) {
    for mut state in &mut states {
        state.set_if_neq(NetworkState::Failed(InferError::NoRenderer));
    }
}

fn prepare(mut runners: ResMut<Runners>, assets: GpuAssets, mut converter: Converter) {
    let Runners { gpu, by_entity, order, .. } = &mut *runners;
    let Some(gpu) = gpu else { return };
    for (&entity, runner) in by_entity.iter_mut() {
        runner.prepare(entity, gpu, &assets, &mut converter);
    }
    let jobs = by_entity.iter().filter_map(|(&entity, runner)| Some((entity, runner.running()?)));
    *order = Order::new(jobs, assets.camera_targets());
}

fn run_networks<const AFTER_CAMERAS: bool>(
    mut runners: ResMut<Runners>,
    mut context: RenderContext,
) {
    let Runners { by_entity, order, .. } = &mut *runners;
    for entity in if AFTER_CAMERAS { &order.after_cameras } else { &order.before_cameras } {
        if let Some(runner) = by_entity.get_mut(entity) {
            runner.record(&mut context, None);
        }
    }
}

type View<'w, 's> = ViewQuery<'w, 's, (&'static MainEntity, &'static ViewTarget)>;

fn run_effect(
    stage: EffectStage,
    view: View,
    mut runners: ResMut<Runners>,
    mut context: RenderContext,
) {
    let (entity, target) = view.into_inner();
    if let Some(runner) = runners.by_entity.get_mut(&entity.id())
        && runner.running().and_then(|job| job.camera).is_some_and(|camera| camera.stage == stage)
    {
        runner.record(&mut context, Some(target));
    }
}
