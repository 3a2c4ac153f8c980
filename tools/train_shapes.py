"""Trains the model of the `classify` example on shapes that it draws itself."""

import math
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

MODEL = Path(__file__).resolve().parent.parent / "assets/classify/shapes.onnx"
LABELS = ["circle", "ring", "triangle", "square", "bar"]
SIDE, ITERATIONS, BATCH = 32, 1200, 64


def draw(count: int) -> tuple[Tensor, Tensor]:
    """Pictures of one shape each, at any place, size, angle and colour, with their labels."""

    def uniform(low: float, high: float, channels: int = 1) -> Tensor:
        return torch.empty(count, channels, 1, 1).uniform_(low, high)

    line, radius = torch.linspace(-1, 1, SIDE), uniform(0.45, 0.85)
    x = (line[None, :] - uniform(-0.15, 0.15)) / radius
    y = (line[:, None] - uniform(-0.15, 0.15)) / radius
    distance, angle = torch.hypot(x, y), torch.atan2(y, x) + uniform(0, math.tau)

    def outside_polygon(sides: int) -> Tensor:
        half = math.pi / sides
        return distance * torch.cos(angle % (2 * half) - half) - math.cos(half)

    along, across = (distance * angle.cos()).abs(), (distance * angle.sin()).abs()
    outside = [
        distance - 1,
        torch.maximum(distance - 1, uniform(0.45, 0.75) - distance),
        outside_polygon(3),
        outside_polygon(4),
        torch.maximum(along - 1, across - uniform(0.15, 0.35)),
    ]
    labels = torch.randint(len(LABELS), (count,))
    chosen = torch.stack(outside)[labels, torch.arange(count)]
    coverage = (0.5 - chosen * radius * SIDE / 2).clamp(0, 1)
    ground = uniform(0, 0.35, 3)
    return torch.lerp(ground, ground + uniform(0.1, 0.65, 3), coverage), labels


def main() -> None:
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for before, after in [(3, 16), (16, 32), (32, 48)]:
        layers += [nn.Conv2d(before, after, 3, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(48, len(LABELS))]
    network = nn.Sequential(*layers, *head)
    optimizer = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=ITERATIONS)
    for _ in range(ITERATIONS):
        pictures, labels = draw(BATCH)
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(pictures), labels).backward()
        optimizer.step()
        schedule.step()

    pictures, labels = draw(2000)
    right = (network.eval()(pictures).argmax(1) == labels).float().mean()
    print(f"{right:.1%} right on new pictures")
    torch.onnx.export(
        network,
        (pictures[:1],),
        MODEL,
        input_names=["image"],
        output_names=["scores"],
        dynamo=False,
    )
    model = onnx.load(MODEL)
    onnx.helper.set_model_props(model, {"labels": ",".join(LABELS)})
    onnx.save(model, MODEL)


if __name__ == "__main__":
    main()
