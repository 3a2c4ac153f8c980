//! Requests through the `Inference` resource.

use crate::{
    game::Game,
    models,
    pictures::{assert_values, assert_within, inverted, noise},
};
use bevy::{
    prelude::*,
    render::{
        error_handler::{RenderErrorHandler, RenderErrorPolicy},
        renderer::RenderDevice,
        storage::ShaderBuffer,
    },
};
use bevy_infer::*;
use image::RgbaImage;

#[derive(Resource, Default)]
struct Heard(Vec<Answered>);

fn rows(count: usize, value: f32) -> Tensor {
    Tensor::new([count, 3], vec![value; count * 3]).unwrap()
}

fn question(model: &Handle<NeuralModel>, inputs: &[(&str, Tensor)]) -> Question {
    let add = |question: Question, (name, tensor)| question.with_input(name, tensor);
    inputs.iter().cloned().fold(Question::new(model.clone()), add)
}

fn ask(app: &mut App, question: Question) -> Request {
    app.world_mut().resource_mut::<Inference>().ask(question)
}

/// Asks the GPU.
fn submit(app: &mut App, model: &Handle<NeuralModel>, inputs: &[(&str, Tensor)]) -> Request {
    ask(app, question(model, inputs).on(Device::Gpu))
}

fn answer(game: &mut Game, request: &Request) -> Result<Outputs, InferError> {
    game.run_until(|_| request.poll().is_some());
    request.poll().unwrap().clone()
}

#[test]
fn each_request_gets_its_own_answer_by_polling_and_once_as_an_event() {
    let mut game = Game::new();
    game.init_resource::<Heard>().add_observer(
        |answered: On<Answered>, mut heard: ResMut<Heard>| {
            heard.0.push(answered.clone());
        },
    );
    let model = game.model(&models::double());
    // More shapes than there are programs kept.
    let count = |index: usize| 1 + index % 11;
    let ask = |index| submit(&mut game, &model, &[("x", rows(count(index), index as f32))]);
    let requests: Vec<_> = (0..30).map(ask).collect();
    drop(model);
    for (index, request) in requests.iter().enumerate() {
        let outputs = answer(&mut game, request).unwrap();
        assert_eq!(outputs.get("y"), Some(&rows(count(index), 2.0 * index as f32)));
    }
    game.frames(2);
    let heard = &game.world().resource::<Heard>().0;
    assert_eq!(heard.len(), requests.len());
    for request in &requests {
        let event = heard.iter().find(|event| event.request == request.id()).unwrap();
        assert_eq!(Some(&event.answer), request.poll());
    }
    assert!(!game.world().resource::<Inference>().tier_reason().unwrap().is_empty());
}

#[test]
fn a_shape_that_depends_on_the_data_is_right_for_each_request() {
    let mut game = Game::new();
    let model = game.model(&models::positives());
    let list = |values: &[f32]| Tensor::new([values.len()], values.to_vec()).unwrap();
    let cases: [(&[f32], &[f32]); 4] = [
        (&[1.0, -2.0, 3.0], &[1.0, 3.0]),
        (&[-1.0, 5.0, 6.0], &[5.0, 6.0]),
        (&[-1.0, -2.0, -3.0], &[]),
        (&[7.0, 8.0, 9.0], &[7.0, 8.0, 9.0]),
    ];
    let requests = cases.map(|(input, _)| submit(&mut game, &model, &[("x", list(input))]));
    for (request, (_, expected)) in requests.iter().zip(cases) {
        assert_eq!(answer(&mut game, request).unwrap().get("y"), Some(&list(expected)));
    }
}

#[test]
fn a_bad_request_fails_alone() {
    let mut game = Game::new();
    let (model, missing) = (game.model(&models::double()), game.world().load_asset("missing.onnx"));
    let narrow = Tensor::new([1, 2], vec![0.0_f32; 2]).unwrap();
    let bad = [
        (submit(&mut game, &model, &[]), "\"x\" was not given"),
        (submit(&mut game, &model, &[("z", rows(1, 0.0))]), "no input \"z\""),
        (submit(&mut game, &model, &[("x", narrow)]), "[1, 2]"),
        (submit(&mut game, &model, &[("x", rows(1, 0.0).cast(DType::I32))]), "i32"),
        (submit(&mut game, &missing, &[]), "missing.onnx"),
        (submit(&mut game, &default(), &[]), "no model"),
    ];
    let good = submit(&mut game, &model, &[("x", rows(1, 4.0))]);
    for (request, cause) in bad {
        let message = answer(&mut game, &request).unwrap_err().to_string();
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
    }
    assert_eq!(answer(&mut game, &good).unwrap().get("y"), Some(&rows(1, 8.0)));
}

