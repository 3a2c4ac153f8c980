//! Each model's GPU time, in Bevy's diagnostics.

use crate::{GpuTime, Network, NeuralEffect};
use bevy::{
    diagnostic::{Diagnostic, DiagnosticMeasurement, DiagnosticPath, DiagnosticsStore},
    platform::{collections::HashMap, time::Instant},
    prelude::*,
};

/// Records `infer/FILE/gpu_time`: the sum over all entities that run the model of that file name.
pub(crate) fn record_gpu_times(
    entities: Query<(&GpuTime, AnyOf<(&Network, &NeuralEffect)>)>,
    store: Option<ResMut<DiagnosticsStore>>,
) {
    let Some(mut store) = store else { return };
    let mut milliseconds = HashMap::<_, f64>::new();
    for (time, (network, effect)) in &entities {
        let model = network.map(|network| &network.model).or(effect.map(|effect| &effect.model));
        let file = model.and_then(|model| model.path()?.path().file_name()?.to_str());
        *milliseconds.entry(file.unwrap_or("unnamed")).or_default() +=
            time.total.as_secs_f64() * 1e3;
    }
    for (file, value) in milliseconds {
        let path = DiagnosticPath::from_components(["infer", file, "gpu_time"]);
        if store.get(&path).is_none() {
            store.add(Diagnostic::new(path.clone()).with_suffix("ms"));
        }
        if let Some(diagnostic) = store.get_mut(&path).filter(|diagnostic| diagnostic.is_enabled) {
            diagnostic.add_measurement(DiagnosticMeasurement { time: Instant::now(), value });
        }
    }
}
