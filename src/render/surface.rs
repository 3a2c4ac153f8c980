//! Textures as the conversion shaders see them, checked before wgpu would refuse them.

use crate::{
    CameraTexture, InferError,
    error::{Result, refuse},
};
use bevy::{
    camera::CompositingSpace,
    core_pipeline::{
        core_3d::CORE_3D_DEPTH_FORMAT,
        prepass::{MOTION_VECTOR_PREPASS_FORMAT, NORMAL_PREPASS_FORMAT, ViewPrepassTextures},
    },
    math::{URect, UVec2, Vec3, Vec4Swizzles},
    render::{
        camera::ExtractedCamera,
        render_resource::TextureView,
        texture::GpuImage,
        view::{ExtractedView, Msaa},
    },
};
use std::ops::Range;
use wgpu::{
    TextureDimension, TextureFormat, TextureSampleType, TextureUsages, TextureViewDimension,
};

/// What a shader gets when it reads a texel. `picture.wgsl` has the same numbers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Linear = 0,
    Srgb = 1,
    Oklab = 2,
    /// Not a colour: heights, masks, depth, flow.
    Data = 3,
    /// Linear light that the device has decoded from the bytes of an sRGB format.
    SrgbFormat = 4,
    /// Directions, from 0 to 1 for -1 to 1.
    Normals = 5,
}

impl Encoding {
    fn linear(format: TextureFormat) -> Self {
        if format.is_srgb() { Self::SrgbFormat } else { Self::Linear }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum TexelKind {
    Float,
    /// Floats, of which the first sample is read.
    Multisampled,
    Unsigned,
    Signed,
}

#[derive(Clone)]
pub(super) enum Texture {
    Image(wgpu::TextureView),
    /// Known only while the camera's passes are recorded.
    Camera(CameraTexture),
}

/// A camera's textures, as an effect finds them.
pub(super) struct CameraViews<'a> {
    pub plain: &'a TextureView,
    /// Where to draw, if the effect has something to show.
    pub styled: Option<&'a TextureView>,
    pub prepass: Option<&'a ViewPrepassTextures>,
}

impl Texture {
    pub fn image(view: &wgpu::TextureView) -> Self {
        Self::Image(view.clone())
    }

    pub fn view<'a>(&'a self, camera: Option<&'a CameraViews>) -> Option<&'a wgpu::TextureView> {
        Some(match self {
            Self::Image(view) => view,
            Self::Camera(CameraTexture::Color) => camera?.plain,
            Self::Camera(CameraTexture::Depth) => camera?.prepass?.depth_view()?,
            Self::Camera(CameraTexture::Normals) => camera?.prepass?.normal_view()?,
            Self::Camera(CameraTexture::Motion) => camera?.prepass?.motion_vectors_view()?,
        })
    }
}

/// One array layer of an image to draw into.
#[derive(Clone, PartialEq)]
pub(super) struct Layer {
    pub texture: wgpu::Texture,
    pub format: TextureFormat,
    pub index: u32,
    pub levels: Range<u32>,
}

#[derive(Clone)]
pub(super) struct Surface {
    pub texture: Texture,
    pub format: TextureFormat,
    pub kind: TexelKind,
    pub encoding: Encoding,
    /// The part of the texture that is the picture.
    pub rect: URect,
}

impl Surface {
    /// One of a camera's textures, over the whole viewport.
    pub fn camera(
        texture: CameraTexture,
        view: &ExtractedView,
        camera: &ExtractedCamera,
        msaa: Msaa,
    ) -> Self {
        let (format, encoding) = match (texture, camera.compositing_space) {
            (CameraTexture::Depth, _) => (CORE_3D_DEPTH_FORMAT, Encoding::Data),
            (CameraTexture::Normals, _) => (NORMAL_PREPASS_FORMAT, Encoding::Normals),
            (CameraTexture::Motion, _) => (MOTION_VECTOR_PREPASS_FORMAT, Encoding::Data),
            (_, Some(CompositingSpace::Srgb)) => (view.target_format, Encoding::Srgb),
            (_, Some(CompositingSpace::Oklab)) => (view.target_format, Encoding::Oklab),
            _ => (view.target_format, Encoding::linear(view.target_format)),
        };
        let is_resolved = texture == CameraTexture::Color || msaa == Msaa::Off;
        let origin = view.viewport.xy();
        Self {
            texture: Texture::Camera(texture),
            format,
            kind: if is_resolved { TexelKind::Float } else { TexelKind::Multisampled },
            encoding,
            rect: URect::from_corners(origin, origin + view.viewport.zw()),
        }
    }

    /// An image to read for the input called `port`.
    pub fn source(image: &GpuImage, port: &str) -> Result<Self> {
        let dimension = image.texture_view_descriptor.as_ref().and_then(|view| view.dimension);
        let layers = image.texture.depth_or_array_layers();
        if !dimension.map_or(layers == 1, |dimension| dimension == TextureViewDimension::D2) {
            return Err(unfit(port, "must be viewed as one 2D layer"));
        }
        Self::image(image, TextureUsages::TEXTURE_BINDING).map_err(|why| unfit(port, &why))
    }

    /// An image to read as an effect's mask.
    pub fn mask(image: &GpuImage) -> Result<Self> {
        let surface = Self::source(image, "mask")?;
        if surface.kind != TexelKind::Float {
            return Err(unfit("mask", "must have a normalised or float format"));
        }
        Ok(surface)
    }

