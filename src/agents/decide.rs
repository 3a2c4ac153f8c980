//! The system that takes agents' questions to their crowds, and the answers back.
//!
//! Each agent fetches its own answer, by the row that it noted when it asked. A tick on the GPU is
//! thus one pass over the agents in memory order, and no answer can reach another entity.

use super::{
    Action, Agent, AgentState, AgentStatus, AgentTick, Observation,
    crowd::{Crowd, Stage},
    registry::{Files, Log, Registry, Ticket},
    troop::{LARGEST_TROOP, Troop},
};
#[cfg(feature = "render")]
use crate::assets::LinkedAssets;
use crate::{Inference, assets::Models};
use bevy::{
    ecs::{
        change_detection::{ContiguousMut, Tick},
        system::SystemChangeTick,
    },
    prelude::*,
};
use std::slice;

type Members<'w, 's> = Query<
    'w,
    's,
    (Entity, &'static Observation, &'static mut Action, &'static mut Ticket),
    IsAgent,
>;
type IsAgent = (With<Agent>, With<AgentState>, With<AgentStatus>);
type Edits<'w, 's> = Query<
    'w,
    's,
    (Entity, &'static Agent, Ref<'static, AgentState>),
    Or<(Changed<Agent>, Changed<AgentState>)>,
>;
type Stamps<'w, 's> = Query<'w, 's, (Ref<'static, Agent>, Ref<'static, AgentState>)>;

#[derive(Default)]
pub(super) struct Desk {
    /// A crowd keeps its place, which tickets name, for as long as it has agents.
    crowds: Vec<Option<Crowd>>,
    /// Counts ticks, and is never set back.
    pass: u32,
    log: Log,
}

pub(super) fn decide(
    mut members: Members,
    mut rest: ParamSet<(Edits, Files, Stamps)>,
    mut desk: Local<Desk>,
    mut next_tick: ResMut<AgentTick>,
    (models, inference, system): (Models, Res<Inference>, SystemChangeTick),
    #[cfg(feature = "render")] assets: LinkedAssets,
) {
    let (Desk { crowds, pass, log }, tick) = (&mut *desk, next_tick.0);
    let (last_pass, this_pass) = ((*pass).max(1), pass.wrapping_add(1).max(2));
    *pass = this_pass;
    for place in crowds.iter_mut() {
        place.take_if(|crowd| !crowd.begin_tick(&models, &inference.backend));
    }
    if may_have_edits(&rest.p2(), &system) {
        rest.p0().iter().for_each(|(entity, agent, state)| {
            if let Ok((.., mut ticket)) = members.get_mut(entity) {
                ticket.note_edit(agent, &state, crowds);
            }
        });
    }

    let registry = &mut Registry::new(rest.p1(), log);
    each_stretch(&mut members, &system, |stretch| {
        for (&entity, ticket) in stretch.entities.iter().zip(&mut *stretch.tickets) {
            if ticket.pass != last_pass {
                registry.enrol(entity, ticket, crowds);
            }
            ticket.pass = this_pass;
        }
        each_troop(stretch, crowds, |troop, crowd| {
            troop.serve(
                crowd,
                tick,
                registry,
                #[cfg(feature = "render")]
                &assets,
            );
        });
    });

    let answered = crowds.iter_mut().flatten().map(|crowd| crowd.end_tick(tick));
    if answered.fold(false, |any, is_answered| any | is_answered) {
        each_stretch(&mut members, &system, |stretch| {
            each_troop(stretch, crowds, |mut troop, crowd| {
                if let Stage::Ready(running) = &crowd.stage {
                    troop.collect(running, registry);
                }
            });
        });
    }
    next_tick.0 = tick.wrapping_add(1);
}

/// Looks at whole columns of change ticks, which is several times faster than a `Changed` filter.
fn may_have_edits(stamps: &Stamps, system: &SystemChangeTick) -> bool {
    let is_new = |tick: &Tick| tick.is_newer_than(system.last_run(), system.this_run());
    let has_new = |ticks: &[Tick]| ticks.iter().fold(false, |any, tick| any | is_new(tick));
    let Ok(mut tables) = stamps.contiguous_iter() else { return true };
    tables.any(|(agents, states)| {
        has_new(agents.changed_ticks_slice()) || has_new(states.changed_ticks_slice())
    })
}

/// Visits all agents in memory order, several at a time, whatever their crowds.
fn each_stretch(members: &mut Members, system: &SystemChangeTick, mut visit: impl FnMut(Troop)) {
    let now = system.this_run();
    if let Ok(tables) = members.contiguous_iter_mut() {
        for (entities, observations, actions, mut tickets) in tables {
            let (actions, mut ticks) = ContiguousMut::bypass_change_detection_split(actions);
            let (changes, tickets) = (ticks.changed_mut(), tickets.bypass_change_detection());
            let mut table = Troop { entities, observations, actions, changes, now, tickets };
            for start in (0..entities.len()).step_by(LARGEST_TROOP) {
                visit(table.part(start..entities.len().min(start + LARGEST_TROOP)));
            }
        }
        return;
    }
    // A table also holds disabled entities if the game disables them by a sparse component.
    for (entity, observation, mut action, mut ticket) in members {
        let mut change = action.last_changed();
        visit(Troop {
            entities: &[entity],
            observations: slice::from_ref(observation),
            actions: slice::from_mut(action.bypass_change_detection()),
            changes: slice::from_mut(&mut change),
            now,
            tickets: slice::from_mut(&mut ticket),
        });
        action.set_last_changed(change);
    }
}

/// Visits each run of agents in `stretch` that are of one crowd.
fn each_troop(
    mut stretch: Troop,
    crowds: &mut [Option<Crowd>],
    mut visit: impl FnMut(Troop, &mut Crowd),
) {
    let mut start = 0;
    while let Some(&Ticket { crowd: place, .. }) = stretch.tickets.get(start) {
        let len = stretch.tickets[start..].iter().take_while(|own| own.crowd == place).count();
        if let Some(crowd) = &mut crowds[place as usize] {
            visit(stretch.part(start..start + len), crowd);
        }
        start += len;
    }
}