#[test]
fn an_overflow_in_pinned_half_fails_only_its_own_request() {
    let mut game = Game::new();
    let settings = ModelSettings { precision: Some(Precision::Half), ..default() };
    let model = game.model_with(&models::magnify(1024.0), settings);
    let [large, small] = [1000.0_f32, 0.5].map(|value| {
        submit(&mut game, &model, &[("x", Tensor::new([1, 3, 4, 4], vec![value; 48]).unwrap())])
    });
    assert_eq!(answer(&mut game, &large), Err(engine::Error::Overflow.into()));
    assert_values(answer(&mut game, &small).unwrap().get("y").unwrap(), &[0.5; 48], 1e-3);
}

#[test]
fn without_a_renderer_all_that_needs_one_says_so() {
    let mut app = App::new();
    app.add_plugins((MinimalPlugins, AssetPlugin::default(), InferPlugin::default()));
    let network = app.world_mut().spawn(Network::new(default())).id();
    let model =
        app.world_mut().add_asset(NeuralModel::new(models::double().model(), default()).unwrap());
    let request = submit(&mut app, &model, &[("x", rows(1, 0.0))]);
    while request.poll().is_none() {
        app.update();
    }
    assert_eq!(request.poll(), Some(&Err(InferError::NoRenderer)));
    assert_eq!(app.world().get(network), Some(&NetworkState::Failed(InferError::NoRenderer)));
}

#[test]
fn networks_and_requests_come_back_when_the_app_recovers_a_lost_device() {
    let mut game = Game::new();
    game.insert_resource(RenderErrorHandler(|_, _, _| RenderErrorPolicy::Recover(default())));
    let (invert, double) = (game.model(&models::invert()), game.model(&models::double()));
    let picture = noise(5, 3);
    let (network, target) = game.filter(invert, &picture);
    game.ready(network);
    let request = submit(&mut game, &double, &[("x", rows(1, 1.0))]);
    answer(&mut game, &request).unwrap();

    let device = |game: &Game| game.world().resource_ref::<RenderDevice>().last_changed();
    let lost = device(&game);
    game.world().resource::<RenderDevice>().wgpu_device().destroy();
    _ = game.world().resource::<RenderDevice>().poll(wgpu::PollType::wait_indefinitely());
    let doomed = submit(&mut game, &double, &[("x", rows(1, 2.0))]);
    while device(&game) == lost {
        game.update();
    }
    game.ready(network);
    assert_within(1, &game.pixels(&target), &inverted(&picture));
    let doomed = answer(&mut game, &doomed);
    assert!(matches!(doomed, Err(InferError::Engine(engine::Error::Device(_)))), "{doomed:?}");
    let request = submit(&mut game, &double, &[("x", rows(1, 4.0))]);
    assert_eq!(answer(&mut game, &request).unwrap().get("y"), Some(&rows(1, 8.0)));
}

#[test]
fn a_server_answers_in_the_same_frame_or_blocks() {
    let mut app = App::new();
    app.add_plugins((MinimalPlugins, AssetPlugin::default(), InferPlugin::default()));
    let asset = NeuralModel::new(models::double().model(), default()).unwrap();
    let model = app.world_mut().add_asset(asset.clone());
    let mut inference = app.world_mut().resource_mut::<Inference>();
    let outputs = inference.run_blocking(&asset, [("x", rows(2, 1.0))]).unwrap();
    assert_eq!(outputs.get("y"), Some(&rows(2, 2.0)));
    assert!(inference.run_blocking(&asset, [("z", rows(2, 1.0))]).is_err());

    let first = inference.submit(&model, [("x", rows(1, 0.0))]);
    while first.poll().is_none() {
        app.update();
    }
    let mut inference = app.world_mut().resource_mut::<Inference>();
    let requests: Vec<_> =
        (0..85).map(|i| inference.submit(&model, [("x", rows(1, i as f32))])).collect();
    app.update();
    for (i, request) in requests.iter().enumerate() {
        let outputs = request.poll().unwrap().as_ref().unwrap();
        assert_eq!(outputs.get("y"), Some(&rows(1, 2.0 * i as f32)));
    }
}

