#!/usr/bin/env python3
"""Trains a network that repaints frames in the style of a painting, and saves it as ONNX."""

import argparse
import math
import sys
import time
from pathlib import Path

import torch
from PIL import Image, ImageOps

from style.content import Content
from style.export import export
from style.losses import PerceptualLoss, Vgg
from style.measure import check
from style.network import CELL, SIZES, StyleNetwork
from style.pictures import open_picture, pictures_in, to_picture, to_tensor
from style.trainer import Goals, Trainer, content_side

REPORT_SECONDS = 20
SAMPLE_SIZE = (1280, 720)


def non_negative(text: str) -> float:
    number = float(text)
    if not 0 <= number < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a number of at least 0")
    return number


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("painting", type=Path, help="the picture whose style to learn")
    add("content", type=Path, nargs="+", help="folders of photos or game screenshots")
    add("--out", type=Path, required=True, help="the .onnx file to write")
    add("--work", type=Path, default="target/styles", help="folder for checkpoints and previews")
    add("--minutes", type=non_negative, default=10, help="training time, resumed runs included")
    add("--resume", action="store_true", help="go on from the checkpoint")
    add("--size", choices=SIZES, default="medium", help="size of the network")
    add("--canvas", action=argparse.BooleanOptionalAction, default=True, help="paint flat areas")
    add("--stroke-scale", type=non_negative, default=1, help="2 makes strokes twice as large")
    add("--likeness", type=non_negative, default=0.45, help="0 is abstract, 1 the plain frame")
    add("--colour-weight", type=non_negative, default=0.5, help="more keeps more of the colours")
    add("--stability", type=non_negative, default=10, help="more gives less shimmer")
    add("--crop", type=int, default=192, help="side of a training crop, in pixels")
    add("--batch", type=int, default=8, help="crops in a step")
    add("--vgg", type=Path, help="VGG-16 as a .safetensors file, in place of the download")
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu", help="PyTorch device")
    arguments = parser.parse_args()
    if arguments.crop < 32 or arguments.crop % CELL:
        parser.error(f"--crop must be a multiple of {CELL}, and at least 32")
    if arguments.likeness > 1:
        parser.error("--likeness must be between 0 and 1")
    if arguments.batch < 2:
        parser.error("--batch must be at least 2")
    return arguments


def make_trainer(arguments: argparse.Namespace) -> Trainer:
    device = torch.device(arguments.device)
    painting = open_picture(arguments.painting)
    perceptual = PerceptualLoss(Vgg(arguments.vgg, device), painting, arguments.stroke_scale)
    network = StyleNetwork(arguments.size, arguments.canvas, device)
    return Trainer(
        network,
        Content(arguments.content, content_side(network, arguments.crop), device),
        perceptual,
        Goals(arguments.likeness, arguments.colour_weight, arguments.stability),
        arguments.batch,
    )


def save_preview(network: StyleNetwork, samples: list[Image.Image], path: Path) -> None:
    """A row for each sample: the plain picture beside the painted one."""
    images = [to_tensor(sample).to(network.device) for sample in samples]
    rows = [torch.cat([image, network.stylize(image)], dim=3) for image in images]
    to_picture(torch.cat(rows, dim=2)).save(path)


def train(trainer: Trainer, seconds: float, checkpoint: Path, samples: list[Image.Image]) -> None:
    preview = checkpoint.with_suffix(".png")
    while trainer.seconds < seconds:
        started = time.monotonic() - trainer.seconds
        next_report = min(trainer.seconds + REPORT_SECONDS, seconds)
        while trainer.seconds < next_report:
            trainer.step(trainer.seconds / seconds)
            # Waiting for the loss also keeps the clock in step with the device.
            if not trainer.figures["style"].isfinite():
                raise ValueError(f"training diverged at step {trainer.steps}")
            trainer.seconds = time.monotonic() - started
        trainer.save(checkpoint)
        save_preview(trainer.network, samples, preview)
        losses = ", ".join(f"{name} {loss:.3f}" for name, loss in trainer.figures.items())
        print(f"{trainer.seconds:.0f} s, step {trainer.steps}: {losses}; {preview}", flush=True)


def main(arguments: argparse.Namespace) -> None:
    checkpoint = arguments.work / f"{arguments.out.stem}.pt"
    if checkpoint.exists() and not arguments.resume:
        raise FileExistsError(f"{checkpoint} exists: pass --resume, or delete it to start afresh")
    firsts = [pictures_in(folder)[0] for folder in arguments.content]
    samples = {str(path): ImageOps.fit(open_picture(path), SAMPLE_SIZE) for path in firsts}
    arguments.work.mkdir(parents=True, exist_ok=True)
    arguments.out.parent.mkdir(parents=True, exist_ok=True)

    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if arguments.device != "cpu" else "highest")
    trainer = make_trainer(arguments)
    if arguments.resume:
        trainer.load(checkpoint)
    train(trainer, arguments.minutes * 60, checkpoint, list(samples.values()))
    if not trainer.steps:
        raise ValueError("the network is untrained: --minutes 0 only exports a checkpoint")

    network = StyleNetwork(arguments.size, arguments.canvas, torch.device("cpu"))
    network.weights.load_state_dict(trainer.network.weights.state_dict())
    network.round_weights_to_half()
    # The model replaces an older one only once it has passed.
    candidate = checkpoint.with_suffix(".unchecked")
    export(network, candidate)
    check(network, candidate, samples)
    arguments.out.write_bytes(candidate.read_bytes())
    candidate.unlink()
    print(f"wrote {arguments.out}")


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
