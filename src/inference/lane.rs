//! The requests that one program serves.

use super::{Question, Request, question::Resolved};
use crate::{
    InferError, Outputs, Precision, Tensor,
    batch::{Answers, Backend, Questions, Runner, Work},
    error::Result,
};
use bevy::tasks::{Task, futures::check_ready};
use bevy_infer_engine::Error;
use std::{collections::VecDeque, mem::take, sync::Arc};

/// A request that has no answer yet.
pub(super) struct Pending {
    pub request: Request,
    pub question: Question,
}

pub(super) type Replies = Vec<(Request, Result<Outputs>)>;

type Built = (Arc<Work>, Box<dyn Runner>);

enum Stage {
    Planned,
    Building(Task<Result<Built>>),
    Ready(Built),
    Failed(InferError),
}

pub(super) struct Lane {
    /// The question that it is built for.
    pub first: Resolved,
    stage: Stage,
    /// How many requests have wanted it in this frame.
    wanted: usize,
    questions: Questions,
    gathered: Vec<Pending>,
    running: VecDeque<Vec<Pending>>,
}

impl Lane {
    pub fn new(first: Resolved) -> Self {
        Self {
            questions: Questions::new(first.arguments.len()),
            first,
            stage: Stage::Planned,
            wanted: 0,
            gathered: Vec::new(),
            running: VecDeque::new(),
        }
    }

    /// Until it is built, nobody knows whether values matter, so all of the same types wait for it.
    pub fn serves(&self, question: &Resolved) -> bool {
        self.first.is_like(question, |input| match &self.stage {
            Stage::Planned | Stage::Building(_) => false,
            Stage::Ready((work, _)) => work.graph.depends_on_data_of(input),
            Stage::Failed(_) => true,
        })
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.stage, Stage::Ready(_))
    }

    pub fn is_on_gpu(&self) -> bool {
        matches!(&self.stage, Stage::Ready((_, runner)) if runner.is_on_gpu())
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.stage, Stage::Failed(_))
    }

    pub fn is_idle(&self) -> bool {
        self.is_ready() && self.running.is_empty()
    }

    pub fn build_now(&mut self, backend: &Backend) -> Result<()> {
        self.stage = Stage::Ready(build(&self.first, backend, 1)?);
        Ok(())
    }

    pub fn begin_frame(&mut self) {
        if let Stage::Building(task) = &mut self.stage
            && let Some(built) = check_ready(task)
        {
            self.stage = built.map_or_else(Stage::Failed, Stage::Ready);
        }
    }

    pub fn end_frame(&mut self, backend: &Backend) {
        let wanted = take(&mut self.wanted);
        match &mut self.stage {
            Stage::Planned if backend.knows(self.first.device) => {
                let first = self.first.clone();
                self.stage = Stage::Building(backend.spawn(move |on| build(&first, on, wanted)));
            }
            Stage::Ready((_, runner)) => runner.expect(wanted),
            _ => {}
        }
    }

    /// Whether it can take one more request now.
    pub fn has_room(&mut self) -> Result<bool> {
        self.wanted += 1;
        match &self.stage {
            Stage::Planned | Stage::Building(_) => Ok(false),
            Stage::Ready((_, runner)) => Ok(self.questions.len < runner.room()),
            Stage::Failed(error) => Err(error.clone()),
        }
    }

    pub fn gather(&mut self, pending: Pending, question: Resolved) {
        let is_random = matches!(&self.stage, Stage::Ready((work, _)) if work.is_random);
        question.add_to(&mut self.questions, is_random.then_some(pending.request.id.0));
        self.gathered.push(pending);
    }

    /// Runs what has been gathered, as one batch.
    pub fn send(&mut self) {
        if let Stage::Ready((_, runner)) = &mut self.stage
            && !self.gathered.is_empty()
        {
            runner.submit(&self.questions);
            self.questions.clear();
            self.running.push_back(take(&mut self.gathered));
        }
    }

    /// Adds the answers that are ready to `replies`. Gives false if the program is spent: its flag
    /// for an overflow stays set, so the requests still in it need a fresh one.
    pub fn receive(&mut self, replies: &mut Replies) -> bool {
        let Stage::Ready((work, runner)) = &mut self.stage else { return true };
        let mut answers = Answers::default();
        while runner.receive(&mut answers) {
            let mut batch = self.running.pop_front().unwrap_or_default().into_iter().enumerate();
            while let Some((item, Pending { request, .. })) = batch.next() {
                let failure = answers.failure(item);
                let reply = failure.cloned().map_or_else(|| outputs(work, &answers, item), Err);
                replies.push((request, reply));
                if failure == Some(&Error::Overflow.into()) {
                    self.running.push_front(batch.map(|(_, pending)| pending).collect());
                    return false;
                }
            }
        }
        true
    }

    /// Takes out the requests that are on their way.
    pub fn abandon(&mut self) -> impl Iterator<Item = Pending> + use<> {
        take(&mut self.running).into_iter().flatten()
    }
}

fn build(question: &Resolved, backend: &Backend, items: usize) -> Result<Built> {
    let Resolved { model, device, arguments, read, .. } = question;
    let precision = model.settings().precision.unwrap_or(Precision::Full);
    let work = Work::new(model.onnx().lower(arguments, None)?, read.clone(), precision);
    Ok((work.clone(), backend.runner(model.onnx(), &work, *device, items)?))
}

fn outputs(work: &Work, answers: &Answers, item: usize) -> Result<Outputs> {
    let ports = work.read.iter().map(|&output| &work.graph.outputs()[output]);
    let tensors = work.read.iter().zip(ports.clone()).zip(&answers.outputs);
    let tensors = tensors.map(|((&output, port), bytes)| {
        let each = work.output_bytes(output);
        Ok(Tensor::from_bytes(work.graph.ty(port.value), &bytes[item * each..][..each])?)
    });
    Ok(Outputs::new(ports.map(|port| port.name.clone()), tensors.collect::<Result<_>>()?))
}
