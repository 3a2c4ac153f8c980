//! Graphs that exceed a device's limits on bindings, buffers and workgroups.

use bevy_infer_engine::{
    Error, Tensor,
    gpu::{Gpu, Tier},
    graph::Reduction,
};

use super::{
    fusion::style_network,
    support::{BASELINE, Case, FULL, HALF, REFERENCE, open},
};

fn gpu_with_bindings_of(bytes: u64) -> Gpu {
    let limits = wgpu::Limits {
        max_storage_buffer_binding_size: bytes,
        max_buffer_size: 2 * bytes,
        max_compute_workgroups_per_dimension: 50,
        ..Default::default()
    };
    open(Tier::Baseline, limits)
}

#[test]
fn tensors_larger_than_a_binding_or_a_buffer_give_the_same_results() {
    // The widest tensor takes five bindings in full precision, and the input two.
    let gpu = gpu_with_bindings_of(1 << 17);
    let mut case = Case::new(4);
    let y = style_network(&mut case, 202, 100);
    let expected = case.finish(&[y]);
    for options in [FULL, HALF] {
        expected.check(&gpu, &options);
    }
    expected.check(&gpu.with_shader_checks(), &FULL);
}

#[test]
fn a_reduction_reads_a_tensor_of_many_bindings() {
    let mut case = Case::new(5);
    let x = case.input(&[1, 2, 150, 100]);
    let wide = case.conv(x, 16, 1, 1, 0);
    let largest = case.b.reduce(Reduction::Max, wide, &[2, 3]).unwrap();
    case.finish(&[largest]).check(&gpu_with_bindings_of(1 << 17), &FULL);
}

#[test]
fn an_input_larger_than_a_buffer_is_refused() {
    let mut case = Case::new(6);
    let x = case.input(&[70_000]);
    let y = case.b.neg(x).unwrap();
    let refusal = gpu_with_bindings_of(1 << 17).compile(&case.finish(&[y]).graph, &FULL).err();
    assert!(matches!(refusal, Some(Error::Limit(_))), "{refusal:?}");
}

#[test]
fn forty_inputs_join_and_add_within_eight_bindings() {
    let mut case = Case::new(7);
    let parts: Vec<_> = (0..40).map(|_| case.input(&[1, 3, 5, 6])).collect();
    let joined = case.b.concat(&parts, 1).unwrap();
    let sums = case.conv(joined, 3, 1, 1, 0);
    let total = parts.iter().fold(sums, |total, &part| case.b.add(total, part).unwrap());
    let expected = case.finish(&[joined, total]);
    for options in [FULL, HALF, REFERENCE] {
        expected.check(&BASELINE, &options);
    }
}

#[test]
fn a_variance_is_right_when_the_mean_is_large() {
    let mut case = Case::new(8);
    let elements = (0..2_000_000).map(|i| 10_000.0 + (i % 2) as f32).collect();
    let x = case.input_of(Tensor::new([1, 1, 1000, 2000], elements).unwrap());
    let variance = case.b.reduce(Reduction::Variance, x, &[2, 3]).unwrap();
    let expected = case.finish(&[variance]);
    assert_eq!(expected.outputs[0].to_vec::<f32>(), [0.25]);
    expected.check(&BASELINE, &FULL);
}
