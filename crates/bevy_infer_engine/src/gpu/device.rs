//! A wgpu device, at the best tier that it runs correctly.

use std::{
    sync::{
        Arc,
        mpsc::{RecvTimeoutError, channel},
    },
    time::Duration,
};

use super::{Kernels, Options, Precision, Program, Tier, cache::Cache, target::Target};
use crate::{
    Builder, DType, Error, Graph, Result, Tensor, TensorType,
    graph::{Conv, ConvAxis},
};

/// A browser's one thread must never wait.
const IN_BROWSER: bool = cfg!(target_family = "wasm");

/// Compiles graphs for one device. Clones share their pipelines and weights.
#[derive(Clone)]
pub struct Gpu {
    pub(super) device: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    pub(super) cache: Arc<Cache>,
    pub(super) checks_shaders: bool,
    pub(super) target: Arc<Target>,
    tier_reason: Arc<str>,
}

impl Gpu {
    /// Takes the best tier, up to `highest`, that the device has and computes correctly with.
    ///
    /// This blocks while it tries the tier, so call it off the main thread. A browser has no
    /// matrix tier, and is taken at its word.
    pub fn new(
        adapter: &wgpu::Adapter,
        device: wgpu::Device,
        queue: wgpu::Queue,
        highest: Tier,
    ) -> Result<Self> {
        Self::at_best_tier(adapter, device, queue, highest, Self::check_tier)
    }

    fn at_best_tier(
        adapter: &wgpu::Adapter,
        device: wgpu::Device,
        queue: wgpu::Queue,
        highest: Tier,
        check: fn(&Self) -> Result<()>,
    ) -> Result<Self> {
        let mut reason = match highest {
            Tier::Matrix => "the device has all that it needs".to_owned(),
            _ => "the highest tier allowed".to_owned(),
        };
        for tier in [Tier::Matrix, Tier::Extended, Tier::Baseline]
            .into_iter()
            .filter(|&tier| tier <= highest)
        {
            let attempt = Target::new(adapter, &device, tier).and_then(|target| {
                let gpu = Self {
                    device: device.clone(),
                    queue: queue.clone(),
                    cache: Arc::default(),
                    checks_shaders: std::env::var_os("BEVY_INFER_SHADER_CHECKS").is_some(),
                    target: Arc::new(target),
                    tier_reason: reason.as_str().into(),
                };
                if tier > Tier::Baseline && !IN_BROWSER {
                    check(&gpu)
                        .map_err(|error| format!("the {tier} tier failed its check: {error}"))?;
                }
                Ok(gpu)
            });
            match attempt {
                Ok(gpu) => return Ok(gpu),
                Err(why_not) => reason = why_not,
            }
        }
        Err(Error::Device(reason))
    }

    /// The same device, with wgpu's bounds checks in every shader. Kernels do not need them; they
    /// are for finding faults. The environment variable `BEVY_INFER_SHADER_CHECKS` turns them on too.
    #[must_use]
    pub fn with_shader_checks(&self) -> Self {
        Self { checks_shaders: true, cache: Arc::default(), ..self.clone() }
    }

    /// The tier in use.
    pub fn tier(&self) -> Tier {
        self.target.tier
    }

    /// Why the tier is no higher.
    pub fn tier_reason(&self) -> &str {
        &self.tier_reason
    }

    /// The device that programs run on.
    pub fn device(&self) -> &wgpu::Device {
        &self.device
    }

