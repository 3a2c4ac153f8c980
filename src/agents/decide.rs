//! The system that takes agents' questions to their crowds, and the answers back.
//!
//! Each agent fetches its own answer, by the row that it noted when it asked. A tick on the GPU is
//! thus one pass over the agents in memory order, and no answer can reach another entity.

use super::{
    Action, Agent, AgentState, AgentStatus, AgentTick, Choice, Observation,
    crowd::{Crowd, Key, Running, SLOTS, Stage},
};
use crate::{InferError, Inference, error::Result, model::Models};
use bevy::{ecs::query::QueryData, prelude::*};

/// An agent's claims to answers, and what spares it a look at its other components.
#[derive(Component, Default)]
pub(super) struct Ticket {
    /// By slot, the agent's row in that round, if the slot's bit is set in `claims`.
    rows: [u32; SLOTS],
    claims: u8,
    crowd: u32,
    /// The last pass that saw the agent. After a gap, as when it was disabled, all else is stale.
    pass: Option<u32>,
    has_period: bool,
    is_ready: bool,
}

#[derive(QueryData)]
#[query_data(mutable)]
pub(super) struct Member {
    entity: Entity,
    agent: Ref<'static, Agent>,
    observation: &'static Observation,
    state: &'static mut AgentState,
    action: &'static mut Action,
    status: &'static mut AgentStatus,
    ticket: &'static mut Ticket,
}

#[derive(Default)]
pub(super) struct Desk {
    /// A crowd keeps its place, which tickets name, for as long as it has agents.
    crowds: Vec<Option<Crowd>>,
    pass: u32,
    log: Log,
}

/// Logs at most one failure a tick, and none twice in a row, so that a crowd logs it once.
#[derive(Default)]
struct Log {
    last: Option<InferError>,
    is_full: bool,
}

pub(super) fn decide(
    mut members: Query<Member>,
    mut desk: Local<Desk>,
    mut next_tick: ResMut<AgentTick>,
    models: Models,
    inference: Res<Inference>,
    #[cfg(feature = "render")] assets: crate::batch::links::LinkedAssets,
) {
    let (Desk { crowds, pass, log }, tick) = (&mut *desk, *next_tick);
    let last_pass = std::mem::replace(pass, pass.wrapping_add(1));
    log.is_full = false;
    for place in crowds.iter_mut() {
        place.take_if(|crowd| !crowd.begin_tick(&models, &inference.backend));
    }

    members.iter_mut().for_each(|mut member| {
        let has_gap = member.ticket().pass.replace(*pass) != Some(last_pass);
        if has_gap || member.agent.is_changed() || member.state.is_changed() {
            member.enrol(crowds, has_gap);
        }
        let crowd = crowds[member.ticket.crowd as usize].as_mut().expect("it has an agent");
        crowd.agents += 1;
        if crowd.has_restarted {
            member.ticket().claims = 0;
        }
        let is_due = !member.ticket.has_period || member.agent.is_due(&member.state, tick);
        crowd.due += usize::from(is_due);
        match &mut crowd.stage {
            Stage::Ready(running) => {
                member.collect(running, log);
                if is_due
                    && let Err(error) = member.ask(
                        running,
                        #[cfg(feature = "render")]
                        &assets,
                    )
                {
                    // An older answer would hide the failure.
                    member.ticket().claims = 0;
                    member.fail(error, log);
                }
            }
            Stage::Failed(error) => member.fail(error.clone(), log),
            Stage::Waiting | Stage::Building(_) => member.set_status(AgentStatus::Waiting),
        }
    });

    let answered = crowds.iter_mut().flatten().map(|crowd| crowd.end_tick(tick.0));
    if answered.fold(false, |any, is_answered| any | is_answered) {
        members.iter_mut().for_each(|mut member| {
            if let Some(Crowd { stage: Stage::Ready(running), .. }) =
                &crowds[member.ticket.crowd as usize]
            {
                member.collect(running, log);
            }
        });
    }
    next_tick.0 = tick.0.wrapping_add(1);
}

impl MemberItem<'_, '_> {
    #[inline(always)]
    fn ticket(&mut self) -> &mut Ticket {
        self.ticket.bypass_change_detection()
    }

    /// Finds the agent's crowd, and gives up its claims if they are for another policy or state.
    #[inline(always)]
    fn enrol(&mut self, crowds: &mut Vec<Option<Crowd>>, has_gap: bool) {
        let place = place_of(&self.agent, crowds) as u32;
        if has_gap || place != self.ticket.crowd || self.state.is_changed() {
            *self.ticket() = Ticket { crowd: place, pass: self.ticket.pass, ..default() };
        }
        self.ticket().has_period = self.agent.period > 1;
        if self.state.id.is_none() {
            self.state.id = Some(self.entity.index_u32().into());
        }
    }

