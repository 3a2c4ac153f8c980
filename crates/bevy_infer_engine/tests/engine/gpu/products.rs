//! Convolutions and matrix products of awkward shapes, under many tilings.

use bevy_infer_engine::{
    Tensor,
    gpu::Options,
    graph::{Conv, ConvAxis},
};

use super::support::{Case, Expected, REFERENCE, configurations, seeds};

fn check_with_some_tiling(expected: &Expected, seed: u64) {
    let (gpu, options) =
        &configurations()[if seed.is_multiple_of(2) { 0 } else { seed as usize / 2 % 7 }];
    let tiling_rank = fastrand::Rng::with_seed(seed).usize(..200);
    expected.check(gpu, &Options { tiling_rank, ..options.clone() });
}

#[test]
fn convolutions_match_the_cpu() {
    seeds(80).for_each(|seed| check_with_some_tiling(&random_convolution(seed), seed));
}

pub fn random_convolution(seed: u64) -> Expected {
    let mut case = Case::new(seed);
    let rng = &mut case.rng;
    let groups = rng.choice([1, 1, 1, 1, 2, 3, 8]).unwrap();
    let [inputs, outputs] = [0; 2].map(|_| match groups {
        1 => rng.choice([1, 3, 4, 5, 16, 24, 37]).unwrap(),
        _ => rng.choice([1, 1, 2, 4, 8]).unwrap(),
    });
    let rank = rng.choice([1, 2, 2, 2, 2, 3]).unwrap();
    let (mut data, mut kernel) =
        (vec![rng.usize(1..3), groups * inputs], vec![groups * outputs, inputs]);
    let mut axes = Vec::new();
    for _ in 0..rank {
        let taps = rng.usize(1..if rank == 3 { 4 } else { 6 });
        let [stride, dilation, spread] = [0; 3].map(|_| rng.choice([1, 1, 1, 1, 2, 2, 3]).unwrap());
        let [pad_before, pad_after] = [0; 2].map(|_| rng.isize(-1..4));
        axes.push(ConvAxis { stride, dilation, spread, pad_before, pad_after });
        data.push(taps * dilation + 2 + rng.usize(..if rank == 3 { 3 } else { 24 }));
        kernel.push(taps);
    }
    let x = case.input(&data);
    let weights =
        if seed.is_multiple_of(9) { case.input(&kernel) } else { case.constant(&kernel, 0.3) };
    let y = case.b.conv(x, weights, Conv { axes, groups }).unwrap();
    case.finish(&[y])
}

#[test]
fn huge_strides_and_dilations_match_the_cpu() {
    let plain = ConvAxis::default();
    let far = |spread, dilation: usize| ConvAxis {
        spread,
        dilation,
        pad_after: dilation as isize,
        ..plain
    };
    let strided = [46_341, i32::MAX as usize].map(|stride| ConvAxis { stride, ..plain });
    for axis in [strided[0], strided[1], far(1, 1 << 30), far(2, 1 << 30)] {
        let mut case = Case::new(0);
        let (x, weights) = (case.input(&[1, 2, 3, 4]), case.constant(&[3, 2, 2, 2], 1.0));
        let y = case.b.conv(x, weights, Conv { axes: vec![axis; 2], groups: 1 }).unwrap();
        case.finish(&[y]).check_everywhere();
    }
}

#[test]
fn matrix_products_match_the_cpu() {
    seeds(40).for_each(|seed| check_with_some_tiling(&random_matrix_product(seed), seed));
}

pub fn random_matrix_product(seed: u64) -> Expected {
    let mut case = Case::new(seed);
    let rng = &mut case.rng;
    let [m, k, n] = [0; 3].map(|_| rng.choice([1, 2, 7, 16, 33, 130]).unwrap());
    let batch: Vec<usize> = (0..rng.usize(..3)).map(|_| rng.usize(1..4)).collect();
    let [left, right] = [[m, k], [k, n]].map(|matrix| {
        let own = batch.iter().map(|&extent| if rng.bool() { extent } else { 1 });
        own.chain(matrix).collect::<Vec<_>>()
    });
    let a = case.input(&left);
    let b = if case.rng.bool() { case.input(&right) } else { case.constant(&right, 1.0) };
    let y = case.b.matmul(a, b).unwrap();
    case.finish(&[y])
}

#[test]
fn statistics_gathered_by_a_convolution_match_the_cpu() {
    for seed in seeds(24) {
        let mut case = Case::new(seed);
        let rng = &mut case.rng;
        let [inputs, outputs] = [0; 2].map(|_| rng.choice([2, 3, 8, 21, 48]).unwrap());
        let shape = [rng.usize(1..3), inputs, rng.usize(12..40), rng.usize(12..40)];
        let stride = rng.usize(1..3);
        let x = case.input(&shape);
        let sums = case.conv(x, outputs, 3, stride, 1);
        let y = case.instance_norm(sums);
        check_with_some_tiling(&case.finish(&[y]), seed);
    }
}

#[test]
fn whole_weights_of_eight_bits_take_one_byte_each() {
    let mut case = Case::new(0);
    let weights = (0..256 * 256).map(|_| case.rng.i16(-100..=155).into()).collect::<Vec<f32>>();
    let x = case.input(&[3, 256]);
    let y = case.b.matmul(x, case.b.constant(Tensor::new([256, 256], weights).unwrap())).unwrap();
    let expected = case.finish(&[y]);
    for (gpu, options) in configurations().iter().filter(|(_, options)| *options != REFERENCE) {
        assert!(expected.check(gpu, options).bytes() < 256 * 256 * 3 / 2);
    }
}
