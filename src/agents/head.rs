//! Turns a model's outputs into actions, by the conventions of the trainer that made it.

use crate::ActionPart;
use bevy_infer_engine::{
    Builder, Error, Model, Result, Value,
    graph::{Op, Reduction},
    onnx::Call,
};

// ML-Agents' outputs. The oldest files have only `ACTION`, whose kind `IS_CONTINUOUS` gives.
const CONTINUOUS: &str = "continuous_actions";
const DISCRETE: &str = "discrete_actions";
const BRANCHES: &str = "discrete_action_output_shape";
const ACTION: &str = "action";
const IS_CONTINUOUS: &str = "is_continuous_control";

/// The outputs of a model that an agent needs.
pub(super) struct Source<'a> {
    names: Vec<&'a str>,
    values: Vec<Value>,
    is_ml_agents: bool,
}

impl<'a> Source<'a> {
    /// Adds `model` to the graph. Unless ML-Agents made it, the action is its first output that is
    /// not `memory`.
    pub fn new(
        call: &Call,
        model: &'a Model,
        inputs: &[Value],
        memory: &[&'a str],
    ) -> Result<Self> {
        let declared = || model.outputs().iter().map(|output| output.name.as_str());
        let is_ml_agents = declared().any(|name| name == "version_number");
        let known = [CONTINUOUS, DISCRETE, BRANCHES, ACTION, IS_CONTINUOUS];
        let mut names: Vec<_> = match is_ml_agents {
            true => declared().filter(|name| known.contains(name)).collect(),
            false => declared().filter(|name| !memory.contains(name)).take(1).collect(),
        };
        if names.is_empty() {
            return Err(Error::Input("the model has no output that could be an action".into()));
        }
        names.extend(memory);
        Ok(Self { values: call.embed(model, inputs, Some(&names))?, names, is_ml_agents })
    }

    pub fn get(&self, name: &str) -> Option<Value> {
        self.names.iter().position(|own| *own == name).map(|index| self.values[index])
    }

    fn counts(&self, b: &Builder, name: &str) -> Option<Vec<usize>> {
        let counts = b.as_constant(self.get(name)?)?.to_vec::<u32>();
        Some(counts.into_iter().map(|count| count as usize).collect())
    }

    /// The continuous output and the discrete one.
    fn actions(&self, b: &Builder) -> (Option<Value>, Option<Value>) {
        let first = self.values[0];
        match (self.get(CONTINUOUS), self.get(DISCRETE)) {
            _ if !self.is_ml_agents && b.dtype(first).is_float() => (Some(first), None),
            _ if !self.is_ml_agents => (None, Some(first)),
            (None, None) if self.counts(b, IS_CONTINUOUS) == Some(vec![0]) => {
                (None, self.get(ACTION))
            }
            (None, None) => (self.get(ACTION), None),
            both => both,
        }
    }
}

/// How many actions there are of each kind.
#[derive(Clone)]
pub(super) struct Layout {
    pub continuous: usize,
    pub discrete: usize,
    /// The sizes of the branches that can be masked.
    pub branches: Vec<usize>,
    pub is_ml_agents: bool,
}

pub(super) struct Head {
    pub parts: Vec<ActionPart>,
    pub sampled: bool,
}

impl Head {
    pub fn mask_len(&self) -> usize {
        let logits = self.parts.iter().filter(|part| matches!(part, ActionPart::Logits(_)));
        logits.map(|part| part.len()).fold(0, usize::saturating_add)
    }

    /// The continuous actions, then the discrete ones.
    pub fn decode(
        &self,
        b: &Builder,
        source: &Source,
        mask: Value,
    ) -> Result<(Vec<Value>, Layout)> {
        let (floats, choices) = source.actions(b);
        let (mut continuous, mut logits) = self.split(b, floats)?;
        let (mut discrete, mut branches) = (Vec::new(), Vec::new());
        match choices {
            // The old layout gives log-probabilities, and tells its branches only by joining them.
            Some(joined) if b.dtype(joined).is_float() => logits.extend(match b.node(joined) {
                node if matches!(node.op, Op::Concat { .. }) => node.operands,
                _ => vec![joined],
            }),
            Some(indices) => {
                discrete.push(indices);
                branches = source.counts(b, BRANCHES).unwrap_or_default();
            }
            None => {}
        }
        let mut at = 0;
        for (index, &logits) in (0..).zip(&logits) {
            let len = b.ty(logits).len();
            let allowed = (!b.ty(mask).is_empty()).then(|| b.slice(mask, 0, at, len, 1));
            discrete.push(self.choose(b, b.flatten(logits)?, allowed.transpose()?, index)?);
            branches.push(len);
            at += len;
        }
        let total = |values: &[Value]| values.iter().map(|&value| b.ty(value).len()).sum();
        let layout = Layout {
            continuous: total(&continuous),
            discrete: total(&discrete),
            branches,
            is_ml_agents: source.is_ml_agents,
        };
        if layout.continuous + layout.discrete == 0 {
            return Err(Error::Input("the policy has no actions".into()));
        }
        continuous.extend(discrete);
        Ok((continuous, layout))
    }

    /// The continuous actions and the branches of logits that the settings find in `output`.
    fn split(&self, b: &Builder, output: Option<Value>) -> Result<(Vec<Value>, Vec<Value>)> {
        let (mut continuous, mut logits) = (Vec::new(), Vec::new());
        let described = self.parts.iter().map(|part| part.len()).fold(0, usize::saturating_add);
        let given = output.map_or(0, |output| b.ty(output).len());
        if described != 0 && described != given {
            return Err(Error::Input(format!(
                "the settings describe {described} numbers of action, but the model gives {given} \
                 floats; one that picks its own discrete action needs no `actions`"
            )));
        }
        let Some(output) = output.filter(|_| described != 0) else {
            return Ok((output.into_iter().collect(), logits));
        };
        let mut at = 0;
        for &part in &self.parts {
            let x = b.slice(b.flatten(output)?, 0, at, part.len(), 1)?;
            at += part.len();
            match part {
                ActionPart::Clamped(_, low, high) => {
                    continuous.push(b.clamp(x, f64::from(low), f64::from(high))?);
                }
                ActionPart::Rescaled(_, low, high) => {
                    let (low, high) = (f64::from(low), f64::from(high));
                    let unit = b.clamp(x, -1.0, 1.0)?;
                    continuous.push(b.mul_add(unit, (high - low) / 2.0, (high + low) / 2.0)?);
                }
                ActionPart::Logits(_) => logits.push(x),
                ActionPart::Skipped(_) => {}
            }
        }
        Ok((continuous, logits))
    }

    /// The largest of logits plus Gumbel noise is a draw from their softmax.
    fn choose(
        &self,
        b: &Builder,
        logits: Value,
        allowed: Option<Value>,
        branch: u32,
    ) -> Result<Value> {
        let mut scores = logits;
        if self.sampled {
            // Streams count down from the top, since the model's own count up from 0.
            let uniform = b.random_uniform(&b.shape(logits), u32::MAX - branch)?;
            // A GPU's logarithm may come out above zero just below 1.
            let gumbel = b.neg(b.log(b.max(b.neg(b.log(uniform)?)?, 1e-10)?)?)?;
            scores = b.add(b.cast(scores, b.dtype(gumbel))?, gumbel)?;
        }
        if let Some(allowed) = allowed {
            let floor = f64::from(f32::MIN);
            scores = b.select(b.less(allowed, 0.5)?, floor, b.max(scores, floor / 2.0)?)?;
        }
        b.reduce(Reduction::ArgMax, scores, &[0])
    }
}
