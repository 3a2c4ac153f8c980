//! Turns an agent's observation into a policy's row of numbers, and a row into its action.

use super::{
    Action, Observation,
    observation::{Kind, Reading},
    policy::{Policy, Sensor},
};
use crate::{
    InferError,
    batch::Answers,
    error::{Result, refuse},
    model::position,
};

type Float = [u8; size_of::<f32>()];

/// [`Policy::ask`] for many agents in the commonest case, in which each has `len` good values and
/// nothing else. In any other case it adds nothing, and gives false.
pub(super) fn ask_plainly<'a>(
    observations: impl ExactSizeIterator<Item = &'a Observation>,
    len: usize,
    rows: &mut Vec<u8>,
) -> bool {
    let (start, row_bytes) = (rows.len(), len * size_of::<Float>());
    rows.resize(start + observations.len() * row_bytes, 0);
    let fill = |(row, observation): (&mut [u8], &Observation)| {
        let values = bytemuck::cast_slice(&observation.joined);
        let is_plain = observation.details.is_none() && values.len() == row.len();
        if is_plain {
            row.copy_from_slice(values);
        }
        is_plain
    };
    let added = &mut rows[start..];
    let is_good =
        added.chunks_exact_mut(row_bytes).zip(observations).all(fill) && are_finite(added);
    if !is_good {
        rows.truncate(start);
    }
    is_good
}

/// The answers of one round.
#[derive(Clone, Copy)]
pub(super) struct AnswerRows<'a> {
    floats: &'a [Float],
    len: usize,
    continuous: usize,
    memory_len: usize,
}

impl<'a> AnswerRows<'a> {
    /// Sets an agent's action from its row, and gives its next memory.
    #[inline(always)]
    pub fn answer(self, row: usize, tick: u64, action: &mut Action) -> &'a [Float] {
        let (actions, memory) = self.row(row).split_at(self.len - self.memory_len);
        action.set(actions, self.continuous, tick);
        memory
    }

    #[inline(always)]
    fn row(self, row: usize) -> &'a [Float] {
        &self.floats[row * self.len..][..self.len]
    }
}

impl Policy {
    /// The length of a question, if it holds nothing but observations.
    pub fn plain_len(&self) -> Option<usize> {
        let is_plain = self.mask_len == 0 && self.memory_len == 0 && self.observation_len > 0;
        is_plain.then_some(self.observation_len)
    }

    /// Adds an agent's question to `rows`, with zeros for pictures. After an error, a part of it
    /// may have been added.
    pub fn ask(&self, observation: &Observation, memory: &[f32], rows: &mut Vec<u8>) -> Result<()> {
        self.add_sensors(observation, rows)?;
        self.add_mask(observation.details.as_ref().map_or(&[], |details| &details.mask), rows)?;
        let (expected, given) = (self.memory_len, memory.len());
        match expected {
            0 => Ok(()),
            _ if given == 0 || given == expected => add(rows, memory, expected, "the memory"),
            _ => refuse(format!(
                "the model remembers {expected} values, but the agent's state has {given}: reset it"
            )),
        }
    }

    fn add_sensors(&self, observation: &Observation, rows: &mut Vec<u8>) -> Result<()> {
        let (named, mut joined) = (observation.named(), &observation.joined[..]);
        for reading in named {
            position(self.sensors.iter().map(|sensor| &sensor.port), &reading.name, "observation")?;
        }
        let reading = |sensor: &Sensor| named.iter().find(|own| own.name == sensor.port.name);
        let unnamed = self.sensors.iter().filter(|sensor| reading(sensor).is_none());
        let (expected, given) = (unnamed.clone().map(|s| s.ty.len()).sum::<usize>(), joined.len());
        if expected != given {
            let inputs: Vec<_> = unnamed.map(|sensor| sensor.port.to_string()).collect();
            let inputs = inputs.join(", ");
            return refuse(format!(
                "the model observes {expected} values ({inputs}), but got {given}"
            ));
        }
        for sensor in &self.sensors {
            let values = match reading(sensor) {
                Some(reading) => sensor.values_of(reading)?,
                None => joined.split_off(..sensor.ty.len()).expect("the lengths add up"),
            };
            add(rows, values, sensor.ty.len(), &sensor.port)?;
        }
        Ok(())
    }

    fn add_mask(&self, mut allowed: &[bool], rows: &mut Vec<u8>) -> Result<()> {
        let (expected, given) = (self.mask_len, allowed.len());
        if given != 0 && given != expected {
            return refuse(format!(
                "the model can mask {expected} actions, but the mask has {given}"
            ));
        }
        let mask = (0..expected).map(|at| f32::from(allowed.get(at).is_none_or(|&is| is)));
        rows.extend(mask.flat_map(f32::to_ne_bytes));
        for (index, &len) in self.layout.branches.iter().enumerate() {
            if allowed.split_off(..len).is_some_and(|branch| !branch.contains(&true)) {
                return refuse(format!("the mask blocks every action of branch {index}"));
            }
        }
        Ok(())
    }

    pub fn answer_rows<'a>(&self, answers: &'a Answers) -> AnswerRows<'a> {
        AnswerRows {
            floats: answers.outputs[0].as_chunks().0,
            len: self.answer_len,
            continuous: self.layout.continuous,
            memory_len: self.memory_len,
        }
    }

    #[cold]
    pub fn check_answer(&self, answers: &Answers, row: usize) -> Result<()> {
        if let Some(error) = answers.failure(row) {
            return Err(error.clone());
        }
        let mut values = self.answer_rows(answers).row(row).iter().copied().map(f32::from_ne_bytes);
        match values.find(|value| !value.is_finite()) {
            Some(value) => refuse(format!("the policy's answer to this observation holds {value}")),
            None => Ok(()),
        }
    }
}

/// Whether [`Policy::check_answer`] would pass every row.
pub(super) fn are_sound(answers: &Answers) -> bool {
    !answers.has_failures() && are_finite(&answers.outputs[0])
}

impl Sensor {
    fn values_of<'a>(&self, reading: &'a Reading) -> Result<&'a [f32]> {
        let (port, expected, given) = (&self.port, self.ty.len(), reading.values.len());
        let each = self.ty.shape.last().copied().unwrap_or(1);
        match reading.kind {
            Kind::Whole if given != expected => {
                refuse(format!("{port} takes {expected} values, but got {given}"))
            }
            Kind::Entities if given > expected || !given.is_multiple_of(each) => refuse(format!(
                "{port} takes up to {expected} values, {each} for an entity, but got {given}"
            )),
            Kind::Whole | Kind::Entities => Ok(&reading.values),
            Kind::Pictures if cfg!(feature = "render") => Ok(&[]),
            Kind::Pictures => Err(InferError::NoRenderer),
        }
    }
}

/// Adds `values`, and zeros up to `len`.
fn add(rows: &mut Vec<u8>, values: &[f32], len: usize, what: impl std::fmt::Display) -> Result<()> {
    if !are_finite(bytemuck::cast_slice(values))
        && let Some(at) = values.iter().position(|value| !value.is_finite())
    {
        return refuse(format!("value {at} of {what} is {}", values[at]));
    }
    rows.extend_from_slice(bytemuck::cast_slice(values));
    rows.resize(rows.len() + (len - values.len()) * size_of::<Float>(), 0);
    Ok(())
}

/// With no early exit, so that it compiles to vector instructions.
fn are_finite(floats: &[u8]) -> bool {
    let values = floats.as_chunks().0.iter().copied().map(f32::from_ne_bytes);
    values.fold(true, |all, value| all & value.is_finite())
}
