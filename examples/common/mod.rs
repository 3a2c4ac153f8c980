//! Running Bevy with no window, one frame at a time. The examples and the tests share this.

use bevy::{
    app::PluginGroupBuilder,
    asset::AssetPath,
    prelude::*,
    render::{
        RenderApp, RenderPlugin,
        render_asset::RenderAssets,
        render_resource::TextureFormat,
        renderer::{RenderDevice, RenderQueue},
        texture::GpuImage,
    },
    window::ExitCondition,
    winit::WinitPlugin,
};
use bevy_infer::{NetworkState, engine::gpu::Download};
use std::{path::Path, process::ExitCode, time::Duration};

/// A result whose error is only there to be printed.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Bevy's default plugins, less those that need a display or render ahead.
pub fn headless_plugins() -> PluginGroupBuilder {
    let no_window =
        WindowPlugin { primary_window: None, exit_condition: ExitCondition::DontExit, ..default() };
    let plugins = DefaultPlugins
        .set(no_window)
        .set(RenderPlugin { synchronous_pipeline_compilation: true, ..default() })
        .disable::<WinitPlugin>();
    #[cfg(not(target_family = "wasm"))]
    let plugins = plugins.disable::<bevy::render::pipelined_rendering::PipelinedRenderingPlugin>();
    plugins
}

/// An asset folder and a path in it, for a file anywhere on disk.
pub fn asset_at(file: &Path) -> std::io::Result<(AssetPlugin, AssetPath<'static>)> {
    let mut folder = std::path::absolute(file)?;
    let name = AssetPath::from_path_buf(folder.file_name().unwrap_or_default().into());
    folder.pop();
    let plugin = AssetPlugin {
        file_path: folder.to_string_lossy().into(),
        watch_for_changes_override: Some(false),
        ..default()
    };
    Ok((plugin, name))
}

/// Runs one frame and waits for the GPU, which has no screen to hold it back.
pub fn frame(app: &mut App) -> Result {
    app.update();
    let device = app.world().resource::<RenderDevice>();
    device.poll(wgpu::PollType::wait_indefinitely())?;
    app.should_exit().map_or(Ok(()), |exit| Err(format!("the app quit: {exit:?}").into()))
}

/// Runs frames until the network or effect on `entity` is ready, or has failed.
pub fn run_until_ready(app: &mut App, entity: Entity) -> Result {
    // A change takes one frame to reach the renderer and one to be reported back.
    frame(app)?;
    loop {
        frame(app)?;
        match app.world().get(entity).ok_or("the entity has no network")? {
            NetworkState::Ready => return Ok(()),
            NetworkState::Failed(error) => return Err(error.clone().into()),
            _ => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

/// An image that can be rendered to and read back.
pub fn target_image(size: UVec2, format: TextureFormat) -> Image {
    let mut image = Image::new_target_texture(size.x, size.y, format, None);
    image.texture_descriptor.usage |= wgpu::TextureUsages::COPY_SRC;
    image
}

/// The bytes that are in an image's texture on the GPU.
pub fn read_back(app: &App, image: &Handle<Image>) -> Result<Vec<u8>> {
    let world = app.sub_app(RenderApp).world();
    let images = world.resource::<RenderAssets<GpuImage>>();
    let texture = &images.get(image).ok_or("the image is not on the GPU")?.texture;
    let device = world.resource::<RenderDevice>();
    let row = texture.width() * texture.format().block_copy_size(None).ok_or("no pixel size")?;
    let padded_row = row.next_multiple_of(wgpu::COPY_BYTES_PER_ROW_ALIGNMENT);
    let size = u64::from(padded_row) * u64::from(texture.height());
    let mut download = Download::new(device.wgpu_device(), size);
    let mut encoder = device.create_command_encoder(&default());
    download.request_with(&mut encoder, |encoder, buffer| {
        let layout = wgpu::TexelCopyBufferLayout { bytes_per_row: Some(padded_row), ..default() };
        let destination = wgpu::TexelCopyBufferInfo { buffer, layout };
        encoder.copy_texture_to_buffer(texture.as_image_copy(), destination, texture.size());
    });
    world.resource::<RenderQueue>().submit([encoder.finish()]);
    let unpadded = |bytes: &[u8]| {
        bytes.chunks(padded_row as usize).flat_map(|line| &line[..row as usize]).copied().collect()
    };
    loop {
        device.poll(wgpu::PollType::wait_indefinitely())?;
        if let Some(bytes) = download.poll(unpadded) {
            return Ok(bytes?);
        }
    }
}

/// Prints the error, if there is one.
pub fn exit_code(result: Result) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
