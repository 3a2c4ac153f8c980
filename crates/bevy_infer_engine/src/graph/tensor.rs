//! Tensors in host memory.

use std::{
    fmt,
    hash::{BuildHasher, Hash, Hasher, RandomState},
    sync::{Arc, LazyLock, OnceLock},
};

use super::{DType, Element, TensorType, with_element};
use crate::{Error, Result};

/// Elements of any type, aligned for that type.
trait Storage: Send + Sync {
    fn bytes(&self) -> &[u8];
}

impl<T: Element> Storage for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

/// What the clones of a tensor share.
struct Shared<S: ?Sized> {
    /// Of all the bytes, found once: builders hash a weight each time that they meet it.
    hash: OnceLock<u64>,
    elements: S,
}

fn share<T: Element>(elements: Vec<T>) -> Arc<Shared<dyn Storage>> {
    Arc::new(Shared { hash: OnceLock::new(), elements })
}

/// An immutable row-major array. Clones share their data.
#[derive(Clone)]
pub struct Tensor {
    ty: TensorType,
    data: Arc<Shared<dyn Storage>>,
}

impl Tensor {
    /// Wraps `data`, which must have exactly the elements that `shape` calls for.
    pub fn new<T: Element>(shape: impl Into<Vec<usize>>, data: Vec<T>) -> Result<Self> {
        let len = data.len();
        Self { ty: TensorType::new(T::DTYPE, [len]), data: share(data) }.reshaped(shape)
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self { ty: TensorType::new(T::DTYPE, []), data: share(vec![value]) }
    }

    /// Copies little-endian elements. A boolean is one byte, and true unless zero.
    pub fn from_bytes(ty: &TensorType, bytes: &[u8]) -> Result<Self> {
        ty.check_size()?;
        if Some(bytes.len()) != ty.len().checked_mul(ty.dtype.size()) {
            return Err(Error::Input(format!("{} bytes do not make a {ty}", bytes.len())));
        }
        if ty.dtype == DType::Bool {
            return Self::new(&*ty.shape, bytes.iter().map(|&byte| byte != 0).collect());
        }
        with_element!(ty.dtype, T => {
            let elements = bytes.chunks_exact(size_of::<T>());
            Self::new(&*ty.shape, elements.map(bytemuck::checked::pod_read_unaligned::<T>).collect())
        })
    }

    /// The element type and shape.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.ty.shape
    }

    /// The elements as little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        self.data.elements.bytes()
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Option<&[T]> {
        (self.dtype() == T::DTYPE).then(|| bytemuck::checked::cast_slice(self.bytes()))
    }

    /// The elements, converted to `T` as [`Element`] describes.
    pub fn to_vec<T: Element>(&self) -> Vec<T> {
        with_element!(self.dtype(), Own => {
            let own: &[Own] = bytemuck::checked::cast_slice(self.bytes());
            own.iter().map(|&element| element.cast()).collect()
        })
    }

    /// The tensor converted to another element type, as [`Element`] describes.
    #[must_use]
    pub fn cast(&self, dtype: DType) -> Self {
        if dtype == self.dtype() {
            return self.clone();
        }
        let data = with_element!(dtype, T => share(self.to_vec::<T>()));
        Self { ty: TensorType::new(dtype, self.shape()), data }
    }

    /// The same data under another shape with as many elements.
    pub fn reshaped(&self, shape: impl Into<Vec<usize>>) -> Result<Self> {
        let ty = TensorType::new(self.dtype(), shape);
        ty.check_size()?;
        if ty.len() != self.ty.len() {
            return Err(Error::Input(format!("{} elements do not make a {ty}", self.ty.len())));
        }
        Ok(Self { ty, data: self.data.clone() })
    }
}

/// Tensors are equal when their types and all their bits are.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty
            && (Arc::ptr_eq(&self.data, &other.data) || self.bytes() == other.bytes())
    }
}

impl Eq for Tensor {}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Keyed at random, so that no file can be made of colliding weights.
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        self.ty.hash(state);
        self.data.hash.get_or_init(|| HASHER.hash_one(self.bytes())).hash(state);
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.ty)?;
        if self.ty.len() <= 16 {
            write!(f, " {:?}", self.to_vec::<f64>())?;
        }
        Ok(())
    }
}