    /// An image to draw the output called `port` into, with the `chosen` layer or else all.
    pub fn target(image: &GpuImage, port: &str, chosen: Option<u32>) -> Result<(Self, Vec<Layer>)> {
        let (texture, default_view) = (&image.texture, Default::default());
        let view = image.texture_view_descriptor.as_ref().unwrap_or(&default_view);
        let span = |first, count: Option<u32>, all| first..count.map_or(all, |count| first + count);
        let levels = span(view.base_mip_level, view.mip_level_count, texture.mip_level_count());
        let is_flat = view.dimension == Some(TextureViewDimension::D2);
        let count = view.array_layer_count.or(is_flat.then_some(1));
        let mut layers = span(view.base_array_layer, count, texture.depth_or_array_layers());

        let mut usage = TextureUsages::RENDER_ATTACHMENT;
        // Each mip level is made of the one above it.
        usage.set(TextureUsages::TEXTURE_BINDING, levels.len() > 1);
        let surface = Self::image(image, usage).map_err(|why| unfit(port, &why))?;
        let format = surface.format;
        if surface.kind != TexelKind::Float || format.has_depth_aspect() {
            return Err(unfit(port, &format!("is {format:?}: use a normalised or float format")));
        }
        if let Some(chosen) = chosen {
            let missing = || unfit(port, &format!("has no layer {chosen}"));
            let index = layers.nth(chosen as usize).ok_or_else(missing)?;
            layers = index..index + 1;
        }
        let texture = wgpu::Texture::clone(texture);
        let layer =
            |index| Layer { texture: texture.clone(), format, index, levels: levels.clone() };
        Ok((surface, layers.map(layer).collect()))
    }

    fn image(image: &GpuImage, usage: TextureUsages) -> std::result::Result<Self, String> {
        let texture = &image.texture;
        let default_view = Default::default();
        let view = image.texture_view_descriptor.as_ref().unwrap_or(&default_view);
        if !has_usage(image, usage) {
            return Err(format!("lacks a usage: add {usage:?} to its `texture_descriptor.usage`"));
        }
        if texture.dimension() != TextureDimension::D2 || texture.sample_count() > 1 {
            return Err("must be 2D, with one sample a pixel".into());
        }
        let format = image.view_format();
        let kind = match format.sample_type(Some(view.aspect), None) {
            Some(TextureSampleType::Float { .. } | TextureSampleType::Depth) => TexelKind::Float,
            Some(TextureSampleType::Uint) => TexelKind::Unsigned,
            Some(TextureSampleType::Sint) => TexelKind::Signed,
            None => return Err(format!("is {format:?}: choose one aspect in its view")),
        };
        let is_color = kind == TexelKind::Float && format.components() >= 3;
        let size = (image.size_2d() >> view.base_mip_level).max(UVec2::ONE);
        Ok(Self {
            texture: Texture::image(&image.texture_view),
            format,
            kind,
            encoding: if is_color { Encoding::linear(format) } else { Encoding::Data },
            rect: URect::from_corners(UVec2::ZERO, size),
        })
    }

    pub fn is_color(&self) -> bool {
        !matches!(self.encoding, Encoding::Data | Encoding::Normals)
    }

    /// What stands for 1 in a texel. Bevy loads 16-bit grey PNGs as integers, so integers of 8 and
    /// 16 bits are fractions of their largest value.
    pub fn white(&self) -> f32 {
        let bytes = self.format.block_copy_size(None).unwrap_or(0);
        match (self.kind, bytes / u32::from(self.format.components())) {
            _ if self.format == TextureFormat::Rgb10a2Uint => 1023.0,
            (TexelKind::Unsigned, 1) => u8::MAX.into(),
            (TexelKind::Unsigned, 2) => u16::MAX.into(),
            (TexelKind::Signed, 1) => i8::MAX.into(),
            (TexelKind::Signed, 2) => i16::MAX.into(),
            _ => 1.0,
        }
    }

    /// Whether it is a view of `texture`.
    pub fn is_in(&self, texture: &wgpu::Texture) -> bool {
        matches!(&self.texture, Texture::Image(view) if view.texture() == texture)
    }
}

/// A 3D look-up table.
pub(super) struct Table {
    pub view: TextureView,
    pub domain: [Vec3; 2],
    /// Whether the device decodes its texels, which have to be encoded again.
    pub is_srgb: bool,
}

impl Table {
    pub fn new(image: &GpuImage, domain: [Vec3; 2]) -> Result<Self> {
        let format = image.view_format();
        if image.texture.dimension() != TextureDimension::D3
            || !matches!(format.sample_type(None, None), Some(TextureSampleType::Float { .. }))
            || !has_usage(image, TextureUsages::TEXTURE_BINDING)
            || !domain[0].cmplt(domain[1]).all()
        {
            let why = "a Lut needs a domain that is not empty, and a 3D image of a normalised or \
                       float format with TEXTURE_BINDING usage";
            return refuse(why);
        }
        Ok(Self { view: image.texture_view.clone(), domain, is_srgb: format.is_srgb() })
    }
}

fn has_usage(image: &GpuImage, usage: TextureUsages) -> bool {
    let of_view = image.texture_view_descriptor.as_ref().and_then(|view| view.usage);
    of_view.filter(|usage| !usage.is_empty()).unwrap_or(image.texture.usage()).contains(usage)
}

fn unfit(port: &str, why: &str) -> InferError {
    InferError::Binding(format!("the image bound to {port:?} {why}"))
}
