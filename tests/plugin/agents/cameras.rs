//! Observations that are pictures on the GPU.

use super::*;
use crate::common;
use bevy::{camera::RenderTarget, render::render_resource::TextureFormat};
use bevy_infer::engine::graph::Reduction;

/// Gives its one plain value, and then the mean of each channel of its picture over `white`.
fn light_meter(channels: usize, white: f64, extra_outputs: &[&str]) -> Model {
    let inputs = vec![port("value", &[1]), port("view", &[channels, 6, 5])];
    let names = ["continuous_actions"].iter().chain(extra_outputs);
    let outputs: Vec<_> = names.map(|name| port(name, &[channels + 1])).collect();
    let count = outputs.len();
    let model = Model::from_fn(inputs, outputs, move |b, x| {
        let means = b.reduce(Reduction::Mean, b.div(x[1], white)?, &[2, 3])?;
        Ok(vec![b.concat(&[x[0], b.reshape(means, &[1, channels])?], 1)?; count])
    });
    model.unwrap()
}

fn image(arena: &mut Arena, [r, g, b]: [u8; 3]) -> Handle<Image> {
    let mut image = common::target_image(UVec2::new(10, 12), TextureFormat::Rgba8UnormSrgb);
    image.data = Some([r, g, b, 255].repeat(120));
    arena.world_mut().add_asset(image)
}

#[track_caller]
fn assert_sees(arena: &Arena, agent: Entity, expected: &[f32]) {
    let got = arena.action(agent).continuous();
    let is_close = got.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1.5 / 255.0);
    assert!(is_close && got.len() == expected.len(), "{got:?} is not {expected:?}");
}

#[test]
fn each_agent_sees_what_its_camera_drew_in_the_tick_of_its_action() {
    let mut arena = Arena::new(Device::Gpu);
    let agent = Agent { device: Device::Auto, ..arena.agent(light_meter(3, 1.0, &[]), default()) };
    let crowd = [0, 1, 2].map(|id| {
        let (entity, target) = (arena.spawn(&agent, id, &[id as f32]), image(&mut arena, [0; 3]));
        arena.observation(entity).set_picture("view", &target);
        let camera = (Camera2d, Msaa::Off, RenderTarget::from(target));
        arena.world_mut().entity_mut(entity).insert(camera);
        entity
    });
    let color = |id: u64, tick: u64| [id as f32 * 0.4, (tick % 5) as f32 * 0.2, 0.5];
    let paint = move |mut cameras: Query<(&AgentState, &mut Camera)>, tick: Res<AgentTick>| {
        for (state, mut camera) in &mut cameras {
            camera.clear_color = Color::srgb_from_array(color(state.id.unwrap(), tick.0)).into();
        }
    };
    arena.add_systems(Update, paint.in_set(InferSystems::Observe));
    arena.settle(&crowd);
    (0..5).for_each(|_| arena.tick());
    for _ in 0..3 {
        arena.tick();
        for (id, agent) in (0..).zip(crowd) {
            let [r, g, b] = color(id, arena.action(agent).tick().unwrap());
            assert_sees(&arena, agent, &[id as f32, r, g, b]);
        }
    }
}

#[test]
fn pictures_follow_the_trainers_conventions_and_a_bad_one_fails_alone() {
    let mut arena = Arena::new(Device::Gpu);
    let [red, blue] = [[255, 0, 0], [0, 51, 255]].map(|color| image(&mut arena, color));
    let mut unreadable = common::target_image(UVec2::ONE, TextureFormat::Rgba8UnormSrgb);
    unreadable.texture_descriptor.usage -= wgpu::TextureUsages::TEXTURE_BINDING;
    let unreadable = arena.world_mut().add_asset(unreadable);
    let missing = arena.world().load_asset("missing.png");

    let stacked = arena.agent(light_meter(6, 255.0, &[]), default());
    let grey = arena.agent(light_meter(1, 1.0, &["version_number"]), default());
    let on_cpu = Agent { device: Device::Cpu, ..grey.clone() };
    let cases = [
        (&stacked, vec![red.clone(), unreadable]),
        (&stacked, vec![red.clone(), blue.clone()]),
        (&stacked, vec![missing, red.clone()]),
        (&stacked, vec![red.clone(); 4]),
        (&grey, vec![blue]),
        (&on_cpu, vec![red]),
    ];
    let crowd = cases.map(|(agent, images)| {
        let entity = arena.spawn(agent, 0, &[7.0]);
        arena.observation(entity).set_pictures("view", &images);
        entity
    });
    arena.settle(&crowd);
    arena.assert_failed(crowd[0], &["\"view\"", "TEXTURE_BINDING"]);
    assert_sees(&arena, crowd[1], &[7.0, 1.0, 0.0, 0.0, 0.0, 0.2, 1.0]);
    arena.assert_failed(crowd[2], &["missing.png"]);
    arena.assert_failed(crowd[3], &["not 4 pictures"]);
    assert_sees(&arena, crowd[4], &[7.0, 0.4]);
    arena.assert_failed(crowd[5], &["runs on the CPU"]);
}
