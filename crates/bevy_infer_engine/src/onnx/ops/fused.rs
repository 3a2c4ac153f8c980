//! The operators that ONNX Runtime's optimiser writes in place of several standard ones.

use super::{
    Operator,
    activation::{Activation, swish},
    add_optional,
    conv::{channels_last, conv},
    matrix::{gemm, scaled_product},
    one,
    pool::max_pool,
};
use crate::{Result, Value, onnx::Call};

pub(super) const OPERATORS: &[Operator] = &[
    one("com.microsoft.FusedConv", fused_conv),
    one("com.microsoft.FusedGemm", fused_gemm),
    one("com.microsoft.FusedMatMul", fused_matmul),
    one("com.microsoft.Gelu", |c| c.gelu(c.arg(0)?)).in_f32(),
    one("com.microsoft.BiasGelu", |c| c.gelu(c.add(c.arg(0)?, c.arg(1)?)?)).in_f32(),
    one("com.microsoft.FastGelu", |c| c.gelu_tanh(add_optional(c, c.arg(0)?, c.optional(1))?))
        .in_f32(),
    one("com.microsoft.QuickGelu", |c| swish(c, 1.702)).in_f32(),
    one("com.microsoft.NhwcMaxPool", |c| channels_last(c, true, |c| Ok(max_pool(c)?[0]))),
];

fn fused_conv(c: &Call) -> Result<Value> {
    let y = add_optional(c, conv(c)?, c.optional(3))?;
    let Some(name) = c.text("activation")? else { return Ok(y) };
    let parameters = c.floats("activation_params")?.unwrap_or(&[]);
    let parameter = |i: usize| Ok(parameters.get(i).map(|&number| number.into()));
    Activation::named(name, || parameter(0), || parameter(1))?.apply(c, y)
}

fn fused_gemm(c: &Call) -> Result<Value> {
    let name = c.required("activation", Call::text)?;
    Activation::named(
        name,
        || c.float("activation_alpha"),
        || Ok(c.float("activation_beta")?.or(c.float("activation_gamma")?)),
    )?
    .apply(c, gemm(c)?)
}

/// `transBatch` moves an operand's first axis behind its batch axes.
fn fused_matmul(c: &Call) -> Result<Value> {
    let operand = |index, flag| {
        let x = c.arg(index)?;
        if c.flag(flag, false)? { c.move_axis(x, 0, c.rank(x).saturating_sub(2)) } else { Ok(x) }
    };
    scaled_product(
        &c.with_inputs([operand(0, "transBatchA")?, operand(1, "transBatchB")?].map(Some)),
    )
}
