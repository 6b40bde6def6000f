"""The convolutional network that our nano models are compared with, after Keller Jordan's CIFAR-10 airbench."""

import torch
from torch import nn


def small_cnn(classes: int = 10) -> nn.Module:
    """A 2×2 stem, three pairs of 3×3 convolutions with a max-pool after the first of each, and a global max-pool."""
    layers: list[nn.Module] = [nn.Conv2d(3, 24, 2), nn.GELU()]
    for inputs, width in ((24, 32), (32, 96), (96, 128)):
        layers += [
            nn.Conv2d(inputs, width, 3, padding=1, bias=False),
            nn.MaxPool2d(2),
            nn.BatchNorm2d(width),
            nn.GELU(),
        ]
        layers += [nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.GELU()]
    network = nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(128, classes))
    return network.to(memory_format=torch.channels_last)
