"""One style's training step and its checkpoint."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from style.content import Content
from style.losses import PerceptualLoss, boiling, colour_loss, roughness
from style.muon import Muon
from style.network import CANVAS_SIDE, CELL, StyleNetwork

LEARNING_RATES = {"inner": 6e-3, "outer": 1.5e-3, "canvas": 6e-3}
WARM_UP_STEPS = 100
NOISE = 2 / 255
BOILING = 0.3
"""The weight of shimmer over a still canvas, beside that of shimmer from the pixel grid."""
STEERING = 0.05
"""How fast the content loss's weight follows the gap to the likeness asked for."""


@dataclass(frozen=True)
class Goals:
    """The likeness to hold, and the weights of the losses beside a style loss of weight 1."""

    likeness: float
    colour: float
    stability: float
    roughness: float = 0.5


def content_side(network: StyleNetwork, crop: int) -> int:
    """The side of a piece of content that holds two shifted views of a crop, with margins."""
    return crop + 2 * CELL + 2 * network.margin


def window(image: Tensor, corner: Tensor, side: int) -> Tensor:
    """A square whose corner is known only on the device."""
    rows, columns = corner[:, None] + torch.arange(side, device=image.device)
    return image.index_select(2, rows).index_select(3, columns)


class Trainer:
    """Trains `network` in place. On CUDA a step is recorded once and replayed."""

    def __init__(
        self,
        network: StyleNetwork,
        content: Content,
        perceptual: PerceptualLoss,
        goals: Goals,
        batch: int,
    ) -> None:
        self.network = network
        self.content = content
        self.perceptual = perceptual
        self.goals = goals
        self.batch = batch
        self.device = network.device
        self.on_cuda = self.device.type == "cuda"
        self.steps = 0
        self.seconds = 0.0
        self.content_weight = torch.tensor(0.3, device=self.device)
        self.figures: dict[str, Tensor] = {}
        self.graph: torch.cuda.CUDAGraph | None = None

        weights = dict(network.weights)
        canvas = [weights.pop("canvas")] if network.has_canvas else []
        inner = [weights.pop(f"{layer.name}_weight") for layer in network.layers[1:-1]]
        self.rates = {name: torch.zeros((), device=self.device) for name in LEARNING_RATES}
        self.muon = Muon(inner, self.rates["inner"])
        groups = [
            {"params": canvas, "lr": self.rates["canvas"]},
            {"params": list(weights.values()), "lr": self.rates["outer"]},
        ]
        self.adam = torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-12, capturable=self.on_cuda)

    def step(self, progress: float) -> None:
        """One update. The learning rate falls to 0 as `progress` reaches 1."""
        self.steps += 1
        share = min(self.steps / WARM_UP_STEPS, 1.3 * (1 - progress), 1)
        for name, rate in self.rates.items():
            rate.fill_(share * LEARNING_RATES[name])
        if not self.on_cuda:
            self.update()
            return
        self.graph = self.graph or self.record()
        self.graph.replay()

    def record(self) -> torch.cuda.CUDAGraph:
        torch.cuda.synchronize()
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call, unused-ignore]
        # Libraries choose kernels and allocate on first use, which a recording cannot hold.
        with torch.cuda.stream(stream):
            for _ in range(2):
                self.update()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            self.update()
        return graph

    def update(self) -> None:
        frame, picture, penalties = self.paint_batch()
        style, likeness = self.perceptual(picture, frame)
        losses = {
            "style": style,
            "colour": self.goals.colour * colour_loss(picture, frame),
            "roughness": self.goals.roughness * roughness(picture),
            **penalties,
        }
        torch.autograd.backward(sum(losses.values(), -self.content_weight * likeness))
        self.muon.step()
        self.adam.step()
        self.network.weights.zero_grad()
        # The weight that gives a certain likeness differs from painting to painting.
        gap = self.goals.likeness - likeness.detach()
        self.content_weight.mul_((STEERING * gap).exp()).clamp_(0.04, 5)
        self.figures = {name: x.detach() for name, x in {"likeness": likeness, **losses}.items()}

    def paint_batch(self) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Plain crops, their pictures and penalties. Two are painted again, moved and noisy."""
        crops = self.content.sample(self.batch)
        view = self.content.crop - CELL
        side = view - CELL - 2 * self.network.margin
        shift = torch.randint(CELL, (2,), device=self.device)
        moved = window(crops[:2], shift, view)
        frames = torch.cat([crops[:, :, :view, :view], moved + NOISE * torch.randn_like(moved)])
        corners = torch.randint(2 * CANVAS_SIDE, (self.batch, 2), device=self.device)
        # The canvas moves with the first crop, so its picture must move exactly. Under the second
        # it stays, as it does in a game.
        corners = torch.cat([corners, corners[:1] + shift, corners[1:2]])
        frames = self.network.with_canvas(frames, corners)
        with torch.autocast(self.device.type, torch.bfloat16, self.on_cuda, cache_enabled=False):
            painted = self.network.paint(frames, padded=False).float()
        clamped = painted.clamp(0, 1)
        # Judging the moved window also keeps VGG's pooling grid off the network's own.
        picture = window(clamped[: self.batch], shift, side)
        unmoved = clamped[:, :, :side, :side]
        shimmer = functional.mse_loss(unmoved[-2], picture[0])
        shimmer = shimmer + BOILING * boiling(unmoved[-1:], unmoved[1:2], picture[1:2])
        penalties = {
            "shimmer": self.goals.stability * shimmer,
            "range": (painted - clamped).square().mean(),
        }
        return window(crops, shift + self.network.margin, side), picture, penalties

    def save(self, path: Path) -> None:
        """Replaces the checkpoint in one move, so that an interruption leaves the last whole."""
        state = {
            "network": self.network.weights.state_dict(),
            "content_weight": self.content_weight,
            "steps": self.steps,
            "seconds": self.seconds,
        }
        partial = path.with_suffix(".partial")
        torch.save(state, partial)
        partial.replace(path)

    def load(self, path: Path) -> None:
        """The optimisers' averages are not kept: they span only some dozens of steps."""
        state = torch.load(path, self.device)
        try:
            self.network.weights.load_state_dict(state["network"])
        except RuntimeError as error:
            raise ValueError(f"{path} was trained with another --size or --canvas") from error
        self.content_weight.copy_(state["content_weight"])
        self.steps, self.seconds = state["steps"], state["seconds"]
