"""The style network, as a list of layers that both PyTorch and the ONNX export walk.

It has no normalisation, so a pixel depends only on its surroundings, never on the whole frame.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

Store = Callable[[Tensor], Tensor]

CELL = 8
"""Pixels along one side of a cell of the coarsest level. Frames are padded to whole cells."""
CANVAS_SIDE = 256
"""Texels along one side of the canvas tile. A texel covers 2 x 2 pixels."""

SIZES = {
    "small": ((16, 16, 32, 48), 2),
    "medium": ((16, 32, 64, 64), 3),
    "large": ((32, 48, 96, 128), 5),
}
"""Channels at full, 1/2, 1/4 and 1/8 resolution, and the number of residual blocks at 1/8."""


@dataclass(frozen=True)
class Layer:
    """Upsample `source`, convolve it 3x3, add the result of layer `skip`, apply ReLU."""

    name: str
    source: str
    channels: int
    stride: int = 1
    upsample: bool = False
    skip: str | None = None
    relu: bool = True


def residual_block(name: str, source: str, channels: int) -> list[Layer]:
    return [
        Layer(f"{name}_inner", source, channels),
        Layer(name, f"{name}_inner", channels, skip=source, relu=False),
    ]


def layers_of(size: str) -> list[Layer]:
    (full, half, quarter, eighth), blocks = SIZES[size]
    layers = [
        Layer("stem", "frame", full),
        Layer("down2", "stem", half, stride=2),
        Layer("down4", "down2", quarter, stride=2),
        Layer("down8", "down4", eighth, stride=2),
    ]
    for index in range(blocks):
        layers += residual_block(f"coarse{index}", layers[-1].name, eighth)
    return [
        *layers,
        Layer("up4", layers[-1].name, quarter, upsample=True, skip="down4"),
        *residual_block("fine", "up4", quarter),
        Layer("up2", "fine", half, upsample=True, skip="down2"),
        Layer("up1", "up2", full, upsample=True),
        Layer("colour", "up1", 3, relu=False),
    ]


def trim(image: Tensor, width: int) -> Tensor:
    """Cuts all sides alike. Unlike a slice, negative padding keeps gradients channels-last."""
    return functional.pad(image, [(width - image.shape[3]) // 2] * 4)


def margin_of(layers: list[Layer]) -> int:
    """Pixels that the picture loses on each side when no layer is padded."""
    lost = {"frame": 0}
    for layer in layers:
        lost[layer.name] = (lost[layer.source] * (2 if layer.upsample else 1) + 1) // layer.stride
    return lost[layers[-1].name]


class StyleNetwork:
    """Paints a frame. Flat areas take their strokes from the canvas, a learned repeating tile.

    Without it the network could only find strokes there by magnifying banding and rounding,
    which flickers.
    """

    def __init__(self, size: str, has_canvas: bool, device: torch.device) -> None:
        self.layers = layers_of(size)
        self.margin = margin_of(self.layers)
        self.has_canvas = has_canvas
        self.device = device
        self.weights = torch.nn.ParameterDict()
        channels = {"frame": 4 if has_canvas else 3}
        for layer in self.layers:
            weight = torch.empty(layer.channels, channels[layer.source], 3, 3)
            # Linear layers start small: blocks near the identity, the picture near grey.
            torch.nn.init.orthogonal_(weight, gain=1.2 if layer.relu else 0.1)
            bias = torch.full([layer.channels], 0.5 if layer is self.layers[-1] else 0.0)
            self.weights[f"{layer.name}_weight"] = weight.to(memory_format=torch.channels_last)
            self.weights[f"{layer.name}_bias"] = bias
            channels[layer.name] = layer.channels
        if has_canvas:
            self.weights["canvas"] = 0.1 * torch.randn(CANVAS_SIDE, CANVAS_SIDE)
        self.weights.to(device)

    def convolution(self, layer: Layer) -> tuple[Tensor, Tensor]:
        return self.weights[f"{layer.name}_weight"], self.weights[f"{layer.name}_bias"]

    def canvas(self) -> Tensor:
        """The tile. It is a blur of what is learned, so that broad strokes form as fast as fine."""
        reach = 7
        offsets = torch.arange(-reach, reach + 1, device=self.device)
        blur = 1 / (1 + offsets[:, None] ** 2 + offsets**2)
        wrapped = functional.pad(self.weights["canvas"][None, None], [reach] * 4, mode="circular")
        return functional.conv2d(wrapped, blur[None, None] / blur.norm())

    def with_canvas(self, images: Tensor, corners: Tensor) -> Tensor:
        """Adds the canvas as a fourth channel, from a (row, column) corner for each image."""
        if not self.has_canvas:
            return images
        rows, columns = (
            (corner[:, None] + torch.arange(length, device=self.device)) // 2 % CANVAS_SIDE
            for corner, length in zip(corners.T, images.shape[2:], strict=True)
        )
        texels = rows[:, :, None] * CANVAS_SIDE + columns[:, None, :]
        canvas = self.canvas().flatten().index_select(0, texels.flatten())
        return torch.cat([images, canvas.view_as(texels)[:, None]], dim=1)

    def paint(self, frame: Tensor, *, padded: bool, store: Store = lambda x: x) -> Tensor:
        """The unclamped picture of a frame of whole cells. Every tensor goes through `store`.

        Training is not padded: a network that can see the border puts the style there.
        """
        values = {"frame": store(frame.contiguous(memory_format=torch.channels_last))}
        for layer in self.layers:
            x = values[layer.source]
            if layer.upsample:
                # Autocast would run this in f32.
                with torch.autocast(x.device.type, enabled=False):
                    x = functional.interpolate(x, scale_factor=2.0)
            if padded:
                x = functional.pad(x, [1] * 4, mode="replicate")
            x = store(functional.conv2d(x, *self.convolution(layer), stride=layer.stride))
            if layer.skip:
                x = store(x + trim(values[layer.skip], x.shape[3]))
            values[layer.name] = x.relu() if layer.relu else x
        return values[self.layers[-1].name]

    def stylize(self, image: Tensor, store: Store = lambda x: x) -> Tensor:
        """What the exported model computes, for an image of any size."""
        height, width = image.shape[2:]
        frame = functional.pad(image, (0, -width % CELL, 0, -height % CELL), mode="replicate")
        origin = torch.zeros(1, 2, dtype=torch.int64, device=self.device)
        with torch.no_grad():
            picture = self.paint(self.with_canvas(frame, origin), padded=True, store=store)
        return picture.clamp(0, 1)[:, :, :height, :width]

    def round_weights_to_half(self) -> None:
        """Makes the weights exact in f16, so that both precisions run the same network."""
        self.weights.half().float()
