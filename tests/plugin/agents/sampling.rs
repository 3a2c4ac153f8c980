//! Drawn actions: their statistics, and that they can be replayed.

use super::*;

const CROWD: usize = 4000;

fn sampling(agent: Agent, seed: u64) -> Agent {
    Agent { choice: Choice::Sampled { seed }, ..agent }
}

/// Checks a count against its binomial distribution, to four deviations.
#[track_caller]
pub fn assert_share(count: usize, of: usize, probability: f64) {
    let expected = of as f64 * probability;
    let bound = 4.0 * (expected * (1.0 - probability)).sqrt();
    assert!((count as f64 - expected).abs() <= bound, "{count} of {of} is no {probability}");
}

#[test]
fn draws_follow_the_softmax_and_the_mask_and_are_independent() {
    for device in DEVICES {
        let mut arena = Arena::new(device);
        let best = arena.agent(times(1.0), with_actions(&[ActionPart::Logits(3)]));
        let agent = sampling(best.clone(), 1);
        let logits = [0.1f32, 0.6, 0.3].map(f32::ln);
        let crowd: Vec<_> = (0..2 * CROWD).map(|id| arena.spawn(&agent, id, &logits)).collect();
        let (free, masked) = crowd.split_at(CROWD);
        let [greedy, stuck] = [0; 2].map(|id| arena.spawn(&best, id, &logits));
        for &agent in masked.iter().chain([&greedy]) {
            arena.observation(agent).set_mask(&[true, false, true]);
        }
        arena.observation(stuck).set_mask(&[false; 3]);
        arena.settle(&[crowd[0], greedy, stuck]);
        assert_eq!(arena.action(greedy).discrete(), [2]);
        arena.assert_failed(stuck, &["every action of branch 0"]);

        let draws = |arena: &Arena, agents: &[Entity]| -> Vec<u32> {
            agents.iter().map(|&agent| arena.action(agent).discrete()[0]).collect()
        };
        for (agents, shares) in [(free, [0.1, 0.6, 0.3]), (masked, [0.25, 0.0, 0.75])] {
            let draws = draws(&arena, agents);
            for (action, share) in (0..).zip(shares) {
                assert_share(draws.iter().filter(|&&draw| draw == action).count(), CROWD, share);
            }
        }
        let before = draws(&arena, free);
        arena.tick();
        let repeats = before.iter().zip(draws(&arena, free)).filter(|(a, b)| *a == b).count();
        assert_share(repeats, CROWD, 0.1 * 0.1 + 0.6 * 0.6 + 0.3 * 0.3);
    }
}

/// A recurrent policy with noise of its own.
fn wanderer(arena: &mut Arena, seed: u64) -> Agent {
    let (inner, settings) = accumulator();
    let ports = (inner.inputs().to_vec(), inner.outputs().to_vec());
    let model = Model::from_fn(ports.0, ports.1, move |b, x| {
        let noisy = b.tanh(b.add(x[0], b.random_normal(&[1, 3], 0)?)?)?;
        b.embed(&inner, &[noisy, x[1]], None)
    });
    Agent { period: 2, ..sampling(arena.agent(model.unwrap(), settings), seed) }
}

/// The actions of the next ticks.
fn record(arena: &mut Arena, agent: Entity) -> Vec<Action> {
    let mut next = || {
        arena.tick();
        arena.action(agent).clone()
    };
    (0..9).map(|_| next()).collect()
}

#[test]
fn a_saved_agent_replays_bit_for_bit_in_any_crowd() {
    type Saved = (AgentState, Observation, Action);
    let mut arena = Arena::new(Device::Cpu);
    let agent = wanderer(&mut arena, 7);
    let hero = arena.spawn(&agent, 42, &[0.1, 0.2, 0.3]);
    arena.settle(&[hero]);
    record(&mut arena, hero);
    let parts = arena.world().entity(hero).components::<(&AgentState, &Observation, &Action)>();
    let saved = serde_json::to_string(&(arena.world().resource::<AgentTick>(), parts)).unwrap();
    let future = record(&mut arena, hero);

    let replay = |arena: &mut Arena, entity: Entity| {
        let (tick, parts): (AgentTick, Saved) = serde_json::from_str(&saved).unwrap();
        arena.insert_resource(tick);
        arena.world_mut().entity_mut(entity).insert(parts);
        record(arena, entity)
    };
    assert_eq!(replay(&mut arena, hero), future);

    let mut peer = Arena::new(Device::Cpu);
    let [same, reseeded] = [7, 8].map(|seed| wanderer(&mut peer, seed));
    let mut crowd: Vec<_> = (0..1001).map(|id| peer.spawn(&same, id, &[0.5; 3])).collect();
    crowd.push(peer.spawn(&reseeded, 0, &[0.5; 3]));
    peer.settle(&crowd);
    for index in [3, 700, 1000] {
        assert_eq!(replay(&mut peer, crowd[index]), future);
    }
    assert_ne!(replay(&mut peer, crowd[1001]), future);
}
