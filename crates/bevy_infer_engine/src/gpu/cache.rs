//! GPU objects that programs share: pipelines, by their source, and constants, by their content.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicUsize, Ordering},
    },
};

use wgpu::{BufferBindingType, BufferUsages};

use super::{device::catch_errors, plan::Dispatch};
use crate::Result;

/// Pipelines that no program uses are kept for the next one, up to this many in all.
const KEPT_PIPELINES: usize = 1024;

pub struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

#[derive(Default)]
pub struct Cache {
    pipelines: Mutex<HashMap<Arc<str>, Arc<Pipeline>>>,
    constants: Mutex<HashMap<(usize, u64), Weak<wgpu::Buffer>>>,
    /// Keyed at random, so that no file can be made to collide.
    hasher: RandomState,
}

/// The maps stay whole whatever panics, so a poisoned lock is as good as any.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Cache {
    pub fn pipeline_count(&self) -> usize {
        lock(&self.pipelines).len()
    }

    pub fn clear(&self) {
        lock(&self.pipelines).clear();
        lock(&self.constants).clear();
    }

    pub fn has(&self, source: &str) -> bool {
        lock(&self.pipelines).contains_key(source)
    }

    pub fn sources(&self) -> Vec<Arc<str>> {
        lock(&self.pipelines).keys().cloned().collect()
    }

    /// The pipeline of each dispatch. Missing ones are compiled on all cores.
    pub fn pipelines(
        &self,
        device: &wgpu::Device,
        dispatches: &[Dispatch],
        checked: bool,
    ) -> Result<Vec<Arc<Pipeline>>> {
        let mut found = HashMap::new();
        let mut missing = Vec::new();
        let mut seen = HashSet::new();
        for dispatch in dispatches.iter().filter(|dispatch| seen.insert(&dispatch.source)) {
            match lock(&self.pipelines).get(&dispatch.source) {
                Some(pipeline) => drop(found.insert(dispatch.source.clone(), pipeline.clone())),
                None => missing.push(dispatch),
            }
        }
        // The longest first, so that none is left to finish alone.
        missing.sort_by_key(|dispatch| std::cmp::Reverse(dispatch.source.len()));

        let next = AtomicUsize::new(0);
        let found = Mutex::new(found);
        let work = || -> Result<()> {
            while let Some(dispatch) = missing.get(next.fetch_add(1, Ordering::Relaxed)) {
                if !dispatch.is_untrusted {
                    super::dump::save(&dispatch.source)?;
                }
                let pipeline = catch_errors(device, || compile(device, dispatch, checked));
                let pipeline = Arc::new(pipeline.map_err(|error| error.within(&dispatch.label))?);
                lock(&found).insert(dispatch.source.clone(), pipeline);
            }
            Ok(())
        };
        let threads =
            std::thread::available_parallelism().map_or(1, usize::from).min(missing.len());
        std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
            let join = |helper: std::thread::ScopedJoinHandle<_>| {
                helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            helpers.into_iter().map(join).fold(work(), Result::and)
        })?;

        let found = lock(&found);
        let mut pipelines = lock(&self.pipelines);
        if pipelines.len() + missing.len() > KEPT_PIPELINES {
            pipelines.retain(|_, pipeline| Arc::strong_count(pipeline) > 1);
        }
        pipelines.extend(found.iter().map(|(source, pipeline)| (source.clone(), pipeline.clone())));
        Ok(dispatches.iter().map(|dispatch| found[&dispatch.source].clone()).collect())
    }

    /// A buffer of `bytes` bytes that starts with `data`. It lives as long as a program uses it.
    pub fn constant(
        &self,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
        bytes: u64,
        data: &[u8],
    ) -> Result<Arc<wgpu::Buffer>> {
        let key = (data.len(), self.hasher.hash_one(data));
        if let Some(buffer) = lock(&self.constants).get(&key).and_then(Weak::upgrade) {
            return Ok(buffer);
        }
        let buffer = Arc::new(catch_errors(device, || {
            let buffer = storage_buffer(device, bytes);
            queue.write_buffer(&buffer, 0, data);
            buffer
        })?);
        let mut constants = lock(&self.constants);
        if constants.len() == constants.capacity() {
            constants.retain(|_, buffer| buffer.strong_count() > 0);
        }
        constants.insert(key, Arc::downgrade(&buffer));
        Ok(buffer)
    }
}

pub fn storage_buffer(device: &wgpu::Device, size: u64) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: Some("bevy_infer tensor"),
        size,
        usage: BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST,
        mapped_at_creation: false,
    })
}

fn compile(device: &wgpu::Device, dispatch: &Dispatch, checked: bool) -> Pipeline {
    let label = Some("bevy_infer kernel");
    let storage =
        dispatch.bindings.iter().map(|b| BufferBindingType::Storage { read_only: !b.writable });
    let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
        count: None,
    };
    let entries: Vec<_> =
        (0..).zip([BufferBindingType::Uniform].into_iter().chain(storage)).map(entry).collect();
    let layout = device
        .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
    let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        label,
        bind_group_layouts: &[Some(&layout)],
        immediate_size: 0,
    });

    let source = wgpu::ShaderSource::Wgsl(dispatch.source.as_ref().into());
    let checks = match checked || dispatch.is_untrusted {
        true => wgpu::ShaderRuntimeChecks::checked(),
        false => wgpu::ShaderRuntimeChecks::unchecked(),
    };
    // SAFETY: every loop of a kernel counts up to a bound that the planner sets. Every index comes
    // from coordinates inside a shape that the builder checked, and indices read from data are
    // clamped (`Shader::position`), so no access leaves its binding. Users' code is always checked.
    let module = unsafe {
        device.create_shader_module_trusted(wgpu::ShaderModuleDescriptor { label, source }, checks)
    };
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&pipeline_layout),
        module: &module,
        entry_point: Some("main"),
        // Kernels write all the workgroup memory that they read.
        compilation_options: wgpu::PipelineCompilationOptions {
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        },
        cache: None,
    });
    Pipeline { pipeline, layout }
}

#[cfg(test)]
impl Cache {
    /// Makes some kernels do nothing, as a faulty driver might.
    pub fn disable(&self, device: &wgpu::Device, is_chosen: impl Fn(&str) -> bool) {
        let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl("@compute @workgroup_size(1) fn main() {}".into()),
        });
        for (_, kept) in lock(&self.pipelines).iter_mut().filter(|(source, _)| is_chosen(source)) {
            let layout = kept.layout.clone();
            let layouts = wgpu::PipelineLayoutDescriptor {
                bind_group_layouts: &[Some(&layout)],
                ..Default::default()
            };
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&device.create_pipeline_layout(&layouts)),
                module: &module,
                entry_point: None,
                compilation_options: Default::default(),
                cache: None,
            });
            *kept = Arc::new(Pipeline { pipeline, layout });
        }
    }
}
