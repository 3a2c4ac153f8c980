"""The pictures that the network learns to repaint, kept on the training device."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from random import Random

import numpy as np
import torch
from torch import Tensor

from style.pictures import open_picture, pictures_in
from style.scenes import draw_scene

TILES = 1024
DRAWN_SHARE = 0.2


class Content:
    """Square tiles, cut from the folders in equal shares or drawn, that yield random crops."""

    def __init__(self, folders: list[Path], crop: int, device: torch.device) -> None:
        self.crop = crop
        self.side = crop * 5 // 4
        self.folders = [pictures_in(folder) for folder in folders]
        self.device = device

    @cached_property
    def tiles(self) -> Tensor:
        with ThreadPoolExecutor() as threads:
            return torch.stack(list(threads.map(self.make_tile, range(TILES)))).to(self.device)

    def make_tile(self, seed: int) -> Tensor:
        random = Random(seed)
        size = (self.side, self.side)
        if random.random() < DRAWN_SHARE:
            return torch.from_numpy(np.array(draw_scene(size, random)))
        picture = open_picture(random.choice(random.choice(self.folders)))
        widest = min(picture.size)
        side = round(random.uniform(min(self.crop, widest), widest))
        left, top = (random.randint(0, length - side) for length in picture.size)
        tile = picture.resize(size, box=(left, top, left + side, top + side))
        return torch.from_numpy(np.array(tile))

    def sample(self, count: int) -> Tensor:
        """Mirrored and tinted 8-bit crops. All is drawn on the device, to suit a CUDA graph."""
        device = self.device
        tile = torch.randint(TILES, (count, 1, 1), device=device)
        top, left = torch.randint(self.side - self.crop + 1, (2, count, 1, 1), device=device)
        steps = torch.arange(self.crop, device=device)
        mirrored = torch.rand(count, 1, 1, device=device) < 0.5
        columns = left + torch.where(mirrored, steps.flip(0), steps)
        crops = self.tiles[tile, top + steps[:, None], columns].permute(0, 3, 1, 2) / 255
        swapped = torch.rand(count, 1, 1, 1, device=device) < 0.2
        crops = torch.where(swapped, crops.roll(1, dims=1), crops)
        exposure = 0.75 + 0.5 * torch.rand(count, 1, 1, 1, device=device)
        tint = 0.9 + 0.2 * torch.rand(count, 3, 1, 1, device=device)
        return (crops * exposure * tint * 255).round().clamp(0, 255) / 255
