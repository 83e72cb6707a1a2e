"""Training samples for the shipped motion model: a new head, scanner and motion for every batch.

All that is not motion is drawn independently of the label. It is done in torch because a GPU takes
thousands of planes a second, and TorchIO transforms one image at a time on the CPU.
"""

import math
import random

import torch
from torch import Tensor
from torch.nn import functional

from bidsqc.motion import course as courses
from bidsqc.motion.course import Course
from bidsqc.motion.head import Head, fourier_resize, other_axes
from bidsqc.motion.networks import FLOORS
from bidsqc.motion.simulator import acquire_planes
from bidsqc.motion.views import SIDE, as_view, cut_planes, spread

PLANES = 4  # of each orientation
FIELD_OF_VIEW_MM = (176, 216, 184)
STILL_SHARE = 0.15


def draw_samples(source: Head, fine: Head, batch: int) -> tuple[Tensor, Tensor]:
    """Views, and their targets (NaN where a course has none). `fine` is `source`, oversampled."""
    single = chance(0.42)
    # Simulators such as TorchIO's move an image with its noise, and blur it by linear interpolation.
    like_torchio = chance(0.8 if single else 0.25)
    head = _flipped(source) if chance(0.25) else _reshaped(fine)
    head = _retouched(head, noisy=chance(0.7 if like_torchio else 0.1))
    axis = random.randrange(3)

    course, sizes = _single_movements(batch, axis) if single else _rich_courses(batch, like_torchio)
    severity = courses.severity(course, head.spacing[axis])
    targets = (torch.cat([severity[:, None], sizes], dim=1) + torch.tensor(FLOORS)).log()

    device = head.voxels.device
    noise = log_uniform(0.004, 0.16, batch) * (torch.rand(batch) < (0.3 if like_torchio else 0.85))
    noise = noise.to(device).view(-1, 1, 1, 1)
    real_part = like_torchio and chance(0.5)

    def scanned(head: Head, course: Course, axis: int, normal: int, planes: Tensor) -> Tensor:
        signal = acquire_planes(head, course, axis, normal, planes)
        signal = signal.real.abs().to(signal.dtype) if real_part else signal
        return (signal + noise * math.sqrt(2) * torch.randn_like(signal)).abs()

    moving = head if like_torchio else head.oversampled()
    images, masks = cut_planes(moving, course, axis, spread(PLANES, torch.rand(batch)), scanned)
    views = as_view(*_processed(images, masks, 0.12 if like_torchio else 0.25))
    return views, targets.to(device)


def chance(probability: float) -> bool:
    return random.random() < probability


def log_uniform(low: float, high: float, *shape: int) -> Tensor:
    return low * (high / low) ** torch.rand(shape)


def _single_movements(batch: int, axis: int) -> tuple[Course, Tensor]:
    direction = 2 * torch.rand(batch, 6) - 1
    kind = torch.rand(batch, 1)
    direction = torch.where(kind < 0.3, direction.sign() * 0.6, direction)
    direction = torch.where(kind > 0.75, direction * log_uniform(0.1, 2, batch, 6), direction)
    movement = direction * log_uniform(0.06, 6, batch, 1) * (torch.rand(batch, 1) > STILL_SHARE / 2)
    by_axis = movement.view(batch, 2, 3)[:, :, [*other_axes(axis), axis]].flatten(1).abs()
    sizes = torch.cat([movement.square().mean(dim=1, keepdim=True).sqrt(), by_axis], dim=1)
    return courses.one_movement(movement, torch.rand(batch)), sizes


def _rich_courses(batch: int, centred: bool) -> tuple[Course, Tensor]:
    generator = torch.default_generator
    kinds = [
        courses.several_movements(batch, random.choice([2, 4, 8]), generator),
        courses.nods(batch, random.choice([2, 4, 7]), generator).scaled(torch.full((batch, 1), 2.0)),
        courses.drift(batch, random.choice([10, 20]), generator).scaled(torch.full((batch, 1), 2.0)),
    ]
    course, *others = random.sample(kinds, random.choice([1, 1, 2]))
    for other in others:
        course += other.scaled(log_uniform(0.2, 1, batch, 1))
    uneven = torch.where(torch.rand(batch, 1) < 0.5, log_uniform(0.1, 2, batch, 6), 1)
    course = course.scaled(uneven * log_uniform(0.12, 7, batch, 1) * (torch.rand(batch, 1) > STILL_SHARE))
    mean_pose = course.at(torch.linspace(0.35, 0.65, 31)[None]).mean(dim=1, keepdim=True)
    return course.centred() if centred else course.relative_to(mean_pose), torch.full((batch, 7), math.nan)


def _flipped(head: Head) -> Head:
    """The scan on its own grid, which keeps its scanner's texture."""
    axes = [axis for axis in range(3) if chance(0.5)]
    return Head(head.voxels.flip(axes), head.brain.flip(axes), head.spacing)


def _spacing() -> list[float]:
    size = random.choices(
        [1.0, random.uniform(0.7, 1.0), random.uniform(1.0, 1.3), random.uniform(1.3, 2.1)], [10, 3, 3, 3]
    )[0]
    spacing = [size] * 3
    if chance(0.25):
        spacing[random.randrange(3)] = random.uniform(0.9, 1.6)
    return spacing


