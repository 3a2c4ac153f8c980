//! Runs networks and effects in the render world.
//!
//! Each frame an entity's components become a `Job`, and the job, with the GPU resources that it
//! names, a `Frame`. The frame's shapes are a `Recipe`. A `Runner` has its `Workshop` build a
//! program for the recipe, and keeps it, as a `Pass`, for as long as the recipe stays the same.

mod assets;
mod bake;
mod build;
mod compiled;
mod convert;
mod costs;
mod diagnostics;
mod errands;
mod frame;
mod job;
mod order;
mod pace;
mod pass;
mod precision;
mod recipe;
mod runner;
mod surface;
mod timer;
mod warm_up;
mod workshop;

use crate::{
    Cadence, CompileThreads, EffectStage, GpuTime, InferError, InferSystems, Inference, Lut,
    NetworkSettled, NetworkState, Outputs, Progress, RunningProgram,
    assets::{LinkedAssets, Models},
    cube::CubeLoader,
};
use assets::GpuAssets;
use bevy::{
    anti_alias::{contrast_adaptive_sharpening::cas, fxaa::fxaa, smaa::smaa},
    asset::{AssetEventSystems, UntypedAssetId},
    core_pipeline::{
        Core2d, Core2dSystems, Core3d, Core3dSystems, prepass::ViewPrepassTextures,
        schedule::camera_driver, tonemapping::tonemapping,
    },
    ecs::{
        entity::EntityHashMap,
        schedule::{ScheduleConfigs, ScheduleLabel},
        system::ScheduleSystem,
    },
    prelude::*,
    render::{
        Extract, GpuResourceAppExt, MainWorld, Render, RenderApp, RenderSystems,
        renderer::{RenderContext, RenderGraph, RenderGraphSystems, ViewQuery},
        storage::ShaderBuffer,
        view::ViewTarget,
    },
};
use build::Compiler;
use convert::Converter;
use job::{Cameras, Job, JobComponents, JobFilter};
use order::Order;
use runner::{Runner, Stage};
use std::time::Duration;

pub(crate) fn plugin(app: &mut App) {
    app.init_asset::<Lut>()
        .register_asset_loader(CubeLoader)
        .init_resource::<CompileThreads>()
        .add_systems(PreUpdate, (announce, diagnostics::record));
    if app.get_sub_app(RenderApp).is_none() {
        app.add_systems(PostUpdate, report_no_renderer);
        return;
    }
    convert::add_to(app);
    app.add_systems(PostUpdate, (warm_up::advance, bake::make_readable.before(AssetEventSystems)));
    let render_app = app.sub_app_mut(RenderApp);
    let extraction = (bake::deliver, extract, note_uploads::<Image>, note_uploads::<ShaderBuffer>);
    render_app
        .init_resource::<Engine>()
        .init_resource::<Runners>()
        .init_resource::<bake::Bakes>()
        .init_gpu_resource::<Engine>()
        .init_gpu_resource::<Runners>()
        .init_gpu_resource::<bake::Bakes>()
        .add_systems(ExtractSchedule, (extraction.chain(), report).chain())
        // Early enough to choose the size of a camera's main pass.
        .add_systems(Render, prepare.in_set(RenderSystems::PrepareViews))
        .add_systems(
            RenderGraph,
            (
                run_networks::<false>.in_set(InferSystems::BeforeCameras).before(camera_driver),
                (run_networks::<true>, bake::request)
                    .chain()
                    .in_set(InferSystems::AfterCameras)
                    .after(camera_driver),
            )
                .in_set(RenderGraphSystems::Render),
        )
        .add_systems(Core3d, effects(EffectStage::Upscale).in_set(Core3dSystems::EarlyPostProcess));
    errands::add_to(render_app);
    add_effects(render_app, Core2d, Core2dSystems::EarlyPostProcess, Core2dSystems::PostProcess);
    add_effects(render_app, Core3d, Core3dSystems::EarlyPostProcess, Core3dSystems::PostProcess);
}

