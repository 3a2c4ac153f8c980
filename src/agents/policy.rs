//! A model as a function from one agent's row of numbers to another.
//!
//! A question holds the observations, the mask and the memory. An answer holds the continuous
//! actions, the discrete ones and the next memory.

use super::head::{Head, Layout, Source};
use crate::{
    InferError, NeuralModel, Normalization, Precision,
    batch::Work,
    error::{Result, refuse},
    model::position,
};
use bevy_infer_engine::{
    self as engine, Argument, Builder, DType, Dim, Graph, Model, Signature, Tensor, TensorType,
    Value,
    graph::{Binary, Op, Unary},
};
use std::sync::{Arc, OnceLock};

/// ML-Agents' names.
const MASK: &str = "action_masks";
const MEMORY: (&str, &str) = ("recurrent_in", "recurrent_out");
/// Godot RL's files take this and ignore it.
const DUMMY_STATE: &str = "state_ins";

pub(super) struct Policy {
    pub model: NeuralModel,
    pub work: Arc<Work>,
    pub sensors: Vec<Sensor>,
    pub observation_len: usize,
    pub mask_len: usize,
    pub memory_len: usize,
    pub answer_len: usize,
    pub layout: Layout,
}

/// An input that an agent observes.
pub(super) struct Sensor {
    pub port: Signature,
    pub ty: TensorType,
    /// Whether a picture in it goes from 0 to 255, by its type or because the model divides by that.
    pub takes_bytes: bool,
}

#[derive(Clone)]
struct Input {
    ty: TensorType,
    role: Role,
}

#[derive(Clone)]
enum Role {
    Sensor(Option<Normalization>),
    Mask,
    /// With the output that gives its next value.
    Memory(String),
    Dummy,
}

impl Policy {
    /// Blocks while the model is lowered.
    pub fn new(model: &NeuralModel, sampled: bool) -> Result<Self> {
        let (onnx, settings) = (model.onnx(), &model.settings().policy);
        for name in settings.normalization.keys().chain(settings.memory.keys()) {
            position(onnx.inputs(), name, "input")?;
        }
        let inputs = onnx.inputs().iter().map(|signature| Input::new(model, signature));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let with_role = |is: fn(&Role) -> bool| {
            onnx.inputs().iter().zip(&inputs).filter(move |(_, input)| is(&input.role))
        };
        let total = |is| with_role(is).map(|(_, input)| input.ty.len()).sum::<usize>();
        let sensors = with_role(|role| matches!(role, Role::Sensor(_)));
        let sensors: Vec<_> =
            sensors.map(|(port, input)| (port.clone(), input.ty.clone())).collect();
        let observation_len = total(|role| matches!(role, Role::Sensor(_)));
        let memory_len = total(|role| matches!(role, Role::Memory(_)));
        if observation_len == 0 {
            return refuse("the model takes no observation");
        }
        let head = Head { parts: settings.actions.clone(), sampled };
        let mask_len = head.mask_len().max(total(|role| matches!(role, Role::Mask)));
        let question_len = mask_len.saturating_add(observation_len + memory_len);

        let findings = Arc::new(OnceLock::new());
        let found = findings.clone();
        let onnx = if sampled { onnx.clone() } else { onnx.clone().without_sampling() };
        let row = |name| vec![Signature::new(name, DType::F32, &[None])];
        let wrapper = Model::from_fn(row("question"), row("answer"), move |call, question| {
            let (mut observed, mut remembered) = (0, observation_len + mask_len);
            let take = |at: &mut usize, len| {
                *at += len;
                call.slice(question[0], 0, *at - len, len, 1)
            };
            let mask = take(&mut { observation_len }, mask_len)?;
            let (mut values, mut sensed, mut next_memory) = (Vec::new(), Vec::new(), Vec::new());
            for Input { ty, role } in &inputs {
                let flat = match role {
                    Role::Sensor(None) => take(&mut observed, ty.len())?,
                    Role::Sensor(Some(by)) => normalize(call, take(&mut observed, ty.len())?, by)?,
                    Role::Mask => mask,
                    Role::Memory(output) => {
                        next_memory.push(output.as_str());
                        take(&mut remembered, ty.len())?
                    }
                    Role::Dummy => call.full(ty, 0)?,
                };
                let flat = if ty.dtype.is_float() { flat } else { call.unary(Unary::Round, flat)? };
                let value = call.cast(call.reshape(flat, &ty.shape)?, ty.dtype)?;
                values.push(value);
                sensed.extend(matches!(role, Role::Sensor(_)).then_some(value));
            }
            let source = Source::new(call, &onnx, &values, &next_memory)?;
            let (mut answer, layout) = head.decode(call, &source, mask)?;
            let scaled =
                sensed.iter().map(|&x| call.with_graph(|graph| is_divided_by_255(graph, x)));
            found.get_or_init(|| (layout, scaled.collect::<Vec<_>>()));
            answer.extend(next_memory.iter().filter_map(|name| source.get(name)));
            let flat = |&part: &Value| call.cast(call.flatten(part)?, DType::F32);
            let answer = answer.iter().map(flat).collect::<engine::Result<Vec<_>>>()?;
            Ok(vec![call.concat(&answer, 0)?])
        })?;
        let question = Argument::Type(TensorType::new(DType::F32, [question_len]));
        let graph = wrapper.lower(&[question], None)?;

        let (layout, scaled) = findings.get().expect("lowering has built the head").clone();
        let answer_len = graph.ty(graph.outputs()[0].value).len();
        if answer_len != layout.continuous + layout.discrete + memory_len {
            let why = "the model's memory outputs are not as long as its memory inputs";
            return Err(InferError::Settings(why.into()));
        }
        let sensors = sensors.into_iter().zip(scaled).map(|((port, ty), is_scaled)| Sensor {
            takes_bytes: is_scaled || ty.dtype == DType::U8,
            port,
            ty,
        });
        Ok(Self {
            model: model.clone(),
            // Masks and the indices of actions are beyond half precision.
            work: Work::new(graph, vec![0], Precision::Full),
            sensors: sensors.collect(),
            observation_len,
            mask_len,
            memory_len,
            answer_len,
            layout,
        })
    }
}

