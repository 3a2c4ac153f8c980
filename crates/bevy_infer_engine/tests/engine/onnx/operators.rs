//! Standard operators, and how operators are found, refused and replaced.

use bevy_infer_engine::{
    Argument, DType, Model, Result, Signature, Tensor, Value, cpu,
    graph::Op,
    onnx::{Call, operator_reference},
};

use super::support::{Net, assert_close, assert_refused, counting, list, noise, tensor};
use crate::gpu::{FULL, gpu_with_bindings_of};

fn unary(operator: &str, x: Tensor) -> Net {
    Net::new("y").input("x", x).node(&format!("y = {operator}"))
}

#[test]
fn the_reference_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operators.md");
    let page = std::fs::read_to_string(path).unwrap().replace("\r\n", "\n");
    let (prose, _) = page.split_once("There are ").unwrap();
    let current = format!("{prose}{}", operator_reference());
    if std::env::var_os("BEVY_INFER_UPDATE_DOCS").is_some() {
        return std::fs::write(path, current).unwrap();
    }
    assert!(page == current, "run this test with BEVY_INFER_UPDATE_DOCS=1");
}

#[test]
fn what_is_left_unread_is_refused() {
    let relu = |text| unary(text, counting(&[2]));
    assert_refused(relu("Relu x").with("slope", 1).run(), "y (Relu): the attribute `slope`");
    assert_refused(relu("Relu x x").run(), "y (Relu): input 1");
    assert_refused(relu("Gelu x").with("approximate", "sigmoid").run(), "use one of");
    assert_refused(
        Net::new("z").input("x", counting(&[2])).node("y z = Relu x").run(),
        "output `z`",
    );
}

#[test]
fn all_missing_operators_are_named_unless_no_output_needs_them() {
    let net = Net::new("a c").input("x", counting(&[2])).node("a = Relu x").node("b = Blur x");
    let net = net.node("c = acme.Sharpen b").node("unused = Smudge x");
    let model = net.model().unwrap();
    assert_refused(model.check_supported(), "the operators Blur, acme.Sharpen;");
    assert_eq!(model.lower(&net.arguments(), Some(&["a"])).unwrap().outputs().len(), 1);
}

#[test]
fn a_custom_operator_reads_its_attributes() {
    let net = unary("acme.Gain x", counting(&[3])).with("factor", 2.5);
    let model = net.model().unwrap().with_operator("acme.Gain", |call| {
        Ok(vec![call.mul(call.arg(0)?, call.float("factor")?.unwrap_or(1.0))?])
    });
    model.check_supported().unwrap();
    assert_close(&net.run_as(&model).unwrap()[0], &list(&[0.0f32, 2.5, 5.0]));
}

#[test]
fn models_chain_and_expose_inner_tensors() {
    let net =
        Net::new("y").input("x", counting(&[3])).node("twice = Add x x").node("y = Neg twice");
    let model = net.model().unwrap();
    assert_refused(model.lower(&net.arguments(), Some(&["thrice"])), "no tensor `thrice`");
    let chained = around(move |call, x| {
        let first = call.embed(&model, &[call.add(x[0], 1.0)?], None)?;
        call.embed(&model, &first, Some(&["twice"]))
    });
    assert_close(&net.run_as(&chained).unwrap()[0], &list(&[-4.0f32, -8.0, -12.0]));
    assert_refused(net.run_as(&around(|_, _| Ok(Vec::new()))), "0 values for 1 outputs");
}

fn around(build: impl Fn(&Call, &[Value]) -> Result<Vec<Value>> + Send + Sync + 'static) -> Model {
    let port = |name| vec![Signature::new(name, DType::F32, &[None])];
    Model::from_fn(port("x"), port("y"), build).unwrap()
}

#[test]
fn an_embedded_model_reads_data_and_draws_its_own_numbers() {
    let search = unary("NonZero x", counting(&[3]));
    let model = search.model().unwrap();
    let outputs = search.run_as(&around(move |call, x| call.embed(&model, x, None))).unwrap();
    assert_eq!(outputs, [tensor(&[1, 2], &[1i64, 2])]);

    let model = unary("RandomUniformLike x", counting(&[3])).model().unwrap();
    let difference = around(move |call, x| {
        Ok(vec![call.sub(call.embed(&model, x, None)?[0], call.embed(&model, x, None)?[0])?])
    });
    assert!(!search.run_as(&difference).unwrap()[0].to_vec::<f32>().contains(&0.0));
}

