//! The [`Inference`] resource: the engine on Bevy's device, and one-off requests to it.

mod queue;

use crate::{
    InferError, InferSystems, NeuralModel, Outputs, Tensor, Tier, error::Result, model::Models,
};
use bevy::{
    prelude::*,
    render::renderer::{RenderAdapter, RenderDevice, RenderQueue},
    tasks::{AsyncComputeTaskPool, Task, futures::check_ready},
};
use bevy_infer_engine::gpu::Gpu;
use queue::{Question, Queue};
use std::sync::{Arc, OnceLock};

pub(crate) fn plugin(app: &mut App) {
    app.add_systems(PreUpdate, (start_engine, receive).chain().in_set(InferSystems::Receive))
        .add_systems(PostUpdate, submit.in_set(InferSystems::Submit));
}

/// Says what the GPU can do, and runs models on tensors without ever blocking a frame.
///
/// ```no_run
/// # use bevy::prelude::*;
/// # use bevy_infer::*;
/// # #[derive(Resource)] struct Policy(Handle<NeuralModel>);
/// fn ask(mut inference: ResMut<Inference>, policy: Res<Policy>) {
///     let observation = Tensor::new([1, 2], vec![0.5_f32, -1.0]).unwrap();
///     inference.submit(&policy.0, [("obs", observation)]);
/// }
///
/// fn hear(answered: On<Answered>) {
///     if let Ok(outputs) = &answered.answer {
///         info!("{:?}", outputs.get("action"));
///     }
/// }
/// ```
#[derive(Resource)]
pub struct Inference {
    highest_tier: Tier,
    starting: Option<Task<Result<Gpu>>>,
    gpu: Option<Result<Gpu>>,
    queue: Queue,
    submitted: u64,
}

impl Inference {
    pub(crate) fn new(highest_tier: Tier) -> Self {
        Self { highest_tier, starting: None, gpu: None, queue: Queue::default(), submitted: 0 }
    }

    /// The engine on Bevy's device, or `None` until its start-up check has finished.
    ///
    /// # Errors
    /// If there is no device, or it cannot run networks.
    pub fn gpu(&self) -> Result<Option<&Gpu>> {
        let gpu = self.gpu.as_ref().map(Result::as_ref);
        gpu.transpose().map_err(Clone::clone)
    }

    /// The tier of kernels in use, once it is known.
    pub fn tier(&self) -> Option<Tier> {
        Some(self.gpu().ok()??.tier())
    }

    /// Why the tier is what it is, once it is known.
    pub fn tier_reason(&self) -> Option<&str> {
        Some(self.gpu().ok()??.tier_reason())
    }

    /// Asks for one run of `model` on inputs given by name, in full precision unless its settings
    /// pin half. The model need not have loaded yet.
    ///
    /// The answer, or the error, comes in a later frame, both as an [`Answered`] event and through
    /// the returned [`Request`], which may be dropped.
    pub fn submit<N: Into<String>>(
        &mut self,
        model: &Handle<NeuralModel>,
        inputs: impl IntoIterator<Item = (N, Tensor)>,
    ) -> Request {
        self.submitted += 1;
        let request = Request { id: RequestId(self.submitted), answer: Arc::default() };
        let inputs = inputs.into_iter().map(|(name, tensor)| (name.into(), tensor));
        self.queue.push(Question {
            request: request.clone(),
            model: model.clone(),
            inputs: inputs.collect(),
        });
        request
    }
}

/// Tells one request from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(u64);

/// A request that has been [submitted](Inference::submit), to poll for its answer.
#[derive(Clone, Debug)]
pub struct Request {
    id: RequestId,
    answer: Arc<OnceLock<Result<Outputs>>>,
}

impl Request {
    /// The id that its [`Answered`] event will have.
    pub fn id(&self) -> RequestId {
        self.id
    }

    /// The answer, once it has arrived.
    pub fn poll(&self) -> Option<&Result<Outputs>> {
        self.answer.get()
    }
}

/// Triggered once for every [`Request`], in [`InferSystems::Receive`].
#[derive(Event, Clone, Debug)]
pub struct Answered {
    /// The request that this answers.
    pub request: RequestId,
    /// The model's outputs, or why there are none.
    pub answer: Result<Outputs>,
}

/// Starts the engine on a task, and again whenever Bevy replaces a lost device.
fn start_engine(
    mut inference: ResMut<Inference>,
    renderer: Option<Res<RenderDevice>>,
    adapter: Option<Res<RenderAdapter>>,
    queue: Option<Res<RenderQueue>>,
) {
    let (Some(device), Some(adapter), Some(queue)) = (renderer, adapter, queue) else {
        inference.gpu = Some(Err(InferError::NoRenderer));
        return;
    };
    if device.is_changed() {
        let adapter = wgpu::Adapter::clone(&adapter);
        let (device, queue) = (device.wgpu_device().clone(), wgpu::Queue::clone(&queue));
        let highest = inference.highest_tier;
        let start = async move { Ok(Gpu::new(&adapter, device, queue, highest)?) };
        inference.starting = Some(AsyncComputeTaskPool::get().spawn(start));
        inference.gpu = None;
        inference.queue.forget_device();
    }
    if let Some(gpu) = inference.starting.as_mut().and_then(check_ready) {
        if let Ok(gpu) = &gpu {
            info!("Networks run on the {} tier: {}", gpu.tier(), gpu.tier_reason());
        }
        inference.starting = None;
        inference.gpu = Some(gpu);
    }
}

fn submit(mut inference: ResMut<Inference>, models: Models) {
    let Inference { gpu, queue, .. } = &mut *inference;
    if let Some(gpu) = gpu {
        queue.submit(gpu.as_ref(), &models);
    }
}

fn receive(mut inference: ResMut<Inference>, mut commands: Commands) {
    let Inference { gpu, queue, .. } = &mut *inference;
    let gpu = gpu.as_ref().and_then(|gpu| gpu.as_ref().ok());
    for (request, answer) in queue.receive(gpu) {
        let answer = request.answer.get_or_init(|| answer).clone();
        let request = request.id;
        commands.trigger(Answered { request, answer });
    }
}
