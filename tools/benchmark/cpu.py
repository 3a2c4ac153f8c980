"""Times the CPU backend beside ONNX Runtime, each on one thread.

ONNX Runtime is called from Python, whose overhead of a few microseconds counts against it.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

from .method import bench, case_tensors, input_flags, median_ms


def compare(binary: Path, case: Path, batch: int | None, rounds: int) -> tuple[float, float]:
    """Our milliseconds and the peer's: the least of each over rounds that alternate."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(case / "model.onnx", options, ["CPUExecutionProvider"])
    arrays = case_tensors(case, "input")
    if batch:
        arrays = [np.resize(array, (batch, *array.shape[1:])) for array in arrays]
    inputs = {port.name: array for port, array in zip(session.get_inputs(), arrays, strict=True)}
    with tempfile.TemporaryDirectory() as folder:
        flags = [str(case / "model.onnx"), "--device", "cpu", *input_flags(inputs, Path(folder))]
        times = [
            (bench(binary, flags)["ms"], median_ms(lambda: session.run(None, inputs)))
            for _ in range(rounds)
        ]
    return min(ours for ours, _ in times), min(peer for _, peer in times)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmark.cpu", description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of bevy-infer")
    parser.add_argument("cases", type=Path, nargs="+", help="folders in ONNX's test layout")
    parser.add_argument("--batch", type=int, help="the number of agents")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{'':40} {'ours, ms':>10} {'ORT, ms':>10}  speed")
    for case in arguments.cases:
        ours, peer = compare(arguments.binary.resolve(), case, arguments.batch, arguments.rounds)
        print(f"{case.name:40} {ours:10.4f} {peer:10.4f} {peer / ours:5.2f}x", flush=True)


if __name__ == "__main__":
    main()
