//! RNN, GRU and LSTM, unrolled over their steps.

use super::{
    Operator, activation::Activation, add_optional, index::narrow_indices, many, matrix::transposed,
};
use crate::{
    Result, Value,
    error::ensure,
    onnx::{Call, positive},
};

const UNROLLED: &str = "unrolled over its steps.";

pub(super) const OPERATORS: &[Operator] = &[
    many("RNN", |c| unroll(c, &RNN)).in_f32().note(UNROLLED),
    many("GRU", |c| unroll(c, &GRU)).in_f32().note(UNROLLED),
    many("LSTM", lstm).in_f32().note(UNROLLED),
];

/// What sets one recurrent operator apart.
struct Kind {
    gates: usize,
    /// How many tensors make the state. The first is the hidden one, which is also the output.
    states: usize,
    activations: &'static [&'static str],
    /// The next state, from one step's weighted input and the state before.
    step: fn(&Cell, Value, &[Value]) -> Result<Vec<Value>>,
}

const RNN: Kind = Kind { gates: 1, states: 1, activations: &["Tanh"], step: rnn_step };
const GRU: Kind = Kind { gates: 3, states: 1, activations: &["Sigmoid", "Tanh"], step: gru_step };
const LSTM: Kind =
    Kind { gates: 4, states: 2, activations: &["Sigmoid", "Tanh", "Tanh"], step: lstm_step };

/// The parameters of one direction.
struct Cell<'a> {
    c: &'a Call<'a>,
    direction: usize,
    size: usize,
    /// `[size, gates × size]`
    recurrence: Value,
    /// `[1, gates × size]`
    bias: Option<Value>,
    activations: &'a [Activation],
    clip: Option<f64>,
}

impl Cell<'_> {
    /// The columns of `count` gates, from `first`.
    fn gates(&self, x: Value, first: usize, count: usize) -> Result<Value> {
        self.c.slice(x, 1, first * self.size, count * self.size, 1)
    }

    /// The recurrent part of some gates.
    fn recur(&self, hidden: Value, first: usize, count: usize) -> Result<Value> {
        let product = self.c.matmul(hidden, self.gates(self.recurrence, first, count)?)?;
        add_optional(
            self.c,
            product,
            self.bias.map(|bias| self.gates(bias, first, count)).transpose()?,
        )
    }

    fn activate(&self, activation: usize, x: Value) -> Result<Value> {
        let x = self.clip.map_or(Ok(x), |limit| self.c.clamp(x, -limit, limit))?;
        self.activations[activation].apply(self.c, x)
    }
}

fn rnn_step(cell: &Cell, input: Value, state: &[Value]) -> Result<Vec<Value>> {
    Ok(vec![cell.activate(0, cell.c.add(input, cell.recur(state[0], 0, 1)?)?)?])
}

fn gru_step(cell: &Cell, input: Value, state: &[Value]) -> Result<Vec<Value>> {
    let (c, hidden) = (cell.c, state[0]);
    let gates = cell.activate(0, c.add(cell.gates(input, 0, 2)?, cell.recur(hidden, 0, 2)?)?)?;
    let (keep, reset) = (cell.gates(gates, 0, 1)?, cell.gates(gates, 1, 1)?);
    let recalled = match c.flag("linear_before_reset", false)? {
        true => c.mul(reset, cell.recur(hidden, 2, 1)?)?,
        false => cell.recur(c.mul(reset, hidden)?, 2, 1)?,
    };
    let candidate = cell.activate(1, c.add(cell.gates(input, 2, 1)?, recalled)?)?;
    Ok(vec![c.mul_add(keep, c.sub(hidden, candidate)?, candidate)?])
}

/// The gates come in the order input, output, forget, cell.
fn lstm_step(cell: &Cell, input: Value, state: &[Value]) -> Result<Vec<Value>> {
    let c = cell.c;
    let sums = c.add(input, cell.recur(state[0], 0, 4)?)?;
    let gate = |index, memory| {
        let peep =
            |all| c.mul(cell.gates(c.slice(all, 0, cell.direction, 1, 1)?, index, 1)?, memory);
        cell.activate(
            0,
            add_optional(c, cell.gates(sums, index, 1)?, c.optional(7).map(peep).transpose()?)?,
        )
    };
    let admit = gate(0, state[1])?;
    let retain =
        if c.flag("input_forget", false)? { c.sub(1.0, admit)? } else { gate(2, state[1])? };
    let candidate = cell.activate(1, cell.gates(sums, 3, 1)?)?;
    let memory = c.mul_add(retain, state[1], c.mul(admit, candidate)?)?;
    Ok(vec![c.mul(gate(1, memory)?, cell.activations[2].apply(c, memory)?)?, memory])
}

