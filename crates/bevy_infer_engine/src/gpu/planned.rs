//! Compiling in steps, for callers that show progress or choose the threads.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Gpu, Options, Program,
    plan::{Dispatch, Plan},
};
use crate::{Graph, Result};

/// A graph that has been optimised and planned, but has nothing on the GPU yet.
pub struct Planned<'a> {
    gpu: &'a Gpu,
    graph: &'a Graph,
    plan: Plan,
}

/// A kernel that a [`Planned`] graph needs.
pub struct MissingKernel<'a> {
    gpu: &'a Gpu,
    dispatch: &'a Dispatch,
}

impl Gpu {
    /// The first step of [`compile`](Self::compile).
    pub fn plan<'a>(&'a self, graph: &'a Graph, options: &Options) -> Result<Planned<'a>> {
        Ok(Planned { gpu: self, graph, plan: Plan::new(graph, &self.target, options)? })
    }

    /// The WGSL of every kernel that is compiled and kept, in no order.
    pub fn kernels(&self) -> Vec<Arc<str>> {
        self.cache.sources()
    }
}

impl Planned<'_> {
    /// The kernels that some of `plans` need and the device has yet to compile, the longest first.
    pub fn missing_kernels(plans: &[Self]) -> Vec<MissingKernel<'_>> {
        let mut kernels = BTreeMap::new();
        for Planned { gpu, plan, .. } in plans {
            for dispatch in plan.dispatches.iter().filter(|d| !gpu.cache.has(&d.source)) {
                let key = (dispatch.source.len(), &dispatch.source);
                kernels.insert(key, MissingKernel { gpu, dispatch });
            }
        }
        kernels.into_values().rev().collect()
    }

    /// Compiles the kernels that are still missing, and allocates the buffers. Blocks.
    pub fn finish(self) -> Result<Program> {
        Program::new(self.gpu, self.graph, self.plan)
    }
}

impl MissingKernel<'_> {
    /// Compiles it on this thread.
    pub fn compile(&self) -> Result<()> {
        let Gpu { cache, device, checks_shaders, .. } = self.gpu;
        cache.pipelines(device, std::slice::from_ref(self.dispatch), *checks_shaders).map(drop)
    }
}
