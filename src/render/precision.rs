//! Choosing between half and full precision.

use crate::{
    PrecisionReason, Tensor,
    error::Result,
    picture::{Conventions, Picture},
};
use bevy::math::{UVec2, Vec2, Vec3};
use bevy_infer_engine::{
    Graph,
    gpu::{Gpu, probe_half},
};

/// The size of the probe frames, where the model leaves it free.
pub(crate) const PROBE_SIZE: UVec2 = UVec2::new(128, 96);
/// How far from full precision a value of half precision may be, as a share of black to white.
const TOLERANCE: f32 = 2.0 / 255.0;

/// A probe frame: the colour at a pixel, given the frame's size.
pub(crate) type Pattern = fn(Vec2, Vec2) -> Vec3;

/// Flat and smooth frames matter most: normalisation magnifies rounding where variance is low.
const PATTERNS: [Pattern; 3] = [
    |pixel, _| {
        let waves = |along: Vec2| (pixel.dot(along) + 3.0 * (pixel.y * along.x).sin()).sin();
        let coarse = [[0.05, 0.11], [0.09, -0.04], [0.13, 0.07]].map(|v| waves(v.into()).signum());
        0.5 + 0.25 * Vec3::from(coarse) + 0.2 * waves(Vec2::new(0.9, 0.6))
    },
    |_, _| Vec3::new(0.4, 0.6, 0.9),
    |pixel, size| Vec3::new(0.2, 0.45, 0.85).lerp(Vec3::new(0.8, 0.88, 0.95), pixel.y / size.y),
];

/// Runs `graph` in both precisions on the inputs that `frame` makes of each pattern. Blocks.
pub(crate) fn probe(
    gpu: &Gpu,
    graph: &Graph,
    frame: impl Fn(Pattern) -> Result<Vec<Tensor>>,
    outputs: &[Conventions],
) -> Result<PrecisionReason> {
    let frames = PATTERNS.into_iter().map(frame).collect::<Result<Vec<_>>>()?;
    let ranges = outputs.iter().map(|output| output.scale.truncate().abs().min_element());
    let tolerance = TOLERANCE * ranges.fold(f32::INFINITY, f32::min);
    let probe = probe_half(gpu, graph, &frames, tolerance)?;
    Ok(if probe.overflowed {
        PrecisionReason::Overflowed
    } else {
        PrecisionReason::Probed { matching: probe.within }
    })
}

/// The tensor of opaque 8-bit pictures of `pattern`. Joined pictures repeat its colours.
pub(crate) fn paint(
    picture: &Picture,
    conventions: &Conventions,
    pattern: Pattern,
) -> Result<Tensor> {
    let ty = picture.ty();
    let mut values = vec![0.0; ty.len()];
    for y in 0..picture.size.y {
        for x in 0..picture.size.x {
            let color = pattern(UVec2::new(x, y).as_vec2(), picture.size.as_vec2());
            let color = ((color * 255.0).round() / 255.0).extend(1.0);
            let pixel = color * conventions.scale + conventions.bias;
            for plane in 0..picture.depth * picture.items {
                let (channel, item) = (plane % picture.depth, plane / picture.depth);
                let index = picture.strides().dot([x, y, channel, item].into());
                values[index as usize] = pixel[channel as usize % conventions.channels.count()];
            }
        }
    }
    Ok(Tensor::new(ty.shape, values)?.cast(ty.dtype))
}
