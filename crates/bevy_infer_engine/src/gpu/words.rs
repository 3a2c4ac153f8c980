//! Tensors as the GPU holds them: a 32-bit word an element, or two for 64-bit integers.

use crate::{DType, Result, Tensor, TensorType};

/// The type that holds `dtype` in a buffer and in a register.
pub(super) fn device_dtype(dtype: DType) -> DType {
    match dtype {
        DType::I64 | DType::U64 => dtype,
        _ if dtype.is_float() => DType::F32,
        _ if dtype.is_signed_integer() => DType::I32,
        _ => DType::U32,
    }
}

/// The bytes that an input or output of this type fills in its buffer.
pub fn byte_size(ty: &TensorType) -> u64 {
    ty.len() as u64 * device_dtype(ty.dtype).size() as u64
}

pub(super) fn encode(tensor: &Tensor) -> Tensor {
    tensor.cast(device_dtype(tensor.dtype()))
}

pub(super) fn decode(ty: &TensorType, bytes: &[u8]) -> Result<Tensor> {
    let stored = TensorType::new(device_dtype(ty.dtype), &*ty.shape);
    Ok(Tensor::from_bytes(&stored, bytes)?.cast(ty.dtype))
}
