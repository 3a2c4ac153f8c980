//! Who gets which answer, and when.

use super::*;
use bevy::{
    ecs::{entity_disabling::Disabled, schedule::ScheduleLabel},
    time::TimeUpdateStrategy,
};

#[test]
fn answers_reach_those_who_asked_while_the_crowd_changes() {
    for device in DEVICES {
        let mut arena = Arena::new(device);
        let kinds = [2.0, 3.0].map(|factor| arena.agent(times(factor), default()));
        let mut crowd: Vec<_> =
            (0..2).map(|id| (id, arena.spawn(&kinds[id], id, &[0.0; 3]))).collect();
        arena.settle(&[crowd[0].1, crowd[1].1]);
        let (mut rng, mut ids) = (fastrand::Rng::with_seed(0), 2..);
        for size in [5, 700, 690, 0, 0, 41, 41, 300, 1] {
            rng.shuffle(&mut crowd);
            for (_, leaver) in crowd.split_off(size.min(crowd.len() / 2)) {
                arena.world_mut().despawn(leaver);
            }
            let stayers = crowd.len();
            for id in ids.by_ref().take(size - stayers) {
                crowd.push((id, arena.spawn(&kinds[id % 2], id, &[])));
            }
            let tick = arena.world().resource::<AgentTick>().0;
            for &(id, agent) in &crowd {
                arena.observation(agent).set(&[id as f32, tick as f32, 1.0]);
            }
            arena.tick();
            let (answered, asked_at) =
                if device == Device::Gpu { (stayers, tick - 1) } else { (size, tick) };
            for &(id, agent) in crowd[..answered].iter().filter(|(id, _)| *id >= 2) {
                let factor = (2 + id % 2) as f32;
                let expected = [id as f32, asked_at as f32, 1.0].map(|x| x * factor);
                let action = arena.action(agent);
                assert_eq!((action.continuous(), action.tick()), (&expected[..], Some(asked_at)));
            }
            assert!(
                crowd[answered..].iter().all(|&(_, new)| arena.get::<Action>(new).tick().is_none())
            );
        }
    }
}

#[test]
fn a_period_spreads_decisions_evenly() {
    let mut arena = Arena::new(Device::Auto);
    let agent = Agent { period: 4, ..arena.agent(times(1.0), default()) };
    let crowd: Vec<_> = (0..12).map(|id| arena.spawn(&agent, id, &[0.0; 3])).collect();
    arena.settle(&crowd);
    for _ in 0..8 {
        let tick = arena.world().resource::<AgentTick>().0;
        arena.tick();
        let mut ages: Vec<_> =
            crowd.iter().map(|&a| tick - arena.action(a).tick().unwrap()).collect();
        ages.sort();
        assert_eq!(ages, [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]);
    }
}

#[test]
fn agents_decide_once_in_each_fixed_step() {
    let app = server(InferPlugin { agent_schedule: FixedUpdate.intern(), ..default() });
    let mut arena = Arena { app, device: Device::Auto };
    let step = Time::<Fixed>::default().timestep();
    arena.insert_resource(TimeUpdateStrategy::ManualDuration(step * 3));
    let agent = arena.agent(times(1.0), default());
    let agent = arena.spawn(&agent, 0, &[0.0; 3]);
    arena.settle(&[agent]);
    let before = arena.action(agent).tick().unwrap();
    arena.tick();
    assert_eq!(arena.action(agent).tick(), Some(before + 3));
}

#[test]
fn memory_is_each_agents_own_and_a_reset_beats_a_late_answer() {
    for device in DEVICES {
        let mut arena = Arena::new(device);
        let (model, settings) = accumulator();
        let agent = arena.agent(model, settings);
        let [kept, reset] = [1, 10].map(|id| arena.spawn(&agent, id, &[id as f32; 3]));
        arena.settle(&[kept, reset]);
        (0..3).for_each(|_| arena.tick());
        assert_eq!(arena.action(reset).continuous(), [40.0; 3]);
        arena.world_mut().get_mut::<AgentState>(reset).unwrap().reset();
        (0..2).for_each(|_| arena.tick());
        assert_eq!(arena.get::<AgentState>(kept).memory, [6.0; 3]);
        let expected = if device == Device::Gpu { 10.0 } else { 20.0 };
        assert_eq!(arena.action(reset).continuous(), [expected; 3]);
    }
}

