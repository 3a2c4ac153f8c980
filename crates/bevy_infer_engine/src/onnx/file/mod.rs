//! Decodes an `.onnx` file, and says why where it is none.

mod census;
pub mod proto;
pub(super) mod signature;
pub(super) mod source;
pub(super) mod weights;

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
};

use self::{
    proto::{Bytes, Message, ModelProto, ValueInfoProto},
    signature::Signature,
    source::{Body, Function, standard_opset},
    weights::External,
};
use super::unsupported;
use crate::{Error, Limits, Result, error::ensure};

/// The newest version of the standard operators whose meaning is known here.
pub(super) const NEWEST_OPSET: i64 = 27;

/// All that the model's own file holds.
pub(crate) struct File {
    pub body: Body,
    pub functions: HashMap<String, Function>,
    pub opset: i64,
    /// The tool that wrote it.
    pub producer: String,
    pub externals: Vec<External>,
    pub inputs: Vec<Signature>,
    pub outputs: Vec<Signature>,
    pub metadata: BTreeMap<String, String>,
}

impl File {
    pub fn read(bytes: Bytes, limits: &Limits) -> Result<Self> {
        limits.check_files(bytes.len() as u64)?;
        census::check(&bytes, limits)?;
        let proto =
            ModelProto::decode(bytes.clone()).map_err(|error| not_a_model(&bytes, &error))?;
        let graph = proto.graph.ok_or_else(|| not_a_model(&bytes, &"it has no graph"))?;
        let opset = match standard_opset(&proto.opset_import) {
            Some(opset @ 1..=NEWEST_OPSET) => opset,
            Some(opset) => {
                return unsupported(format!("opset {opset}; export with {NEWEST_OPSET} or older"));
            }
            // The list of opsets came with the third version of the format.
            None if proto.opset_import.is_empty() && proto.ir_version >= 3 => {
                return Err(not_a_model(&bytes, &"it names no opset"));
            }
            None => 1,
        };

        let (inputs, outputs) = (graph.input.clone(), graph.output.clone());
        let mut externals = Vec::new();
        let body = Body::read(graph, &mut externals)?;
        ensure!(!body.outputs.is_empty(), "it has no outputs");
        if let Some(name) = body.captures.first() {
            return Err(Error::Invalid(format!("`{name}` is used, but never defined")));
        }
        let signature = |port: &ValueInfoProto| {
            Signature::read(port).map_err(|error| error.within(format_args!("`{}`", port.name)))
        };
        let inputs = inputs.iter().filter(|input| !body.weights.contains_key(&input.name));
        let functions = proto.functions.into_iter().map(|f| Function::read(f, &mut externals));
        Ok(Self {
            inputs: inputs.map(signature).collect::<Result<_>>()?,
            outputs: outputs.iter().map(signature).collect::<Result<_>>()?,
            functions: functions.collect::<Result<_>>()?,
            metadata: proto.metadata_props.into_iter().map(|e| (e.key, e.value)).collect(),
            producer: String::from_utf8_lossy(&proto.producer_name).into(),
            body,
            opset,
            externals,
        })
    }
}

/// Names the usual ways in which a download goes wrong.
fn not_a_model(bytes: &[u8], fault: &dyn fmt::Display) -> Error {
    Error::Invalid(match bytes.trim_ascii_start() {
        [] => "the file is empty".into(),
        [b'<', ..] => "the file is a web page, not ONNX; download the raw file".into(),
        text if text.starts_with(b"version https://git-lfs") => {
            "the file is a Git LFS pointer; fetch the model with `git lfs pull`".into()
        }
        _ => format!("the file is not ONNX, or is cut off or damaged ({fault})"),
    })
}
