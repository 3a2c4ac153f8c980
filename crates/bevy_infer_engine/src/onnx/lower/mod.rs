//! Walks a model's graphs, and has each node's operator add its primitives to the builder.

mod attributes;
mod call;
mod data;
mod sequences;

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeSet, HashMap},
};

pub use self::call::Call;
use self::sequences::Sequences;
use super::{
    Argument, Evaluator, Model,
    file::{
        source::{Attribute, Body, Function, SourceNode},
        weights::Weight,
    },
    ops, unsupported,
};
use crate::{
    Builder, Error, Result, Tensor, TensorType, Value,
    error::ensure,
    graph::{Op, check_input_count},
    limits::check_limit,
};

/// One lowering of a model.
pub(crate) struct Lowering<'a> {
    model: &'a Model,
    builder: &'a Builder,
    arguments: &'a [Argument],
    evaluator: Evaluator<'a>,
    /// Data that has been computed to decide shapes.
    known: RefCell<HashMap<Value, Tensor>>,
    host_nodes: RefCell<BTreeSet<String>>,
    sequences: Sequences,
    /// Dequantised constants, as their whole numbers and their scale.
    factors: RefCell<HashMap<Value, (Value, Value)>>,
    /// The stream of the next random operator.
    next_stream: Cell<u32>,
    lowered_nodes: Cell<usize>,
    /// How many of the builder's values have been held against the limits.
    checked_values: Cell<usize>,
}

/// The names that the nodes of one body can see.
struct Scope<'a> {
    body: &'a Body,
    /// An optional input that the caller of a function left out has no value.
    values: HashMap<&'a str, Option<Value>>,
    parent: Option<&'a Scope<'a>>,
    /// The attributes of the call to the enclosing function.
    attributes: &'a [(&'a str, &'a Attribute)],
    opset: i64,
    depth: usize,
}

impl<'a> Lowering<'a> {
    pub fn new(
        model: &'a Model,
        builder: &'a Builder,
        arguments: &'a [Argument],
        evaluator: Evaluator<'a>,
    ) -> Self {
        let existing = builder.with_graph(|graph| graph.values().len());
        Self {
            model,
            builder,
            arguments,
            evaluator,
            known: RefCell::default(),
            host_nodes: RefCell::default(),
            sequences: Sequences::default(),
            factors: RefCell::default(),
            next_stream: Cell::new(0),
            lowered_nodes: Cell::new(0),
            checked_values: Cell::new(existing),
        }
    }

    pub fn into_host_nodes(self) -> Vec<String> {
        self.host_nodes.into_inner().into_iter().collect()
    }

    /// Lowers the main graph.
    pub fn run(&self, inputs: &[Value], outputs: &[&str]) -> Result<Vec<Value>> {
        let file = &self.model.file;
        check_input_count(self.model.inputs().len(), inputs.len())?;
        for (signature, &input) in self.model.inputs().iter().zip(inputs) {
            let ty = self.builder.ty(input);
            signature.check(&ty)?;
            self.model.limits.check_tensor(&ty)?;
        }
        let values = bind(&file.body, inputs.iter().copied().map(Some));
        let scope = Scope {
            body: &file.body,
            values,
            parent: None,
            attributes: &[],
            opset: file.opset,
            depth: 0,
        };
        let results = self.body(scope, outputs)?;
        self.sequences.check_tensors(results.iter().copied())?;
        Ok(results)
    }

    /// Lowers a branch or one trip of a loop, which sees the names of `parent`.
    fn subgraph(&self, parent: &Scope, body: &Body, inputs: &[Value]) -> Result<Vec<Value>> {
        let (takes, given) = (body.inputs.len(), inputs.len());
        ensure!(takes == given, "its subgraph takes {takes} inputs, but gets {given}");
        let values = bind(body, inputs.iter().copied().map(Some));
        let scope =
            Scope { body, values, parent: Some(parent), depth: parent.depth + 1, ..*parent };
        self.body(scope, &body.outputs.iter().map(String::as_str).collect::<Vec<_>>())
    }

    fn function(
        &self,
        caller: &Scope,
        function: &Function,
        inputs: Vec<Option<Value>>,
        attributes: Vec<(&str, &Attribute)>,
    ) -> Result<Vec<Value>> {
        let body = &function.body;
        ensure!(
            inputs.len() <= body.inputs.len(),
            "the function takes {} inputs",
            body.inputs.len()
        );
        let defaults = function.defaults.iter().map(|(name, value)| (name.as_str(), value));
        let attributes: Vec<_> = attributes.into_iter().chain(defaults).collect();
        let scope = Scope {
            body,
            values: bind(body, inputs.into_iter().chain(std::iter::repeat(None))),
            parent: None,
            attributes: &attributes,
            opset: function.opset.unwrap_or(caller.opset),
            depth: caller.depth + 1,
        };
        self.body(scope, &body.outputs.iter().map(String::as_str).collect::<Vec<_>>())
    }

