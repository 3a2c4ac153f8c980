#!/usr/bin/env python3
"""Trains a 2x upscaler for frames rendered with 4x MSAA. It takes a few minutes on one CPU core."""

import argparse
from pathlib import Path
from random import Random

import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor, nn

from style.pictures import open_picture, to_tensor
from style.scenes import draw_scene

# A sample is a square of this many small pixels, made of a picture four times as fine.
SIDE = 32
FINE_SIDE = 4 * SIDE
# The column that 4x MSAA samples in each of a pixel's four rows.
MSAA_COLUMNS = (1, 3, 0, 2)
GAMMA = 2.2
SAMPLES, HELD_OUT, BATCH = 2000, 200, 16


class Upscaler(nn.Module):  # type: ignore[misc, unused-ignore]
    """Four convolutions that correct a bilinear enlargement."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for cin, cout in ((3, width), (width, width), (width, width), (width, 12)):
            layers += [nn.Conv2d(cin, cout, 3, padding=1, padding_mode="replicate"), nn.ReLU()]
        self.correction = nn.Sequential(*layers[:-1], nn.PixelShuffle(2))

    def forward(self, image: Tensor) -> Tensor:
        smooth = F.interpolate(image, scale_factor=2.0, mode="bilinear")
        return smooth + 0.25 * self.correction(4 * image - 2)


def fine_picture(pictures: list[Image.Image], random: Random) -> Image.Image:
    """A crop of one of the pictures, or of a drawn scene, at any angle."""
    if pictures and random.random() < 0.3:
        picture = random.choice(pictures)
    else:
        side = random.randint(FINE_SIDE * 3 // 2, FINE_SIDE * 3)
        picture = draw_scene((side, side), random)
    side = FINE_SIDE * 3 // 2
    x, y = (random.randint(0, length - side) for length in picture.size)
    angle = random.choice((0, 90, random.uniform(0, 360)))
    turned = picture.crop((x, y, x + side, y + side)).rotate(angle, Image.Resampling.BICUBIC)
    return ImageOps.crop(turned, (side - FINE_SIDE) // 2)


def frames(fine: Image.Image) -> tuple[Tensor, Tensor]:
    """What a renderer would make of a scene, at half size and at full size."""
    light = to_tensor(fine)[0] ** GAMMA
    taps = [light[:, row::4, column::4] for row, column in enumerate(MSAA_COLUMNS)]
    return torch.stack(taps).mean(0) ** (1 / GAMMA), F.avg_pool2d(light, 2) ** (1 / GAMMA)


def psnr(made: Tensor, truth: Tensor) -> float:
    return float(-10 * F.mse_loss(made.clamp(0, 1), truth).log10())


def train(network: Upscaler, small: Tensor, full: Tensor, steps: int) -> None:
    optimizer = torch.optim.Adam(network.parameters(), betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, steps, pct_start=0.1)
    for _ in range(steps):
        # Swapped channels keep it from learning the pictures' colours.
        chosen, order = torch.randint(len(small), (BATCH,)), torch.randperm(3)
        made = network(small[chosen][:, order])
        # Quadratic for all but the hardest edges, with a slope that keeps flat areas exact.
        error = made - full[chosen][:, order]
        loss = 20 * error.square().mean() + error.abs().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="*", type=Path, help="photos or large screenshots")
    parser.add_argument("--out", type=Path, required=True, help="the .onnx file to write")
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--width", type=int, default=16, help="channels of the hidden layers")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    random = Random(0)
    pictures = [open_picture(path) for path in arguments.pictures]
    if any(min(picture.size) < 2 * FINE_SIDE for picture in pictures):
        parser.error(f"pictures must have sides of at least {2 * FINE_SIDE} pixels")
    pairs = [frames(fine_picture(pictures, random)) for _ in range(HELD_OUT + SAMPLES)]
    small, full = (torch.stack(side) for side in zip(*pairs, strict=True))

    network = Upscaler(arguments.width)
    train(network, small[HELD_OUT:], full[HELD_OUT:], arguments.steps)
    network.eval().requires_grad_(False)
    small, full = small[:HELD_OUT], full[:HELD_OUT]
    bicubic = psnr(F.interpolate(small, scale_factor=2.0, mode="bicubic"), full)
    print(f"PSNR on held-out crops: {psnr(network(small), full):.2f} dB, bicubic {bicubic:.2f} dB")

    torch.onnx.export(
        network,
        (small[:1],),
        arguments.out,
        input_names=["image"],
        output_names=["enlarged"],
        dynamic_axes={"image": {2: "height", 3: "width"}, "enlarged": {2: "rows", 3: "columns"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
