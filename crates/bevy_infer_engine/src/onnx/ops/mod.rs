//! The operators, by family. Each is one function over the builder.

mod activation;
mod attention;
mod constant;
mod control;
mod conv;
mod dynamic;
mod einsum;
mod fused;
mod index;
mod integer_product;
mod math;
mod matrix;
mod norm;
mod pool;
mod quantized;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sample;
mod sequence;
mod shape;
mod signal;
mod transformer;

use std::{collections::HashMap, sync::LazyLock};

pub(super) use index::densify;

use super::{Call, file::NEWEST_OPSET, unsupported};
use crate::{DType, Result, Value};

const FAMILIES: &[(&str, &[Operator])] = &[
    ("Arithmetic, comparison and logic", math::OPERATORS),
    ("Activations", activation::OPERATORS),
    ("Convolution", conv::OPERATORS),
    ("Matrices", matrix::OPERATORS),
    ("Attention", attention::OPERATORS),
    ("Normalisation", norm::OPERATORS),
    ("Pooling", pool::OPERATORS),
    ("Resizing", resize::OPERATORS),
    ("Sampling", sample::OPERATORS),
    ("Reductions and losses", reduce::OPERATORS),
    ("Shapes", shape::OPERATORS),
    ("Indexing", index::OPERATORS),
    ("Constants and types", constant::OPERATORS),
    ("Recurrent", recurrent::OPERATORS),
    ("Random", random::OPERATORS),
    ("Signals", signal::OPERATORS),
    ("Control flow", control::OPERATORS),
    ("Sequences", sequence::OPERATORS),
    ("Shapes that depend on data", dynamic::OPERATORS),
    ("Quantised", quantized::OPERATORS),
    ("Fused by ONNX Runtime's optimiser", fused::OPERATORS),
    ("Transformer layers of ONNX Runtime", transformer::OPERATORS),
];

#[derive(Clone, Copy)]
enum Lower {
    One(fn(&Call) -> Result<Value>),
    Many(fn(&Call) -> Result<Vec<Value>>),
}

pub(super) struct Operator {
    name: &'static str,
    lower: Lower,
    in_f32: bool,
    pub takes_sequences: bool,
    /// What a user should know, for the reference page.
    note: &'static str,
}

/// An operator with one output.
const fn one(name: &'static str, lower: fn(&Call) -> Result<Value>) -> Operator {
    Operator { name, lower: Lower::One(lower), in_f32: false, takes_sequences: false, note: "" }
}

/// An operator with several outputs.
const fn many(name: &'static str, lower: fn(&Call) -> Result<Vec<Value>>) -> Operator {
    Operator { name, lower: Lower::Many(lower), in_f32: false, takes_sequences: false, note: "" }
}

impl Operator {
    /// Computes 16-bit floats in `f32`, so that a chain of primitives rounds only once. The
    /// `f32` results are then given the type of the first input.
    const fn in_f32(self) -> Self {
        Self { in_f32: true, ..self }
    }

    const fn on_sequences(self) -> Self {
        Self { takes_sequences: true, ..self }
    }

    const fn note(self, note: &'static str) -> Self {
        Self { note, ..self }
    }

    pub fn lower(&self, c: &Call) -> Result<Vec<Value>> {
        let lower = |c: &Call| match self.lower {
            Lower::One(lower) => Ok(vec![lower(c)?]),
            Lower::Many(lower) => lower(c),
        };
        if !self.in_f32 {
            return lower(c);
        }
        let dtype = c.dtype(c.arg(0)?);
        let widen = |index| c.optional(index).map(|x| c.cast(x, c.dtype(x).widened())).transpose();
        let inputs = (0..c.input_count()).map(widen).collect::<Result<Vec<_>>>()?;
        let narrow = |y| if c.dtype(y) == dtype.widened() { c.cast(y, dtype) } else { Ok(y) };
        c.with_inputs(inputs).run(&lower)?.into_iter().map(narrow).collect()
    }
}

/// Applies a function of real numbers. Integers go through a float type that holds them.
fn as_real(c: &Call, x: Value, f: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    let dtype = c.dtype(x);
    let real = match dtype.size() {
        _ if dtype.is_float() => dtype,
        ..4 => DType::F32,
        _ => DType::F64,
    };
    c.cast(f(c.cast(x, real)?)?, dtype)
}

/// `x + offset`, if there is one.
fn add_optional(c: &Call, x: Value, offset: Option<Value>) -> Result<Value> {
    offset.map_or(Ok(x), |offset| c.add(x, offset))
}

/// `x × factor`, with no node for a factor of 1.
fn scaled(c: &Call, x: Value, factor: f64) -> Result<Value> {
    if factor == 1.0 { Ok(x) } else { as_real(c, x, |x| c.mul(x, factor)) }
}

pub(super) fn find(name: &str) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<HashMap<&str, &Operator>> = LazyLock::new(|| {
        let operators = FAMILIES.iter().flat_map(|(_, operators)| *operators);
        operators.map(|operator| (operator.name, operator)).collect()
    });
    BY_NAME.get(name).copied()
}

pub(super) fn refuse<T>(names: &[&str]) -> Result<T> {
    let (noun, pronoun) = if names.len() == 1 { ("operator", "it") } else { ("operators", "them") };
    unsupported(format!(
        "the {noun} {}; export the model without {pronoun}, or register a custom operator",
        names.join(", ")
    ))
}

/// All operators by family, with notes, as Markdown.
pub fn operator_reference() -> String {
    let count: usize = FAMILIES.iter().map(|(_, operators)| operators.len()).sum();
    let mut page = format!("There are {count} operators, for opsets up to {NEWEST_OPSET}.\n");
    for (family, operators) in FAMILIES {
        let mut operators: Vec<_> = operators.iter().collect();
        operators.sort_by_key(|operator| operator.name);
        let names: Vec<_> =
            operators.iter().map(|operator| format!("`{}`", operator.name)).collect();
        page += &format!("\n### {family}\n\n{}\n", names.join(", "));
        operators.retain(|operator| !operator.note.is_empty());
        for (i, Operator { name, note, .. }) in operators.into_iter().enumerate() {
            page += &format!("{}- `{name}`: {note}\n", if i == 0 { "\n" } else { "" });
        }
    }
    page
}
