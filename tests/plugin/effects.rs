//! Chains, masks, fades, prepass inputs and upscaling.

use crate::{
    models::{self, FREE, Onnx, RGB},
    pictures::{assert_within, distance, inverted, on_cpu},
    scene::{SIZE, Scene},
};
use bevy::{
    anti_alias::taa::TemporalAntiAliasing,
    camera::{Hdr, RenderTarget},
    core_pipeline::{
        prepass::{DepthPrepass, MotionVectorPrepass, NormalPrepass},
        tonemapping::Tonemapping,
    },
    prelude::*,
    render::render_resource::TextureFormat,
    time::TimeUpdateStrategy,
};
use bevy_infer::*;
use image::imageops;
use std::time::Duration;

#[test]
fn effects_on_a_cameras_children_run_after_its_own_in_their_order() {
    let mut scene = Scene::new(Camera2d);
    scene.invert();
    let halve = models::of(RGB, |b, x| b.mul(x, 0.5));
    let square = models::of(RGB, |b, x| b.mul(x, x));
    let children = [&halve, &square].map(|model| {
        let effect = NeuralEffect::new(scene.game.built(model.clone()));
        let child = scene.game.spawn((effect, ChildOf(scene.camera)));
        scene.game.ready(child);
        child
    });
    let first = inverted(&scene.plain);
    assert_within(1, &scene.next_frame(), &on_cpu(&square, &on_cpu(&halve, &first)));
    scene.game.world_mut().entity_mut(scene.camera).insert_children(0, &children[1..]);
    assert_within(1, &scene.next_frame(), &on_cpu(&halve, &on_cpu(&square, &first)));
}

#[test]
fn a_mask_says_where_the_effect_shows() {
    let mut scene = Scene::new(Camera2d);
    scene.invert();
    let stripes: Vec<u8> = (0..SIZE[0]).map(|x| if x % 3 == 0 { 255 } else { 0 }).collect();
    let stripes = stripes.repeat(SIZE[1] as usize);
    scene.effect().mask = Some(scene.game.texture(SIZE, TextureFormat::R8Unorm, &stripes));
    assert_within(1, &scene.next_frame(), &scene.inverted_where(|x, _| x % 3 == 0));

    scene.effect().mask = Some(scene.game.texture([1, 1], TextureFormat::R8Unorm, &[51]));
    let masked = scene.next_frame();
    (scene.effect().mask, scene.effect().strength) = (None, 0.2);
    assert_within(1, &masked, &scene.next_frame());
}

#[test]
fn a_new_model_fades_in_over_the_old() {
    let mut scene = Scene::new(Camera2d);
    scene.game.insert_resource(TimeUpdateStrategy::ManualDuration(Duration::from_millis(100)));
    let flat = |level| models::of(RGB, move |b, x| b.mul_add(x, 0.0, level));
    let [black, white] = [0.0, 1.0].map(|level| scene.game.built(flat(level)));
    scene.apply(NeuralEffect { fade: Duration::from_millis(400), ..NeuralEffect::new(black) });
    let steady = scene.game.gpu_objects();

    scene.effect().model = white;
    scene.game.run_until(|game| game.pixels(&scene.target)[(0, 0)][0] > 0);
    // A quarter of the light more in each frame.
    for expected in [137, 188, 225, 255, 255] {
        assert!(scene.pixels()[(9, 9)][1].abs_diff(expected) <= 1, "{:?}", scene.pixels()[(9, 9)]);
        scene.game.frames(1);
    }
    assert_eq!(scene.game.gpu_objects(), steady);
}

#[test]
fn depth_normals_and_motion_are_inputs() {
    use CameraTexture::{Color, Depth, Motion, Normals};
    let mut scene = Scene::new((Camera3d::default(), DepthPrepass, NormalPrepass));
    let guided = models::invert().input("guide", &[1, 9, FREE, FREE]);
    let model =
        scene.game.model(&Onnx::node(guided, "Identity", &["guide"], "seen").output("seen"));
    let guide = Input::Channels([Color, Depth, Normals, Motion].map(Input::Camera).into());
    let bindings = Bindings::default().with_input("x", Color).with_input("guide", guide);
    scene.insert((NeuralEffect::new(model), bindings.with_output("seen", Output::Tensor)));
    scene.game.fails(scene.camera, &["MotionVectorPrepass"]);

    for msaa in [Msaa::Sample4, Msaa::Off] {
        scene.insert((MotionVectorPrepass, msaa, Transform::default()));
        scene.game.settle();
        scene.game.ready(scene.camera);
        scene.game.edit::<Transform>(scene.camera).translation.x = 0.1;
        // What a frame makes is reported in the next but one.
        scene.game.frames(3);
        let seen = scene.game.get::<Outputs>(scene.camera).get("seen").unwrap().to_vec::<f32>();
        let at = |x: usize, y: usize| -> Vec<_> {
            seen[y * 75 + x..].iter().copied().step_by(75 * 51).collect()
        };
        let (sky, face) = (at(0, 0), at(44, 19));
        assert!((sky[2] - 0.9).abs() < 0.01 && sky[3..] == [0.0; 6], "{sky:?}");
        // The box is 3 away and about 1 thick, and the near plane is 0.1 away.
        let distance = 0.1 / face[3];
        let normal = Vec3::from_slice(&face[4..]);
        assert!((2.1..2.6).contains(&distance), "{face:?}");
        assert!((normal.length() - 1.0).abs() < 0.01 && normal.z > 0.3, "{face:?}");
        let view_width = 2.0 * distance * std::f32::consts::FRAC_PI_8.tan() * 75.0 / 51.0;
        assert!((face[7] + 0.1 / view_width).abs() < 1e-3 && face[8].abs() < 1e-4, "{face:?}");
    }
}

