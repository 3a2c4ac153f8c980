//! Agents: entities whose actions a policy decides.
//!
//! A model's conventions become a `Policy`: a graph from one row of numbers to another. The agents
//! that share one form a `Crowd`, which runs their rows on the CPU or the GPU.

mod action;
mod crowd;
mod decide;
mod head;
mod observation;
#[cfg(feature = "render")]
mod pictures;
mod policy;
mod registry;
mod rows;
mod troop;

pub use action::Action;
pub use observation::Observation;

use crate::{Device, InferError, InferSystems, NeuralModel};
use bevy::{ecs::schedule::InternedScheduleLabel, prelude::*};
use serde::{Deserialize, Serialize};

pub(crate) fn add_to(app: &mut App, schedule: InternedScheduleLabel) {
    let sets = (InferSystems::Observe, InferSystems::Decide, InferSystems::Act);
    app.init_resource::<AgentTick>()
        .configure_sets(schedule, sets.chain())
        .add_systems(schedule, decide::decide.in_set(InferSystems::Decide));
}

/// Has a policy turn the entity's [`Observation`] into its [`Action`].
///
/// ```no_run
/// # use bevy::prelude::*;
/// # use bevy_infer::*;
/// fn spawn(mut commands: Commands, assets: Res<AssetServer>) {
///     commands.spawn((Agent::new(assets.load("policy.onnx")), Transform::default()));
/// }
///
/// fn sense(mut agents: Query<(&Transform, &mut Observation)>) {
///     for (transform, mut observation) in &mut agents {
///         observation.set(&transform.translation.to_array());
///     }
/// }
///
/// fn act(mut agents: Query<(&Action, &mut Transform)>) {
///     for (action, mut transform) in &mut agents {
///         if let [x, y, z] = *action.continuous() {
///             transform.translation += Vec3::new(x, y, z);
///         }
///     }
/// }
///
/// App::new()
///     .add_plugins((MinimalPlugins, AssetPlugin::default(), InferPlugin::default()))
///     .add_systems(Startup, spawn)
///     .add_systems(Update, (sense.in_set(InferSystems::Observe), act.in_set(InferSystems::Act)))
///     .run();
/// ```
#[derive(Component, Clone, Debug, Reflect)]
#[type_path = "bevy_infer"]
#[reflect(Component)]
#[require(Observation, Action, AgentState, AgentStatus, registry::Ticket)]
pub struct Agent {
    /// The model that decides.
    pub policy: Handle<NeuralModel>,
    /// The agent decides on every this many ticks, in a phase that its id gives. 0 counts as 1.
    pub period: u32,
    /// Whether it takes the best action or draws one.
    pub choice: Choice,
    /// Where the policy runs.
    pub device: Device,
}

impl Agent {
    /// An agent that takes the best action on every tick.
    pub fn new(policy: Handle<NeuralModel>) -> Self {
        Self { policy, period: 1, choice: Choice::Best, device: Device::Auto }
    }

    /// Whether the period has the agent decide in `tick`. Others need not be observed.
    pub fn is_due(&self, state: &AgentState, tick: AgentTick) -> bool {
        registry::Rhythm::of(self, state).is_due(tick.0)
    }
}

/// How an action comes from the policy's distribution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Reflect, Serialize, Deserialize)]
#[type_path = "bevy_infer"]
pub enum Choice {
    /// The mean of continuous actions, and the likeliest of discrete ones.
    Best,
    /// A draw, where the policy has a distribution.
    Sampled {
        /// With the agent's id and step, it decides the draw.
        seed: u64,
    },
}

/// The number of the next tick. [`InferSystems::Decide`] adds one; set it back to roll back.
#[derive(Resource, Clone, Copy, Debug, Default, PartialEq, Eq, Reflect, Serialize, Deserialize)]
#[type_path = "bevy_infer"]
#[reflect(Resource)]
pub struct AgentTick(pub u64);

/// All that an agent carries from one decision to the next. Changing it discards any answer that is
/// still on the GPU.
#[derive(Component, Clone, Debug, Default, PartialEq, Reflect, Serialize, Deserialize)]
#[type_path = "bevy_infer"]
#[reflect(Component)]
pub struct AgentState {
    /// Decides the agent's noise and its phase in the period. If none is given, it is made from
    /// the entity, and may differ between machines.
    pub id: Option<u64>,
    /// How many decisions the agent has drawn noise for.
    pub step: u64,
    /// A recurrent policy's state. Empty, it counts as zeros.
    pub memory: Vec<f32>,
}

impl AgentState {
    /// The state of a new agent with the given id.
    pub fn new(id: u64) -> Self {
        Self { id: Some(id), ..default() }
    }

    /// Forgets the memory, as at the start of an episode. The noise does not start over.
    pub fn reset(&mut self) {
        self.memory.clear();
    }
}

/// Whether an agent's decisions come, and why not.
#[derive(Component, Clone, Debug, Default, PartialEq)]
pub enum AgentStatus {
    /// There has been no decision yet, or the policy is loading or compiling.
    #[default]
    Waiting,
    /// The last decision succeeded.
    Ready,
    /// The last decision failed, and the [`Action`] is empty. The next is tried all the same.
    Failed(InferError),
}
