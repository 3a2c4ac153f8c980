//! A plan with its GPU objects: ready to record, any number of times.

use std::{
    collections::BTreeSet,
    num::NonZeroU64,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use super::{
    Gpu, Readback,
    cache::{Pipeline, storage_buffer},
    device::catch_errors,
    plan::Plan,
    shader::FIRST_GROUP,
    words,
};
use crate::{
    Graph, Port, Result, Tensor, TensorType,
    graph::{check_input, check_input_count},
};

/// A graph compiled for one device and one set of shapes.
///
/// Its input and output buffers are dense and row-major, in the model's own layout. Every float
/// type is held as `f32`, 64-bit integers as they are, and the others widened to 32 bits.
pub struct Program {
    pub(super) gpu: Gpu,
    buffers: Vec<Arc<wgpu::Buffer>>,
    steps: Vec<Step>,
    inputs: Vec<Exposed>,
    outputs: Vec<Exposed>,
    /// The buffers that runs write, but for the overflow flag.
    scratch: BTreeSet<usize>,
    /// For each dispatch, those whose results it reads.
    feeders: Vec<BTreeSet<usize>>,
    overflow: usize,
    seed: Option<usize>,
}

struct Step {
    label: String,
    source: Arc<str>,
    pipeline: Arc<Pipeline>,
    bindings: wgpu::BindGroup,
    workgroups: u32,
    start: Start,
}

/// The uniform that says at which of its kernel's workgroups a dispatch starts.
struct Start {
    uniforms: wgpu::Buffer,
    offset: u64,
    planned: u32,
    written: AtomicU32,
}

struct Exposed {
    name: String,
    ty: TensorType,
    buffer: usize,
}

impl Program {
    pub(super) fn new(gpu: &Gpu, graph: &Graph, plan: Plan) -> Result<Self> {
        let Gpu { device, queue, cache, .. } = gpu;
        let pipelines = cache.pipelines(device, &plan.dispatches, gpu.checks_shaders)?;
        let buffers = plan.buffers.iter().map(|buffer| match &buffer.constant {
            Some(data) => cache.constant(device, queue, buffer.bytes, data),
            None => catch_errors(device, || Arc::new(storage_buffer(device, buffer.bytes))),
        });
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        let steps = catch_errors(device, || bind(gpu, &plan, &buffers, pipelines))?;

        let expose = |ports: &[Port], buffers: &[usize]| {
            let exposed = |(port, &buffer): (&Port, _)| Exposed {
                name: port.name.clone(),
                ty: graph.ty(port.value).clone(),
                buffer,
            };
            ports.iter().zip(buffers).map(exposed).collect()
        };
        let bindings = plan.dispatches.iter().flat_map(|dispatch| &dispatch.bindings);
        let written = bindings.filter(|binding| binding.writable).map(|binding| binding.buffer);
        Ok(Self {
            gpu: gpu.clone(),
            buffers,
            steps,
            inputs: expose(graph.inputs(), &plan.inputs),
            outputs: expose(graph.outputs(), &plan.outputs),
            scratch: written.filter(|&buffer| buffer != plan.overflow).collect(),
            feeders: plan.feeders(),
            overflow: plan.overflow,
            seed: plan.seed,
        })
    }

    /// The buffer that an input is read from. It may be longer than the tensor.
    pub fn input_buffer(&self, index: usize) -> &wgpu::Buffer {
        &self.buffers[self.inputs[index].buffer]
    }

    /// The buffer that holds an output after a run. It may be longer than the tensor.
    pub fn output_buffer(&self, index: usize) -> &wgpu::Buffer {
        &self.buffers[self.outputs[index].buffer]
    }

    /// The type of an input.
    pub fn input_type(&self, index: usize) -> &TensorType {
        &self.inputs[index].ty
    }

    /// The type of an output.
    pub fn output_type(&self, index: usize) -> &TensorType {
        &self.outputs[index].ty
    }

    /// Sets an input for the runs submitted from now on.
    pub fn write_input(&self, index: usize, tensor: &Tensor) -> Result<()> {
        check_input(&self.inputs[index].name, self.input_type(index), tensor)?;
        self.gpu.queue.write_buffer(self.input_buffer(index), 0, words::encode(tensor).bytes());
        Ok(())
    }

    /// Sets the seed of random operators for the runs submitted from now on. It starts at 0.
    pub fn set_seed(&self, seed: u64) {
        if let Some(buffer) = self.seed {
            self.gpu.queue.write_buffer(&self.buffers[buffer], 0, &seed.to_le_bytes());
        }
    }

    /// Records a run as one compute pass. It creates nothing.
    pub fn record(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        timestamps: Option<wgpu::ComputePassTimestampWrites>,
    ) {
        self.record_range(encoder, 0..self.steps.len(), timestamps);
    }

    /// Records some of a run's dispatches. Consecutive ranges may be submitted frames apart.
    pub fn record_range(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        dispatches: Range<usize>,
        timestamp_writes: Option<wgpu::ComputePassTimestampWrites>,
    ) {
        let whole = dispatches.map(|index| (index, 0..self.steps[index].workgroups));
        self.record_parts(encoder, whole, timestamp_writes);
    }

    /// Records a range of the workgroups of each of some dispatches, so that even one dispatch can
    /// be spread over frames. A submission may hold only one part of each.
    pub fn record_parts(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        parts: impl IntoIterator<Item = (usize, Range<u32>)>,
        timestamp_writes: Option<wgpu::ComputePassTimestampWrites>,
    ) {
        let descriptor =
            wgpu::ComputePassDescriptor { label: Some("bevy_infer"), timestamp_writes };
        let mut pass = encoder.begin_compute_pass(&descriptor);
        for (index, part) in parts {
            let Step { pipeline, bindings, workgroups, start, .. } = &self.steps[index];
            // Kernels run unchecked, so none may get a workgroup that was not planned.
            assert!(part.start <= part.end && part.end <= *workgroups, "no such workgroups");
            let first = start.planned + part.start;
            if start.written.swap(first, Ordering::Relaxed) != first {
                self.gpu.queue.write_buffer(&start.uniforms, start.offset, &first.to_le_bytes());
            }
            pass.set_pipeline(&pipeline.pipeline);
            pass.set_bind_group(0, bindings, &[]);
            pass.dispatch_workgroups(part.end - part.start, 1, 1);
        }
    }

    /// Runs on `inputs` and blocks for the outputs: for tools, not for frames.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_in_parts(inputs, u32::MAX)
    }

    /// As [`run`](Self::run), in submissions of at most `workgroups`, so that other work can come
    /// between them.
    pub(super) fn run_in_parts(&self, inputs: &[Tensor], workgroups: u32) -> Result<Vec<Tensor>> {
        check_input_count(self.inputs.len(), inputs.len())?;
        let mut readback = catch_errors(&self.gpu.device, || {
            let mut written = inputs.iter().enumerate();
            written.try_for_each(|(index, tensor)| self.write_input(index, tensor))?;
            Ok(self.readback())
        })??;
        self.gpu.queue.write_buffer(&self.buffers[self.overflow], 0, &[0; 4]);
        let (mut parts, mut room) = (Vec::new(), workgroups);
        for (index, step) in self.steps.iter().enumerate() {
            let mut start = 0;
            while step.workgroups - start > room {
                parts.push((index, start..start + room));
                self.gpu.execute(|encoder| self.record_parts(encoder, parts.drain(..), None))?;
                (start, room) = (start + room, workgroups);
            }
            parts.push((index, start..step.workgroups));
            room -= step.workgroups - start;
        }
        self.gpu.execute(|encoder| {
            self.record_parts(encoder, parts, None);
            readback.request(encoder);
        })?;
        readback.wait()
    }

    /// A way to read all outputs back. Make it once and use it for many runs.
    pub fn readback(&self) -> Readback {
        self.readback_of(&(0..self.outputs.len()).collect::<Vec<_>>())
    }

    /// A readback of some outputs, in the order given. With none, it only tells whether an f16 has
    /// overflowed in any run so far.
    pub fn readback_of(&self, outputs: &[usize]) -> Readback {
        let outputs = outputs.iter().map(|&index| &self.outputs[index]);
        let sources =
            outputs.map(|output| (output.ty.clone(), self.buffers[output.buffer].clone()));
        Readback::new(&self.gpu.device, self.buffers[self.overflow].clone(), sources.collect())
    }

    /// The GPU memory of the program's tensors and weights.
    pub fn bytes(&self) -> u64 {
        // Equal weights share a buffer.
        let sizes = self.buffers.iter().map(|buffer| (Arc::as_ptr(buffer), buffer.size()));
        sizes.collect::<BTreeSet<_>>().into_iter().map(|(_, size)| size).sum()
    }

    /// How many dispatches a run has.
    pub fn dispatch_count(&self) -> usize {
        self.steps.len()
    }

    /// What a dispatch computes: the model's node, its shape and, after a `|`, the kernel.
    pub fn dispatch_label(&self, index: usize) -> &str {
        &self.steps[index].label
    }

    /// How many workgroups a dispatch has.
    pub fn dispatch_workgroups(&self, index: usize) -> u32 {
        self.steps[index].workgroups
    }

    /// The earlier dispatches whose results a dispatch reads.
    pub fn dispatch_feeders(&self, index: usize) -> impl Iterator<Item = usize> {
        self.feeders[index].iter().copied()
    }

    /// The WGSL of a dispatch.
    pub fn dispatch_source(&self, index: usize) -> &str {
        &self.steps[index].source
    }

    /// Fills all that a run writes with NaN, so that a test sees any read of memory not yet written.
    #[doc(hidden)]
    pub fn poison(&self) {
        for buffer in self.scratch.iter().map(|&index| &self.buffers[index]) {
            self.gpu.queue.write_buffer(buffer, 0, &vec![0xff; buffer.size() as usize]);
        }
    }
}

