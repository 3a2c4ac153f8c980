//! The system that takes agents' questions to their crowds, and the answers back.
//!
//! Each agent fetches its own answer, by the row that it noted when it asked. A tick on the GPU is
//! thus one pass over the agents in memory order, and no answer can reach another entity.

use super::{
    Action, Agent, AgentState, AgentStatus, AgentTick, Observation,
    crowd::{Crowd, Running, SLOTS, Stage},
    registry::{Files, Log, Registry, Ticket},
};
#[cfg(feature = "render")]
use crate::batch::links::LinkedAssets;
use crate::{Inference, error::Result, model::Models};
use bevy::{ecs::query::QueryData, prelude::*};

/// All that a plain decision touches. The [`Registry`] looks up the rest where it is needed.
#[derive(QueryData)]
#[query_data(mutable)]
pub(super) struct Member {
    entity: Entity,
    observation: &'static Observation,
    action: &'static mut Action,
    ticket: &'static mut Ticket,
}

type IsAgent = (With<Agent>, With<AgentState>, With<AgentStatus>);
type Edits<'w, 's> = Query<
    'w,
    's,
    (Entity, &'static Agent, Ref<'static, AgentState>),
    Or<(Changed<Agent>, Changed<AgentState>)>,
>;

#[derive(Default)]
pub(super) struct Desk {
    /// A crowd keeps its place, which tickets name, for as long as it has agents.
    crowds: Vec<Option<Crowd>>,
    /// Counts ticks, and is never set back.
    pass: u32,
    log: Log,
}

pub(super) fn decide(
    mut members: Query<Member, IsAgent>,
    mut rest: ParamSet<(Edits, Files)>,
    mut desk: Local<Desk>,
    mut next_tick: ResMut<AgentTick>,
    (models, inference): (Models, Res<Inference>),
    #[cfg(feature = "render")] assets: LinkedAssets,
) {
    let (Desk { crowds, pass, log }, tick) = (&mut *desk, next_tick.0);
    let (last_pass, this_pass) = ((*pass).max(1), pass.wrapping_add(1).max(2));
    *pass = this_pass;
    for place in crowds.iter_mut() {
        place.take_if(|crowd| !crowd.begin_tick(&models, &inference.backend));
    }
    rest.p0().iter().for_each(|(entity, agent, state)| {
        if let Ok(mut member) = members.get_mut(entity) {
            member.ticket.note_edit(agent, &state, crowds);
        }
    });

    let registry = &mut Registry::new(rest.p1(), log);
    members.iter_mut().for_each(
        #[inline(always)]
        |MemberItem { entity, observation, mut action, mut ticket }| {
            let ticket = ticket.bypass_change_detection();
            if ticket.pass != last_pass {
                registry.enrol(entity, ticket, crowds);
            }
            ticket.pass = this_pass;
            let Some(crowd) = &mut crowds[ticket.crowd as usize] else { return };
            if crowd.has_restarted {
                ticket.claims = 0;
            }
            let is_due = ticket.rhythm.is_due(tick);
            crowd.agents += 1;
            crowd.due += usize::from(is_due);
            let Stage::Ready(running) = &mut crowd.stage else {
                return registry.report_stage(entity, ticket, &crowd.stage, action);
            };
            collect(entity, ticket, &mut action, running, registry);
            let awaits_memory = running.policy.memory_len > 0 && ticket.claims != 0;
            if !is_due || running.questions.len >= running.room || awaits_memory {
                return;
            }
            let Running { policy, questions, .. } = &mut **running;
            if !policy.ask_plainly(observation, &mut questions.inputs[0]) {
                match ask_in_full(
                    entity,
                    observation,
                    running,
                    registry,
                    #[cfg(feature = "render")]
                    &assets,
                ) {
                    Ok(true) => {}
                    Ok(false) => return,
                    Err(error) => {
                        // An older answer would hide the failure.
                        ticket.claims = 0;
                        return registry.fail(entity, ticket, error, action);
                    }
                }
            }
            if running.policy.work.is_random {
                running.questions.seeds.push(registry.next_seed(entity));
            }
            let slot = running.round % SLOTS;
            ticket.rows[slot] = running.questions.len as u32;
            ticket.claims |= 1 << slot;
            running.questions.len += 1;
        },
    );

    let answered = crowds.iter_mut().flatten().map(|crowd| crowd.end_tick(tick));
    if answered.fold(false, |any, is_answered| any | is_answered) {
        members.iter_mut().for_each(|MemberItem { entity, mut action, mut ticket, .. }| {
            if let Some(Crowd { stage: Stage::Ready(running), .. }) = &crowds[ticket.crowd as usize]
            {
                collect(entity, ticket.bypass_change_detection(), &mut action, running, registry);
            }
        });
    }
    next_tick.0 = tick.wrapping_add(1);
}

/// Takes the agent's answers from the rounds that have arrived.
#[inline(always)]
fn collect(
    entity: Entity,
    ticket: &mut Ticket,
    action: &mut Mut<Action>,
    running: &Running,
    registry: &mut Registry,
) {
    for arrival in running.arrivals() {
        let slot = arrival.slot % SLOTS;
        if ticket.claims & 1 << slot == 0 {
            continue;
        }
        ticket.claims ^= 1 << slot;
        let row = ticket.rows[slot] as usize;
        if !arrival.is_sound
            && let Err(error) = running.policy.check_answer(&arrival.answers, row)
        {
            registry.fail(entity, ticket, error, action.reborrow());
            continue;
        }
        let memory = running.policy.answer(&arrival.answers, row, arrival.tick, action);
        if !memory.is_empty() {
            registry.remember(entity, memory);
        }
        if !ticket.is_ready {
            registry.set_status(entity, ticket, AgentStatus::Ready);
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
