//! The order in which networks run: each after those whose results it reads.

use super::job::Job;
use crate::EffectStage;
use bevy::{asset::UntypedAssetId, platform::collections::HashSet, prelude::*};

#[derive(Default)]
pub(super) struct Order {
    /// These run first, so that cameras see their results in the same frame.
    pub before_cameras: Vec<Entity>,
    /// Those that upscale come first, and each chain is in its order.
    pub effects: Vec<Entity>,
    /// These read, directly or not, what a camera renders.
    pub after_cameras: Vec<Entity>,
}

impl Order {
    pub fn new<'a>(
        jobs: impl Iterator<Item = (Entity, &'a Job)>,
        camera_targets: impl Iterator<Item = UntypedAssetId>,
    ) -> Self {
        let (mut effects, mut networks): (Vec<_>, Vec<_>) =
            jobs.partition(|(_, job)| job.camera.is_some());
        networks.sort_by_key(|&(entity, _)| entity.index());
        let effect_outputs = effects.iter().flat_map(|(_, job)| job.writes());
        let mut late: HashSet<_> = camera_targets.chain(effect_outputs).collect();
        effects.sort_by_key(|(_, job)| {
            job.camera
                .as_ref()
                .map(|camera| (camera.effect.stage != EffectStage::Upscale, camera.rank))
        });
        let effects = effects.into_iter().map(|(entity, _)| entity).collect();
        let mut order = Self { effects, ..default() };
        while !networks.is_empty() {
            let waits = |&(entity, job): &(Entity, &Job)| {
                let others = networks.iter().filter(|&&(other, _)| other != entity);
                let mut written = others.flat_map(|(_, other)| other.writes());
                written.any(|written| job.reads().any(|read| read == written))
            };
            // In a cycle one of them has to read the last frame's result.
            let next = networks.iter().position(|network| !waits(network)).unwrap_or(0);
            let (entity, job) = networks.remove(next);
            if job.reads().chain(job.writes()).any(|asset| late.contains(&asset)) {
                late.extend(job.writes());
                order.after_cameras.push(entity);
            } else {
                order.before_cameras.push(entity);
            }
        }
        order
    }
}
