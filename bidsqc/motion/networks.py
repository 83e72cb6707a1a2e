"""The fast network on the profiles of k-space lines, and the paper's 3D network."""

import functools
from itertools import pairwise

import torch
from torch import Tensor, nn

from bidsqc.core.pipeline import SHIPPED
from bidsqc.io.weights import with_weights
from bidsqc.motion.scale import WEIGHTS_FILE
from bidsqc.motion.spectra import CHANNELS, LINES

LINE_WEIGHTS = SHIPPED / "motion_lines" / WEIGHTS_FILE
WIDTHS = (48, 64, 96)
FEATURES = 2 * sum(WIDTHS)
HIDDEN = 128

# The shipped network's outputs. Each is the logarithm of a size plus a floor.
SEVERITY = 0  # of any course
SIZE = 1  # of a single movement: the root mean square of its six values
AXES = slice(2, 8)  # of a single movement: rotations, then translations, phase-encoding axis last
OUTPUTS = 8
FLOORS = (0.15, 0.1, *[0.25] * 6)


class Trunk(nn.Module):
    """Convolutions along the k-space lines: (batch, orientation, CHANNELS, LINES) to (batch, FEATURES)."""

    mean: Tensor
    spread: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(CHANNELS, LINES))
        self.register_buffer("spread", torch.ones(CHANNELS, LINES))
        self.embedding = nn.Conv1d(CHANNELS, WIDTHS[0], 1)
        self.position = nn.Parameter(torch.zeros(2 * WIDTHS[0], LINES))
        self.stages = nn.ModuleList(
            nn.Sequential(*_layer(before, after, stride=2), *_layer(after, after, stride=1))
            for before, after in pairwise((2 * WIDTHS[0], *WIDTHS))
        )

    def forward(self, profiles: Tensor) -> Tensor:
        standard = ((profiles - self.mean) / self.spread).flatten(0, 1)
        maps, pooled = self.embedding(standard).view(len(profiles), -1, LINES) + self.position, []
        for stage in self.stages:
            maps = stage(maps)
            pooled += [maps.mean(dim=2), maps.amax(dim=2)]
        return torch.cat(pooled, dim=1)


class LineNetwork(nn.Module):
    """`line_profiles` of a batch of views to (batch, OUTPUTS)."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = Trunk()
        self.readout = nn.Sequential(
            nn.BatchNorm1d(FEATURES), nn.Linear(FEATURES, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, OUTPUTS)
        )

    def forward(self, profiles: Tensor) -> Tensor:
        return self.readout(self.trunk(profiles))


@functools.cache
def line_network(device: torch.device) -> LineNetwork:
    """With the shipped weights."""
    return with_weights(LineNetwork(), LINE_WEIGHTS).eval().requires_grad_(False).to(device)


class CubeNetwork(nn.Module):
    """The paper's regressor: four double convolutions of 32 to 256 channels, with max pooling between."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after in pairwise((1, 32, 64, 128, 256)):
            for inputs in (before, after):
                convolution = nn.Conv3d(inputs, after, 3, padding=1)
                nn.init.kaiming_normal_(convolution.weight)
                layers += [convolution, nn.ReLU(inplace=True)]
            layers.append(nn.MaxPool3d(2))
        self.convolutions = nn.Sequential(*layers[:-1])
        self.last = nn.Linear(256, 1)

    def forward(self, cubes: Tensor) -> Tensor:
        """(batch, 1, side, side, side) to (batch, 1)."""
        return self.last(self.convolutions(cubes).mean(dim=(2, 3, 4)))


def _layer(before: int, after: int, stride: int) -> list[nn.Module]:
    kernel = 2 * stride + 1
    convolution = nn.Conv1d(before, after, kernel, stride, padding=stride, bias=False)
    return [convolution, nn.BatchNorm1d(after), nn.ReLU(inplace=True)]
