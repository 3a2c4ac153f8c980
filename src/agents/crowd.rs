//! The agents that share a policy: the life of its program, and the rounds that are on their way.

use super::{Agent, Choice, policy::Policy, rows};
use crate::{
    Device, InferError, NeuralModel,
    assets::Models,
    batch::{Answers, Backend, Questions, Runner},
    error::Result,
};
use bevy::{
    prelude::*,
    tasks::{Task, futures::check_ready},
};

/// With this many rounds unanswered, agents skip decisions, so that a slow GPU does not fall ever
/// further behind.
pub(super) const SLOTS: usize = 4;

/// What agents must have in common to run together.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Key {
    model: AssetId<NeuralModel>,
    sampled: bool,
    device: Device,
}

impl Key {
    pub fn of(agent: &Agent) -> Self {
        let sampled = agent.choice != Choice::Best;
        Self { model: agent.policy.id(), sampled, device: agent.device }
    }
}

// With a tag of its own, which is quicker to read for each agent than a niche.
#[repr(u8)]
pub(super) enum Stage {
    Waiting,
    Building(Task<Result<Box<Running>>>),
    Ready(Box<Running>),
    Failed(InferError),
}

pub(super) struct Crowd {
    pub key: Key,
    pub stage: Stage,
    /// Held only while there are agents, so that an unused model can unload.
    pub handle: Option<Handle<NeuralModel>>,
    /// The agents seen in this tick, and those of them that wanted to decide.
    pub agents: usize,
    pub due: usize,
    /// Whether the program, with any answers on their way, was dropped since the last tick.
    pub has_restarted: bool,
    /// What the stage is for: the version of the asset, and the backend's epoch.
    built_for: Option<(NeuralModel, u32)>,
}

/// A round is the questions of one tick. Round `r` has the slot `r % SLOTS`.
pub(super) struct Running {
    pub policy: Policy,
    pub runner: Box<dyn Runner>,
    pub questions: Questions,
    /// The most questions that this tick's round can take.
    pub room: usize,
    /// The number of this tick's round.
    pub round: usize,
    /// The rounds before this one have been answered.
    answered: usize,
    /// By slot, the tick that asked.
    ticks: [u64; SLOTS],
    /// The first `arrived` of them are there for their agents to take.
    arrivals: [Arrival; SLOTS],
    arrived: usize,
}

#[derive(Default)]
pub(super) struct Arrival {
    pub slot: usize,
    pub tick: u64,
    pub answers: Answers,
    /// Whether every row is known to be good.
    pub is_sound: bool,
}

impl Crowd {
    pub fn new(key: Key) -> Self {
        let stage = Stage::Waiting;
        Self { key, stage, handle: None, agents: 0, due: 0, has_restarted: false, built_for: None }
    }

    /// Brings the program in line with the asset and the device, and collects answers. Gives false
    /// if the crowd has neither agents nor a model any more.
    pub fn begin_tick(&mut self, models: &Models, backend: &Backend) -> bool {
        self.has_restarted = false;
        if self.agents == 0 {
            self.handle = None;
        }
        let model = match (&self.handle, models.assets.get(self.key.model)) {
            (None, None) => return false,
            (None, model) => Ok(model),
            (Some(handle), _) => models.get(handle),
        };
        match model {
            Ok(Some(model)) => self.advance(model, backend),
            Ok(None) => self.restart(Stage::Waiting, None),
            Err(error) => self.restart(Stage::Failed(error), None),
        }
        if let Stage::Ready(running) = &mut self.stage {
            running.runner.expect(self.due);
            running.receive();
        }
        (self.agents, self.due) = (0, 0);
        true
    }

    fn advance(&mut self, model: &NeuralModel, backend: &Backend) {
        let is_on_cpu = matches!(&self.stage, Stage::Ready(running) if !running.runner.is_on_gpu());
        let is_current =
            |(own, epoch): &(_, _)| own == model && (is_on_cpu || *epoch == backend.epoch);
        if !self.built_for.as_ref().is_some_and(is_current) {
            self.restart(Stage::Waiting, Some((model.clone(), backend.epoch)));
        }
        match &mut self.stage {
            Stage::Waiting if backend.knows(self.key.device) => {
                let (model, key, due) = (model.clone(), self.key, self.due);
                let build =
                    backend.spawn(move |on| Running::new(&model, on, key, due).map(Box::new));
                self.stage = Stage::Building(build);
            }
            Stage::Building(task) => {
                if let Some(built) = check_ready(task) {
                    self.stage = built.map_or_else(Stage::Failed, Stage::Ready);
                }
            }
            _ => {}
        }
    }

    fn restart(&mut self, stage: Stage, built_for: Option<(NeuralModel, u32)>) {
        (self.stage, self.built_for, self.has_restarted) = (stage, built_for, true);
    }

    /// Runs this tick's round. Gives whether its answers are there already.
    pub fn end_tick(&mut self, tick: u64) -> bool {
        let Stage::Ready(running) = &mut self.stage else { return false };
        running.arrived = 0;
        if running.questions.len > 0 {
            running.runner.submit(&running.questions);
            running.questions.clear();
            running.ticks[running.round % SLOTS] = tick;
            running.round += 1;
        }
        if !running.runner.is_on_gpu() {
            running.receive();
        }
        running.arrived > 0
    }
}

impl Running {
    /// Blocks while a program for that many `agents` is built.
    fn new(model: &NeuralModel, backend: &Backend, key: Key, agents: usize) -> Result<Self> {
        let policy = Policy::new(model, key.sampled)?;
        Ok(Self {
            runner: backend.runner(model.onnx(), &policy.work, key.device, agents)?,
            policy,
            questions: Questions::new(1),
            room: 0,
            round: 0,
            answered: 0,
            arrived: 0,
            ticks: default(),
            arrivals: default(),
        })
    }

    /// Oldest first.
    #[inline]
    pub fn arrivals(&self) -> &[Arrival] {
        &self.arrivals[..self.arrived]
    }

    fn receive(&mut self) {
        self.arrived = 0;
        for Arrival { slot, tick, answers, is_sound } in &mut self.arrivals {
            if !self.runner.receive(answers) {
                break;
            }
            *slot = self.answered % SLOTS;
            (*tick, *is_sound) = (self.ticks[*slot], rows::are_sound(answers));
            self.answered += 1;
            self.arrived += 1;
        }
        self.room = if self.round - self.answered < SLOTS { self.runner.room() } else { 0 };
    }
}
