//! A small generator of islands, built in Rust with seeded weights. A trained `.onnx` with the same
//! input and outputs would take its place.

use bevy::math::Vec2;
use bevy_infer::{
    DType, Tensor,
    engine::{Builder, Model, Result, Signature, Value, graph::Unary},
};
use std::f32::consts::TAU;

pub const LATENT: usize = 8;
/// The sides of the two outputs.
pub const COLORS: usize = 512;
pub const HEIGHTS: usize = 128;
const WAVES: usize = 96;

/// From "latent" to "color", a picture, and "height", in which the sea is at 0 and peaks near 1.
pub fn model() -> Result<Model> {
    let port = |name, shape: &[usize]| {
        Signature::new(name, DType::F32, &shape.iter().copied().map(Some).collect::<Vec<_>>())
    };
    let outputs = vec![port("color", &[COLORS, COLORS, 3]), port("height", &[HEIGHTS, HEIGHTS])];
    Model::from_fn(vec![port("latent", &[1, LATENT])], outputs, |b, inputs| {
        let (height, moisture) = fields(b, inputs[0], COLORS)?;
        let color = b.reshape(paint(b, height, moisture)?, &[COLORS, COLORS, 3])?;
        Ok(vec![color, b.reshape(fields(b, inputs[0], HEIGHTS)?.0, &[HEIGHTS, HEIGHTS])?])
    })
}

/// Height and moisture at each point of a grid: two layers, of which the first makes waves whose
/// phases the latent vector sets.
fn fields(b: &Builder, latent: Value, side: usize) -> Result<(Value, Value)> {
    let mut random = fastrand::Rng::with_seed(2);
    let matrix = |rows, values: Vec<f32>| {
        Tensor::new([rows, values.len() / rows], values).map(|matrix| b.constant(matrix))
    };
    let frequency = |wave: usize| 2.5 * 40_f32.powf(wave as f32 / WAVES as f32);
    let directions = (0..WAVES)
        .flat_map(|wave| (Vec2::from_angle(TAU * random.f32()) * frequency(wave)).to_array());
    let directions = b.transpose(matrix(WAVES, directions.collect())?, &[1, 0])?;
    let phases = matrix(LATENT, (0..LATENT * WAVES).map(|_| 4.0 * random.f32() - 2.0).collect())?;
    let amplitudes =
        (0..WAVES).flat_map(|wave| [0.3 / frequency(wave), 0.5 * (random.f32() - 0.5)]);
    let amplitudes = matrix(WAVES, amplitudes.collect())?;

    let along = |axis| b.broadcast(b.count_along(DType::F32, side, axis, 2)?, &[side, side]);
    let grid = b.reshape(b.stack(&[along(1)?, along(0)?], 2)?, &[side * side, 2])?;
    let points = b.mul_add(grid, 2.0 / (side - 1) as f64, -1.0)?;
    let angles = b.add(b.matmul(points, directions)?, b.matmul(latent, phases)?)?;
    let sums = b.matmul(b.unary(Unary::Sin, angles)?, amplitudes)?;

    let inland = b.relu(b.sub(1.0, b.sum(b.mul(points, points)?, &[1])?)?)?;
    let relief = b.add(b.slice(sums, 1, 0, 1, 1)?, 0.65)?;
    Ok((b.mul_add(relief, inland, -0.22)?, b.slice(sums, 1, 1, 1, 1)?))
}

/// Lays each kind of ground over those below it.
fn paint(b: &Builder, height: Value, moisture: Value) -> Result<Value> {
    let color = |rgb: [f32; 3]| Tensor::new([1, 3], rgb.into()).map(|color| b.constant(color));
    let level = b.mul_add(moisture, 0.03, height)?;
    let mut ground = color([0.05, 0.25, 0.4])?;
    for (from, to, of, rgb) in [
        (-0.2, 0.0, height, [0.87, 0.8, 0.58]),
        (0.02, 0.05, height, [0.42, 0.62, 0.25]),
        (0.14, 0.2, level, [0.16, 0.4, 0.2]),
        (0.34, 0.42, level, [0.48, 0.43, 0.38]),
        (0.56, 0.6, level, [0.96, 0.97, 1.0]),
    ] {
        let share = b.clamp(b.div(b.sub(of, from)?, to - from)?, 0.0, 1.0)?;
        ground = b.mul_add(b.sub(color(rgb)?, ground)?, share, ground)?;
    }
    Ok(ground)
}
