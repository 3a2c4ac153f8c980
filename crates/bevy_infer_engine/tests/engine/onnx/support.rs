//! Writes small ONNX models in code.

use bevy_infer_engine::{
    Argument, DType, Graph, Model, Result, Tensor, cpu,
    graph::Element,
    onnx::proto::{self, AttributeProto, GraphProto, Message, ModelProto, NodeProto, TensorProto},
};

pub fn tensor<T: Element>(shape: &[usize], data: &[T]) -> Tensor {
    Tensor::new(shape, data.to_vec()).unwrap()
}

pub fn list<T: Element>(data: &[T]) -> Tensor {
    tensor(&[data.len()], data)
}

/// `0, 1, 2..` as `f32`.
pub fn counting(shape: &[usize]) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|i| i as f32).collect()).unwrap()
}

/// Numbers between -1 and 1 that change with `seed`.
pub fn noise(shape: &[usize], seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    let numbers = (0..shape.iter().product()).map(|_| random.f32() * 2.0 - 1.0);
    Tensor::new(shape, numbers.collect()).unwrap()
}

#[track_caller]
pub fn assert_close(actual: &Tensor, expected: &Tensor) {
    assert_eq!(actual.ty(), expected.ty());
    let (actual, expected) = (actual.to_vec::<f64>(), expected.to_vec::<f64>());
    let close = actual.iter().zip(&expected).all(|(a, e)| (a - e).abs() <= 1e-5 * e.abs().max(1.0));
    assert!(close, "{actual:?} is not {expected:?}");
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T>, cause: &str) {
    let message = result.err().expect("it is refused").to_string();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}

fn type_code(dtype: DType) -> i32 {
    use DType::*;
    let numbered = [(F32, 1), (U8, 2), (I8, 3), (I32, 6), (I64, 7), (Bool, 9), (F16, 10)];
    numbered.into_iter().find(|entry| entry.0 == dtype).unwrap().1
}

pub fn tensor_proto(name: &str, tensor: &Tensor) -> TensorProto {
    TensorProto {
        name: name.into(),
        dims: tensor.shape().iter().map(|&extent| extent as i64).collect(),
        data_type: type_code(tensor.dtype()),
        raw_data: tensor.bytes().to_vec().into(),
        ..Default::default()
    }
}

/// Splits at spaces; `_` is a name that is left out.
pub fn names(text: &str) -> Vec<String> {
    text.split_whitespace().map(|name| if name == "_" { "" } else { name }.into()).collect()
}

/// A node, written as `y = Add a b`.
pub fn node(text: &str) -> NodeProto {
    let (outputs, call) = text.split_once('=').unwrap();
    let mut input = names(call);
    let operator = input.remove(0);
    let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", &operator));
    NodeProto {
        input,
        output: names(outputs),
        op_type: op_type.into(),
        domain: domain.into(),
        ..Default::default()
    }
}

pub trait AttributeValue {
    fn proto(self) -> AttributeProto;
}

macro_rules! attribute_values {
    ($($rust:ty, $field:ident: $convert:expr;)*) => {$(
        impl AttributeValue for $rust {
            fn proto(self) -> AttributeProto {
                AttributeProto { $field: $convert(self), ..Default::default() }
            }
        }
    )*};
}
attribute_values! {
    i64, i: Some;
    f32, f: Some;
    &str, s: |text: &str| Some(text.into());
    Tensor, t: |tensor| Some(Box::new(tensor_proto("", &tensor)));
    Net, g: |net: Net| net.proto.graph.map(Box::new);
}

impl<const N: usize> AttributeValue for [i64; N] {
    fn proto(self) -> AttributeProto {
        AttributeProto { ints: self.into(), ..Default::default() }
    }
}

impl AttributeValue for AttributeProto {
    fn proto(self) -> AttributeProto {
        self
    }
}

