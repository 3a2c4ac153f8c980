//! Finds the data of values that decide a shape or a branch.

use std::collections::{BTreeSet, HashMap};

use super::{Call, Lowering};
use crate::{
    Argument, Builder, Error, Result, Tensor, Value, cpu,
    error::ensure,
    graph::{Element, Op},
    limits::check_rank,
    onnx::product,
};

impl Call<'_> {
    /// The data of a value that decides a shape or a branch. Unless the value is a constant, the
    /// graph then holds only for the inputs that it was lowered with.
    pub fn data(&self, value: Value) -> Result<Tensor> {
        self.data_keeping(value, &[])
    }

    /// As [`data`](Self::data), remembering those of `keep` that are computed on the way.
    pub(crate) fn data_keeping(&self, value: Value, keep: &[Value]) -> Result<Tensor> {
        Ok(self.lowering.data(&[value], keep, &self.node.label)?.remove(0))
    }

    /// The data of the values that an operator is computed from on the CPU.
    pub(crate) fn host_data(&self, values: &[Value]) -> Result<Vec<Tensor>> {
        if values.iter().any(|&value| self.as_constant(value).is_none()) {
            self.lowering.note_host_node(&self.node.label);
        }
        let data = self.lowering.data(values, &[], &self.node.label)?;
        self.spend_on_folding(data.iter().map(|tensor| tensor.ty().len() as u64).sum())?;
        Ok(data)
    }

    /// The data of a list of numbers, such as a shape.
    pub(crate) fn list<T: Element>(&self, value: Value) -> Result<Vec<T>> {
        self.check_table(&self.shape(value))?;
        Ok(self.data(value)?.to_vec())
    }

    /// The data of a single number.
    pub(crate) fn number<T: Element>(&self, value: Value) -> Result<T> {
        ensure!(self.ty(value).len() == 1, "{} stands where one number must", self.ty(value));
        Ok(self.list(value)?[0])
    }

    /// Integers that were the attribute `name` in older opsets, and are input `index` now.
    pub(crate) fn ints_or_input(&self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        match self.optional(index) {
            Some(value) => self.list(value).map(Some),
            None => Ok(self.ints(name)?.map(<[i64]>::to_vec)),
        }
    }

    /// Counts a table of numbers against the limits, before it is computed on the CPU.
    pub(crate) fn check_table(&self, shape: &[usize]) -> Result<()> {
        // Tables are built in 64 bits, with a copy or two alive at once.
        const BYTES_PER_ENTRY: u64 = 32;
        check_rank(shape.len())?;
        let entries = product(shape) as u64;
        self.check_room(entries.saturating_mul(BYTES_PER_ENTRY))?;
        self.spend_on_folding(entries)
    }
}

impl Lowering<'_> {
    /// The data of `wanted`, for the node `label`. Those of `keep` that are computed on the way
    /// are remembered, so that a loop does not start over on each trip.
    fn data(&self, wanted: &[Value], keep: &[Value], label: &str) -> Result<Vec<Tensor>> {
        let mut missing = Vec::new();
        for &value in wanted {
            if self.at_hand(value)?.is_none() {
                missing.push(value);
            }
        }
        if !missing.is_empty() {
            self.check_growth()?;
            self.compute(&missing, keep, label)?;
        }
        let found = wanted.iter().map(|&value| self.at_hand(value));
        found.map(|data| Ok(data?.expect("it has just been computed"))).collect()
    }

    pub(super) fn note_host_node(&self, label: &str) {
        self.host_nodes.borrow_mut().insert(label.into());
    }

    /// The data of `value`, if that takes no computing.
    fn at_hand(&self, value: Value) -> Result<Option<Tensor>> {
        match self.builder.node(value).op {
            Op::Constant(tensor) => Ok(Some(tensor)),
            Op::Seed => self.builder.fix_seed(self.model.seed).map(Some),
            Op::Input(index) => {
                let Some(Argument::Data(tensor)) = self.arguments.get(index) else {
                    let name = self.builder.with_graph(|graph| graph.inputs()[index].name.clone());
                    return Err(Error::Input(format!(
                        "a shape or branch depends on the data of `{name}`, so give that input as a tensor"
                    )));
                };
                self.builder.mark_decisive(index);
                Ok(Some(tensor.clone()))
            }
            _ => Ok(self.known.borrow().get(&value).cloned()),
        }
    }

    /// Runs the part of the graph that lies between the data at hand and `wanted`.
    fn compute(&self, wanted: &[Value], keep: &[Value], label: &str) -> Result<()> {
        let part = Builder::within(self.builder.limits());
        let (mut copies, mut inputs) = (HashMap::new(), Vec::new());
        let mut steps = BTreeSet::new();
        let mut pending = wanted.to_vec();
        while let Some(value) = pending.pop() {
            if copies.contains_key(&value) || steps.contains(&value) {
                continue;
            }
            if let Some(tensor) = self.builder.as_constant(value) {
                copies.insert(value, part.weight(tensor));
            } else if let Some(tensor) = self.at_hand(value)? {
                copies.insert(value, part.input(inputs.len().to_string(), tensor.ty().clone())?);
                inputs.push(tensor);
            } else {
                steps.insert(value);
                pending.extend(self.builder.node(value).operands);
            }
        }
        for &value in &steps {
            let node = self.builder.node(value);
            let operands: Vec<_> = node.operands.iter().map(|operand| copies[operand]).collect();
            self.builder.with_graph(|graph| part.set_label(graph.label(value)));
            copies.insert(value, part.push(node.op, &operands, node.ty)?);
        }

        let kept = keep.iter().filter(|value| steps.contains(value));
        let outputs: Vec<Value> = wanted.iter().chain(kept).copied().collect();
        outputs.iter().for_each(|value| part.output(label, copies[value]));
        let part = part.finish();
        let results = if inputs.is_empty() {
            // What depends on no input is a constant that was too large to fold unasked.
            let computed = part.values().filter(|&value| part.constant(value).is_none());
            self.builder.check_room(computed.map(|value| part.ty(value).bytes()).sum())?;
            self.builder.spend_on_folding(part.work())?;
            cpu::evaluate(&part, &[], 0)?
        } else {
            self.builder.spend_on_run(part.work())?;
            self.note_host_node(label);
            (self.evaluator)(&part, &inputs)?
        };
        results.iter().for_each(|tensor| self.builder.count_constant(tensor.ty().bytes()));
        self.known.borrow_mut().extend(outputs.into_iter().zip(results));
        Ok(())
    }
}
