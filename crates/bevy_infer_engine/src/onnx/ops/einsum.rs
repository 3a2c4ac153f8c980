//! Einstein summation, as a chain of matrix products.

use std::collections::BTreeMap;

use crate::{
    Result, Value,
    error::ensure,
    graph::Coordinate,
    limits::check_rank,
    onnx::{Call, product},
};

/// Names an axis. The axes of an ellipsis, counted from its end, sort before all letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Dots(std::cmp::Reverse<usize>),
    Letter(char),
}

/// A tensor whose axes have distinct labels.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

struct Summation<'a> {
    c: &'a Call<'a>,
    extents: BTreeMap<Label, usize>,
}

pub(super) fn einsum(c: &Call) -> Result<Value> {
    let equation = c.required("equation", Call::text)?.replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(l, r)| (l, Some(r)));
    let (operands, subscripts) = (c.args_from(0)?, left.split(',').collect::<Vec<_>>());
    ensure!(
        operands.len() == subscripts.len(),
        "`{equation}` is not for {} inputs",
        operands.len()
    );

    let mut sum = Summation { c, extents: BTreeMap::new() };
    let mut uses: BTreeMap<Label, usize> = BTreeMap::new();
    let mut labelled = Vec::new();
    for (&operand, text) in operands.iter().zip(subscripts) {
        let shape = c.shape(operand);
        let labels = parse(text, shape.len().saturating_sub(text.replace("...", "").len()))?;
        ensure!(labels.len() == shape.len(), "`{text}` does not suit {shape:?}");
        for (&label, &extent) in labels.iter().zip(&shape) {
            let joint = sum.extents.entry(label).or_insert(1);
            ensure!(
                extent == *joint || extent == 1 || *joint == 1,
                "extents differ in `{equation}`"
            );
            *joint = if extent == 1 { *joint } else { extent };
            *uses.entry(label).or_default() += 1;
        }
        labelled.push((operand, labels));
    }
    let is_dots = |label: &Label| matches!(label, Label::Dots(_));
    let output = match right {
        Some(text) => parse(text, uses.keys().filter(|label| is_dots(label)).count())?,
        None => uses.keys().copied().filter(|label| is_dots(label) || uses[label] == 1).collect(),
    };
    ensure!(output.iter().all(|label| uses.contains_key(label)), "`{equation}` makes up an axis");

    let mut result: Option<Term> = None;
    for (operand, labels) in labelled {
        labels.iter().for_each(|label| *uses.entry(*label).or_default() -= 1);
        let needed = |label: &Label| output.contains(label) || uses[label] > 0;
        let term = sum.term(operand, &labels)?;
        result = Some(match result {
            Some(earlier) => sum.multiply(earlier, term, &needed)?,
            None => term,
        });
    }
    let result =
        sum.keep(result.expect("there is a subscript"), &|label| output.contains(label))?;
    sum.arrange(&result, &output.iter().map(std::slice::from_ref).collect::<Vec<_>>())
}

/// The labels of one subscript, whose ellipsis stands for `dots` axes.
fn parse(text: &str, dots: usize) -> Result<Vec<Label>> {
    let (before, after, dots) = text.split_once("...").map_or((text, "", 0), |(b, a)| (b, a, dots));
    check_rank(before.len() + after.len())?;
    ensure!(
        before.chars().chain(after.chars()).all(|c| c.is_ascii_alphabetic()),
        "`{text}` is no subscript"
    );
    let dots = (0..dots).rev().map(|from_end| Label::Dots(std::cmp::Reverse(from_end)));
    Ok(before
        .chars()
        .map(Label::Letter)
        .chain(dots)
        .chain(after.chars().map(Label::Letter))
        .collect())
}

impl Summation<'_> {
    fn shape(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().map(|label| self.extents[label]).collect()
    }

    /// Takes the diagonal where a label repeats, and broadcasts axes of extent 1.
    fn term(&self, x: Value, labels: &[Label]) -> Result<Term> {
        let mut distinct = Vec::new();
        let mut coordinates = Vec::new();
        for (label, extent) in labels.iter().zip(self.c.shape(x)) {
            let axis = distinct.iter().position(|seen| seen == label).unwrap_or_else(|| {
                distinct.push(*label);
                distinct.len() - 1
            });
            let whole = extent == self.extents[label];
            coordinates.push(if whole { Coordinate::along(axis) } else { Coordinate::fixed(0) });
        }
        Ok(Term { value: self.c.view(x, &self.shape(&distinct), coordinates)?, labels: distinct })
    }

    /// Sums over the axes that are not `needed`.
    fn keep(&self, mut term: Term, needed: &dyn Fn(&Label) -> bool) -> Result<Term> {
        let axes: Vec<usize> =
            (0..term.labels.len()).filter(|&i| !needed(&term.labels[i])).collect();
        if !axes.is_empty() {
            term.value = self.c.squeeze(self.c.sum(term.value, &axes)?, &axes)?;
            term.labels.retain(needed);
        }
        Ok(term)
    }

    /// The term with one axis for each group of labels.
    fn arrange(&self, term: &Term, groups: &[&[Label]]) -> Result<Value> {
        let axis = |label: &Label| term.labels.iter().position(|own| own == label);
        let order: Vec<usize> = groups.concat().iter().filter_map(axis).collect();
        let shape: Vec<usize> = groups.iter().map(|group| product(&self.shape(group))).collect();
        self.c.reshape(self.c.transpose(term.value, &order)?, &shape)
    }

    fn multiply(&self, a: Term, b: Term, needed: &dyn Fn(&Label) -> bool) -> Result<Term> {
        let shared: Vec<Label> =
            a.labels.iter().copied().filter(|l| b.labels.contains(l)).collect();
        let used = |label: &Label| needed(label) || shared.contains(label);
        let (a, b) = (self.keep(a, &used)?, self.keep(b, &used)?);
        let own = |term: &Term| -> Vec<Label> {
            term.labels.iter().copied().filter(|label| !shared.contains(label)).collect()
        };
        let (rows, columns) = (own(&a), own(&b));
        let (batch, summed): (Vec<Label>, Vec<Label>) =
            shared.iter().partition(|label| needed(label));
        let left = self.arrange(&a, &[&batch, &rows, &summed])?;
        let right = self.arrange(&b, &[&batch, &summed, &columns])?;
        let labels = [batch, rows, columns].concat();
        Ok(Term {
            value: self.c.reshape(self.c.matmul(left, right)?, &self.shape(&labels))?,
            labels,
        })
    }
}
