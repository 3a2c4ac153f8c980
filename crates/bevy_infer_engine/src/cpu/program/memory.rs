//! Where a program's tensors lie, and how kernels read and write them in the types of arithmetic.

use bytemuck::{Pod, Zeroable};

use crate::{
    DType, Result, Tensor, TensorType,
    cpu::number::Number,
    graph::{Element, with_element},
};

/// The floats in the widest vector.
pub(super) const LANES: usize = 16;

/// One vector of floats, within one cache line.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Lanes(pub [f32; LANES]);

/// Memory for elements of any type.
#[derive(Clone, Default)]
pub(super) struct Buffer(Vec<Lanes>);

impl Buffer {
    /// It has a vector to spare, for kernels that read whole ones.
    pub fn new(bytes: usize) -> Self {
        Self(vec![Lanes::default(); bytes.div_ceil(size_of::<Lanes>()) + 1])
    }

    pub fn floats(&self) -> &[f32] {
        bytemuck::cast_slice(&self.0)
    }

    /// The first `len` elements. The buffer grows if it has fewer.
    pub fn room<T: Pod>(&mut self, len: usize) -> &mut [T] {
        if size_of_val(&*self.0) < len * size_of::<T>() {
            *self = Self::new(len * size_of::<T>());
        }
        &mut bytemuck::cast_slice_mut(&mut self.0)[..len]
    }
}

/// Memory that a kernel may use as it likes.
pub(super) type Scratch = [Buffer; 3];

/// Computes one node into the bytes of its result.
pub(super) type Kernel = Box<dyn Fn(Operands, &mut [u8], &mut Scratch) -> Result<()> + Send + Sync>;

/// A kernel that cannot fail.
pub(super) fn kernel(
    run: impl Fn(Operands, &mut [u8], &mut Scratch) + Send + Sync + 'static,
) -> Kernel {
    Box::new(move |operands, result, scratch| {
        run(operands, result, scratch);
        Ok(())
    })
}

/// Where a tensor is read from.
pub(super) struct Place {
    pub ty: TensorType,
    pub store: Store,
}

pub(super) enum Store {
    Constant(Tensor),
    Buffer { index: usize, bytes: usize },
}

impl Place {
    pub fn bytes<'a>(&'a self, buffers: &'a [Buffer]) -> &'a [u8] {
        match &self.store {
            Store::Constant(tensor) => tensor.bytes(),
            &Store::Buffer { index, bytes } => &bytemuck::cast_slice(&buffers[index].0)[..bytes],
        }
    }

    pub fn to_tensor(&self, buffers: &[Buffer]) -> Result<Tensor> {
        match &self.store {
            Store::Constant(tensor) => tensor.reshaped(&*self.ty.shape),
            Store::Buffer { .. } => Tensor::from_bytes(&self.ty, self.bytes(buffers)),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    pub places: &'a [Place],
    pub buffers: &'a [Buffer],
}

impl<'a> Operands<'a> {
    /// An operand's memory, seen as `T`.
    pub fn raw<T: Pod>(self, index: usize) -> &'a [T] {
        bytemuck::cast_slice(self.places[index].bytes(self.buffers))
    }

    /// An operand's floats. Unless it is a constant, at least a vector's worth of others follow.
    pub fn padded(self, index: usize) -> &'a [f32] {
        match self.places[index].store {
            Store::Constant(_) => self.raw(index),
            Store::Buffer { index, .. } => self.buffers[index].floats(),
        }
    }

    /// An operand's elements as `T`, converted into `spare` if they are of another type.
    pub fn widened<T: Number>(self, index: usize, spare: &'a mut Buffer) -> &'a [T] {
        let ty = &self.places[index].ty;
        if ty.dtype == T::DTYPE {
            return self.raw(index);
        }
        let wide = spare.room::<T>(ty.len());
        self.convert(index, wide);
        wide
    }

    pub fn convert<T: Number>(self, index: usize, target: &mut [T]) {
        with_element!(self.places[index].ty.dtype, Own => {
            let own: &[Own] = bytemuck::checked::cast_slice(self.raw::<u8>(index));
            target.iter_mut().zip(own).for_each(|(target, own)| *target = own.cast());
        });
    }
}

/// Has `compute` give a result of `dtype` as `T`, by way of `spare` if those differ.
pub(super) fn produce<T: Number>(
    result: &mut [u8],
    dtype: DType,
    spare: &mut Buffer,
    compute: impl FnOnce(&mut [T]),
) {
    if dtype == T::DTYPE {
        return compute(bytemuck::cast_slice_mut(result));
    }
    let wide = spare.room(result.len() / dtype.size());
    compute(wide);
    narrow(wide, dtype, result);
}

/// Rounds or wraps `wide` into a result of `dtype`.
pub(super) fn narrow<T: Number>(wide: &[T], dtype: DType, result: &mut [u8]) {
    with_element!(dtype, Own => {
        for (bytes, wide) in result.as_chunks_mut::<{ size_of::<Own>() }>().0.iter_mut().zip(wide) {
            bytes.copy_from_slice(bytemuck::bytes_of(&wide.cast::<Own>()));
        }
    });
}
