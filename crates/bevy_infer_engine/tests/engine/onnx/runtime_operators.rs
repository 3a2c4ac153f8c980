//! ONNX Runtime's own operators, each against the standard ones that it stands for.

use bevy_infer_engine::{DType, Tensor};

use super::support::{Net, assert_close, list, noise, tensor};
use crate::gpu::{BASELINE, FULL, configurations, labels};

/// A model with the outputs `fused` and `plain`, and inputs of noise.
fn pair(inputs: &[(&str, &[usize])]) -> Net {
    let add = |net: Net, (seed, &(name, shape)): (u64, &(&str, &[usize]))| {
        net.input(name, noise(shape, seed))
    };
    (0..).zip(inputs).fold(Net::new("fused plain"), add)
}

/// As [`pair`], with `u8` inputs. `s` and `z` are their scale and zero point, and `{name}_real`
/// what each stands for. `plain` is `real` quantised by `t` and `z`.
fn quantized(inputs: &[(&str, &[usize])]) -> Net {
    let mut net = Net::new("fused plain").weight("z", Tensor::scalar(120u8));
    for (seed, (name, shape)) in (0..).zip(inputs) {
        let bytes: Vec<f32> =
            noise(shape, seed).to_vec::<f32>().iter().map(|n| n * 127.0 + 128.0).collect();
        net = net.input(name, tensor(shape, &bytes).cast(DType::U8));
        net = net.node(&format!("{name}_real = DequantizeLinear {name} s z"));
    }
    let net = net.weight("s", Tensor::scalar(0.02f32)).weight("t", Tensor::scalar(0.037f32));
    net.node("plain = QuantizeLinear real t z")
}

#[test]
fn quantised_arithmetic() {
    for (fused, plain) in [
        ("QLinearAdd a s z b s z t z", "Add a_real b_real"),
        ("QLinearMul a s z b s z t z", "Mul a_real b_real"),
        ("QLinearSigmoid a s z t z", "Sigmoid a_real"),
        ("QLinearLeakyRelu a s z t z", "LeakyRelu a_real"),
        ("QLinearWhere flags a s z b s z t z", "Where flags a_real b_real"),
        ("QGemm a s z b s z _ t z", "Gemm a_real b_real"),
    ] {
        let net = quantized(&[("a", &[3, 3]), ("b", &[3, 3])])
            .weight("flags", list(&[true, false, true]));
        net.node(&format!("fused = com.microsoft.{fused}"))
            .node(&format!("real = {plain}"))
            .assert_agrees();
    }
}

#[test]
fn quantised_concat_and_softmax() {
    let net = quantized(&[("a", &[2, 3]), ("b", &[2, 1])]);
    let concat =
        net.clone().node("fused = com.microsoft.QLinearConcat t z a s z b s z").with("axis", 1);
    concat.node("real = Concat a_real b_real").with("axis", 1).assert_agrees();
    let softmax = net
        .node("fused = com.microsoft.QLinearSoftmax a s z t z")
        .with("opset", 13)
        .with("axis", 0);
    softmax.node("real = Softmax a_real").with("axis", 0).assert_agrees();
}

#[test]
fn quantised_operators_with_channels_last() {
    for (fused, plain) in [
        ("QLinearGlobalAveragePool x s z t z", "GlobalAveragePool first"),
        ("QLinearConv x s z w s z t z", "Conv first w_real"),
    ] {
        let net = quantized(&[("x", &[1, 4, 5, 3]), ("w", &[2, 3, 2, 2])]);
        let net = net.node(&format!("fused = com.microsoft.{fused}")).with("channels_last", 1);
        let net = net
            .node("first = Transpose x_real")
            .with("perm", [0, 3, 1, 2])
            .node(&format!("y = {plain}"));
        net.node("real = Transpose y").with("perm", [0, 2, 3, 1]).assert_agrees();
    }
}

#[test]
fn dynamically_quantised_products() {
    for fused in
        ["DynamicQuantizeMatMul a w scales _ bias", "MatMulIntegerToFloat q w s scales z _ bias"]
    {
        let net =
            pair(&[("a", &[3, 2]), ("bias", &[2])]).weight("w", tensor(&[2, 2], &[5i8, -7, 90, 1]));
        let net = net
            .weight("scales", list(&[0.1f32, 0.03]))
            .node(&format!("fused = com.microsoft.{fused}"));
        let net =
            net.node("q s z = DynamicQuantizeLinear a").node("a_real = DequantizeLinear q s z");
        net.node("w_real = DequantizeLinear w scales")
            .node("plain = Gemm a_real w_real bias")
            .assert_agrees();
    }
}