#[test]
fn only_inputs_that_decide_a_shape_are_read() {
    let net = unary("Reshape x shape", counting(&[6])).input("shape", list(&[3i64, -1]));
    let graph = net.lower().unwrap();
    assert_eq!(graph.ty(graph.outputs()[0].value).shape, [3, 2]);
    assert_eq!([0, 1].map(|input| graph.depends_on_data_of(input)), [false, true]);
    let types: Vec<_> = net.inputs.iter().map(|input| Argument::Type(input.ty().clone())).collect();
    assert_refused(net.model().unwrap().lower(&types, None), "the data of `shape`");
}

#[test]
fn a_resize_by_whole_factors_is_a_view() {
    for (extent, scale) in [(214, 2.0f32), (227, 3.0), (1081, 7.0)] {
        let net = unary("Resize x _ scales", counting(&[1, extent]))
            .weight("scales", list(&[1.0, scale]));
        let net =
            net.with("coordinate_transformation_mode", "asymmetric").with("nearest_mode", "floor");
        let graph = net.lower().unwrap();
        assert!(matches!(graph.node(graph.outputs()[0].value).op, Op::View(_)));
        let expected: Vec<f32> =
            (0..extent * scale as usize).map(|i| (i / scale as usize) as f32).collect();
        net.assert_gives(&[tensor(&[1, expected.len()], &expected)]);
    }
}

#[test]
fn an_inexact_scale_still_lands_on_whole_positions() {
    for (mapping, expected) in [("asymmetric", [0.0f32, 3.0, 6.0]), ("half_pixel", [1.0, 4.0, 7.0])]
    {
        let net =
            unary("Resize x _ scales", counting(&[9])).weight("scales", list(&[1.0f32 / 3.0]));
        let net = net.with("coordinate_transformation_mode", mapping).with("nearest_mode", "floor");
        net.assert_gives(&[list(&expected)]);
    }
}

/// The example in `docs/architecture.md`.
#[test]
fn celu_scales_its_exponent() {
    let net = unary("Celu x", list(&[-2.0f32, 3.0])).with("alpha", 2.0);
    net.assert_gives(&[list(&[2.0 * ((-1.0f32).exp() - 1.0), 3.0])]);
}

#[test]
fn negative_padding_crops() {
    let pad = |mode| {
        unary("Pad x pads", counting(&[5])).weight("pads", list(&[-2i64, 2])).with("mode", mode)
    };
    pad("constant").assert_gives(&[list(&[2.0f32, 3.0, 4.0, 0.0, 0.0])]);
    pad("wrap").assert_gives(&[list(&[2.0f32, 3.0, 4.0, 2.0, 3.0])]);
}

#[test]
fn old_softmax_joins_the_axes_from_its_own() {
    let softmax =
        |opset| unary("Softmax x", tensor(&[1, 2, 2], &[0.0f32; 4])).with("axis", 1).opset(opset);
    softmax(11).assert_gives(&[tensor(&[1, 2, 2], &[0.25f32; 4])]);
    softmax(13).assert_gives(&[tensor(&[1, 2, 2], &[0.5f32; 4])]);
}

#[test]
fn indices_from_data_are_clamped_and_constant_ones_checked() {
    let (gather, indices) =
        (unary("Gather x i", counting(&[3])), list(&[-1, 3, -9, i64::MAX, i64::MIN]));
    gather.clone().input("i", indices.clone()).assert_gives(&[list(&[2.0f32, 2.0, 0.0, 2.0, 0.0])]);
    assert_refused(gather.weight("i", indices).run(), "index 3 is outside an axis of 3");
    let far = tensor(&[1, 2], &[1i64 << 32, -1]);
    unary("GatherND x i", counting(&[2, 2])).input("i", far).assert_gives(&[list(&[3.0f32])]);
}

#[test]
fn scattered_indices_may_cover_only_a_corner() {
    let net = unary("ScatterElements x i new", counting(&[2, 3]))
        .with("axis", 1)
        .with("reduction", "add");
    let net = net
        .input("i", tensor(&[1, 2], &[-1i64, 2]))
        .input("new", tensor(&[1, 2], &[10.0f32, 20.0]));
    net.assert_gives(&[tensor(&[2, 3], &[0.0f32, 1.0, 32.0, 3.0, 4.0, 5.0])]);
}

#[test]
fn einsum_takes_diagonals_and_chains_three_operands() {
    let net = unary("Einsum x v v", counting(&[2, 2, 2])).input("v", list(&[1.0f32, 2.0]));
    // Σ x[i, i, j] × v[i] × v[k] over i and j, for each k.
    net.with("equation", "iij,i,k->k").assert_gives(&[list(&[27.0f32, 54.0])]);
}

#[test]
fn a_determinant_survives_a_zero_pivot() {
    let matrices = [
        0.0f32, 2.0, 0.0, 3.0, 0.0, 0.0, 0.0, 0.0, 4.0, 0.0, 1.0, 2.0, 0.0, 3.0, 4.0, 0.0, 5.0, 6.0,
    ];
    unary("Det x", tensor(&[2, 3, 3], &matrices)).assert_gives(&[list(&[-24.0f32, 0.0])]);
}

