"""The fast network on planes, and the paper's 3D network."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTHS = (32, 64, 96, 128)
FEATURES = 2 * sum(WIDTHS)
HIDDEN = 192

# The shipped network's outputs. Each is the logarithm of a size plus a floor.
SEVERITY = 0  # of any course
SIZE = 1  # of a single movement: the root mean square of its six values
AXES = slice(2, 8)  # of a single movement: rotations, then translations, phase-encoding axis last
OUTPUTS = 8
FLOORS = (0.1, 0.05, *[0.2] * 6)


class Trunk(nn.Module):
    """Views to features: each filter's mean response within the brain, in either orientation."""

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(*_layer(before, after, 5 if before == 2 else 3, 2), *_layer(after, after, 3, 1))
            for before, after in pairwise((2, *WIDTHS))
        )

    def forward(self, views: Tensor) -> Tensor:
        """(batch, orientation, plane, channel, height, width) to (batch, FEATURES)."""
        return pool(*self.responses(views))

    def responses(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """For each plane, the sums of the filters' responses in the brain, and the brain's area."""
        maps = views.flatten(0, 2).contiguous(memory_format=torch.channels_last)
        brain = maps[:, 1:].contiguous()
        sums = []
        for stage in self.stages:
            maps, brain = stage(maps), functional.avg_pool2d(brain, 2)
            weights = brain.flatten(2) / brain[0].numel()
            sums.append((weights @ maps.permute(0, 2, 3, 1).flatten(1, 2)).float())
        area = brain.float().mean(dim=(2, 3))
        return torch.cat(sums, dim=2).view(*views.shape[:3], -1), area.view(*views.shape[:3], 1)


def pool(sums: Tensor, areas: Tensor) -> Tensor:
    # Logarithms, because motion shows in the ratios between responses.
    return (sums.sum(dim=2) / areas.sum(dim=2).clamp(min=1e-3) + 0.02).log().flatten(1)


class Readout(nn.Module):
    """Features to outputs."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.standardise = nn.BatchNorm1d(FEATURES, affine=False)
        self.hidden = nn.Sequential(
            nn.Linear(FEATURES, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU()
        )
        self.last = nn.Linear(HIDDEN, outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self.last(self.hidden(self.standardise(features)))


class PlaneNetwork(nn.Module):
    def __init__(self, outputs: int = OUTPUTS) -> None:
        super().__init__()
        self.trunk, self.readout = Trunk(), Readout(outputs)

    def forward(self, views: Tensor) -> Tensor:
        return self.readout(self.trunk(views))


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
        """(batch, side, side, side) to (batch, 1)."""
        return self.last(self.convolutions(cubes[:, None]).mean(dim=(2, 3, 4)))


def _layer(before: int, after: int, kernel: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(before, after, kernel, stride, padding=kernel // 2, bias=False)
    return [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
