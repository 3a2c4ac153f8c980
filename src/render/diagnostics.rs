//! Each model's GPU time and memory, in Bevy's diagnostics.

use crate::{GpuTime, Network, NeuralEffect, RunningProgram};
use bevy::{
    diagnostic::{Diagnostic, DiagnosticMeasurement, DiagnosticPath, DiagnosticsStore},
    platform::{collections::HashMap, time::Instant},
    prelude::*,
};

type Measured<'a> =
    (&'a RunningProgram, Option<&'a GpuTime>, AnyOf<(&'a Network, &'a NeuralEffect)>);

/// Records `infer/FILE/gpu_time` and `infer/FILE/gpu_memory`: the sums over all entities that run
/// the model of that file name.
pub(crate) fn record(entities: Query<Measured>, store: Option<ResMut<DiagnosticsStore>>) {
    let Some(mut store) = store else { return };
    let mut sums = HashMap::<_, f64>::new();
    for (program, time, (network, effect)) in &entities {
        let model = network.map(|network| &network.model).or(effect.map(|effect| &effect.model));
        let file = model.and_then(|model| model.path()?.path().file_name()?.to_str());
        let file = file.unwrap_or("unnamed");
        *sums.entry((file, "gpu_memory", "MB")).or_default() += program.bytes as f64 / 1e6;
        if let Some(time) = time {
            *sums.entry((file, "gpu_time", "ms")).or_default() += time.total.as_secs_f64() * 1e3;
        }
    }
    for ((file, name, unit), value) in sums {
        let path = DiagnosticPath::from_components(["infer", file, name]);
        if store.get(&path).is_none() {
            store.add(Diagnostic::new(path.clone()).with_suffix(unit));
        }
        if let Some(diagnostic) = store.get_mut(&path).filter(|diagnostic| diagnostic.is_enabled) {
            diagnostic.add_measurement(DiagnosticMeasurement { time: Instant::now(), value });
        }
    }
}