    fn body<'s>(&self, mut scope: Scope<'s>, outputs: &[&'s str]) -> Result<Vec<Value>> {
        let limits = &self.model.limits;
        check_limit!(limits, nesting, scope.depth, "levels of subgraphs and functions");
        self.lowered_nodes.update(|count| count + scope.body.weight_in_nodes());
        check_limit!(limits, nodes, self.lowered_nodes.get(), "nodes");
        for node in scope.body.nodes_for(outputs) {
            let results = self.node(&scope, node).map_err(|error| error.within(&node.label))?;
            let names = node.outputs.iter().map(String::as_str);
            scope.values.extend(names.zip(results.into_iter().map(Some)));
        }
        let absent = |name| Error::Invalid(format!("the output `{name}` has no value"));
        outputs
            .iter()
            .map(|&name| self.look_up(&scope, name)?.ok_or_else(|| absent(name)))
            .collect()
    }

    fn node(&self, scope: &Scope, node: &SourceNode) -> Result<Vec<Value>> {
        self.builder.set_label(&node.label);
        let inputs = node.inputs.iter().map(|name| self.look_up(scope, name));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let attributes = node.attributes.iter().filter_map(|(name, attribute)| match attribute {
            Attribute::Reference(outer) => {
                let found = scope.attributes.iter().find(|(name, _)| name == outer);
                found.map(|&(_, attribute)| (name.as_str(), attribute))
            }
            _ => Some((name.as_str(), attribute)),
        });
        let attributes: Vec<_> = attributes.collect();
        // In a loop, a node goes through its attributes again on each trip.
        self.builder.spend_on_folding(attributes.iter().map(|(_, a)| a.elements() as u64).sum())?;

        let custom = self.model.custom_operators.get(&node.operator);
        let (function, operator) =
            (self.model.file.functions.get(&node.operator), ops::find(&node.operator));
        if custom.is_some()
            || function.is_none() && operator.is_some_and(|operator| !operator.takes_sequences)
        {
            self.sequences.check_tensors(inputs.iter().flatten().copied())?;
        }
        let results = match (custom, function, operator) {
            (Some(lower), ..) => Call::new(self, scope, node, inputs, attributes).run(&**lower)?,
            (_, Some(function), _) => self.function(scope, function, inputs, attributes)?,
            (.., Some(operator)) => Call::new(self, scope, node, inputs, attributes)
                .run(&|call| operator.lower(call))?,
            _ => return ops::refuse(&[&node.operator]),
        };
        if let Some(name) = node.outputs.iter().skip(results.len()).find(|name| !name.is_empty()) {
            return unsupported(format!("its output `{name}`; export the model for inference"));
        }
        for &result in &results {
            self.model.limits.check_tensor(&self.builder.ty(result))?;
        }
        self.check_growth()?;
        Ok(results)
    }

    fn look_up(&self, scope: &Scope, name: &str) -> Result<Option<Value>> {
        if name.is_empty() {
            return Ok(None);
        }
        if let Some(&value) = scope.values.get(name) {
            return Ok(value);
        }
        match (scope.body.weights.get(name), scope.parent) {
            (Some(weight), _) => self.weight(weight).map(Some),
            (None, Some(parent)) => self.look_up(parent, name),
            (None, None) => Err(Error::Invalid(format!("`{name}` is used, but never defined"))),
        }
    }

    fn weight(&self, weight: &Weight) -> Result<Value> {
        let b = self.builder;
        let tensor = match weight {
            Weight::Dense(tensor) => tensor,
            Weight::External(index) => {
                self.model.external_weights.get(*index).ok_or_else(|| {
                    let file = &self.model.file.externals[*index].file;
                    Error::Input(format!("the weights in `{file}` have not been loaded"))
                })?
            }
            Weight::Sparse { shape, values, indices } => {
                let ty = TensorType::new(values.dtype(), &**shape);
                self.model.limits.check_tensor(&ty)?;
                return ops::densify(
                    b,
                    &ty,
                    b.constant(values.clone()),
                    b.constant(indices.clone()),
                );
            }
            Weight::Refused(error) => return Err(error.clone()),
        };
        Ok(b.weight(tensor.clone()))
    }

    /// Holds all that has been added to the graph since the last call against the limits.
    fn check_growth(&self) -> Result<()> {
        let limits = &self.model.limits;
        self.builder.with_graph(|graph| {
            let count = graph.values().len();
            for index in self.checked_values.replace(count)..count {
                let node = graph.node(Value(index));
                // Sliding windows are large, but never stored.
                if !matches!(node.op, Op::Constant(_) | Op::View(_)) {
                    limits.check_tensor(&node.ty)?;
                }
            }
            check_limit!(limits, nodes, count, "primitives");
            Ok(())
        })?;
        self.builder.check_room(0)
    }
}

fn bind(body: &Body, inputs: impl Iterator<Item = Option<Value>>) -> HashMap<&str, Option<Value>> {
    body.inputs.iter().map(String::as_str).zip(inputs).collect()
}
