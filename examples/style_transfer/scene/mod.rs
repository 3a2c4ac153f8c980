//! A lakeside village, built in code so that the example needs no assets but its models.

mod props;
mod terrain;

use bevy::{
    color::ColorToComponents,
    core_pipeline::tonemapping::Tonemapping,
    light::{CascadeShadowConfigBuilder, NotShadowCaster},
    prelude::*,
};
use props::Prop;
use std::f32::consts::TAU;

const ZENITH: Color = Color::srgb(0.16, 0.44, 0.88);
const HORIZON: Color = Color::srgb(0.85, 0.9, 0.97);
const SUN: Vec3 = Vec3::new(-0.55, 0.6, 0.6);

pub fn plugin(app: &mut App) {
    app.insert_resource(GlobalAmbientLight {
        color: Color::srgb(0.7, 0.8, 1.0),
        brightness: 700.0,
        ..default()
    })
    .add_systems(Startup, (spawn_sky, spawn_village))
    .add_systems(Update, animate);
}

/// A camera that drifts along the shore.
pub fn camera() -> impl Bundle {
    (
        Camera3d::default(),
        Tonemapping::None,
        DistanceFog {
            color: Color::srgb(0.62, 0.75, 0.95),
            falloff: FogFalloff::Linear { start: 60.0, end: 480.0 },
            ..default()
        },
        Motion::new(|time| {
            let angle = 0.5 * (time * 0.08).sin() - 0.1;
            let eye = Quat::from_rotation_y(angle) * Vec3::new(0.0, 10.0, 27.0);
            Transform::from_translation(eye).looking_at(Vec3::new(2.0, 9.0, -20.0), Vec3::Y)
        }),
    )
}

/// Where an entity is at each time, in seconds.
#[derive(Component)]
pub struct Motion(Box<dyn Fn(f32) -> Transform + Send + Sync>);

impl Motion {
    fn new(path: impl Fn(f32) -> Transform + Send + Sync + 'static) -> Self {
        Self(Box::new(path))
    }
}

fn animate(time: Res<Time>, mut moving: Query<(&Motion, &mut Transform)>) {
    for (motion, mut transform) in &mut moving {
        *transform = motion.0(time.elapsed_secs());
    }
}

fn turned(angle: f32) -> Transform {
    Transform::from_rotation(Quat::from_rotation_y(angle))
}

fn on_ground(p: Vec2, angle: f32, scale: f32) -> Transform {
    turned(angle)
        .with_translation(Vec3::new(p.x, terrain::height(p), p.y))
        .with_scale(Vec3::splat(scale))
}

fn spawn_sky(
    mut commands: Commands,
    mut meshes: ResMut<Assets<Mesh>>,
    mut materials: ResMut<Assets<StandardMaterial>>,
) {
    commands.spawn((
        DirectionalLight {
            color: Color::srgb(1.0, 0.94, 0.82),
            illuminance: 3000.0,
            shadow_maps_enabled: true,
            ..default()
        },
        CascadeShadowConfigBuilder { num_cascades: 1, maximum_distance: 110.0, ..default() }
            .build(),
        Transform::default().looking_to(-SUN, Vec3::Y),
    ));

    let dome = Sphere::new(700.0).mesh().uv(48, 48);
    let directions = dome.attribute(Mesh::ATTRIBUTE_NORMAL);
    let colors: Vec<_> = (directions.and_then(|normals| normals.as_float3()))
        .expect("a sphere has normals")
        .iter()
        .map(|[_, up, _]| HORIZON.mix(&ZENITH, (up * 2.4).clamp(0.0, 1.0)))
        .map(|color| color.to_linear().to_f32_array())
        .collect();
    commands.spawn((
        Mesh3d(meshes.add(dome.with_inserted_attribute(Mesh::ATTRIBUTE_COLOR, colors))),
        MeshMaterial3d(materials.add(StandardMaterial {
            unlit: true,
            fog_enabled: false,
            cull_mode: None,
            ..default()
        })),
        NotShadowCaster,
    ));

    let mut random = fastrand::Rng::with_seed(3);
    let mut clouds = Prop::default();
    for index in 0..20 {
        let offset = Transform::from_xyz(0.0, 62.0 + 50.0 * random.f32(), -260.0);
        let size = Vec3::splat(0.7 + 0.7 * random.f32());
        let at = turned(index as f32 * TAU / 20.0) * offset.with_scale(size);
        clouds.place(props::cloud(&mut random), at);
    }
    commands.spawn((
        Mesh3d(meshes.add(clouds)),
        MeshMaterial3d(materials.add(StandardMaterial {
            base_color: Color::srgb(0.7, 0.7, 0.7),
            emissive: LinearRgba::rgb(0.55, 0.58, 0.66),
            fog_enabled: false,
            ..default()
        })),
        NotShadowCaster,
        Motion::new(|time| turned(time * 0.006)),
    ));
}

