//! The model asset.

use crate::{InferError, ModelSettings, PictureSettings, error::Result};
use bevy::prelude::*;
use bevy_infer_engine::{Model, Signature};
use std::sync::Arc;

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
