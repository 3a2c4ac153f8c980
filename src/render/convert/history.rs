//! The textures in which an effect remembers its last result.

use bevy::{image::ToExtents, prelude::*, render::renderer::RenderDevice};
use wgpu::{TextureFormat, TextureUsages, TextureView};

/// `draw.wgsl` packs it.
pub(super) const FORMAT: TextureFormat = TextureFormat::Rg32Uint;

pub(super) struct History {
    /// The last frame's, and this one's.
    pub views: [TextureView; 2],
    /// The viewport and the count of cuts with which it was last drawn.
    drawn_for: Option<(URect, u32)>,
}

impl History {
    /// Moves on to the next frame of a target of `size`, and says whether the last one is of use.
    pub fn advance(
        history: &mut Option<Self>,
        device: &RenderDevice,
        size: UVec2,
        viewport: URect,
        cuts: u32,
    ) -> bool {
        history.take_if(|history| history.views[0].texture().size() != size.to_extents());
        let history = history.get_or_insert_with(|| {
            let descriptor = wgpu::TextureDescriptor {
                label: Some("neural_effect_history"),
                size: size.to_extents(),
                mip_level_count: 1,
                sample_count: 1,
                dimension: wgpu::TextureDimension::D2,
                format: FORMAT,
                usage: TextureUsages::RENDER_ATTACHMENT | TextureUsages::TEXTURE_BINDING,
                view_formats: &[],
            };
            let view = || device.wgpu_device().create_texture(&descriptor).create_view(&default());
            Self { views: [view(), view()], drawn_for: None }
        });
        history.views.reverse();
        history.drawn_for.replace((viewport, cuts)) == Some((viewport, cuts))
    }
}
