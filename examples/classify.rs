//! A system asks a model what a camera sees, and shows the answer. The picture stays on the GPU.
//! `tools/train_shapes.py` trains the model.
//!
//! `cargo run --example classify`

#[expect(dead_code, reason = "it also serves the other examples")]
mod common;
#[expect(dead_code, reason = "it also serves the other examples")]
#[path = "common/screen.rs"]
mod screen;

use bevy::{camera::RenderTarget, prelude::*, render::render_resource::TextureFormat};
use bevy_infer::{InferPlugin, Inference, NeuralModel, Question, Request, TensorExt};
use clap::Parser;
use screen::Screen;
use std::process::ExitCode;

const SECONDS_PER_SHAPE: f32 = 2.0;
const SCREENSHOT_ANSWERS: usize = 12;

/// A network names the shape that turns on the screen.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    screen: Screen,
}

#[derive(Resource)]
struct Classifier {
    model: Handle<NeuralModel>,
    picture: Handle<Image>,
    request: Option<Request>,
    answers: usize,
}

/// The meshes that an entity shows in turn.
#[derive(Component)]
struct Shapes(Vec<Handle<Mesh>>);

fn classify(
    mut classifier: ResMut<Classifier>,
    mut inference: ResMut<Inference>,
    models: Res<Assets<NeuralModel>>,
    mut text: Single<&mut Text>,
) -> Result {
    let Classifier { model, picture, request, answers } = &mut *classifier;
    let question = || Question::new(model.clone()).with_input("image", picture.clone());
    let Some(answer) = request.get_or_insert_with(|| inference.ask(question())).poll() else {
        return Ok(());
    };
    let scores = answer.as_ref().map_err(Clone::clone)?.get("scores").ok_or("it has no scores")?;
    let labels = models.get(&*model).and_then(|model| model.onnx().metadata().get("labels"));
    let labels: Vec<_> = labels.ok_or("it has no labels")?.split(',').collect();
    let line = |(class, share): (usize, f32)| format!("{:3.0}% {}\n", share * 100.0, labels[class]);
    text.0 = scores.softmax().top_k(3).into_iter().flatten().map(line).collect();
    (*request, *answers) = (None, *answers + 1);
    Ok(())
}

fn turn(shape: Single<(&Shapes, &mut Mesh2d, &mut Transform)>, time: Res<Time>) {
    let (Shapes(meshes), mut mesh, mut transform) = shape.into_inner();
    let turns = (time.elapsed_secs() / SECONDS_PER_SHAPE) as usize;
    mesh.set_if_neq(Mesh2d(meshes[turns % meshes.len()].clone()));
    transform.rotation = Quat::from_rotation_z(time.elapsed_secs());
}

fn spawn(world: &mut World) {
    let meshes: [Mesh; _] = [
        RegularPolygon::new(180.0, 3).into(),
        Annulus::new(110.0, 180.0).into(),
        Rectangle::from_length(250.0).into(),
        Circle::new(170.0).into(),
        Rectangle::new(360.0, 90.0).into(),
    ];
    let shapes = Shapes(meshes.map(|mesh| world.add_asset(mesh)).into());
    let material = MeshMaterial2d::<ColorMaterial>(world.add_asset(Color::srgb(0.9, 0.7, 0.4)));
    world.spawn((shapes, Mesh2d::default(), material));
    world.spawn((Text::new("loading"), Node { margin: px(24).into(), ..default() }));

    let picture = Image::new_target_texture(512, 512, TextureFormat::Rgba8UnormSrgb, None);
    let picture = world.add_asset(picture);
    world.spawn((Camera2d, RenderTarget::from(picture.clone())));
    let model = world.load_asset("classify/shapes.onnx");
    world.insert_resource(Classifier { model, picture, request: None, answers: 0 });
}

fn main() -> ExitCode {
    common::exit_code(run(&Arguments::parse_from(screen::arguments())))
}

fn run(Arguments { screen }: &Arguments) -> common::Result {
    let mut app = App::new();
    app.add_plugins((screen.plugins(), InferPlugin::default()))
        .add_systems(Update, (turn, classify));
    spawn(app.world_mut());
    let camera = app.world_mut().spawn((Camera2d, IsDefaultUiCamera)).id();
    screen.run(app, camera, |app, _| {
        while app.world().resource::<Classifier>().answers < SCREENSHOT_ANSWERS {
            common::frame(app)?;
        }
        let world = app.world_mut();
        print!("{}", world.query::<&Text>().single(world)?.0);
        Ok(())
    })
}
