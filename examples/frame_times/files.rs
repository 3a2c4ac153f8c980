//! Copies of a model in a folder of their own, where they can be saved again.

use crate::common;
use bevy_infer::engine::onnx::proto::{Message, ModelProto};
use std::{fs, path::Path};
use tempfile::TempDir;

/// The copy that is pinned to half precision and takes any size, and the one that is as it came.
pub const HALF: &str = "half.onnx";
pub const PROBED: &str = "probed.onnx";
const PINNED: &str = r#"(meta_format_version: "1.0",
    asset: Load(loader: "bevy_infer::OnnxLoader", settings: (precision: Some(half))))"#;

pub struct Files {
    pub folder: TempDir,
    model: ModelProto,
}

impl Files {
    pub fn new(path: &Path) -> common::Result<Self> {
        let bytes = fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
        let mut model = ModelProto::decode(&*bytes)?;
        let input = model.graph.as_mut().and_then(|graph| graph.input.first_mut());
        let shape =
            input.and_then(|input| input.r#type.as_mut()?.tensor_type.as_mut()?.shape.as_mut());
        for dim in shape.ok_or("the model takes no picture")?.dim.iter_mut().skip(2) {
            dim.dim_value = None;
        }
        let folder = TempDir::new()?;
        fs::write(folder.path().join(format!("{HALF}.meta")), PINNED)?;
        fs::write(folder.path().join(HALF), model.encode_to_vec())?;
        fs::write(folder.path().join(PROBED), bytes)?;
        Ok(Self { folder, model })
    }

    /// Saves [`HALF`] with a change to every layer's weights, as a trainer would.
    pub fn retrain(&mut self) -> std::io::Result<()> {
        let weights = self.model.graph.iter_mut().flat_map(|graph| &mut graph.initializer);
        for weight in weights.filter(|weight| weight.dims.len() == 4 && weight.raw_data.len() >= 8)
        {
            let mut bytes = weight.raw_data.to_vec();
            bytes[..8].rotate_left(4);
            weight.raw_data = bytes.into();
        }
        fs::write(self.folder.path().join(HALF), self.model.encode_to_vec())
    }
}
