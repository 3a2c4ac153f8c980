//! Finds the images, buffers and cameras that a job names among this frame's GPU resources.

use super::{convert::Overlay, job::CameraEffect, surface::Surface};
use crate::{
    CameraTexture, EffectStage, InferError,
    error::{Result, refuse},
};
use bevy::{
    asset::UntypedAssetId,
    camera::{MainPassResolutionOverride, NormalizedRenderTarget},
    ecs::{entity::EntityHashMap, system::SystemParam},
    prelude::*,
    render::{
        camera::ExtractedCamera,
        render_asset::RenderAssets,
        render_resource::Buffer,
        storage::{GpuShaderBuffer, ShaderBuffer},
        texture::GpuImage,
        view::ExtractedView,
    },
};
use wgpu::BufferUsages;

/// Why a job has no frame.
pub(super) enum Unavailable {
    /// A texture, a buffer or the camera is not on the GPU at present.
    Waiting,
    Failed(InferError),
}

impl<E: Into<InferError>> From<E> for Unavailable {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub(super) type Found<T> = std::result::Result<T, Unavailable>;

#[derive(SystemParam)]
pub(super) struct GpuAssets<'w, 's> {
    images: Res<'w, RenderAssets<GpuImage>>,
    buffers: Res<'w, RenderAssets<GpuShaderBuffer>>,
    views: Query<'w, 's, (&'static ExtractedView, &'static ExtractedCamera, &'static Msaa)>,
    /// By view, the size of a main pass that is upscaled in this frame.
    main_passes: Local<'s, EntityHashMap<UVec2>>,
}

impl GpuAssets<'_, '_> {
    pub fn image(&self, handle: &Handle<Image>) -> Found<&GpuImage> {
        self.images.get(handle).ok_or(Unavailable::Waiting)
    }

    pub fn buffer(&self, handle: &Handle<ShaderBuffer>) -> Found<Buffer> {
        Ok(self.buffers.get(handle).ok_or(Unavailable::Waiting)?.buffer.clone())
    }

    /// The images that cameras render to.
    pub fn camera_targets(&self) -> impl Iterator<Item = UntypedAssetId> {
        self.views.iter().filter_map(|(_, camera, _)| match &camera.target {
            Some(NormalizedRenderTarget::Image(image)) => Some(image.handle.id().untyped()),
            _ => None,
        })
    }

    /// The whole viewport of one of a camera's textures.
    pub fn viewport(&self, camera: &CameraEffect, texture: CameraTexture) -> Found<Surface> {
        let view = self.views.get(camera.view).ok();
        let surface =
            view.map(|(view, camera, &msaa)| Surface::camera(texture, view, camera, msaa));
        surface.filter(|surface| !surface.rect.is_empty()).ok_or(Unavailable::Waiting)
    }

    /// The part of a camera's texture that holds a picture when the effect runs.
    pub fn rendered(&self, camera: &CameraEffect, texture: CameraTexture) -> Found<Surface> {
        if !camera.textures.contains(&texture) {
            let prepass = match texture {
                CameraTexture::Normals => "NormalPrepass",
                CameraTexture::Motion => "MotionVectorPrepass",
                _ => "DepthPrepass",
            };
            refuse(format!("the input {texture:?} needs a Camera3d with `{prepass}`"))?;
        }
        let mut surface = self.viewport(camera, texture)?;
        let full = surface.rect.size();
        let size = match (camera.effect.stage, texture) {
            (EffectStage::Upscale, _) => camera.effect.resolution.of(full).min(full),
            (_, CameraTexture::Color) => full,
            _ => self.main_passes.get(&camera.view).copied().unwrap_or(full),
        };
        surface.rect.max = surface.rect.min + size;
        Ok(surface)
    }

    pub fn overlay(&self, camera: &CameraEffect) -> Found<Overlay> {
        let mask = match &camera.effect.mask {
            Some(mask) => Some(Surface::mask(self.image(mask)?)?),
            None => None,
        };
        let size = self.views.get(camera.view).ok().and_then(|view| view.1.physical_target_size);
        Ok(Overlay {
            plain: self.rendered(camera, CameraTexture::Color)?,
            motion: self.rendered(camera, CameraTexture::Motion).ok(),
            mask,
            size: size.ok_or(Unavailable::Waiting)?,
        })
    }

    /// Lets every camera render at full size, unless an effect shrinks its main pass again.
    pub fn restore_main_passes(&mut self, commands: &mut Commands) {
        for (view, _) in self.main_passes.drain() {
            commands.entity(view).try_remove::<MainPassResolutionOverride>();
        }
    }

    /// Has a camera render at the size that the effect, which upscales, expects.
    pub fn shrink_main_pass(&mut self, camera: &CameraEffect, commands: &mut Commands) {
        if let Ok(Surface { rect, .. }) = self.rendered(camera, CameraTexture::Color) {
            self.main_passes.insert(camera.view, rect.size());
            commands.entity(camera.view).insert(MainPassResolutionOverride(rect.size()));
        }
    }
}

/// Refuses a buffer without `usage`, or of less than `bytes`.
pub(super) fn check_buffer(
    buffer: &Buffer,
    usage: BufferUsages,
    bytes: u64,
    port: &str,
) -> Result<()> {
    let why = if !buffer.usage().contains(usage) {
        format!("lacks a usage: add {usage:?} to its `buffer_description.usage`")
    } else if buffer.size() < bytes {
        format!("has {} bytes, and needs {bytes}", buffer.size())
    } else {
        return Ok(());
    };
    refuse(format!("the buffer bound to {port:?} {why}"))
}