fn spawn_village(
    mut commands: Commands,
    mut meshes: ResMut<Assets<Mesh>>,
    mut materials: ResMut<Assets<StandardMaterial>>,
) {
    let mut material = |perceptual_roughness| {
        MeshMaterial3d(materials.add(StandardMaterial {
            perceptual_roughness,
            reflectance: 0.25,
            ..default()
        }))
    };
    let (matte, glossy) = (material(1.0), material(0.3));
    commands.spawn((Mesh3d(meshes.add(terrain::lake())), glossy, NotShadowCaster));

    let mill = on_ground(terrain::MILL_HILL, -0.6, 1.15);
    let mut land = terrain::ground();
    land.place(props::windmill(), mill);
    let houses = build_houses(&mut land);
    plant_trees(&mut land, &houses);
    commands.spawn((Mesh3d(meshes.add(land)), matte.clone()));

    let mut spawn = |prop: Prop, motion: Motion| {
        commands.spawn((Mesh3d(meshes.add(prop)), matte.clone(), motion));
    };
    let hub = Transform::from_xyz(0.0, 7.6, 2.3);
    spawn(
        props::windmill_sails(),
        Motion::new(move |time| mill * hub.with_rotation(Quat::from_rotation_z(0.5 - time * 0.6))),
    );
    for (hue, radius, start) in [(8.0, 8.0, 0.7), (45.0, 11.0, -0.6), (330.0, 4.0, 3.6)] {
        spawn(
            props::boat(Color::hsl(hue, 0.9, 0.55)),
            Motion::new(move |time| {
                let roll = Quat::from_rotation_x(0.07 * (time * 1.3 + start).sin());
                turned(start - time * 0.06)
                    * Transform::from_xyz(0.0, 0.0, -radius).with_rotation(roll)
            }),
        );
    }
    for (hues, centre) in [
        ([5.0, 48.0], Vec3::new(-19.0, 20.0, -28.0)),
        ([200.0, 30.0], Vec3::new(14.0, 33.0, -70.0)),
    ] {
        spawn(
            props::balloon(hues.map(|hue| Color::hsl(hue, 0.9, 0.56))),
            Motion::new(move |time| {
                let drift = Vec3::new(5.0 * (time * 0.1).sin(), (time * 0.4).sin(), 0.0);
                turned(time * 0.1).with_translation(centre + drift)
            }),
        );
    }
}

/// Lines the far shore with houses, and returns where they stand.
fn build_houses(land: &mut Prop) -> Vec<Vec2> {
    let mut random = fastrand::Rng::with_seed(5);
    let church = Vec2::new(-3.0, -33.0);
    land.place(props::church(), on_ground(church, 0.5, 1.45));
    let mut sites = vec![terrain::MILL_HILL, church];
    for _ in 0..300 {
        let p = Vec2::from_angle(-0.9 - 2.4 * random.f32()) * (20.0 + 20.0 * random.f32());
        if terrain::height(p) < 0.7 || sites.iter().any(|site| site.distance(p) < 6.8) {
            continue;
        }
        let hue = [45.0, 15.0, 200.0, 35.0, 350.0][sites.len() % 5];
        let roof = Color::hsl(5.0 + 18.0 * random.f32(), 0.72, 0.46);
        let house = props::house(Color::hsl(hue, 0.8, 0.8), roof);
        land.place(house, on_ground(p, 2.0 * random.f32(), 0.9 + 0.3 * random.f32()));
        sites.push(p);
    }
    sites
}

fn plant_trees(land: &mut Prop, houses: &[Vec2]) {
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..900 {
        let p = Vec2::from_angle(TAU * random.f32()) * (19.0 + 100.0 * random.f32());
        let blocks_the_camera = p.distance(Vec2::new(0.0, 24.0)) < 20.0;
        if !(0.8..21.0).contains(&terrain::height(p))
            || terrain::smooth_noise(p / 16.0) < 0.35
            || terrain::field(p).is_some()
            || houses.iter().any(|house| house.distance(p) < 4.0)
            || blocks_the_camera
        {
            continue;
        }
        let tree = if random.f32() * 75.0 < p.length() {
            props::fir(Color::hsl(135.0 + 30.0 * random.f32(), 0.55, 0.27))
        } else {
            props::oak(Color::hsl(15.0 + 95.0 * random.f32(), 0.7, 0.45))
        };
        land.place(tree, on_ground(p, TAU * random.f32(), 0.8 + 0.6 * random.f32()));
    }
}
