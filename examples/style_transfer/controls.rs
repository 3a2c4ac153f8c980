//! The keys, and the text that shows what the effect is doing.

use bevy::prelude::*;
use bevy_infer::{
    GpuTime, Inference, NetworkState, NeuralEffect, NeuralModel, Resolution, RunningProgram,
};

const HELP: &str = "Left, Right: style   Up, Down: strength   S: split   R: resolution   H: hide";

#[derive(Resource)]
pub struct Controls {
    pub styles: Vec<Handle<NeuralModel>>,
    pub style: usize,
    pub split: bool,
    pub text: bool,
}

#[derive(Component)]
struct Divider;

pub fn plugin(app: &mut App) {
    app.add_systems(Startup, spawn_overlay)
        .add_systems(Update, (read_keys, update_overlay).chain());
}

fn spawn_overlay(mut commands: Commands) {
    let absolute = Node { position_type: PositionType::Absolute, ..default() };
    commands.spawn((
        Divider,
        Node { left: percent(50), width: px(2), height: percent(100), ..absolute },
        BackgroundColor(Color::WHITE),
    ));
    commands.spawn(crate::screen::caption());
}

fn read_keys(
    keys: Res<ButtonInput<KeyCode>>,
    mut controls: ResMut<Controls>,
    mut effect: Single<&mut NeuralEffect>,
) {
    let count = controls.styles.len();
    for key in keys.get_just_pressed() {
        match key {
            KeyCode::ArrowRight => controls.style = (controls.style + 1) % count,
            KeyCode::ArrowLeft => controls.style = (controls.style + count - 1) % count,
            KeyCode::ArrowUp => effect.strength = (effect.strength + 0.125).min(1.0),
            KeyCode::ArrowDown => effect.strength = (effect.strength - 0.125).max(0.0),
            KeyCode::KeyS => controls.split ^= true,
            KeyCode::KeyH => controls.text ^= true,
            KeyCode::KeyR => {
                effect.resolution = match effect.resolution {
                    Resolution::Full => Resolution::Scale(0.5),
                    _ => Resolution::Full,
                };
            }
            _ => {}
        }
    }
    effect.model = controls.styles[controls.style].clone();
    effect.region.min.x = if controls.split { 0.5 } else { 0.0 };
}

fn update_overlay(
    controls: Res<Controls>,
    inference: Res<Inference>,
    camera: Single<(&NeuralEffect, &NetworkState, Option<&RunningProgram>, Option<&GpuTime>)>,
    text: Single<(&mut Text, &mut Visibility), Without<Divider>>,
    mut divider: Single<&mut Visibility, With<Divider>>,
) {
    let shown = |shown| if shown { Visibility::Visible } else { Visibility::Hidden };
    let (effect, state, program, time) = *camera;
    let (mut text, mut text_visibility) = text.into_inner();
    **divider = shown(controls.split);
    *text_visibility = shown(controls.text);

    let style = effect.model.path().and_then(|path| path.path().file_stem()).unwrap_or_default();
    text.0 = format!("{} at {:.0}%: {state}\n", style.display(), effect.strength * 100.0);
    if let (Some(program), Some(tier)) = (program, inference.tier()) {
        let UVec2 { x, y } = program.input_size.unwrap_or_default();
        let time = time.map_or("-".into(), |time| format!("{:.2?}", time.total));
        text.0 +=
            &format!("{x}x{y}, {} precision, {tier} tier, GPU time {time}\n", program.precision);
    }
    text.0 += HELP;
}
