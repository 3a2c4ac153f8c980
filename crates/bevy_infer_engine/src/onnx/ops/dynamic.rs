//! Operators whose result has a shape that depends on data. They pick their indices on the CPU.

use std::cmp::Ordering;

use super::{Operator, many, one};
use crate::{
    DType, Result, Tensor, Value,
    error::ensure,
    graph::strides,
    onnx::{Call, axis},
};

pub(super) const OPERATORS: &[Operator] = &[
    one("NonZero", non_zero),
    one("Compress", compress),
    many("Unique", unique),
    one("NonMaxSuppression", non_max_suppression),
];

fn indices(c: &Call, shape: &[usize], list: impl IntoIterator<Item = usize>) -> Result<Value> {
    c.check_table(shape)?;
    Ok(c.constant(Tensor::new(shape, list.into_iter().map(|index| index as i64).collect())?))
}

/// The row-major positions of the elements that are not zero.
fn true_positions(c: &Call, x: Value) -> Result<Vec<usize>> {
    let flags: Vec<bool> = c.host_data(&[x])?[0].to_vec();
    c.check_table(&[flags.iter().filter(|&&flag| flag).count()])?;
    Ok((0..flags.len()).filter(|&position| flags[position]).collect())
}

fn non_zero(c: &Call) -> Result<Value> {
    let x = c.arg(0)?;
    let (shape, positions) = (c.shape(c.with_rank(x, c.rank(x).max(1))?), true_positions(c, x)?);
    let coordinates =
        |(stride, extent): (usize, usize)| positions.iter().map(move |at| at / stride % extent);
    let rows = strides(&shape).into_iter().zip(shape.clone()).flat_map(coordinates);
    indices(c, &[shape.len(), positions.len()], rows)
}

/// The first input and its `axis`. Without that attribute, the input is flattened.
fn sliced_input(c: &Call) -> Result<(Value, usize)> {
    let x = c.arg(0)?;
    match c.int("axis")? {
        Some(given) => Ok((x, axis(given, c.rank(x))?)),
        None => Ok((c.flatten(x)?, 0)),
    }
}

fn compress(c: &Call) -> Result<Value> {
    let ((x, axis), mut kept) = (sliced_input(c)?, true_positions(c, c.arg(1)?)?);
    let extent = c.extent(x, axis)?;
    kept.retain(|&position| position < extent);
    c.pick(x, axis, &kept)
}

fn unique(c: &Call) -> Result<Vec<Value>> {
    let (x, axis) = sliced_input(c)?;
    let count = c.extent(x, axis)?;
    c.check_table(&c.shape(x))?;
    c.check_table(&[count])?;
    let data = c.host_data(&[c.move_axis(x, axis, 0)?])?.remove(0);
    // Floats order all types; the integers tell apart those that round to one float.
    let exact = if data.dtype() == DType::U64 {
        data.to_vec::<u64>()
    } else {
        data.to_vec::<i64>().iter().map(|&n| (n as u64) ^ (1 << 63)).collect()
    };
    let keys: Vec<(f64, u64)> =
        data.to_vec::<f64>().into_iter().map(|n| n + 0.0).zip(exact).collect();
    let width = keys.len() / count.max(1);
    let compare = |a: &usize, b: &usize| {
        let pairs = keys[a * width..][..width].iter().zip(&keys[b * width..]);
        let mut orders = pairs.map(|(a, b)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let mut order: Vec<usize> = (0..count).collect();
    order.sort_by(compare);
    let mut groups: Vec<&[usize]> = order.chunk_by(|a, b| compare(a, b).is_eq()).collect();
    if !c.flag("sorted", true)? {
        groups.sort_by_key(|group| group[0]);
    }

    let mut inverse = vec![0; count];
    for (number, group) in groups.iter().enumerate() {
        group.iter().for_each(|&member| inverse[member] = number);
    }
    let firsts: Vec<usize> = groups.iter().map(|group| group[0]).collect();
    Ok(vec![
        c.pick(x, axis, &firsts)?,
        indices(c, &[groups.len()], firsts)?,
        indices(c, &[count], inverse)?,
        indices(c, &[groups.len()], groups.iter().map(|group| group.len()))?,
    ])
}

/// A box, as its lower and upper end on each of two axes.
struct Extents([(f32, f32); 2]);

impl Extents {
    fn new(numbers: &[f32], from_centre: bool) -> Self {
        Self([0, 1].map(|axis| match (numbers[axis], numbers[axis + 2]) {
            (centre, len) if from_centre => (centre - len / 2.0, centre + len / 2.0),
            (a, b) => (a.min(b), a.max(b)),
        }))
    }

    fn area(&self) -> f32 {
        self.0.iter().map(|(low, high)| (high - low).max(0.0)).product()
    }

    /// Intersection over union.
    fn overlap(&self, other: &Self) -> f32 {
        let common = |axis: usize| {
            (self.0[axis].0.max(other.0[axis].0), self.0[axis].1.min(other.0[axis].1))
        };
        let shared = Self([0, 1].map(common)).area();
        shared / (self.area() + other.area() - shared)
    }
}

fn non_max_suppression(c: &Call) -> Result<Value> {
    let (boxes, scores) = (c.arg(0)?, c.arg(1)?);
    let [batch, classes, count] = c.dims(scores)?;
    ensure!(
        c.shape(boxes) == [batch, count, 4],
        "{} are no boxes for {}",
        c.ty(boxes),
        c.ty(scores)
    );
    let setting = |index| c.optional(index).filter(|&x| !c.ty(x).is_empty());
    let most = setting(2).map_or(Ok(0), |most| c.number::<i64>(most))?;
    let most_overlap = setting(3).map_or(Ok(0.0), |overlap| c.number::<f32>(overlap))?;
    let least_score = setting(4).map(|score| c.number::<f32>(score)).transpose()?;
    let from_centre = c.flag("center_point_box", false)?;

    let data = c.host_data(&[boxes, scores])?;
    let boxes: Vec<_> =
        data[0].to_vec::<f32>().chunks(4).map(|b| Extents::new(b, from_centre)).collect();
    let mut selected = Vec::new();
    for (row, scores) in data[1].to_vec::<f32>().chunks(count.max(1)).enumerate() {
        let boxes = &boxes[row / classes * count..];
        let mut candidates: Vec<usize> =
            (0..count).filter(|&i| least_score.is_none_or(|least| scores[i] > least)).collect();
        let rivals = (candidates.len() as u64).min(most.max(0) as u64);
        c.spend_on_folding(candidates.len() as u64 * rivals / 2)?;
        candidates.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let mut kept: Vec<usize> = Vec::new();
        for candidate in candidates {
            let suppressed =
                |&better: &usize| boxes[better].overlap(&boxes[candidate]) > most_overlap;
            if (kept.len() as i64) < most && !kept.iter().any(suppressed) {
                kept.push(candidate);
            }
        }
        selected.extend(kept.into_iter().flat_map(|i| [row / classes, row % classes, i]));
    }
    indices(c, &[selected.len() / 3, 3], selected)
}
