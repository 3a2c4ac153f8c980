//! Agents, on a server with no GPU and in a game with one.

mod cameras;
mod decisions;
mod sampling;
mod trainers;

use crate::game::Game;
use bevy::prelude::*;
use bevy_infer::{
    engine::{Model, Signature},
    *,
};
use std::time::Duration;

const DEVICES: [Device; 2] = [Device::Cpu, Device::Gpu];

/// An app in which agents run on one device. That for the CPU has no renderer.
#[derive(Deref, DerefMut)]
struct Arena {
    #[deref]
    app: App,
    device: Device,
}

impl Arena {
    fn new(device: Device) -> Self {
        let app = match device {
            Device::Gpu => std::mem::take(&mut *Game::new()),
            _ => server(default()),
        };
        Self { app, device }
    }

    fn agent(&mut self, model: Model, policy: PolicySettings) -> Agent {
        let model = NeuralModel::new(model, ModelSettings { policy, ..default() }).unwrap();
        Agent { device: self.device, ..Agent::new(self.world_mut().add_asset(model)) }
    }

    fn spawn(&mut self, agent: &Agent, id: usize, values: &[f32]) -> Entity {
        let mut observation = Observation::default();
        observation.set(values);
        self.world_mut().spawn((agent.clone(), AgentState::new(id as u64), observation)).id()
    }

    fn get<C: Component>(&self, entity: Entity) -> &C {
        self.world().get(entity).unwrap()
    }

    fn observation(&mut self, entity: Entity) -> Mut<'_, Observation> {
        self.world_mut().get_mut(entity).unwrap()
    }

    /// Runs a tick, and lets the GPU finish it.
    fn tick(&mut self) {
        match self.device {
            Device::Gpu => crate::common::frame(self).unwrap(),
            _ => self.update(),
        }
    }

    /// Runs until all of `agents` have had their first answer or error.
    fn settle(&mut self, agents: &[Entity]) {
        for _ in 0..100_000 {
            self.tick();
            if agents.iter().all(|&agent| *self.get::<AgentStatus>(agent) != AgentStatus::Waiting) {
                return;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        panic!("the agents never decide");
    }

    #[track_caller]
    fn action(&self, agent: Entity) -> &Action {
        assert_eq!(self.get::<AgentStatus>(agent), &AgentStatus::Ready);
        self.get(agent)
    }

    #[track_caller]
    fn assert_failed(&self, agent: Entity, words: &[&str]) {
        let AgentStatus::Failed(error) = self.get(agent) else { panic!("no error with {words:?}") };
        assert!(
            words.iter().all(|word| error.to_string().contains(word)),
            "{error} lacks {words:?}"
        );
        assert_eq!(self.get::<Action>(agent), &Action::default());
    }
}

fn server(plugin: InferPlugin) -> App {
    let mut app = App::new();
    let assets = AssetPlugin { watch_for_changes_override: Some(false), ..default() };
    app.add_plugins((MinimalPlugins, assets, plugin));
    app
}

fn port(name: &str, shape: &[usize]) -> Signature {
    let extents: Vec<_> = [None].into_iter().chain(shape.iter().copied().map(Some)).collect();
    Signature::new(name, DType::F32, &extents)
}

/// Multiplies its observation of three values.
fn times(factor: f64) -> Model {
    let (inputs, outputs) = (vec![port("x", &[3])], vec![port("y", &[3])]);
    Model::from_fn(inputs, outputs, move |b, x| Ok(vec![b.mul(x[0], factor)?])).unwrap()
}

/// Adds its observation of three values to its memory, and gives the sum.
fn accumulator() -> (Model, PolicySettings) {
    let inputs = vec![port("x", &[3]), port("before", &[3])];
    let outputs = vec![port("after", &[3]), port("y", &[3])];
    let model = Model::from_fn(inputs, outputs, |b, x| Ok(vec![b.add(x[0], x[1])?; 2])).unwrap();
    (model, PolicySettings { memory: [("before".into(), "after".into())].into(), ..default() })
}

fn with_actions(actions: &[ActionPart]) -> PolicySettings {
    PolicySettings { actions: actions.into(), ..default() }
}
