"""The Muon optimiser, which trains a network without normalisation layers quickly.

PyTorch's own takes neither convolutions nor a learning rate that changes inside a CUDA graph.
"""

import torch
from torch import Tensor

MOMENTUM = 0.95
WEIGHT_DECAY = 0.05


def orthogonalized(matrix: Tensor) -> Tensor:
    """Moves all singular values close to 1, by Newton-Schulz iteration."""
    x: Tensor = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        square = x @ x.T
        polynomial = torch.addmm(square, square, square, beta=-4.775, alpha=2.0315)
        x = torch.addmm(x, polynomial, x, beta=3.4445)
    return x


class Muon:
    """Steps each weight along its orthogonalised momentum."""

    def __init__(self, weights: list[Tensor], rate: Tensor) -> None:
        self.weights = weights
        self.rate = rate
        self.momenta = [torch.zeros_like(weight) for weight in weights]

    def step(self) -> None:
        with torch.no_grad():
            for weight, momentum in zip(self.weights, self.momenta, strict=True):
                assert weight.grad is not None
                momentum.lerp_(weight.grad, 1 - MOMENTUM)
                update = orthogonalized(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
                weight -= self.rate * update.view(weight.shape).add(weight, alpha=WEIGHT_DECAY)
