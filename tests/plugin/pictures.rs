//! Test pictures, and comparisons of them.

use bevy_infer::{
    Tensor,
    engine::{Argument, Model, cpu},
};
use image::{Rgba, RgbaImage};

/// Opaque noise: no two rows, columns or channels are alike.
pub fn noise(width: u32, height: u32) -> RgbaImage {
    let mut random = fastrand::Rng::with_seed(7);
    RgbaImage::from_fn(width, height, |_, _| {
        Rgba([random.u8(..), random.u8(..), random.u8(..), 255])
    })
}

pub fn inverted(picture: &RgbaImage) -> RgbaImage {
    let mut picture = picture.clone();
    image::imageops::invert(&mut picture);
    picture
}

/// What the CPU evaluator makes of a picture, for a model with the default conventions.
pub fn on_cpu(model: &Model, picture: &RgbaImage) -> RgbaImage {
    let (width, height) = (picture.width() as usize, picture.height() as usize);
    let plane = |channel| picture.pixels().map(move |pixel| f32::from(pixel[channel]) / 255.0);
    let input = Tensor::new([1, 3, height, width], (0..3).flat_map(plane).collect()).unwrap();
    let graph = model.lower(&[Argument::Type(input.ty().clone())], None).unwrap();
    let output = cpu::evaluate(&graph, &[input], 0).unwrap().remove(0);
    let (&[1, 3, rows, columns], values) = (output.shape(), output.to_vec::<f32>()) else {
        panic!("{output:?} is no RGB picture");
    };
    RgbaImage::from_fn(picture.width(), picture.height(), |x, y| {
        let value = |channel| values[(channel * rows + y as usize) * columns + x as usize];
        let [red, green, blue] = [0, 1, 2].map(|channel| (value(channel) * 255.0).round() as u8);
        Rgba([red, green, blue, picture[(x, y)][3]])
    })
}

/// The largest difference between two bytes in the same place.
pub fn distance(a: &RgbaImage, b: &RgbaImage) -> u8 {
    assert_eq!(a.dimensions(), b.dimensions());
    a.iter().zip(b.iter()).map(|(a, b)| a.abs_diff(*b)).max().unwrap()
}

#[track_caller]
pub fn assert_within(tolerance: u8, actual: &RgbaImage, expected: &RgbaImage) {
    let distance = distance(actual, expected);
    assert!(distance <= tolerance, "the pictures are {distance}/255 apart");
}

#[track_caller]
pub fn assert_values(actual: &Tensor, expected: &[f32], tolerance: f32) {
    let actual = actual.to_vec::<f32>();
    assert_eq!(actual.len(), expected.len());
    let close = actual.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(close, "{actual:?} is not {expected:?}");
}
