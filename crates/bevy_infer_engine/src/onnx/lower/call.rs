//! What an operator sees of its node.

use std::{cell::Cell, ops::Deref, rc::Rc};

use super::{Lowering, Scope};
use crate::{
    Builder, Error, Model, Result, TensorType, Value,
    error::ensure,
    limits::check_limit,
    onnx::{
        file::source::{Attribute, SourceNode},
        unsupported,
    },
};

/// One node of a model, as the function that lowers it sees it: its inputs and attributes, and,
/// by dereferencing, the [`Builder`] to add to.
///
/// A node is refused if an input or attribute is left unread, since the result could be wrong.
#[derive(Clone)]
pub struct Call<'a> {
    pub(super) lowering: &'a Lowering<'a>,
    pub(super) scope: &'a Scope<'a>,
    pub(super) node: &'a SourceNode,
    /// Each with whether it has been read.
    inputs: Vec<(Option<Value>, Cell<bool>)>,
    pub(super) attributes: Rc<[(&'a str, &'a Attribute, Cell<bool>)]>,
}

impl Deref for Call<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.lowering.builder
    }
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
    pub(crate) fn with_inputs(&self, inputs: impl IntoIterator<Item = Option<Value>>) -> Self {
        Self {
            inputs: inputs.into_iter().map(|input| (input, Cell::new(false))).collect(),
            ..self.clone()
        }
    }

    pub(crate) fn run(&self, lower: &dyn Fn(&Call) -> Result<Vec<Value>>) -> Result<Vec<Value>> {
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

    pub(crate) fn opset(&self) -> i64 {
        self.scope.opset
    }

    pub(crate) fn is_from_pytorch(&self) -> bool {
        self.lowering.model.file.producer == "pytorch"
    }

    pub(crate) fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub(crate) fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    pub(crate) fn uses_output(&self, index: usize) -> bool {
        self.node.outputs.get(index).is_some_and(|name| !name.is_empty())
    }

    /// `whole × scale`. Of a constant, [`factored`](Self::factored) then knows the two parts.
    pub(crate) fn dequantized(&self, whole: Value, scale: Value) -> Result<Value> {
        let real = self.mul(whole, scale)?;
        if self.as_constant(real).is_some() {
            self.lowering.factors.borrow_mut().insert(real, (whole, scale));
        }
        Ok(real)
    }

    /// Weights, and a vector to scale the result of their product by. Quantised ones with a scale
    /// that varies only along `axis` stay whole numbers, which the GPU stores as bytes.
    pub(crate) fn factored(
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

    /// The shape of `x`, which must have `N` axes.
    pub(crate) fn dims<const N: usize>(&self, x: Value) -> Result<[usize; N]> {
        let wrong = |shape| Error::Invalid(format!("{shape:?} stands where {N} axes must"));
        self.shape(x).try_into().map_err(wrong)
    }

    /// The batch size, the channel count and the other extents of `x`.
    pub(crate) fn image_dims(&self, x: Value) -> Result<(usize, usize, Vec<usize>)> {
        let shape = self.shape(x);
        ensure!(shape.len() >= 2, "{shape:?} has no channel axis");
        Ok((shape[0], shape[1], shape[2..].to_vec()))
    }

    /// Refuses a result before the work of making it.
    pub(crate) fn check_result(&self, ty: &TensorType) -> Result<()> {
        self.lowering.model.limits.check_tensor(ty)
    }

    /// Refuses to unroll `trips` trips, or to go on once the graph has grown too large.
    pub(crate) fn check_trips(&self, trips: usize) -> Result<()> {
        check_limit!(self.lowering.model.limits, loop_trips, trips, "steps to unroll");
        self.lowering.check_growth()
    }
}
