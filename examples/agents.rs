//! Thousands of agents keep their places in a pattern and dodge a hunter. `tools/train_agents.py`
//! trains their policy.
//!
//! `cargo run --example agents -- --agents 10000`

#[expect(dead_code, reason = "it also serves the other examples")]
mod common;
#[expect(dead_code, reason = "it also serves the other examples")]
#[path = "common/screen.rs"]
mod screen;

use bevy::{
    camera::ScalingMode, ecs::schedule::ScheduleLabel, prelude::*, time::TimeUpdateStrategy,
};
use bevy_infer::{Action, Agent, AgentStatus, Device, InferPlugin, InferSystems, Observation};
use clap::Parser;
use screen::Screen;
use std::{f32::consts::PI, process::ExitCode, time::Duration};

// The physics that the policy was trained in.
const STEP: f32 = 1.0 / 30.0;
const THRUST: f32 = 6.0;
const DRAG: f32 = 2.0;
const HUNTER_RADIUS: f32 = 0.2;
const SCREENSHOT_TICKS: u64 = 45;

/// A crowd that one small network steers.
#[derive(Parser)]
struct Arguments {
    /// How many agents there are
    #[arg(long, default_value_t = 4000, value_parser = clap::value_parser!(u32).range(1..))]
    agents: u32,
    /// Decide on the GPU
    #[arg(long)]
    gpu: bool,
    #[command(flatten)]
    screen: Screen,
}

#[derive(Component)]
struct Home(Vec2);

#[derive(Component, Default)]
struct Velocity(Vec2);

#[derive(Component)]
#[require(Velocity)]
struct Hunter;

fn sense(
    mut agents: Query<(&Transform, &Velocity, &Home, &mut Observation)>,
    hunter: Single<(&Transform, &Velocity), With<Hunter>>,
) {
    let (hunter, hunter_velocity) = (hunter.0.translation.xy(), hunter.1.0);
    for (transform, velocity, home, mut observation) in &mut agents {
        let position = transform.translation.xy();
        let vectors = [home.0 - position, velocity.0, hunter - position, hunter_velocity];
        observation.set(vectors.map(<[f32; 2]>::from).as_flattened());
    }
}

fn act(mut agents: Query<(&Action, &mut Velocity, &mut Transform)>) {
    for (action, mut velocity, mut transform) in &mut agents {
        // The action is empty until the policy has loaded.
        if let [x, y] = *action.continuous() {
            let acceleration = Vec2::new(x, y) * THRUST - velocity.0 * DRAG;
            velocity.0 += acceleration * STEP;
            transform.translation += velocity.0.extend(0.0) * STEP;
        }
    }
}

fn prowl(mut hunter: Single<(&mut Transform, &mut Velocity), With<Hunter>>, time: Res<Time>) {
    let path = |t: f32| Vec2::new(0.8 * ops::sin(0.7 * t), 0.6 * ops::sin(1.1 * t));
    let now = time.elapsed_secs();
    hunter.0.translation = path(now).extend(-1.0);
    hunter.1.0 = (path(now + STEP) - path(now)) / STEP;
}

fn spawn(world: &mut World, count: u32, device: Device) {
    let agent = Agent { device, ..Agent::new(world.load_asset("agents/dodge.onnx")) };
    let size = Vec2::splat(0.8 / (count as f32).sqrt().max(20.0));
    world.spawn_batch((0..count).map(|index| {
        // The seeds of a sunflower.
        let (share, angle) = (index as f32 / count as f32, index as f32 * PI * (3.0 - 5f32.sqrt()));
        let home = Vec2::from_angle(angle) * share.sqrt();
        let sprite = Sprite::from_color(Color::hsl(160.0 + 140.0 * share, 0.8, 0.65), size);
        let transform = Transform::from_translation(home.extend(0.0));
        (agent.clone(), Home(home), Velocity::default(), sprite, transform)
    }));
    let mesh = Mesh2d(world.add_asset(Circle::new(HUNTER_RADIUS)));
    let material = MeshMaterial2d::<ColorMaterial>(world.add_asset(Color::srgb(0.9, 0.3, 0.2)));
    world.spawn((Hunter, mesh, material));
}

fn main() -> ExitCode {
    common::exit_code(run(&Arguments::parse_from(screen::arguments())))
}

fn run(arguments: &Arguments) -> common::Result {
    let step = Duration::from_secs_f32(STEP);
    let mut app = App::new();
    app.add_plugins(arguments.screen.plugins());
    app.add_plugins(InferPlugin { agent_schedule: FixedUpdate.intern(), ..default() })
        .insert_resource(Time::<Fixed>::from_duration(step))
        .add_systems(FixedUpdate, (prowl, sense).chain().in_set(InferSystems::Observe))
        .add_systems(FixedUpdate, act.in_set(InferSystems::Act));
    let device = if arguments.gpu { Device::Gpu } else { Device::Auto };
    spawn(app.world_mut(), arguments.agents, device);

    let scaling_mode = ScalingMode::AutoMin { min_width: 2.3, min_height: 2.3 };
    let projection =
        OrthographicProjection { scaling_mode, ..OrthographicProjection::default_2d() };
    let camera = app.world_mut().spawn((Camera2d, Projection::from(projection))).id();
    arguments.screen.run(app, camera, |app, _| {
        app.insert_resource(TimeUpdateStrategy::ManualDuration(step));
        let mut decisions = 0;
        while decisions < SCREENSHOT_TICKS {
            common::frame(app)?;
            let world = app.world_mut();
            match world.query::<&AgentStatus>().iter(world).next() {
                Some(AgentStatus::Failed(error)) => return Err(error.clone().into()),
                Some(AgentStatus::Ready) => decisions += 1,
                _ => {}
            }
        }
        report(app.world_mut())
    })
}

fn report(world: &mut World) -> common::Result {
    let hunter = world.query_filtered::<&Transform, With<Hunter>>().single(world)?.translation.xy();
    let is_covered = |point: Vec2| point.distance(hunter) < HUNTER_RADIUS;
    let mut query = world.query::<(&Transform, &Home)>();
    let homes = query.iter(world).filter(|(_, home)| is_covered(home.0)).count();
    let caught = query.iter(world).filter(|(at, _)| is_covered(at.translation.xy())).count();
    println!("the hunter covers {homes} homes and {caught} agents");
    Ok(())
}
