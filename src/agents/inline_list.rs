//! Serialises a `SmallVec` as the list that it holds.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub fn serialize<T: Serialize, S: Serializer>(list: &[T], to: S) -> Result<S::Ok, S::Error> {
    list.serialize(to)
}

pub fn deserialize<'de, A, D>(from: D) -> Result<smallvec::SmallVec<A>, D::Error>
where
    A: smallvec::Array<Item: Deserialize<'de>>,
    D: Deserializer<'de>,
{
    Vec::deserialize(from).map(Into::into)
}
