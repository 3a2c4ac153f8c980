//! Attention and its position embedding.

use super::{Operator, constant::diagonals, index::narrow_indices, many, matrix::transposed, one};
use crate::{
    DType, Result, Value,
    error::ensure,
    onnx::{Call, size},
};

pub(super) const OPERATORS: &[Operator] = &[
    many("Attention", attention).in_f32(),
    many("LinearAttention", linear_attention).note("unrolled over its steps."),
    one("RotaryEmbedding", rotary_embedding).in_f32(),
];

/// `[batch, steps, heads × size]` as `[batch, heads, steps, size]`.
pub(super) fn split_heads(c: &Call, x: Value, heads: usize) -> Result<Value> {
    let [batch, steps, width] = c.dims(x)?;
    ensure!(heads > 0 && width % heads == 0, "{} does not split into {heads} heads", c.ty(x));
    c.move_axis(c.reshape(x, &[batch, steps, heads, width / heads])?, 2, 1)
}

pub(super) fn join_heads(c: &Call, x: Value) -> Result<Value> {
    let [batch, heads, steps, size] = c.dims(x)?;
    c.reshape(c.move_axis(x, 1, 2)?, &[batch, steps, heads * size])
}

/// Input `index` with its heads on axis 1. If it has three axes, `attribute` counts them.
fn headed(c: &Call, index: usize, attribute: &str) -> Result<Value> {
    let (x, heads) = (c.arg(index)?, size(c.int(attribute)?.unwrap_or(0))?);
    if c.rank(x) == 4 { Ok(x) } else { split_heads(c, x, heads) }
}

/// Repeats each head of `x` for the query heads that share it.
fn share_heads(c: &Call, x: Value, query_heads: usize) -> Result<Value> {
    let heads = c.extent(x, 1)?;
    ensure!(
        heads > 0 && query_heads.is_multiple_of(heads),
        "{query_heads} heads cannot share {heads}"
    );
    c.repeat(x, &[1, query_heads / heads, 1, 1])
}

fn attention(c: &Call) -> Result<Vec<Value>> {
    let query = headed(c, 0, "q_num_heads")?;
    let [_, heads, queries, head_size] = c.dims(query)?;
    let with_past = |index, past| {
        let new = headed(c, index, "kv_num_heads")?;
        c.optional(past).map_or(Ok(new), |past| c.concat(&[past, new], 2))
    };
    let (key, value) = (with_past(1, 4)?, with_past(2, 5)?);
    let keys = c.extent(key, 2)?;

    let scale = c.float("scale")?.unwrap_or((head_size as f64).sqrt().recip());
    let products = c.mul(c.matmul(query, transposed(c, share_heads(c, key, heads)?)?)?, scale)?;
    let cap = c.float_or("softcap", 0.0)?;
    let capped = if cap > 0.0 { c.mul(c.tanh(c.div(products, cap)?)?, cap)? } else { products };
    let hide_unless = |visible, scores| c.select(visible, scores, f64::NEG_INFINITY);
    let mut scores = capped;
    if let Some(mask) = c.optional(3) {
        let mask = match c.dtype(mask) {
            DType::Bool => hide_unless(mask, c.scalar(c.dtype(scores), 0))?,
            _ => c.cast(mask, c.dtype(scores))?,
        };
        let mask = c.with_rank(mask, 4)?;
        let short = keys.saturating_sub(c.extent(mask, 3)?);
        scores = c.add(
            scores,
            c.pad_with(mask, &[(0, 0), (0, 0), (0, 0), (0, short)], f64::NEG_INFINITY)?,
        )?;
    }
    if c.flag("is_causal", false)? {
        let past = c.optional(4).map_or(Ok(0), |past| c.extent(past, 2))?;
        scores = hide_unless(c.less_or_equal(diagonals(c, queries, keys)?, past as f64)?, scores)?;
    }
    if let Some(lens) = c.optional(6) {
        let lens = c.along(narrow_indices(c, lens)?, 0, 4)?;
        scores = hide_unless(c.less(c.count_along(DType::I32, keys, 3, 4)?, lens)?, scores)?;
    }

    c.ignore("softmax_precision");
    let weights = c.softmax(scores, &[3])?;
    let y = c.matmul(weights, share_heads(c, value, heads)?)?;
    let stage = size(c.int("qk_matmul_output_mode")?.unwrap_or(0))?;
    ensure!(stage < 4, "`qk_matmul_output_mode` is {stage}");
    let y = if c.rank(c.arg(0)?) == 3 { join_heads(c, y)? } else { y };
    Ok(vec![y, key, value, [products, capped, scores, weights][stage]])
}

