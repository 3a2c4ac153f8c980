//! Times crowds of agents that decide in every frame, with no window.
//!
//! `cargo run --release --example agents_benchmark`

#[expect(dead_code, reason = "it also serves the other examples")]
mod common;

use bevy::{
    camera::CameraPlugin,
    core_pipeline::CorePipelinePlugin,
    ecs::schedule::SingleThreadedExecutor,
    mesh::MeshPlugin,
    prelude::*,
    render::{
        RenderPlugin, pipelined_rendering::PipelinedRenderingPlugin, renderer::RenderAdapterInfo,
    },
    window::ExitCondition,
};
use bevy_infer::{
    Action, Agent, AgentStatus, AgentTick, Device, InferPlugin, InferSystems, Observation,
};
use clap::Parser;
use cpu_time::ProcessTime;
use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

const WARM_UP_FRAMES: usize = 8;

/// Prints what crowds of a 3DBall-sized policy cost in each frame.
#[derive(Parser)]
struct Arguments {
    /// The sizes of the crowds on the GPU
    #[arg(long, value_delimiter = ',', default_value = "100000,30000,10000,3000,1000,300,100")]
    gpu: Vec<u32>,
    /// The sizes of the crowds on the CPU. A crowd of 0 shows the cost of an empty frame
    #[arg(long, value_delimiter = ',', default_value = "0,1,100,300,1000,3000,10000,100000")]
    cpu: Vec<u32>,
    /// How many frames are timed for each crowd
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    frames: u32,
    /// The least time from one frame to the next, in milliseconds
    #[arg(long, default_value_t = 8)]
    frame_ms: u64,
}

#[derive(Component)]
struct Body([f32; 8]);

/// When this frame began to observe, to decide and to act, and when it had acted.
#[derive(Resource, Default)]
struct Marks(Vec<Instant>);

fn mark(mut marks: ResMut<Marks>) {
    marks.0.push(Instant::now());
}

fn sense(mut agents: Query<(&Body, &mut Observation)>) {
    agents.iter_mut().for_each(|(body, mut observation)| observation.set(&body.0));
}

fn act(mut agents: Query<(&Action, &mut Body)>) {
    agents.iter_mut().for_each(|(action, mut body)| {
        if let [x, y] = *action.continuous() {
            (body.0[2], body.0[3]) = (x, y);
        }
    });
}

fn app() -> App {
    let no_window =
        WindowPlugin { primary_window: None, exit_condition: ExitCondition::DontExit, ..default() };
    let assets = AssetPlugin { watch_for_changes_override: Some(false), ..default() };
    let mut app = App::new();
    app.add_plugins((MinimalPlugins, no_window, assets, RenderPlugin::default()))
        .add_plugins((ImagePlugin::default(), MeshPlugin, CameraPlugin, PipelinedRenderingPlugin))
        .add_plugins((CorePipelinePlugin, InferPlugin::default()))
        .init_resource::<Marks>()
        .add_systems(Update, (mark, sense, mark).chain().in_set(InferSystems::Observe))
        .add_systems(Update, (mark, act, mark).chain().in_set(InferSystems::Act))
        // On one thread, the time between two marks is all that the systems between them take.
        .edit_schedule(Update, |schedule| _ = schedule.set_executor(SingleThreadedExecutor::new()));
    app.finish();
    app.cleanup();
    app
}

/// Runs a frame. Gives the milliseconds spent observing, deciding, acting and on all three.
fn frame(app: &mut App, length: Duration) -> [f64; 4] {
    let start = Instant::now();
    app.update();
    std::thread::sleep(length.saturating_sub(start.elapsed()));
    let marks = std::mem::take(&mut app.world_mut().resource_mut::<Marks>().0);
    [(0, 1), (1, 2), (2, 3), (0, 3)].map(|(from, to)| (marks[to] - marks[from]).as_secs_f64() * 1e3)
}

/// How many frames old the agent's action is, if it has one.
fn age(world: &World, agent: Entity) -> common::Result<Option<u64>> {
    if let Some(AgentStatus::Failed(error)) = world.get(agent) {
        return Err(error.clone().into());
    }
    let asked = world.get::<Action>(agent).and_then(Action::tick);
    Ok(asked.map(|asked| world.resource::<AgentTick>().0 - 1 - asked))
}

fn measure(app: &mut App, device: Device, count: u32, arguments: &Arguments) -> common::Result {
    // The model unloads between crowds, so that each starts with a program for its own size.
    let policy = Agent::new(app.world().load_asset("agents/dodge.onnx"));
    let agent = Agent { device, ..policy };
    let mut rng = fastrand::Rng::with_seed(0);
    let bodies = (0..count).map(|_| (agent.clone(), Body([0; 8].map(|_| rng.f32() - 0.5))));
    let crowd: Vec<_> = app.world_mut().spawn_batch(bodies).collect();
    let (length, last) = (Duration::from_millis(arguments.frame_ms), crowd.last().copied());
    let last_age = |app: &App| last.map_or(Ok(Some(0)), |agent| age(app.world(), agent));
    while last_age(app)?.is_none() {
        frame(app, length);
    }
    (0..WARM_UP_FRAMES).for_each(|_| _ = frame(app, length));

    let (mut times, mut oldest, start) = (Vec::new(), None, ProcessTime::now());
    for _ in 0..arguments.frames {
        times.push(frame(app, length));
        oldest = oldest.max(last_age(app)?);
    }
    let process = start.elapsed().as_secs_f64() * 1e3 / f64::from(arguments.frames);
    let mut quantile = |column: usize, share: f64| {
        times.sort_by(|a, b| a[column].total_cmp(&b[column]));
        times[((times.len() - 1) as f64 * share) as usize][column]
    };
    let [observe, decide, act, all] = [0, 1, 2, 3].map(|column| quantile(column, 0.5));
    let (worst, each) = (quantile(3, 1.0), all * 1e6 / f64::from(count.max(1)));
    for &agent in &crowd {
        oldest = oldest.max(Some(age(app.world(), agent)?.ok_or("an agent has no action")?));
        app.world_mut().despawn(agent);
    }
    println!(
        "{device:?} {count:7} {observe:8.3} {decide:8.3} {act:8.3} {all:8.3} {worst:8.3} {each:9.1} \
         {process:8.3} {:4}",
        oldest.unwrap_or(0)
    );
    drop(agent);
    (0..4).for_each(|_| app.update());
    app.world_mut().resource_mut::<Marks>().0.clear();
    Ok(())
}

fn main() -> ExitCode {
    let (arguments, mut app) = (Arguments::parse(), app());
    println!("{}", app.world().resource::<RenderAdapterInfo>().name);
    println!(
        "Milliseconds a frame: medians, the worst, and the mean CPU time of the whole process."
    );
    println!("Age is the most frames from an observation to its action.");
    println!("     agents  observe   decide      act      all    worst  ns/agent  process  age");
    let on_gpu = arguments.gpu.iter().map(|&count| (Device::Gpu, count));
    let mut crowds = on_gpu.chain(arguments.cpu.iter().map(|&count| (Device::Cpu, count)));
    common::exit_code(
        crowds.try_for_each(|(device, count)| measure(&mut app, device, count, &arguments)),
    )
}
