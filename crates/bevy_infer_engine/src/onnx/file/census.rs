//! Counts a file's records before they are decoded: two bytes of file can be 200 of memory.

use prost::encoding::{WireType, decode_key, decode_varint};

use super::proto;
use crate::{Limits, Result, limits::check_limit};

/// Records of this much memory count as a node. A convolution with its weights has about as much.
const BYTES_PER_NODE: u64 = 1024;
/// The decoder refuses what lies deeper.
const MOST_LEVELS: usize = 101;

/// The messages of [`proto`], and the strings that come in lists.
#[derive(Clone, Copy, PartialEq)]
enum Record {
    Model,
    Graph,
    Function,
    Node,
    Attribute,
    Tensor,
    SparseTensor,
    ValueInfo,
    Type,
    TensorType,
    Shape,
    /// Holds no further list: a name, a dimension or a key with its value.
    Leaf,
}

impl Record {
    fn field(self, tag: u32) -> Option<Self> {
        use Record::*;
        Some(match (self, tag) {
            (Model, 7) | (Attribute, 6) => Graph,
            (Model, 25) => Function,
            (Graph, 1) | (Function, 7) => Node,
            (Node, 5) | (Function, 11) => Attribute,
            (Graph | Attribute, 5) | (SparseTensor, 1 | 2) => Tensor,
            (Graph, 15) | (Attribute, 22) => SparseTensor,
            (Graph, 11 | 12) => ValueInfo,
            (ValueInfo, 2) => Type,
            (Type, 1) => TensorType,
            (TensorType, 2) => Shape,
            (Model, 8 | 14) | (Function, 4 | 5 | 9) | (Node, 1 | 2) => Leaf,
            (Attribute, 9) | (Tensor, 13) | (Shape, 1) => Leaf,
            _ => return None,
        })
    }

    fn bytes(self) -> usize {
        match self {
            Self::Graph => size_of::<proto::GraphProto>(),
            Self::Function => size_of::<proto::FunctionProto>(),
            Self::Node => size_of::<proto::NodeProto>(),
            Self::Attribute => size_of::<proto::AttributeProto>(),
            Self::Tensor => size_of::<proto::TensorProto>(),
            Self::SparseTensor => size_of::<proto::SparseTensorProto>(),
            Self::ValueInfo => size_of::<proto::ValueInfoProto>(),
            _ => size_of::<proto::StringStringEntryProto>(),
        }
    }
}

#[derive(Default)]
struct Census {
    nodes: u64,
    bytes: u64,
}

impl Census {
    /// Stops at a fault in the record, which the decoder then names.
    fn count(&mut self, record: Record, mut rest: &[u8], levels: usize) -> Option<()> {
        self.nodes += u64::from(record == Record::Node);
        self.bytes += record.bytes() as u64;
        while !rest.is_empty() && record != Record::Leaf {
            let (tag, wire_type) = decode_key(&mut rest).ok()?;
            let len = match wire_type {
                WireType::Varint => decode_varint(&mut rest).ok().map(|_| 0)?,
                WireType::LengthDelimited => decode_varint(&mut rest).ok()?.try_into().ok()?,
                WireType::SixtyFourBit => 8,
                WireType::ThirtyTwoBit => 4,
                WireType::StartGroup | WireType::EndGroup => 0,
            };
            let content = rest.split_off(..len)?;
            if let Some(field) =
                record.field(tag).filter(|_| wire_type == WireType::LengthDelimited)
            {
                self.count(field, content, levels.checked_sub(1)?);
            }
        }
        Some(())
    }
}

/// Refuses a file with more records than its limit on nodes makes room for.
pub(super) fn check(file: &[u8], limits: &Limits) -> Result<()> {
    let mut census = Census::default();
    census.count(Record::Model, file, MOST_LEVELS);
    check_limit!(limits, nodes, census.nodes, "nodes");
    check_limit!(
        limits,
        nodes,
        census.bytes / BYTES_PER_NODE,
        "nodes' worth of names, attributes and weights"
    );
    Ok(())
}
