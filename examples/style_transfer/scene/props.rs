//! The things that stand in the landscape, each a few coloured primitives in one mesh.

use bevy::{
    asset::RenderAssetUsages, color::ColorToComponents, mesh::PrimitiveTopology, prelude::*,
};
use std::f32::consts::{FRAC_PI_2, TAU};

const WOOD: Color = Color::srgb(0.36, 0.22, 0.13);
const CANVAS: Color = Color::srgb(0.98, 0.95, 0.87);
const GLASS: Color = Color::srgb(0.12, 0.2, 0.35);
const SLATE: Color = Color::srgb(0.22, 0.3, 0.45);
const RED: Color = Color::srgb(0.85, 0.2, 0.13);

/// Flat-shaded, coloured triangles.
#[derive(Default)]
pub struct Prop {
    corners: Vec<Vec3>,
    colors: Vec<[f32; 4]>,
}

impl Prop {
    pub fn triangle(&mut self, corners: [Vec3; 3], color: Color) {
        self.corners.extend(corners);
        self.colors.extend([color.to_linear().to_f32_array(); 3]);
    }

    pub fn place(&mut self, other: Prop, at: Transform) {
        self.corners.extend(other.corners.iter().map(|&p| at * p));
        self.colors.extend(other.colors);
    }

    fn with(mut self, shape: impl Into<Mesh>, at: Transform, color: Color) -> Self {
        let mesh = shape.into();
        for triangle in mesh.triangles().expect("primitives are made of triangles") {
            self.triangle(triangle.vertices.map(|p| at * p), color);
        }
        self
    }

    fn with_block(self, size: [f32; 3], centre: [f32; 3], color: Color) -> Self {
        let at = Transform::from_translation(centre.into());
        self.with(Cuboid::from_size(size.into()), at, color)
    }
}

impl From<Prop> for Mesh {
    fn from(prop: Prop) -> Self {
        Mesh::new(PrimitiveTopology::TriangleList, RenderAssetUsages::default())
            .with_inserted_attribute(Mesh::ATTRIBUTE_POSITION, prop.corners)
            .with_inserted_attribute(Mesh::ATTRIBUTE_COLOR, prop.colors)
            .with_computed_flat_normals()
    }
}

fn up(y: f32) -> Transform {
    Transform::from_xyz(0.0, y, 0.0)
}

fn ball(radius: f32) -> Mesh {
    Sphere::new(radius).mesh().uv(8, 5)
}

fn spike(radius: f32, height: f32) -> Mesh {
    Cone::new(radius, height).mesh().resolution(8).build()
}

fn taper(radius_bottom: f32, radius_top: f32, height: f32) -> Mesh {
    let shape = ConicalFrustum { radius_top, radius_bottom, height };
    shape.mesh().resolution(8).build()
}

fn gable(width: f32, height: f32, depth: f32) -> Extrusion<Triangle2d> {
    let half = Vec2::X * width / 2.0;
    Extrusion::new(Triangle2d::new(-half, half, Vec2::Y * height), depth)
}

pub fn house(wall: Color, roof: Color) -> Prop {
    let mut house = Prop::default()
        .with_block([3.0, 4.4, 4.0], [0.0, 0.4, 0.0], wall)
        .with(gable(3.7, 1.8, 4.5), up(2.6), roof)
        .with(gable(3.0, 1.45, 4.56), up(2.6), wall)
        .with_block([0.45, 1.4, 0.45], [0.9, 3.8, 0.8], CANVAS)
        .with_block([0.7, 1.6, 4.1], [-0.6, 0.6, 0.0], WOOD)
        .with_block([0.65, 0.75, 4.1], [0.7, 1.5, 0.0], GLASS)
        .with_block([0.5, 0.5, 4.62], [0.0, 3.1, 0.0], GLASS);
    for z in [-1.2, 0.0, 1.2] {
        house = house.with_block([3.1, 0.8, 0.6], [0.0, 1.5, z], GLASS);
    }
    house
}

pub fn church() -> Prop {
    house(CANVAS, SLATE)
        .with_block([1.7, 9.0, 1.7], [0.0, 2.5, 2.6], CANVAS)
        .with_block([1.8, 1.0, 0.55], [0.0, 5.9, 2.6], GLASS)
        .with_block([0.55, 1.0, 1.8], [0.0, 5.9, 2.6], GLASS)
        .with(spike(1.35, 4.0), Transform::from_xyz(0.0, 9.0, 2.6), SLATE)
}

