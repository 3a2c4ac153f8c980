//! Runs items on the CPU, as they are submitted.

use super::{Answers, Questions, Runner, Work};
use crate::error::Result;
use bevy::tasks::ComputeTaskPool;
use bevy_infer_engine::cpu::Program;
use std::{ops::Range, sync::Arc};

/// The numbers of items that programs take, largest first. Any batch is a sum of them, so a change
/// in its size compiles nothing.
const CAPACITIES: [usize; 5] = [256, 64, 16, 4, 1];
/// A program for several items has no tensor with more elements, so that its work stays in cache.
const MOST_ELEMENTS: usize = 1 << 17;
/// Fewer operations are not worth waking another thread.
const LEAST_WORK_PER_THREAD: usize = 1 << 22;

pub(super) struct CpuRunner {
    work: Arc<Work>,
    operations: usize,
    /// As many as have been needed so far.
    threads: Vec<Programs>,
    answers: Answers,
    has_answers: bool,
}

/// Each with its capacity.
#[derive(Clone)]
struct Programs(Vec<(usize, Program)>);

impl CpuRunner {
    pub fn new(work: Arc<Work>) -> Result<Self> {
        let most = (MOST_ELEMENTS / work.item_len()).max(1);
        let fitting = CAPACITIES.into_iter().filter(|&capacity| capacity <= most);
        let (capacities, graphs): (Vec<_>, Vec<_>) =
            fitting.filter_map(|capacity| Some((capacity, work.graph_for(capacity).ok()?))).unzip();
        let programs = Programs(capacities.into_iter().zip(Program::for_each(&graphs)?).collect());
        Ok(Self {
            operations: work.graph.work() as usize,
            work,
            threads: vec![programs],
            answers: Answers::default(),
            has_answers: false,
        })
    }

    fn run(&mut self, questions: &Questions) -> Result<()> {
        let (pool, work, len) = (ComputeTaskPool::get(), &*self.work, questions.len);
        let worthwhile = self.operations.saturating_mul(len) / LEAST_WORK_PER_THREAD;
        // The calling thread takes a share too.
        let threads = worthwhile.clamp(1, pool.thread_num() + 1);
        let share = len.div_ceil(threads);
        if share >= len {
            return self.threads[0].run(work, questions, 0..len, &mut self.answers.outputs);
        }
        while self.threads.len() < threads {
            self.threads.push(self.threads[0].clone());
        }
        let mut rests: Vec<_> = self.answers.outputs.iter_mut().map(Vec::as_mut_slice).collect();
        let outcomes = pool.scope(|scope| {
            for (programs, first) in self.threads.iter_mut().zip((0..len).step_by(share)) {
                let items = first..len.min(first + share);
                let own = rests.iter_mut().zip(&work.read).filter_map(|(rest, &output)| {
                    rest.split_off_mut(..items.len() * work.output_bytes(output))
                });
                let mut own: Vec<_> = own.collect();
                scope.spawn(async move { programs.run(work, questions, items, &mut own) });
            }
        });
        outcomes.into_iter().collect()
    }
}

impl Programs {
    /// `outputs` begin with the first of `items`.
    fn run(
        &mut self,
        work: &Work,
        questions: &Questions,
        items: Range<usize>,
        outputs: &mut [impl AsMut<[u8]>],
    ) -> Result<()> {
        let mut next = items.start;
        for &mut (capacity, ref mut program) in &mut self.0 {
            while next + capacity <= items.end {
                let (run, inputs) = (next..next + capacity, questions.inputs.len());
                for index in 0..inputs {
                    program.input_mut(index).copy_from_slice(questions.input(index, &run));
                }
                match questions.seeds(&run) {
                    [] => {}
                    &[seed] => program.set_seed(seed),
                    seeds => program.input_mut(inputs).copy_from_slice(bytemuck::cast_slice(seeds)),
                }
                program.execute()?;
                for (all, &index) in outputs.iter_mut().zip(&work.read) {
                    let (bytes, done) = (program.output(index), next - items.start);
                    let start = bytes.len() / capacity * done;
                    all.as_mut()[start..][..bytes.len()].copy_from_slice(bytes);
                }
                next = run.end;
            }
        }
        Ok(())
    }
}

impl Runner for CpuRunner {
    fn is_on_gpu(&self) -> bool {
        false
    }

    fn submit(&mut self, questions: &Questions) {
        self.answers.prepare(&self.work, questions.len);
        if let Err(error) = self.run(questions) {
            self.answers.failures.push((0..questions.len, error));
        }
        self.has_answers = true;
    }

    fn receive(&mut self, answers: &mut Answers) -> bool {
        if self.has_answers {
            std::mem::swap(answers, &mut self.answers);
        }
        std::mem::take(&mut self.has_answers)
    }
}
