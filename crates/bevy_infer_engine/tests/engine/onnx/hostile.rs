//! Valid models whose names, indices or structure are made to do harm.

use bevy_infer_engine::{DType, Tensor};

use super::support::{Net, assert_close, counting, list, noise, tensor};
use crate::gpu::{BASELINE, FULL, configurations};

#[test]
fn names_reach_neither_a_shader_nor_the_terminal() {
    let name = format!("marker*/}}\n\u{1b}[2J{{{{7*7}}}}{}", "x".repeat(100_000));
    let mut net = Net::new("y").input("x", noise(&[2, 2], 0)).weight("w", noise(&[2, 2], 1));
    net = net.node("y = MatMul x w");
    let graph = net.graph();
    let node = &mut graph.node[0];
    for (index, slots) in [
        [&mut graph.input[0].name, &mut node.input[0]],
        [&mut graph.output[0].name, &mut node.output[0]],
    ]
    .into_iter()
    .enumerate()
    {
        slots.into_iter().for_each(|slot| *slot = format!("{name}{index}"));
    }
    node.name = name.clone();

    let program = BASELINE.compile(&net.lower().unwrap(), &FULL).unwrap();
    assert_close(&program.run(&net.inputs).unwrap()[0], &net.run().unwrap()[0]);
    let (label, source) = (program.dispatch_label(0), program.dispatch_source(0));
    assert!(!source.contains("marker"));
    assert!(label.starts_with("marker") && label.len() < 500 && !label.contains(char::is_control));

    let declared = net.model().unwrap().inputs()[0].to_string();
    net.graph().node[0].input[1] = name;
    for text in [declared, net.model().unwrap_err().to_string()] {
        assert!(text.contains("marker") && !text.contains('\u{1b}'));
    }
}

/// A read or a write outside a tensor would show as NaN from the poison, or as a difference.
#[track_caller]
fn assert_same_on_the_gpu(net: &Net) {
    let (graph, expected) = (net.lower().unwrap(), net.run().unwrap());
    for (gpu, options) in [0, 1, 6].map(|index| configurations()[index].clone()) {
        let program = gpu.compile(&graph, &options).unwrap();
        program.poison();
        assert_close(&program.run(&net.inputs).unwrap()[0], &expected[0]);
    }
}

#[test]
fn indices_from_data_stay_within_their_tensor() {
    let wild = [i64::MIN, i64::MAX, 1 << 32, -(1 << 32) - 1, 1 << 31, -5, 4, 1_000_000];
    for (node, index_shape) in [
        ("y = Gather x at", &[8][..]),
        ("y = GatherElements x at", &[2, 4]),
        ("y = GatherND x at", &[4, 2]),
        ("y = ScatterElements x at two_rows", &[2, 4]),
        ("y = ScatterND x at one_row", &[4, 2]),
        ("y = ReverseSequence x at", &[4]),
    ] {
        for dtype in [DType::I64, DType::I32] {
            let at = tensor(index_shape, &wild[..index_shape.iter().product()]).cast(dtype);
            let net = Net::new("y").input("x", counting(&[4, 4])).input("at", at);
            let net = net.weight("two_rows", noise(&[2, 4], 0)).weight("one_row", noise(&[4], 1));
            assert_same_on_the_gpu(&net.node(node));
        }
    }
    let clamped = Net::new("y").input("x", list(&[1f32, 2.0, 3.0])).input("at", list(&wild[..4]));
    clamped.node("y = Gather x at").assert_gives(&[list(&[1f32, 3.0, 3.0, 1.0])]);
}

#[test]
fn positions_from_data_stay_within_their_image() {
    let wild = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 3e38, -3e38, 4.3e9, -2.2e9, 1e6];
    let grid = tensor(
        &[1, 8, 8, 2],
        &wild.iter().flat_map(|&x| wild.map(|y| [x, y])).flatten().collect::<Vec<_>>(),
    );
    // The second image is all that a stray read could find nearby.
    let images = tensor(&[2, 1, 3, 3], &[[1f32; 9], [1000.0; 9]].concat());
    let grids = tensor(&[2, 8, 8, 2], &grid.to_vec::<f32>().repeat(2));
    for padding in ["zeros", "border", "reflection"] {
        for mode in ["nearest", "linear"] {
            let net = Net::new("y").input("x", images.clone()).input("grid", grids.clone());
            let net =
                net.node("y = GridSample x grid").with("mode", mode).with("padding_mode", padding);
            let program = BASELINE.compile(&net.lower().unwrap(), &FULL).unwrap();
            for results in [program.run(&net.inputs).unwrap(), net.run().unwrap()] {
                let first_image = &results[0].to_vec::<f32>()[..64];
                let is_own = |y: &f32| (0.0..1.01).contains(y) || y.is_nan() && mode == "linear";
                assert!(first_image.iter().all(is_own), "{mode}, {padding}: {first_image:?}");
            }
        }
    }
}

#[test]
fn a_long_chain_of_moves_does_not_overflow_the_stack() {
    let start = Net::new("v5001").input("v0", counting(&[2, 3]));
    let net = (0..5001).fold(start, |net, i| net.node(&format!("v{} = Transpose v{i}", i + 1)));
    assert_same_on_the_gpu(&net);
}

#[test]
fn moves_that_double_do_not_double_the_shader() {
    let mut net = Net::new("v40").input("v0", counting(&[5]));
    net = net.weight("from", list(&[1i64])).weight("to", list(&[6i64]));
    for i in 0..40 {
        net = net.node(&format!("twice{i} = Concat v{i} v{i}")).with("axis", 0);
        net = net.node(&format!("v{} = Slice twice{i} from to", i + 1));
    }
    let program = BASELINE.compile(&net.lower().unwrap(), &FULL).unwrap();
    assert_eq!(program.run(&net.inputs).unwrap(), [Tensor::clone(&net.inputs[0])]);
}
