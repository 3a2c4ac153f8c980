"""Pictures as files and as tensors (1 x RGB x height x width, 0 to 1)."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor


def open_picture(path: Path) -> Image.Image:
    try:
        with Image.open(path) as picture:
            return ImageOps.exif_transpose(picture).convert("RGB")
    except OSError as error:
        raise OSError(f"cannot read the picture {path}: {error}") from error


def pictures_in(folder: Path) -> list[Path]:
    suffixes = {".bmp", ".jpeg", ".jpg", ".png", ".tga", ".webp"}
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in suffixes)
    if not paths:
        raise FileNotFoundError(f"no pictures in the folder {folder}")
    return paths


def to_tensor(picture: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1)[None] / 255


def to_picture(image: Tensor) -> Image.Image:
    return Image.fromarray((image[0] * 255).round().byte().permute(1, 2, 0).numpy(force=True))