pub(super) fn lstm(c: &Call) -> Result<Vec<Value>> {
    unroll(c, &LSTM)
}

/// The activations of all directions. Each takes the next parameters that it has a use for.
fn activations(c: &Call, kind: &Kind, directions: usize) -> Result<Vec<Activation>> {
    let count = kind.activations.len() * directions;
    let names: Vec<&str> = match c.texts("activations")? {
        Some(names) => names.iter().map(String::as_str).collect(),
        None => kind.activations.repeat(directions),
    };
    ensure!(names.len() >= count, "it needs {count} activations");
    let numbers =
        |name| c.floats(name).map(|list| list.unwrap_or(&[]).iter().map(|&n| f64::from(n)));
    let (mut alphas, mut betas) = (numbers("activation_alpha")?, numbers("activation_beta")?);
    names[..count]
        .iter()
        .map(|name| Activation::named(name, || Ok(alphas.next()), || Ok(betas.next())))
        .collect()
}

fn unroll(c: &Call, kind: &Kind) -> Result<Vec<Value>> {
    let options: [(_, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let directions = c.choice("direction", &options)?;
    let batch_first = c.flag("layout", false)?;
    let swap_batch = |x| if batch_first { c.move_axis(x, 0, 1) } else { Ok(x) };
    let x = swap_batch(c.arg(0)?)?;
    let ([steps, batch, features], [stored, width, size]) = (c.dims(x)?, c.dims(c.arg(2)?)?);
    positive(steps as i64).map_err(|error| error.within("the number of steps"))?;
    ensure!(
        stored == directions.len()
            && width == kind.gates * size
            && c.count("hidden_size")?.is_none_or(|n| n == size),
        "recurrent weights of {} do not suit the attributes",
        c.ty(c.arg(2)?)
    );
    c.ignore("output_sequence");
    let activations = activations(c, kind, directions.len())?;
    let lens =
        c.optional(4).map(|lens| c.reshape(narrow_indices(c, lens)?, &[batch, 1])).transpose()?;

    // For each of the operator's outputs, one part for each direction.
    let mut parts = vec![Vec::new(); 1 + kind.states];
    for (direction, &backward) in directions.iter().enumerate() {
        let own = |x| c.index(x, 0, direction);
        let bias = |half| {
            c.optional(3)
                .map(|b| c.slice(c.reshape(own(b)?, &[2, width])?, 0, half, 1, 1))
                .transpose()
        };
        let weighted =
            c.matmul(c.reshape(x, &[steps * batch, features])?, transposed(c, own(c.arg(1)?)?)?)?;
        let weighted = c.reshape(add_optional(c, weighted, bias(0)?)?, &[steps, batch, width])?;
        let cell = Cell {
            c,
            direction,
            size,
            recurrence: transposed(c, own(c.arg(2)?)?)?,
            bias: bias(1)?,
            activations: &activations[direction * kind.activations.len()..],
            clip: c.float("clip")?,
        };
        let initial = |i: usize| {
            let given = c
                .optional(5 + i)
                .map_or(Ok(c.scalar(c.dtype(x), 0)), |all| own(swap_batch(all)?))?;
            // As in ONNX Runtime, a sequence of no steps ends in zeros.
            let given = lens.map_or(Ok(given), |lens| c.select(c.less(0.0, lens)?, given, 0.0))?;
            c.broadcast(given, &[batch, size])
        };
        let mut state = (0..kind.states).map(initial).collect::<Result<Vec<_>>>()?;
        c.check_trips(steps)?;
        let mut outputs = vec![state[0]; steps];
        for step in (0..steps).map(|i| if backward { steps - 1 - i } else { i }) {
            c.check_trips(steps)?;
            let mut next = (kind.step)(&cell, c.index(weighted, 0, step)?, &state)?;
            outputs[step] = next[0];
            if let Some(lens) = lens {
                let running = c.less(step as f64, lens)?;
                outputs[step] = c.select(running, next[0], 0.0)?;
                for (new, &old) in next.iter_mut().zip(&state) {
                    *new = c.select(running, *new, old)?;
                }
            }
            state = next;
        }
        let results = [c.stack(&outputs, 0)?].into_iter().chain(state);
        parts.iter_mut().zip(results).for_each(|(part, result)| part.push(result));
    }

    let sequence = c.stack(&parts[0], 1)?;
    let sequence = if batch_first { c.move_axis(sequence, 2, 0) } else { Ok(sequence) };
    [sequence]
        .into_iter()
        .chain(parts[1..].iter().map(|part| swap_batch(c.stack(part, 0)?)))
        .collect()
}
