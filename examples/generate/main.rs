//! A latent vector becomes an island. Its colours go straight into the material's texture, mip
//! levels and all, and its heights come back to the CPU for the mesh.

#[path = "../common/mod.rs"]
#[expect(dead_code, reason = "the model is built in code")]
mod common;
mod island;
#[path = "../common/screen.rs"]
mod screen;

use bevy::{
    image::ToExtents,
    mesh::VertexAttributeValues,
    prelude::*,
    render::render_resource::{TextureDimension, TextureFormat, TextureUsages},
};
use bevy_infer::{Bindings, Cadence, InferPlugin, Network, NeuralModel, Output, Outputs, Tensor};
use clap::Parser;
use island::{COLORS, HEIGHTS, LATENT};
use screen::Screen;
use std::process::ExitCode;

const WIDTH: f32 = 10.0;
const PEAK: f32 = 2.2;

/// An island that a network makes of a latent vector.
#[derive(Parser)]
struct Arguments {
    /// Chooses the first island
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    screen: Screen,
}

/// A latent vector on its way to that of a seed.
#[derive(Component)]
struct Latent {
    seed: u64,
    values: [f32; LATENT],
}

fn latent_of(seed: u64) -> [f32; LATENT] {
    let mut random = fastrand::Rng::with_seed(seed);
    [(); LATENT].map(|()| 2.0 * random.f32() - 1.0)
}

fn main() -> ExitCode {
    common::exit_code(run(&Arguments::parse_from(screen::arguments())))
}

fn run(&Arguments { seed, ref screen }: &Arguments) -> common::Result {
    let mut app = App::new();
    app.add_plugins((screen.plugins(), InferPlugin::default()))
        .insert_resource(ClearColor(Color::srgb(0.62, 0.78, 0.93)))
        .add_systems(Update, (steer, shape_mesh));
    let world = app.world_mut();

    let side = COLORS as u32;
    let mut colors = Image::new_uninit(
        UVec2::splat(side).to_extents(),
        TextureDimension::D2,
        TextureFormat::Rgba8UnormSrgb,
        default(),
    );
    colors.texture_descriptor.usage |= TextureUsages::RENDER_ATTACHMENT;
    colors.texture_descriptor.mip_level_count = side.ilog2() + 1;
    let colors = world.add_asset(colors);
    let network = (
        Network::new(world.add_asset(NeuralModel::new(island::model()?, default())?)),
        Bindings::default()
            .with_output("color", colors.clone())
            .with_output("height", Output::Tensor),
        Cadence::OnChange,
        Latent { seed, values: latent_of(seed) },
    );

    let grid = Plane3d::default().mesh().size(WIDTH, WIDTH).subdivisions(HEIGHTS as u32 - 2);
    let ground = StandardMaterial { perceptual_roughness: 1.0, ..colors.into() };
    let ground = (
        Mesh3d(world.add_asset(grid)),
        MeshMaterial3d(world.add_asset::<StandardMaterial>(ground)),
    );
    let island = world.spawn((network, ground)).id();
    let camera = spawn_surroundings(world);
    screen.run(app, camera, |app, _| {
        common::run_until_ready(app, island)?;
        (0..3).try_for_each(|_| common::frame(app))
    })
}

/// Adds the sea, the sun and the camera, which it returns.
fn spawn_surroundings(world: &mut World) -> Entity {
    let sea = Mesh3d(world.add_asset(Plane3d::default().mesh().size(400.0, 400.0)));
    let bed = world.add_asset::<StandardMaterial>(StandardMaterial {
        perceptual_roughness: 1.0,
        ..Color::srgb(0.05, 0.25, 0.4).into()
    });
    world.spawn((sea.clone(), MeshMaterial3d(bed), Transform::from_xyz(0.0, -0.21 * PEAK, 0.0)));
    let water = world.add_asset::<StandardMaterial>(Color::srgba(0.1, 0.5, 0.7, 0.6));
    world.spawn((sea, MeshMaterial3d(water)));
    let sun = Transform::from_xyz(-4.0, 3.0, 2.0).looking_at(Vec3::ZERO, Vec3::Y);
    world.spawn((DirectionalLight { illuminance: 6000.0, ..default() }, sun));
    world.spawn(screen::caption());
    let eye = Transform::from_xyz(0.0, 5.0, 9.0).looking_at(Vec3::Z, Vec3::Y);
    world.spawn((Camera3d::default(), eye, IsDefaultUiCamera)).id()
}

/// The network runs only while the vector moves.
fn steer(
    keys: Res<ButtonInput<KeyCode>>,
    time: Res<Time>,
    island: Single<(&mut Latent, &mut Bindings)>,
    mut text: Single<&mut Text>,
) -> Result {
    let (mut latent, mut bindings) = island.into_inner();
    latent.seed = latent.seed.wrapping_add(keys.just_pressed(KeyCode::Space).into());
    let (goal, step) = (latent_of(latent.seed), 0.6 * time.delta_secs());
    for (value, goal) in latent.values.iter_mut().zip(goal) {
        *value = goal.clamp(*value - step, *value + step);
    }
    bindings.set_input("latent", Tensor::new([1, LATENT], latent.values.into())?);
    text.0 = format!("latent {:+.2?}\nSpace: another island", latent.values);
    Ok(())
}

fn shape_mesh(
    island: Single<(&Outputs, &Mesh3d), Changed<Outputs>>,
    mut meshes: ResMut<Assets<Mesh>>,
) {
    let (outputs, mesh) = *island;
    let Some((heights, mut mesh)) = outputs.get("height").zip(meshes.get_mut(mesh)) else { return };
    if let Some(VertexAttributeValues::Float32x3(positions)) =
        mesh.attribute_mut(Mesh::ATTRIBUTE_POSITION)
    {
        for ([_, y, _], height) in positions.iter_mut().zip(heights.to_vec::<f32>()) {
            *y = height * PEAK;
        }
    }
    mesh.compute_smooth_normals();
}
