//! `NeuralEffect`, judged by what the camera renders.

use crate::{
    common::target_image,
    game::Game,
    models,
    pictures::{assert_within, distance, inverted, on_cpu},
    scene::{SIZE, Scene},
};
use bevy::{
    anti_alias::{
        contrast_adaptive_sharpening::ContrastAdaptiveSharpening, fxaa::Fxaa, smaa::Smaa,
    },
    camera::{CompositingSpace, Hdr, RenderTarget, Viewport},
    core_pipeline::tonemapping::Tonemapping,
    diagnostic::{DiagnosticPath, DiagnosticsStore},
    post_process::bloom::Bloom,
    prelude::*,
    render::render_resource::TextureFormat,
};
use bevy_infer::*;

#[test]
fn a_styled_frame_is_the_cpu_evaluator_applied_to_the_plain_frame() {
    let mut scene = Scene::new(Camera3d::default());
    let model = scene.game.world().load_asset("models/wave.onnx");
    scene.apply(NeuralEffect::new(model.clone()));
    let models = scene.game.world().resource::<Assets<NeuralModel>>();
    let expected = on_cpu(models.get(&model).unwrap().onnx(), &scene.plain);
    assert!(distance(&expected, &scene.plain) > 50);
    assert_within(2, &scene.pixels(), &expected);
}

#[test]
fn every_kind_of_camera_gives_the_model_its_finished_picture() {
    let scenes: [fn() -> Scene; 8] = [
        || Scene::new((Camera3d::default(), Bloom::NATURAL, ContrastAdaptiveSharpening::default())),
        || Scene::new((Camera3d::default(), Msaa::Off)),
        || Scene::new((Camera3d::default(), Msaa::Sample4, Hdr)),
        || Scene::new((Camera3d::default(), Msaa::Off, Fxaa::default())),
        || Scene::new((Camera3d::default(), Msaa::Off, Smaa::default())),
        || Scene::new(Camera2d),
        || Scene::new((Camera2d, CompositingSpace::Srgb)),
        || Scene::new((Camera2d, Hdr, CompositingSpace::Oklab)),
    ];
    for scene in scenes {
        let mut scene = scene();
        scene.invert();
        for _ in 0..3 {
            assert_within(1, &scene.next_frame(), &inverted(&scene.plain));
        }
    }
}

#[test]
fn strength_and_region_change_at_once_and_rebuild_nothing() {
    let mut scene = Scene::new(Camera2d);
    let model = scene.game.model(&models::invert());
    let program = scene.apply(NeuralEffect { strength: 0.0, ..NeuralEffect::new(model) });
    assert_within(0, &scene.next_frame(), &scene.plain);

    scene.effect().strength = 0.25;
    let mut blend = scene.plain.clone();
    for pixel in blend.pixels_mut() {
        for byte in &mut pixel.0[..3] {
            let light = |byte: u8| Srgba::gamma_function(f32::from(byte) / 255.0);
            let mixed = light(*byte).lerp(light(255 - *byte), 0.25);
            *byte = (Srgba::gamma_function_inverse(mixed) * 255.0).round() as u8;
        }
    }
    assert_within(1, &scene.next_frame(), &blend);

    scene.effect().strength = 1.0;
    scene.effect().region = Rect::new(0.6, 0.0, 1.0, 1.0 / 3.0);
    assert_within(1, &scene.next_frame(), &scene.inverted_where(|x, y| x >= 45 && y < 17));
    assert_eq!(scene.game.ready(scene.camera), program);
}

#[test]
fn the_camera_shows_the_plain_scene_until_the_model_is_ready_and_if_it_fails() {
    let mut scene = Scene::new(Camera2d);
    let model = scene.game.model(&models::invert());
    scene.game.world_mut().entity_mut(scene.camera).insert(NeuralEffect::new(model));
    assert_eq!(scene.game.get::<NetworkState>(scene.camera), &NetworkState::Loading);
    assert_within(0, &scene.next_frame(), &scene.plain);
    assert_eq!(scene.game.get::<NetworkState>(scene.camera), &NetworkState::Compiling);
    scene.game.ready(scene.camera);

    scene.effect().model = scene.game.model(&models::identity(&[1, 7, 5, 5]));
    scene.game.fails(scene.camera, &["\"x\""]);
    assert_within(0, &scene.pixels(), &scene.plain);
    assert!(scene.game.world().get::<RunningProgram>(scene.camera).is_none());
}

