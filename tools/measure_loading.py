"""Measures how the time and memory of loading grow with a model's size.

Usage: python tools/measure_loading.py BEVY_INFER
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# A child's peak memory starts at its parent's, so a small process in between takes the figures.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"{usage.ru_utime + usage.ru_stime:.2f} s of CPU, {usage.ru_maxrss / 1e3:.0f} MB at the peak")
"""


def perceptron(layers: int, width: int) -> onnx.ModelProto:
    """Two nodes a layer: a product with weights of its own, and an activation."""
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for i in range(layers):
        weights.append(numpy_helper.from_array(random.random((width, width), np.float32), f"w{i}"))
        nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"sum{i}"]))
        nodes.append(helper.make_node("Tanh", [f"sum{i}"], [f"x{i + 1}"]))
    x, y = (
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [1, width]) for i in (0, layers)
    )
    graph = helper.make_graph(nodes, "perceptron", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the path of the bevy-infer command")
    command = parser.parse_args().command
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        for layers, width in [(1, 16), (500, 16), (5000, 16), (12, 1024), (120, 1024)]:
            onnx.save(perceptron(layers, width), path)
            print(f"{2 * layers} nodes, {path.stat().st_size / 1e6:.1f} MB: ", end="", flush=True)
            subprocess.run([sys.executable, "-c", LAUNCHER, command, "inspect", path], check=True)


if __name__ == "__main__":
    main()
