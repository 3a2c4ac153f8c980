//! The ground: a lake in a bowl of fields, ringed by mountains.

use super::props::Prop;
use bevy::prelude::*;
use std::f32::consts::TAU;

pub const MILL_HILL: Vec2 = Vec2::new(21.0, -17.0);

/// A number in 0..1 that is the same for all of a unit square.
fn cell_noise(p: Vec2) -> f32 {
    let cell = p.floor().as_ivec2();
    let seed =
        (cell.x as u64).wrapping_mul(0x9e37_79b9) ^ (cell.y as u64).wrapping_mul(0x85eb_ca6b_c2b2);
    fastrand::Rng::with_seed(seed).f32()
}

pub fn smooth_noise(p: Vec2) -> f32 {
    let t = (p - p.floor()).map(|t| ramp(0.0, 1.0, t));
    let row = |p: Vec2| cell_noise(p).lerp(cell_noise(p + Vec2::X), t.x);
    row(p).lerp(row(p + Vec2::Y), t.y)
}

fn ramp(from: f32, to: f32, x: f32) -> f32 {
    SmoothStepCurve.sample_clamped((x - from) / (to - from))
}

/// The ground's height above the lake.
pub fn height(p: Vec2) -> f32 {
    let distance = p.length() + 9.0 * (smooth_noise(p / 13.0) - 0.5);
    let shore = 3.2 * ramp(12.0, 24.0, distance) - 2.0;
    let hills = 13.0 * ramp(22.0, 85.0, distance) * (0.3 + smooth_noise(p / 24.0));
    let ridges = smooth_noise(p / 42.0).powi(2) + 0.25 * smooth_noise(p / 14.0);
    let mountains = 62.0 * ramp(95.0, 170.0, distance) * ridges;
    let mill_hill = 4.0 * ramp(13.0, 2.0, p.distance(MILL_HILL));
    shore + hills + mountains + mill_hill
}

/// The crop that grows at `p`, if it is farmed.
pub fn field(p: Vec2) -> Option<Color> {
    const CROPS: [Color; 4] = [
        Color::srgb(0.95, 0.76, 0.2),
        Color::srgb(0.9, 0.6, 0.16),
        Color::srgb(0.6, 0.45, 0.78),
        Color::srgb(0.7, 0.78, 0.25),
    ];
    let plot = cell_noise(Rot2::radians(0.5) * p / 15.0);
    let crop = CROPS.get((plot * 7.0) as usize).copied();
    crop.filter(|_| (34.0..85.0).contains(&p.length()))
}

fn color(p: Vec3) -> Color {
    let ragged = p.y + 7.0 * (cell_noise(p.xz()) - 0.5);
    let base = if p.y < 0.45 {
        Color::srgb(0.93, 0.83, 0.58)
    } else if ragged > 44.0 {
        Color::srgb(0.96, 0.97, 1.0)
    } else if ragged > 22.0 {
        Color::srgb(0.45, 0.44, 0.55)
    } else {
        let meadow = Color::srgb(0.27, 0.55, 0.2)
            .mix(&Color::srgb(0.55, 0.72, 0.24), smooth_noise(p.xz() / 9.0));
        field(p.xz()).unwrap_or(meadow)
    };
    base.darker(0.03 * cell_noise(p.xz() * 3.0))
}

/// Rings of triangles that grow with their distance from the lake.
pub fn ground() -> Prop {
    const SPOKES: u32 = 110;
    let point = |ring: u32, spoke: u32| {
        let angle = (spoke as f32 + 0.5 * ring as f32) * TAU / SPOKES as f32;
        let p = Vec2::from_angle(angle) * 9.0 * 1.05_f32.powi(ring as i32);
        Vec3::new(p.x, height(p), p.y)
    };
    let mut ground = Prop::default();
    for ring in 0..66 {
        for spoke in 0..SPOKES {
            let [a, b] = [spoke, spoke + 1].map(|spoke| point(ring, spoke));
            let [c, d] = [spoke, spoke + 1].map(|spoke| point(ring + 1, spoke));
            for corners in [[a, b, c], [b, d, c]] {
                ground.triangle(corners, color(corners.iter().sum::<Vec3>() / 3.0));
            }
        }
    }
    ground
}

/// The lake's surface, with facets that catch the light.
pub fn lake() -> Prop {
    let point = |x: i32, z: i32| {
        let p = Vec2::new(x as f32 + 0.5 * z as f32, z as f32) * 1.6;
        Vec3::new(p.x, 0.16 * cell_noise(p), p.y)
    };
    let mut lake = Prop::default();
    for z in -17..17 {
        for x in -26..26 {
            let [a, b] = [point(x, z), point(x + 1, z)];
            let [c, d] = [point(x, z + 1), point(x + 1, z + 1)];
            let depth = ramp(0.0, -2.0, height(a.xz()));
            let color = Color::srgb(0.3, 0.76, 0.8).mix(&Color::srgb(0.08, 0.42, 0.72), depth);
            lake.triangle([a, c, b], color);
            lake.triangle([b, c, d], color);
        }
    }
    lake
}
