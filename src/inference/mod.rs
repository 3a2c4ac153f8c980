//! The [`Inference`] resource: one-off requests to models.

#[cfg(feature = "render")]
mod engine;
mod lane;
mod question;
mod queue;

pub use question::Question;

use crate::{
    Device, InferSystems, NeuralModel, Outputs, Tensor, Tier, assets::Models, batch::Backend,
    error::Result,
};
use bevy::{asset::AssetEventSystems, prelude::*};
use lane::Pending;
use queue::Queue;
use std::sync::{Arc, OnceLock};

pub(crate) fn add_to(app: &mut App, highest_tier: Tier) {
    // An asset that a request finds must reach the renderer in the same frame.
    app.configure_sets(PostUpdate, InferSystems::Submit.before(AssetEventSystems))
        .add_systems(PreUpdate, receive.in_set(InferSystems::Receive))
        .add_systems(PostUpdate, submit.in_set(InferSystems::Submit))
        .insert_resource(Inference { backend: default(), queue: default(), submitted: 0 });
    #[cfg(feature = "render")]
    app.add_systems(
        PreUpdate,
        engine::start.with_input(highest_tier).before(receive).in_set(InferSystems::Receive),
    );
    #[cfg(not(feature = "render"))]
    let _ = highest_tier;
}

/// Runs models on request, and says what the GPU can do.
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
    pub(crate) backend: Backend,
    queue: Queue,
    submitted: u64,
}

impl Inference {
    /// Asks for one run of a model, in full precision unless its settings pin half. A frame's
    /// questions to one model, with the same shapes, run as one batch.
    ///
    /// The answer, or the error, comes both as an [`Answered`] event and through the returned
    /// [`Request`], which may be dropped.
    pub fn ask(&mut self, question: Question) -> Request {
        let request = self.request();
        self.queue.waiting.push(Pending { request: request.clone(), question });
        request
    }

    /// [`Self::ask`], for inputs that are all tensors.
    pub fn submit<N: Into<String>>(
        &mut self,
        model: &Handle<NeuralModel>,
        inputs: impl IntoIterator<Item = (N, Tensor)>,
    ) -> Request {
        self.ask(Question::new(model.clone()).with_tensors(inputs))
    }

    /// Runs `model` on the CPU, and blocks for its outputs. The first call with each set of shapes
    /// also builds a program.
    ///
    /// # Errors
    /// If the inputs do not fit the model, or the CPU cannot run it.
    pub fn run_blocking<N: Into<String>>(
        &mut self,
        model: &NeuralModel,
        inputs: impl IntoIterator<Item = (N, Tensor)>,
    ) -> Result<Outputs> {
        let question = Question::new(default()).with_tensors(inputs).on(Device::Cpu);
        let resolved = question.resolve(
            model,
            #[cfg(feature = "render")]
            None,
        )?;
        let pending = Pending { request: self.request(), question };
        self.queue.run(&self.backend, pending, resolved.expect("tensors need no loading"))
    }

    fn request(&mut self) -> Request {
        self.submitted += 1;
        Request { id: RequestId(self.submitted), answer: Arc::default() }
    }

    fn hand_out(&mut self, mut commands: Commands) {
        for (request, answer) in self.queue.take_replies() {
            let answer = request.answer.get_or_init(|| answer).clone();
            commands.trigger(Answered { request: request.id, answer });
        }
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

/// Triggered once for every [`Request`], in [`InferSystems::Submit`] if the CPU answers it, and
/// in [`InferSystems::Receive`] if the GPU does.
#[derive(Event, Clone, Debug)]
pub struct Answered {
    /// The request that this answers.
    pub request: RequestId,
    /// The model's outputs, or why there are none.
    pub answer: Result<Outputs>,
}

fn submit(
    mut inference: ResMut<Inference>,
    models: Models,
    #[cfg(feature = "render")] assets: crate::assets::LinkedAssets,
    commands: Commands,
) {
    let Inference { backend, queue, .. } = &mut *inference;
    queue.submit(backend, &models, |Pending { question, .. }| {
        let Some(model) = models.get(&question.model)? else { return Ok(None) };
        question.resolve(
            model,
            #[cfg(feature = "render")]
            Some(&assets),
        )
    });
    inference.hand_out(commands);
}

fn receive(mut inference: ResMut<Inference>, commands: Commands) {
    inference.queue.receive();
    inference.hand_out(commands);
}
