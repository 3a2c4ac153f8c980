//! The layers that ONNX Runtime's optimiser writes for transformers.

use super::{
    Operator, add_optional,
    attention::{join_heads, split_heads},
    constant::diagonals,
    index::look_up,
    many,
    matrix::{matmul, transposed},
    norm::{layer_norm, rms_norm},
    one,
};
use crate::{
    DType, Result, Value,
    error::ensure,
    onnx::{Call, sizes, unsupported},
};

pub(super) const NO_CACHE: &str = "without a cache of past keys and values.";
const EPSILON: f32 = 1e-12;

pub(super) const OPERATORS: &[Operator] = &[
    one("com.microsoft.Attention", attention).in_f32().note(NO_CACHE),
    one("com.microsoft.MultiHeadAttention", multi_head_attention).in_f32().note(NO_CACHE),
    one("SimplifiedLayerNormalization", |c| rms_norm(c, 1e-5)).in_f32(),
    many("com.microsoft.SkipLayerNormalization", skip_layer_norm),
    many("com.microsoft.SkipSimplifiedLayerNormalization", skip_rms_norm).in_f32(),
    many("com.microsoft.EmbedLayerNormalization", embed_layer_norm),
];

pub(super) fn attention(c: &Call) -> Result<Value> {
    let projected = add_optional(c, matmul(c, c.arg(0)?, c.arg(1)?)?, c.optional(2))?;
    let even = vec![c.extent(projected, 2)? / 3; 3];
    let widths = c.ints("qkv_hidden_sizes")?.map_or(Ok(even), sizes)?;
    ensure!(widths.len() == 3, "`qkv_hidden_sizes` needs three numbers");
    attend(c, &super::shape::cut(c, projected, 2, &widths)?, c.optional(3))
}

fn multi_head_attention(c: &Call) -> Result<Value> {
    let parts = [c.optional(0), c.optional(1), c.optional(2)];
    let mut parts: Vec<Value> = parts.into_iter().flatten().filter(|&x| c.rank(x) == 3).collect();
    if parts.len() < 3 {
        return unsupported(
            "packed or cached keys and values; give each as a tensor of three axes",
        );
    }
    if let Some(bias) = c.optional(3) {
        let widths: Vec<usize> = parts.iter().map(|&part| c.shape(part)[2]).collect();
        for (part, bias) in parts.iter_mut().zip(super::shape::cut(c, bias, 0, &widths)?) {
            *part = c.add(*part, bias)?;
        }
    }
    attend(c, &parts, c.optional(4))
}

/// Attention over `[query, key, value]`. `mask` holds the number of keys of each batch item, or a
/// flag for each key or each pair.
fn attend(c: &Call, parts: &[Value], mask: Option<Value>) -> Result<Value> {
    let headed = |index: usize| split_heads(c, parts[index], c.required("num_heads", Call::count)?);
    let (query, key) = (headed(0)?, headed(1)?);
    let ([batch, _, queries, head_size], keys) = (c.dims(query)?, c.extent(key, 2)?);
    let scale = c
        .float("scale")?
        .filter(|&scale| scale != 0.0)
        .unwrap_or((head_size as f64).sqrt().recip());
    let mut scores =
        add_optional(c, c.mul(c.matmul(query, transposed(c, key)?)?, scale)?, c.optional(5))?;
    let penalty = c.float_or("mask_filter_value", -10_000.0)?;
    if let Some(mask) = mask {
        let visible = match c.shape(mask)[..] {
            [len] if len == batch => {
                c.less(c.count_along(c.dtype(mask), keys, 3, 4)?, c.along(mask, 0, 4)?)?
            }
            [_, _] => c.less(0.0, c.reshape(mask, &[batch, 1, 1, keys])?)?,
            [_, _, _] => c.less(0.0, c.unsqueeze(mask, 1)?)?,
            _ => return unsupported(format!("a mask of {}; give a flag for each key", c.ty(mask))),
        };
        scores = c.select(visible, scores, c.add(scores, penalty)?)?;
    }
    if c.flag("unidirectional", false)? {
        scores = c.select(
            c.less_or_equal(diagonals(c, queries, keys)?, 0.0)?,
            scores,
            f64::NEG_INFINITY,
        )?;
    }
    join_heads(c, c.matmul(c.softmax(scores, &[3])?, headed(2)?)?)
}

fn skip_layer_norm(c: &Call) -> Result<Vec<Value>> {
    let sum = add_optional(c, c.add(c.arg(0)?, c.arg(1)?)?, c.optional(4))?;
    let mut results =
        layer_norm(&c.with_inputs([Some(sum), c.optional(2), c.optional(3)]), EPSILON)?;
    results.push(sum);
    Ok(results)
}

fn skip_rms_norm(c: &Call) -> Result<Vec<Value>> {
    if c.uses_output(1) || c.uses_output(2) {
        return unsupported("its statistics as outputs; export the model for inference");
    }
    let sum = add_optional(c, c.add(c.arg(0)?, c.arg(1)?)?, c.optional(3))?;
    Ok(vec![rms_norm(&c.with_inputs([Some(sum), c.optional(2)]), EPSILON)?, sum, sum, sum])
}

/// Gives the normalised embedding, the number of unmasked tokens, and the plain embedding.
pub(super) fn embed_layer_norm(c: &Call) -> Result<Vec<Value>> {
    let tokens = c.arg(0)?;
    let [batch, steps] = c.dims(tokens)?;
    let positions = c.optional(8).map_or_else(|| c.count_along(DType::I32, steps, 1, 2), Ok)?;
    let sum = c.add(look_up(c, c.arg(2)?, tokens, 0)?, look_up(c, c.arg(3)?, positions, 0)?)?;
    let sum = add_optional(
        c,
        sum,
        c.optional(1).map(|segments| look_up(c, c.arg(4)?, segments, 0)).transpose()?,
    )?;
    let y = layer_norm(&c.with_inputs([Some(sum), c.optional(5), c.optional(6)]), EPSILON)?[0];
    c.ignore("mask_index_type");
    let mask =
        c.broadcast(c.optional(7).unwrap_or_else(|| c.scalar(DType::I32, 0)), &[batch, steps])?;
    Ok(vec![y, c.flatten(c.sum(mask, &[1])?)?, sum])
}
