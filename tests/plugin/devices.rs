//! Devices that lack something: compute shaders, memory or a type.

use crate::{
    common,
    game::Game,
    models,
    pictures::{assert_within, inverted, noise},
};
use bevy::{
    camera::RenderTarget,
    prelude::*,
    render::{
        RenderPlugin,
        settings::{WgpuSettings, WgpuSettingsPriority},
    },
};
use bevy_infer::{
    engine::{Model, Signature},
    *,
};

fn game_on(device: WgpuSettings) -> Game {
    let render = RenderPlugin {
        render_creation: device.into(),
        synchronous_pipeline_compilation: true,
        ..default()
    };
    Game::of_plugins(common::headless_plugins().set(render), default())
}

fn answer(game: &mut Game, model: &Handle<NeuralModel>, x: Tensor) -> Tensor {
    let request = game.world_mut().resource_mut::<Inference>().submit(model, [("x", x)]);
    game.run_until(|_| request.poll().is_some());
    request.poll().unwrap().as_ref().unwrap().get("y").unwrap().clone()
}

fn vector(name: &str, dtype: DType) -> Vec<Signature> {
    vec![Signature::new(name, dtype, &[None])]
}

#[test]
fn without_compute_shaders_networks_fail_and_the_camera_shows_the_scene() {
    let webgl2 = WgpuSettings {
        priority: WgpuSettingsPriority::WebGL2,
        limits: wgpu::Limits::downlevel_webgl2_defaults(),
        ..default()
    };
    let mut game = game_on(webgl2);
    let (model, screen) = (game.model(&models::invert()), game.target([4, 4]));
    let (network, _) = game.filter(model.clone(), &noise(4, 4));
    let camera = game.spawn((
        Camera2d,
        Camera { clear_color: Color::WHITE.into(), ..default() },
        RenderTarget::from(screen.clone()),
        NeuralEffect::new(model),
    ));
    for entity in [network, camera] {
        game.fails(entity, &["no compute shaders"]);
    }
    game.run_until(|game| game.bytes(&screen) == [255; 64]);

    let (double, rows) = (game.model(&models::double()), 1 << 18);
    let ones = Tensor::new([rows, 3], vec![1f32; 3 * rows]).unwrap();
    assert!(answer(&mut game, &double, ones).to_vec::<f32>() == vec![2.0; 3 * rows]);
}

#[test]
fn a_request_in_f64_is_answered_exactly() {
    let mut game = Game::new();
    let ports = ["x", "y"].map(|name| vector(name, DType::F64));
    let nudge =
        Model::from_fn(ports[0].clone(), ports[1].clone(), |b, x| Ok(vec![b.add(x[0], 1e-12)?]));
    let nudge = game.add(NeuralModel::new(nudge.unwrap(), default()).unwrap());
    // So large that the GPU is tried first.
    let ones = Tensor::new([1 << 22], vec![1f64; 1 << 22]).unwrap();
    assert!(answer(&mut game, &nudge, ones).to_vec::<f64>().iter().all(|&y| y == 1.0 + 1e-12));
}

/// The lowest of wgpu's thresholds on memory use under which a buffer of `bytes` is granted.
fn threshold_for(bytes: u64) -> wgpu::MemoryBudgetThresholds {
    let threshold = |percent| wgpu::MemoryBudgetThresholds {
        for_resource_creation: Some(percent),
        ..default()
    };
    let grants = |percent| async move {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
            memory_budget_thresholds: threshold(percent),
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        });
        let adapter = instance.request_adapter(&default()).await.unwrap();
        let wanted = wgpu::DeviceDescriptor { required_limits: adapter.limits(), ..default() };
        let Ok((device, _)) = adapter.request_device(&wanted).await else { return false };
        let scope = device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let usage = wgpu::BufferUsages::STORAGE;
        let _buffer = device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: bytes,
            usage,
            mapped_at_creation: false,
        });
        scope.pop().await.is_none()
    };
    let percents: Vec<u8> = (0..=100).collect();
    threshold(percents.partition_point(|&percent| !bevy::tasks::block_on(grants(percent))) as u8)
}

#[test]
#[ignore = "a software driver counts the whole machine's memory, so this must run alone"]
fn a_refused_allocation_fails_its_network_and_no_other() {
    let thresholds = threshold_for(800 << 20);
    let mut game =
        game_on(WgpuSettings { instance_memory_budget_thresholds: thresholds, ..default() });
    let greedy = Model::from_fn(vector("x", DType::F32), vector("y", DType::F32), |b, x| {
        Ok(vec![b.broadcast(x[0], &[500 << 20])?])
    });
    let greedy = game.add(NeuralModel::new(greedy.unwrap(), default()).unwrap());
    let bindings = Bindings::default().with_input("x", Tensor::new([1], vec![1f32]).unwrap());
    let hog = game.spawn((Network::new(greedy), bindings.with_output("y", Output::Tensor)));
    game.fails(hog, &["Out of Memory"]);

    let (invert, picture) = (game.model(&models::invert()), noise(5, 3));
    let (network, target) = game.filter(invert, &picture);
    game.ready(network);
    assert_within(1, &game.pixels(&target), &inverted(&picture));
}
