//! Shows an example in a window, or else in a PNG file.

use crate::common;
use bevy::{
    app::PluginGroupBuilder, camera::RenderTarget, prelude::*,
    render::render_resource::TextureFormat, time::TimeUpdateStrategy,
};
use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

#[derive(clap::Args)]
pub struct Screen {
    /// The size of the picture
    #[arg(long, value_name = "WxH", default_value = "1280x720", value_parser = parse_size)]
    pub size: UVec2,
    /// Render off screen and write the picture here
    #[arg(long, value_name = "FILE")]
    pub screenshot: Option<PathBuf>,
}

/// The command line. In a browser it is the page's query, as in `?--style=wave&--split`.
pub fn arguments() -> Vec<OsString> {
    #[cfg(target_family = "wasm")]
    if let Some(query) = web_sys::window().and_then(|window| window.location().search().ok()) {
        let words = query.split(['?', '&']).filter(|word| !word.is_empty());
        return [env!("CARGO_CRATE_NAME")].into_iter().chain(words).map(Into::into).collect();
    }
    std::env::args_os().collect()
}

fn parse_size(text: &str) -> Result<UVec2, &'static str> {
    // What every device takes.
    let side = |text: &str| text.parse().ok().filter(|side| (1..=8192).contains(side));
    let size = text.split_once('x').and_then(|(x, y)| Some(UVec2::new(side(x)?, side(y)?)));
    size.ok_or("expected a size such as 1920x1080, with sides of 1 to 8192")
}

impl Screen {
    /// The file to write in place of a window. Where there is no display, there always is one.
    pub fn file(&self) -> Option<&Path> {
        let has_display = !cfg!(target_os = "linux")
            || std::env::var_os("DISPLAY").is_some_and(|display| !display.is_empty());
        let fallback = Path::new(concat!(env!("CARGO_CRATE_NAME"), ".png"));
        self.screenshot.as_deref().or((!has_display).then_some(fallback))
    }

    pub fn plugins(&self) -> PluginGroupBuilder {
        if self.file().is_some() {
            return common::headless_plugins();
        }
        let window = Window { resolution: self.size.into(), ..default() };
        DefaultPlugins.set(WindowPlugin { primary_window: Some(window), ..default() })
    }

    /// Runs the app in its window. Without one, `play` runs frames that `camera` renders into the
    /// image given, and the last of them is saved.
    pub fn run(
        &self,
        mut app: App,
        camera: Entity,
        play: impl FnOnce(&mut App, &Handle<Image>) -> common::Result,
    ) -> common::Result {
        let Some(file) = self.file() else {
            return if app.run().is_success() { Ok(()) } else { Err("the app quit".into()) };
        };
        app.finish();
        app.cleanup();
        let world = app.world_mut();
        // The scene stands still, so that the picture does not depend on how long loading takes.
        world.insert_resource(TimeUpdateStrategy::ManualDuration(default()));
        let target =
            world.add_asset(common::target_image(self.size, TextureFormat::Rgba8UnormSrgb));
        world.entity_mut(camera).insert(RenderTarget::from(target.clone()));
        play(&mut app, &target)?;
        pixels(&app, &target)?
            .save(file)
            .map_err(|error| format!("{}: {error}", file.display()))?;
        println!("wrote {}", file.display());
        Ok(())
    }
}

/// What has been rendered into `target`.
pub fn pixels(app: &App, target: &Handle<Image>) -> common::Result<image::RgbImage> {
    let size = app.world().resource::<Assets<Image>>().get(target).ok_or("no such image")?.size();
    let pixels = image::RgbaImage::from_vec(size.x, size.y, common::read_back(app, target)?);
    Ok(image::DynamicImage::from(pixels.ok_or("the picture has the wrong size")?).into_rgb8())
}

/// A box of text in the lower left corner.
pub fn caption() -> impl Bundle {
    let absolute = Node { position_type: PositionType::Absolute, ..default() };
    (
        Text::default(),
        TextFont::from_font_size(15.0),
        Node { left: px(12), bottom: px(12), padding: px(8).all(), ..absolute },
        BackgroundColor(Color::BLACK.with_alpha(0.8)),
        ZIndex(1),
    )
}