#[test]
fn a_frames_requests_are_one_run_in_which_a_nan_stays_in_its_own() {
    let mut game = Game::new();
    let model = game.model(&models::offset(1.0));
    let picture = |value: f32| Tensor::new([1, 3, 2, 3], vec![value; 18]).unwrap();
    let mut objects_after = |count: usize| {
        let value = |index: usize| if index == 5 { f32::NAN } else { index as f32 };
        let ask = |index| submit(&mut game, &model, &[("x", picture(value(index)))]);
        let requests: Vec<_> = (0..count).map(ask).collect();
        for (index, request) in requests.iter().enumerate().filter(|&(index, _)| index != 5) {
            assert_eq!(answer(&mut game, request).unwrap().get("y"), Some(&picture(value(index))));
        }
        game.gpu_objects()
    };
    // Each run that is on its way has staging buffers of its own, which are then kept.
    assert_eq!(objects_after(1), objects_after(100));
}

#[test]
fn images_and_buffers_go_in_and_an_output_stays_on_the_gpu_for_the_next_request() {
    let mut game = Game::new();
    let (invert, gain) = (game.model(&models::invert()), game.model(&models::gain()));
    let shades = [0, 51, 102].map(|shade| RgbaImage::from_pixel(2, 1, [shade, 0, 255, 255].into()));
    let images = shades.map(|picture| game.picture(&picture));
    let between = game.add(ShaderBuffer::with_size(24, default()));
    let small = game.add(ShaderBuffer::with_size(4, default()));
    let inverting =
        |image: &Handle<Image>| Question::new(invert.clone()).with_input("x", image.clone());

    let direct = images.each_ref().map(|image| ask(&mut game, inverting(image)));
    let chained = images.each_ref().map(|image| {
        let kept = ask(&mut game, inverting(image).with_output("y", between.clone()));
        let buffer = Input::Buffer { buffer: between.clone(), shape: vec![1, 3, 1, 2] };
        let twice = question(&gain, &[("gain", Tensor::new([1], vec![2.0_f32]).unwrap())]);
        (kept, ask(&mut game, twice.with_input("x", buffer)))
    });
    let too_small = ask(&mut game, inverting(&images[0]).with_output("y", small));
    let on_cpu = ask(&mut game, inverting(&images[0]).on(Device::Cpu));

    for (index, (kept, doubled)) in chained.iter().enumerate() {
        let red = 1.0 - 0.2 * index as f32;
        let expected = [red, red, 1.0, 1.0, 0.0, 0.0];
        assert_values(
            answer(&mut game, &direct[index]).unwrap().get("y").unwrap(),
            &expected,
            1e-3,
        );
        assert_eq!(answer(&mut game, kept).unwrap().iter().count(), 0);
        let doubled = answer(&mut game, doubled).unwrap();
        assert_values(doubled.get("y").unwrap(), &expected.map(|x| 2.0 * x), 1e-3);
    }
    assert!(answer(&mut game, &too_small).unwrap_err().to_string().contains("needs 24"));
    assert!(answer(&mut game, &on_cpu).unwrap_err().to_string().contains("the CPU was asked for"));
}

#[test]
fn a_request_is_built_away_from_the_games_own_task_pools() {
    let (mut game, (sender, threads)) = (Game::new(), std::sync::mpsc::channel());
    let port = |name| vec![engine::Signature::new(name, DType::F32, &[None, Some(3)])];
    let model = engine::Model::from_fn(port("x"), port("y"), move |call, inputs| {
        sender.send(std::thread::current()).unwrap();
        Ok(vec![call.add(inputs[0], 1.0)?])
    });
    let model = game.add(NeuralModel::new(model.unwrap(), default()).unwrap());
    for device in [Device::Cpu, Device::Gpu] {
        threads.try_iter().for_each(drop);
        let request = ask(&mut game, question(&model, &[("x", rows(1, 0.0))]).on(device));
        answer(&mut game, &request).unwrap();
        let thread = threads.try_recv().unwrap();
        assert!(thread.name().unwrap().starts_with("Neural network builder"), "{thread:?}");
    }
}
