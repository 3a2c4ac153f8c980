//! What an operator sees of its node.

use std::{cell::Cell, ops::Deref, rc::Rc};

use super::{
    Model, axis,
    lower::{Lowering, Scope},
    positive, product,
    source::{Attribute, SourceNode},
    unsupported,
    weights::dtype,
};
use crate::{
    Builder, DType, Error, Result, Tensor, TensorType, Value,
    error::ensure,
    graph::Element,
    limits::{check_limit, check_rank},
};

/// One node of a model, as the function that lowers it sees it: its inputs and attributes, and,
/// by dereferencing, the [`Builder`] to add to.
///
/// A node is refused if an input or attribute is left unread, since the result could be wrong.
#[derive(Clone)]
pub struct Call<'a> {
    lowering: &'a Lowering<'a>,
    scope: &'a Scope<'a>,
    node: &'a SourceNode,
    /// Each with whether it has been read.
    inputs: Vec<(Option<Value>, Cell<bool>)>,
    attributes: Rc<[(&'a str, &'a Attribute, Cell<bool>)]>,
}

impl Deref for Call<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.lowering.builder
    }
}

/// Reads an attribute of one kind, if it is there.
macro_rules! read {
    ($call:expr, $name:expr, $kind:ident) => {
        match $call.attribute($name) {
            None => None,
            Some(Attribute::$kind(value)) => Some(value),
            Some(_) => {
                return Err(Error::Invalid(format!(
                    "the attribute `{}` is of the wrong kind",
                    $name
                )))
            }
        }
    };
}

impl<'a> Call<'a> {
    /// The input at `index`, which must be there.
    pub fn arg(&self, index: usize) -> Result<Value> {
        self.optional(index).ok_or_else(|| Error::Invalid(format!("input {index} is missing")))
    }

    /// The input at `index`, if it is there.
    pub fn optional(&self, index: usize) -> Option<Value> {
        let (value, read) = self.inputs.get(index)?;
        read.set(true);
        *value
    }

    /// All inputs from `first` on, which must be there.
    pub fn args_from(&self, first: usize) -> Result<Vec<Value>> {
        (first..self.inputs.len()).map(|index| self.arg(index)).collect()
    }

    /// An integer attribute.
    pub fn int(&self, name: &str) -> Result<Option<i64>> {
        Ok(read!(self, name, Int).copied())
    }