#[test]
fn a_short_sequence_stops_early_in_both_directions() {
    // With a ReLU and weights of 1, the state is a running sum.
    let relus = bevy_infer_engine::onnx::proto::AttributeProto {
        strings: vec!["Relu".into(); 2],
        ..Default::default()
    };
    let net = Net::new("y last")
        .input("x", tensor(&[3, 1, 1], &[1.0f32, 2.0, 4.0]))
        .input("lens", list(&[2]));
    let net = net.weight("w", tensor(&[2, 1, 1], &[1.0f32; 2])).node("y last = RNN x w w _ lens");
    net.with("direction", "bidirectional").with("activations", relus).assert_gives(&[
        tensor(&[3, 2, 1, 1], &[1.0f32, 3.0, 3.0, 2.0, 0.0, 0.0]),
        tensor(&[2, 1, 1], &[3.0f32, 3.0]),
    ]);
}

#[test]
fn roi_and_global_pools() {
    let image = counting(&[1, 1, 4, 4]);
    let boxes = tensor(&[1, 5], &[0.0f32, 0.0, 1.0, 2.0, 3.0]);
    let net = unary("MaxRoiPool x boxes", image).input("boxes", boxes).with("pooled_shape", [2, 2]);
    net.assert_gives(&[tensor(&[1, 1, 2, 2], &[9.0f32, 10.0, 13.0, 14.0])]);
    unary("GlobalLpPool x", tensor(&[1, 1, 2], &[3.0f32, -4.0]))
        .assert_gives(&[tensor(&[1, 1, 1], &[5.0f32])]);
}

#[test]
fn half_floats_are_normalised_without_overflow() {
    let x = tensor(&[1, 2], &[60_000.0f32, -60_000.0]).cast(DType::F16);
    let net =
        unary("LayerNormalization x ones", x).weight("ones", list(&[1.0f32; 2]).cast(DType::F16));
    net.assert_gives(&[tensor(&[1, 2], &[1.0f32, -1.0]).cast(DType::F16)]);
}

fn mean_and_deviation(tensor: &Tensor) -> (f64, f64) {
    let numbers = tensor.to_vec::<f64>();
    let mean =
        |f: &dyn Fn(f64) -> f64| numbers.iter().map(|&n| f(n)).sum::<f64>() / numbers.len() as f64;
    let centre = mean(&|n| n);
    (centre, mean(&|n| (n - centre).powi(2)).sqrt())
}

#[test]
fn random_operators_follow_their_distributions_and_the_seed() {
    let net = Net::new("normal uniform product coin").input("x", list(&[0.3f32; 20_000]));
    let net = net.node("normal = RandomNormalLike x").with("mean", 2.0).with("scale", 3.0);
    let net =
        net.node("uniform = RandomUniformLike x").with("low", -1.0).node("coin = Bernoulli x");
    let net =
        net.node("a = RandomNormalLike x").node("b = RandomNormalLike x").node("product = Mul a b");
    let draw = |seed| cpu::evaluate(&net.lower().unwrap(), &net.inputs, seed).unwrap();
    let expected = [(2.0, 3.0), (0.0, 3f64.sqrt().recip()), (0.0, 1.0), (0.3, 0.21f64.sqrt())];
    for (output, (mean, deviation)) in draw(1).iter().zip(expected) {
        let found = mean_and_deviation(output);
        assert!(
            (found.0 - mean).abs().max((found.1 - deviation).abs()) < 0.03 * deviation,
            "{found:?}"
        );
    }
    assert!(draw(1) == draw(1) && draw(1)[0] != draw(2)[0] && draw(1)[0] != draw(1 + (1 << 32))[0]);
}

#[test]
fn every_element_varies_from_seed_to_seed() {
    let net = unary("RandomUniformLike x", counting(&[4]));
    let graph = net.lower().unwrap();
    for high_word in [0u64, 1 << 32] {
        let draw = |seed: u64| {
            cpu::evaluate(&graph, &net.inputs, high_word + seed).unwrap()[0].to_vec::<f32>()
        };
        let draws: Vec<_> = (0..2000).map(draw).collect();
        for element in 0..4 {
            let (mean, deviation) =
                mean_and_deviation(&list(&draws.iter().map(|d| d[element]).collect::<Vec<_>>()));
            assert!(
                (mean - 0.5).abs() < 0.03 && (deviation - 0.289).abs() < 0.02,
                "{mean} {deviation}"
            );
        }
    }
}

