//! Textures as the conversion shaders see them, checked before wgpu would refuse them.

use crate::{InferError, error::Result};
use bevy::{
    camera::CompositingSpace,
    math::{URect, UVec2, Vec3, Vec4Swizzles},
    render::{
        camera::ExtractedCamera,
        render_resource::{TextureId, TextureView},
        texture::GpuImage,
        view::ExtractedView,
    },
};
use wgpu::{
    TextureDimension, TextureFormat, TextureSampleType, TextureUsages, TextureViewDimension,
};

/// What a shader gets when it reads a texel. `conversion.wgsl` has the same numbers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Linear = 0,
    Srgb = 1,
    Oklab = 2,
    /// Not a colour: heights, masks, depth, flow.
    Data = 3,
    /// Linear light that the device has decoded from the bytes of an sRGB format.
    SrgbFormat = 4,
}

impl Encoding {
    fn linear(format: TextureFormat) -> Self {
        if format.is_srgb() { Self::SrgbFormat } else { Self::Linear }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum TexelKind {
    Float,
    Unsigned,
    Signed,
}

#[derive(Clone)]
pub(super) struct Surface {
    /// `None` for a camera, whose textures are known only while its passes are recorded.
    pub texture: Option<(TextureId, TextureView)>,
    pub format: TextureFormat,
    pub kind: TexelKind,
    pub encoding: Encoding,
    /// The part of the texture that is the picture.
    pub rect: URect,
}

impl Surface {
    pub fn camera(view: &ExtractedView, camera: &ExtractedCamera) -> Self {
        let origin = view.viewport.xy();
        Self {
            texture: None,
            format: view.target_format,
            kind: TexelKind::Float,
            encoding: match camera.compositing_space {
                Some(CompositingSpace::Srgb) => Encoding::Srgb,
                Some(CompositingSpace::Oklab) => Encoding::Oklab,
                Some(CompositingSpace::Linear) | None => Encoding::linear(view.target_format),
            },
            rect: URect::from_corners(origin, origin + view.viewport.zw()),
        }
    }

    /// An image to read for the input called `port`.
    pub fn source(image: &GpuImage, port: &str) -> Result<Self> {
        Self::image(image, TextureUsages::TEXTURE_BINDING).map_err(|why| refuse(port, &why))
    }

    /// An image to draw the output called `port` into.
    pub fn target(image: &GpuImage, port: &str) -> Result<Self> {
        let surface = Self::image(image, TextureUsages::RENDER_ATTACHMENT);
        let surface = surface.map_err(|why| refuse(port, &why))?;
        if surface.kind != TexelKind::Float || surface.format.has_depth_aspect() {
            let why = format!("is {:?}: use a normalised or float format", surface.format);
            return Err(refuse(port, &why));
        }
        let view = image.texture_view_descriptor.as_ref();
        let levels = image.texture.mip_level_count() - view.map_or(0, |view| view.base_mip_level);
        if view.and_then(|view| view.mip_level_count).unwrap_or(levels) > 1 {
            return Err(refuse(port, "has mip levels: give its view only one"));
        }
        Ok(surface)
    }

    fn image(image: &GpuImage, usage: TextureUsages) -> std::result::Result<Self, String> {
        let texture = &image.texture;
        let default_view = Default::default();
        let view = image.texture_view_descriptor.as_ref().unwrap_or(&default_view);
        if !has_usage(image, usage) {
            return Err(format!("lacks a usage: add {usage:?} to its `texture_descriptor.usage`"));
        }
        let flat = texture.dimension() == TextureDimension::D2
            && view.dimension.map_or(texture.depth_or_array_layers() == 1, |dimension| {
                dimension == TextureViewDimension::D2
            });
        if !flat || texture.sample_count() > 1 {
            return Err("must be viewed as one 2D layer with one sample a pixel".into());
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
            texture: Some((texture.id(), image.texture_view.clone())),
            format,
            kind,
            encoding: if is_color { Encoding::linear(format) } else { Encoding::Data },
            rect: URect::from_corners(UVec2::ZERO, size),
        })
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

    pub fn view(&self) -> Option<TextureView> {
        self.texture.as_ref().map(|(_, view)| view.clone())
    }

    pub fn is_same_texture(&self, other: &Self) -> bool {
        matches!((&self.texture, &other.texture), (Some((a, _)), Some((b, _))) if a == b)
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
            return Err(InferError::Binding(why.into()));
        }
        Ok(Self { view: image.texture_view.clone(), domain, is_srgb: format.is_srgb() })
    }
}

fn has_usage(image: &GpuImage, usage: TextureUsages) -> bool {
    let of_view = image.texture_view_descriptor.as_ref().and_then(|view| view.usage);
    of_view.filter(|usage| !usage.is_empty()).unwrap_or(image.texture.usage()).contains(usage)
}

fn refuse(port: &str, why: &str) -> InferError {
    InferError::Binding(format!("the image bound to {port:?} {why}"))
}
