"""Each engine, set up to run one network with its data resident on the GPU.

An engine prepares in the current folder, and gives the ways in which it can run the network.
The fastest of them counts.
"""

import math
import os
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from . import workloads
from .method import Array, bench, input_flags, median_ms


@dataclass
class Result:
    ms: float
    error: float
    """`||out - ref|| / ||ref||` against PyTorch in float32."""
    megabytes: float | None = None


Measure = Callable[[], Result]
Engine = Callable[[str], Iterator[Measure]]


def reference(net: torch.nn.Module, x: torch.Tensor) -> Array:
    return np.asarray(net(x))


def error(out: Array, expected: Array) -> float:
    difference = np.asarray(out, np.float32).reshape(expected.shape) - expected
    return float(np.linalg.norm(difference) / np.linalg.norm(expected.astype(np.float32)))


def largest(outputs: list[Array]) -> int:
    """The output whose error stands for a model: the last of the largest."""
    return max(reversed(range(len(outputs))), key=lambda index: outputs[index].size)


def bevy_infer(
    binary: Path, model: Path, inputs: dict[str, Array], expected: list[Array], options: list[str]
) -> Measure:
    flags = [str(model), *options, *input_flags(inputs, Path.cwd())]
    done = subprocess.run([binary, "run", *flags, "--out", "."], capture_output=True, text=True)
    # It warns, among other things, when the device lacks the tier that was asked for.
    if done.returncode or "warning" in done.stderr:
        raise RuntimeError(done.stderr)
    distance = error(np.load(f"{largest(expected)}.npy"), expected[largest(expected)])

    def measure() -> Result:
        report = bench(binary, flags)
        return Result(report["ms"], distance, report["bytes"] / 1e6)

    return measure


def ours(name: str, binary: Path, tier: str, precision: str) -> Iterator[Measure]:
    net, x = workloads.build(name)
    workloads.export(net, x, Path("model.onnx"))
    options = ["--tier", tier, "--precision", precision]
    yield bevy_infer(binary, Path("model.onnx"), {"input": x.numpy()}, [reference(net, x)], options)


def cuda_graph(name: str, compiled: bool) -> Iterator[Measure]:
    """PyTorch on cuDNN, replayed as a CUDA graph, in each memory layout."""
    torch.backends.cudnn.benchmark = True
    net, x = workloads.build(name)
    expected = reference(net, x)
    layouts = [torch.channels_last] if x.dim() == 4 else []
    if not (layouts and compiled):
        layouts.append(torch.contiguous_format)

    def capture(layout: torch.memory_format) -> Measure:
        half = workloads.build(name)[0].cuda().half().to(memory_format=layout)
        data = x.cuda().half().contiguous(memory_format=layout)
        forward = torch.compile(half, options={"freezing": True}) if compiled else half
        with torch.no_grad():
            for _ in range(3):
                forward(data)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                out = forward(data)

        def measure(_alive: object = (forward, data)) -> Result:
            ms = median_ms(graph.replay, torch.cuda.synchronize)
            return Result(ms, error(out.float().cpu(), expected))

        return measure

    yield from map(capture, layouts)


def ort_webgpu(name: str) -> Iterator[Measure]:
    """ONNX Runtime's WebGPU provider, on the network converted to half precision."""
    import onnx
    import onnxruntime as ort
    from onnxruntime.transformers.float16 import convert_float_to_float16

    net, x = workloads.build(name)
    expected = reference(net, x)
    workloads.export(net, x, Path("model.onnx"))
    fold = ort.SessionOptions()
    fold.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    fold.optimized_model_filepath = "folded.onnx"
    ort.InferenceSession("model.onnx", fold, providers=["CPUExecutionProvider"])
    model = convert_float_to_float16(onnx.load("folded.onnx"), op_block_list=[]).SerializeToString()

    yield from ort_webgpu_layouts(model, [x.half().numpy()], [expected], np.float16)


@cache
def ort_webgpu_device() -> Any:  # noqa: ANN401 (onnxruntime has no types)
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"  # also where no DRM node lists the GPU
    import onnxruntime as ort
    import onnxruntime_ep_webgpu as plugin

    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    return next(d for d in ort.get_ep_devices() if d.ep_name == plugin.get_ep_name())