    /// The queue that programs write their inputs through.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.queue
    }

    /// How many pipelines are compiled and kept.
    pub fn pipeline_count(&self) -> usize {
        self.cache.pipeline_count()
    }

    /// Optimises and plans `graph`, compiles its kernels and allocates its buffers.
    ///
    /// This blocks, for seconds when the driver has not seen the kernels, so call it off the main
    /// thread.
    pub fn compile(&self, graph: &Graph, options: &Options) -> Result<Program> {
        self.plan(graph, options)?.finish()
    }

    /// Runs `work`, which uses the device. A refused allocation or any other of wgpu's errors comes
    /// back from here, and does not reach the app's handler, which may quit.
    ///
    /// A browser reports errors later, so there they are left to an enclosing
    /// [`await_errors`](Self::await_errors).
    pub fn catch_errors<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        catch_errors(&self.device, work)
    }

    /// As [`catch_errors`](Self::catch_errors), but in a browser too.
    pub async fn await_errors<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        // By now, what the device refused has been cached as if it were sound.
        scoped(&self.device, work).await.inspect_err(|_| self.cache.clear())
    }

    /// Compares a tuned convolution with the reference kernel, on numbers that f16 holds exactly.
    fn check_tier(&self) -> Result<()> {
        let pattern = |shape: [usize; 4]| {
            let elements =
                (0..shape.iter().product()).map(|i: usize| (i * i % 251 % 7) as f32 - 3.0);
            Tensor::new(shape, elements.collect())
        };
        let b = Builder::new();
        let data = pattern([1, 32, 9, 19])?;
        let input = b.input("data", TensorType::new(DType::F32, data.shape()))?;
        let conv = Conv { axes: vec![ConvAxis::default(); 2], groups: 1 };
        b.output("result", b.conv(input, b.constant(pattern([32, 32, 2, 2])?), conv)?);
        let graph = b.finish();

        let run = |precision, kernels| {
            let options = Options { precision, kernels, ..Options::default() };
            self.compile(&graph, &options)?.run(std::slice::from_ref(&data))
        };
        let [tuned, reference] =
            [run(Precision::Half, Kernels::Tuned)?, run(Precision::Full, Kernels::Reference)?];
        if tuned[0].as_slice::<f32>() != reference[0].as_slice::<f32>() {
            return Err(Error::Device("its convolution gave wrong results".into()));
        }
        Ok(())
    }

    /// Records and submits some work, and blocks until it is done.
    pub(super) fn execute(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<()> {
        catch_errors(&self.device, || {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            record(&mut encoder);
            self.queue.submit([encoder.finish()])
        })?;
        let (sender, done) = channel();
        self.queue.on_submitted_work_done(move || _ = sender.send(()));
        // wgpu lets no other thread submit during a wait, which would hold up an app's frames.
        loop {
            self.device.poll(wgpu::PollType::Poll).map_err(|e| Error::Device(e.to_string()))?;
            if done.recv_timeout(Duration::from_micros(200)) != Err(RecvTimeoutError::Timeout) {
                return Ok(());
            }
        }
    }
}

/// Runs `work` so that wgpu's errors come back here, and not to the app's handler, which may quit.
pub(super) fn catch_errors<T>(device: &wgpu::Device, work: impl FnOnce() -> T) -> Result<T> {
    if IN_BROWSER { Ok(work()) } else { pollster::block_on(scoped(device, work)) }
}

async fn scoped<T>(device: &wgpu::Device, work: impl FnOnce() -> T) -> Result<T> {
    use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
    // All scopes end before any wait, or they would take in the errors of other work.
    let (result, verdicts) = {
        let filters = [Validation, Internal, OutOfMemory];
        let [outer, middle, inner] = filters.map(|filter| device.push_error_scope(filter));
        (work(), [inner.pop(), middle.pop(), outer.pop()])
    };
    for verdict in verdicts {
        if let Some(error) = verdict.await {
            return Err(Error::Device(error.to_string()));
        }
    }
    Ok(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The start-up check, on a driver whose matrix kernels do nothing.
    fn check_on_a_faulty_driver(gpu: &Gpu) -> Result<()> {
        gpu.check_tier()?;
        gpu.cache.disable(&gpu.device, |source| source.contains("coopMultiplyAdd"));
        gpu.check_tier()
    }

    #[test]
    fn a_driver_that_gets_matrices_wrong_drops_a_tier() {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
        let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
        let descriptor = wgpu::DeviceDescriptor {
            required_features: adapter.features(),
            required_limits: adapter.limits(),
            // SAFETY: the only experimental feature in use is checked when the `Gpu` is made.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
        let [sound, faulty] = [Gpu::check_tier, check_on_a_faulty_driver].map(|check| {
            Gpu::at_best_tier(&adapter, device.clone(), queue.clone(), Tier::Matrix, check).unwrap()
        });
        assert_eq!(faulty.tier(), Tier::Extended);
        if sound.tier() == Tier::Matrix {
            assert!(faulty.tier_reason().contains("wrong results"), "{}", faulty.tier_reason());
        }
    }
}