/// Stable-Baselines3's networks do this to their pictures.
fn is_divided_by_255(graph: &Graph, x: Value) -> bool {
    graph.values().map(|value| graph.node(value)).any(|node| {
        let divisor = || graph.constant(node.operands[1]).map(Tensor::to_vec::<f32>);
        node.op == Op::Binary(Binary::Div)
            && node.operands[0] == x
            && divisor() == Some(vec![255.0])
    })
}

impl Input {
    fn new(model: &NeuralModel, signature: &Signature) -> Result<Self> {
        let (settings, name) = (&model.settings().policy, signature.name.as_str());
        let role = match name {
            _ if let Some(output) = settings.memory.get(name) => Role::Memory(output.clone()),
            _ if name == MEMORY.0 => Role::Memory(MEMORY.1.into()),
            MASK => Role::Mask,
            DUMMY_STATE => Role::Dummy,
            _ => Role::Sensor(settings.normalization.get(name).cloned()),
        };
        // Recurrent layers keep their state's batch on its second axis.
        let is_batch = |axis| axis == 0 || matches!(role, Role::Memory(_));
        let extent = |(axis, dim): (usize, &Dim)| dim.fixed().or(is_batch(axis).then_some(1));
        let dims = signature.dims.as_ref();
        let shape = dims.and_then(|dims| dims.iter().enumerate().map(extent).collect());
        let Some::<Vec<_>>(shape) = shape else {
            return refuse(format!(
                "a policy must fix every axis but the batch, unlike {signature}"
            ));
        };
        let ty = TensorType::new(signature.dtype, shape);
        ty.check_size()?;
        if let Role::Sensor(Some(by)) = &role
            && [by.mean.len(), by.variance.len()] != [ty.len(); 2]
        {
            let (means, variances) = (by.mean.len(), by.variance.len());
            return Err(InferError::Settings(format!(
                "{signature} cannot be normalised by {means} means and {variances} variances"
            )));
        }
        Ok(Self { ty, role })
    }
}

fn normalize(b: &Builder, x: Value, by: &Normalization) -> engine::Result<Value> {
    let constant =
        |values: &[f32]| Tensor::new([values.len()], values.into()).map(|t| b.constant(t));
    let deviation = b.sqrt(b.add(constant(&by.variance)?, f64::from(by.epsilon))?)?;
    let clip = f64::from(by.clip);
    b.clamp(b.div(b.sub(x, constant(&by.mean)?)?, deviation)?, -clip, clip)
}
