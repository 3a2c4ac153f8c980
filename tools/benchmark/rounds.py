"""Runs every engine on every network: they prepare side by side, then measure one at a time."""

import contextlib
import multiprocessing
import multiprocessing.connection
import tempfile
from pathlib import Path

import torch

from .engines import Engine, Result

Pipe = multiprocessing.connection.Connection


def serve(engine: Engine, network: str, scratch: str, pipe: Pipe) -> None:
    """Prepares, says so, and measures when told. A failure is sent as its text."""
    torch.set_num_threads(2)
    with contextlib.chdir(tempfile.mkdtemp(dir=scratch)):
        try:
            ways = list(engine(network))
            pipe.send(None)
            pipe.recv()
            pipe.send(min((measure() for measure in ways), key=lambda result: result.ms))
        except Exception as failure:
            pipe.send(repr(failure)[:200])


def receive(pipe: Pipe) -> Result | str | None:
    try:
        message: Result | str | None = pipe.recv()
    except EOFError:
        return "crashed"
    return message


def time_all(networks: list[str], engines: dict[str, Engine]) -> dict[str, dict[str, float]]:
    """Prints a line for each pair, with its ratio to the first engine, and gives the times."""
    # Each has a process of its own, since the engines' GPU runtimes do not all share one well.
    context = multiprocessing.get_context("fork")
    scratch = tempfile.TemporaryDirectory()
    workers = {}
    for network in networks:
        for name, engine in engines.items():
            pipe, far_end = context.Pipe()
            process = context.Process(target=serve, args=(engine, network, scratch.name, far_end))
            process.start()
            far_end.close()
            workers[network, name] = process, pipe
    failures = {job: receive(pipe) for job, (_, pipe) in workers.items()}

    times: dict[str, dict[str, float]] = {network: {} for network in networks}
    for (network, name), (process, pipe) in workers.items():
        if not (result := failures[network, name]):
            pipe.send("go")
            result = receive(pipe)
        # Its teardown must not overlap the next measurement, and is slow.
        process.kill()
        process.join()
        line = f"{Path(network).name:36} {name:14}"
        if isinstance(result, Result):
            times[network][name] = result.ms
            ratio = result.ms / times[network].get(next(iter(engines)), float("nan"))
            memory = "" if result.megabytes is None else f"  {result.megabytes:.0f} MB"
            print(f"{line} {result.ms:8.3f} ms {ratio:6.2f}x  error {result.error:.1e}{memory}")
        else:
            print(f"{line} failed: {result}")
    scratch.cleanup()
    return times
