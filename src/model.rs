//! The model asset and its loader.

use crate::{InferError, ModelSettings, PictureSettings, error::Result};
use bevy::{asset::LoadState, ecs::system::SystemParam, prelude::*};
use bevy_infer_engine::{Model, Signature};
use std::{fmt::Display, sync::Arc};

/// An ONNX model with its settings. Clones are cheap, and equal only to each other.
#[derive(Asset, TypePath, Clone)]
pub struct NeuralModel(Arc<(Model, ModelSettings)>);

impl NeuralModel {
    /// Makes an asset in code.
    ///
    /// # Errors
    /// If the model has operators that the engine lacks, or the settings make no sense.
    pub fn new(model: Model, settings: ModelSettings) -> Result<Self> {
        model.check_supported()?;
        settings.validate()?;
        for name in settings.named.keys() {
            let ports = model.inputs().iter().chain(model.outputs());
            position(ports, name, "input or output")?;
        }
        Ok(Self(Arc::new((model, settings))))
    }

    /// The model itself: its inputs, outputs and metadata.
    pub fn onnx(&self) -> &Model {
        &self.0.0
    }

    /// The settings that it was loaded or made with.
    pub fn settings(&self) -> &ModelSettings {
        &self.0.1
    }

    pub(crate) fn input_settings(&self, name: &str) -> Result<PictureSettings> {
        self.picture_settings(name, &self.settings().input)
    }

    pub(crate) fn output_settings(&self, name: &str) -> Result<PictureSettings> {
        self.picture_settings(name, &self.settings().output)
    }

    fn picture_settings(&self, name: &str, default: &PictureSettings) -> Result<PictureSettings> {
        let settings = self.settings().named.get(name).unwrap_or(default);
        settings.or_metadata(self.onnx().metadata())
    }
}

impl PartialEq for NeuralModel {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Finds the port called `name`, or says which ones there are.
pub(crate) fn position<'a>(
    ports: impl IntoIterator<Item = &'a Signature, IntoIter: Clone>,
    name: &str,
    kind: &str,
) -> Result<usize> {
    let names = ports.into_iter().map(|port| &port.name);
    names.clone().position(|n| n == name).ok_or_else(|| {
        let names: Vec<_> = names.collect();
        InferError::Binding(format!("the model has no {kind} {name:?}, only {names:?}"))
    })
}

/// Tells a model that is still loading from one that never will.
#[derive(SystemParam)]
pub(crate) struct Models<'w> {
    pub assets: Res<'w, Assets<NeuralModel>>,
    #[cfg(feature = "render")]
    luts: Res<'w, Assets<crate::Lut>>,
    server: Res<'w, AssetServer>,
}

impl Models<'_> {
    /// The model, or `None` while it loads. After a failed reload it is still the old one.
    pub fn get(&self, handle: &Handle<NeuralModel>) -> Result<Option<&NeuralModel>> {
        find(&self.assets, &self.server, handle.id(), "the handle refers to no model")
    }

    /// The same for a look-up table.
    #[cfg(feature = "render")]
    pub fn lut(&self, handle: &Handle<crate::Lut>) -> Result<Option<&crate::Lut>> {
        find(&self.luts, &self.server, handle.id(), "the handle refers to no look-up table")
    }
}

/// An asset, or `None` while it loads. `absence` is the error for one that never will.
pub(crate) fn find<'a, A: Asset>(
    assets: &'a Assets<A>,
    server: &AssetServer,
    id: AssetId<A>,
    absence: impl Display,
) -> Result<Option<&'a A>> {
    if let Some(asset) = assets.get(id) {
        return Ok(Some(asset));
    }
    match server.get_load_state(id) {
        Some(LoadState::Failed(error)) => Err(error.into()),
        Some(LoadState::Loading) => Ok(None),
        _ => Err(InferError::Binding(absence.to_string())),
    }
}
