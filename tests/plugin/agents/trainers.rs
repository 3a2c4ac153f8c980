//! Files as ML-Agents, Godot RL and Stable-Baselines3 export them.

use super::{sampling::assert_share, *};
use std::{collections::HashMap, fs, path::Path};

#[track_caller]
fn assert_close(got: &[f32], expected: &[f32]) {
    let close = got.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-4 * b.abs().max(1.0));
    assert!(close && got.len() == expected.len(), "{got:?} is not {expected:?}");
}

fn assert_batches_without_more_dispatches(arena: &mut Arena, model: &Model) {
    while arena.world().resource::<Inference>().tier().is_none() {
        arena.tick();
    }
    let gpu = arena.world().resource::<Inference>().gpu().unwrap().unwrap();
    let extent = |dim: &engine::Dim| match *dim {
        engine::Dim::Fixed(extent) => extent,
        engine::Dim::Free(_) => panic!("the export has a free axis"),
    };
    let shape: Vec<_> = model.inputs()[0].dims.iter().flatten().map(extent).collect();
    let argument = engine::Argument::Type(engine::TensorType::new(DType::F32, shape));
    let one = model.lower(&[argument], Some(&[&model.outputs()[0].name])).unwrap();
    let dispatches = |graph| gpu.compile(graph, &default()).unwrap().dispatch_count();
    assert_eq!(dispatches(&one.batched(1000).unwrap()), dispatches(&one));
}

#[test]
fn stable_baselines_exports_serve_a_thousand_agents() {
    #[derive(serde::Deserialize)]
    struct Reference {
        normalization: Normalization,
        observations: Vec<Vec<f32>>,
        actions: Vec<f32>,
    }
    for device in DEVICES {
        let mut arena = Arena::new(device);
        let torque = vec![ActionPart::Clamped(1, -2.0, 2.0)];
        for (name, actions) in [("sb3_pendulum", torque), ("sb3_cartpole", vec![])] {
            let path = Path::new("tests/plugin/agents/data").join(name);
            let model = Model::from_file(path.with_extension("onnx")).unwrap();
            assert_eq!(model.inputs()[0].dims.as_ref().unwrap()[0], engine::Dim::Fixed(1));
            assert!(model.operator_counts().contains_key("Reshape"));
            if device == Device::Gpu {
                assert_batches_without_more_dispatches(&mut arena, &model);
            }
            let reference = fs::read(path.with_extension("json")).unwrap();
            let reference: Reference = serde_json::from_slice(&reference).unwrap();
            let normalization = [("input".into(), reference.normalization)].into();
            let agent = arena.agent(model, PolicySettings { actions, normalization, ..default() });
            let observations = reference.observations.iter().cycle().take(1000);
            let crowd: Vec<_> = observations.map(|values| arena.spawn(&agent, 0, values)).collect();
            arena.settle(&crowd);
            for (&agent, &expected) in crowd.iter().zip(reference.actions.iter().cycle()) {
                let action = arena.action(agent);
                let (continuous, discrete) = (action.continuous(), action.discrete());
                let got = continuous.iter().copied().chain(discrete.iter().map(|&i| i as f32));
                assert_close(&got.collect::<Vec<_>>(), &[expected]);
            }
        }
    }
}

/// A policy with its reference inputs and outputs, by name.
struct Case {
    model: Model,
    tensors: HashMap<String, Tensor>,
    rows: usize,
}

impl Case {
    fn read(name: &str) -> Self {
        let folder = Path::new("../shared/models").join(name);
        let model = Model::from_file(folder.join("model.onnx")).unwrap();
        let mut tensors = HashMap::new();
        for (kind, ports) in [("input", model.inputs()), ("output", model.outputs())] {
            for (index, port) in ports.iter().enumerate() {
                let bytes = fs::read(folder.join(format!("test_data_set_0/{kind}_{index}.pb")));
                tensors
                    .insert(port.name.clone(), engine::onnx::read_tensor(bytes.unwrap()).unwrap());
            }
        }
        Self { rows: tensors[&model.inputs()[0].name].shape()[0], model, tensors }
    }

    fn row(&self, name: &str, row: usize) -> Option<Vec<f32>> {
        let values = self.tensors.get(name)?.to_vec::<f32>();
        Some(values.chunks(values.len() / self.rows).nth(row)?.into())
    }

    fn spawn(&self, arena: &mut Arena, agent: &Agent, id: usize, row: usize) -> Entity {
        let (mut observation, mut state) = (Observation::default(), AgentState::new(id as u64));
        for Signature { name, .. } in self.model.inputs() {
            let values = self.row(name, row).unwrap();
            match name.as_str() {
                "action_masks" => {
                    observation.set_mask(&values.iter().map(|&x| x > 0.0).collect::<Vec<_>>());
                }
                "recurrent_in" => state.memory = values,
                "state_ins" => {}
                _ => observation.set_input(name, &values),
            }
        }
        arena.world_mut().spawn((agent.clone(), observation, state)).id()
    }
}