/// A recurrence on a state of `[batch, heads, key size, value size]`. The decay and the update
/// rate are given exactly when `update_rule` uses them.
fn linear_attention(c: &Call) -> Result<Vec<Value>> {
    let (query_heads, heads) =
        (c.required("q_num_heads", Call::count)?, c.required("kv_num_heads", Call::count)?);
    let read = |x, heads| split_heads(c, c.cast(x, DType::F32)?, heads);
    let (query, key, value) =
        (read(c.arg(0)?, query_heads)?, read(c.arg(1)?, heads)?, read(c.arg(2)?, heads)?);
    let decay = c.optional(4).map(|decay| c.exp(read(decay, heads)?)).transpose()?;
    let rate = c.optional(5).map(|rate| read(rate, c.extent(rate, 2)?)).transpose()?;
    let rules = [
        ("gated_delta", (true, true)),
        ("gated", (true, false)),
        ("delta", (false, true)),
        ("linear", (false, false)),
    ];
    ensure!(
        c.choice("update_rule", &rules)? == (decay.is_some(), rate.is_some()),
        "the inputs do not suit `update_rule`"
    );
    c.ignore("chunk_size");

    let ([batch, _, steps, key_size], dtype) = (c.dims(key)?, c.dtype(c.arg(0)?));
    let past = c.optional(3).unwrap_or_else(|| c.scalar(dtype, 0));
    let mut state =
        c.broadcast(c.cast(past, DType::F32)?, &[batch, heads, key_size, c.extent(value, 3)?])?;
    let mut outputs = Vec::new();
    for step in 0..steps {
        c.check_trips(steps)?;
        let row = |x| c.slice(x, 2, step, 1, 1);
        let mut update = row(value)?;
        if let Some(decay) = decay {
            state = c.mul(state, transposed(c, row(decay)?)?)?;
        }
        if let Some(rate) = rate {
            update = c.mul(row(rate)?, c.sub(update, c.matmul(row(key)?, state)?)?)?;
        }
        state = c.mul_add(transposed(c, row(key)?)?, update, state)?;
        outputs.push(c.matmul(row(query)?, share_heads(c, state, query_heads)?)?);
    }
    let scale =
        c.float("scale")?.filter(|&scale| scale != 0.0).unwrap_or((key_size as f64).sqrt().recip());
    let y = join_heads(c, c.mul(c.concat(&outputs, 2)?, scale)?)?;
    Ok(vec![c.cast(y, dtype)?, c.cast(state, c.dtype(past))?])
}

fn rotary_embedding(c: &Call) -> Result<Value> {
    let x = headed(c, 0, "num_heads")?;
    let [batch, heads, steps, head_size] = c.dims(x)?;
    let rotated = match size(c.int("rotary_embedding_dim")?.unwrap_or(0))? {
        0 => head_size,
        rotated => rotated,
    };
    ensure!(
        rotated <= head_size && rotated % 2 == 0,
        "cannot rotate {rotated} of {head_size} features"
    );
    let table = |index| {
        let rows =
            c.optional(3).map_or(c.arg(index), |positions| c.take(c.arg(index)?, positions, 0))?;
        c.unsqueeze(rows, 1)
    };
    let (cos, sin, half) = (table(1)?, table(2)?, rotated / 2);
    let (second, step, pair_axis) =
        if c.flag("interleaved", false)? { (1, 2, 4) } else { (half, 1, 3) };
    let (a, b) = (c.slice(x, 3, 0, half, step)?, c.slice(x, 3, second, half, step)?);
    let pair = [c.sub(c.mul(a, cos)?, c.mul(b, sin)?)?, c.mul_add(a, sin, c.mul(b, cos)?)?];
    let turned = c.reshape(c.stack(&pair, pair_axis)?, &[batch, heads, steps, rotated])?;
    let y = c.concat(&[turned, c.slice(x, 3, rotated, head_size - rotated, 1)?], 3)?;
    if c.rank(c.arg(0)?) == 3 { join_heads(c, y) } else { Ok(y) }
}
