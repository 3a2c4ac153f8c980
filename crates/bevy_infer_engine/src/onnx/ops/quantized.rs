//! Quantised operators: each dequantises, computes in floats and quantises again.

use super::{
    Operator,
    activation::softmax_axes,
    add_optional,
    conv::{channels_last, conv},
    integer_product::{Terms, exactly},
    many, matrix, one, pool, recurrent, shape, transformer,
};
use crate::{
    DType, Result, Value,
    error::ensure,
    graph::{Binary, Reduction},
    onnx::{Call, size, unsupported},
};

const IN_FLOATS: &str = "computed in floats, like the other `QLinear` operators, so a result near \
    a rounding tie may differ by one step from an integer runtime's.";

pub(super) const OPERATORS: &[Operator] = &[
    one("QuantizeLinear", quantize_linear),
    one("DequantizeLinear", dequantize_linear),
    many("DynamicQuantizeLinear", |c| dynamic_quantize(c, c.arg(0)?).map(Vec::from)),
    one("QLinearConv", linear_conv).note(IN_FLOATS),
    one("QLinearMatMul", linear_matmul),
    one("ConvInteger", conv_integer),
    one("MatMulInteger", matmul_integer),
    one("com.microsoft.QuantizeLinear", quantize_linear),
    one("com.microsoft.DequantizeLinear", dequantize_linear),
    one("com.microsoft.QLinearAdd", |c| linear_binary(c, Binary::Add)),
    one("com.microsoft.QLinearMul", |c| linear_binary(c, Binary::Mul)),
    one("com.microsoft.QLinearSigmoid", |c| linear_unary(c, |c| c.sigmoid(c.arg(0)?))),
    one("com.microsoft.QLinearLeakyRelu", |c| {
        linear_unary(c, |c| c.leaky_relu(c.arg(0)?, c.float_or("alpha", 0.01)?))
    }),
    one("com.microsoft.QLinearSoftmax", |c| {
        linear_unary(c, |c| {
            c.softmax(c.arg(0)?, &softmax_axes(c, c.required("opset", Call::int)?)?)
        })
    }),
    one("com.microsoft.QLinearAveragePool", |c| linear_pool(c, pool::average_pool)),
    one("com.microsoft.QLinearGlobalAveragePool", |c| {
        linear_pool(c, |c| pool::global(c, Reduction::Mean, c.arg(0)?))
    }),
    one("com.microsoft.QLinearConv", |c| {
        channels_last(c, c.flag("channels_last", false)?, linear_conv)
    }),
    one("com.microsoft.QLinearConcat", linear_concat),
    one("com.microsoft.QLinearWhere", linear_where),
    one("com.microsoft.QGemm", linear_gemm),
    one("com.microsoft.MatMulIntegerToFloat", matmul_to_float),
    one("com.microsoft.DynamicQuantizeMatMul", dynamic_matmul),
    one("com.microsoft.MatMulNBits", matmul_of_bits)
        .in_f32()
        .note("the weights are unpacked to floats."),
    one("com.microsoft.QAttention", attention).note(transformer::NO_CACHE),
    many("com.microsoft.QEmbedLayerNormalization", embed_layer_norm),
    many("com.microsoft.DynamicQuantizeLSTM", dynamic_lstm).note("only the weights are quantised."),
];

/// Where a list of scales or zero points lies.
#[derive(Clone, Copy)]
enum Along {
    Axis(usize),
    Rows,
    Last,
    /// As the attributes `axis` and `block_size` say.
    Attributes,
}

/// Input `index`, a scale or zero point, made to broadcast over `x`.
fn parameter(c: &Call, index: usize, x: Value, along: Along) -> Result<Option<Value>> {
    let Some(parameter) = c.optional(index) else { return Ok(None) };
    let rank = c.rank(x);
    let block = size(c.int("block_size")?.unwrap_or(0))?;
    let shaped = match along {
        _ if c.ty(parameter).len() == 1 => c.reshape(parameter, &[])?,
        Along::Attributes if block > 0 => {
            let axis = c.axis_of(x, 1)?;
            let factors: Vec<usize> =
                (0..rank).map(|i| if i == axis { block } else { 1 }).collect();
            c.slice(c.repeat(parameter, &factors)?, axis, 0, c.extent(x, axis)?, 1)?
        }
        Along::Attributes => c.along(parameter, c.axis_of(x, 1)?, rank)?,
        Along::Axis(axis) => c.along(parameter, axis, rank)?,
        Along::Rows if c.rank(parameter) == 1 => c.unsqueeze(parameter, 1)?,
        Along::Rows | Along::Last => parameter,
    };
    let fits = c.rank(shaped) <= rank
        && c.shape(shaped)
            .iter()
            .rev()
            .zip(c.shape(x).iter().rev())
            .all(|(&own, &n)| own == 1 || own == n);
    ensure!(fits, "a scale or zero point of {} does not suit {}", c.ty(parameter), c.ty(x));
    Ok(Some(shaped))
}

