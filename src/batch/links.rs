//! Textures and buffers at the ends of a run. Only the renderer has them, so such a run is an
//! errand that it does after the frame's cameras.

use super::Questions;
use crate::{
    Framing, InferError,
    picture::{Conventions, Picture},
};
use bevy::{prelude::*, render::storage::ShaderBuffer};
use bevy_infer_engine::gpu::{Gpu, Program, Readback};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Connects one item's input or output to an asset.
#[derive(Clone)]
pub(crate) struct Link {
    pub item: usize,
    /// The number of the input or output, and what the user calls it.
    pub port: usize,
    pub name: String,
    pub end: End,
}

#[derive(Clone)]
pub(crate) enum End {
    /// Fills the item's input from the element `start` on.
    Picture {
        image: Handle<Image>,
        picture: Picture,
        conventions: Conventions,
        framing: Framing,
        start: usize,
    },
    Source(Handle<ShaderBuffer>),
    Sink(Handle<ShaderBuffer>),
}

/// The errands that the renderer has yet to collect.
pub(crate) type Errands = Arc<Mutex<Vec<Errand>>>;

pub(crate) struct Errand {
    pub gpu: Gpu,
    pub program: Arc<Mutex<Program>>,
    pub capacity: usize,
    pub questions: Questions,
    pub readback: Readback,
    pub landing: Landing,
}

/// Filled once a run has been submitted.
pub(crate) type Landing = Arc<Mutex<Option<Outcome>>>;

pub(crate) struct Outcome {
    pub readback: Readback,
    /// The items whose links could not be followed.
    pub failures: Vec<(usize, InferError)>,
}

pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