#[test]
fn a_multinomial_never_draws_a_masked_class() {
    let logits = tensor(&[1, 5], &[0.0f32, 1.0, 0.0, 3.0, 0.0].map(f32::ln));
    let draws =
        unary("Multinomial x", logits).with("sample_size", 8000).run().unwrap()[0].to_vec::<i32>();
    let counts = [0, 1, 2, 3, 4].map(|class| draws.iter().filter(|&&draw| draw == class).count());
    assert!(matches!(counts, [0, 1880..2120, 0, 5880..6120, 0]), "{counts:?}");
}

#[test]
fn quantised_weights_stay_whole_where_their_scale_can_follow_the_product() {
    let bytes = |shape: &[usize]| tensor(shape, &[3i8, -70, 21, 9]);
    for (operator, shape, axis, stays_whole) in [
        ("Conv", &[2, 2, 1][..], 0, true),
        ("Conv", &[2, 2, 1], 1, false),
        ("ConvTranspose", &[2, 2, 1], 1, true),
        ("ConvTranspose", &[2, 2, 1], 0, false),
        ("MatMul", &[2, 2], 1, true),
        ("MatMul", &[2, 2], 0, false),
        ("Gemm", &[2, 2], 0, true),
    ] {
        let net = unary(&format!("{operator} x w"), noise(shape, 0));
        let net = if operator == "Gemm" { net.with("transB", 1) } else { net };
        let net = net.node("w = DequantizeLinear q scale zero").with("axis", axis);
        let net = net.weight("scale", list(&[0.013f32, 0.07])).weight("zero", list(&[1i8, -2]));
        let stored = net.clone().weight("q", bytes(shape));
        stored.assert_gives(&net.input("q", bytes(shape)).run().unwrap());

        let graph = stored.lower().unwrap();
        let product = graph
            .values()
            .map(|v| graph.node(v))
            .find(|n| matches!(n.op, Op::Conv(_) | Op::MatMul));
        let weights = graph.constant(product.unwrap().operands[1]).unwrap().to_vec::<f32>();
        assert_eq!(weights.iter().all(|w| w.fract() == 0.0), stays_whole, "{operator} {axis}");
    }
}

#[test]
fn aligned_corners_follow_pytorch_in_its_own_files() {
    let net = Net::new("y").input("x", counting(&[7])).weight("scale", list(&[0.5f32]));
    let net = net.node("y = Resize x _ scale").with("mode", "linear");
    let mut net = net.with("coordinate_transformation_mode", "align_corners");
    net.assert_gives(&[list(&[0f32, 2.4, 4.8])]);
    net.proto.producer_name = "pytorch".into();
    net.assert_gives(&[list(&[0f32, 3.0, 6.0])]);
}

#[test]
fn random_numbers_that_decide_a_shape_are_drawn_once() {
    let net = Net::new("kept").input("x", counting(&[200])).weight("half", Tensor::scalar(0.5f32));
    let net = net.node("draws = RandomUniformLike x").node("keep = Less draws half");
    let net = net.node("kept = Compress draws keep");
    let kept = |lowering_seed, run_seed| {
        let model = net.model().unwrap().with_lowering_seed(lowering_seed);
        let graph = model.lower(&net.arguments(), None).unwrap();
        cpu::evaluate(&graph, &net.inputs, run_seed).unwrap()[0].to_vec::<f32>()
    };
    assert!((70..130).contains(&kept(1, 5).len()) && kept(1, 5).iter().all(|&draw| draw < 0.5));
    assert_eq!(kept(1, 5), kept(1, 6));
    assert_ne!(kept(1, 5), kept(2, 5));
}

#[test]
fn pytorch_s_group_norm_runs_on_a_tensor_of_many_bindings() {
    let net =
        Net::new("y").input("x", noise(&[1, 2, 150, 100], 0)).weight("w", noise(&[16, 2, 1, 1], 1));
    let net = net
        .weight("groups", list(&[0i64, 4, -1]))
        .weight("gain", noise(&[4], 2))
        .weight("v", noise(&[1, 16, 1, 1], 3));
    let with_norm = |steps: &[&str]| {
        let net = net.clone().node("wide = Conv x w").node("grouped = Reshape wide groups");
        let net = steps.iter().fold(net, |net, step| net.node(step)).node("shape = Shape wide");
        net.node("back = Reshape normal shape").node("active = Relu back").node("y = Conv active v")
    };
    let exported = with_norm(&["normal = InstanceNormalization grouped gain gain"]);
    let plain =
        with_norm(&["a = Neg grouped", "b = Neg a", "normal = InstanceNormalization b gain gain"]);
    let program = gpu_with_bindings_of(1 << 17).compile(&exported.lower().unwrap(), &FULL).unwrap();
    assert_close(&program.run(&net.inputs).unwrap()[0], &plain.run().unwrap()[0]);
}
