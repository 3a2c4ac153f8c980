//! A detector watches a picture, or a camera that films it, and its boxes are drawn on top.
//!
//! `cargo run --example detect -- yunet.onnx photo.jpg --camera`

#[path = "../common/mod.rs"]
mod common;
mod decode;
#[path = "../common/screen.rs"]
mod screen;

use bevy::{
    camera::{RenderTarget, visibility::RenderLayers},
    prelude::*,
    render::render_resource::TextureFormat,
};
use bevy_infer::{
    Bindings, Cadence, Channels, Framing, InferPlugin, ModelSettings, Network, NetworkState,
    NeuralModel, Output, Outputs, PictureSettings, Resolution, RunningProgram, TextureToTensor,
};
use clap::Parser;
use decode::Detection;
use screen::Screen;
use std::{path::PathBuf, process::ExitCode};

/// What a model sees if it fixes no size. Its grids need multiples of 32.
const SEEN: UVec2 = UVec2::splat(416);
const FILM: UVec2 = UVec2::new(960, 540);
const BOX_COLOR: Color = Color::srgb(0.2, 1.0, 0.3);

/// Draws the boxes that a detector finds.
#[derive(Parser, Resource, Clone)]
struct Settings {
    /// YuNet, for faces, or YOLOX
    model: PathBuf,
    /// A PNG or JPEG file
    picture: PathBuf,
    /// Watch a camera in front of which the picture drifts
    #[arg(long)]
    camera: bool,
    /// The least score of a box, from 0 to 1
    #[arg(long, default_value_t = 0.5)]
    threshold: f32,
}

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    screen: Screen,
}

#[derive(Component)]
struct Caption;

fn main() -> ExitCode {
    common::exit_code(run(&Arguments::parse_from(screen::arguments())))
}

fn run(Arguments { settings, screen }: &Arguments) -> common::Result {
    let path = &settings.picture;
    let picture = image::open(path).map_err(|error| format!("{}: {error}", path.display()))?;
    // What every device takes.
    let picture = if picture.width().max(picture.height()) > 8192 {
        picture.thumbnail(8192, 8192)
    } else {
        picture
    };
    let (assets, model) = common::asset_at(&settings.model)?;
    let mut app = App::new();
    app.add_plugins((screen.plugins().set(assets), InferPlugin::default()))
        .insert_resource(settings.clone())
        .add_systems(Update, (drift, bind_outputs, draw_boxes));

    let world = app.world_mut();
    let mut size = UVec2::new(picture.width(), picture.height());
    let mut watched =
        world.add_asset(Image::from_dynamic(picture.into_rgba8().into(), true, default()));
    if settings.camera {
        (watched, size) = (film(world, watched, size), FILM);
    }
    // Both kinds of model were trained on OpenCV's pictures.
    let model = world
        .resource::<AssetServer>()
        .load_builder()
        .with_settings(|model: &mut ModelSettings| {
            model.input = PictureSettings {
                channels: Some(Channels::Bgr),
                range: Some((0.0, 255.0)),
                ..default()
            };
        })
        .load(model);
    let source = TextureToTensor {
        resolution: Resolution::Exact(SEEN),
        framing: Framing::Letterbox,
        ..TextureToTensor::new(watched.clone())
    };
    let shown = size.as_vec2() * (screen.size.as_vec2() / size.as_vec2()).min_element();
    let node = Node { width: px(shown.x), height: px(shown.y), margin: auto().all(), ..default() };
    let detector = world
        .spawn((Detector(model), source, Cadence::OnChange, ImageNode::new(watched), node))
        .id();
    world.spawn((screen::caption(), Caption));
    let camera = world.spawn((Camera2d, IsDefaultUiCamera)).id();

    screen.run(app, camera, |app, _| {
        while app.world().get::<Network>(detector).is_none() {
            common::frame(app)?;
        }
        common::run_until_ready(app, detector)?;
        (0..4).try_for_each(|_| common::frame(app))?;
        let mut caption = app.world_mut().query_filtered::<&Text, With<Caption>>();
        println!("{}", caption.single(app.world())?.0);
        Ok(())
    })
}

