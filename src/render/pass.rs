//! A program with all that it needs to run in a frame.

use super::{
    conversion::{Conversion, Parameters},
    frame::{Frame, Sink, Source, check_buffer},
    job::{CameraEffect, Job},
    pace::{Pace, Work},
    pipelines::{Converter, Pipeline},
    recipe::{Built, InputShape, OutputKind, Recipe},
    surface::{Surface, TexelKind},
    timer::Timer,
};
use crate::{GpuTime, InferError, Outputs, Precision, Tensor, error::Result, picture::Picture};
use bevy::render::{
    diagnostic::RecordDiagnostics,
    render_resource::{Buffer, ComputePipeline, RenderPipeline, TextureView},
    renderer::RenderContext,
    view::ViewTarget,
};
use bevy_infer_engine::gpu::{Gpu, Program, Readback, byte_size};
use wgpu::BufferUsages;

pub(super) struct Pass {
    pub built: Built,
    /// What it last ran.
    pub job: Job,
    pub recipe: Recipe,
    /// By input and by output, for those that are pictures.
    to_tensor: Vec<Option<Conversion>>,
    to_texture: Vec<Option<Conversion>>,
    /// By output, a copy of a picture to show while the next one is half made.
    held: Vec<Option<wgpu::Buffer>>,
    /// By input, the tensor last written to its buffer, with a state's count of resets.
    uploaded: Vec<Option<(Tensor, u32)>>,
    /// For the outputs that go to the CPU, and for half precision's overflow flag.
    readback: Option<Readback>,
    /// Whether a first run has come back without an overflow.
    has_answered: bool,
    timer: Option<Timer>,
    pace: Pace,
    /// This frame's work, if it can run.
    steps: Option<Steps>,
}

/// What surrounds the program in one frame, each with the number of its input or output. A
/// texture view of `None` stands for the camera's.
#[derive(Default)]
struct Steps {
    work: Option<Work>,
    copies_in: Vec<(usize, Buffer)>,
    reads: Vec<(usize, Pipeline<ComputePipeline>, Option<TextureView>)>,
    /// From an output to an input.
    states: Vec<(usize, usize)>,
    draws: Vec<Draw>,
    copies_out: Vec<(usize, Buffer)>,
}

struct Draw {
    output: usize,
    pipeline: Pipeline<RenderPipeline>,
    /// What the result is blended with, and takes its alpha from.
    under: Option<TextureView>,
    target: Option<TextureView>,
    table: TextureView,
    in_place: bool,
}

impl Pass {
    pub fn new(gpu: &Gpu, built: Built, job: Job, recipe: Recipe) -> Self {
        let program = &built.compiled.program;
        let to_tensor = built.recipe.inputs.iter().enumerate().map(|(index, input)| match input {
            InputShape::Picture(picture) => {
                Some(Conversion::new(gpu, picture, program.input_buffer(index)))
            }
            _ => None,
        });
        let hold = |(index, picture): (usize, &Option<Picture>)| {
            (picture.is_some() && recipe.is_sliced).then(|| {
                gpu.device().create_buffer(&wgpu::BufferDescriptor {
                    label: Some("last_whole_picture"),
                    size: program.output_buffer(index).size(),
                    usage: BufferUsages::STORAGE | BufferUsages::COPY_DST,
                    mapped_at_creation: false,
                })
            })
        };
        let held: Vec<_> = built.output_pictures.iter().enumerate().map(hold).collect();
        let to_texture = built.output_pictures.iter().enumerate().map(|(index, picture)| {
            let shown = held[index].as_ref().unwrap_or(program.output_buffer(index));
            Some(Conversion::new(gpu, picture.as_ref()?, shown))
        });
        let read_back: Vec<_> = tensor_outputs(&built.recipe).map(|(index, _)| index).collect();
        let may_overflow = built.reason.precision() == Precision::Half;
        Self {
            job,
            recipe,
            to_tensor: to_tensor.collect(),
            to_texture: to_texture.collect(),
            uploaded: vec![None; built.recipe.inputs.len()],
            readback: (may_overflow || !read_back.is_empty())
                .then(|| program.readback_of(&read_back)),
            has_answered: false,
            timer: Timer::new(gpu),
            pace: Pace::new(built.costs.clone()),
            held,
            steps: None,
            built,
        }
    }

    /// Readies `frame`, which the program must fit. False while a conversion shader compiles, and
    /// until a first run is known to have been good.
    pub fn prepare(&mut self, frame: Frame, converter: &mut Converter) -> Result<bool> {
        self.pause();
        let is_idle = self.readback.as_ref().is_none_or(Readback::is_idle);
        let work = self.pace.plan(frame.job.cadence, is_idle);
        if self.built.is_random && work.as_ref().is_some_and(|work| work.repeats > 1) {
            let why = "the model has random operators, whose numbers would be the same in all \
                       steps of a frame: run one step a frame, or pass the noise in as state";
            return Err(InferError::Binding(why.into()));
        }
        let mut steps = Steps { work, ..Default::default() };
        if !self.prepare_inputs(&frame, converter, &mut steps)?
            || !self.prepare_outputs(&frame, converter, &mut steps)?
        {
            return Ok(false);
        }
        (self.job, self.recipe, self.steps) = (frame.job, frame.recipe, Some(steps));
        Ok(self.has_answered || self.readback.is_none() || self.running().is_none())
    }