/// A model, and data for its inputs.
#[derive(Clone)]
pub struct Net {
    pub proto: ModelProto,
    pub inputs: Vec<Tensor>,
}

impl Net {
    pub fn new(outputs: &str) -> Self {
        let output = |name| proto::ValueInfoProto { name, r#type: None };
        let graph = GraphProto {
            output: names(outputs).into_iter().map(output).collect(),
            ..Default::default()
        };
        let opset_import = vec![proto::OperatorSetIdProto { domain: String::new(), version: 21 }];
        let proto =
            ModelProto { ir_version: 10, graph: Some(graph), opset_import, ..Default::default() };
        Self { proto, inputs: Vec::new() }
    }

    /// A subgraph, whose inputs need no types.
    pub fn body(inputs: &str, outputs: &str) -> Self {
        let mut net = Self::new(outputs);
        let input = |name| proto::ValueInfoProto { name, r#type: None };
        net.graph().input = names(inputs).into_iter().map(input).collect();
        net
    }

    pub fn graph(&mut self) -> &mut GraphProto {
        self.proto.graph.as_mut().unwrap()
    }

    pub fn opset(mut self, version: i64) -> Self {
        self.proto.opset_import[0].version = version;
        self
    }

    /// Adds an input with no declared shape.
    pub fn input(mut self, name: &str, data: Tensor) -> Self {
        let tensor_type =
            Some(proto::TensorTypeProto { elem_type: type_code(data.dtype()), shape: None });
        let r#type = Some(proto::TypeProto { tensor_type });
        self.graph().input.push(proto::ValueInfoProto { name: name.into(), r#type });
        self.inputs.push(data);
        self
    }

    pub fn weight(mut self, name: &str, data: Tensor) -> Self {
        self.graph().initializer.push(tensor_proto(name, &data));
        self
    }

    pub fn node(mut self, text: &str) -> Self {
        self.graph().node.push(node(text));
        self
    }

    /// Gives the last node an attribute.
    pub fn with(mut self, name: &str, value: impl AttributeValue) -> Self {
        let attribute = AttributeProto { name: name.into(), ..value.proto() };
        self.graph().node.last_mut().unwrap().attribute.push(attribute);
        self
    }

    /// Defines the function `test.{name}` as a [`body`](Self::body).
    pub fn function(mut self, name: &str, mut body: Net) -> Self {
        let graph = body.graph();
        let names =
            |ports: &[proto::ValueInfoProto]| ports.iter().map(|p| p.name.clone()).collect();
        self.proto.functions.push(proto::FunctionProto {
            name: name.into(),
            domain: "test".into(),
            input: names(&graph.input),
            output: names(&graph.output),
            node: graph.node.clone(),
            ..Default::default()
        });
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.proto.encode_to_vec()
    }

    pub fn model(&self) -> Result<Model> {
        Model::from_bytes(self.bytes())
    }

    pub fn arguments(&self) -> Vec<Argument> {
        self.inputs.iter().cloned().map(Argument::Data).collect()
    }

    pub fn lower(&self) -> Result<Graph> {
        self.model()?.lower(&self.arguments(), None)
    }

    pub fn run_as(&self, model: &Model) -> Result<Vec<Tensor>> {
        cpu::evaluate(&model.lower(&self.arguments(), None)?, &self.inputs, 0)
    }

    pub fn run(&self) -> Result<Vec<Tensor>> {
        self.run_as(&self.model()?)
    }

    #[track_caller]
    pub fn assert_gives(&self, expected: &[Tensor]) {
        let actual = self.run().unwrap();
        assert_eq!(actual.len(), expected.len());
        for (actual, expected) in actual.iter().zip(expected) {
            assert_close(actual, expected);
        }
    }

    /// Checks that the model's two outputs are the same.
    #[track_caller]
    pub fn assert_agrees(&self) {
        let [first, second] = &self.run().unwrap()[..] else { panic!("it has two outputs") };
        assert_close(first, second);
    }
}
