//! Below the limits, loading a model takes memory in proportion to its size.

use bevy_infer_engine::Model;

use super::support::{Net, noise};
use crate::{
    allocator::bytes_allocated,
    gpu::{BASELINE, FULL},
};

/// All that reading, lowering and planning `net` allocates.
fn cost_of_loading(net: &Net) -> usize {
    let (bytes, gpu) = (net.bytes(), &*BASELINE);
    bytes_allocated(|| {
        let graph = Model::from_bytes(bytes).unwrap().lower(&net.arguments(), None).unwrap();
        gpu.compile(&graph, &FULL).unwrap();
    })
}

#[track_caller]
fn assert_linear(of_size: impl Fn(usize) -> Net, size: usize) {
    // The first load also compiles the shaders.
    let [_, small, large] = [size, size, 10 * size].map(|size| cost_of_loading(&of_size(size)));
    assert!(large < 12 * small, "ten times the model takes {large} bytes, against {small}");
}

#[test]
fn in_the_number_of_nodes() {
    for step in ["Tanh x", "Transpose x", "Add x v0", "Softmax x"] {
        let chain = |count: usize| {
            let start = Net::new(&format!("v{count}")).input("v0", noise(&[4, 8], 0));
            let step = |i: usize| step.replace(" x", &format!(" v{i}"));
            (0..count).fold(start, |net, i| net.node(&format!("v{} = {}", i + 1, step(i))))
        };
        assert_linear(chain, 200);
    }
}

#[test]
fn in_the_size_of_the_weights() {
    let layers = |count: usize| {
        let start = Net::new(&format!("v{count}")).input("v0", noise(&[1, 256], 0));
        (0..count).fold(start, |net, i| {
            let net = net.weight(&format!("w{i}"), noise(&[256, 256], i as u64));
            net.node(&format!("v{} = MatMul v{i} w{i}", i + 1))
        })
    };
    assert_linear(layers, 3);
}
