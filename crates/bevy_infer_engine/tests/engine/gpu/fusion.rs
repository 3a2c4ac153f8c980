//! Each fusion gives the CPU's results in the expected number of dispatches.

use bevy_infer_engine::{
    Tensor, Value,
    graph::{Coordinate, PadMode, Reduction},
};

use super::support::{BASELINE, BEST, Case, FULL, HALF, labels, seeds};

fn reflected_conv(case: &mut Case, x: Value, outputs: usize, taps: usize, stride: usize) -> Value {
    let border = (taps / 2, taps / 2);
    let padded = case.b.pad(x, &[(0, 0), (0, 0), border, border], PadMode::Reflect).unwrap();
    case.conv(padded, outputs, taps, stride, 0)
}

fn layer(case: &mut Case, x: Value, outputs: usize, taps: usize, stride: usize) -> Value {
    let sums = reflected_conv(case, x, outputs, taps, stride);
    let normalized = case.instance_norm(sums);
    case.b.max(normalized, 0.0).unwrap()
}

/// The layers of Johnson et al.'s style network, with one residual block and few channels.
pub fn style_network(case: &mut Case, height: usize, width: usize) -> Value {
    let image = case.input(&[1, 3, height, width]);
    let wide = layer(case, image, 8, 5, 1);
    let small = layer(case, wide, 16, 3, 2);
    let inner = layer(case, small, 16, 3, 1);
    let inner = reflected_conv(case, inner, 16, 3, 1);
    let inner = case.instance_norm(inner);
    let sum = case.b.add(small, inner).unwrap();
    let large = case.b.repeat(sum, &[1, 1, 2, 2]).unwrap();
    let large = layer(case, large, 8, 3, 1);
    reflected_conv(case, large, 3, 5, 1)
}

#[test]
fn a_style_network_is_only_convolutions_and_statistics() {
    let mut case = Case::new(1);
    let y = style_network(&mut case, 37, 50);
    let expected = case.finish(&[y]);
    expected.check_everywhere();
    let program = expected.check(&BEST, &HALF);
    assert_eq!(program.dispatch_count(), 6 + 5, "{:#?}", labels(&program));
}

#[test]
fn upsampling_folds_into_a_convolution_under_any_padding() {
    use PadMode::{Edge, Fill, Reflect, Symmetric, Wrap};
    for seed in seeds(30) {
        let mut case = Case::new(seed);
        let rng = &mut case.rng;
        let shape = [1, 5, rng.usize(3..9), rng.usize(3..9)];
        let factors = [1, 1, rng.usize(1..4), rng.usize(2..4)];
        let border =
            [(0, 0), (0, 0), (rng.usize(..3), rng.usize(..3)), (rng.usize(..2), rng.usize(..2))];
        let zeros = rng.choice([0, 0, 1]).unwrap();
        let x = case.input(&shape);
        let large = case.b.repeat(x, &factors).unwrap();
        let padded = match [Edge, Reflect, Symmetric, Fill, Wrap].get(seed as usize % 6) {
            Some(&mode) => case.b.pad(large, &border, mode).unwrap(),
            None => large,
        };
        let y = case.conv(padded, 6, 3, 1, zeros);
        assert_eq!(case.finish(&[y]).check(&BASELINE, &FULL).dispatch_count(), 1);
    }
}

#[test]
fn upsampling_too_wide_to_fold_leaves_a_tiled_convolution() {
    // As where a segmentation network spreads pooled features over its image.
    for (channels, factor) in [(64, 16), (64, 40), (2, 33)] {
        let mut case = Case::new(0);
        let x = case.input(&[1, channels, 1, 1]);
        let large = case.b.repeat(x, &[1, 1, factor, factor]).unwrap();
        let y = case.conv(large, 32, 3, 1, 1);
        let program = case.finish(&[y]).check(&BASELINE, &FULL);
        assert!(matches!(labels(&program)[..], [only] if only.contains("| registers")));
    }
}

