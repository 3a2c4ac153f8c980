//! The flags that choose where and how a model runs, and running it there.

use anyhow::Context;
use bevy_infer_engine::{
    Argument, DType, Error, Graph, Model, Result, Tensor, cpu,
    gpu::{Gpu, Kernels, Options, Precision, Program, Tier},
    graph::Op,
    onnx::Lowered,
};

/// The flags that every command takes.
#[derive(clap::Args)]
pub struct Settings {
    /// Where the model runs
    #[arg(long, global = true, value_enum, default_value_t = Device::Gpu)]
    pub device: Device,
    /// How the GPU stores activations and weights
    #[arg(long, global = true, value_name = "full|half", default_value_t)]
    pub precision: Precision,
    /// The highest tier of GPU features to use [default: the best that the device has]
    #[arg(long, global = true, value_name = "baseline|extended|matrix")]
    pub tier: Option<Tier>,
    /// Which GPU kernels run; `reference` is slow, for finding faults
    #[arg(long, global = true, value_name = "tuned|reference", default_value_t)]
    pub kernels: Kernels,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Device {
    Gpu,
    Cpu,
}

/// A device, ready to run models.
#[derive(Clone)]
pub struct Backend {
    /// Absent with `--device cpu`.
    pub gpu: Option<Gpu>,
    pub options: Options,
    /// The device and tier, in words.
    pub description: String,
}

/// One run of a model.
pub struct Outcome {
    pub graph: Graph,
    pub outputs: Vec<Tensor>,
    pub wholly_on_gpu: bool,
}

impl Settings {
    pub fn open(&self) -> anyhow::Result<Backend> {
        let options =
            Options { precision: self.precision, kernels: self.kernels, ..Options::default() };
        if self.device == Device::Cpu {
            return Ok(Backend { gpu: None, options, description: "the CPU".into() });
        }
        let instance =
            wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let wanted = wgpu::RequestAdapterOptions {
            power_preference: wgpu::PowerPreference::from_env()
                .unwrap_or(wgpu::PowerPreference::HighPerformance),
            ..Default::default()
        };
        let adapter = pollster::block_on(instance.request_adapter(&wanted))
            .context("no GPU was found; install a driver, or pass `--device cpu`")?;
        let highest = self.tier.unwrap_or(Tier::Matrix);
        let descriptor = match highest {
            // Timestamps serve `bench` alone; no kernel depends on them.
            Tier::Baseline => wgpu::DeviceDescriptor {
                required_features: adapter.features() & wgpu::Features::TIMESTAMP_QUERY,
                ..Default::default()
            },
            _ => wgpu::DeviceDescriptor {
                // Mappable buffers would leave a discrete GPU's own memory.
                required_features: adapter.features() - wgpu::Features::MAPPABLE_PRIMARY_BUFFERS,
                required_limits: adapter.limits(),
                // SAFETY: the engine's one experimental feature is cooperative matrices, which
                // only its own kernels use, once they have passed a check on this device.
                experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
                ..Default::default()
            },
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))?;
        let gpu = Gpu::new(&adapter, device, queue, highest)?;
        if self.tier.is_some_and(|asked| gpu.tier() < asked) {
            eprintln!("warning: using the {} tier: {}", gpu.tier(), gpu.tier_reason());
        }
        let description = format!(
            "{}, {} tier, {} precision",
            adapter.get_info().name,
            gpu.tier(),
            self.precision
        );
        Ok(Backend { gpu: Some(gpu), options, description })
    }
}

impl Backend {
    pub fn lower(&self, model: &Model, inputs: &[Tensor]) -> Result<Lowered> {
        model.check_supported()?;
        let arguments: Vec<_> = inputs.iter().cloned().map(Argument::Data).collect();
        model.lower_with(&arguments, None, &|part, inputs| {
            // Without products, the CPU is done before a shader could be compiled.
            let heavy = part.values().any(|v| matches!(part.node(v).op, Op::Conv(_) | Op::MatMul));
            let program = if heavy { self.compile(part)? } else { None };
            execute(program.as_ref(), part, inputs, 0)
        })
    }

    /// The GPU's program for `graph`, unless the graph is to run on the CPU.
    pub fn compile(&self, graph: &Graph) -> Result<Option<Program>> {
        let has_f64 = || graph.values().any(|value| graph.ty(value).dtype == DType::F64);
        match self.gpu.as_ref().map(|gpu| gpu.compile(graph, &self.options)) {
            Some(Err(Error::Unsupported(_))) if has_f64() => Ok(None),
            result => result.transpose(),
        }
    }

    pub fn run(&self, model: &Model, inputs: &[Tensor], seed: u64) -> Result<Outcome> {
        let Lowered { graph, host_nodes } = self.lower(model, inputs)?;
        let program = self.compile(&graph)?;
        let outputs = execute(program.as_ref(), &graph, inputs, seed)?;
        Ok(Outcome { graph, outputs, wholly_on_gpu: program.is_some() && host_nodes.is_empty() })
    }
}

fn execute(
    program: Option<&Program>,
    graph: &Graph,
    inputs: &[Tensor],
    seed: u64,
) -> Result<Vec<Tensor>> {
    let Some(program) = program else {
        let mut program = cpu::Program::new(graph)?;
        program.set_seed(seed);
        return program.run(inputs);
    };
    program.set_seed(seed);
    program.run(inputs)
}
