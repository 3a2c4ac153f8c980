"""Times bevy-infer beside other engines, and prints times, errors and ratios."""

import argparse
from functools import partial
from pathlib import Path

from .engines import PEERS, Engine, ours
from .rounds import time_all
from .workloads import WORKLOADS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmark", description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of bevy-infer")
    parser.add_argument("--networks", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument(
        "--ours",
        nargs="+",
        metavar="TIER/PRECISION",
        default=["matrix/half", "extended/half", "extended/full"],
        help="ratios are to the first",
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    engines: dict[str, Engine] = {}
    for setting in arguments.ours:
        tier, precision = setting.split("/")
        binary = arguments.binary.resolve()
        engines[setting] = partial(ours, binary=binary, tier=tier, precision=precision)
    engines |= {peer: PEERS[peer] for peer in arguments.peers}
    time_all(arguments.networks, engines)


if __name__ == "__main__":
    main()
