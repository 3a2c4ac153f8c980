//! A loaded ONNX model: the public face of this module.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
    sync::Arc,
};

use super::{
    Call, Signature,
    file::{File, NEWEST_OPSET, source::Body, weights::External},
    lower::Lowering,
    ops,
};
use crate::{
    Builder, Error, Graph, Limits, Result, Tensor, TensorType, Value, cpu, error::ensure,
    graph::check_input_count,
};

/// An ONNX model, not yet tied to input shapes. Clones share their data.
#[derive(Clone)]
pub struct Model {
    pub(super) file: Arc<File>,
    pub(super) limits: Limits,
    /// For runs in which random numbers decide a shape or a branch.
    pub(super) seed: u64,
    /// One for each of the file's `externals`, once they are loaded.
    pub(super) external_weights: Arc<[Tensor]>,
    pub(super) custom_operators: HashMap<String, Arc<CustomOperator>>,
}

type CustomOperator = dyn Fn(&Call) -> Result<Vec<Value>> + Send + Sync;

/// What is known of an input when a model is lowered.
#[derive(Clone, Debug)]
pub enum Argument {
    /// Only its type.
    Type(TensorType),
    /// Its data too. That is read only where it decides a shape or a branch, which
    /// [`Graph::depends_on_data_of`] then reports.
    Data(Tensor),
}

impl Argument {
    /// The element type and shape.
    pub fn ty(&self) -> &TensorType {
        match self {
            Self::Type(ty) => ty,
            Self::Data(tensor) => tensor.ty(),
        }
    }
}

/// Runs a part of a model whose results decide a shape or a branch. No such part is random.
pub type Evaluator<'a> = &'a dyn Fn(&Graph, &[Tensor]) -> Result<Vec<Tensor>>;

/// The result of [`Model::lower_with`].
#[derive(Clone, Debug)]
pub struct Lowered {
    /// The model for the given arguments.
    pub graph: Graph,
    /// The nodes that were computed on the CPU from the inputs' data, or had to wait there for
    /// computed data.
    pub host_nodes: Vec<String>,
}

