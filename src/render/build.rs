//! Building that never holds a frame up: on a task, or a step a frame where there are no threads.

use crate::{CompileThreads, builders, error::Result};
use bevy::{
    platform::cell::SyncCell,
    tasks::{
        TaskPoolBuilder,
        futures::check_ready,
        futures_lite::future::{yield_now, zip},
    },
};
use bevy_infer_engine::gpu::{Gpu, MissingKernel, Planned};
use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

/// Progress is counted in this many steps.
const STEPS: f32 = 1e6;

#[derive(Clone)]
pub(super) struct Compiler {
    pub gpu: Gpu,
    threads: usize,
    progress: Arc<AtomicU32>,
}

impl Compiler {
    pub fn new(gpu: &Gpu, CompileThreads(threads): CompileThreads) -> Self {
        Self { gpu: gpu.clone(), threads, progress: Arc::default() }
    }

    /// Whether building may wait for the GPU.
    pub fn may_block(&self) -> bool {
        self.threads > 0
    }

    /// Compiles the kernels that `plans` lack, which takes the progress up to `goal`.
    pub async fn compile(&self, plans: &[Planned<'_>], goal: f32) -> Result<()> {
        let kernels = Planned::missing_kernels(plans);
        let ahead = ((goal * STEPS) as u32).saturating_sub(self.progress.load(Relaxed));
        let compile = |kernel: &MissingKernel| {
            kernel.compile()?;
            self.progress.fetch_add(ahead / kernels.len() as u32, Relaxed);
            Ok(())
        };
        if self.may_block() && !kernels.is_empty() {
            // This thread works too.
            let pool = TaskPoolBuilder::new().num_threads(self.threads.min(kernels.len()) - 1);
            let results = pool.build().scope(|scope| {
                kernels.iter().for_each(|kernel| scope.spawn(async { compile(kernel) }));
            });
            return results.into_iter().collect();
        }
        for kernel in &kernels {
            // A browser's verdict takes a frame to come, so the two waits share one.
            zip(yield_now(), self.gpu.await_errors(|| compile(kernel))).await.1??;
        }
        Ok(())
    }
}

pub(super) struct Build<T> {
    future: SyncCell<Pin<Box<dyn Future<Output = T> + Send>>>,
    progress: Arc<AtomicU32>,
}

impl<T: Send + 'static> Build<T> {
    pub fn start<F: Future<Output = T> + Send + 'static>(
        compiler: &Compiler,
        build: impl FnOnce(Compiler) -> F,
    ) -> Self {
        let progress = Arc::<AtomicU32>::default();
        let future = build(Compiler { progress: progress.clone(), ..compiler.clone() });
        let future = SyncCell::new(match compiler.may_block() {
            true => Box::pin(builders::FOR_FRAMES.spawn(future)) as Pin<Box<_>>,
            false => Box::pin(future) as Pin<Box<dyn Future<Output = T> + Send>>,
        });
        Self { future, progress }
    }

    /// Call this once a frame until it gives the result.
    pub fn poll(&mut self) -> Option<T> {
        check_ready(self.future.get())
    }

    /// From 0 to 1.
    pub fn progress(&self) -> f32 {
        self.progress.load(Relaxed) as f32 / STEPS
    }
}
