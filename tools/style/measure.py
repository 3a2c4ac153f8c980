"""Checks an exported model: against the trained network, in half precision, and for shimmer."""

from pathlib import Path

import onnxruntime
import torch
from PIL import Image
from torch import Tensor

from style.losses import boiling
from style.network import StyleNetwork
from style.pictures import to_tensor
from style.scenes import gradient


def levels(difference: Tensor) -> Tensor:
    """Each pixel's largest difference, in 8-bit levels."""
    return difference.abs().amax(1) * 255


def check(network: StyleNetwork, model: Path, samples: dict[str, Image.Image]) -> None:
    """Prints a line for each frame, and raises if the model is unfit. `network` is on the CPU."""
    odd_size = (641, 363)
    frames = {
        **samples,
        "flat": Image.new("RGB", odd_size, (110, 160, 220)),
        "sky": gradient(odd_size, (50, 110, 220), (210, 225, 240)),
    }
    session = onnxruntime.InferenceSession(model)
    print("In 8-bit levels: the worst error of the export and of f16, and the RMS change")
    print(f"{'export':>8}{'f16':>8}{'noise':>8}{'shift':>8}")
    for name, frame in frames.items():
        image = to_tensor(frame)
        picture = network.stylize(image)
        exported = torch.from_numpy(session.run(None, {"image": image.contiguous().numpy()})[0])
        export_error = levels(exported - picture).max()
        half_error = levels(network.stylize(image, lambda x: x.half().float()) - picture)
        noise = torch.randn(image.shape, generator=torch.Generator().manual_seed(0)) / 255
        from_noise = (network.stylize(image + noise) - picture).square().mean().sqrt() * 255
        before, after = network.stylize(image[..., :-1, :-1]), network.stylize(image[..., 1:, 1:])
        from_shift = boiling(after[..., :-1, :-1], before[..., :-1, :-1], before[..., 1:, 1:])
        from_shift = from_shift.sqrt() * 255
        figures = export_error, half_error.max(), from_noise, from_shift
        print("".join(f"{figure:8.2f}" for figure in figures), f" {name}")
        if not export_error < 0.1:
            raise ValueError(f"{model} departs from the trained network on {name}")
        if (half_error <= 2).float().mean() < 0.999:
            raise ValueError(f"{model} does not hold in f16 on {name}: raise --stability")
