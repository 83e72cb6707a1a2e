"""Where the head is while k-space is filled. Drawing a course is separate from applying it."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor

MOVEMENT_TIMES = (0.35, 0.65)  # as TorchIO's RandomMotion draws a single movement
# A turn of one degree moves the points of an adult brain by this much, as a root mean square.
MM_PER_DEGREE = 0.75
# Half of a brain's edge energy lies below this frequency, so lines far beyond it matter little.
DETAIL_CYCLES_PER_MM = 0.1
# Opposite errors on the two sides of k-space nearly cancel in a magnitude image and leave only blur.
OPPOSED_WEIGHT = 0.15
SEVERITY_LINES = 201


@dataclass(frozen=True)
class Course:
    """A batch of motion courses. Time runs from 0 to 1, and 0.5 is the centre of k-space."""

    poses: Tensor  # (batch, poses, 6): degrees about the three array axes, then mm along them
    times: Tensor  # (batch, poses - 1), ascending: when each pose after the first begins

    def __len__(self) -> int:
        return len(self.poses)

    def __getitem__(self, rows: slice) -> "Course":
        return Course(self.poses[rows], self.times[rows])

    def __add__(self, other: "Course") -> "Course":
        """Both motions at once."""
        times = torch.cat([self.times, other.times], dim=1).sort().values
        starts = torch.nn.functional.pad(times, (1, 0))
        return Course(self.at(starts) + other.at(starts), times)

    def at(self, moments: Tensor) -> Tensor:
        """The poses (batch, n, 6) at moments (batch or 1, n)."""
        index = (moments[:, :, None] >= self.times[:, None, :]).sum(dim=2)
        return self.poses.gather(1, index[..., None].expand(-1, -1, 6))

    def scaled(self, factors: Tensor) -> "Course":
        """Each course times a factor (batch, 1), or times one for each axis (batch, 6)."""
        poses = self.poses * factors[:, None, :]
        return Course(poses, self.times.expand(len(poses), -1))

    def centred(self) -> "Course":
        """Shifted so that the head is unmoved at the centre of k-space."""
        return Course(self.poses - self.at(torch.tensor([[0.5]])), self.times)

    def pose_of_line(self, lines: int) -> Tensor:
        """Which pose (batch, lines) each k-space line is acquired in, from one edge to the other."""
        first_lines = (self.times.double() * lines).long()
        return (torch.arange(lines)[None, :, None] >= first_lines[:, None, :]).sum(dim=2)


def still(batch: int = 1) -> Course:
    return Course(torch.zeros(batch, 1, 6), torch.zeros(batch, 0))


def one_movement(movement: Tensor, when: Tensor) -> Course:
    """The paper's course. `movement` is (batch, 6); `when` (batch), from 0 to 1, spans MOVEMENT_TIMES."""
    earliest, latest = MOVEMENT_TIMES
    times = (earliest + when * (latest - earliest))[:, None]
    late = times > 0.5
    return Course(torch.stack([movement * ~late, movement * late], dim=1), times)


def several_movements(batch: int, most: int, generator: Generator) -> Course:
    """From one to `most` sudden movements of up to 1 degree and 1 mm, after each of which the head stays."""
    steps = _signed((batch, most, 6), generator) * _some_of(batch, most, generator)
    times, order = (0.05 + 0.9 * torch.rand(batch, most, generator=generator)).sort()
    steps = steps.gather(1, order[..., None].expand(-1, -1, 6))
    return Course(torch.nn.functional.pad(steps.cumsum(dim=1), (0, 0, 1, 0)), times)


def nods(batch: int, most: int, generator: Generator) -> Course:
    """From one to `most` excursions of up to 1 degree and 1 mm, each lasting 1% to 10% of the scan."""
    away = _signed((batch, most, 6), generator) * _some_of(batch, most, generator)
    course = still(batch)
    for pose in away.unbind(dim=1):
        start = 0.1 + 0.75 * torch.rand(batch, generator=generator)
        length = 0.01 * 10 ** torch.rand(batch, generator=generator)
        poses = torch.stack([torch.zeros_like(pose), pose, torch.zeros_like(pose)], dim=1)
        course += Course(poses, torch.stack([start, start + length], dim=1))
    return course


def drift(batch: int, steps: int, generator: Generator) -> Course:
    """A slow trend of up to 1 degree and 1 mm over the scan, with a random walk about it."""
    trend = _signed((batch, 1, 6), generator) / steps
    walk = _signed((batch, steps + 1, 6), generator) * torch.rand(batch, 1, 1, generator=generator)
    times = (torch.arange(steps) + torch.rand(batch, steps, generator=generator)) / steps
    return Course((trend + walk / steps**0.5).cumsum(dim=1), times)


def severity(course: Course, spacing_mm: float) -> Tensor:
    """The scale of the motion score: how far, in mm, the brain strays from its mean position.

    It is a root mean square over k-space lines, weighted by how much each shows in the image.
    `spacing_mm` is the voxel size along the phase-encoding axis.
    """
    moments = torch.linspace(0, 1, SEVERITY_LINES)
    weights = 1 / (1 + ((moments - 0.5) / spacing_mm / DETAIL_CYCLES_PER_MM) ** 2)
    weights = weights[:, None] / weights.sum()
    mm = course.at(moments[None]) * torch.tensor([MM_PER_DEGREE] * 3 + [1.0] * 3)
    shared, opposed = (mm + mm.flip(1)) / 2, (mm - mm.flip(1)) / 2
    shared = shared - (weights * shared).sum(dim=1, keepdim=True)
    return (weights * (shared**2 + OPPOSED_WEIGHT * opposed**2)).sum(dim=(1, 2)).sqrt()


def _signed(shape: tuple[int, ...], generator: Generator) -> Tensor:
    return 2 * torch.rand(shape, generator=generator) - 1


def _some_of(batch: int, most: int, generator: Generator) -> Tensor:
    """(batch, most, 1): true for the first 1 to `most` entries of each row."""
    return torch.arange(most)[:, None] <= torch.randint(most, (batch, 1, 1), generator=generator)
