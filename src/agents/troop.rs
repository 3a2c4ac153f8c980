//! Agents that lie side by side in memory and are of one crowd. What holds for the crowd is looked
//! at once for all of them, which leaves each a few instructions.

use super::{
    Action, AgentStatus, Observation,
    crowd::{Crowd, Running, SLOTS, Stage},
    registry::{Registry, Ticket},
    rows::ask_plainly,
};
#[cfg(feature = "render")]
use crate::assets::LinkedAssets;
use crate::{InferError, error::Result};
use bevy::{ecs::change_detection::Tick, prelude::*};
use smallvec::SmallVec;
use std::ops::Range;

/// A troop is gone through several times, so it should stay in the nearest cache.
pub(super) const LARGEST_TROOP: usize = 128;

/// All that a plain decision touches. The [`Registry`] looks up the rest where it is needed.
pub(super) struct Troop<'a> {
    pub entities: &'a [Entity],
    pub observations: &'a [Observation],
    pub actions: &'a mut [Action],
    /// When each action last changed, and the present, for Bevy's change detection.
    pub changes: &'a mut [Tick],
    pub now: Tick,
    pub tickets: &'a mut [Ticket],
}

impl Troop<'_> {
    #[inline]
    pub fn part(&mut self, range: Range<usize>) -> Troop<'_> {
        Troop {
            entities: &self.entities[range.clone()],
            observations: &self.observations[range.clone()],
            actions: &mut self.actions[range.clone()],
            changes: &mut self.changes[range.clone()],
            now: self.now,
            tickets: &mut self.tickets[range],
        }
    }

    /// Hands out the answers that have arrived, and adds the questions of those that are due.
    pub fn serve(
        mut self,
        crowd: &mut Crowd,
        tick: u64,
        registry: &mut Registry,
        #[cfg(feature = "render")] assets: &LinkedAssets,
    ) {
        let places = (0..self.tickets.len()).filter(|&at| self.tickets[at].rhythm.is_due(tick));
        let due: SmallVec<[usize; LARGEST_TROOP]> = places.collect();
        crowd.agents += self.tickets.len();
        crowd.due += due.len();
        if crowd.has_restarted {
            self.tickets.iter_mut().for_each(|ticket| ticket.claims = 0);
        }
        match &mut crowd.stage {
            Stage::Ready(running) => {
                self.collect(running, registry);
                self.ask(
                    &due,
                    running,
                    registry,
                    #[cfg(feature = "render")]
                    assets,
                );
            }
            Stage::Failed(error) => {
                (0..self.tickets.len()).for_each(|index| self.fail(index, error.clone(), registry));
            }
            Stage::Waiting | Stage::Building(_) => {
                for (&entity, ticket) in self.entities.iter().zip(self.tickets) {
                    registry.set_status(entity, ticket, AgentStatus::Waiting);
                }
            }
        }
    }

    /// Takes the agents' answers from the rounds that have arrived.
    pub fn collect(&mut self, running: &Running, registry: &mut Registry) {
        let policy = &running.policy;
        for arrival in running.arrivals() {
            let (slot, is_sound, tick) = (arrival.slot % SLOTS, arrival.is_sound, arrival.tick);
            let rows = policy.answer_rows(&arrival.answers);
            for index in 0..self.tickets.len() {
                let ticket = &mut self.tickets[index];
                if ticket.claims & 1 << slot == 0 {
                    continue;
                }
                ticket.claims ^= 1 << slot;
                let row = ticket.rows[slot] as usize;
                if !is_sound && let Err(error) = policy.check_answer(&arrival.answers, row) {
                    self.fail(index, error, registry);
                    continue;
                }
                let memory = rows.answer(row, tick, &mut self.actions[index]);
                self.changes[index] = self.now;
                if !memory.is_empty() {
                    registry.remember(self.entities[index], memory);
                }
                if !ticket.is_ready {
                    registry.set_status(self.entities[index], ticket, AgentStatus::Ready);
                }
            }
        }
    }

    fn ask(
        &mut self,
        due: &[usize],
        running: &mut Running,
        registry: &mut Registry,
        #[cfg(feature = "render")] assets: &LinkedAssets,
    ) {
        let observations = due.iter().map(|&index| &self.observations[index]);
        if running.questions.len + due.len() <= running.room
            && let Some(len) = running.policy.plain_len()
            && ask_plainly(observations, len, &mut running.questions.inputs[0])
        {
            return self.claim(due, running, registry);
        }
        for &index in due {
            let awaits_memory = running.policy.memory_len > 0 && self.tickets[index].claims != 0;
            if running.questions.len >= running.room || awaits_memory {
                continue;
            }
            match ask_in_full(
                self.entities[index],
                &self.observations[index],
                running,
                registry,
                #[cfg(feature = "render")]
                assets,
            ) {
                Ok(true) => self.claim(&[index], running, registry),
                Ok(false) => {}
                Err(error) => {
                    // An older answer would hide the failure.
                    self.tickets[index].claims = 0;
                    self.fail(index, error, registry);
                }
            }
        }
    }

    /// Gives the agents at `places` the rows that have just been added to this tick's round.
    fn claim(&mut self, places: &[usize], running: &mut Running, registry: &mut Registry) {
        let (slot, questions) = (running.round % SLOTS, &mut running.questions);
        for (row, &index) in (questions.len as u32..).zip(places) {
            let ticket = &mut self.tickets[index];
            ticket.rows[slot] = row;
            ticket.claims |= 1 << slot;
        }
        questions.len += places.len();
        if running.policy.work.is_random {
            let seeds = places.iter().map(|&index| registry.next_seed(self.entities[index]));
            questions.seeds.extend(seeds);
        }
    }

    #[cold]
    fn fail(&mut self, index: usize, error: InferError, registry: &mut Registry) {
        registry.fail(self.entities[index], &mut self.tickets[index], error);
        if std::mem::take(&mut self.actions[index]) != Action::default() {
            self.changes[index] = self.now;
        }
    }
}

/// Adds a question of any kind to this tick's round. Gives false if there is nothing to ask yet.
#[inline(never)]
fn ask_in_full(
    entity: Entity,
    observation: &Observation,
    running: &mut Running,
    registry: &Registry,
    #[cfg(feature = "render")] assets: &LinkedAssets,
) -> Result<bool> {
    let Running { policy, questions, .. } = running;
    if observation.is_empty() {
        return Ok(false);
    }
    #[cfg(feature = "render")]
    let Some(links) =
        policy.links(observation, questions.len, running.runner.is_on_gpu(), assets)?
    else {
        return Ok(false);
    };
    let memory = if policy.memory_len > 0 { registry.memory(entity) } else { &[] };
    let (start, rows) = (questions.inputs[0].len(), &mut questions.inputs[0]);
    policy.ask(observation, memory, rows).inspect_err(|_| rows.truncate(start))?;
    #[cfg(feature = "render")]
    questions.links.extend(links);
    Ok(true)
}
