//! Tiers, precisions, caching and readback, as a caller sees them.

use bevy_infer_engine::{
    DType, Error, Graph, Tensor,
    gpu::{Tier, probe_half},
};

use super::{
    fusion::style_network,
    support::{BASELINE, BEST, Case, EXTENDED, FULL, HALF, REFERENCE, f32_type, labels, open},
};

#[test]
fn each_tier_runs_its_own_kernels() {
    assert_eq!(BASELINE.tier(), Tier::Baseline);
    assert_eq!(EXTENDED.tier(), Tier::Extended);
    let mut case = Case::new(0);
    let x = case.input(&[1, 16, 9, 9]);
    let y = case.conv(x, 16, 3, 1, 1);
    let expected = case.finish(&[y]);
    let best = if BEST.tier() == Tier::Matrix { "| matrices" } else { "| registers" };
    for (gpu, options, kernel) in [
        (&BEST, HALF, best),
        (&BEST, FULL, "| registers"),
        (&EXTENDED, HALF, "| registers"),
        (&BASELINE, HALF, "| registers"),
        (&BEST, REFERENCE, "| reference"),
    ] {
        let program = expected.check(gpu, &options);
        assert!(labels(&program)[0].contains(kernel), "{:?}", labels(&program));
    }
}

/// Two convolutions, between which values are about `gain` times the input.
fn amplifier(gain: f64) -> (Graph, Vec<Tensor>) {
    let mut case = Case::new(1);
    let x = case.input(&[1, 4, 32, 32]);
    let inner = case.conv(x, 32, 3, 1, 1);
    let inner = case.b.mul(inner, gain).unwrap();
    let y = case.conv(inner, 4, 3, 1, 1);
    let y = case.b.div(y, gain).unwrap();
    let expected = case.finish(&[y]);
    (expected.graph, expected.inputs)
}

#[test]
fn an_overflow_in_half_precision_is_an_error_and_not_a_result() {
    let (graph, inputs) = amplifier(1e6);
    for gpu in [&*BASELINE, &BEST] {
        assert_eq!(gpu.compile(&graph, &HALF).unwrap().run(&inputs), Err(Error::Overflow));
        assert!(gpu.compile(&graph, &FULL).unwrap().run(&inputs).is_ok());
    }
}

#[test]
fn the_probe_tells_sound_networks_from_those_that_overflow_or_underflow() {
    let probe = |gain| {
        let (graph, inputs) = amplifier(gain);
        probe_half(&BEST, &graph, &[inputs], 2.0 / 255.0).unwrap()
    };
    assert_eq!((probe(1.0).within, probe(1.0).overflowed), (1.0, false));
    assert!(probe(1e6).overflowed);
    assert!(probe(1e-7).within < 0.5);
}

#[test]
fn half_precision_takes_less_memory() {
    let (graph, _) = amplifier(1.0);
    let [half, full] =
        [HALF, FULL].map(|options| BASELINE.compile(&graph, &options).unwrap().bytes());
    assert!(full - half >= 32 * 32 * 32 * 2, "{half} against {full}");
}

#[test]
fn a_long_chain_reuses_two_buffers() {
    let mut case = Case::new(2);
    let x = case.input(&[1, 8, 64, 64]);
    let y = (0..12).fold(x, |x, _| case.conv(x, 8, 1, 1, 0));
    let tensor_bytes = 8 * 64 * 64 * 4;
    assert!(case.finish(&[y]).check(&BASELINE, &FULL).bytes() < 5 * tensor_bytes);
}

#[test]
fn a_resized_frame_needs_no_new_shader() {
    let gpu = open(Tier::Baseline, Default::default());
    let counts = [(720, 1280), (738, 1301), (700, 1366)].map(|(height, width)| {
        let mut case = Case::new(3);
        let y = style_network(&mut case, height, width);
        case.b.output("y", y);
        gpu.compile(&case.b.finish(), &HALF).unwrap();
        gpu.pipeline_count()
    });
    assert_eq!(counts, [counts[0]; 3]);
}

#[test]
fn a_run_may_be_recorded_in_parts_and_read_back_by_polling() {
    let (graph, inputs) = amplifier(1.0);
    let program = BASELINE.compile(&graph, &FULL).unwrap();
    let whole = program.run(&inputs).unwrap();
    program.poison();
    let mut readback = program.readback();
    for dispatch in 0..program.dispatch_count() {
        let mut encoder = BASELINE.device().create_command_encoder(&Default::default());
        program.record_range(&mut encoder, dispatch..dispatch + 1, None);
        if dispatch + 1 == program.dispatch_count() {
            assert!(readback.poll().is_none());
            readback.request(&mut encoder);
        }
        BASELINE.queue().submit([encoder.finish()]);
    }
    let parts = std::iter::repeat_with(|| {
        BASELINE.device().poll(wgpu::PollType::wait_indefinitely()).unwrap();
        readback.poll()
    });
    assert_eq!(parts.flatten().next(), Some(Ok(whole)));
    assert!(readback.is_idle());
}

#[test]
fn outputs_may_be_inputs_constants_empty_or_repeated() {
    let mut case = Case::new(4);
    let (x, empty) = (case.input(&[3]), case.input(&[0, 2]));
    let constant = case.b.scalar(DType::I8, -3);
    let y = case.b.neg(x).unwrap();
    case.finish(&[x, constant, empty, y, y]).check_everywhere();
}

#[test]
fn a_wrong_input_is_named() {
    let (graph, _) = amplifier(1.0);
    let error = BASELINE.compile(&graph, &FULL).unwrap().run(&[Tensor::scalar(1u8)]).unwrap_err();
    assert_eq!(
        error.to_string(),
        format!("bad input: `x0` takes {}, but got u8[]", f32_type(&[1, 4, 32, 32]))
    );
}
