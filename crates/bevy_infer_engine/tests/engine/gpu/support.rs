//! Devices at each tier, and graphs with the CPU's results to hold the GPU against.

use std::sync::LazyLock;

use bevy_infer_engine::{
    Builder, DType, Graph, Tensor, TensorType, Value, cpu,
    gpu::{Gpu, Kernels, Options, Precision, Program, Tier},
    graph::{Conv, ConvAxis, Reduction},
};
use fastrand::Rng;

static ADAPTER: LazyLock<wgpu::Adapter> = LazyLock::new(|| {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    pollster::block_on(instance.request_adapter(&Default::default())).expect("a GPU adapter")
});

pub fn open(tier: Tier, required_limits: wgpu::Limits) -> Gpu {
    let descriptor = wgpu::DeviceDescriptor {
        required_features: if tier == Tier::Baseline {
            Default::default()
        } else {
            ADAPTER.features()
        },
        required_limits,
        // SAFETY: the only experimental feature in use is checked when the `Gpu` is made.
        experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
        ..Default::default()
    };
    let (device, queue) = pollster::block_on(ADAPTER.request_device(&descriptor)).unwrap();
    Gpu::new(&ADAPTER, device, queue, tier).unwrap()
}

/// A device with WebGPU's default limits and no feature.
pub static BASELINE: LazyLock<Gpu> = LazyLock::new(|| open(Tier::Baseline, Default::default()));
pub static EXTENDED: LazyLock<Gpu> = LazyLock::new(|| open(Tier::Extended, ADAPTER.limits()));
/// The adapter's best tier, which must be `BEVY_INFER_TEST_TIER` if that is set.
pub static BEST: LazyLock<Gpu> = LazyLock::new(|| {
    let gpu = open(Tier::Matrix, ADAPTER.limits());
    if let Ok(wanted) = std::env::var("BEVY_INFER_TEST_TIER") {
        assert_eq!(gpu.tier().to_string(), wanted, "{}", gpu.tier_reason());
    }
    gpu
});

pub const FULL: Options =
    Options { precision: Precision::Full, kernels: Kernels::Tuned, tiling_rank: 0 };
pub const HALF: Options = Options { precision: Precision::Half, ..FULL };
pub const REFERENCE: Options = Options { kernels: Kernels::Reference, ..FULL };

