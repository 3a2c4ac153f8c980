//! Builds one entity's passes, one at a time.

use super::{
    build::{Build, Compiler},
    frame::Frame,
    pass::Pass,
    recipe::{Fit, Recipe},
};
use crate::{InferError, PrecisionReason, error::Result};
use bevy_infer_engine::Error;

#[derive(Default)]
pub(super) struct Workshop {
    building: Option<(Recipe, Build<Result<Pass>>)>,
    /// The last recipe that failed, so that it is not tried every frame.
    failed: Option<(Recipe, InferError)>,
    /// The last choice of precision, so that a resize does not probe again.
    chosen: Option<(Recipe, PrecisionReason)>,
}

impl Workshop {
    /// The pass that has just been built, if it is of any use for `wanted`. While sizes change
    /// every frame, a stale program is still the closest yet.
    pub fn collect(&mut self, wanted: &Recipe) -> Option<Pass> {
        let built = self.building.as_mut()?.1.poll()?;
        let (recipe, _) = self.building.take()?;
        match built {
            Ok(pass) => {
                self.chosen = Some((recipe, pass.built.reason));
                pass.recipe.is_like(wanted).then_some(pass).inspect(|_| self.failed = None)
            }
            Err(error) => {
                self.failed = Some((recipe, error));
                None
            }
        }
    }

    /// Starts on a pass for `frame`, unless it is busy or that is known to fail.
    pub fn order(&mut self, compiler: &Compiler, frame: &Frame) -> Result<()> {
        let wanted = &frame.recipe;
        if self.building.is_none() && self.failed.as_ref().is_none_or(|(r, _)| r != wanted) {
            let chosen = self.chosen.as_ref().filter(|(recipe, _)| recipe.is_like(wanted));
            let (job, recipe, reason) = (frame.job.clone(), wanted.clone(), chosen.map(|c| c.1));
            let build = Build::start(compiler, |compiler| async move {
                let built = recipe.build(&compiler, reason).await?;
                let gpu = &compiler.gpu;
                Ok(gpu.await_errors(|| Pass::new(gpu, built, job, recipe)).await?)
            });
            self.building = Some((wanted.clone(), build));
        }
        // New tensor values may cure a failure, but until they do it stands.
        match &self.failed {
            Some((recipe, error))
                if recipe.fit(wanted, |_, a, b| a.ty() == b.ty()) == Fit::Exact =>
            {
                Err(error.clone())
            }
            _ => Ok(()),
        }
    }

    /// Notes that `pass` has failed while it ran.
    pub fn recall(&mut self, pass: &Pass, error: Error) {
        let recipe = pass.recipe.clone();
        if error == Error::Overflow && !matches!(pass.built.reason, PrecisionReason::Pinned(_)) {
            self.chosen = Some((recipe, PrecisionReason::Overflowed));
            // A resize may be under way, in the precision that has just failed.
            self.building = None;
        } else {
            self.failed = Some((recipe, error.into()));
        }
    }

    pub fn progress(&self) -> Option<f32> {
        self.building.as_ref().map(|(_, build)| build.progress())
    }
}