#[test]
fn bad_input_fails_only_its_agent_and_says_why() {
    for device in DEVICES {
        let mut arena = Arena::new(device);
        let agent = arena.agent(times(2.0), default());
        let good = [1.0, 2.0, 3.0];
        let given: [&[f32]; 7] =
            [&[1.0; 2], &[0.0, f32::NAN, 0.0], &good, &[f32::MAX; 3], &good, &good, &good];
        let crowd = given.map(|values| arena.spawn(&agent, 0, values));
        arena.observation(crowd[4]).set_input("z", &good);
        arena.observation(crowd[5]).set_input("x", &[0.0; 4]);
        arena.observation(crowd[6]).set_mask(&[true]);
        arena.settle(&crowd);
        arena.assert_failed(crowd[0], &["3 values", "`x`", "got 2"]);
        arena.assert_failed(crowd[1], &["value 1", "NaN"]);
        assert_eq!(arena.action(crowd[2]).continuous(), [2.0, 4.0, 6.0]);
        arena.assert_failed(crowd[3], &["answer", "inf"]);
        arena.assert_failed(crowd[4], &["\"z\"", "\"x\""]);
        arena.assert_failed(crowd[5], &["3 values", "got 4"]);
        arena.assert_failed(crowd[6], &["mask 0", "has 1"]);

        arena.observation(crowd[1]).set(&good);
        (0..2).for_each(|_| arena.tick());
        assert_eq!(arena.action(crowd[1]).continuous(), [2.0, 4.0, 6.0]);
    }
}

#[test]
fn a_policy_that_cannot_run_says_why_and_a_replaced_one_takes_over() {
    let mut arena = Arena::new(Device::Auto);
    let misdescribed = arena.agent(times(1.0), with_actions(&[ActionPart::Logits(2)]));
    let on_gpu = Agent { device: Device::Gpu, ..arena.agent(times(1.0), default()) };
    let missing = Agent::new(arena.world().load_asset("missing.onnx"));
    let crowd = [&misdescribed, &on_gpu, &missing].map(|agent| arena.spawn(agent, 0, &[1.0; 3]));
    arena.settle(&crowd);
    arena.assert_failed(crowd[0], &["describe 2", "gives 3"]);
    arena.assert_failed(crowd[1], &["no renderer"]);
    arena.assert_failed(crowd[2], &["missing.onnx"]);

    let mended = NeuralModel::new(times(5.0), default()).unwrap();
    let mut models = arena.world_mut().resource_mut::<Assets<NeuralModel>>();
    models.insert(&misdescribed.policy, mended).unwrap();
    arena.settle(&crowd);
    assert_eq!(arena.action(crowd[0]).continuous(), [5.0; 3]);
}

#[test]
fn frames_stack_lists_are_padded_and_actions_are_fitted_to_their_ranges() {
    use ActionPart::{Clamped, Rescaled, Skipped};
    let inputs = vec![port("frames", &[3]), port("others", &[2, 2])];
    let model = Model::from_fn(inputs, vec![port("y", &[7])], |b, x| {
        Ok(vec![b.concat(&[x[0], b.reshape(x[1], &[1, 4])?], 1)?])
    });
    let mut arena = Arena::new(Device::Auto);
    let parts = [Clamped(3, 0.0, 5.0), Skipped(1), Rescaled(3, 10.0, 20.0)];
    let agent = arena.agent(model.unwrap(), with_actions(&parts));
    let crowd = [2, 3, 6].map(|len| {
        let entity = arena.spawn(&agent, 0, &[]);
        let mut observation = arena.observation(entity);
        [4.0, 7.0].into_iter().for_each(|frame| observation.stack("frames", &[frame], 3));
        observation.set_entities("others", &vec![-3.0; len]);
        entity
    });
    arena.settle(&crowd);
    assert_eq!(arena.action(crowd[0]).continuous(), [0.0, 4.0, 5.0, 10.0, 15.0, 15.0]);
    arena.assert_failed(crowd[1], &["2 for an entity", "got 3"]);
    arena.assert_failed(crowd[2], &["up to 4", "got 6"]);
}

