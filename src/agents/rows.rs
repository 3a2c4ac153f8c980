//! Turns an agent's observation into a policy's row of numbers, and a row into its action.

use super::{
    Action, Observation,
    observation::{Kind, Reading},
    policy::{Policy, Sensor},
};
use crate::{InferError, batch::Answers, error::Result, model::position};
use bevy::math::Vec4;

type Float = [u8; size_of::<f32>()];

/// [`Policy::ask`] for the commonest case, which is `len` good values and nothing else. Gives whether
/// this is that case.
#[inline(always)]
pub(super) fn ask_plainly(
    observation: &Observation,
    len: Option<usize>,
    rows: &mut Vec<u8>,
) -> bool {
    let joined = &observation.joined[..];
    let is_good = observation.details.is_none() && Some(joined.len()) == len && are_finite(joined);
    if is_good {
        // In pieces of fixed size, since a call to copy so little takes longer than the copy.
        let (fours, rest) = joined.as_chunks::<4>();
        fours.iter().for_each(|four| rows.extend_from_slice(bytemuck::bytes_of(four)));
        rest.iter().for_each(|value| rows.extend_from_slice(&value.to_ne_bytes()));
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
        (self.mask_len == 0 && self.memory_len == 0).then_some(self.observation_len)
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
            _ => bad(format!(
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
            return bad(format!(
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
            return bad(format!("the model can mask {expected} actions, but the mask has {given}"));
        }
        let mask = (0..expected).map(|at| f32::from(allowed.get(at).is_none_or(|&is| is)));
        rows.extend(mask.flat_map(f32::to_ne_bytes));
        for (index, &len) in self.layout.branches.iter().enumerate() {
            if allowed.split_off(..len).is_some_and(|branch| !branch.contains(&true)) {
                return bad(format!("the mask blocks every action of branch {index}"));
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
            Some(value) => bad(format!("the policy's answer to this observation holds {value}")),
            None => Ok(()),
        }
    }
}

/// Whether [`Policy::check_answer`] would pass every row.
pub(super) fn are_sound(answers: &Answers) -> bool {
    let floats = answers.outputs[0].as_chunks().0.iter().copied().map(f32::from_ne_bytes);
    !answers.has_failures() && floats.fold(true, |all, value| all & value.is_finite())
}

impl Sensor {
    fn values_of<'a>(&self, reading: &'a Reading) -> Result<&'a [f32]> {
        let (port, expected, given) = (&self.port, self.ty.len(), reading.values.len());
        let each = self.ty.shape.last().copied().unwrap_or(1);
        match reading.kind {
            Kind::Whole if given != expected => {
                bad(format!("{port} takes {expected} values, but got {given}"))
            }
            Kind::Entities if given > expected || !given.is_multiple_of(each) => bad(format!(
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
    if !are_finite(values)
        && let Some(at) = values.iter().position(|value| !value.is_finite())
    {
        return bad(format!("value {at} of {what} is {}", values[at]));
    }
    rows.extend_from_slice(bytemuck::cast_slice(values));
    rows.resize(rows.len() + (len - values.len()) * size_of::<Float>(), 0);
    Ok(())
}

/// Looks at four values at a time, which is one vector instruction on any processor.
#[inline(always)]
fn are_finite(values: &[f32]) -> bool {
    let (fours, rest) = values.as_chunks::<4>();
    fours.iter().all(|&four| Vec4::from(four).is_finite_mask().all())
        && rest.iter().all(|value| value.is_finite())
}

pub(super) fn bad<T>(why: String) -> Result<T> {
    Err(InferError::Binding(why))
}
