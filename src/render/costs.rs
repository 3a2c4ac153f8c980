//! What a program's dispatches cost, learnt from the frames in which they run.

use bevy::platform::{collections::HashMap, hash::FixedHasher};
use bevy_infer_engine::gpu::Program;
use std::{hash::BuildHasher, time::Duration};

/// Recent measurements. Each counts by its size, since a small part leaves the GPU half idle.
#[derive(Clone, Copy, Default)]
struct Rate {
    seconds: f64,
    workgroups: f64,
}

impl Rate {
    fn add(&mut self, workgroups: usize, time: Duration) {
        self.seconds = self.seconds / 2.0 + time.as_secs_f64();
        self.workgroups = self.workgroups / 2.0 + workgroups as f64;
    }

    fn seconds_a_workgroup(self) -> Option<f64> {
        (self.workgroups > 0.0).then(|| self.seconds / self.workgroups)
    }
}

struct Dispatch {
    workgroups: u32,
    /// The hash of its source.
    kernel: u64,
    rate: Rate,
}

pub(super) struct Costs {
    dispatches: Vec<Dispatch>,
    /// Stands in for dispatches that have yet to be measured.
    by_kernel: HashMap<u64, Rate>,
}

impl Costs {
    pub fn of(program: &Program) -> Self {
        Self::new((0..program.dispatch_count()).map(|index| {
            (
                FixedHasher.hash_one(program.dispatch_source(index)),
                program.dispatch_workgroups(index),
            )
        }))
    }

    /// For dispatches given by their kernel and their number of workgroups.
    pub fn new(dispatches: impl IntoIterator<Item = (u64, u32)>) -> Self {
        let dispatch =
            |(kernel, workgroups)| Dispatch { workgroups, kernel, rate: Rate::default() };
        Self {
            dispatches: dispatches.into_iter().map(dispatch).collect(),
            by_kernel: HashMap::new(),
        }
    }

    /// Takes over what an earlier program has learnt of its kernels.
    pub fn inherit(&mut self, earlier: &Self) {
        let known = |dispatch: &Dispatch| earlier.by_kernel.get_key_value(&dispatch.kernel);
        self.by_kernel.extend(self.dispatches.iter().filter_map(known));
    }

    /// The number of workgroups of each dispatch.
    pub fn workgroups(&self) -> impl ExactSizeIterator<Item = u32> {
        self.dispatches.iter().map(|dispatch| dispatch.workgroups)
    }

    pub fn add(&mut self, dispatch: usize, workgroups: usize, time: Duration) {
        let Dispatch { kernel, rate, .. } = &mut self.dispatches[dispatch];
        rate.add(workgroups, time);
        self.by_kernel.entry(*kernel).or_default().add(workgroups, time);
    }

    /// The time of a whole dispatch, if it has been measured.
    pub fn measured(&self, dispatch: usize) -> Option<Duration> {
        let Dispatch { workgroups, rate, .. } = self.dispatches[dispatch];
        Some(Duration::from_secs_f64(rate.seconds_a_workgroup()? * f64::from(workgroups)))
    }

    /// What a workgroup of a dispatch is expected to take.
    pub fn seconds_a_workgroup(&self, dispatch: usize) -> Option<f64> {
        let Dispatch { kernel, rate, .. } = self.dispatches[dispatch];
        rate.seconds_a_workgroup().or_else(|| self.by_kernel.get(&kernel)?.seconds_a_workgroup())
    }
}
