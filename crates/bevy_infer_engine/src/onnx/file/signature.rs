//! What a model declares of its inputs and outputs.

use std::fmt;

use super::{
    proto::{Dimension, TensorTypeProto, ValueInfoProto},
    weights::dtype,
};
use crate::{
    DType, Error, Result, TensorType,
    error::printable,
    limits::check_rank,
    onnx::{size, unsupported},
};

/// An input or output as the model declares it. Lowering finds the true types of outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    /// The name that it is bound by.
    pub name: String,
    /// The element type; `F32` where the model gives none.
    pub dtype: DType,
    /// The axes, unless the model leaves even their number open.
    pub dims: Option<Vec<Dim>>,
}

/// The declared extent of an axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    /// Exactly this extent.
    Fixed(usize),
    /// Any extent. The name may be empty.
    Free(String),
}

impl Dim {
    /// The extent, unless it is free.
    pub fn fixed(&self) -> Option<usize> {
        match *self {
            Self::Fixed(extent) => Some(extent),
            Self::Free(_) => None,
        }
    }
}

impl Signature {
    /// A declaration for [`Model::from_fn`](crate::Model::from_fn). An axis of `None` is free.
    pub fn new(name: impl Into<String>, dtype: DType, extents: &[Option<usize>]) -> Self {
        let dims = extents.iter().map(|extent| extent.map_or(Dim::Free(String::new()), Dim::Fixed));
        Self { name: name.into(), dtype, dims: Some(dims.collect()) }
    }

    pub(super) fn read(proto: &ValueInfoProto) -> Result<Self> {
        let undeclared = TensorTypeProto::default();
        let Some(tensor) =
            proto.r#type.as_ref().map_or(Some(&undeclared), |ty| ty.tensor_type.as_ref())
        else {
            return unsupported("sequences, maps and optionals; export with plain tensors");
        };
        let read_dim = |dim: &Dimension| match dim.dim_value {
            Some(extent @ 0..) => size(extent).map(Dim::Fixed),
            _ => Ok(Dim::Free(dim.dim_param.clone())),
        };
        let dims = tensor.shape.as_ref().map(|shape| {
            check_rank(shape.dim.len())?;
            shape.dim.iter().map(read_dim).collect()
        });
        let dtype =
            if tensor.elem_type == 0 { DType::F32 } else { dtype(tensor.elem_type.into())? };
        Ok(Self { name: proto.name.clone(), dtype, dims: dims.transpose()? })
    }

    /// Refuses a type that goes against the declaration.
    pub fn check(&self, ty: &TensorType) -> Result<()> {
        let allows =
            |(dim, &extent): (&Dim, _)| matches!(dim, Dim::Free(_)) || *dim == Dim::Fixed(extent);
        let fits =
            |dims: &Vec<Dim>| dims.len() == ty.rank() && dims.iter().zip(&ty.shape).all(allows);
        if ty.dtype != self.dtype || !self.dims.as_ref().is_none_or(fits) {
            return Err(Error::Input(format!("the model takes {self}, but got {ty}")));
        }
        Ok(())
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let list = |dims: &Vec<Dim>| dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", ");
        write!(
            f,
            "`{}` {}[{}]",
            printable(&self.name),
            self.dtype,
            self.dims.as_ref().map_or("..".into(), list)
        )
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fixed(extent) => write!(f, "{extent}"),
            Self::Free(name) if name.is_empty() => f.write_str("?"),
            Self::Free(name) => f.write_str(&printable(name)),
        }
    }
}