#[test]
fn an_agent_that_was_disabled_takes_no_other_agents_answer() {
    /// With such a component, agents cannot be read a table at a time.
    #[derive(Component, Default)]
    #[component(storage = "SparseSet")]
    struct Asleep;

    fn disable_by<C: Component + Default>() {
        let mut arena = Arena::new(Device::Gpu);
        arena.world_mut().register_disabling_component::<C>();
        let agent = arena.agent(times(1.0), default());
        let [sleeper, other] = [1, 2].map(|id| arena.spawn(&agent, id, &[id as f32; 3]));
        arena.settle(&[sleeper, other]);
        for ticks in 1..=5 {
            arena.world_mut().entity_mut(sleeper).insert(C::default());
            (0..ticks).for_each(|_| arena.tick());
            arena.world_mut().entity_mut(sleeper).remove::<C>();
            arena.tick();
            assert_eq!(arena.action(sleeper).continuous(), [1.0; 3]);
        }
    }
    disable_by::<Disabled>();
    disable_by::<Asleep>();
}

#[test]
fn an_action_counts_as_changed_only_in_the_tick_of_a_decision() {
    let mut arena = Arena::new(Device::Cpu);
    let agent = Agent { period: 2, ..arena.agent(times(1.0), default()) };
    let crowd = [0, 1].map(|id| arena.spawn(&agent, id, &[1.0; 3]));
    arena.settle(&crowd);
    let changed = arena.register_system(|changed: Query<Entity, Changed<Action>>| {
        changed.iter().collect::<Vec<_>>()
    });
    arena.world_mut().run_system(changed).unwrap();
    for _ in 0..4 {
        let tick = arena.world().resource::<AgentTick>().0;
        arena.tick();
        assert_eq!(arena.world_mut().run_system(changed).unwrap(), [crowd[tick as usize % 2]]);
    }
}

#[test]
fn a_sudden_crowd_joins_without_holding_up_those_already_there() {
    let mut arena = Arena::new(Device::Gpu);
    let agent = arena.agent(times(2.0), default());
    let first = arena.spawn(&agent, 0, &[1.0; 3]);
    arena.settle(&[first]);
    let crowd: Vec<_> = (1..5000).map(|id| arena.spawn(&agent, id, &[id as f32; 3])).collect();
    let tick = arena.world().resource::<AgentTick>().0;
    (0..2).for_each(|_| arena.tick());
    assert_eq!(arena.action(first).tick(), Some(tick));
    assert_eq!(arena.get::<AgentStatus>(crowd[4998]), &AgentStatus::Waiting);
    arena.settle(&crowd);
    for (id, agent) in (1..).zip(crowd) {
        assert_eq!(arena.action(agent).continuous(), [2.0 * id as f32; 3]);
    }
}

#[test]
fn a_small_policy_answers_in_the_same_tick_beside_a_renderer_and_unloads_with_its_agents() {
    let mut arena = Arena::new(Device::Gpu);
    let agent = Agent { device: Device::Auto, ..arena.agent(times(2.0), default()) };
    let (entity, model) = (arena.spawn(&agent, 0, &[1.0; 3]), agent.policy.id());
    drop(agent);
    arena.settle(&[entity]);
    arena.observation(entity).set(&[4.0; 3]);
    arena.tick();
    assert_eq!(arena.action(entity).continuous(), [8.0; 3]);
    arena.world_mut().despawn(entity);
    (0..4).for_each(|_| arena.tick());
    assert!(!arena.world().resource::<Assets<NeuralModel>>().contains(model));
}

#[test]
fn an_agent_has_the_same_bits_alone_and_in_a_crowd_on_several_threads() {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut noise = |len| (0..len).map(|_| rng.f32() - 0.5).collect::<Vec<_>>();
    let weights = Tensor::new([300, 150], noise(45_000)).unwrap();
    let model = Model::from_fn(vec![port("x", &[300])], vec![port("y", &[150])], move |b, x| {
        Ok(vec![b.tanh(b.matmul(x[0], b.constant(weights.clone()))?)?])
    });
    let mut arena = Arena::new(Device::Cpu);
    let agent = arena.agent(model.unwrap(), default());
    let crowd: Vec<_> = (0..341).map(|id| arena.spawn(&agent, id, &noise(300))).collect();
    arena.settle(&crowd);
    let together: Vec<_> = crowd.iter().map(|&a| arena.action(a).continuous().to_vec()).collect();
    let observations: Vec<_> =
        crowd.iter().map(|&a| std::mem::take(&mut *arena.observation(a))).collect();
    for (observation, expected) in observations.into_iter().zip(together) {
        *arena.observation(crowd[0]) = observation;
        arena.tick();
        assert_eq!(arena.action(crowd[0]).continuous(), expected);
    }
}
