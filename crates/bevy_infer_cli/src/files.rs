//! Reads tensors from `.npy`, `.pb` and image files, and writes `.npy`.

use std::{fs, io::Cursor, path::Path};

use anyhow::{Context, Result, bail};
use bevy_infer_engine::{Builder, DType, Signature, Tensor, onnx};
use half::f16;
use npyz::{NpyFile, Order, WriterBuilder};

/// Reads the tensor for `input`. The extension tells the format.
pub fn read_tensor(path: &Path, input: &Signature) -> Result<Tensor> {
    let read = || match path.extension().and_then(|extension| extension.to_str()) {
        Some("npy") => read_npy(fs::read(path)?),
        Some("pb") => Ok(onnx::read_tensor(fs::read(path)?)?),
        _ => crate::images::read(path, input),
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Repeats a statement with a type alias bound to each Rust type that NumPy has too.
macro_rules! for_each_numpy_type {
    ($alias:ident => $body:block) => {
        for_each_numpy_type!(@ $alias, $body; bool, u8, i8, u16, i16, u32, i32, u64, i64, f16, f32, f64)
    };
    (@ $alias:ident, $body:block; $($rust:ty),*) => {$({
        type $alias = $rust;
        $body
    })*};
}

fn read_npy(bytes: Vec<u8>) -> Result<Tensor> {
    let mut file = NpyFile::new(Cursor::new(bytes))?;
    let (order, mut shape) =
        (file.order(), file.shape().iter().map(|&n| n as usize).collect::<Vec<_>>());
    if order == Order::Fortran {
        shape.reverse();
    }
    for_each_numpy_type!(T => {
        file = match file.try_data::<T>() {
            Ok(elements) => {
                let stored = Tensor::new(&*shape, elements.collect::<Result<_, _>>()?)?;
                let reversed: Vec<usize> = (0..shape.len()).rev().collect();
                return if order == Order::Fortran { transposed(stored, &reversed) } else { Ok(stored) };
            }
            Err(file) => file,
        };
    });
    bail!("its elements are {}, not plain numbers", file.dtype().descr())
}

/// NumPy has no `bf16`, so that is written as `f32`.
pub fn write_npy(path: &Path, tensor: &Tensor) -> Result<()> {
    let tensor = if tensor.dtype() == DType::BF16 { &tensor.cast(DType::F32) } else { tensor };
    let shape: Vec<u64> = tensor.shape().iter().map(|&extent| extent as u64).collect();
    let mut bytes = Vec::new();
    for_each_numpy_type!(T => {
        if let Some(elements) = tensor.as_slice::<T>() {
            let options = npyz::WriteOptions::<T>::new().default_dtype().shape(&shape);
            let mut writer = options.writer(&mut bytes).begin_nd()?;
            writer.extend(elements.iter().copied())?;
            writer.finish()?;
        }
    });
    fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}

pub fn transposed(tensor: Tensor, order: &[usize]) -> Result<Tensor> {
    let builder = Builder::new();
    let value = builder.transpose(builder.constant(tensor), order)?;
    Ok(builder.as_constant(value).expect("a transpose of a constant folds"))
}
