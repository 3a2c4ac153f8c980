//! WGSL that turns coordinates into flat positions and back.

use super::{Body, Shader};
use crate::gpu::schedule::storage::Walk;

/// Quotients below this are found through f32, several times faster than by integer division.
const FLOAT_QUOTIENT_LIMIT: usize = 1 << 20;

impl Shader<'_, '_> {
    /// The row-major position of `coordinates` within `extents`.
    pub fn flatten(&mut self, coordinates: &[String], extents: &[usize]) -> String {
        let long = coordinates.iter().zip(extents).filter(|&(_, &extent)| extent > 1);
        let flat = long.fold(None, |outer, (coordinate, &extent)| match outer {
            None => Some(format!("({coordinate})")),
            Some(outer) => Some(format!("({outer} * {} + {coordinate})", self.size(extent))),
        });
        flat.unwrap_or_else(|| "0u".into())
    }

    /// The coordinates of a row-major position within `extents`.
    pub fn unflatten(&mut self, body: &mut Body, position: &str, extents: &[usize]) -> Vec<String> {
        let mut rest = body.bind(self, position);
        let mut stride: usize = extents.iter().product();
        let mut coordinates = Vec::new();
        for &extent in extents {
            stride /= extent;
            coordinates.push(match (extent, stride) {
                (1, _) => "0u".into(),
                (_, 1) => rest.clone(),
                _ => {
                    let size = self.size(stride);
                    let quotient = if extent < FLOAT_QUOTIENT_LIMIT {
                        // The reciprocal errs low, so the estimate is right or one short.
                        let reciprocal =
                            self.float(((1.0 - 0.5f64.powi(21)) / stride as f64) as f32);
                        let low = body.bind(self, &format!("u32(f32({rest}) * {reciprocal})"));
                        format!("{low} + u32({rest} - {low} * {size} >= {size})")
                    } else {
                        format!("{rest} / {size}")
                    };
                    let quotient = body.bind(self, &quotient);
                    rest = body.bind(self, &format!("{rest} - {quotient} * {size}"));
                    quotient
                }
            });
        }
        coordinates
    }

    /// The coordinates, on all axes, of a step of `walk`.
    pub fn locate(&mut self, body: &mut Body, step: &str, walk: &Walk) -> Vec<String> {
        let mut coordinates = vec!["0u".to_owned(); walk.shape.len()];
        for (&(axis, _), along) in walk.axes.iter().zip(self.unflatten(body, step, &walk.extents()))
        {
            coordinates[axis] =
                if walk.lane == Some(axis) { format!("({along} * 4u)") } else { along };
        }
        coordinates
    }

    /// The step of `walk` that holds `coordinates`.
    pub fn step_of(&mut self, coordinates: &[String], walk: &Walk) -> String {
        let along = |&(axis, _): &(usize, usize)| match walk.lane == Some(axis) {
            true => format!("({} >> 2u)", coordinates[axis]),
            false => coordinates[axis].clone(),
        };
        self.flatten(&walk.axes.iter().map(along).collect::<Vec<_>>(), &walk.extents())
    }
}