/// Makes each dispatch's bind group, over one buffer of all their uniforms.
fn bind(
    gpu: &Gpu,
    plan: &Plan,
    buffers: &[Arc<wgpu::Buffer>],
    pipelines: Vec<Arc<Pipeline>>,
) -> Vec<Step> {
    let alignment = gpu.device.limits().min_uniform_buffer_offset_alignment as usize / 4;
    let mut words = Vec::new();
    let mut ranges = Vec::new();
    for dispatch in &plan.dispatches {
        words.resize(words.len().next_multiple_of(alignment), 0);
        ranges.push(words.len() as u64 * 4..(words.len() + dispatch.uniforms.len()) as u64 * 4);
        words.extend(&dispatch.uniforms);
    }
    let uniforms = gpu.device.create_buffer(&wgpu::BufferDescriptor {
        label: Some("bevy_infer uniforms"),
        size: words.len() as u64 * 4,
        usage: wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST,
        mapped_at_creation: false,
    });
    gpu.queue.write_buffer(&uniforms, 0, bytemuck::cast_slice::<u32, u8>(&words));

    let steps =
        plan.dispatches.iter().zip(ranges).zip(pipelines).map(|((dispatch, range), pipeline)| {
            let planned = dispatch.uniforms[FIRST_GROUP];
            let start = Start {
                uniforms: uniforms.clone(),
                offset: range.start + FIRST_GROUP as u64 * 4,
                planned,
                written: planned.into(),
            };
            let storage = dispatch
                .bindings
                .iter()
                .map(|bound| (&*buffers[bound.buffer], bound.bytes.clone()));
            let entry = |(binding, (buffer, bytes)): (u32, (_, Range<u64>))| {
                let size = NonZeroU64::new(bytes.end - bytes.start);
                let resource = wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                    buffer,
                    offset: bytes.start,
                    size,
                });
                wgpu::BindGroupEntry { binding, resource }
            };
            let entries: Vec<_> =
                (0..).zip([(&uniforms, range)].into_iter().chain(storage)).map(entry).collect();
            let descriptor = wgpu::BindGroupDescriptor {
                label: None,
                layout: &pipeline.layout,
                entries: &entries,
            };
            Step {
                label: dispatch.label.clone(),
                source: dispatch.source.clone(),
                bindings: gpu.device.create_bind_group(&descriptor),
                pipeline,
                workgroups: dispatch.workgroups,
                start,
            }
        });
    steps.collect()
}
