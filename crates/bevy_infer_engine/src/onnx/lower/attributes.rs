//! How an operator reads its node's attributes. Reading one marks it as handled.

use super::Call;
use crate::{
    DType, Error, Result, Value,
    onnx::{
        axis,
        file::{source::Attribute, weights::dtype},
        positive, unsupported,
    },
};

/// Reads an attribute of one kind, if it is there.
macro_rules! read {
    ($call:expr, $name:expr, $kind:ident) => {
        match $call.attribute($name) {
            None => None,
            Some(Attribute::$kind(value)) => Some(value),
            Some(_) => {
                return Err(Error::Invalid(format!(
                    "the attribute `{}` is of the wrong kind",
                    $name
                )))
            }
        }
    };
}

impl<'a> Call<'a> {
    /// An integer attribute.
    pub fn int(&self, name: &str) -> Result<Option<i64>> {
        Ok(read!(self, name, Int).copied())
    }

    /// An attribute that lists integers.
    pub fn ints(&self, name: &str) -> Result<Option<&'a [i64]>> {
        Ok(read!(self, name, Ints).map(Vec::as_slice))
    }

    /// A floating-point attribute.
    pub fn float(&self, name: &str) -> Result<Option<f64>> {
        Ok(read!(self, name, Float).map(|&value| value.into()))
    }

    /// An attribute that lists floating-point numbers.
    pub fn floats(&self, name: &str) -> Result<Option<&'a [f32]>> {
        Ok(read!(self, name, Floats).map(Vec::as_slice))
    }

    /// A string attribute.
    pub fn text(&self, name: &str) -> Result<Option<&'a str>> {
        Ok(read!(self, name, Text).map(String::as_str))
    }

    /// An attribute that lists strings.
    pub fn texts(&self, name: &str) -> Result<Option<&'a [String]>> {
        Ok(read!(self, name, Texts).map(Vec::as_slice))
    }

    /// A tensor attribute, as a constant.
    pub fn tensor(&self, name: &str) -> Result<Option<Value>> {
        read!(self, name, Tensor).map(|weight| self.lowering.weight(weight)).transpose()
    }

    fn attribute(&self, name: &str) -> Option<&'a Attribute> {
        let (_, attribute, read) = self.attributes.iter().find(|(own, ..)| *own == name)?;
        read.set(true);
        Some(attribute)
    }

    /// Accepts an attribute that cannot change the result.
    pub(crate) fn ignore(&self, name: &str) {
        self.attribute(name);
    }

    /// An attribute that must be there, read by one of the methods above.
    pub(crate) fn required<T>(
        &self,
        name: &str,
        read: fn(&Self, &str) -> Result<Option<T>>,
    ) -> Result<T> {
        read(self, name)?.ok_or_else(|| missing(name))
    }

    pub(crate) fn float_or(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.float(name)?.unwrap_or(default.into()))
    }

    pub(crate) fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    /// A positive integer attribute.
    pub(crate) fn count(&self, name: &str) -> Result<Option<usize>> {
        self.int(name)?.map(positive).transpose().map_err(|error| error.within(name))
    }

    /// An attribute that names an element type.
    pub(crate) fn element_type(&self, name: &str) -> Result<Option<DType>> {
        self.int(name)?.filter(|&code| code != 0).map(dtype).transpose()
    }

    /// The attribute `axis`, as an axis of `x`.
    pub(crate) fn axis_of(&self, x: Value, default: i64) -> Result<usize> {
        axis(self.int("axis")?.unwrap_or(default), self.rank(x))
    }

    /// The meaning of a string attribute. The first option is the default.
    pub(crate) fn choice<T: Copy>(&self, name: &str, options: &[(&str, T)]) -> Result<T> {
        let given = self.text(name)?.unwrap_or(options[0].0);
        match options.iter().find(|(text, _)| text.eq_ignore_ascii_case(given)) {
            Some(&(_, meaning)) => Ok(meaning),
            None => {
                let known: Vec<_> = options.iter().map(|option| option.0).collect();
                unsupported(format!("`{name}` is {given:?}; use one of {known:?}"))
            }
        }
    }

    /// Lowers the subgraph in the attribute `name`.
    pub(crate) fn subgraph(&self, name: &str, inputs: &[Value]) -> Result<Vec<Value>> {
        let body = read!(self, name, Body).ok_or_else(|| missing(name))?;
        let results = self.lowering.subgraph(self.scope, body, inputs);
        self.set_label(&self.node.label);
        results
    }

    /// A stream of random numbers that no other node draws from.
    pub(crate) fn random_stream(&self) -> Result<u32> {
        let stream = self.lowering.next_stream.get();
        self.lowering.next_stream.set(stream.wrapping_add(1));
        let seed = match self.attribute("seed") {
            Some(&Attribute::Int(seed)) => seed as u32,
            _ => (self.float_or("seed", 0.0)? as f32).to_bits(),
        };
        Ok(stream.wrapping_add(seed.wrapping_mul(0x9e37_79b9)))
    }
}

fn missing(name: &str) -> Error {
    Error::Invalid(format!("the attribute `{name}` is missing"))
}