/// A model whose outputs are yet to be bound.
#[derive(Component)]
struct Detector(Handle<NeuralModel>);

/// Once the model has loaded, asks for all its outputs. If it fails to, the network says why.
fn bind_outputs(
    detector: Single<(Entity, &Detector), Without<Network>>,
    models: Res<Assets<NeuralModel>>,
    server: Res<AssetServer>,
    mut commands: Commands,
) {
    let (entity, Detector(model)) = *detector;
    if models.contains(model) || server.load_state(model).is_failed() {
        let outputs = models.get(model).into_iter().flat_map(|model| model.onnx().outputs());
        let bindings =
            outputs.fold(Bindings::default(), |b, port| b.with_output(&port.name, Output::Tensor));
        commands.entity(entity).insert((Network::new(model.clone()), bindings));
    }
}

/// Puts a camera in front of the picture, and gives the image that it renders to.
fn film(world: &mut World, picture: Handle<Image>, size: UVec2) -> Handle<Image> {
    let film = world.add_asset(common::target_image(FILM, TextureFormat::Rgba8UnormSrgb));
    let size = size.as_vec2() * (FILM.as_vec2() / size.as_vec2()).min_element() * 0.85;
    world.spawn((Sprite { custom_size: Some(size), ..picture.into() }, RenderLayers::layer(1)));
    let camera =
        Camera { order: -1, clear_color: Color::srgb(0.3, 0.35, 0.45).into(), ..default() };
    world.spawn((Camera2d, camera, RenderTarget::from(film.clone()), RenderLayers::layer(1)));
    film
}

fn drift(time: Res<Time>, mut picture: Single<&mut Transform, With<Sprite>>) {
    let angle = 0.5 * time.elapsed_secs() + 1.0;
    picture.translation.x = 0.15 * FILM.x as f32 * angle.sin();
    picture.rotation = Quat::from_rotation_z(0.12 * angle.cos());
}

type Results<'a> = Option<(&'a Outputs, &'a RunningProgram)>;

fn draw_boxes(
    detector: Single<(Entity, &TextureToTensor, &NetworkState, Results)>,
    mut caption: Single<&mut Text, With<Caption>>,
    (settings, images): (Res<Settings>, Res<Assets<Image>>),
    mut commands: Commands,
) -> Result {
    let (entity, source, state, results) = *detector;
    caption.0 = state.to_string();
    let Some((outputs, program)) = results else { return Ok(()) };
    let seen = program.input_size.ok_or("the model takes no picture")?;
    let Some(found) = decode::detections(outputs, seen, settings.threshold) else {
        caption.0 = "The model's outputs are neither YuNet's nor YOLOX's".into();
        return Ok(());
    };
    let size = images.get(&source.image).ok_or("the picture is gone")?.size();
    let to_picture = source.framing.to_picture(0, seen, size).ok_or("no such picture")?;

    caption.0 = format!("{} found", found.len());
    commands.entity(entity).despawn_children();
    for Detection { rect, score, class } in found {
        let [min, max] = [rect.min, rect.max].map(|corner| to_picture.transform_point2(corner));
        let [at, extent] = [min, max - min].map(|pixels| pixels / size.as_vec2() * 100.0);
        let node = Node {
            position_type: PositionType::Absolute,
            left: percent(at.x),
            top: percent(at.y),
            width: percent(extent.x),
            height: percent(extent.y),
            border: px(2).all(),
            ..default()
        };
        let name = class.map_or("face".into(), |class| format!("class {class}"));
        let label = (
            Text(format!("{name} {score:.2}")),
            TextFont::from_font_size(14.0),
            TextColor(BOX_COLOR),
            TextLayout::no_wrap(),
            Node { position_type: PositionType::Absolute, bottom: percent(100), ..default() },
        );
        commands.spawn((ChildOf(entity), node, BorderColor::all(BOX_COLOR), children![label]));
    }
    Ok(())
}
