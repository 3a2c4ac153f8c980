//! Does the runs of agents and requests that have a texture or a buffer at one end.

use super::{
    assets::{GpuAssets, Unavailable, check_buffer},
    convert::{Converter, Part, Reader},
    surface::Surface,
};
use crate::{
    InferError, Inference,
    batch::{
        gpu::launch,
        links::{End, Errand, Link, Outcome, locked},
    },
};
use bevy::{
    prelude::*,
    render::{Extract, GpuResourceAppExt, Render, RenderSystems, renderer::RenderDevice},
};
use bevy_infer_engine::{
    TensorType,
    gpu::{Program, byte_size},
};
use std::collections::VecDeque;
use wgpu::BufferUsages;

/// The frames for which errands wait for an asset's upload, which Bevy may spread over several.
const PATIENCE: u32 = 120;

pub(super) fn add_to(render_app: &mut SubApp) {
    render_app
        .init_resource::<Backlog>()
        .init_gpu_resource::<Backlog>()
        .add_systems(ExtractSchedule, collect)
        .add_systems(Render, run.after(RenderSystems::Render).before(RenderSystems::Cleanup));
}

/// Errands are done in order, since one may read what another writes.
#[derive(Resource, Default)]
struct Backlog {
    errands: VecDeque<Errand>,
    frames_waited: u32,
}

/// A link, as a copy between one of the program's buffers and another.
struct Transfer {
    item: usize,
    inside: wgpu::Buffer,
    offset: u64,
    outside: wgpu::Buffer,
    bytes: u64,
    direction: Direction,
}

enum Direction {
    /// With what first fills the outside buffer from a texture.
    In(Option<Box<Reader>>),
    Out,
}

fn collect(mut backlog: ResMut<Backlog>, inference: Extract<Res<Inference>>) {
    backlog.errands.extend(locked(&inference.backend.errands).drain(..));
}

fn run(
    mut backlog: ResMut<Backlog>,
    assets: GpuAssets,
    mut converter: Converter,
    device: Res<RenderDevice>,
) {
    let Backlog { errands, frames_waited } = &mut *backlog;
    errands.retain(|errand| errand.gpu.device() == device.wgpu_device());
    while let Some(errand) = errands.front() {
        let (mut transfers, mut failures) = (Vec::new(), Vec::new());
        for link in &errand.questions.links {
            match transfer(errand, link, &assets, &mut converter) {
                Ok(Some(transfer)) => transfers.push(transfer),
                Ok(None) => return,
                Err(Unavailable::Waiting) if *frames_waited < PATIENCE => {
                    return *frames_waited += 1;
                }
                Err(Unavailable::Waiting) => {
                    let why = format!("what is bound to {:?} is not on the GPU", link.name);
                    failures.push((link.item, InferError::Binding(why)));
                }
                Err(Unavailable::Failed(error)) => failures.push((link.item, error)),
            }
        }
        transfers.retain(|transfer| failures.iter().all(|&(item, _)| item != transfer.item));

        let Errand { gpu, program, capacity, questions, mut readback, landing } =
            errands.pop_front().expect("it was just seen");
        let (inputs, seeds) = (questions.inputs.iter().map(Vec::as_slice), &questions.seeds);
        launch(&gpu, &locked(&program), capacity, inputs, seeds, |program, encoder| {
            record(&device, program, &mut transfers, encoder);
            readback.request(encoder);
        });
        *locked(&landing) = Some(Outcome { readback, failures });
    }
    *frames_waited = 0;
}

/// Gives none while a conversion shader compiles.
fn transfer(
    errand: &Errand,
    link: &Link,
    assets: &GpuAssets,
    converter: &mut Converter,
) -> Result<Option<Transfer>, Unavailable> {
    let program = locked(&errand.program);
    let (inside, all) = match link.end {
        End::Sink(_) => (program.output_buffer(link.port), program.output_type(link.port)),
        _ => (program.input_buffer(link.port), program.input_type(link.port)),
    };
    let own = TensorType::new(all.dtype, &all.shape[usize::from(errand.capacity > 1)..]);
    let (mut offset, mut bytes) = (byte_size(&own) * link.item as u64, byte_size(&own));
    let checked = |handle, usage| -> Result<wgpu::Buffer, Unavailable> {
        let buffer = assets.buffer(handle)?;
        check_buffer(&buffer, usage, byte_size(&own), &link.name)?;
        Ok(wgpu::Buffer::clone(&buffer))
    };
    let (outside, direction) = match &link.end {
        End::Source(buffer) => (checked(buffer, BufferUsages::COPY_SRC)?, Direction::In(None)),
        End::Sink(buffer) => (checked(buffer, BufferUsages::COPY_DST)?, Direction::Out),
        End::Picture { image, picture, conventions, framing, start } => {
            picture.check_limits(&errand.gpu.device().limits())?;
            let surface = Surface::source(assets.image(image)?, &link.name)?;
            offset += (start * size_of::<u32>()) as u64;
            bytes = byte_size(&picture.ty());
            // An item's place in the input is not aligned as a binding would have to be.
            let descriptor = wgpu::BufferDescriptor {
                label: Some("linked_picture"),
                size: bytes,
                usage: BufferUsages::STORAGE | BufferUsages::COPY_SRC,
                mapped_at_creation: false,
            };
            let tensor =
                errand.gpu.catch_errors(|| errand.gpu.device().create_buffer(&descriptor))?;
            let (conventions, framing) = (*conventions, framing.clone());
            let part = Part { surface, conventions, place: default(), framing, regions: None };
            let mut reader = Box::<Reader>::default();
            if reader.prepare(converter, &part, picture, &tensor).is_none() {
                return Ok(None);
            }
            (tensor, Direction::In(Some(reader)))
        }
    };
    Ok(Some(Transfer {
        item: link.item,
        inside: inside.clone(),
        offset,
        outside,
        bytes,
        direction,
    }))
}

fn record(
    device: &RenderDevice,
    program: &Program,
    transfers: &mut [Transfer],
    encoder: &mut wgpu::CommandEncoder,
) {
    let mut pass = encoder.begin_compute_pass(&default());
    for transfer in transfers.iter_mut() {
        if let Direction::In(Some(reader)) = &mut transfer.direction {
            reader.record(device, &mut pass, None);
        }
    }
    drop(pass);
    let (outgoing, incoming): (Vec<_>, Vec<_>) =
        transfers.iter().partition(|transfer| matches!(transfer.direction, Direction::Out));
    for Transfer { inside, offset, outside, bytes, .. } in incoming {
        encoder.copy_buffer_to_buffer(outside, 0, inside, *offset, *bytes);
    }
    program.record(encoder, None);
    for Transfer { inside, offset, outside, bytes, .. } in outgoing {
        encoder.copy_buffer_to_buffer(inside, *offset, outside, 0, *bytes);
    }
}
