//! Tensors as ONNX stores them: inline, sparse or in another file.

use super::proto::{Bytes, Message, SparseTensorProto, TensorProto};
use crate::{
    DType, Error, Result, Tensor, TensorType,
    error::ensure,
    limits::check_rank,
    onnx::{sizes, unsupported},
};

/// A tensor stored in a model.
pub(crate) enum Weight {
    Dense(Tensor),
    /// Zeros, but for `values` at `indices`.
    Sparse {
        shape: Vec<usize>,
        values: Tensor,
        indices: Tensor,
    },
    /// The position in the model's list of [`External`] tensors.
    External(usize),
    /// Of a type that the engine lacks, which matters only once the tensor is used.
    Refused(Error),
}

/// Where a tensor lies in a file beside the model.
pub(crate) struct External {
    pub file: String,
    pub offset: u64,
    pub ty: TensorType,
}

impl Weight {
    pub fn read(proto: TensorProto, externals: &mut Vec<External>) -> Result<Self> {
        const STORED_EXTERNALLY: i32 = 1;
        let place = format!("tensor `{}`", proto.name);
        let weight = if proto.data_location == STORED_EXTERNALLY {
            External::read(&proto).map(|external| {
                externals.push(external);
                Self::External(externals.len() - 1)
            })
        } else {
            inline_tensor(proto).map(Self::Dense)
        };
        match weight.map_err(|error| error.within(place)) {
            Err(error @ Error::Unsupported(_)) => Ok(Self::Refused(error)),
            other => other,
        }
    }

    pub fn read_sparse(proto: SparseTensorProto) -> Result<Self> {
        Ok(Self::Sparse {
            shape: sizes(&proto.dims)?,
            values: inline_tensor(proto.values.unwrap_or_default())?,
            indices: inline_tensor(proto.indices.unwrap_or_default())?,
        })
    }
}

impl External {
    fn read(proto: &TensorProto) -> Result<Self> {
        let field =
            |key| proto.external_data.iter().find(|entry| entry.key == key).map(|e| &e.value);
        let number = |key| {
            let parsed = field(key).map(|text| text.parse::<u64>()).transpose();
            parsed.map_err(|_| Error::Invalid(format!("its external {key} is no number")))
        };
        let file = field("location").map_or("", |file| file.trim_start_matches("./"));
        // Bevy's asset paths give `:` and `#` a meaning, as Windows does `:` and `\`.
        let is_plain = |part: &str| {
            !part.trim_matches(['.', ' ']).is_empty() && !part.contains([':', '#', '\\', '\0'])
        };
        ensure!(file.split('/').all(is_plain), "`{file}` is no file within the model's folder");

        let external = Self {
            file: file.into(),
            offset: number("offset")?.unwrap_or(0),
            ty: stored_type(proto)?,
        };
        let length = number("length")?.unwrap_or(external.ty.bytes());
        ensure!(length == external.ty.bytes(), "{length} bytes do not make a {}", external.ty);
        Ok(external)
    }

    /// The tensor, from the whole content of its file.
    pub fn extract(&self, content: &[u8]) -> Result<Tensor> {
        let end = self.offset.saturating_add(self.ty.bytes());
        ensure!(
            end <= content.len() as u64,
            "`{}` is cut off: it has {} bytes, but a weight ends at {end}",
            self.file,
            content.len()
        );
        Tensor::from_bytes(&self.ty, &content[self.offset as usize..end as usize])
    }
}

/// Reads a serialised `TensorProto`, as in the `.pb` files of ONNX's test cases.
pub fn read_tensor(bytes: Vec<u8>) -> Result<Tensor> {
    let proto = TensorProto::decode(Bytes::from(bytes));
    inline_tensor(proto.map_err(|error| Error::Input(format!("not an ONNX tensor: {error}")))?)
}

fn stored_type(proto: &TensorProto) -> Result<TensorType> {
    check_rank(proto.dims.len())?;
    let ty = TensorType::new(dtype(proto.data_type.into())?, sizes(&proto.dims)?);
    ty.check_size()?;
    Ok(ty)
}

fn inline_tensor(proto: TensorProto) -> Result<Tensor> {
    let ty = stored_type(&proto)?;
    let shape = &*ty.shape;
    let tensor = match ty.dtype {
        _ if !proto.raw_data.is_empty() => Tensor::from_bytes(&ty, &proto.raw_data),
        DType::F32 => Tensor::new(shape, proto.float_data),
        DType::F64 => Tensor::new(shape, proto.double_data),
        DType::I64 => Tensor::new(shape, proto.int64_data),
        DType::U32 | DType::U64 => Tensor::new(shape, proto.uint64_data),
        DType::F16 | DType::BF16 => {
            let bits: Vec<u16> = proto.int32_data.iter().map(|&bits| bits as u16).collect();
            Tensor::from_bytes(&ty, bytemuck::cast_slice(&bits))
        }
        _ => Tensor::new(shape, proto.int32_data),
    };
    let mismatch = |_| Error::Invalid(format!("the stored data does not make a {ty}"));
    Ok(tensor.map_err(mismatch)?.cast(ty.dtype))
}

/// The element type that ONNX numbers `code`.
pub(crate) fn dtype(code: i64) -> Result<DType> {
    let lacking =
        |name| unsupported(format!("{name} tensors; export with floats or 8-bit integers"));
    Ok(match code {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        4 => DType::U16,
        5 => DType::I16,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        11 => DType::F64,
        12 => DType::U32,
        13 => DType::U64,
        16 => DType::BF16,
        8 => return lacking("string"),
        14 | 15 => return lacking("complex"),
        17..=20 | 24 => return lacking("8-bit float"),
        21..=23 | 25 | 26 => return lacking("2-bit and 4-bit"),
        _ => return Err(Error::Invalid(format!("{code} is no element type"))),
    })
}
