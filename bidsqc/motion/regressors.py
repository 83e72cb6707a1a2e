"""The two networks that a study can train to predict its own motion level, from 0 to 1."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from bidsqc.motion.course import Course
from bidsqc.motion.head import Head
from bidsqc.motion.networks import FLOORS, OUTPUTS, SIZE, CubeNetwork, LineNetwork, line_network
from bidsqc.motion.simulator import PlaneSource, simulate_planes
from bidsqc.motion.spectra import line_profiles
from bidsqc.motion.views import OFFSETS, cut_cubes, cut_planes


class Regressor(nn.Module, ABC):
    """Images are cut from a head, then encoded by fixed steps; `forward` is the part that learns.

    It takes a batch of scans, each as `encode` left it, and gives their levels.
    """

    learning_rate: float
    batch_size: int

    @abstractmethod
    def cut(
        self, head: Head, course: Course, axis: int, source: PlaneSource = simulate_planes
    ) -> tuple[Tensor, Tensor]:
        """The images and brain masks of one scan's views."""

    @abstractmethod
    def encode(self, images: Tensor, masks: Tensor) -> Tensor: ...


class PlaneRegressor(Regressor):
    """The line network, unchanged, under a layer that is fitted to the study and weighs its estimates.

    With more to fit, it learns a study's few heads by heart and does worse on other people.
    """

    learning_rate, batch_size = 0.01, 32
    centre: Tensor
    spread: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.lines = LineNetwork().requires_grad_(False)
        self.register_buffer("centre", torch.zeros(OUTPUTS))
        self.register_buffer("spread", torch.ones(OUTPUTS))
        self.slopes = nn.Parameter(torch.eye(OUTPUTS)[SIZE].clone())
        self.offset = nn.Parameter(torch.zeros(()))
        self.floor = nn.Parameter(torch.zeros(()))

    @classmethod
    def pretrained(cls, size: float) -> "PlaneRegressor":
        """One that gives the shipped line network's estimate of a movement's size, as a share of `size`."""
        regressor = cls()
        regressor.lines.load_state_dict(line_network(torch.device("cpu")).state_dict())
        regressor.offset.data.fill_(-math.log(size))
        regressor.floor.data.fill_(FLOORS[SIZE] / size)
        return regressor

    @torch.no_grad()
    def standardise(self, encoded: Tensor) -> None:
        """Centre and scale each estimate by these scans, so that all learn alike. No level changes."""
        centre, spread = encoded.mean(dim=0), encoded.std(dim=0) + 1e-3
        self.offset.add_(((centre - self.centre) / self.spread) @ self.slopes)
        self.slopes.mul_(spread / self.spread)
        self.centre, self.spread = centre, spread

    def cut(
        self, head: Head, course: Course, axis: int, source: PlaneSource = simulate_planes
    ) -> tuple[Tensor, Tensor]:
        return cut_planes(head, course.scaled(torch.ones(len(OFFSETS), 1)), axis, OFFSETS, source)

    def encode(self, images: Tensor, masks: Tensor) -> Tensor:
        return self.lines(line_profiles(images, masks)).mean(dim=0)

    def forward(self, encoded: Tensor) -> Tensor:
        return ((encoded - self.centre) / self.spread @ self.slopes + self.offset).exp() - self.floor


def from_format_1(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The state of a PlaneRegressor that gives the levels of one stored as a line network with one output."""
    lines = {name.replace("network.", "lines.", 1): tensor for name, tensor in tensors.items()}
    for name in ("lines.readout.3.weight", "lines.readout.3.bias"):
        lines[name] = lines[name].repeat_interleave(OUTPUTS, dim=0)
    return PlaneRegressor().state_dict() | lines


class CubeRegressor(Regressor):
    """The paper's 3D network, trained from nothing, on cubes of `side` voxels."""

    learning_rate, batch_size = 1e-4, 4

    def __init__(self, side: int = 128) -> None:
        super().__init__()
        self.side = side
        self.network = CubeNetwork()

    def cut(
        self, head: Head, course: Course, axis: int, source: PlaneSource = simulate_planes
    ) -> tuple[Tensor, Tensor]:
        return cut_cubes(head, course, axis, self.side, source)

    def encode(self, images: Tensor, masks: Tensor) -> Tensor:
        means = (images * masks).sum(dim=(1, 2, 3), keepdim=True) / masks.sum(dim=(1, 2, 3), keepdim=True)
        return (((images / means).clamp(0, 3) - 1) * masks).to(torch.half)

    def forward(self, encoded: Tensor) -> Tensor:
        return self.network(encoded.float())[:, 0]


REGRESSORS: dict[str, type[Regressor]] = {"planes": PlaneRegressor, "3d": CubeRegressor}
