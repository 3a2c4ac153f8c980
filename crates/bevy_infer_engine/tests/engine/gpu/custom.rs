//! Kernels that users write in WGSL.

use bevy_infer_engine::{Builder, DType, Graph, Tensor, TensorType, cpu, graph::PadMode};

use super::support::{BASELINE, Case, FULL, f32_type};

const DIFFERENCE: &str = "
fn compute(n: i32, c: i32, y: i32, x: i32) -> f32 {
    let mirrored = input0_size(1) - 1 - c;
    return (input0(n, mirrored, y, x + 1) - input0(n, c, y, x)) * input1() / f32(output_size(2));
}";

/// Two convolutions around [`DIFFERENCE`], or around the primitives that mean the same.
fn network(in_wgsl: bool, height: usize, gain: f64) -> (Case, bevy_infer_engine::Value) {
    let mut case = Case::new(1);
    let x = case.input(&[2, 3, height, 9]);
    let x = case.conv(x, 7, 3, 1, 1);
    let b = &case.b;
    let y = if in_wgsl {
        b.wgsl(DIFFERENCE, &[x, b.scalar(DType::F32, gain)], b.ty(x)).unwrap()
    } else {
        let padded = b.pad(b.flip(x, 1).unwrap(), &[(0, 0), (0, 0), (0, 0), (0, 1)], PadMode::Edge);
        let next = b.slice(padded.unwrap(), 3, 1, 9, 1).unwrap();
        b.mul(b.sub(next, x).unwrap(), gain / height as f64).unwrap()
    };
    let y = b.relu(y).unwrap();
    let y = case.conv(y, 4, 3, 1, 1);
    (case, y)
}

fn graph_in_wgsl(height: usize, gain: f64) -> Graph {
    let (case, y) = network(true, height, gain);
    case.b.output("y", y);
    case.b.finish()
}

#[test]
fn wgsl_sees_the_model_s_own_layout() {
    let (case, y) = network(false, 6, 5.0);
    let mut expected = case.finish(&[y]);
    expected.graph = graph_in_wgsl(6, 5.0);
    expected.check_everywhere();
}

#[test]
fn sizes_and_settings_make_no_new_shader() {
    let source = |height, gain| {
        let program = BASELINE.compile(&graph_in_wgsl(height, gain), &FULL).unwrap();
        let is_custom = |&index: &usize| program.dispatch_label(index).ends_with("custom");
        program.dispatch_source((0..program.dispatch_count()).find(is_custom).unwrap()).to_owned()
    };
    assert_eq!(source(6, 5.0), source(11, 0.3));
}

fn of_constant(source: &str, dtype: DType) -> Graph {
    let b = Builder::new();
    let bytes = b.constant(Tensor::new([3], vec![7u8, 8, 9]).unwrap());
    b.output("y", b.wgsl(source, &[bytes], TensorType::new(dtype, [2])).unwrap());
    b.finish()
}

#[test]
fn reads_far_outside_are_clamped() {
    let graph = of_constant(
        "fn compute(i: i32) -> u32 { return input0((2 * i - 1) * 2000000000); }",
        DType::U32,
    );
    let outputs = BASELINE.compile(&graph, &FULL).unwrap().run(&[]).unwrap();
    assert_eq!(outputs[0].to_vec::<u32>(), [7, 9]);
    assert!(cpu::evaluate(&graph, &[], 0).unwrap_err().to_string().contains("WGSL on the CPU"));
}

#[test]
fn bad_wgsl_is_an_error_that_shows_the_fault() {
    for (source, fault) in [
        ("fn compute(i: i32) -> f32 { return brightness; }", "brightness"),
        ("fn compute(i: i32, j: i32) -> f32 { return 0.0; }", "compute"),
        ("fn compute(i: i32) -> f32 { return {{ threads }}; }", "{{ threads }}"),
        ("", "compute"),
    ] {
        let error = BASELINE.compile(&of_constant(source, DType::F32), &FULL).err().unwrap();
        assert!(error.to_string().contains(fault), "{error}");
    }
    let b = Builder::new();
    assert!(b.wgsl("", &[b.scalar(DType::I64, 1)], f32_type(&[1])).is_err());
}