#[test]
fn with_taa_each_stage_shows_in_every_frame() {
    let camera = (Camera3d::default(), Hdr, Tonemapping::None, Msaa::Off);
    let mut scene = Scene::new((camera, TemporalAntiAliasing::default()));
    scene.invert();
    for stage in [EffectStage::AfterTonemapping, EffectStage::BeforeTonemapping] {
        scene.effect().stage = stage;
        for _ in 0..6 {
            // Edges jitter, and the sky and the middle of the box do not.
            let [styled, expected] = [scene.next_frame(), inverted(&scene.plain)];
            for at in [(0, 0), (20, 40)] {
                assert!((0..3).all(|c| styled[at][c].abs_diff(expected[at][c]) <= 1));
            }
            assert!(styled[(45, 19)][2] > styled[(45, 19)][0]);
        }
    }
    scene.effect().stage = EffectStage::Upscale;
    scene.game.fails(scene.camera, &["TAA"]);
}

#[test]
fn cameras_with_one_model_share_its_weights() {
    let mut scene = Scene::new(Camera2d);
    let target = scene.game.target(SIZE);
    let second = scene.game.spawn((Camera2d, RenderTarget::from(target.clone())));
    scene.game.settle();
    let model = scene.game.model(&models::magnify(4.0));
    let buffers = [None, Some(scene.camera), Some(second)].map(|camera| {
        if let Some(camera) = camera {
            scene.game.insert(camera, NeuralEffect::new(model.clone()));
            scene.game.ready(camera);
        }
        scene.game.gpu_objects()[0]
    });
    // The layers have two different sets of weights.
    assert!(buffers[2] - buffers[1] + 2 <= buffers[1] - buffers[0], "{buffers:?}");
    assert_within(1, &scene.game.pixels(&target), &scene.pixels());
}

#[test]
fn an_upscaler_gets_a_scene_that_is_really_rendered_smaller() {
    let mut scene = Scene::new((Camera3d::default(), Tonemapping::Reinhard));
    let model = scene.game.built(models::of(RGB, |b, x| b.repeat(x, &[1, 1, 2, 2])));
    for is_hdr in [false, true] {
        if is_hdr {
            scene.insert(Hdr);
        }
        let [small, full] = [[38, 26], [76, 52]].map(|size| {
            scene.resize(size);
            scene.game.settle();
            scene.pixels()
        });
        scene.insert(NeuralEffect::upscale(model.clone(), 2.0));
        assert_within(0, &scene.next_frame(), &full);
        assert_eq!(scene.game.ready(scene.camera).input_size, Some(UVec2::new(38, 26)));
        let expected = imageops::resize(&small, 76, 52, imageops::Nearest);
        assert_within(1, &scene.pixels(), &expected);
        assert!(distance(&expected, &full) > 20);

        if is_hdr {
            // Reinhard maps 4 to 0.8, which is 231 in sRGB.
            scene.game.insert_resource(ClearColor(Color::linear_rgb(4.0, 4.0, 4.0)));
            assert_eq!(scene.next_frame()[(0, 0)].0, [231, 231, 231, 255]);
            scene.game.world_mut().despawn(scene.camera);
            scene.game.frames(2);
        } else {
            scene.game.world_mut().entity_mut(scene.camera).remove::<NeuralEffect>();
            assert_within(0, &scene.next_frame(), &full);
        }
    }
}

#[test]
fn the_shipped_upscaler_is_nearer_to_a_full_size_frame_than_bicubic() {
    let mut scene = Scene::new(Camera3d::default());
    let [small, full] = [[64, 48], [128, 96]].map(|size| {
        scene.resize(size);
        scene.next_frame()
    });
    let model = scene.game.world().load_asset("models/upscale_2x.onnx");
    scene.apply(NeuralEffect::upscale(model, 2.0));
    let bicubic = imageops::resize(&small, 128, 96, imageops::CatmullRom);
    let [network, bicubic] = [scene.pixels(), bicubic].map(|made| {
        made.iter().zip(full.iter()).map(|(a, b)| u32::from(a.abs_diff(*b)).pow(2)).sum::<u32>()
    });
    assert!(network < bicubic, "squared errors of {network} and {bicubic}");
}