fn scale(c: &Call, index: usize, x: Value, along: Along) -> Result<Value> {
    let scale = parameter(c, index, x, along)?.map_or_else(|| c.arg(index), Ok)?;
    c.cast(scale, c.dtype(scale).widened())
}

/// The input at `data` less the zero point at `zero`, as `dtype`.
fn centred(c: &Call, [data, zero]: [usize; 2], along: Along, dtype: DType) -> Result<Value> {
    let x = c.cast(c.arg(data)?, dtype)?;
    let matters =
        |&zero: &Value| c.as_constant(zero).is_none_or(|zero| zero.to_vec().contains(&true));
    parameter(c, zero, x, along)?
        .filter(matters)
        .map_or(Ok(x), |zero| c.sub(x, c.cast(zero, dtype)?))
}

/// The real numbers that the inputs at `[data, scale, zero point]` stand for.
fn dequantize_at(c: &Call, [data, scale_at, zero]: [usize; 3], along: Along) -> Result<Value> {
    let scale = scale(c, scale_at, c.arg(data)?, along)?;
    c.dequantized(centred(c, [data, zero], along, c.dtype(scale))?, scale)
}

/// Dequantises input `index` by the two inputs after it.
fn dequantize(c: &Call, index: usize, along: Along) -> Result<Value> {
    dequantize_at(c, [index, index + 1, index + 2], along)
}

/// Rounds to `dtype`, saturating.
fn round_to(c: &Call, steps: Value, zero: Option<Value>, dtype: DType) -> Result<Value> {
    ensure!(dtype.is_integer(), "cannot quantise to {dtype}");
    let zero = zero.map(|zero| c.cast(zero, c.dtype(steps))).transpose()?;
    c.cast(add_optional(c, c.round(steps)?, zero)?, dtype)
}

/// Quantises by the scale in input `index` and the zero point after it, to the type of that zero
/// point or else to `dtype`.
fn quantize(c: &Call, x: Value, index: usize, along: Along, dtype: DType) -> Result<Value> {
    let (scale, zero) = (scale(c, index, x, along)?, parameter(c, index + 1, x, along)?);
    let steps = c.div(c.cast(x, c.dtype(scale))?, scale)?;
    round_to(c, steps, zero, zero.map_or(dtype, |zero| c.dtype(zero)))
}

/// Quantises the result of a `QLinear` operator, whose first input has the result's type.
fn requantize(c: &Call, y: Value, index: usize) -> Result<Value> {
    quantize(c, y, index, Along::Last, c.dtype(c.arg(0)?))
}

fn quantize_linear(c: &Call) -> Result<Value> {
    // `saturate` concerns 8-bit floats, and the division is never less precise than `f32`.
    ["axis", "saturate", "precision"].into_iter().for_each(|name| c.ignore(name));
    quantize(
        c,
        c.arg(0)?,
        1,
        Along::Attributes,
        c.element_type("output_dtype")?.unwrap_or(DType::U8),
    )
}

fn dequantize_linear(c: &Call) -> Result<Value> {
    c.ignore("axis");
    let dtype = c.element_type("output_dtype")?.unwrap_or(c.dtype(c.arg(1)?));
    c.cast(dequantize(c, 0, Along::Attributes)?, dtype)
}

/// Quantises to `u8` over the range of `x` and 0. Gives the data, the scale and the zero point.
fn dynamic_quantize(c: &Call, x: Value) -> Result<[Value; 3]> {
    let extreme = |kind| c.reshape(c.reduce(kind, c.flatten(x)?, &[0])?, &[]);
    let (low, high) = (c.min(extreme(Reduction::Min)?, 0.0)?, c.relu(extreme(Reduction::Max)?)?);
    let scale = c.div(c.select(c.equal(low, high)?, 1.0, c.sub(high, low)?)?, 255.0)?;
    let zero = round_to(c, c.div(c.neg(low)?, scale)?, None, DType::U8)?;
    Ok([round_to(c, c.div(x, scale)?, Some(zero), DType::U8)?, scale, zero])
}