#[test]
fn the_old_program_runs_through_a_resize_and_a_change_of_model() {
    let mut scene = Scene::new(Camera2d);
    scene.invert();
    let sky = inverted(&scene.plain)[(0, 0)];
    let styled_until_built = |scene: &mut Scene, builds| {
        scene.game.run_until(|game| {
            game.frames(1);
            assert_eq!(game.pixels(&scene.target)[(0, 0)], sky);
            game.get::<RunningProgram>(scene.camera).builds == builds
        });
    };
    let larger = UVec2::new(131, 77);
    scene.resize(larger.into());
    styled_until_built(&mut scene, 2);
    assert_eq!(scene.game.ready(scene.camera).input_size, Some(larger));

    scene.effect().model = scene.game.model(&models::invert());
    styled_until_built(&mut scene, 3);

    scene.effect().resolution = Resolution::Scale(0.5);
    styled_until_built(&mut scene, 4);
    assert_eq!(scene.game.ready(scene.camera).input_size, Some(UVec2::new(66, 39)));
}

#[test]
fn in_a_split_screen_each_viewport_has_its_own_effect() {
    let half = |x, order| Camera {
        order,
        viewport: Some(Viewport {
            physical_position: UVec2::new(x, 0),
            physical_size: UVec2::new(37, 51),
            ..default()
        }),
        ..default()
    };
    let mut scene = Scene::new((Camera2d, half(38, 0)));
    scene.game.spawn((Camera2d, half(0, 1), RenderTarget::from(scene.target.clone())));
    scene.game.settle();
    scene.plain = scene.pixels();
    assert_eq!(scene.invert().input_size, Some(UVec2::new(37, 51)));
    assert_within(1, &scene.pixels(), &scene.inverted_where(|x, _| x >= 38));
}

#[test]
fn ui_is_left_unstyled() {
    let mut scene = Scene::new((Camera2d, IsDefaultUiCamera));
    let node = Node { width: px(10), height: px(6), ..default() };
    scene.game.spawn((node, BackgroundColor(Color::srgb(0.0, 1.0, 0.0))));
    scene.game.run_until(|game| game.pixels(&scene.target)[(0, 0)].0 == [0, 255, 0, 255]);
    scene.plain = scene.pixels();
    scene.invert();
    assert_within(1, &scene.pixels(), &scene.inverted_where(|x, y| x >= 10 || y >= 6));
}

#[test]
fn before_tone_mapping_the_model_works_on_light() {
    let mut scene = Scene::new((Camera2d, Hdr, Tonemapping::Reinhard));
    let linear = PictureSettings { color_space: Some(ColorSpace::Linear), ..default() };
    let settings = ModelSettings { input: linear.clone(), output: linear, ..default() };
    let model = scene.game.model_with(&models::gain(), settings);
    let gain = Bindings::default().with_input("gain", Tensor::new([1], vec![2.0_f32]).unwrap());
    scene.game.world_mut().entity_mut(scene.camera).insert(gain);
    scene.game.insert_resource(ClearColor(Color::linear_rgb(2.0, 2.0, 2.0)));
    scene.apply(NeuralEffect { stage: EffectStage::BeforeTonemapping, ..NeuralEffect::new(model) });
    // Reinhard maps 4 to 0.8, which is 231 in sRGB.
    assert_eq!(scene.pixels()[(0, 0)].0, [231, 231, 231, 255]);

    scene.game.world_mut().entity_mut(scene.camera).remove::<Hdr>();
    scene.game.fails(scene.camera, &["Hdr"]);
}

#[test]
fn a_network_reads_a_render_target_in_the_frame_that_it_is_rendered() {
    let mut scene = Scene::new(Camera2d);
    let (model, result) = (scene.game.model(&models::invert()), scene.game.target(SIZE));
    let network = scene.game.connect(model, &scene.target, &result);
    scene.game.ready(network);
    scene.game.insert_resource(ClearColor(Color::WHITE));
    let rendered = scene.next_frame();
    assert_eq!(rendered[(0, 0)].0, [255; 4]);
    assert_within(1, &scene.game.pixels(&result), &inverted(&rendered));
}

