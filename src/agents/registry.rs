//! An agent's ticket, and all that a decision needs only now and then, which is looked up by entity.

use super::{
    Agent, AgentState, AgentStatus, Choice,
    crowd::{Crowd, Key, SLOTS},
};
use crate::InferError;
use bevy::prelude::*;

/// An agent's claims to answers, and what spares it a look at its other components.
#[derive(Component, Default)]
pub(super) struct Ticket {
    /// By slot, the agent's row in that round, if the slot's bit is set in `claims`.
    pub rows: [u32; SLOTS],
    pub claims: u8,
    pub crowd: u32,
    /// The last pass that saw the agent, or 0. After a gap, as when it was disabled, all else is
    /// stale.
    pub pass: u32,
    pub rhythm: Rhythm,
    pub is_ready: bool,
}

/// The ticks in which an agent decides.
#[derive(Clone, Copy, Default)]
pub(super) struct Rhythm {
    period: u32,
    phase: u32,
}

impl Rhythm {
    pub fn of(agent: &Agent, state: &AgentState) -> Self {
        let period = agent.period.max(1);
        Self { period, phase: (state.id.unwrap_or(0) % u64::from(period)) as u32 }
    }

    #[inline]
    pub fn is_due(self, tick: u64) -> bool {
        self.period <= 1 || tick % u64::from(self.period) == u64::from(self.phase)
    }
}

impl Ticket {
    /// Takes in what the game has changed. Answers for another policy or state are given up.
    pub fn note_edit(&mut self, agent: &Agent, state: &Ref<AgentState>, crowds: &[Option<Crowd>]) {
        let crowd = crowds.get(self.crowd as usize).and_then(Option::as_ref);
        if state.is_changed() || crowd.is_none_or(|crowd| crowd.key != Key::of(agent)) {
            self.pass = 0;
        }
        self.rhythm = Rhythm::of(agent, state);
    }
}

pub(super) type Files<'w, 's> =
    Query<'w, 's, (&'static Agent, &'static mut AgentState, &'static mut AgentStatus)>;

/// The failure that was logged last.
#[derive(Default)]
pub(super) struct Log(Option<InferError>);

pub(super) struct Registry<'a, 'w, 's> {
    files: Files<'w, 's>,
    log: &'a mut Log,
    has_logged: bool,
}

const IS_AGENT: &str = "only entities with all of an agent's components are asked about";

impl<'a, 'w, 's> Registry<'a, 'w, 's> {
    pub fn new(files: Files<'w, 's>, log: &'a mut Log) -> Self {
        Self { files, log, has_logged: false }
    }

    /// Gives the agent a fresh ticket for its crowd, which is new if there was none.
    #[cold]
    pub fn enrol(&mut self, entity: Entity, ticket: &mut Ticket, crowds: &mut Vec<Option<Crowd>>) {
        let (agent, mut state, _) = self.files.get_mut(entity).expect(IS_AGENT);
        if state.id.is_none() {
            state.id = Some(entity.index_u32().into());
        }
        let key = Key::of(agent);
        let own = crowds.iter().position(|crowd| crowd.as_ref().is_some_and(|c| c.key == key));
        let place = own.or_else(|| crowds.iter().position(Option::is_none)).unwrap_or_else(|| {
            crowds.push(None);
            crowds.len() - 1
        });
        let crowd = crowds[place].get_or_insert_with(|| Crowd::new(key));
        crowd.handle.get_or_insert_with(|| agent.policy.clone());
        *ticket = Ticket { crowd: place as u32, rhythm: Rhythm::of(agent, &state), ..default() };
    }

    pub fn memory(&self, entity: Entity) -> &[f32] {
        &self.files.get(entity).expect(IS_AGENT).1.memory
    }

    #[inline(never)]
    pub fn remember(&mut self, entity: Entity, floats: &[[u8; 4]]) {
        let (_, mut state, _) = self.files.get_mut(entity).expect(IS_AGENT);
        state.memory.clear();
        state.memory.extend(floats.iter().copied().map(f32::from_ne_bytes));
    }

    /// The seed of the agent's next decision.
    #[inline(never)]
    pub fn next_seed(&mut self, entity: Entity) -> u64 {
        let (agent, mut state, _) = self.files.get_mut(entity).expect(IS_AGENT);
        let seed = match agent.choice {
            Choice::Best => 0,
            Choice::Sampled { seed } => seed,
        };
        let step = state.step;
        state.step = step.wrapping_add(1);
        mix(mix(mix(seed) ^ state.id.unwrap_or(0)) ^ step)
    }

    /// Logs at most one failure a tick, and none twice in a row, so that a crowd logs it once.
    #[cold]
    pub fn fail(&mut self, entity: Entity, ticket: &mut Ticket, error: InferError) {
        let (.., status) = self.files.get(entity).expect(IS_AGENT);
        let is_news =
            !matches!(status, AgentStatus::Failed(_)) && self.log.0.as_ref() != Some(&error);
        if is_news && !self.has_logged {
            error!("The agent {entity} cannot decide: {error}");
            (self.log.0, self.has_logged) = (Some(error.clone()), true);
        }
        self.set_status(entity, ticket, AgentStatus::Failed(error));
    }

    #[cold]
    pub fn set_status(&mut self, entity: Entity, ticket: &mut Ticket, status: AgentStatus) {
        ticket.is_ready = matches!(status, AgentStatus::Ready);
        self.files.get_mut(entity).expect(IS_AGENT).2.set_if_neq(status);
    }
}

/// A bijection in which each bit affects all others, with the constants of SplitMix64. Replays
/// depend on it, so it is no library's hash, which could change.
fn mix(x: u64) -> u64 {
    let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}
