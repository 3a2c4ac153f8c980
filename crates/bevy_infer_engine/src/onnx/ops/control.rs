//! Branches and loops. A branch is chosen, and a loop unrolled, as the model is lowered.

use super::{Operator, many};
use crate::{
    Result, Tensor, TensorType, Value,
    error::ensure,
    onnx::{Call, axis, unsupported},
};

pub(super) const OPERATORS: &[Operator] = &[
    many("If", branch).note("the condition decides the plan."),
    many("Loop", repeat)
        .on_sequences()
        .note("unrolled; the trip count and the condition decide the plan."),
    many("Scan", scan).note("unrolled; `sequence_lens` of opset 8 is refused."),
];

fn branch(c: &Call) -> Result<Vec<Value>> {
    let mut names = ["else_branch", "then_branch"];
    if c.number(c.arg(0)?)? {
        names.reverse();
    }
    c.ignore(names[1]);
    c.subgraph(names[0], &[])
}

/// The state that a loop carries, and what each trip has added to the outputs that it collects.
struct Trips {
    state: Vec<Value>,
    collected: Vec<Vec<Value>>,
}

impl Trips {
    fn new(state: Vec<Value>) -> Self {
        Self { state, collected: Vec::new() }
    }

    /// Takes the results of a trip: the next state, then one item for each collected output.
    fn record(&mut self, mut results: Vec<Value>) -> Result<()> {
        ensure!(results.len() >= self.state.len(), "its body gives too few outputs");
        let items = results.split_off(self.state.len());
        self.collected.resize(items.len(), Vec::new());
        self.collected.iter_mut().zip(items).for_each(|(list, item)| list.push(item));
        self.state = results;
        Ok(())
    }

    fn finish(self, stack: impl Fn(usize, &[Value]) -> Result<Value>) -> Result<Vec<Value>> {
        let stacked = self.collected.iter().enumerate().map(|(i, items)| stack(i, items));
        self.state.into_iter().map(Ok).chain(stacked).collect()
    }
}

fn repeat(c: &Call) -> Result<Vec<Value>> {
    let most = c.optional(0).map_or(Ok(i64::MAX), |count| c.number(count))?;
    let tested = c.optional(1);
    let condition = tested.unwrap_or_else(|| c.constant(Tensor::scalar(true)));
    let mut trips = Trips::new([vec![condition], c.args_from(2)?].concat());
    let run = |trips: &mut Trips, index: i64| {
        let inputs = [&[c.constant(Tensor::scalar(index))], &trips.state[..]].concat();
        trips.record(c.subgraph("body", &inputs)?)
    };
    let holds = |state: &[Value]| -> Result<bool> {
        Ok(tested.is_none() || c.data_keeping(state[0], state)?.to_vec::<bool>() == [true])
    };
    let mut count = 0;
    while count < most && holds(&trips.state)? {
        c.check_trips(count as usize + 1)?;
        run(&mut trips, count)?;
        count += 1;
    }
    c.ignore("body");
    if count == 0 && c.output_count() >= trips.state.len() {
        // Only a trial trip tells the types of the empty collected outputs.
        let start = trips.state.clone();
        run(&mut trips, 0)?;
        trips.state = start;
    }
    trips.state.remove(0);
    trips.finish(|_, items| c.slice(c.stack(items, 0)?, 0, 0, count as usize, 1))
}

fn scan(c: &Call) -> Result<Vec<Value>> {
    if c.opset() >= 9 {
        return scan_once(c, c.args_from(0)?, "scan_input_directions");
    }
    // Opset 8 has a batch axis in front of every input and output.
    if c.optional(0).is_some() {
        return unsupported("`sequence_lens`; export with opset 9 or newer");
    }
    let (inputs, batch) = (c.args_from(1)?, c.extent(c.arg(1)?, 0)?);
    let mut items = Trips::new(Vec::new());
    for item in 0..batch {
        c.check_trips(batch)?;
        let inputs = inputs.iter().map(|&x| c.index(x, 0, item)).collect::<Result<_>>()?;
        items.record(scan_once(c, inputs, "directions")?)?;
    }
    items.finish(|_, items| c.stack(items, 0))
}

fn scan_once(c: &Call, mut state: Vec<Value>, directions: &str) -> Result<Vec<Value>> {
    let count = c.required("num_scan_inputs", Call::count)?;
    ensure!(count <= state.len(), "it has fewer than {count} inputs");
    let settings = |name| {
        c.ints(name)
            .map(|list| move |i: usize| list.and_then(|list| list.get(i).copied()).unwrap_or(0))
    };
    let (input_axis, input_backward) = (settings("scan_input_axes")?, settings(directions)?);
    let (output_axis, output_backward) =
        (settings("scan_output_axes")?, settings("scan_output_directions")?);
    let orient = |x, backward: i64| if backward != 0 { c.flip(x, 0) } else { Ok(x) };

    let mut sequences = state.split_off(state.len() - count);
    for (i, x) in sequences.iter_mut().enumerate() {
        *x = orient(c.move_axis(*x, axis(input_axis(i), c.rank(*x))?, 0)?, input_backward(i))?;
    }
    let steps = c.extent(sequences[0], 0)?;
    ensure!(sequences.iter().all(|&x| c.shape(x)[0] == steps), "its sequences differ in length");
    // With no steps, a trial trip on zeros tells the types of the empty outputs.
    let item = |x, step| match steps {
        0 => c.full(&TensorType::new(c.dtype(x), &c.shape(x)[1..]), 0),
        _ => c.index(x, 0, step),
    };
    let mut trips = Trips::new(state.clone());
    for step in 0..steps.max(1) {
        c.check_trips(steps)?;
        let items = sequences.iter().map(|&x| item(x, step));
        let inputs: Result<Vec<_>> = trips.state.iter().copied().map(Ok).chain(items).collect();
        trips.record(c.subgraph("body", &inputs?)?)?;
    }
    if steps == 0 {
        trips.state = state;
    }
    trips.finish(|i, items| {
        let y = orient(c.slice(c.stack(items, 0)?, 0, 0, steps, 1)?, output_backward(i))?;
        c.move_axis(y, 0, axis(output_axis(i), c.rank(y))?)
    })
}
