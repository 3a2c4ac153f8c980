//! The builder's layers, where no ONNX operator tests them.

use bevy_infer_engine::graph::{Interpolation, Window};

use crate::cpu::{evaluate, list};

#[test]
fn resizing_takes_elements_as_cell_centres() {
    let resize = |len, how| evaluate([list(&[0.0f32, 4.0])], |b, [x]| b.resize(x, &[len], how));
    assert_eq!(resize(4, Interpolation::Linear), list(&[0.0f32, 1.0, 3.0, 4.0]));
    assert_eq!(resize(1, Interpolation::Linear), list(&[2.0f32]));
    assert_eq!(resize(5, Interpolation::Nearest), list(&[0.0f32, 0.0, 4.0, 4.0, 4.0]));
    assert_eq!(
        resize(4, Interpolation::Cubic(-0.5)),
        list(&[-0.28125f32, 0.8125, 3.1875, 4.28125])
    );
}

#[test]
fn padding_takes_no_part_in_pools() {
    let (data, window) =
        (list(&[-2.0f32, -4.0, -9.0]), [Window { padding: (1, 1), ..Window::new(2, 1) }]);
    assert_eq!(
        evaluate([data.clone()], |b, [x]| b.max_pool(x, &window)),
        list(&[-2.0f32, -2.0, -4.0, -9.0])
    );
    assert_eq!(
        evaluate([data], |b, [x]| b.average_pool(x, &window)),
        list(&[-2.0f32, -3.0, -6.5, -9.0])
    );
}

#[test]
fn exponentials_do_not_overflow() {
    let data = || [list(&[1000.0f32, -1000.0])];
    assert_eq!(evaluate(data(), |b, [x]| b.softmax(x, &[0])), list(&[1.0f32, 0.0]));
    assert_eq!(evaluate(data(), |b, [x]| b.log_softmax(x, &[0])), list(&[0.0f32, -2000.0]));
    assert_eq!(evaluate(data(), |b, [x]| b.softplus(x)), list(&[1000.0f32, 0.0]));
}
