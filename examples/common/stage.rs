//! Shows an example in a window, or draws it off screen into a file.

use crate::common;
use bevy::{camera::RenderTarget, prelude::*, render::render_resource::TextureFormat};
use std::path::Path;

const SIZE: UVec2 = UVec2::new(960, 720);

pub fn app(is_off_screen: bool) -> App {
    let window = Window { resolution: SIZE.into(), ..default() };
    let mut app = App::new();
    app.add_plugins(match is_off_screen {
        true => common::headless_plugins(),
        false => DefaultPlugins.set(WindowPlugin { primary_window: Some(window), ..default() }),
    });
    app
}

/// With no `screenshot`, runs until the window closes. With one, runs until `is_done`, and then
/// writes what `camera` sees.
pub fn run(
    app: &mut App,
    camera: impl Bundle,
    screenshot: Option<&Path>,
    mut is_done: impl FnMut(&mut World) -> common::Result<bool>,
) -> common::Result {
    let camera = app.world_mut().spawn((camera, IsDefaultUiCamera)).id();
    let Some(file) = screenshot else {
        return if app.run().is_success() { Ok(()) } else { Err("the app quit".into()) };
    };
    app.finish();
    app.cleanup();
    let target =
        app.world_mut().add_asset(common::target_image(SIZE, TextureFormat::Rgba8UnormSrgb));
    app.world_mut().entity_mut(camera).insert(RenderTarget::from(target.clone()));
    while !is_done(app.world_mut())? {
        common::frame(app)?;
    }
    common::frame(app)?;
    let pixels = common::read_back(app, &target)?;
    let saved = image::save_buffer(file, &pixels, SIZE.x, SIZE.y, image::ColorType::Rgba8);
    saved.map_err(|error| format!("{}: {error}", file.display()).into())
}
