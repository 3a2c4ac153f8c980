//! A program with all that it needs to run in a frame.

mod inputs;
mod outputs;

use super::{
    convert::Converter,
    costs::Costs,
    frame::Frame,
    job::{CameraEffect, Job},
    pace::{Pace, Work},
    recipe::{Built, Recipe},
    surface::CameraViews,
    timer::{Lap, Timer},
};
use crate::{
    DispatchTimes, GpuTime, Outputs, Precision,
    error::{Result, refuse},
};
use bevy::{
    render::{diagnostic::RecordDiagnostics, renderer::RenderContext},
    tasks::IoTaskPool,
};
use bevy_infer_engine::gpu::{Gpu, Program, Readback, byte_size};
use inputs::Feed;
use outputs::Delivery;
use std::sync::Arc;

/// Enough timers for every frame of a budget to be measured, though results take a few to arrive.
const BUDGET_TIMERS: usize = 4;
/// A pass for each slice costs CPU time, so a frame with more is timed that way only in some runs.
const FEW_SLICES: usize = 16;
const RUNS_BETWEEN_MEASUREMENTS: u64 = 16;
/// Less memory than this comes from wgpu's own pools, and is quick to free.
const LARGE_BYTES: u64 = 64 << 20;

/// What a pass does in a frame.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Duty {
    Run,
    /// Only draw the last result, since another pass has the budget.
    Show,
}

pub(super) struct Pass {
    pub built: Arc<Built>,
    /// What it last ran.
    pub job: Job,
    pub recipe: Recipe,
    /// The entity's present bindings on this model, if they fit it.
    pub stand_in: Option<Job>,
    feed: Feed,
    delivery: Delivery,
    /// For the outputs that go to the CPU, and for half precision's overflow flag.
    readback: Option<Readback>,
    /// Whether a first run has come back without an overflow.
    has_answered: bool,
    timers: Vec<Timer>,
    time: Option<GpuTime>,
    pace: Pace,
    /// Whether this frame can be recorded, and its work.
    is_prepared: bool,
    work: Option<Work>,
    queue: wgpu::Queue,
}

impl Pass {
    pub fn new(gpu: &Gpu, built: Built, job: Job, recipe: Recipe) -> Self {
        let program = &built.compiled.program;
        let outputs = recipe.outputs.iter().enumerate();
        let read_back: Vec<_> = outputs.filter(|(_, o)| o.is_read_back).map(|(i, _)| i).collect();
        let may_overflow = built.reason.precision() == Precision::Half;
        let timers = if recipe.is_sliced { BUDGET_TIMERS } else { 1 };
        Self {
            job,
            recipe,
            stand_in: None,
            feed: Feed::default(),
            delivery: Delivery::new(gpu, &built),
            readback: (may_overflow || !read_back.is_empty())
                .then(|| program.readback_of(&read_back)),
            has_answered: false,
            timers: (0..timers).filter_map(|_| Timer::new(gpu, program.dispatch_count())).collect(),
            time: None,
            pace: Pace::new(Costs::of(program)),
            is_prepared: false,
            work: None,
            queue: gpu.queue().clone(),
            built: Arc::new(built),
        }
    }

    /// Takes over what the pass before it has learnt.
    pub fn inherit(&mut self, earlier: &Self) {
        self.pace.costs.inherit(&earlier.pace.costs);
        if earlier.has_result() {
            self.feed.inherit(&self.built, &earlier.built, earlier.job.smoothing);
        }
    }

    /// Readies `frame`, which the program must fit. False while a conversion shader compiles, and
    /// until a first run is known to have been good.
    pub fn prepare(&mut self, frame: Frame, converter: &mut Converter, duty: Duty) -> Result<bool> {
        if self.running().is_none() {
            self.delivery.interrupt();
        }
        self.pause();
        self.pace.is_stale |= frame.job.camera.is_some() || !frame.job.is_same_work(&self.job);
        let is_idle = self.readback.as_ref().is_none_or(Readback::is_idle);
        let work = self.pace.plan(frame.job.cadence, is_idle).filter(|_| duty == Duty::Run);
        if self.built.is_random && work.as_ref().is_some_and(|work| work.repeats > 1) {
            return refuse(
                "the model has random operators, whose numbers would be the same in all steps of \
                 a frame: run one step a frame, or pass the noise in as state",
            );
        }
        let (starts, finishes) = work.as_ref().map_or((false, false), |w| (w.starts, w.finishes));
        if starts {
            self.built.compiled.program.set_seed(self.pace.runs);
        }
        let is_new = finishes || duty == Duty::Show;
        let (built, has_result) = (&self.built, self.has_result());
        if !(self.feed.prepare(built, &frame, converter, starts)?
            & self.delivery.prepare(built, &frame, converter, is_new, has_result)?)
        {
            return Ok(false);
        }
        (self.job, self.recipe, self.work, self.is_prepared) =
            (frame.job, frame.recipe, work, true);
        let is_good = self.shows() && (self.has_answered || self.readback.is_none());
        Ok(is_good || self.running().is_none())
    }

    pub fn pause(&mut self) {
        (self.is_prepared, self.work) = (false, None);
    }

    /// Notes that an image or a buffer that it uses has new content.
    pub fn outdate(&mut self) {
        self.pace.is_stale = true;
    }

