//! Fills a program's inputs.

use super::copy_output;
use crate::{
    Smoothing, Tensor,
    error::{Result, refuse},
    render::{
        convert::{Converter, Reader},
        frame::{Frame, Source},
        recipe::Built,
        surface::CameraViews,
        timer::Lap,
    },
};
use bevy::{platform::collections::HashMap, prelude::*, render::renderer::RenderDevice};
use bevy_infer_engine::gpu::{Program, byte_size};

#[derive(Default)]
pub(super) struct Feed {
    readers: Vec<Reader>,
    /// By input, the tensor last written to its buffer, with a state's count of resets.
    uploaded: HashMap<usize, (Tensor, u32)>,
    /// The buffers to copy to inputs as the next run starts.
    copies: Vec<(wgpu::Buffer, usize)>,
    /// From an output to an input.
    states: Vec<(usize, usize)>,
    /// The count of cuts in the run whose statistics are kept, and in the one being prepared.
    statistics_cuts: Option<u32>,
    cuts: u32,
    /// An earlier program's statistics, until the first run.
    inherited: Option<wgpu::Buffer>,
}

impl Feed {
    /// Lets statistics, which may be frozen, outlive a resize.
    pub fn inherit(&mut self, built: &Built, earlier: &Built, smoothing: Smoothing) {
        let index = built.recipe.inputs.len();
        let [new, old] = [built, earlier].map(|built| &built.compiled.program);
        if built.has_statistics
            && earlier.has_statistics
            && built.recipe.model == earlier.recipe.model
            && new.input_type(index) == old.input_type(index)
        {
            self.inherited = Some(old.input_buffer(index).clone());
            self.statistics_cuts = Some(smoothing.cuts);
        }
    }

    /// Readies the inputs if a run `starts`. False while a shader compiles.
    pub fn prepare(
        &mut self,
        built: &Built,
        frame: &Frame,
        converter: &mut Converter,
        starts: bool,
    ) -> Result<bool> {
        let program = &built.compiled.program;
        let (mut readers, mut is_ready) = (0, true);
        self.copies.clear();
        self.states.clear();
        for (index, (source, shape)) in frame.sources.iter().zip(&built.recipe.inputs).enumerate() {
            match (source, shape.picture()) {
                (Source::State { output, seed, resets }, _) => {
                    let from = frame.recipe.outputs.iter().position(|used| used.name == *output);
                    let from = from.expect("a job computes the outputs that are state");
                    let (made, taken) = (program.output_type(from), seed.ty());
                    if made != taken {
                        return refuse(format!(
                            "the output {output:?} is {made}, so it cannot be the next state of {taken}"
                        ));
                    }
                    self.states.push((from, index));
                    if starts {
                        self.upload(program, index, seed, *resets)?;
                    }
                }
                _ if !starts => {}
                (Source::Picture(parts), Some(picture)) => {
                    self.readers
                        .resize_with(self.readers.len().max(readers + parts.len()), default);
                    for (part, reader) in parts.iter().zip(&mut self.readers[readers..]) {
                        let tensor = program.input_buffer(index);
                        is_ready &= reader.prepare(converter, part, picture, tensor).is_some();
                    }
                    readers += parts.len();
                }
                (Source::Buffer(buffer), _) => {
                    self.copies.push((wgpu::Buffer::clone(buffer), index));
                    self.uploaded.remove(&index);
                }
                (Source::Tensor(tensor), _) => self.upload(program, index, tensor, 0)?,
                (Source::Picture(_), None) => unreachable!("the program fits the frame"),
            }
        }
        if built.has_statistics {
            self.states.push((frame.recipe.outputs.len(), frame.sources.len()));
        }
        if starts {
            self.readers.truncate(readers);
            self.prepare_statistics(built, frame.job.smoothing)?;
        }
        Ok(is_ready)
    }

    fn prepare_statistics(&mut self, built: &Built, smoothing: Smoothing) -> Result<()> {
        if !built.has_statistics {
            return Ok(());
        }
        let index = built.recipe.inputs.len();
        self.cuts = smoothing.cuts;
        self.copies.extend(self.inherited.clone().map(|buffer| (buffer, index)));
        let goes_on = self.statistics_cuts == Some(smoothing.cuts);
        let kept = if goes_on { smoothing.statistics.min(1.0) } else { 0.0 };
        self.upload(&built.compiled.program, index + 1, &Tensor::new([1], vec![kept])?, 0)
    }

    fn upload(
        &mut self,
        program: &Program,
        index: usize,
        tensor: &Tensor,
        resets: u32,
    ) -> Result<()> {
        let wanted = (tensor.clone(), resets);
        if self.uploaded.get(&index) != Some(&wanted) {
            program.write_input(index, tensor)?;
            self.uploaded.insert(index, wanted);
        }
        Ok(())
    }

    pub fn record(
        &mut self,
        program: &Program,
        device: &RenderDevice,
        encoder: &mut wgpu::CommandEncoder,
        camera: Option<&CameraViews>,
        starts: bool,
        lap: &mut Lap,
    ) {
        for (buffer, index) in &self.copies {
            let bytes = byte_size(program.input_type(*index));
            encoder.copy_buffer_to_buffer(buffer, 0, program.input_buffer(*index), 0, bytes);
        }
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
            label: Some("texture_to_tensor"),
            timestamp_writes: lap.before_reads(),
        });
        if starts {
            self.readers.iter_mut().for_each(|reader| reader.record(device, &mut pass, camera));
            (self.statistics_cuts, self.inherited) = (Some(self.cuts), None);
        }
    }

    /// Feeds outputs back, after a run.
    pub fn carry_state(&self, program: &Program, encoder: &mut wgpu::CommandEncoder) {
        for &(output, input) in &self.states {
            copy_output(encoder, program, output, program.input_buffer(input));
        }
    }
}
