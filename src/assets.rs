//! Finds the assets that a handle names, and tells those that are loading from those that never will.

use crate::{
    NeuralModel,
    error::{Result, refuse},
};
use bevy::{asset::LoadState, ecs::system::SystemParam, prelude::*};
#[cfg(feature = "render")]
use bevy::{
    asset::{RenderAssetUsages, UntypedAssetId},
    render::storage::ShaderBuffer,
};
use std::fmt::Display;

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
fn find<'a, A: Asset>(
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
        _ => refuse(absence.to_string()),
    }
}

/// Tells whether the renderer will have an asset by the end of this frame.
#[cfg(feature = "render")]
#[derive(SystemParam)]
pub(crate) struct LinkedAssets<'w> {
    images: Option<Res<'w, Assets<Image>>>,
    buffers: Option<Res<'w, Assets<ShaderBuffer>>>,
    server: Res<'w, AssetServer>,
}

#[cfg(feature = "render")]
impl LinkedAssets<'_> {
    /// The size of the image for the input `name`, or `None` while it loads.
    pub fn image(&self, handle: &Handle<Image>, name: &str) -> Result<Option<UVec2>> {
        let what = format_args!("the image bound to {name:?}");
        let image = self.find(self.images.as_deref(), handle.id(), what, |i| i.asset_usage)?;
        Ok(image.map(Image::size))
    }

    /// Whether the buffer for the input or output `name` has loaded.
    pub fn has_buffer(&self, handle: &Handle<ShaderBuffer>, name: &str) -> Result<bool> {
        let what = format_args!("the buffer bound to {name:?}");
        Ok(self.find(self.buffers.as_deref(), handle.id(), what, |b| b.asset_usage)?.is_some())
    }

    /// Refuses an image or a buffer that the renderer will never have.
    pub fn check(&self, id: UntypedAssetId) -> Result<()> {
        let what = "an image or a buffer that is bound";
        match id.try_typed() {
            Ok(id) => self.find(self.images.as_deref(), id, what, |i| i.asset_usage).map(drop),
            Err(_) => {
                self.find(self.buffers.as_deref(), id.typed(), what, |b| b.asset_usage).map(drop)
            }
        }
    }

    fn find<'a, A: Asset>(
        &self,
        assets: Option<&'a Assets<A>>,
        id: AssetId<A>,
        what: impl Display,
        usage: fn(&A) -> RenderAssetUsages,
    ) -> Result<Option<&'a A>> {
        let absence = format_args!("{what} is a handle of no asset");
        let asset = find(assets.ok_or(crate::InferError::NoRenderer)?, &self.server, id, absence)?;
        if asset.is_some_and(|asset| !usage(asset).contains(RenderAssetUsages::RENDER_WORLD)) {
            return refuse(format!(
                "{what} never reaches the GPU: add RENDER_WORLD to its `asset_usage`"
            ));
        }
        Ok(asset)
    }
}
