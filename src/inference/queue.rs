//! Takes requests from waiting, through their lanes, to answered.

use super::{
    lane::{Lane, Pending, Replies},
    question::Resolved,
};
use crate::{Outputs, assets::Models, batch::Backend, error::Result};
use bevy::platform::collections::HashSet;
use std::mem::take;

/// Programs kept for a model, one for each set of input shapes. The least recently used goes first.
const LANES_PER_MODEL: usize = 8;

#[derive(Default)]
pub(super) struct Queue {
    pub waiting: Vec<Pending>,
    /// The most recently used last.
    lanes: Vec<Lane>,
    replies: Replies,
}

impl Queue {
    /// Drops all that belongs to a lost device. What was running on it is asked again.
    #[cfg(feature = "render")]
    pub fn forget_device(&mut self) {
        self.waiting.extend(self.lanes.drain(..).flat_map(|mut lane| lane.abandon()));
    }

    /// Runs every request that can run. `resolve` gives none for one that must wait for an asset.
    pub fn submit(
        &mut self,
        backend: &Backend,
        models: &Models,
        resolve: impl Fn(&Pending) -> Result<Option<Resolved>>,
    ) {
        self.lanes.iter_mut().for_each(Lane::begin_frame);
        self.waiting.sort_by_key(|pending| pending.request.id);
        // Requests that share a buffer run in the order in which they were made.
        let (mut awaited, mut in_use) = (HashSet::new(), HashSet::new());
        for pending in take(&mut self.waiting) {
            let admitted = resolve(&pending).and_then(|question| {
                let Some(question) = question else { return Ok(None) };
                let has_room = self.lane(&question, |_| true).has_room()?;
                let is_next = !pending.question.buffers().any(|buffer| awaited.contains(&buffer));
                Ok((has_room && is_next).then_some(question))
            });
            match admitted {
                Ok(Some(question)) => {
                    if pending.question.buffers().any(|buffer| in_use.contains(&buffer)) {
                        self.lanes.iter_mut().filter(|lane| lane.is_on_gpu()).for_each(Lane::send);
                        in_use.clear();
                    }
                    in_use.extend(pending.question.buffers());
                    self.lane(&question, |_| true).gather(pending, question);
                }
                Ok(None) => {
                    awaited.extend(pending.question.buffers());
                    self.waiting.push(pending);
                }
                Err(error) => self.replies.push((pending.request, Err(error))),
            }
        }
        for lane in &mut self.lanes {
            lane.send();
            lane.end_frame(backend);
            if !lane.is_on_gpu() {
                lane.receive(&mut self.replies);
            }
        }
        self.lanes.retain(|lane| {
            let is_current = || models.assets.iter().any(|(_, model)| *model == lane.first.model);
            !lane.has_failed() && (!lane.is_idle() || is_current())
        });
        self.evict();
    }

    /// Runs one request on the CPU, and builds its program first if need be.
    pub fn run(
        &mut self,
        backend: &Backend,
        pending: Pending,
        question: Resolved,
    ) -> Result<Outputs> {
        let lane = self.lane(&question, Lane::is_ready);
        if !lane.is_ready()
            && let Err(error) = lane.build_now(backend)
        {
            self.lanes.pop();
            return Err(error);
        }
        let mut replies = Vec::new();
        lane.gather(pending, question);
        lane.send();
        lane.receive(&mut replies);
        self.evict();
        replies.pop().expect("the CPU answers at once").1
    }

    /// Collects what the GPU has finished.
    pub fn receive(&mut self) {
        self.lanes.retain_mut(|lane| {
            let is_usable = lane.receive(&mut self.replies);
            if !is_usable {
                self.waiting.extend(lane.abandon());
            }
            is_usable
        });
    }

    /// The answers that have not been handed out, in the order of their requests.
    pub fn take_replies(&mut self) -> Replies {
        self.replies.sort_by_key(|(request, _)| request.id);
        take(&mut self.replies)
    }

    /// The lane for `question`, which becomes the last. It is new if none that serves `will_do`.
    fn lane(&mut self, question: &Resolved, will_do: fn(&Lane) -> bool) -> &mut Lane {
        match self.lanes.iter().rposition(|lane| will_do(lane) && lane.serves(question)) {
            Some(index) => self.lanes[index..].rotate_left(1),
            None => self.lanes.push(Lane::new(question.clone())),
        }
        self.lanes.last_mut().expect("one was found or added")
    }

    fn evict(&mut self) {
        for index in (0..self.lanes.len()).rev() {
            let (lane, later) = (&self.lanes[index], &self.lanes[index + 1..]);
            let rivals = later.iter().filter(|other| other.first.model == lane.first.model);
            if lane.is_idle() && rivals.count() >= LANES_PER_MODEL {
                self.lanes.remove(index);
            }
        }
    }
}
