//! Decides how much of a program runs in each frame.

use super::costs::Costs;
use crate::Cadence;
use std::{ops::Range, time::Duration};

/// A dispatch is split into at most this many parts, of at least this many workgroups.
const MOST_PARTS: u32 = 64;
const LEAST_WORKGROUPS: u32 = 32;
/// The share of a budget that the smallest part of a dispatch of unknown cost is taken to need.
const UNKNOWN_SHARE: f64 = 0.3;

/// A dispatch, and some of its workgroups.
pub(super) type Slice = (usize, Range<u32>);

/// One frame's share of the work.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Work {
    pub slices: Vec<Slice>,
    pub repeats: u32,
    /// Whether a run begins, and so reads its inputs.
    pub starts: bool,
    /// Whether a run ends, and so has new outputs.
    pub finishes: bool,
}

pub(super) struct Pace {
    pub costs: Costs,
    /// The dispatch and the workgroup at which the run goes on.
    next: (usize, u32),
    /// The cadence of the last run that ended, and the frames without work since.
    finished: Option<Cadence>,
    idle_frames: u32,
    /// Whether an input has changed since the last run began.
    pub is_stale: bool,
    pub runs: u64,
}

impl Pace {
    pub fn new(costs: Costs) -> Self {
        Self { costs, next: (0, 0), finished: None, idle_frames: 0, is_stale: true, runs: 0 }
    }

    /// The next frame's work. A run that will not be repeated waits until its outputs
    /// `can_be_read_back`.
    pub fn plan(&self, cadence: Cadence, can_be_read_back: bool) -> Option<Work> {
        let whole = |repeats| {
            let slices = self.costs.workgroups().map(|count| 0..count).enumerate().collect();
            Work { slices, repeats, starts: true, finishes: true }
        };
        let is_due = match cadence {
            Cadence::Steps(steps) => return Some(whole(steps.max(1))),
            Cadence::Budget(budget) => return Some(self.within(budget)),
            _ if self.finished.is_none() => true,
            Cadence::EveryNth(frames) => self.idle_frames + 1 >= frames,
            Cadence::OnDemand(_) => self.finished != Some(cadence) && can_be_read_back,
            Cadence::OnChange => self.is_stale && can_be_read_back,
        };
        is_due.then(|| whole(1))
    }

    /// As much of the run as `budget` affords, and never nothing.
    fn within(&self, budget: Duration) -> Work {
        // A first run also pays for wgpu's clearing of new buffers.
        let budget = budget.as_secs_f64() * if self.runs == 0 { 0.5 } else { 1.0 };
        let mut work =
            Work { slices: Vec::new(), repeats: 1, starts: self.next == (0, 0), finishes: false };
        let ((first, mut start), mut left) = (self.next, budget);
        for (dispatch, all) in self.costs.workgroups().enumerate().skip(first) {
            let rest = all - start;
            let least = all.div_ceil(MOST_PARTS).max(LEAST_WORKGROUPS).min(rest);
            let (count, seconds) = match self.costs.seconds_a_workgroup(dispatch) {
                Some(each) => {
                    let count = ((left / each) as u32).clamp(least, rest);
                    (count, f64::from(count) * each)
                }
                None => (least, budget * UNKNOWN_SHARE),
            };
            if !work.slices.is_empty() && (seconds > left || left <= 0.0) {
                return work;
            }
            work.slices.push((dispatch, start..start + count));
            if count < rest {
                return work;
            }
            (start, left) = (0, left - seconds);
        }
        Work { finishes: true, ..work }
    }

    /// Notes that a frame has been recorded.
    pub fn advance(&mut self, cadence: Cadence, work: Option<&Work>) {
        let Some(work) = work else {
            self.idle_frames = (self.idle_frames + 1).min(u32::MAX - 1);
            return;
        };
        self.is_stale &= !work.starts;
        if work.finishes {
            (self.next, self.idle_frames, self.finished) = ((0, 0), 0, Some(cadence));
            self.runs += 1;
        } else if let Some(&(dispatch, Range { end, .. })) = work.slices.last() {
            let is_whole = self.costs.workgroups().nth(dispatch) == Some(end);
            self.next = if is_whole { (dispatch + 1, 0) } else { (dispatch, end) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::VecDeque;

    /// A device that takes 20 µs for the least dispatch, and reports three frames late.
    #[test]
    fn no_frame_passes_the_budget_and_little_of_it_goes_unused() {
        // Each dispatch's kernel, workgroups, and microseconds a workgroup.
        let layers =
            [(0, 60_000, 0.15), (1, 4, 2.0), (2, 8_000, 0.4), (1, 4, 2.0), (2, 8_000, 0.4)];
        let mut pace = Pace::new(Costs::new(layers.map(|(kernel, count, _)| (kernel, count))));
        let cadence = Cadence::Budget(Duration::from_millis(2));
        let time = |(dispatch, part): &Slice| {
            Duration::from_secs_f64((layers[*dispatch].2 * part.len() as f64).max(20.0) / 1e6)
        };
        let (mut on_their_way, mut frames) = (VecDeque::new(), [0; 4]);
        let mut done = [0; 5];
        while pace.runs < 4 {
            let work = pace.plan(cadence, true).unwrap();
            assert!(work.slices.iter().map(time).sum::<Duration>() < Duration::from_micros(2100));
            assert_eq!(work.starts, done == [0; 5]);
            for (dispatch, part) in &work.slices {
                assert_eq!(std::mem::replace(&mut done[*dispatch], part.end), part.start);
            }
            assert_eq!(work.finishes, done == layers.map(|(_, count, _)| count));
            done = if work.finishes { [0; 5] } else { done };
            frames[pace.runs as usize] += 1;
            pace.advance(cadence, Some(&work));
            on_their_way.push_back(work.slices);
            for slice in on_their_way.drain(..on_their_way.len().saturating_sub(3)).flatten() {
                pace.costs.add(slice.0, slice.1.len(), time(&slice));
            }
        }
        // A run takes 15.4 ms.
        assert!(frames[0] <= 30 && frames[3] == 8, "{frames:?}");
    }
}
