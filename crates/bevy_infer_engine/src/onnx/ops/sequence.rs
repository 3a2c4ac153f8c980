//! Lists of tensors within a model. They exist only while it is lowered.

use super::{Operator, one, shape::cut};
use crate::{
    Result, Tensor, Value,
    error::ensure,
    onnx::{Call, positive, sizes},
};

pub(super) const OPERATORS: &[Operator] = &[
    one("SequenceEmpty", |c| {
        c.ignore("dtype");
        c.sequence(&[])
    }),
    one("SequenceConstruct", |c| c.sequence(&c.args_from(0)?))
        .note("sequences work within a model, but cannot be its inputs or outputs."),
    one("SplitToSequence", split),
    one("SequenceLength", |c| Ok(c.constant(Tensor::scalar(c.items(0)?.len() as i64))))
        .on_sequences(),
    one("SequenceAt", |c| {
        let items = c.items(0)?;
        Ok(items[position(c, 1, items.len(), items.len())?])
    })
    .on_sequences(),
    one("SequenceInsert", |c| {
        let mut items = c.items(0)?;
        items.insert(position(c, 2, items.len(), items.len() + 1)?, c.arg(1)?);
        c.sequence(&items)
    })
    .on_sequences(),
    one("SequenceErase", |c| {
        let mut items = c.items(0)?;
        items.remove(position(c, 1, items.len(), items.len())?);
        c.sequence(&items)
    })
    .on_sequences(),
    one("ConcatFromSequence", concat).on_sequences(),
];

/// The position in input `index`, one of `places` in a list of `len`. It defaults to the last.
fn position(c: &Call, index: usize, len: usize, places: usize) -> Result<usize> {
    let given = c.optional(index).map_or(Ok(places as i64 - 1), |position| c.number(position))?;
    let from_start = if given < 0 { given + len as i64 } else { given };
    ensure!(
        (0..places as i64).contains(&from_start),
        "a sequence of {len} has no position {given}"
    );
    Ok(from_start as usize)
}

fn split(c: &Call) -> Result<Value> {
    let (x, given) = (c.arg(0)?, c.optional(1));
    let axis = c.axis_of(x, 0)?;
    let lens = match given {
        Some(lens) if c.rank(lens) > 0 => sizes(&c.list(lens)?)?,
        _ => {
            let (extent, len) =
                (c.extent(x, axis)?, given.map_or(Ok(1), |len| positive(c.number(len)?))?);
            c.check_trips(extent / len)?;
            (0..extent).step_by(len).map(|start| len.min(extent - start)).collect()
        }
    };
    let dropped: &[usize] =
        if c.flag("keepdims", true)? || given.is_some() { &[] } else { &[axis] };
    let items = cut(c, x, axis, &lens)?.into_iter().map(|item| c.squeeze(item, dropped));
    c.sequence(&items.collect::<Result<Vec<_>>>()?)
}

fn concat(c: &Call) -> Result<Value> {
    let mut items = c.items(0)?;
    ensure!(!items.is_empty(), "there is nothing to join");
    if c.flag("new_axis", false)? {
        let axis = crate::onnx::axis(c.required("axis", Call::int)?, c.rank(items[0]) + 1)?;
        items = items.into_iter().map(|item| c.unsqueeze(item, axis)).collect::<Result<_>>()?;
    }
    super::shape::concat(&c.with_inputs(items.into_iter().map(Some)))
}