def ort_webgpu_layouts(
    model: bytes, inputs: list[Array], expected: list[Array], output_type: type | None = None
) -> Iterator[Measure]:
    """A session in each memory layout, with bound GPU buffers."""
    import onnxruntime as ort

    device = ort_webgpu_device()
    like = [np.empty_like(array, output_type) for array in expected]

    def prepare(layout: str, capture: bool) -> Measure:
        options = ort.SessionOptions()
        options.log_severity_level = 4
        settings = {
            "preferredLayout": layout,
            "enableGraphCapture": str(int(capture)),
            "validationMode": "disabled",
            "enableRobustness": "0",
        }
        options.add_provider_for_devices([device], settings)
        session = ort.InferenceSession(model, options)
        memory = device.memory_info(ort.OrtDeviceMemoryType.DEFAULT)
        allocate = partial(ort.OrtValue.ortvalue_from_shape_and_type, memory_info=memory)
        sources, targets = ([allocate(list(a.shape), a.dtype) for a in s] for s in (inputs, like))
        ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(array) for array in inputs], sources)
        binding = session.io_binding()
        for port, source in zip(session.get_inputs(), sources, strict=True):
            binding.bind_ortvalue_input(port.name, source)
        for port, target in zip(session.get_outputs(), targets, strict=True):
            binding.bind_ortvalue_output(port.name, target)
        hosts = [ort.OrtValue.ortvalue_from_numpy(np.empty_like(array)) for array in like]
        run = partial(session.run_with_iobinding, binding)
        run()

        def measure(_alive: object = sources) -> Result:
            ms = median_ms(run, lambda: ort.copy_tensors(targets, hosts))
            return Result(ms, error(hosts[largest(like)].numpy(), expected[largest(like)]))

        return measure

    for layout in ("NHWC", "NCHW"):
        try:
            yield prepare(layout, capture=True)
        except Exception:  # Capture needs every node on the GPU, and its refusals have no one type.
            yield prepare(layout, capture=False)


class TinyEnds(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Grows a tiny input and thins the output on the GPU, so that host copies cost little."""

    def __init__(self, net: torch.nn.Module, scale: int, thin: bool) -> None:
        super().__init__()
        self.net, self.scale, self.thin = net, scale, thin

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.net(F.interpolate(x, scale_factor=float(self.scale)))
        return F.max_pool2d(y, 1, self.scale) if self.thin else y


class FirstColumns(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Has the input and output sizes of a perceptron, and next to none of its work."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x[:, : self.count]


def ncnn_vulkan(name: str) -> Iterator[Measure]:
    """ncnn on Vulkan. Its Python API takes host data, so the copies' own time is taken off."""
    import ncnn
    import pnnx

    def load(net: torch.nn.Module, x: torch.Tensor) -> Callable[[], Array]:
        # The converter runs the network many times, and its result takes any size of picture.
        sample = x[:, :, :8, :8] if x.dim() == 4 and x.shape[2] != x.shape[3] else x
        workloads.export(net.eval(), sample, Path("model.onnx"))
        shape = f"inputshape={list(sample.shape)}".replace(" ", "")
        converter = Path(pnnx.__file__).with_name("pnnx")
        subprocess.run([converter, "model.onnx", shape], check=True, capture_output=True)
        engine = ncnn.Net()
        engine.opt.use_vulkan_compute = True
        engine.opt.use_fp16_arithmetic = True
        engine.load_param("model.ncnn.param")
        engine.load_model("model.ncnn.bin")
        data = ncnn.Mat((x[0] if x.dim() == 4 else x).numpy()).clone()

        def run() -> Array:
            with engine.create_extractor() as extractor:
                extractor.input("in0", data)
                return np.array(extractor.extract("out0")[1])

        return run

    net, x = workloads.build(name)
    if x.dim() == 4:
        scale = min(math.gcd(*x.shape[2:]), 20 if x.shape[2] > 224 else 4)
        x = x[:, :, ::scale, ::scale].contiguous()
        net, ends = (
            TinyEnds(net, scale, scale > 4),
            TinyEnds(torch.nn.Identity(), scale, True),
        )
    else:
        ends = FirstColumns(net(x).shape[1])
    whole, copies, expected = load(net, x), load(ends, x), reference(net, x)

    def measure() -> Result:
        ms = median_ms(whole) - median_ms(copies)
        return Result(ms, error(whole(), expected))

    yield measure


PEERS: dict[str, Engine] = {
    "ort-webgpu": ort_webgpu,
    "ncnn": ncnn_vulkan,
    "cudnn": partial(cuda_graph, compiled=False),
    "torch.compile": partial(cuda_graph, compiled=True),
}