    fn prepare_inputs(
        &mut self,
        frame: &Frame,
        converter: &mut Converter,
        steps: &mut Steps,
    ) -> Result<bool> {
        let program = &self.built.compiled.program;
        let starts = steps.work.as_ref().is_some_and(|work| work.starts);
        if starts {
            program.set_seed(self.pace.runs);
        }
        for (index, source) in frame.sources.iter().enumerate() {
            let mut upload = |tensor: &Tensor, resets: u32| -> Result<()> {
                let wanted = Some((tensor.clone(), resets));
                if starts && self.uploaded[index] != wanted {
                    program.write_input(index, tensor)?;
                    self.uploaded[index] = wanted;
                }
                Ok(())
            };
            match (source, &mut self.to_tensor[index]) {
                (Source::Picture(surface), Some(conversion)) if starts => {
                    let Some(pipeline) = converter.reader(surface) else { return Ok(false) };
                    conversion.update(Parameters::new(&conversion.picture, surface));
                    steps.reads.push((index, pipeline, surface.view()));
                }
                (Source::Buffer(buffer), _) if starts => {
                    steps.copies_in.push((index, buffer.clone()));
                    self.uploaded[index] = None;
                }
                (Source::Tensor(tensor), _) => upload(tensor, 0)?,
                (Source::State { output, seed, resets }, _) => {
                    let outputs = &frame.recipe.outputs;
                    let from = outputs.iter().position(|(name, _)| name == output);
                    let from = from.expect("a job computes the outputs that are state");
                    let (made, taken) = (program.output_type(from), seed.ty());
                    if made != taken {
                        let why = format!(
                            "the output {output:?} is {made}, so it cannot be the next state of {taken}"
                        );
                        return Err(InferError::Binding(why));
                    }
                    upload(seed, *resets)?;
                    steps.states.push((from, index));
                }
                _ => {}
            }
        }
        Ok(true)
    }

    fn prepare_outputs(
        &mut self,
        frame: &Frame,
        converter: &mut Converter,
        steps: &mut Steps,
    ) -> Result<bool> {
        let program = &self.built.compiled.program;
        let finishes = steps.work.as_ref().is_some_and(|work| work.finishes);
        let first_source = frame.sources.iter().find_map(|source| match source {
            Source::Picture(surface) => Some(surface),
            _ => None,
        });
        for (index, sink) in frame.sinks.iter().enumerate() {
            match (sink, &mut self.to_texture[index]) {
                // A texture keeps the last result by itself, and a camera does not.
                (Sink::Picture(surface), Some(conversion))
                    if finishes || surface.texture.is_none() =>
                {
                    let mut parameters = Parameters::new(&conversion.picture, surface);
                    let has_alpha = conversion.picture.channels.count() == 4;
                    let in_place = first_source.is_some_and(|first| first.is_same_texture(surface));
                    let under = match (frame.job.camera, &surface.texture) {
                        (Some(camera), None) => {
                            parameters = parameters.blended(camera, surface);
                            None
                        }
                        _ => first_source
                            .filter(|first| first.kind == TexelKind::Float && !in_place)
                            .and_then(Surface::view)
                            .or_else(|| Some(converter.opaque())),
                    };
                    let Some(pipeline) = converter.writer(surface, in_place && !has_alpha) else {
                        return Ok(false);
                    };
                    conversion.update(
                        frame.table.as_ref().map_or(parameters, |table| parameters.graded(table)),
                    );
                    let table = frame
                        .table
                        .as_ref()
                        .map_or_else(|| converter.no_table(), |table| table.view.clone());
                    let target = surface.view();
                    steps.draws.push(Draw {
                        output: index,
                        pipeline,
                        under,
                        target,
                        table,
                        in_place,
                    });
                }
                (Sink::Buffer(buffer), _) => {
                    let (name, ty) = (&frame.recipe.outputs[index].0, program.output_type(index));
                    check_buffer(buffer, BufferUsages::COPY_DST, ty, name)?;
                    steps.copies_out.extend(finishes.then(|| (index, buffer.clone())));
                }
                _ => {}
            }
        }
        Ok(true)
    }

    pub fn pause(&mut self) {
        self.steps = None;
    }

    /// The job, if it is to be recorded in this frame.
    pub fn running(&self) -> Option<&Job> {
        let shows = self.job.camera.is_none_or(CameraEffect::shows);
        (self.steps.is_some() && shows).then_some(&self.job)
    }

