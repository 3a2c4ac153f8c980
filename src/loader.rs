//! Loads models through Bevy's asset system.

use crate::{
    InferError, Limits, ModelSettings, NeuralModel, Operators,
    error::{Result, unreadable},
};
use bevy::{
    asset::{
        AssetLoader, AssetPath, AsyncReadExt, LoadContext,
        io::{AssetSourceId, Reader},
    },
    prelude::*,
};
use bevy_infer_engine::Model;
use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

/// Loads `.onnx` files, and the weight files beside them, as [`NeuralModel`]s.
#[derive(TypePath)]
// `.meta` files name the loader by this path, so it must not follow the module.
#[type_path = "bevy_infer"]
pub struct OnnxLoader {
    operators: Operators,
    limits: Limits,
    /// Where the default asset source lies on disk. Bevy does not tell that of any other.
    root: Option<PathBuf>,
}

impl OnnxLoader {
    pub(crate) fn new(app: &mut App, limits: Limits) -> Self {
        #[cfg(not(target_arch = "wasm32"))]
        let root = app.get_added_plugins::<AssetPlugin>().first().map(|assets| {
            bevy::asset::io::file::FileAssetReader::get_base_path().join(&assets.file_path)
        });
        #[cfg(target_arch = "wasm32")]
        let root = None;
        Self {
            operators: app.world_mut().get_resource_or_init::<Operators>().share(),
            limits,
            root,
        }
    }

    /// The file behind an asset, if that is known.
    fn on_disk(&self, asset: &AssetPath) -> Option<PathBuf> {
        let root = self.root.as_ref().filter(|_| *asset.source() == AssetSourceId::Default)?;
        Some(root.join(asset.path())).filter(|file| file.exists())
    }
}

impl AssetLoader for OnnxLoader {
    type Asset = NeuralModel;
    type Settings = ModelSettings;
    type Error = InferError;

    async fn load(
        &self,
        reader: &mut dyn Reader,
        settings: &ModelSettings,
        context: &mut LoadContext<'_>,
    ) -> Result<NeuralModel> {
        let mut bytes = Vec::new();
        let mut reader = reader.take(self.limits.file_bytes.saturating_add(1));
        AsyncReadExt::read_to_end(&mut reader, &mut bytes).await.map_err(unreadable)?;
        let model = Model::from_bytes_within(bytes, self.limits)?;
        if let Some(file) = self.on_disk(context.path()) {
            model.check_files_beside(&file)?;
        }
        let model = self.operators.attach(model, context).await?;

        let folder = context.path().path().parent().unwrap_or(Path::new("")).to_owned();
        let (mut files, mut total) = (HashMap::new(), 0);
        for name in model.external_files() {
            // Joined as a plain path: parsing the name would let it choose another asset source.
            let path = AssetPath::from_path_buf(folder.join(&name))
                .with_source(context.path().source().clone_owned());
            let content = context.read_asset_bytes(path).await.map_err(unreadable)?;
            total += content.len() as u64;
            self.limits.check_files(total)?;
            files.insert(name, content);
        }
        NeuralModel::new(model.with_external_files(files)?, settings.clone())
    }

    fn extensions(&self) -> &[&str] {
        &["onnx"]
    }
}