/// Passes that swap a camera's textures flicker unless each is ordered against all the others.
fn add_effects(
    render_app: &mut SubApp,
    schedule: impl ScheduleLabel,
    early_post_process: impl SystemSet,
    post_process: impl SystemSet + Clone,
) {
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

/// The system that runs a camera's effects of one stage.
fn effects(stage: EffectStage) -> ScheduleConfigs<ScheduleSystem> {
    type View<'w, 's, 'a> = ViewQuery<'w, 's, (&'a ViewTarget, Option<&'a ViewPrepassTextures>)>;
    let run = move |view: View, mut runners: ResMut<Runners>, mut context: RenderContext| {
        let (place, (target, prepass)) = ((view.entity(), stage), view.into_inner());
        let Runners { by_entity, order, .. } = &mut *runners;
        for entity in &order.effects {
            if let Some(runner) = by_entity.get_mut(entity) {
                runner.record(&mut context, Some(&Stage { place, target, prepass }));
            }
        }
    };
    run.in_set(InferSystems::Effect(stage))
}

/// Empty until the engine has started, and while the device is lost.
#[derive(Resource, Default)]
struct Engine(Option<Compiler>);

#[derive(Resource, Default)]
struct Runners {
    /// By entity in the main world.
    by_entity: EntityHashMap<Runner>,
    /// Entities whose network or effect is gone, and whose reports must go too.
    stopped: Vec<Entity>,
    order: Order,
    /// The real time since the last frame.
    elapsed: Duration,
    /// Whether a camera effect is being warmed up.
    expects_effect: bool,
}

impl Runners {
    /// Has the networks that run on change do so, if `is_affected` holds for their entity and job.
    fn outdate(&mut self, is_affected: impl Fn(Entity, &Job) -> bool) {
        for (&entity, runner) in &mut self.by_entity {
            let passes = runner.passes().filter(|pass| pass.job.cadence == Cadence::OnChange);
            passes.filter(|pass| is_affected(entity, &pass.job)).for_each(pass::Pass::outdate);
        }
    }
}

fn extract(
    (mut runners, mut engine): (ResMut<Runners>, ResMut<Engine>),
    entities: Extract<Query<JobComponents, JobFilter>>,
    cameras: Extract<Cameras>,
    warm_ups: Extract<Query<&crate::WarmUp>>,
    assets: Extract<(Models, LinkedAssets)>,
    setup: Extract<(Res<Inference>, Res<CompileThreads>)>,
    time: Extract<Res<Time<Real>>>,
) {
    let runners = &mut *runners;
    let stopped = runners.by_entity.extract_if(|&entity, _| !entities.contains(entity));
    runners.stopped.extend(stopped.map(|(entity, _)| entity));
    let ((models, linked), (inference, threads)) = (&*assets, &*setup);
    let gpu = inference.gpu();
    for components in &entities {
        let job = gpu.clone().and_then(|_| components.job(models, linked, &cameras));
        runners.by_entity.entry(components.entity).or_default().assign(&components, &cameras, job);
    }
    engine.0 = gpu.ok().flatten().map(|gpu| Compiler::new(gpu, **threads));
    runners.elapsed = time.delta();
    runners.expects_effect = warm_ups.iter().any(|warm_up| warm_up.picture.is_some());
}

fn note_uploads<A: Asset>(
    mut runners: ResMut<Runners>,
    mut events: Extract<MessageReader<AssetEvent<A>>>,
) {
    for event in events.read() {
        if let AssetEvent::Added { id } | AssetEvent::Modified { id } = *event {
            runners
                .outdate(|_, job| job.reads().chain(job.writes()).any(|used| used == id.untyped()));
        }
    }
}

fn report(mut runners: ResMut<Runners>, mut main_world: ResMut<MainWorld>) {
    for entity in runners.stopped.drain(..) {
        if let Ok(mut entity) = main_world.get_entity_mut(entity) {
            entity.remove::<(NetworkState, Progress, RunningProgram, GpuTime, Outputs)>();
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

fn announce(states: Query<(Entity, &NetworkState), Changed<NetworkState>>, mut commands: Commands) {
    for (entity, state) in &states {
        let result = match state {
            NetworkState::Ready => Ok(()),
            NetworkState::Failed(error) => Err(error.clone()),
            NetworkState::Loading | NetworkState::Compiling => continue,
        };
        commands.trigger(NetworkSettled { entity, result });
    }
}

/// Prepares the runners in the order in which they run, so that each sees what those before it do.
fn prepare(
    mut runners: ResMut<Runners>,
    engine: Res<Engine>,
    mut assets: GpuAssets,
    mut converter: Converter,
    mut commands: Commands,
) {
    assets.restore_main_passes(&mut commands);
    if runners.expects_effect {
        warm_up::compile_conversions(&mut converter);
    }
    let Some(compiler) = &engine.0 else { return };
    let jobs =
        runners.by_entity.iter().filter_map(|(&entity, runner)| Some((entity, runner.job()?)));
    let order = Order::new(jobs, assets.camera_targets());
    runners.outdate(|_, job| job.reads().any(|read| assets.camera_targets().any(|id| id == read)));

    let elapsed = runners.elapsed;
    for &entity in order.before_cameras.iter().chain(&order.effects).chain(&order.after_cameras) {
        let Some(runner) = runners.by_entity.get_mut(&entity) else { continue };
        runner.prepare(entity, compiler, &assets, &mut converter, elapsed);
        let mut written = Vec::<UntypedAssetId>::new();
        for pass in runner.passes().filter(|pass| pass.shows()) {
            match &pass.job.camera {
                Some(camera) if camera.effect.stage == EffectStage::Upscale => {
                    assets.shrink_main_pass(camera, &mut commands);
                }
                _ => {}
            }
            written.extend(pass.job.writes().filter(|_| pass.finishes()));
        }
        if !written.is_empty() {
            runners.outdate(|other, job| {
                other != entity && job.reads().any(|id| written.contains(&id))
            });
        }
    }
    runners.order = order;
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