    /// Records the prepared frame. An effect needs its `camera`.
    pub fn record(&mut self, context: &mut RenderContext, camera: Option<&ViewTarget>) {
        let Some(steps) = &self.steps else { return };
        let program = &self.built.compiled.program;
        let swap = camera.map(ViewTarget::post_process_write);
        let (plain, styled) = swap.map(|swap| (swap.source, swap.destination)).unzip();
        let device = context.render_device().clone();
        let diagnostics = context.diagnostic_recorder();
        let diagnostics = diagnostics.as_deref();
        let encoder = context.command_encoder();
        let span = diagnostics.time_span(encoder, "neural_network");
        let timer = self.timer.as_ref().filter(|timer| timer.is_idle() && steps.work.is_some());
        let is_timed = timer.is_some();

        for (index, buffer) in &steps.copies_in {
            let bytes = byte_size(program.input_type(*index));
            encoder.copy_buffer_to_buffer(buffer, 0, program.input_buffer(*index), 0, bytes);
        }
        let mut compute = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
            label: Some("texture_to_tensor"),
            timestamp_writes: timer.map(Timer::reads),
        });
        for (index, pipeline, view) in &steps.reads {
            if let Some((conversion, view)) =
                self.to_tensor[*index].as_mut().zip(view.as_ref().or(plain))
            {
                conversion.read(&device, &mut compute, pipeline, view);
            }
        }
        drop(compute);

        let finishes = steps.work.as_ref().is_some_and(|work| work.finishes);
        if let Some(Work { dispatches, repeats, .. }) = &steps.work {
            for step in 1..=*repeats {
                let stamps = timer.and_then(|timer| timer.network(step == 1, step == *repeats));
                program.record_range(encoder, dispatches.clone(), stamps);
                for &(output, input) in steps.states.iter().filter(|_| finishes) {
                    copy_output(encoder, program, output, program.input_buffer(input));
                }
            }
        }
        for (index, held) in self.held.iter().enumerate().filter(|_| finishes) {
            if let Some(held) = held {
                copy_output(encoder, program, index, held);
            }
        }

        for (position, draw) in steps.draws.iter().enumerate() {
            let views = draw.under.as_ref().or(plain).zip(draw.target.as_ref().or(styled));
            let Some((conversion, (under, target))) =
                self.to_texture[draw.output].as_mut().zip(views)
            else {
                continue;
            };
            let load = if draw.in_place {
                wgpu::LoadOp::Load
            } else {
                wgpu::LoadOp::Clear(wgpu::Color::BLACK)
            };
            let is_last = position + 1 == steps.draws.len();
            let mut render = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
                label: Some("tensor_to_texture"),
                color_attachments: &[Some(wgpu::RenderPassColorAttachment {
                    view: target,
                    depth_slice: None,
                    resolve_target: None,
                    ops: wgpu::Operations { load, store: wgpu::StoreOp::Store },
                })],
                timestamp_writes: timer.filter(|_| is_last).map(Timer::last_draw),
                ..Default::default()
            });
            conversion.draw(&device, &mut render, &draw.pipeline, under, &draw.table);
        }
        for (index, buffer) in &steps.copies_out {
            copy_output(encoder, program, *index, buffer);
        }
        span.end(encoder);

        if let Some(readback) =
            self.readback.as_mut().filter(|readback| finishes && readback.is_idle())
        {
            readback.request(encoder);
        }
        if let Some(timer) = self.timer.as_mut().filter(|_| is_timed) {
            timer.request(encoder, !steps.draws.is_empty());
        }
        self.pace.advance(self.job.cadence, steps.work.as_ref());
    }

    /// The outputs that have reached the CPU since the last call, or news of an overflow.
    pub fn receive(&mut self) -> bevy_infer_engine::Result<Option<Outputs>> {
        if let Some(timer) = &mut self.timer {
            timer.poll();
        }
        let tensors = self.readback.as_mut().and_then(Readback::poll).transpose()?;
        self.has_answered |= tensors.is_some();
        let names = tensor_outputs(&self.built.recipe).map(|(_, name)| name.clone());
        Ok(tensors
            .filter(|tensors| !tensors.is_empty())
            .map(|tensors| Outputs::new(names, tensors)))
    }

    pub fn awaits_first_answer(&self) -> bool {
        !self.has_answered && self.readback.as_ref().is_some_and(|readback| !readback.is_idle())
    }

    pub fn time(&self) -> Option<GpuTime> {
        self.running().and(self.timer.as_ref()?.latest)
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

/// The numbers and names of the outputs that go to the CPU.
fn tensor_outputs(recipe: &Recipe) -> impl Iterator<Item = (usize, &String)> {
    let outputs = recipe.outputs.iter().enumerate();
    outputs
        .filter_map(|(index, (name, kind))| (*kind == OutputKind::Tensor).then_some((index, name)))
}