#[test]
fn an_lstm_with_quantised_weights() {
    let weights =
        tensor(&[1, 2, 8], &[3i8, -70, 21, 9, -5, 44, 0, 100, -31, 8, 8, -99, 12, 60, -2, 7]);
    let net = pair(&[("x", &[3, 1, 2])])
        .weight("w", weights)
        .weight("s", list(&[0.01f32]))
        .weight("z", list(&[2i8]));
    let net = net.node("fused = com.microsoft.DynamicQuantizeLSTM x w w _ _ _ _ _ s z s z");
    let net = net
        .node("real = DequantizeLinear w s z")
        .node("turned = Transpose real")
        .with("perm", [0, 2, 1]);
    net.node("plain = LSTM x turned turned").assert_agrees();
}

#[test]
fn products_with_fused_steps() {
    let conv = pair(&[("x", &[1, 2, 3]), ("w", &[2, 2, 1])])
        .node("fused = com.microsoft.FusedConv x w _ x");
    let conv = conv.with("activation", "Relu").node("y = Conv x w").node("sum = Add y x");
    conv.node("plain = Relu sum").assert_agrees();

    let matrices = pair(&[("a", &[3, 3]), ("b", &[3, 3])]);
    let gemm = matrices
        .clone()
        .node("fused = com.microsoft.FusedGemm a b")
        .with("activation", "LeakyRelu");
    let gemm = gemm.with("activation_alpha", 0.3).node("y = Gemm a b");
    gemm.node("plain = LeakyRelu y").with("alpha", 0.3).assert_agrees();

    let matmul =
        matrices.node("fused = com.microsoft.FusedMatMul a b").with("transA", 1).with("alpha", 0.5);
    matmul.node("plain = Gemm a b").with("transA", 1).with("alpha", 0.5).assert_agrees();
}

#[test]
fn layers_after_a_sum() {
    let net = pair(&[("a", &[1, 2, 4]), ("b", &[4]), ("gain", &[4])]).node("sum = Add a b");
    let both = |fused, plain| {
        net.clone()
            .node(&format!("fused = com.microsoft.{fused}"))
            .node(&format!("plain = {plain}"))
    };
    both("BiasGelu a b", "Gelu sum").assert_agrees();
    both("FastGelu a b", "Gelu sum").with("approximate", "tanh").assert_agrees();
    both("QuickGelu sum", "Swish sum").with("alpha", 1.702).assert_agrees();
    both("SkipLayerNormalization a b gain b", "LayerNormalization sum gain b")
        .with("epsilon", 1e-12)
        .assert_agrees();
    both("SkipSimplifiedLayerNormalization a b gain", "RMSNormalization sum gain")
        .with("epsilon", 1e-12)
        .assert_agrees();
}

#[test]
fn an_embedding_with_its_norm() {
    let net = pair(&[("words", &[5, 4]), ("places", &[2, 4]), ("gain", &[4])])
        .input("ids", tensor(&[1, 2], &[4, 1]));
    let net =
        net.node("fused = com.microsoft.EmbedLayerNormalization ids _ words places _ gain gain");
    let net = net.node("looked_up = Gather words ids").node("sum = Add looked_up places");
    net.node("plain = LayerNormalization sum gain gain").with("epsilon", 1e-12).assert_agrees();
}

#[test]
fn masked_attention() {
    for fused in ["Attention x w _ lens", "MultiHeadAttention q k v _ lens"] {
        let net = pair(&[("x", &[2, 3, 4]), ("w", &[4, 12])]).input("lens", list(&[2, 3]));
        let net = net.node("all = MatMul x w").node("q k v = Split all").with("axis", 2);
        let net = net
            .node(&format!("fused = com.microsoft.{fused}"))
            .with("num_heads", 2)
            .with("unidirectional", 1);
        let net = net.node("plain = Attention q k v _ _ _ lens").with("is_causal", 1);
        net.with("q_num_heads", 2).with("kv_num_heads", 2).assert_agrees();
    }
}

