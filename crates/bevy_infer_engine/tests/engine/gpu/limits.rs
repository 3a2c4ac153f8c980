//! Graphs that exceed a device's limits on bindings, buffers and workgroups.

use bevy_infer_engine::{
    Error, Tensor, cpu,
    gpu::{Gpu, Tier},
    graph::{Conv, ConvAxis, Interpolation, Reduction},
};

use super::{
    fusion::style_network,
    support::{BASELINE, Case, FULL, HALF, REFERENCE, open},
};

pub fn gpu_with_bindings_of(bytes: u64) -> Gpu {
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
fn a_tensor_of_many_bindings_is_resized() {
    for interpolation in [Interpolation::Nearest, Interpolation::Linear] {
        let mut case = Case::new(9);
        let x = case.input(&[1, 2, 150, 100]);
        let wide = case.conv(x, 16, 1, 1, 0);
        let resized = case.b.resize(wide, &[1, 16, 211, 117], interpolation).unwrap();
        let y = case.conv(resized, 1, 3, 1, 1);
        case.finish(&[y]).check(&gpu_with_bindings_of(1 << 17), &FULL);
    }
}

#[test]
fn a_4k_network_is_right_within_the_baseline_limits() {
    // Its hidden tensor takes three bindings.
    let mut case = Case::new(10);
    let x = case.input(&[1, 1, 2160, 3840]);
    let hidden = case.conv(x, 12, 1, 1, 0);
    let hidden = case.b.relu(hidden).unwrap();
    let y = case.conv(hidden, 1, 3, 4, 1);
    assert!(case.finish(&[y]).check(&BASELINE, &FULL).bytes() > 3 << 27);
}

#[test]
fn statistics_of_a_4k_image_are_right_when_the_mean_is_large() {
    let mut case = Case::new(8);
    let steps: Vec<f32> = (0..2160 * 3840).map(|_| f32::from(case.rng.u8(..8)) / 16.0).collect();
    let average = |f: &dyn Fn(f64) -> f64| {
        steps.iter().map(|&step| f(step.into())).sum::<f64>() / steps.len() as f64
    };
    let mean = average(&|step| step);
    let variance = average(&|step| (step - mean).powi(2));

    let pixels = steps.iter().map(|step| 10_000.0 + step).collect();
    let x = case.input_of(Tensor::new([1, 1, 2160, 3840], pixels).unwrap());
    // A convolution gathers the statistics of its result itself.
    let ones = case.b.constant(Tensor::new([4, 1, 1, 1], vec![1f32; 4]).unwrap());
    let copies =
        case.b.conv(x, ones, Conv { axes: vec![ConvAxis::default(); 2], groups: 1 }).unwrap();
    for source in [x, copies] {
        for kind in [Reduction::Mean, Reduction::Variance] {
            case.b.output("y", case.b.reduce(kind, source, &[2, 3]).unwrap());
        }
    }
    let (inputs, graph) = (case.inputs, case.b.finish());
    let on_gpu = BASELINE.compile(&graph, &FULL).unwrap().run(&inputs).unwrap();
    for results in [on_gpu, cpu::Program::new(&graph).unwrap().run(&inputs).unwrap()] {
        for pair in results.chunks(2) {
            let [found_mean, found_variance] = [0, 1].map(|i| pair[i].to_vec::<f64>()[0]);
            // Neighbouring `f32` are 0.001 apart there.
            assert!((found_mean - 10_000.0 - mean).abs() < 0.004, "{found_mean}");
            assert!(
                (found_variance / variance - 1.0).abs() < 1e-3,
                "{found_variance}, not {variance}"
            );
        }
    }
}
