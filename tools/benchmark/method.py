"""How every benchmark gets its inputs and takes its times."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

Array = np.ndarray[Any, Any]

# As in `bevy-infer bench`.
ROUNDS = 9
ROUND_MS = 60
MOST_RUNS_A_ROUND = 100


def median_ms(run: Callable[[], object], sync: Callable[[], object] = lambda: None) -> float:
    """Median over rounds of several runs, with the cost of one `sync` taken off."""

    def timed(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            run()
        sync()
        return (time.perf_counter() - start) * 1e3

    timed(2)
    runs = int(np.clip(ROUND_MS / timed(1), 1, MOST_RUNS_A_ROUND))
    return statistics.median((timed(runs) - timed(0)) / runs for _ in range(ROUNDS))


def case_tensors(case: Path, kind: str) -> list[Array]:
    """Each `input` or each `output` of a folder in ONNX's test layout."""
    files = case.glob(f"test_data_set_0/{kind}_*.pb")
    ordered = sorted(files, key=lambda file: int(file.stem.split("_")[1]))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in ordered]


def input_flags(inputs: dict[str, Array], folder: Path) -> list[str]:
    """Saves the inputs in `folder`, and gives the flags that pass them to `bevy-infer`."""
    flags = []
    for index, (name, array) in enumerate(inputs.items()):
        np.save(folder / f"input{index}.npy", array)
        flags += ["--input", f"{name}={folder}/input{index}.npy"]
    return flags


def bench(binary: Path, flags: list[str]) -> dict[str, Any]:
    """The report of `bevy-infer bench`."""
    return dict(json.loads(subprocess.check_output([binary, "bench", *flags, "--json"])))