    /// The job, if it is to be recorded in this frame.
    pub fn running(&self) -> Option<&Job> {
        let shows = self.job.camera.as_ref().is_none_or(CameraEffect::shows);
        (self.is_prepared && shows).then_some(&self.job)
    }

    pub fn has_result(&self) -> bool {
        self.pace.runs > 0
    }

    /// Whether a run ends in this frame.
    pub fn finishes(&self) -> bool {
        self.running().and(self.work.as_ref()).is_some_and(|work| work.finishes)
    }

    /// Whether there is a result to be seen in this frame.
    pub fn shows(&self) -> bool {
        self.finishes() || self.running().is_some() && self.has_result()
    }

    /// Records the prepared frame. An effect needs its `camera`, and an `opacity` if it fades in.
    pub fn record(
        &mut self,
        context: &mut RenderContext,
        camera: Option<&CameraViews>,
        opacity: Option<f32>,
    ) {
        let program = &self.built.compiled.program;
        let device = context.render_device().clone();
        let diagnostics = context.diagnostic_recorder();
        let diagnostics = diagnostics.as_deref();
        let encoder = context.command_encoder();
        let span = diagnostics.time_span(encoder, "neural_network");
        let mut lap = Lap::start(if self.work.is_some() { &mut self.timers } else { &mut [] });

        if let Some(work) = &self.work {
            self.feed.record(program, &device, encoder, camera, work.starts, &mut lap);
            let is_unknown = |&(dispatch, _): &_| self.pace.costs.measured(dispatch).is_none();
            let needs_costs = self.recipe.is_sliced
                && (work.slices.len() <= FEW_SLICES
                    || self.pace.runs.is_multiple_of(RUNS_BETWEEN_MEASUREMENTS)
                    || work.slices.iter().any(is_unknown));
            let slices = work.slices.len();
            let itemises =
                (needs_costs || self.job.wants_times) && slices > 0 && lap.has_room(slices);
            for step in 1..=work.repeats {
                if step == 1 && itemises {
                    for slice in &work.slices {
                        program.record_parts(encoder, [slice.clone()], lap.network(Some(slice)));
                    }
                } else {
                    let is_stamped = step == 1 || step == work.repeats;
                    let stamps = if is_stamped { lap.network(None) } else { None };
                    program.record_parts(encoder, work.slices.iter().cloned(), stamps);
                }
                if work.finishes {
                    self.feed.carry_state(program, encoder);
                }
            }
            if work.finishes {
                self.delivery.take_results(program, encoder);
                self.readback.iter_mut().for_each(|readback| readback.request(encoder));
            }
        }
        self.delivery.draw(&device, encoder, camera, opacity, &mut lap);
        span.end(encoder);
        lap.finish(encoder);
        self.pace.advance(self.job.cadence, self.work.as_ref());
    }

    /// The outputs that have reached the CPU since the last call, or news of an overflow.
    pub fn receive(&mut self) -> bevy_infer_engine::Result<Option<Outputs>> {
        for timer in &mut self.timers {
            self.time = timer.poll(&mut self.pace.costs).or(self.time);
        }
        let tensors = self.readback.as_mut().and_then(Readback::poll).transpose()?;
        self.has_answered |= tensors.is_some();
        let outputs = self.recipe.outputs.iter().filter(|output| output.is_read_back);
        Ok(tensors
            .filter(|tensors| !tensors.is_empty())
            .map(|tensors| Outputs::new(outputs.map(|output| output.name.clone()), tensors)))
    }

    /// Whether its first run is under way.
    pub fn awaits_first_answer(&self) -> bool {
        let is_reading = self.readback.as_ref().is_some_and(|readback| !readback.is_idle());
        self.running().is_some() && !self.has_result() || !self.has_answered && is_reading
    }

    pub fn time(&self) -> Option<GpuTime> {
        self.running().and(self.time)
    }

    /// The dispatches that have been measured.
    pub fn dispatch_times(&self) -> DispatchTimes {
        let program = &self.built.compiled.program;
        let row =
            |index| Some((program.dispatch_label(index).into(), self.pace.costs.measured(index)?));
        DispatchTimes((0..program.dispatch_count()).filter_map(row).collect())
    }

    pub fn bytes(&self) -> u64 {
        let held = self.delivery.held.iter().flatten().map(wgpu::Buffer::size);
        self.built.compiled.program.bytes() + held.sum::<u64>()
    }
}

/// Giving memory back to the driver takes milliseconds, and wgpu does it on the thread that lets go
/// last. So a task does that, once the GPU is done with the program.
impl Drop for Pass {
    fn drop(&mut self) {
        if self.bytes() >= LARGE_BYTES {
            let memory = (self.built.clone(), std::mem::take(&mut self.delivery.held));
            self.queue.on_submitted_work_done(|| {
                IoTaskPool::get().spawn(async { drop(memory) }).detach();
            });
        }
    }
}

fn copy_output(
    encoder: &mut wgpu::CommandEncoder,
    program: &Program,
    index: usize,
    to: &wgpu::Buffer,
) {
    let bytes = byte_size(program.output_type(index));
    encoder.copy_buffer_to_buffer(program.output_buffer(index), 0, to, 0, bytes);
}