#[test]
fn pooling_concatenation_and_pixel_shuffle_are_hooks() {
    let mut case = Case::new(2);
    let x = case.input(&[1, 9, 22, 26]);
    let skip = case.conv(x, 8, 3, 1, 1);
    let skip = case.b.max(skip, 0.0).unwrap();
    let window =
        |axis: usize| Coordinate { start: 0, steps: vec![(axis, 2), (axis + 2, 1)], divisor: 1 };
    let coordinates = vec![Coordinate::along(0), Coordinate::along(1), window(2), window(3)];
    let windows = case.b.view(skip, &[1, 8, 11, 13, 2, 2], coordinates).unwrap();
    let pooled = case.b.reduce(Reduction::Max, windows, &[4, 5]).unwrap();
    let pooled = case.b.reshape(pooled, &[1, 8, 11, 13]).unwrap();
    let low = case.conv(pooled, 12, 3, 1, 1);
    let high = case.b.repeat(low, &[1, 1, 2, 2]).unwrap();
    let joined = case.b.concat(&[high, skip], 1).unwrap();
    let y = case.conv(joined, 12, 3, 1, 1);
    let y = case.b.reshape(y, &[1, 3, 2, 2, 22, 26]).unwrap();
    let y = case.b.transpose(y, &[0, 1, 4, 2, 5, 3]).unwrap();
    let y = case.b.reshape(y, &[1, 3, 44, 52]).unwrap();
    let y = case.b.slice(y, 3, 2, 47, 1).unwrap();

    let expected = case.finish(&[y]);
    expected.check_everywhere();
    let program = expected.check(&BEST, &HALF);
    assert_eq!(program.dispatch_count(), 3, "{:#?}", labels(&program));
}

#[test]
fn a_norm_spelled_in_basic_operators_needs_one_pass_of_statistics() {
    let mut case = Case::new(3);
    let x = case.input(&[2, 4, 20, 21]);
    let sums = case.conv(x, 8, 3, 1, 1);
    let b = &case.b;
    let centered = b.sub(sums, b.reduce(Reduction::Mean, sums, &[2, 3]).unwrap()).unwrap();
    let variance = b.reduce(Reduction::Mean, b.pow(centered, 2.0).unwrap(), &[2, 3]).unwrap();
    let normalized = b.div(centered, b.sqrt(b.add(variance, 1e-3).unwrap()).unwrap()).unwrap();
    let y = case.conv(normalized, 4, 1, 1, 0);
    let program = case.finish(&[y]).check(&BASELINE, &FULL);
    assert_eq!(program.dispatch_count(), 3, "{:#?}", labels(&program));
}

#[test]
fn a_large_skip_connection_convolves_its_upsampled_part_on_the_small_image() {
    let mut case = Case::new(4);
    let (low, skip) = (case.input(&[1, 4, 91, 92]), case.input(&[1, 3, 182, 184]));
    let high = case.b.repeat(low, &[1, 1, 2, 2]).unwrap();
    let joined = case.b.concat(&[skip, high], 1).unwrap();
    let y = case.conv(joined, 8, 3, 1, 1);
    assert_eq!(case.finish(&[y]).check(&BASELINE, &FULL).dispatch_count(), 2);
}

#[test]
fn a_softmax_reads_its_data_once_before_the_next_kernel() {
    for (shape, axis) in [([2, 5, 70], 2), ([2, 61, 9], 1), ([1, 3, 20_000], 2)] {
        let mut case = Case::new(0);
        // Far from zero, and with masked runs longer than a thread's share.
        let mut scores = case.noise(&shape, 8.0).to_vec::<f32>();
        for (i, score) in scores.iter_mut().enumerate() {
            *score = if i / 40 % 3 == 0 { f32::NEG_INFINITY } else { *score - 300.0 };
        }
        let x = case.input_of(Tensor::new(shape, scores).unwrap());
        let values = case.constant(&[shape[2], 6], 1.0);
        let y = case.b.matmul(case.b.softmax(x, &[axis]).unwrap(), values).unwrap();
        let expected = case.finish(&[y]);
        expected.check_everywhere();
        let passes = if shape[axis] > 10_000 { 2 } else { 1 };
        let program = expected.check(&BEST, &FULL);
        assert_eq!(program.dispatch_count(), passes + 1, "{:#?}", labels(&program));
    }
}