#[test]
#[ignore = "needs the real policies in ../shared/models"]
fn real_policies_match_their_references() {
    // With the sizes of the branches that the reference has log-probabilities for.
    let cases: [(_, &[usize]); 9] = [
        ("godot_jumperhard", &[]),
        ("godot_scorethegoal", &[]),
        ("mlagents_3dball_continuous", &[]),
        ("mlagents_walker_continuous", &[]),
        ("mlagents_discrete_argmax", &[]),
        ("mlagents_hallway_recurrent", &[]),
        ("mlagents_foodcollector_visual_hybrid", &[2]),
        ("mlagents_soccer_discrete_masks", &[3, 3, 3]),
        ("mlagents_sorter_attention", &[3, 3, 3]),
    ];
    for device in DEVICES {
        let mut arena = Arena::new(device);
        for (name, branches) in cases {
            println!("{name} on {device:?}");
            let case = Case::read(name);
            let agent = arena.agent(case.model.clone(), default());
            let crowd: Vec<_> =
                (0..case.rows).map(|i| case.spawn(&mut arena, &agent, i, i)).collect();
            arena.settle(&crowd);
            for (row, &agent) in crowd.iter().enumerate() {
                let (action, expected) = (arena.action(agent), |name| case.row(name, row));
                let discrete: Vec<_> =
                    action.discrete().iter().map(|&index| index as f32).collect();
                let mut compared = !branches.is_empty();
                for (output, got) in [
                    ("output", action.continuous()),
                    ("deterministic_continuous_actions", action.continuous()),
                    ("deterministic_discrete_actions", &discrete),
                    ("recurrent_out", &arena.get::<AgentState>(agent).memory),
                ] {
                    compared |= expected(output).inspect(|row| assert_close(got, row)).is_some();
                }
                assert!(compared);
                if !branches.is_empty() {
                    let scores = expected("discrete_actions").unwrap();
                    let best = |x: &[f32]| {
                        (0..x.len()).max_by(|&i, &j| x[i].total_cmp(&x[j])).unwrap() as u32
                    };
                    let best: Vec<_> = scores.chunks(branches[0]).map(best).collect();
                    assert_eq!(action.discrete(), best);
                }
                arena.world_mut().despawn(agent);
            }
        }
    }
}

#[test]
#[ignore = "needs the real policies in ../shared/models"]
fn real_policies_draw_from_their_distributions() {
    const DRAWS: usize = 2000;
    for device in DEVICES {
        let mut arena = Arena::new(device);
        let mut draws = |case: &Case, row| -> Vec<Action> {
            let agent = arena.agent(case.model.clone(), default());
            let agent = Agent { choice: Choice::Sampled { seed: 0 }, ..agent };
            let crowd: Vec<_> =
                (0..DRAWS).map(|id| case.spawn(&mut arena, &agent, id, row)).collect();
            arena.settle(&crowd);
            let actions = crowd.iter().map(|&agent| arena.action(agent).clone()).collect();
            crowd.into_iter().for_each(|agent| assert!(arena.world_mut().despawn(agent)));
            actions
        };
        let count = |actions: &[Action], branch: usize, index: usize| {
            actions.iter().filter(|action| action.discrete()[branch] as usize == index).count()
        };

        // The noise is symmetric, so half of the draws pass the mean.
        let ball = Case::read("mlagents_3dball_continuous");
        let mean = ball.row("deterministic_continuous_actions", 0).unwrap()[0];
        assert_share(
            draws(&ball, 0).iter().filter(|a| a.continuous()[0] > mean).count(),
            DRAWS,
            0.5,
        );

        for name in ["mlagents_soccer_discrete_masks", "mlagents_discrete_argmax"] {
            let case = Case::read(name);
            let is_masked = |&row: &usize| case.row("action_masks", row).unwrap().contains(&0.0);
            let row = (0..case.rows).find(is_masked).unwrap();
            let (actions, scores) = (draws(&case, row), case.row("action", row));
            for (at, allowed) in case.row("action_masks", row).unwrap().into_iter().enumerate() {
                let count = count(&actions, at / 3, at % 3);
                match &scores {
                    _ if allowed == 0.0 => assert_eq!(count, 0, "{name}"),
                    Some(scores) => {
                        assert_share(count, DRAWS, f64::from(scores[at]).exp().min(1.0))
                    }
                    None => assert!(count > 0, "{name}"),
                }
            }
        }
    }
}

#[test]
fn settings_come_from_a_meta_file() {
    let folder = tempfile::tempdir().unwrap();
    let meta = r#"(
        meta_format_version: "1.0",
        asset: Load(
            loader: "bevy_infer::OnnxLoader",
            settings: (policy: (
                actions: [Clamped(1, -1.0, 1.0), Logits(2)],
                normalization: {"x": (mean: [0.5, 0.0, 0.0], variance: [64.0, 1.0, 1.0])},
            )),
        ),
    )"#;
    fs::write(folder.path().join("policy.onnx"), crate::models::double().bytes()).unwrap();
    fs::write(folder.path().join("policy.onnx.meta"), meta).unwrap();
    let mut app = App::new();
    let assets = AssetPlugin { file_path: folder.path().to_str().unwrap().into(), ..default() };
    app.add_plugins((MinimalPlugins, assets, InferPlugin::default()));
    let agent = Agent::new(app.world().load_asset("policy.onnx"));
    let mut arena = Arena { app, device: Device::Auto };
    let agent = arena.spawn(&agent, 0, &[2.5, 1.0, 3.0]);
    arena.settle(&[agent]);
    assert_eq!(arena.action(agent).continuous(), [0.5]);
    assert_eq!(arena.action(agent).discrete(), [1]);
}