#[test]
fn quantised_transformer_layers() {
    let net = quantized(&[("x", &[2, 3, 4]), ("w", &[4, 12])]).input("bias", noise(&[12], 5));
    let net = net.node("y = com.microsoft.QAttention x w bias s s _ z z").with("num_heads", 2);
    let net = net.node("real = com.microsoft.Attention x_real w_real bias").with("num_heads", 2);
    net.node("fused = QuantizeLinear y t z").assert_agrees();

    let net = quantized(&[("words", &[5, 4]), ("places", &[2, 4]), ("gain", &[4])])
        .input("ids", tensor(&[1, 2], &[4, 1]));
    let net = net.node("y = com.microsoft.QEmbedLayerNormalization ids _ words places _ gain gain _ s s _ s s z z _ z z");
    let net = net.node("real = com.microsoft.EmbedLayerNormalization ids _ words_real places_real _ gain_real gain_real");
    net.node("fused = QuantizeLinear y t z").assert_agrees();
}

#[test]
fn weights_of_four_bits() {
    // One column of three weights, 1, 2 and 15, in blocks of two.
    let net = Net::new("y").input("x", list(&[1f32, 10.0, 100.0]));
    let net = net.weight("w", tensor(&[1, 2, 1], &[0x21u8, 0x0f])).weight("s", list(&[1f32, 0.5]));
    for (zeros, sum) in
        [("_", -7.0 - 60.0 + 350.0), ("packed", 10.0 + 600.0), ("real", -1.0 + 750f32)]
    {
        let net = net.clone().weight("packed", list(&[0x31u8])).weight("real", list(&[2f32, 0.0]));
        let net = net.node(&format!("y = com.microsoft.MatMulNBits x w s {zeros}"));
        net.with("K", 3).with("N", 1).with("block_size", 2).assert_gives(&[list(&[sum])]);
    }
}

#[test]
fn long_sums_of_bytes_are_exact_and_use_the_tuned_kernel() {
    // Odd terms, whose sums are far beyond what `f32` holds exactly.
    let bytes = |shape: &[usize]| tensor(shape, &vec![255u8; shape.iter().product()]);
    for (operator, x, w, terms) in [
        ("MatMulInteger", &[2, 1001][..], &[1001, 5][..], 1001),
        ("ConvInteger", &[1, 67, 3, 4], &[5, 67, 3, 3], 603),
    ] {
        let net = Net::new("y").input("x", bytes(x)).weight("w", bytes(w));
        let net = net.node(&format!("y = {operator} x w"));
        assert_eq!(net.run().unwrap()[0].to_vec::<i32>(), [terms * 255 * 255; 10]);
        for (gpu, options) in &configurations()[..2] {
            let program = gpu.compile(&net.lower().unwrap(), options).unwrap();
            assert_eq!(
                program.run(&net.inputs).unwrap()[0].to_vec::<i32>(),
                [terms * 255 * 255; 10]
            );
            assert!(!labels(&program).concat().contains("reference"));
        }
    }
}

#[test]
fn quantised_tables_and_depthwise_weights_take_a_byte_each() {
    let depthwise =
        Net::new("y").input("x", noise(&[1, 402, 5, 5], 0)).node("y = Conv x w").with("group", 402);
    let embedding = Net::new("y").input("at", list(&[400i64, 0, 7])).node("y = Gather w at");
    for net in [depthwise, embedding] {
        let whole = noise(&[402, 1, 5, 5], 1)
            .to_vec::<f32>()
            .iter()
            .map(|w| (w * 127.0) as i8)
            .collect::<Vec<_>>();
        let net = net.weight("q", tensor(&[402, 1, 5, 5], &whole)).weight("z", Tensor::scalar(3i8));
        let quantised =
            net.clone().weight("s", Tensor::scalar(0.001f32)).node("w = DequantizeLinear q s z");
        let real: Vec<f32> = whole.iter().map(|&w| (f32::from(w) - 3.0) * 0.001).collect();
        let plain = net.weight("w", tensor(&[402, 1, 5, 5], &real));

        let [small, large] =
            [&quantised, &plain].map(|net| BASELINE.compile(&net.lower().unwrap(), &FULL).unwrap());
        assert_close(&small.run(&plain.inputs).unwrap()[0], &plain.run().unwrap()[0]);
        assert!(large.bytes() - small.bytes() > whole.len() as u64 * 28 / 10);
    }
}
