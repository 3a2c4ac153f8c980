//! The plugin's errors.

use bevy::asset::AssetLoadError;
use std::sync::Arc;

/// Why a model cannot be loaded or run.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum InferError {
    /// A file could not be loaded: the model, its weights, or something bound to it.
    #[error("{0}")]
    Load(String),
    /// The model's [settings](crate::ModelSettings) or metadata cannot be followed.
    #[error("{0}")]
    Settings(String),
    /// What is bound to the model does not fit it.
    #[error("{0}")]
    Binding(String),
    /// The engine refused the model, its inputs or the device.
    #[error(transparent)]
    Engine(#[from] bevy_infer_engine::Error),
    /// The app has no GPU device.
    #[error("the app has no renderer: add InferPlugin after DefaultPlugins")]
    NoRenderer,
}

impl From<Arc<AssetLoadError>> for InferError {
    fn from(error: Arc<AssetLoadError>) -> Self {
        // Bevy's own message for a loader's error can end in a backtrace.
        if let AssetLoadError::AssetLoaderError(loader) = &*error
            && let Some(cause) = loader.error().downcast_ref::<Self>()
        {
            return Self::Load(format!("{}: {cause}", loader.path()));
        }
        Self::Load(error.to_string())
    }
}

pub(crate) fn unreadable(error: impl std::fmt::Display) -> InferError {
    InferError::Load(error.to_string())
}

pub(crate) type Result<T> = std::result::Result<T, InferError>;

/// Refuses what is bound to a model.
pub(crate) fn refuse<T>(why: impl Into<String>) -> Result<T> {
    Err(InferError::Binding(why.into()))
}
