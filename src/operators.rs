//! Operators that the game adds to those of the engine.

use crate::error::{Result, unreadable};
use bevy::{
    asset::{AssetPath, LoadContext},
    prelude::*,
};
use bevy_infer_engine::{self as engine, Model, Value, onnx::Call};
use std::{
    collections::BTreeMap,
    sync::{Arc, PoisonError, RwLock},
};

/// Adds an operator to a model, given its name and the text of its WGSL file.
type Attach = dyn Fn(Model, &str, Arc<str>) -> Model + Send + Sync;

#[derive(Clone)]
struct Operator {
    wgsl: Option<AssetPath<'static>>,
    attach: Arc<Attach>,
}

/// Custom operators for the models that are loaded from now on.
///
/// A name has its domain in front, as in `com.example.Blur`, and takes the place of a built-in
/// operator of that name. A WGSL file is part of each model that uses it: with Bevy's
/// `file_watcher`, saving it reloads them.
///
/// ```
/// # use bevy::prelude::*;
/// # use bevy_infer::Operators;
/// fn add_operators(mut operators: ResMut<Operators>) {
///     operators.add("com.example.Double", |call| Ok(vec![call.mul(call.arg(0)?, 2.0)?]));
///     operators.add_wgsl("com.example.Edges", "shaders/edges.wgsl");
/// }
/// ```
#[derive(Resource, Default)]
pub struct Operators(Arc<RwLock<BTreeMap<String, Operator>>>);

impl Operators {
    /// Adds an operator written over the graph builder, as [`Model::with_operator`] describes.
    pub fn add(
        &mut self,
        name: impl Into<String>,
        lower: impl Fn(&Call) -> engine::Result<Vec<Value>> + Clone + Send + Sync + 'static,
    ) {
        let attach = move |model: Model, name: &str, _| model.with_operator(name, lower.clone());
        self.insert(name.into(), None, Arc::new(attach));
    }

    /// Adds an operator written in the WGSL asset at `path`, as [`Model::with_wgsl_operator`]
    /// describes.
    pub fn add_wgsl(&mut self, name: impl Into<String>, path: impl Into<AssetPath<'static>>) {
        let attach = |model: Model, name: &str, source| model.with_wgsl_operator(name, source);
        self.insert(name.into(), Some(path.into()), Arc::new(attach));
    }

    /// Adds a WGSL operator that has attributes or a shape of its own. `lower` gets the text of
    /// the asset at `path`, to pass to [`Builder::wgsl`](engine::Builder::wgsl).
    pub fn add_wgsl_with(
        &mut self,
        name: impl Into<String>,
        path: impl Into<AssetPath<'static>>,
        lower: impl Fn(&Call, &str) -> engine::Result<Vec<Value>> + Clone + Send + Sync + 'static,
    ) {
        let attach = move |model: Model, name: &str, source: Arc<str>| {
            let lower = lower.clone();
            model.with_operator(name, move |call| lower(call, &source))
        };
        self.insert(name.into(), Some(path.into()), Arc::new(attach));
    }

    fn insert(&mut self, name: String, wgsl: Option<AssetPath<'static>>, attach: Arc<Attach>) {
        let mut operators = self.0.write().unwrap_or_else(PoisonError::into_inner);
        operators.insert(name, Operator { wgsl, attach });
    }

    /// A second handle on the same operators, for the loader.
    pub(crate) fn share(&self) -> Self {
        Self(self.0.clone())
    }

    /// Gives a model that is being loaded its operators.
    pub(crate) async fn attach(
        &self,
        mut model: Model,
        context: &mut LoadContext<'_>,
    ) -> Result<Model> {
        let operators = self.0.read().unwrap_or_else(PoisonError::into_inner).clone();
        for (name, Operator { wgsl, attach }) in operators {
            let source = match wgsl {
                // Only files that the model uses may fail or reload it.
                Some(_) if !model.operator_counts().contains_key(&*name) => continue,
                Some(path) => context.read_asset_bytes(path).await.map_err(unreadable)?,
                None => Vec::new(),
            };
            model = attach(model, &name, String::from_utf8_lossy(&source).into());
        }
        Ok(model)
    }
}