/// Input `index`, an `i32` bias, in units of the product of the scales in inputs 1 and 4.
fn bias(c: &Call, index: usize) -> Result<Option<Value>> {
    let real = |x| c.cast(x, DType::F32);
    let unit = c.mul(c.flatten(real(c.arg(1)?)?)?, c.flatten(real(c.arg(4)?)?)?)?;
    c.optional(index).map(|bias| c.mul(real(bias)?, unit)).transpose()
}

fn linear_conv(c: &Call) -> Result<Value> {
    let (x, weights) = (dequantize(c, 0, Along::Axis(1))?, dequantize(c, 3, Along::Axis(0))?);
    requantize(c, conv(&c.with_inputs([Some(x), Some(weights), bias(c, 8)?]))?, 6)
}

/// The first two inputs, which are bytes, less the zero points in the next two.
fn centred_bytes(c: &Call, along: [Along; 2]) -> Result<[Value; 2]> {
    for x in (0..4).filter_map(|index| c.optional(index)) {
        ensure!(matches!(c.dtype(x), DType::U8 | DType::I8), "{} is not of 8 bits", c.ty(x));
    }
    let operand = |index: usize| centred(c, [index, index + 2], along[index], DType::F32);
    Ok([operand(0)?, operand(1)?])
}

fn conv_integer(c: &Call) -> Result<Value> {
    let operands = centred_bytes(c, [Along::Axis(1), Along::Axis(0)])?;
    let count = c.ty(operands[1]).len() / c.extent(operands[1], 0)?.max(1);
    let axes = c.count("group")?.is_none_or(|groups| groups == 1).then_some([1, 1]);
    exactly(c, operands, Terms { axes, count }, conv)
}

fn matmul_integer(c: &Call) -> Result<Value> {
    let [a, b] = centred_bytes(c, [Along::Rows, Along::Last])?;
    let axes = [c.rank(a).saturating_sub(1), c.rank(b).saturating_sub(2)];
    let terms = Terms { axes: Some(axes), count: c.extent(b, axes[1])? };
    exactly(c, [a, b], terms, |c| matrix::matmul(c, c.arg(0)?, c.arg(1)?))
}

fn linear_matmul(c: &Call) -> Result<Value> {
    requantize(
        c,
        matrix::matmul(c, dequantize(c, 0, Along::Rows)?, dequantize(c, 3, Along::Last)?)?,
        6,
    )
}

fn linear_gemm(c: &Call) -> Result<Value> {
    let columns = if c.flag("transB", false)? { Along::Rows } else { Along::Last };
    let operands = [dequantize(c, 0, Along::Last)?, dequantize(c, 3, columns)?];
    let product = matrix::scaled_product(&c.with_inputs(operands.map(Some)))?;
    let bias = bias(c, 6)?.map(|bias| super::scaled(c, bias, c.float_or("alpha", 1.0)?));
    let y = add_optional(c, product, bias.transpose()?)?;
    if c.optional(7).is_some() { requantize(c, y, 7) } else { Ok(y) }
}

fn linear_binary(c: &Call, op: Binary) -> Result<Value> {
    requantize(c, c.binary(op, dequantize(c, 0, Along::Last)?, dequantize(c, 3, Along::Last)?)?, 6)
}

fn linear_unary(c: &Call, lower: impl FnOnce(&Call) -> Result<Value>) -> Result<Value> {
    requantize(c, lower(&c.with_inputs([Some(dequantize(c, 0, Along::Last)?)]))?, 3)
}

fn linear_concat(c: &Call) -> Result<Value> {
    let parts =
        (2..c.input_count()).step_by(3).map(|index| dequantize(c, index, Along::Last).map(Some));
    let joined = shape::concat(&c.with_inputs(parts.collect::<Result<Vec<_>>>()?))?;
    quantize(c, joined, 0, Along::Last, c.dtype(c.arg(2)?))
}

fn linear_where(c: &Call) -> Result<Value> {
    let y = c.select(c.arg(0)?, dequantize(c, 1, Along::Last)?, dequantize(c, 4, Along::Last)?)?;
    quantize(c, y, 7, Along::Last, c.dtype(c.arg(1)?))
}

fn matmul_to_float(c: &Call) -> Result<Value> {
    let (a, b) =
        (dequantize_at(c, [0, 2, 4], Along::Last)?, dequantize_at(c, [1, 3, 5], Along::Last)?);
    add_optional(c, c.cast(matrix::matmul(c, a, b)?, c.dtype(c.arg(2)?))?, c.optional(6))
}