    /// Takes the agent's answers from the rounds that have arrived.
    #[inline(always)]
    fn collect(&mut self, running: &Running, log: &mut Log) {
        for round in running.arrived.clone() {
            let (slot, answers) = (round % SLOTS, running.answers(round));
            if self.ticket.claims & 1 << slot == 0 {
                continue;
            }
            self.ticket().claims &= !(1 << slot);
            let (row, tick) = (self.ticket.rows[slot] as usize, running.ticks[slot]);
            let memory = match answers.failure(row) {
                Some(error) => Err(error.clone()),
                None => running.policy.answer(&answers.outputs[0], row, tick, &mut self.action),
            };
            match memory {
                Ok(memory) if running.policy.memory_len > 0 => {
                    self.state.memory.clear();
                    self.state.memory.extend(memory);
                }
                Ok(_) => {}
                Err(error) => {
                    self.fail(error, log);
                    continue;
                }
            }
            if !self.ticket.is_ready {
                self.set_status(AgentStatus::Ready);
            }
        }
    }

    /// Adds the agent's question to this tick's round, if it has one and there is room.
    #[inline(always)]
    fn ask(
        &mut self,
        running: &mut Running,
        #[cfg(feature = "render")] assets: &crate::batch::links::LinkedAssets,
    ) -> Result<()> {
        let Running { policy, questions, .. } = running;
        let remembers = policy.memory_len > 0;
        let awaits_memory = remembers && self.ticket.claims != 0;
        if questions.len >= running.room || awaits_memory || self.observation.is_empty() {
            return Ok(());
        }
        #[cfg(feature = "render")]
        let linked = questions.links.len();
        #[cfg(feature = "render")]
        if self.observation.details.is_some() {
            let is_on_gpu = running.runner.is_on_gpu();
            let links = policy.links(self.observation, questions.len, is_on_gpu, assets)?;
            let Some(links) = links else { return Ok(()) };
            questions.links.extend(links);
        }
        let (rows, memory) =
            (&mut questions.inputs[0], if remembers { &*self.state.memory } else { &[] });
        let start = rows.len();
        if let Err(error) = policy.ask(self.observation, memory, rows) {
            rows.truncate(start);
            #[cfg(feature = "render")]
            questions.links.truncate(linked);
            return Err(error);
        }
        if policy.work.is_random {
            let seed = match self.agent.choice {
                Choice::Best => 0,
                Choice::Sampled { seed } => seed,
            };
            let AgentState { id, step, .. } = &mut *self.state;
            questions.seeds.push(mix(mix(mix(seed) ^ id.unwrap_or(0)) ^ *step));
            *step = step.wrapping_add(1);
        }
        let (slot, ticket) = (running.round % SLOTS, self.ticket());
        ticket.rows[slot] = questions.len as u32;
        ticket.claims |= 1 << slot;
        questions.len += 1;
        Ok(())
    }

    #[inline(always)]
    fn fail(&mut self, error: InferError, log: &mut Log) {
        if !matches!(*self.status, AgentStatus::Failed(_)) {
            log.failure(self.entity, &error);
        }
        self.action.set_if_neq(default());
        self.set_status(AgentStatus::Failed(error));
    }

    #[inline(always)]
    fn set_status(&mut self, status: AgentStatus) {
        self.ticket().is_ready = matches!(status, AgentStatus::Ready);
        self.status.set_if_neq(status);
    }
}

/// The place of the agent's crowd, which is new if there was none.
fn place_of(agent: &Agent, crowds: &mut Vec<Option<Crowd>>) -> usize {
    let key = Key::of(agent);
    let own = crowds.iter().position(|crowd| crowd.as_ref().is_some_and(|crowd| crowd.key == key));
    let place = own.or_else(|| crowds.iter().position(Option::is_none)).unwrap_or_else(|| {
        crowds.push(None);
        crowds.len() - 1
    });
    let crowd = crowds[place].get_or_insert_with(|| Crowd::new(key));
    crowd.handle.get_or_insert_with(|| agent.policy.clone());
    place
}

impl Log {
    fn failure(&mut self, entity: Entity, error: &InferError) {
        if !self.is_full && self.last.as_ref() != Some(error) {
            error!("The agent {entity} cannot decide: {error}");
            *self = Self { last: Some(error.clone()), is_full: true };
        }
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