    /// An attribute that lists integers.
    pub fn ints(&self, name: &str) -> Result<Option<&'a [i64]>> {
        Ok(read!(self, name, Ints).map(Vec::as_slice))
    }

    /// A floating-point attribute.
    pub fn float(&self, name: &str) -> Result<Option<f64>> {
        Ok(read!(self, name, Float).map(|&value| value.into()))
    }

    /// An attribute that lists floating-point numbers.
    pub fn floats(&self, name: &str) -> Result<Option<&'a [f32]>> {
        Ok(read!(self, name, Floats).map(Vec::as_slice))
    }

    /// A string attribute.
    pub fn text(&self, name: &str) -> Result<Option<&'a str>> {
        Ok(read!(self, name, Text).map(String::as_str))
    }

    /// An attribute that lists strings.
    pub fn texts(&self, name: &str) -> Result<Option<&'a [String]>> {
        Ok(read!(self, name, Texts).map(Vec::as_slice))
    }

    /// A tensor attribute, as a constant.
    pub fn tensor(&self, name: &str) -> Result<Option<Value>> {
        read!(self, name, Tensor).map(|weight| self.lowering.weight(weight)).transpose()
    }

    /// The data of a value that decides a shape or a branch. Unless the value is a constant, the
    /// graph then holds only for the inputs that it was lowered with.
    pub fn data(&self, value: Value) -> Result<Tensor> {
        self.data_keeping(value, &[])
    }

    /// Applies another model to `inputs`, to chain models or put steps around one. Gives the values
    /// of `outputs`, which may name any of its tensors and default to its outputs.
    pub fn embed(
        &self,
        model: &Model,
        inputs: &[Value],
        outputs: Option<&[&str]>,
    ) -> Result<Vec<Value>> {
        let outer = self.lowering;
        let inner = Lowering::new(model, outer.builder, outer.arguments, outer.evaluator);
        inner.next_stream.set(outer.next_stream.get());
        let results = inner.run(inputs, &model.output_names(outputs)?);
        outer.next_stream.set(inner.next_stream.get());
        inner.into_host_nodes().iter().for_each(|label| outer.note_host_node(label));
        self.set_label(&self.node.label);
        results
    }

    pub(super) fn new(
        lowering: &'a Lowering<'a>,
        scope: &'a Scope<'a>,
        node: &'a SourceNode,
        inputs: Vec<Option<Value>>,
        attributes: Vec<(&'a str, &'a Attribute)>,
    ) -> Self {
        let attributes =
            attributes.into_iter().map(|(name, value)| (name, value, Cell::new(false)));
        Self { lowering, scope, node, inputs: Vec::new(), attributes: attributes.collect() }
            .with_inputs(inputs)
    }

    /// The same node with other inputs, for an operator that wraps another.
    pub(super) fn with_inputs(&self, inputs: impl IntoIterator<Item = Option<Value>>) -> Self {
        Self {
            inputs: inputs.into_iter().map(|input| (input, Cell::new(false))).collect(),
            ..self.clone()
        }
    }

    pub(super) fn run(&self, lower: &dyn Fn(&Call) -> Result<Vec<Value>>) -> Result<Vec<Value>> {
        let results = lower(self)?;
        // A hint for memory reuse in the first opsets.
        self.ignore("consumed_inputs");
        let remedy = "export the model without it, or register an operator of your own";
        if let Some((name, ..)) = self.attributes.iter().find(|(.., read)| !read.get()) {
            return unsupported(format!("the attribute `{name}`; {remedy}"));
        }
        match self.inputs.iter().position(|(value, read)| value.is_some() && !read.get()) {
            Some(index) => unsupported(format!("input {index}; {remedy}")),
            None => Ok(results),
        }
    }

    pub(super) fn opset(&self) -> i64 {
        self.scope.opset
    }

    pub(super) fn is_from_pytorch(&self) -> bool {
        self.lowering.model.file.producer == "pytorch"
    }

    pub(super) fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub(super) fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    pub(super) fn uses_output(&self, index: usize) -> bool {
        self.node.outputs.get(index).is_some_and(|name| !name.is_empty())
    }

    /// `whole × scale`. Of a constant, [`factored`](Self::factored) then knows the two parts.
    pub(super) fn dequantized(&self, whole: Value, scale: Value) -> Result<Value> {
        let real = self.mul(whole, scale)?;
        if self.as_constant(real).is_some() {
            self.lowering.factors.borrow_mut().insert(real, (whole, scale));
        }
        Ok(real)
    }

    /// Weights, and a vector to scale the result of their product by. Quantised ones with a scale
    /// that varies only along `axis` stay whole numbers, which the GPU stores as bytes.
    pub(super) fn factored(
        &self,
        weights: Value,
        axis: Option<usize>,
    ) -> Result<(Value, Option<Value>)> {
        let Some(&(whole, scale)) = self.lowering.factors.borrow().get(&weights) else {
            return Ok((weights, None));
        };
        let shape = self.shape(self.with_rank(scale, self.rank(whole))?);
        if (0..shape.len()).any(|other| shape[other] > 1 && Some(other) != axis) {
            return Ok((weights, None));
        }
        Ok((whole, Some(self.flatten(scale)?)))
    }

    /// The value that stands for a sequence of `items`.
    pub(super) fn sequence(&self, items: &[Value]) -> Result<Value> {
        self.lowering.sequences.add(self, items)
    }

    /// The items of the sequence that is input `index`.
    pub(super) fn items(&self, index: usize) -> Result<Vec<Value>> {
        let items = self.lowering.sequences.items(self, self.arg(index)?);
        items.ok_or_else(|| Error::Invalid(format!("input {index} is no sequence")))
    }

    fn attribute(&self, name: &str) -> Option<&'a Attribute> {
        let (_, attribute, read) = self.attributes.iter().find(|(own, ..)| *own == name)?;
        read.set(true);
        Some(attribute)
    }

    /// Accepts an attribute that cannot change the result.
    pub(super) fn ignore(&self, name: &str) {
        self.attribute(name);
    }

    /// An attribute that must be there, read by one of the methods above.
    pub(super) fn required<T>(
        &self,
        name: &str,
        read: fn(&Self, &str) -> Result<Option<T>>,
    ) -> Result<T> {
        read(self, name)?.ok_or_else(|| missing(name))
    }

    pub(super) fn float_or(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.float(name)?.unwrap_or(default.into()))
    }

    pub(super) fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    /// A positive integer attribute.
    pub(super) fn count(&self, name: &str) -> Result<Option<usize>> {
        self.int(name)?.map(positive).transpose().map_err(|error| error.within(name))
    }

    /// An attribute that names an element type.
    pub(super) fn element_type(&self, name: &str) -> Result<Option<DType>> {
        self.int(name)?.filter(|&code| code != 0).map(dtype).transpose()
    }

    /// The attribute `axis`, as an axis of `x`.
    pub(super) fn axis_of(&self, x: Value, default: i64) -> Result<usize> {
        axis(self.int("axis")?.unwrap_or(default), self.rank(x))
    }

    /// The meaning of a string attribute. The first option is the default.
    pub(super) fn choice<T: Copy>(&self, name: &str, options: &[(&str, T)]) -> Result<T> {
        let given = self.text(name)?.unwrap_or(options[0].0);
        match options.iter().find(|(text, _)| text.eq_ignore_ascii_case(given)) {
            Some(&(_, meaning)) => Ok(meaning),
            None => {
                let known: Vec<_> = options.iter().map(|option| option.0).collect();
                unsupported(format!("`{name}` is {given:?}; use one of {known:?}"))
            }
        }
    }

    /// Lowers the subgraph in the attribute `name`.
    pub(super) fn subgraph(&self, name: &str, inputs: &[Value]) -> Result<Vec<Value>> {
        let body = read!(self, name, Body).ok_or_else(|| missing(name))?;
        let results = self.lowering.subgraph(self.scope, body, inputs);
        self.set_label(&self.node.label);
        results
    }

    /// As [`data`](Self::data), remembering those of `keep` that are computed on the way.
    pub(super) fn data_keeping(&self, value: Value, keep: &[Value]) -> Result<Tensor> {
        Ok(self.lowering.data(&[value], keep, &self.node.label)?.remove(0))
    }

    /// The data of the values that an operator is computed from on the CPU.
    pub(super) fn host_data(&self, values: &[Value]) -> Result<Vec<Tensor>> {
        if values.iter().any(|&value| self.as_constant(value).is_none()) {
            self.lowering.note_host_node(&self.node.label);
        }
        let data = self.lowering.data(values, &[], &self.node.label)?;
        self.spend_on_folding(data.iter().map(|tensor| tensor.ty().len() as u64).sum())?;
        Ok(data)
    }

    /// The data of a list of numbers, such as a shape.
    pub(super) fn list<T: Element>(&self, value: Value) -> Result<Vec<T>> {
        self.check_table(&self.shape(value))?;
        Ok(self.data(value)?.to_vec())
    }

    /// The data of a single number.
    pub(super) fn number<T: Element>(&self, value: Value) -> Result<T> {
        ensure!(self.ty(value).len() == 1, "{} stands where one number must", self.ty(value));
        Ok(self.list(value)?[0])
    }

    /// Integers that were the attribute `name` in older opsets, and are input `index` now.
    pub(super) fn ints_or_input(&self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        match self.optional(index) {
            Some(value) => self.list(value).map(Some),
            None => Ok(self.ints(name)?.map(<[i64]>::to_vec)),
        }
    }

    /// The shape of `x`, which must have `N` axes.
    pub(super) fn dims<const N: usize>(&self, x: Value) -> Result<[usize; N]> {
        let wrong = |shape| Error::Invalid(format!("{shape:?} stands where {N} axes must"));
        self.shape(x).try_into().map_err(wrong)
    }

    /// The batch size, the channel count and the other extents of `x`.
    pub(super) fn image_dims(&self, x: Value) -> Result<(usize, usize, Vec<usize>)> {
        let shape = self.shape(x);
        ensure!(shape.len() >= 2, "{shape:?} has no channel axis");
        Ok((shape[0], shape[1], shape[2..].to_vec()))
    }

    /// Refuses a result before the work of making it.
    pub(super) fn check_result(&self, ty: &TensorType) -> Result<()> {
        self.lowering.model.limits.check_tensor(ty)
    }

    /// Counts a table of numbers against the limits, before it is computed on the CPU.
    pub(super) fn check_table(&self, shape: &[usize]) -> Result<()> {
        // Tables are built in 64 bits, with a copy or two alive at once.
        const BYTES_PER_ENTRY: u64 = 32;
        check_rank(shape.len())?;
        let entries = product(shape) as u64;
        self.check_room(entries.saturating_mul(BYTES_PER_ENTRY))?;
        self.spend_on_folding(entries)
    }

    /// Refuses to unroll `trips` trips, or to go on once the graph has grown too large.
    pub(super) fn check_trips(&self, trips: usize) -> Result<()> {
        check_limit!(self.lowering.model.limits, loop_trips, trips, "steps to unroll");
        self.lowering.check_growth()
    }

    /// A stream of random numbers that no other node draws from.
    pub(super) fn random_stream(&self) -> Result<u32> {
        let stream = self.lowering.next_stream.get();
        self.lowering.next_stream.set(stream.wrapping_add(1));
        let seed = match self.attribute("seed") {
            Some(&Attribute::Int(seed)) => seed as u32,
            _ => (self.float_or("seed", 0.0)? as f32).to_bits(),
        };
        Ok(stream.wrapping_add(seed.wrapping_mul(0x9e37_79b9)))
    }
}

fn missing(name: &str) -> Error {
    Error::Invalid(format!("the attribute `{name}` is missing"))
}
