//! Decides how much of a program runs in each frame.

use crate::Cadence;
use std::{ops::Range, time::Duration};

/// One frame's share of the work.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Work {
    pub dispatches: Range<usize>,
    pub repeats: u32,
    /// Whether a run begins, and so reads its inputs.
    pub starts: bool,
    /// Whether a run ends, and so has new outputs.
    pub finishes: bool,
}

pub(super) struct Pace {
    /// Of each dispatch. Zero unless they were measured.
    costs: Vec<Duration>,
    next_dispatch: usize,
    /// The cadence of the last run that ended, and the frames without work since.
    finished: Option<Cadence>,
    idle_frames: u32,
    pub runs: u64,
}

impl Pace {
    pub fn new(costs: Vec<Duration>) -> Self {
        Self { costs, next_dispatch: 0, finished: None, idle_frames: 0, runs: 0 }
    }

    /// The next frame's work. A run on demand waits until its outputs `can_be_read_back`.
    pub fn plan(&self, cadence: Cadence, can_be_read_back: bool) -> Option<Work> {
        let count = self.costs.len();
        let whole = |repeats| Work { dispatches: 0..count, repeats, starts: true, finishes: true };
        match cadence {
            Cadence::Steps(steps) => Some(whole(steps.max(1))),
            _ if self.finished.is_none() => Some(whole(1)),
            Cadence::EveryNth(frames) => (self.idle_frames + 1 >= frames).then(|| whole(1)),
            Cadence::OnDemand(_) => {
                (self.finished != Some(cadence) && can_be_read_back).then(|| whole(1))
            }
            Cadence::Budget(budget) => {
                let (start, mut spent) = (self.next_dispatch, Duration::ZERO);
                let affordable = self.costs[start..].iter().take_while(|&&cost| {
                    spent += cost;
                    spent <= budget
                });
                let end = count.min(start + affordable.count().max(1));
                let (starts, finishes) = (start == 0, end == count);
                Some(Work { dispatches: start..end, repeats: 1, starts, finishes })
            }
        }
    }

    /// Notes that a frame has been recorded.
    pub fn advance(&mut self, cadence: Cadence, work: Option<&Work>) {
        match work {
            None => self.idle_frames = (self.idle_frames + 1).min(u32::MAX - 1),
            Some(work) if work.finishes => {
                (self.next_dispatch, self.idle_frames, self.finished) = (0, 0, Some(cadence));
                self.runs += 1;
            }
            Some(work) => self.next_dispatch = work.dispatches.end,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_takes_what_fits_and_at_least_one_dispatch() {
        let mut pace = Pace::new([1, 2, 5, 1, 1, 1, 1].map(Duration::from_millis).into());
        let cadence = Cadence::Budget(Duration::from_millis(3));
        for expected in [0..7, 0..2, 2..3, 3..6, 6..7, 0..2] {
            let work = pace.plan(cadence, true).unwrap();
            assert_eq!((work.starts, work.finishes), (expected.start == 0, expected.end == 7));
            assert_eq!(work.dispatches, expected);
            pace.advance(cadence, Some(&work));
        }
    }
}
