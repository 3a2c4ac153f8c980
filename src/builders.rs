//! The threads on which programs are built.
//!
//! A build blocks for seconds. On Bevy's pool, which may be one thread, the game's own pipelines
//! and tasks would wait for it.

use bevy::tasks::{TaskPool, TaskPoolBuilder};
use std::sync::LazyLock;

/// For networks and effects.
pub(crate) static FOR_FRAMES: LazyLock<TaskPool> = LazyLock::new(pool);
/// For agents and requests, whose builds are mostly short and should not wait for the others.
pub(crate) static FOR_BATCHES: LazyLock<TaskPool> = LazyLock::new(pool);

fn pool() -> TaskPool {
    TaskPoolBuilder::new().num_threads(2).thread_name("Neural network builder".into()).build()
}