#[test]
fn an_effect_is_timed_holds_steady_and_leaves_nothing_behind() {
    let mut scene = Scene::new(Camera2d);
    let before = scene.game.gpu_objects();
    let model = scene.game.model(&models::magnify(1.0));
    scene.apply(NeuralEffect::new(model));
    let running = scene.game.gpu_objects();
    assert!(running[0] > before[0]);
    assert_eq!(scene.game.gpu_objects(), running);
    let time = scene.game.get::<GpuTime>(scene.camera);
    assert!(!time.network.is_zero() && time.network < time.total);
    let diagnostics = scene.game.world().resource::<DiagnosticsStore>();
    let diagnostic = diagnostics.get(&DiagnosticPath::new("infer/unnamed/gpu_time")).unwrap();
    assert!(diagnostic.value().unwrap() > 0.0);
    let memory = diagnostics.get(&DiagnosticPath::new("infer/unnamed/gpu_memory")).unwrap();
    let bytes = scene.game.get::<RunningProgram>(scene.camera).bytes;
    assert_eq!(memory.value(), Some(bytes as f64 / 1e6));

    scene.game.world_mut().entity_mut(scene.camera).remove::<NeuralEffect>();
    assert_eq!(scene.game.gpu_objects(), before);
    assert_within(0, &scene.pixels(), &scene.plain);
    assert!(scene.game.world().get::<NetworkState>(scene.camera).is_none());
}

#[test]
fn within_a_budget_the_camera_shows_only_whole_results() {
    let mut scene = Scene::new(Camera2d);
    scene.game.world_mut().entity_mut(scene.camera).insert(Cadence::Budget(default()));
    let model = scene.game.model(&models::magnify(1.0));
    scene.apply(NeuralEffect::new(model));
    let old = scene.pixels();
    assert_within(1, &old, &scene.plain);

    scene.game.insert_resource(ClearColor(Color::WHITE));
    // How many frames a run takes depends on the tier's tiling.
    let changed = (0..500).map(|_| scene.next_frame()).enumerate().find(|(_, frame)| *frame != old);
    let (waited, new) = changed.unwrap();
    assert!(waited >= 2, "{waited} frames");
    assert_eq!(new[(0, 0)].0, [255; 4]);
    assert!((0..waited).all(|_| scene.next_frame() == new));

    *scene.game.edit::<Cadence>(scene.camera) = Cadence::Budget(std::time::Duration::MAX);
    scene.game.frames(1);
    scene.game.insert_resource(ClearColor(Color::BLACK));
    assert_eq!(scene.next_frame()[(0, 0)].0, [0, 0, 0, 255]);
    assert_eq!(scene.game.ready(scene.camera).builds, 1);
}

#[test]
fn an_effect_needs_a_camera() {
    let mut game = Game::new();
    let model = game.model(&models::invert());
    let entity = game.spawn(NeuralEffect::new(model));
    game.fails(entity, &["must be on a camera"]);
}

#[test]
fn a_frame_is_drawn_alike_with_and_without_the_rasteriser() {
    let frames = [Tier::Matrix, Tier::Extended].map(|highest_tier| {
        let game = Game::with("assets".as_ref(), InferPlugin { highest_tier, ..default() });
        let mut scene = Scene::within(game, Camera3d::default());
        scene.invert();
        scene.effect().strength = 0.7;
        let red_first = scene.next_frame();
        assert_ne!(red_first, scene.plain);

        let target = target_image(SIZE.into(), TextureFormat::Bgra8UnormSrgb);
        scene.game.replace(&scene.target, target);
        scene.game.settle();
        let mut blue_first = scene.next_frame();
        blue_first.pixels_mut().for_each(|pixel| pixel.0.swap(0, 2));
        assert_within(1, &blue_first, &red_first);
        red_first
    });
    assert_within(1, &frames[0], &frames[1]);
}
