//! Small ONNX models. Each has an input "x" and an output "y".

use bevy::utils::default;
use bevy_infer::{
    DType, Tensor,
    engine::{self, Builder, Model, Signature, Value, onnx::proto::*},
};

/// A dimension of any length.
pub const FREE: i64 = -1;
pub const RGB: &[i64] = &[1, 3, FREE, FREE];

// ONNX's numbers for element types, attribute types and data locations.
const FLOAT: i32 = 1;
const UINT8: i32 = 2;
const INT64: i32 = 7;
const INTS: i32 = 7;
const EXTERNAL: i32 = 1;

pub fn identity(shape: &[i64]) -> Onnx {
    Onnx::default().input("x", shape).node("Identity", &["x"], "y").output("y")
}

pub fn invert() -> Onnx {
    let onnx = Onnx::default().input("x", RGB).weight("one", &[1], &[1.0]);
    onnx.node("Sub", &["one", "x"], "y").output("y")
}

/// A model from "x", of `shape`, to "y".
pub fn of(
    shape: &[i64],
    build: impl Fn(&Builder, Value) -> engine::Result<Value> + Send + Sync + 'static,
) -> Model {
    let extents: Vec<_> = shape.iter().map(|&extent| extent.try_into().ok()).collect();
    let port = |name, extents| vec![Signature::new(name, DType::F32, extents)];
    Model::from_fn(port("x", &extents), port("y", &[None; 4]), move |b, x| {
        Ok(vec![build(b, x[0])?])
    })
    .unwrap()
}

/// The input "gain" of some of these models.
pub fn gain_of(value: f32) -> Tensor {
    Tensor::new([1], vec![value]).unwrap()
}

/// Brings each channel to a mean of 0.5 and a deviation of 0.1.
pub fn instance_norm() -> Model {
    of(RGB, |b, x| b.add(b.standardize(x, &[2, 3], 0.1, 1e-5)?, 0.5))
}

/// Doubles rows of three.
pub fn double() -> Onnx {
    Onnx::default().input("x", &[FREE, 3]).node("Add", &["x", "x"], "y").output("y")
}

/// Multiplies a picture by the input "gain", which comes first.
pub fn gain() -> Onnx {
    Onnx::default().input("gain", &[1]).input("x", RGB).node("Mul", &["x", "gain"], "y").output("y")
}

/// Gives "x" the shape that the input "shape" holds.
pub fn reshape() -> Onnx {
    let onnx = Onnx::default().input("x", &[FREE]).typed_input("shape", INT64, &[2]);
    onnx.node("Reshape", &["x", "shape"], "y").output("y")
}

/// Keeps the positive elements, so the output's length depends on computed data.
pub fn positives() -> Onnx {
    let onnx = Onnx::default().input("x", &[FREE]).weight("zero", &[], &[0.0]);
    onnx.node("Greater", &["x", "zero"], "keep").node("Compress", &["x", "keep"], "y").output("y")
}

/// One step of Conway's Game of Life, with dead cells beyond the edges.
pub fn life() -> Onnx {
    Onnx::default()
        .input("x", &[1, 1, FREE, FREE])
        .weight("neighbours", &[1, 1, 3, 3], &[2.0, 2.0, 2.0, 2.0, 1.0, 2.0, 2.0, 2.0, 2.0])
        .node("Conv", &["x", "neighbours"], "score")
        .ints("pads", &[1; 4])
        // A cell lives on a score of 5, 6 or 7.
        .weight("six", &[], &[6.0])
        .weight("two", &[], &[2.0])
        .node("Sub", &["score", "six"], "offset")
        .node("Abs", &["offset"], "distance")
        .node("Sub", &["two", "distance"], "margin")
        .node("Relu", &["margin"], "alive")
        .node("Sign", &["alive"], "y")
        .output("y")
}

/// Averages a picture with its own 8x8 blocks, so it takes only multiples of 8.
pub fn skip_connection() -> Onnx {
    Onnx::default()
        .input("x", RGB)
        .node("AveragePool", &["x"], "small")
        .ints("kernel_shape", &[8, 8])
        .ints("strides", &[8, 8])
        .weight("scales", &[4], &[1.0, 1.0, 8.0, 8.0])
        .node("Resize", &["small", "", "scales"], "blocks")
        .node("Mean", &["x", "blocks"], "y")
        .output("y")
}

/// Returns a picture unchanged, by way of activations that are `factor` times as large.
pub fn magnify(factor: f32) -> Onnx {
    let step = factor.sqrt();
    Onnx::default()
        .input("x", RGB)
        .layer("x", step, 0.0, "larger")
        .layer("larger", step, 0.0, "largest")
        .layer("largest", 1.0 / step, 0.0, "smaller")
        .layer("smaller", 1.0 / step, 0.0, "y")
        .output("y")
}