pub fn windmill() -> Prop {
    Prop::default()
        .with(taper(2.6, 1.4, 10.0), up(3.0), CANVAS)
        .with(taper(2.8, 2.8, 0.3), up(2.6), WOOD)
        .with(spike(2.0, 2.4), up(9.2), RED)
        .with_block([0.9, 1.8, 4.6], [0.0, 0.8, 0.0], WOOD)
        .with_block([0.6, 0.8, 3.5], [0.0, 5.0, 0.0], GLASS)
}

pub fn windmill_sails() -> Prop {
    let mut sails = Prop::default().with(ball(0.5), up(0.0), WOOD);
    for quarter in 0..4 {
        let sail = Prop::default().with_block([0.2, 6.0, 0.2], [0.0, 3.0, 0.0], WOOD).with_block(
            [1.3, 4.4, 0.08],
            [0.7, 3.7, 0.0],
            CANVAS,
        );
        let turn = Quat::from_rotation_z(quarter as f32 * FRAC_PI_2);
        sails.place(sail, Transform::from_rotation(turn));
    }
    sails
}

pub fn fir(color: Color) -> Prop {
    Prop::default()
        .with(taper(0.25, 0.2, 2.0), up(0.3), WOOD)
        .with(spike(1.5, 2.4), up(2.1), color)
        .with(spike(1.15, 2.1), up(3.3), color)
        .with(spike(0.8, 1.8), up(4.4), color)
}

pub fn oak(color: Color) -> Prop {
    Prop::default()
        .with(taper(0.3, 0.18, 3.0), up(0.8), WOOD)
        .with(ball(1.5), up(3.2), color)
        .with(ball(1.0), Transform::from_xyz(1.1, 2.5, 0.3), color)
        .with(ball(0.9), Transform::from_xyz(-0.9, 2.6, -0.6), color)
}

pub fn boat(sail: Color) -> Prop {
    let hull = up(0.2).with_scale(Vec3::new(2.4, 1.0, 0.9));
    let sheet = |x| Extrusion::new(Triangle2d::new(Vec2::ZERO, Vec2::X * x, Vec2::Y * 4.2), 0.05);
    Prop::default()
        .with(taper(0.65, 1.0, 0.8), hull, WOOD)
        .with_block([0.12, 5.0, 0.12], [0.0, 2.8, 0.0], WOOD)
        .with(sheet(-2.3), up(1.0), CANVAS)
        .with(sheet(1.9), up(0.8), sail)
}

pub fn balloon(stripes: [Color; 2]) -> Prop {
    const GORES: usize = 12;
    // Radius and height of each ring of the envelope, from the mouth up.
    const RINGS: [(f32, f32); 7] =
        [(0.6, 1.4), (2.2, 3.4), (3.0, 5.0), (3.1, 6.2), (2.5, 7.6), (1.4, 8.4), (0.0, 8.7)];
    let mut balloon = Prop::default()
        .with_block([0.9, 0.7, 0.9], [0.0, 0.0, 0.0], WOOD)
        .with_block([0.06, 1.4, 0.06], [0.4, 0.9, 0.0], WOOD)
        .with_block([0.06, 1.4, 0.06], [-0.4, 0.9, 0.0], WOOD);
    for gore in 0..GORES {
        let point = |(radius, y): (f32, f32), side: usize| {
            Quat::from_rotation_y((gore + side) as f32 * TAU / GORES as f32)
                * Vec3::new(radius, y, 0.0)
        };
        for (&low, &high) in RINGS.iter().zip(&RINGS[1..]) {
            let color = stripes[gore % 2];
            balloon.triangle([point(low, 0), point(low, 1), point(high, 0)], color);
            balloon.triangle([point(low, 1), point(high, 1), point(high, 0)], color);
        }
    }
    balloon
}

pub fn cloud(random: &mut fastrand::Rng) -> Prop {
    (-2..=2).fold(Prop::default(), |cloud, puff| {
        let radius = 9.0 - 2.0 * (puff as f32).abs() + 3.0 * random.f32();
        let at = Transform::from_xyz(puff as f32 * 8.5, radius * 0.3, 6.0 * random.f32())
            .with_scale(Vec3::new(1.2, 0.6, 1.0));
        cloud.with(ball(radius), at, Color::WHITE)
    })
}
