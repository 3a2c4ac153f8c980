"""Writes benchmark networks to NAME.onnx in the current folder."""

import argparse
from pathlib import Path

from .workloads import WORKLOADS, build, export

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmark.export", description=__doc__)
    parser.add_argument("networks", nargs="+", choices=WORKLOADS)
    for name in parser.parse_args().networks:
        export(*build(name), Path(f"{name}.onnx"))