def _reshaped(fine: Head) -> Head:
    """Another person in another scanner: turned, stretched and warped, with k-space cut to new voxels."""
    device = fine.voxels.device
    spacing = _spacing()
    # Multiples of 16 keep the number of FFT plans small.
    shape = [16 * math.ceil(mm / size / 16) for mm, size in zip(FIELD_OF_VIEW_MM, spacing, strict=True)]
    extent = [count * size for count, size in zip(shape, spacing, strict=True)]
    dense = [max(count, 16 * math.ceil(mm / 0.8 / 16)) for count, mm in zip(shape, extent, strict=True)]

    skew = torch.randn(3, 3) * 0.11
    stretch = log_uniform(0.92, 1.25, 1) * log_uniform(0.93, 1.07, 3) * torch.randn(3).sign()
    knots = torch.stack(torch.meshgrid([torch.linspace(-mm / 2, mm / 2, 9) for mm in extent], indexing="ij"))
    points = (knots.movedim(0, -1) * stretch) @ torch.linalg.matrix_exp(skew - skew.T)
    points += torch.randn_like(points) * random.uniform(0, 2.5)
    indices = points / torch.tensor(fine.spacing) + fine.centre
    knots = (2 * indices / torch.tensor(fine.brain.shape) - 1).flip(-1).movedim(-1, 0)[None].to(device)

    def warped(volume: Tensor, size: list[int]) -> Tensor:
        grid = functional.interpolate(knots, size=size, mode="trilinear", align_corners=True)
        return functional.grid_sample(volume[None, None], grid.movedim(1, -1), align_corners=True)[0, 0]

    voxels = _recontrasted(warped(fine.voxels, dense))
    for axis in range(3):
        voxels = fourier_resize(voxels, axis, shape[axis])
    return Head(voxels.abs().contiguous(), warped(fine.brain.float(), shape) > 0.5, tuple(spacing))


def _recontrasted(voxels: Tensor) -> Tensor:
    """A random rising curve of intensity, steep in some tissues and nearly flat in others."""
    if chance(0.3):
        return voxels
    knots = torch.linspace(0, 4, 1024)
    waves = sum(torch.sin(knots * random.uniform(2, 9) + random.uniform(0, 7)) for _ in range(3))
    slope = (waves * random.uniform(0.1, 0.7) + random.uniform(-0.5, 0.5) * knots.clamp(max=2)).exp()
    curve = slope.cumsum(0) / slope[:256].sum()
    return curve.clamp(max=5).to(voxels.device)[(voxels * 256).clamp(0, 1023).int()]


def _retouched(head: Head, noisy: bool) -> Head:
    """Bias, noise, stripping, smoothing or sharpening, and a mask that is too tight or too loose."""
    voxels, device = head.voxels, head.voxels.device
    smooth_brain = functional.avg_pool3d(head.brain.float()[None], 5, stride=1, padding=2)[0]
    field = torch.randn(1, 1, 3, 3, 3, device=device) * random.uniform(0, 0.35)
    bias = functional.interpolate(field, size=voxels.shape, mode="trilinear", align_corners=True)[0, 0]
    voxels = voxels * bias.exp()
    voxels = voxels / ((voxels * head.brain).sum() / head.brain.sum())
    if noisy:
        noise = torch.randn_like(voxels, dtype=torch.complex64) * math.sqrt(2)
        voxels = (voxels + noise * float(log_uniform(0.008, 0.1))).abs()
    if chance(0.45):
        low, high = random.choice([(-0.15, 0.0), (0.0, 0.15), (0.0, 0.3)])
        for axis in range(3):
            neighbours = voxels.roll(1, axis) + voxels.roll(-1, axis)
            voxels = torch.lerp(voxels, neighbours / 2, 2 * random.uniform(low, high))
    if chance(0.08):
        voxels = voxels * (smooth_brain > 0.3)
    return Head(voxels.abs(), smooth_brain > random.uniform(0.1, 0.9), head.spacing)


def _processed(images: Tensor, masks: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """What may befall an image after the scan: resampling, filters, a new contrast, 8-bit storage."""
    batch, device = len(images), images.device

    def some(values: Tensor) -> Tensor:
        return (values * (torch.rand(batch) < share)).to(device).view(batch, 1, 1, 1, 1)

    angle = torch.randn(batch) * 0.12 * (torch.rand(batch) < 0.5)
    shift = torch.where(torch.rand(batch, 1) < 0.4, 0.5, torch.rand(batch, 2)) * 2 / SIDE
    rows = [angle.cos(), -angle.sin(), shift[:, 0], angle.sin(), angle.cos(), shift[:, 1]]
    affine = torch.stack(rows, dim=1).view(batch, 2, 3).to(device)
    grid = functional.affine_grid(affine, [batch, 1, SIDE, SIDE], align_corners=False)
    pair = torch.stack([images, masks.float()], dim=1)
    turned = functional.grid_sample(pair.flatten(1, 3), grid, padding_mode="border", align_corners=False)
    images, inside = torch.lerp(pair, turned.view(pair.shape), some(torch.ones(batch))[:, None]).unbind(1)

    frequency = torch.fft.fftfreq(SIDE, device=device)
    rows_blur = some(torch.rand(batch) * 1.3 - 0.2)
    columns_blur = rows_blur * log_uniform(0.5, 1.5, batch, 1, 1, 1, 1).to(device)
    variance = rows_blur * frequency[:, None] ** 2 + columns_blur * frequency[: SIDE // 2 + 1] ** 2
    gain = (-2 * math.pi**2 * variance).exp().clamp(max=1.8)
    images = torch.fft.irfft2(torch.fft.rfft2(images) * gain).abs() ** some(torch.randn(batch) * 0.3).exp()

    step = some(log_uniform(0.008, 0.03, batch))
    return torch.where(step > 0, (images / step.clamp(min=1e-3)).round() * step, images), inside > 0.5
