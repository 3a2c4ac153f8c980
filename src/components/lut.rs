//! Colour grading through a 3D look-up table.

use bevy::prelude::*;

/// Grades every colour picture that the entity's network or effect makes.
#[derive(Component, Clone, Debug, Reflect)]
#[type_path = "bevy_infer"]
#[reflect(Component)]
pub struct ColorGrade(pub Handle<Lut>);

/// A 3D look-up table: loaded from a `.cube` file, or made of an image.
///
/// It maps colours in the output's [`ColorSpace`](crate::ColorSpace), with trilinear interpolation.
#[derive(Asset, TypePath, Clone, Debug, PartialEq)]
pub struct Lut {
    /// A 3D image with red along x, green along y and blue along z.
    #[dependency]
    pub image: Handle<Image>,
    /// The colours of the first texel and of the last. Colours beyond them are clamped.
    pub domain: [Vec3; 2],
}

impl Lut {
    /// A table that covers black to white.
    pub fn new(image: Handle<Image>) -> Self {
        Self { image, domain: [Vec3::ZERO, Vec3::ONE] }
    }
}
