"""Times the CPU backend beside ONNX Runtime, each on one thread.

ONNX Runtime is called from Python, whose overhead of a few microseconds counts against it.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

Inputs = dict[str, Any]


def read_inputs(case: Path, names: list[str], batch: int | None) -> Inputs:
    """The case's own inputs, with their rows repeated or cut to `batch`."""
    files = (case / f"test_data_set_0/input_{index}.pb" for index in range(len(names)))
    arrays = [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]
    if batch:
        arrays = [np.resize(array, (batch, *array.shape[1:])) for array in arrays]
    return dict(zip(names, arrays, strict=True))


def time_peer(session: onnxruntime.InferenceSession, inputs: Inputs) -> float:
    """As `bevy-infer bench` does it: the median of nine rounds of up to 100 runs."""

    def each(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            session.run(None, inputs)
        return (time.perf_counter() - start) * 1e3 / runs

    each(1)
    runs = int(np.clip(60 / each(1), 1, 100))
    return statistics.median(each(runs) for _ in range(9))


def compare(binary: Path, case: Path, batch: int | None, rounds: int) -> tuple[float, float]:
    """Our milliseconds and the peer's: the least of each over rounds that alternate."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(case / "model.onnx", options, ["CPUExecutionProvider"])
    inputs = read_inputs(case, [port.name for port in session.get_inputs()], batch)
    command = [str(binary), "bench", str(case / "model.onnx"), "--device", "cpu", "--json"]
    with tempfile.TemporaryDirectory() as folder:
        for index, (name, array) in enumerate(inputs.items()):
            np.save(f"{folder}/{index}.npy", array)
            command += ["--input", f"{name}={folder}/{index}.npy"]
        times = [
            (json.loads(subprocess.check_output(command))["ms"], time_peer(session, inputs))
            for _ in range(rounds)
        ]
    return min(ours for ours, _ in times), min(peer for _, peer in times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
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
