"""Times bevy-infer beside ONNX Runtime WebGPU on other models, each as it was exported.

A model is a folder in ONNX's test layout, or the name of a timm architecture.
"""

import argparse
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import onnx
import torch

from . import workloads
from .engines import Engine, Measure, bevy_infer, ort_webgpu_layouts
from .method import Array, case_tensors
from .rounds import time_all


def load_case(name: str) -> tuple[Path, list[Array], list[Array]]:
    """The model's file, its inputs and its reference outputs."""
    folder = Path(name)
    if folder.is_absolute():
        return folder / "model.onnx", case_tensors(folder, "input"), case_tensors(folder, "output")

    import timm

    torch.manual_seed(0)
    net = timm.create_model(name).eval().requires_grad_(False)
    x = torch.rand(1, *net.default_cfg["input_size"])
    workloads.export(net, x, Path("model.onnx"))
    return Path("model.onnx"), [x.numpy()], [net(x).numpy()]


def ours(name: str, binary: Path) -> Iterator[Measure]:
    model, inputs, expected = load_case(name)
    graph = onnx.load(model).graph
    constants = {tensor.name for tensor in graph.initializer}
    ports = [port.name for port in graph.input if port.name not in constants]
    yield bevy_infer(binary, model, dict(zip(ports, inputs, strict=True)), expected, [])


def ort_webgpu(name: str) -> Iterator[Measure]:
    model, inputs, expected = load_case(name)
    yield from ort_webgpu_layouts(model.read_bytes(), inputs, expected)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmark.width", description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of bevy-infer")
    parser.add_argument("models", nargs="+")
    arguments = parser.parse_args()
    models = [str(Path(m).resolve()) if Path(m).is_dir() else m for m in arguments.models]
    engines: dict[str, Engine] = {
        "bevy-infer": partial(ours, binary=arguments.binary.resolve()),
        "ort-webgpu": ort_webgpu,
    }
    times = time_all(models, engines)
    ratios = [row["ort-webgpu"] / row["bevy-infer"] for row in times.values() if len(row) == 2]
    print(f"{len(ratios)} models: {statistics.geometric_mean(ratios):.2f}x by geometric mean")


if __name__ == "__main__":
    main()
