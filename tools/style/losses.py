"""What training minimises: distance from the painting's style and from the frame, and shimmer."""

import math
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from style.pictures import to_tensor

VGG_STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21))
"""Indices of VGG-16's convolutions up to relu4_3, grouped by resolution."""
CONTENT_STAGE = 2
PAINTING_SIDE = 640
"""At stroke scale 1 the painting is resized to the area of a square of this side."""
SLICED = (0.3, 0.1, 0.2, 0.5, 0.5)
NEAREST = (0.0, 0.0, 0.1, 0.25, 0.25)
"""Weights of the two style losses, for the colours and then for each stage of VGG."""
SAMPLES, DIRECTIONS = 4096, 64
"""The style losses compare this many sampled positions, along this many random directions."""


class Vgg:
    """The frozen feature extractor."""

    def __init__(self, weights: Path | None, device: torch.device) -> None:
        path = weights or hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors")
        try:
            tensors = load_file(path)
        except SafetensorError as error:
            raise ValueError(f"{path} is not a .safetensors file: {error}") from error
        dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
        self.convs = {}
        for index in (index for stage in VGG_STAGES for index in stage):
            names = f"features.{index}.weight", f"features.{index}.bias"
            if not all(name in tensors for name in names):
                raise ValueError(f"{path} is not VGG-16: it lacks the layer features.{index}")
            weight, bias = (tensors[name].to(device, dtype) for name in names)
            self.convs[index] = weight.contiguous(memory_format=torch.channels_last), bias
        self.mean = torch.tensor([0.485, 0.456, 0.406], device=device).view(3, 1, 1)
        self.deviation = torch.tensor([0.229, 0.224, 0.225], device=device).view(3, 1, 1)
        self.dtype = dtype

    def features(self, image: Tensor, stages: int = len(VGG_STAGES)) -> list[Tensor]:
        x = ((image - self.mean) / self.deviation).to(self.dtype, memory_format=torch.channels_last)
        features: list[Tensor] = []
        for stage in VGG_STAGES[:stages]:
            if features:
                x = functional.max_pool2d(x, 2)
            for index in stage:
                x = functional.conv2d(x, *self.convs[index], padding=1).relu_()
            features.append(x)
        return features


def pixel_rows(features: Tensor) -> Tensor:
    return features.permute(0, 2, 3, 1).flatten(0, 2)


def sample(rows: Tensor) -> Tensor:
    return rows.index_select(0, torch.randint(len(rows), (SAMPLES,), device=rows.device)).float()


def sliced_distance(rows: Tensor, target: Tensor) -> Tensor:
    """The squared sliced Wasserstein distance: the painting's colours and marks, in its shares.

    It compares whole distributions. A Gram matrix is an average, which a network can meet with
    a few harsh patches on an otherwise plain picture.
    """
    directions = functional.normalize(torch.randn(DIRECTIONS, rows.shape[1], device=rows.device))
    ours, theirs = ((directions @ x.T).sort().values for x in (rows, target))
    return functional.mse_loss(ours, theirs)


def nearest_distance(rows: Tensor, target: Tensor) -> Tensor:
    """The cosine distance to the best match, both ways: each mark must be one of the painting's."""
    mean = target.mean(0)
    ours, theirs = (functional.normalize(x - mean) for x in (rows, target))
    with torch.no_grad():
        similarity = ours @ theirs.T
    forth = ours * theirs.index_select(0, similarity.argmax(1))
    back = theirs * ours.index_select(0, similarity.argmax(0))
    return 1 - (forth + back).sum(1).mean() / 2


def correlation(rows: Tensor, other_rows: Tensor) -> Tensor:
    """Pearson's correlation, over all channels at once."""
    a, b = (x.float() - x.mean(0, dtype=torch.float32) for x in (rows, other_rows))
    lengths: Tensor = a.norm() * b.norm()
    return (a * b).sum() / (lengths + 1e-6)


class PerceptualLoss:
    """Compares colours and VGG features with those of the painting and of the plain frame."""

    def __init__(self, vgg: Vgg, painting: Image.Image, stroke_scale: float) -> None:
        zoom = stroke_scale * PAINTING_SIDE / math.sqrt(painting.width * painting.height)
        size = round(painting.width * zoom), round(painting.height * zoom)
        if min(size) < 2 ** len(VGG_STAGES):
            raise ValueError(f"stroke scale {stroke_scale} leaves a painting of only {size} pixels")
        image = to_tensor(painting.resize(size, Image.Resampling.LANCZOS)).to(vgg.mean.device)
        self.vgg = vgg
        self.targets = [pixel_rows(level) for level in (image, *vgg.features(image))]
        self.variances = [rows.float().var(0).mean() + 1e-3 for rows in self.targets]

    def __call__(self, picture: Tensor, frame: Tensor) -> tuple[Tensor, Tensor]:
        """The batch's distance from the painting's style, and its likeness to the frames."""
        features = self.vgg.features(picture)
        distances = []
        for level, values in enumerate((picture, *features)):
            rows, target = sample(pixel_rows(values)), sample(self.targets[level])
            distances.append(SLICED[level] * sliced_distance(rows, target) / self.variances[level])
            if NEAREST[level]:
                distances.append(NEAREST[level] * nearest_distance(rows, target))
        plain = self.vgg.features(frame, CONTENT_STAGE + 1)[-1]
        likeness = correlation(pixel_rows(features[CONTENT_STAGE]), pixel_rows(plain))
        return torch.stack(distances).sum(), likeness


def colour_loss(picture: Tensor, frame: Tensor) -> Tensor:
    """Keeps the frame's broad colours, by which a player tells things apart."""
    return functional.avg_pool2d(picture - frame, 16).square().mean()


def roughness(picture: Tensor) -> Tensor:
    """Holds back the pixel-sized patterns that VGG rewards."""
    return picture.diff(dim=2).square().mean() + picture.diff(dim=3).square().mean()


def boiling(after: Tensor, before: Tensor, before_moved: Tensor) -> Tensor:
    """The squared change of the picture when the view moves over the canvas.

    Each patch may follow the scene or stay on the canvas. Only what does neither flickers.
    """
    followed, stayed = (
        functional.avg_pool2d((after - expected).square().mean(1, keepdim=True), 16)
        for expected in (before_moved, before)
    )
    return torch.minimum(followed, stayed).mean()
