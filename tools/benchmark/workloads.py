"""The benchmark networks, with seeded random weights."""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
import torchvision
from torch import nn


def conv_norm(cin: int, cout: int, kernel: int, stride: int = 1, relu: bool = True) -> nn.Module:
    layers = [
        nn.ReflectionPad2d(kernel // 2),
        nn.Conv2d(cin, cout, kernel, stride),
        nn.InstanceNorm2d(cout, affine=True),
    ]
    return nn.Sequential(*layers, *([nn.ReLU()] if relu else []))


class Residual(nn.Sequential):  # type: ignore[misc, unused-ignore]
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def style(widths: tuple[int, int, int], outer_kernel: int) -> nn.Module:
    """Johnson et al. 2016, with nearest upsampling, as in the ONNX Model Zoo."""
    a, b, c = widths
    return nn.Sequential(
        conv_norm(3, a, outer_kernel),
        conv_norm(a, b, 3, 2),
        conv_norm(b, c, 3, 2),
        *[Residual(conv_norm(c, c, 3), conv_norm(c, c, 3, relu=False)) for _ in range(5)],
        nn.Upsample(scale_factor=2),
        conv_norm(c, b, 3),
        nn.Upsample(scale_factor=2),
        conv_norm(b, a, 3),
        nn.ReflectionPad2d(outer_kernel // 2),
        nn.Conv2d(a, 3, outer_kernel),
    )


def espcn() -> nn.Module:
    """Shi et al. 2016, RGB, 2x."""
    return nn.Sequential(
        nn.Conv2d(3, 64, 5, padding=2),
        nn.ReLU(),
        nn.Conv2d(64, 32, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 12, 3, padding=1),
        nn.PixelShuffle(2),
    )


class Denoiser(nn.Module):  # type: ignore[misc, unused-ignore]
    """A U-Net over colour, albedo and normal."""

    def __init__(self, widths: tuple[int, ...] = (32, 48, 64, 96)) -> None:
        super().__init__()

        def block(cin: int, cout: int) -> nn.Module:
            return nn.Sequential(
                nn.Conv2d(cin, cout, 3, padding=1),
                nn.ReLU(),
                nn.Conv2d(cout, cout, 3, padding=1),
                nn.ReLU(),
            )

        self.down = nn.ModuleList(map(block, (9, *widths), widths))
        self.up = nn.ModuleList(
            block(lo + hi, lo) for lo, hi in zip(widths[-2::-1], widths[:0:-1], strict=True)
        )
        self.head = nn.Conv2d(widths[0], 3, 3, padding=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for block in self.up:
            x = block(torch.cat([F.interpolate(x, scale_factor=2.0), skips.pop()], 1))
        return self.head(x)


def policy() -> nn.Module:
    """The size of the ML-Agents Walker policy."""
    return nn.Sequential(
        nn.Linear(243, 512),
        nn.SiLU(),
        nn.Linear(512, 512),
        nn.SiLU(),
        nn.Linear(512, 512),
        nn.SiLU(),
        nn.Linear(512, 39),
        nn.Tanh(),
    )


WORKLOADS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "style_1080p": (lambda: style((32, 64, 128), 9), (1, 3, 1080, 1920)),
    "style_lite_1080p": (lambda: style((16, 32, 32), 3), (1, 3, 1080, 1920)),
    "espcn_540p": (espcn, (1, 3, 540, 960)),
    "denoise_720p": (Denoiser, (1, 9, 720, 1280)),
    "mobilenet_v2": (torchvision.models.mobilenet_v2, (1, 3, 224, 224)),
    "resnet50": (torchvision.models.resnet50, (1, 3, 224, 224)),
    "policy_4096": (policy, (4096, 243)),
}


def build(name: str) -> tuple[nn.Module, torch.Tensor]:
    """The network and one input. Weights keep activations near unit scale, so errors show."""
    torch.manual_seed(0)
    make, shape = WORKLOADS[name]
    net, x = make(), torch.rand(shape)
    for layer in net.modules():
        if isinstance(layer, (nn.Conv2d, nn.Linear)):
            nn.init.kaiming_normal_(layer.weight)
    norms = [layer for layer in net.modules() if isinstance(layer, nn.BatchNorm2d)]
    for layer in norms:
        layer.momentum = 1.0
        nn.init.uniform_(layer.weight, 0.1, 0.4)
        nn.init.uniform_(layer.bias, 0.1, 0.4)
    if norms:
        with torch.no_grad():
            net.train()(torch.rand(8, *shape[1:]))
    return net.eval().requires_grad_(False), x


def export(net: nn.Module, x: torch.Tensor, path: Path) -> None:
    torch.onnx.export(
        net,
        (x,),
        path,
        input_names=["input"],
        output_names=["output"],
        opset_version=17,
        dynamo=False,
    )
