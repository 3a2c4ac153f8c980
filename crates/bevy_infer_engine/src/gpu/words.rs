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

/// The lowest element or zero, if `tensor` is of floats that each lie a byte above that, as the
/// weights of a quantised model do.
pub(super) fn base_of_bytes(tensor: &Tensor) -> Option<f32> {
    /// Below this many, floats that happen to be whole are not worth another shader.
    const LEAST_LEN: usize = 1024;
    let elements = tensor.as_slice::<f32>().filter(|elements| elements.len() >= LEAST_LEN)?;
    let is_whole = |x: &f32| x.to_bits() == f32::from(*x as i16).to_bits();
    if !elements.iter().all(is_whole) {
        return None;
    }
    // Padding is zeros, so the range must hold zero.
    let (low, high) =
        elements.iter().fold((0f32, 0f32), |(low, high), &x| (low.min(x), high.max(x)));
    (high - low <= 255.0).then_some(low)
}