fn dynamic_matmul(c: &Call) -> Result<Value> {
    let a = dequantize(&c.with_inputs(dynamic_quantize(c, c.arg(0)?)?.map(Some)), 0, Along::Last)?;
    add_optional(c, matrix::matmul(c, a, dequantize(c, 1, Along::Last)?)?, c.optional(4))
}

/// The weights are stored transposed, with scales for each direction and perhaps each column.
fn dynamic_lstm(c: &Call) -> Result<Vec<Value>> {
    let mut inputs: Vec<_> = (0..8).map(|index| c.optional(index)).collect();
    for (index, first) in [(1, 8), (2, 10)] {
        let directions = c.extent(c.arg(index)?, 0)?;
        let shaped = |at| {
            c.reshape(c.arg(at)?, &[directions, 1, c.ty(c.arg(at)?).len() / directions.max(1)])
        };
        let parts = [c.arg(index)?, shaped(first)?, shaped(first + 1)?];
        inputs[index] = Some(matrix::transposed(
            c,
            dequantize(&c.with_inputs(parts.map(Some)), 0, Along::Last)?,
        )?);
    }
    recurrent::lstm(&c.with_inputs(inputs))
}

fn linear_pool(c: &Call, pool: fn(&Call) -> Result<Value>) -> Result<Value> {
    channels_last(c, c.flag("channels_last", false)?, |c| linear_unary(c, pool))
}

/// The weights are `[outputs, inputs]` of a few bits each, with a scale for each block of inputs.
fn matmul_of_bits(c: &Call) -> Result<Value> {
    let count = |name| c.required(name, Call::count);
    let (inputs, outputs, block) = (count("K")?, count("N")?, count("block_size")?);
    let (bits, blocks) = (c.count("bits")?.unwrap_or(4), inputs.div_ceil(block));
    if ![2, 4, 8].contains(&bits) || c.flag("weight_prepacked", false)? {
        return unsupported("this packing of weights; quantise to 2, 4 or 8 bits, for the CPU");
    }
    // It only allows less precise arithmetic.
    c.ignore("accuracy_level");
    let rows = |x| c.reshape(x, &[outputs, c.ty(x).len() / outputs]);
    let unpacked = |x, len: usize| {
        let shifts = c.mul(c.count_along(DType::U8, 8 / bits, 0, 1)?, bits as f64)?;
        let fields = c.binary(Binary::ShiftRight, c.unsqueeze(rows(x)?, 2)?, shifts)?;
        let fields = rows(c.and(fields, f64::from((1 << bits) - 1))?)?;
        c.cast(c.slice(fields, 1, 0, len, 1)?, DType::F32)
    };
    let zeros = match c.optional(3) {
        Some(zeros) if c.dtype(zeros) == DType::U8 => c.unsqueeze(unpacked(zeros, blocks)?, 2)?,
        Some(zeros) => c.reshape(zeros, &[outputs, blocks, 1])?,
        None => c.scalar(DType::F32, 1 << (bits - 1)),
    };
    let whole = c.reshape(unpacked(c.arg(1)?, blocks * block)?, &[outputs, blocks, block])?;
    let real = c.mul(c.sub(whole, zeros)?, c.reshape(c.arg(2)?, &[outputs, blocks, 1])?)?;
    let weights = matrix::transposed(c, c.slice(rows(real)?, 1, 0, inputs, 1)?)?;
    add_optional(c, matrix::matmul(c, c.arg(0)?, weights)?, c.optional(5))
}

fn attention(c: &Call) -> Result<Value> {
    let (x, weights) =
        (dequantize_at(c, [0, 3, 6], Along::Last)?, dequantize_at(c, [1, 4, 7], Along::Last)?);
    let inputs = [Some(x), Some(weights), Some(c.cast(c.arg(2)?, c.dtype(x))?), c.optional(5)];
    c.cast(transformer::attention(&c.with_inputs(inputs))?, c.dtype(c.arg(2)?))
}

/// The five tables in inputs 2 to 6 have their scales from input 8 on, and zero points from 13.
fn embed_layer_norm(c: &Call) -> Result<Vec<Value>> {
    let input = |index| match c.optional(index) {
        Some(_) if (2..7).contains(&index) => {
            dequantize_at(c, [index, index + 6, index + 11], Along::Last).map(Some)
        }
        plain => Ok(plain),
    };
    transformer::embed_layer_norm(&c.with_inputs((0..8).map(input).collect::<Result<Vec<_>>>()?))
}