impl Model {
    /// Reads the content of an `.onnx` file, under the default [`Limits`].
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::from_bytes_within(bytes, Limits::default())
    }

    /// Reads the content of an `.onnx` file. `limits` also hold whenever the model is lowered.
    pub fn from_bytes_within(bytes: Vec<u8>, limits: Limits) -> Result<Self> {
        Ok(Self::of_file(File::read(bytes.into(), &limits)?, limits))
    }

    /// A model that `build` makes in Rust, anew for each set of input shapes. It gets the values of
    /// `inputs` and gives those of `outputs`; [`Call::embed`] puts other models inside.
    pub fn from_fn(
        inputs: Vec<Signature>,
        outputs: Vec<Signature>,
        build: impl Fn(&Call, &[Value]) -> Result<Vec<Value>> + Send + Sync + 'static,
    ) -> Result<Self> {
        const OPERATOR: &str = "from_fn";
        let names = |ports: &[Signature]| ports.iter().map(|port| port.name.clone()).collect();
        let body = Body::of_one_node(OPERATOR, names(&inputs), names(&outputs))?;
        let (functions, externals, metadata, producer) = Default::default();
        let count = outputs.len();
        let file = File {
            body,
            functions,
            opset: NEWEST_OPSET,
            externals,
            inputs,
            outputs,
            metadata,
            producer,
        };
        Ok(Self::of_file(file, Limits::default()).with_operator(OPERATOR, move |call| {
            let results = build(call, &call.args_from(0)?)?;
            ensure!(
                results.len() == count,
                "it gives {} values for {count} outputs",
                results.len()
            );
            Ok(results)
        }))
    }

    fn of_file(file: File, limits: Limits) -> Self {
        Self {
            file: Arc::new(file),
            limits,
            seed: 0,
            external_weights: Arc::default(),
            custom_operators: HashMap::new(),
        }
    }

    /// The files that hold the model's external weights, as paths within the model's folder.
    pub fn external_files(&self) -> Vec<String> {
        let names: BTreeSet<_> = self.file.externals.iter().map(|weight| &weight.file).collect();
        names.into_iter().cloned().collect()
    }

    /// The model with its external weights, given the content of each of its
    /// [`external_files`](Self::external_files).
    pub fn with_external_files(&self, files: HashMap<String, Vec<u8>>) -> Result<Self> {
        let externals = &self.file.externals;
        self.limits.check_files(externals.iter().map(|external| external.ty.bytes()).sum())?;
        let extract = |external: &External| match files.get(&external.file) {
            Some(content) => external.extract(content),
            None => Err(Error::Input(format!("the weights in `{}` are missing", external.file))),
        };
        Ok(Self {
            external_weights: externals.iter().map(extract).collect::<Result<_>>()?,
            ..self.clone()
        })
    }

    /// The model with an operator of your own, which takes the place of any of the same name.
    ///
    /// `name` has the domain in front, as in `com.example.Blur`. `lower` adds the operator to the
    /// graph and gives its outputs; it must read every input and attribute of the node.
    #[must_use]
    pub fn with_operator(
        mut self,
        name: impl Into<String>,
        lower: impl Fn(&Call) -> Result<Vec<Value>> + Send + Sync + 'static,
    ) -> Self {
        self.custom_operators.insert(name.into(), Arc::new(lower));
        self
    }

    /// The model with an operator written in WGSL, as [`Builder::wgsl`] describes. It reads the
    /// node's inputs, and its result has the shape and type of the first.
    ///
    /// For attributes or another shape, call `wgsl` from [`with_operator`](Self::with_operator).
    #[must_use]
    pub fn with_wgsl_operator(self, name: impl Into<String>, source: impl Into<Arc<str>>) -> Self {
        let source = source.into();
        self.with_operator(name, move |call| {
            Ok(vec![call.wgsl(source.clone(), &call.args_from(0)?, call.ty(call.arg(0)?))?])
        })
    }

    /// The model with another seed for [`lower`](Self::lower) to draw from. It starts at 0.
    ///
    /// Where random numbers decide a shape or a branch, as they do the length of synthesised speech,
    /// they must be drawn then. All of that graph's random numbers are fixed with them.
    #[must_use]
    pub fn with_lowering_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The inputs, in the order in which lowering takes them.
    pub fn inputs(&self) -> &[Signature] {
        &self.file.inputs
    }

    /// The outputs, as declared.
    pub fn outputs(&self) -> &[Signature] {
        &self.file.outputs
    }

    /// The keys and values that the model's author attached.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.file.metadata
    }

    /// The version of the standard operators that the model uses.
    pub fn opset(&self) -> i64 {
        self.file.opset
    }

    /// How many nodes there are of each operator that the outputs need, in subgraphs and the
    /// model's own functions too.
    pub fn operator_counts(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        let mut bodies = vec![&self.file.body];
        while let Some(body) = bodies.pop() {
            let outputs: Vec<_> = body.outputs.iter().map(String::as_str).collect();
            for node in body.nodes_for(&outputs) {
                let count = counts.entry(node.operator.as_str()).or_insert(0);
                *count += 1;
                bodies.extend(node.bodies());
                if *count == 1 && !self.custom_operators.contains_key(&node.operator) {
                    bodies.extend(self.file.functions.get(&node.operator).map(|f| &f.body));
                }
            }
        }
        counts
    }

    /// Refuses a model that has operators which the engine lacks, and names them all.
    pub fn check_supported(&self) -> Result<()> {
        let mut lacking: Vec<&str> = self.operator_counts().into_keys().collect();
        lacking.retain(|&name| {
            ops::find(name).is_none()
                && !self.file.functions.contains_key(name)
                && !self.custom_operators.contains_key(name)
        });
        if lacking.is_empty() { Ok(()) } else { ops::refuse(&lacking) }
    }

    /// The graph for `arguments`, which are in the order of [`inputs`](Self::inputs) and all
    /// become inputs of the graph.
    ///
    /// `outputs` may name any tensors of the model, and defaults to its outputs. Where computed
    /// data decides a shape or a branch, that data is computed here, on the CPU.
    pub fn lower(&self, arguments: &[Argument], outputs: Option<&[&str]>) -> Result<Graph> {
        Ok(self.lower_with(arguments, outputs, &evaluate_on_cpu)?.graph)
    }

    /// As [`lower`](Self::lower), with `evaluator` computing the data that decides shapes.
    pub fn lower_with(
        &self,
        arguments: &[Argument],
        outputs: Option<&[&str]>,
        evaluator: Evaluator,
    ) -> Result<Lowered> {
        check_input_count(self.inputs().len(), arguments.len())?;
        let builder = Builder::within(self.limits);
        let inputs = self.inputs().iter().zip(arguments);
        let inputs =
            inputs.map(|(input, argument)| builder.input(&input.name, argument.ty().clone()));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let names = self.output_names(outputs)?;
        let lowering = Lowering::new(self, &builder, arguments, evaluator);
        for (name, value) in names.iter().zip(lowering.run(&inputs, &names)?) {
            builder.output(*name, value);
        }
        let host_nodes = lowering.into_host_nodes();
        Ok(Lowered { graph: builder.finish(), host_nodes })
    }

    pub(super) fn output_names<'a>(&'a self, asked: Option<&[&'a str]>) -> Result<Vec<&'a str>> {
        let body = &self.file.body;
        let Some(asked) = asked else {
            return Ok(body.outputs.iter().map(String::as_str).collect());
        };
        let results = body.nodes.iter().flat_map(|node| &node.outputs);
        let defined: BTreeSet<&str> =
            results.chain(&body.inputs).chain(body.weights.keys()).map(String::as_str).collect();
        match asked.iter().find(|name| !defined.contains(*name)) {
            Some(name) => Err(Error::Input(format!(
                "the model has no tensor `{name}`; its outputs are {:?}",
                body.outputs
            ))),
            None => Ok(asked.to_vec()),
        }
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("Model");
        fields
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}

fn evaluate_on_cpu(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    cpu::evaluate(graph, inputs, 0)
}