/// Every tier and precision, and the reference kernels.
pub fn configurations() -> [(&'static Gpu, Options); 7] {
    [
        (&BEST, HALF),
        (&BASELINE, FULL),
        (&EXTENDED, HALF),
        (&BEST, FULL),
        (&BASELINE, HALF),
        (&EXTENDED, FULL),
        (&BASELINE, REFERENCE),
    ]
}

/// The seeds of a property test: `0..count`, or the range in `BEVY_INFER_TEST_SEEDS`, as `0..5000`.
pub fn seeds(count: u64) -> std::ops::Range<u64> {
    std::env::var("BEVY_INFER_TEST_SEEDS").map_or(0..count, |range| {
        let (first, end) = range.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    })
}

/// A graph under construction, with data for its inputs.
pub struct Case {
    pub b: Builder,
    pub rng: Rng,
    pub inputs: Vec<Tensor>,
    seed: u64,
}

impl Case {
    pub fn new(seed: u64) -> Self {
        Self { b: Builder::new(), rng: Rng::with_seed(seed), inputs: Vec::new(), seed }
    }

    pub fn noise(&mut self, shape: &[usize], scale: f32) -> Tensor {
        let elements =
            (0..shape.iter().product()).map(|_: usize| (self.rng.f32() * 2.0 - 1.0) * scale);
        Tensor::new(shape, elements.collect()).unwrap()
    }

    pub fn input(&mut self, shape: &[usize]) -> Value {
        let tensor = self.noise(shape, 1.0);
        self.input_of(tensor)
    }

    pub fn input_of(&mut self, tensor: Tensor) -> Value {
        let value = self.b.input(format!("x{}", self.inputs.len()), tensor.ty().clone()).unwrap();
        self.inputs.push(tensor);
        value
    }

    pub fn constant(&mut self, shape: &[usize], scale: f32) -> Value {
        let tensor = self.noise(shape, scale);
        self.b.constant(tensor)
    }

    /// A square 2D convolution with a bias, whose results are about as large as its inputs.
    pub fn conv(
        &mut self,
        x: Value,
        outputs: usize,
        taps: usize,
        stride: usize,
        pad: isize,
    ) -> Value {
        let inputs = self.b.shape(x)[1];
        let scale = (3.0 / (inputs * taps * taps) as f32).sqrt();
        let weights = self.constant(&[outputs, inputs, taps, taps], scale);
        let bias = self.constant(&[outputs, 1, 1], 0.2);
        let axis = ConvAxis { stride, pad_before: pad, pad_after: pad, ..Default::default() };
        let sums = self.b.conv(x, weights, Conv { axes: vec![axis; 2], groups: 1 }).unwrap();
        self.b.add(sums, bias).unwrap()
    }

    pub fn instance_norm(&mut self, x: Value) -> Value {
        let [gamma, beta] =
            [1.0, 0.5].map(|scale| self.constant(&[self.b.shape(x)[1], 1, 1], scale));
        let b = &self.b;
        let [mean, variance] =
            [Reduction::Mean, Reduction::Variance].map(|kind| b.reduce(kind, x, &[2, 3]).unwrap());
        let scale = b.div(gamma, b.sqrt(b.add(variance, 1e-5).unwrap()).unwrap()).unwrap();
        b.add(b.mul(b.sub(x, mean).unwrap(), scale).unwrap(), beta).unwrap()
    }

    pub fn finish(self, outputs: &[Value]) -> Expected {
        outputs.iter().for_each(|&value| self.b.output("y", value));
        let graph = self.b.finish();
        let outputs = cpu::evaluate(&graph, &self.inputs, 0).unwrap();
        Expected { graph, inputs: self.inputs, outputs, seed: self.seed }
    }
}

/// A graph, inputs, and what the CPU makes of them.
pub struct Expected {
    pub graph: Graph,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    seed: u64,
}

impl Expected {
    /// Runs on poisoned buffers. Each error is measured against the output's largest value.
    pub fn check(&self, gpu: &Gpu, options: &Options) -> Program {
        let context = format!("seed {} on {} with {options:?}", self.seed, gpu.tier());
        let program =
            gpu.compile(&self.graph, options).unwrap_or_else(|error| panic!("{context}: {error}"));
        program.poison();
        let outputs =
            program.run(&self.inputs).unwrap_or_else(|error| panic!("{context}: {error}"));
        let tolerance = if options.precision == Precision::Half { 5e-3 } else { 2e-5 };
        for (got, expected) in outputs.iter().zip(&self.outputs) {
            assert_eq!(got.ty(), expected.ty());
            if !expected.dtype().is_float() {
                assert_eq!(got, expected, "{context}");
                continue;
            }
            let (got, expected) = (got.to_vec::<f32>(), expected.to_vec::<f32>());
            let bound = tolerance * expected.iter().fold(0.1f32, |most, x| most.max(x.abs()));
            let is_close = |i: &usize| (got[*i] - expected[*i]).abs() <= bound;
            if let Some(i) = (0..got.len()).find(|i| !is_close(i)) {
                let labels = labels(&program).join("\n");
                panic!("{context}: element {i} is {}, not {}\n{labels}", got[i], expected[i]);
            }
        }
        program
    }

    pub fn check_everywhere(&self) {
        for (gpu, options) in configurations() {
            self.check(gpu, &options);
        }
    }
}

pub fn labels(program: &Program) -> Vec<&str> {
    (0..program.dispatch_count()).map(|index| program.dispatch_label(index)).collect()
}

pub fn f32_type(shape: &[usize]) -> TensorType {
    TensorType::new(DType::F32, shape)
}