/// The same, with the factor in the input "gain".
pub fn magnify_by_input() -> Onnx {
    Onnx::default()
        .input("x", RGB)
        .input("gain", &[1])
        .node("Mul", &["x", "gain"], "large")
        .layer("large", 1.0, 0.0, "hidden")
        .layer("hidden", 1.0, 0.0, "still_large")
        .node("Div", &["still_large", "gain"], "y")
        .output("y")
}

/// Returns a picture unchanged, by way of activations that are `offset` higher.
pub fn offset(offset: f32) -> Onnx {
    let onnx = Onnx::default().input("x", RGB);
    onnx.layer("x", 1.0, offset, "high").layer("high", 1.0, -offset, "y").output("y")
}

#[derive(Clone, Default)]
pub struct Onnx {
    graph: GraphProto,
    metadata: Vec<StringStringEntryProto>,
}

impl Onnx {
    pub fn input(self, name: &str, shape: &[i64]) -> Self {
        self.typed_input(name, FLOAT, shape)
    }

    fn typed_input(mut self, name: &str, elem_type: i32, shape: &[i64]) -> Self {
        let dim =
            |&length| Dimension { dim_value: (length != FREE).then_some(length), ..default() };
        let shape = TensorShapeProto { dim: shape.iter().map(dim).collect() };
        self.graph.input.push(port(name, elem_type, Some(shape)));
        self
    }

    pub fn output(mut self, name: &str) -> Self {
        self.graph.output.push(port(name, FLOAT, None));
        self
    }

    pub fn node(mut self, operator: &str, inputs: &[&str], output: &str) -> Self {
        let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
        self.graph.node.push(NodeProto {
            domain: domain.into(),
            op_type: operator.into(),
            input: inputs.iter().map(|&name| name.into()).collect(),
            output: vec![output.into()],
            ..default()
        });
        self
    }

    /// Sets an attribute of the last node.
    fn ints(mut self, name: &str, ints: &[i64]) -> Self {
        let attribute =
            AttributeProto { name: name.into(), ints: ints.into(), r#type: INTS, ..default() };
        self.graph.node.last_mut().unwrap().attribute.push(attribute);
        self
    }

    fn weight(mut self, name: &str, shape: &[i64], values: &[f32]) -> Self {
        self.graph.initializer.push(TensorProto {
            name: name.into(),
            dims: shape.into(),
            data_type: FLOAT,
            raw_data: Bytes::copy_from_slice(bytemuck::cast_slice(values)),
            ..default()
        });
        self
    }

    /// `max(input * scale + bias, 0)` as a convolution, which half precision applies to.
    fn layer(self, input: &str, scale: f32, bias: f32, output: &str) -> Self {
        let [weights, biases, sum] =
            ["weights", "biases", "sum"].map(|part| format!("{output}.{part}"));
        let diagonal = [scale, 0.0, 0.0, 0.0, scale, 0.0, 0.0, 0.0, scale];
        self.weight(&weights, &[3, 3, 1, 1], &diagonal)
            .weight(&biases, &[3], &[bias; 3])
            .node("Conv", &[input, &weights, &biases], &sum)
            .node("Relu", &[&sum], output)
    }

    pub fn metadata(mut self, key: &str, value: &str) -> Self {
        self.metadata.push(entry(key, value));
        self
    }

    /// The same model with `uint8` inputs and outputs.
    pub fn of_bytes(mut self) -> Self {
        for port in self.graph.input.iter_mut().chain(&mut self.graph.output) {
            port.r#type.as_mut().unwrap().tensor_type.as_mut().unwrap().elem_type = UINT8;
        }
        self
    }

    /// Moves the first weight out, and returns the contents of its `file`.
    pub fn with_weights_in(mut self, file: &str) -> (Self, Vec<u8>) {
        let weight = &mut self.graph.initializer[0];
        weight.data_location = EXTERNAL;
        weight.external_data = vec![entry("location", file)];
        let contents = std::mem::take(&mut weight.raw_data).to_vec();
        (self, contents)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let model = ModelProto {
            ir_version: 8,
            graph: Some(self.graph.clone()),
            opset_import: vec![OperatorSetIdProto { version: 17, ..default() }],
            metadata_props: self.metadata.clone(),
            ..default()
        };
        model.encode_to_vec()
    }

    pub fn model(&self) -> Model {
        Model::from_bytes(self.bytes()).unwrap()
    }
}

fn port(name: &str, elem_type: i32, shape: Option<TensorShapeProto>) -> ValueInfoProto {
    let tensor_type = Some(TensorTypeProto { elem_type, shape });
    ValueInfoProto { name: name.into(), r#type: Some(TypeProto { tensor_type }) }
}

fn entry(key: &str, value: &str) -> StringStringEntryProto {
    StringStringEntryProto { key: key.into(), value: value.into() }
}
