"""All that befalls an image other than motion. The network must not take any of it for motion."""

import math
import random

import torch
from torch import Tensor, fft
from torch.nn import functional

from bidsqc.motion.head import fourier_resize
from bidsqc.motion.ripples import NEAR_ENOUGH_MM
from training.motion.chance import chance, log_uniform, smooth_field

# Strong faults, and how often each is drawn.
FAULTS = {
    "noise": 1.5,
    "blur": 1,
    "ghosts": 3.5,
    "wrap": 1,
    "zipper": 1.2,
    "herringbone": 2,
    "void": 1,
    "clipping": 1,
    "gibbs": 1.5,
    "slices": 1.5,
    "coil": 0.5,
}
# What looks much like motion: a fault, the range of the voxel sizes at which it does, and how often.
LOOKALIKES = {
    ("gibbs", (1.0, 1.0)): 2,
    ("ghosts", (1.0, 1.0)): 3,
    ("herringbone", (1.0, 1.0)): 1,
    (None, (1.15, 2.8)): 2.5,
    ("noise", (1.15, 2.2)): 1.5,
}


def magnitude(signal: Tensor) -> Tensor:
    return (signal.real.square() + signal.imag.square()).sqrt()


def finished(
    signal: Tensor, window: tuple, brain: Tensor, acquired: Tensor, voxel_mm: float, fault: str | None
) -> Tensor:
    """Complex planes to the stored magnitudes of their `window`. `acquired` marks the sampled k-space."""
    if fault in ("ghosts", "wrap"):
        signal = _ghosts(signal) if fault == "ghosts" else _wrapped(signal)
    signal = signal[window]
    shape = signal.shape
    shading = random.uniform(0.5, 1.2) if fault == "coil" else random.uniform(0, 0.25)
    signal = signal * (smooth_field(shape) * shading).exp()
    if fault in SIGNAL_FAULTS:
        signal = SIGNAL_FAULTS[fault](signal)
    coarse = voxel_mm > 1 + NEAR_ENOUGH_MM and chance(0.7)  # otherwise the scanner interpolated it
    if fault == "noise" or chance(0.85 if coarse else 0.35):  # a 1 mm scan has noise of its own
        noise = torch.randn(shape, dtype=torch.complex64)
        if coarse or chance(0.6):  # an interpolated image's noise is as smooth as its voxels are large
            noise = band_limited(noise, acquired)
        level = log_uniform(0.05, 0.5) if fault == "noise" else log_uniform(0.008, 0.11)
        signal = signal + noise * level * (smooth_field(shape) * random.uniform(0, 0.3)).exp()
    planes = _from_coarse_grid(magnitude(signal), voxel_mm) if coarse else magnitude(signal)
    if fault in IMAGE_FAULTS:
        planes = IMAGE_FAULTS[fault](planes)
    return _processed(planes, brain)


def band_limited(noise: Tensor, acquired: Tensor) -> Tensor:
    """White complex noise to noise of the same power that fills only the `acquired` part of k-space."""
    band = functional.interpolate(fft.fftshift(acquired)[None, None].float(), noise.shape[-2:])[0, 0]
    return fft.ifft2(noise * fft.ifftshift(band), norm="ortho") / band.mean().sqrt()


def misplaced_mask(brain: Tensor) -> Tensor:
    """A mask that is up to 4 mm too tight or 2 mm too loose."""
    reach = random.randint(-4, 2)
    change = torch.logical_or if reach > 0 else torch.logical_and
    for _ in range(abs(reach)):
        for axis in (1, 2):
            brain = change(brain, change(brain.roll(1, axis), brain.roll(-1, axis)))
    return brain


def _coordinates(planes: Tensor) -> tuple[Tensor, Tensor]:
    return torch.arange(planes.shape[1])[:, None].float(), torch.arange(planes.shape[2]).float()


def _ghosts(signal: Tensor) -> Tensor:
    """Whole copies of the head: from every n-th line being off, or from another plane."""
    lines = signal.shape[1]
    kind = random.random()
    if kind < 0.5:
        period = random.choice([2, 2, 3, 4, 4, 5, 6, 7, 8, 10])
        line = (fft.fftfreq(lines) * lines).round() + random.choice([0, lines // 2])
        error = (
            -random.uniform(0.15, 1) if chance(0.7) else torch.tensor(1j * random.uniform(0.2, 1.5)).exp() - 1
        )
        restored = fft.fftfreq(lines).abs() < random.choice([0, 0.001, 0.01, 0.02])
        gain = 1 + error * ((line % period == 0) & ~restored)
        return fft.ifft(fft.fft(signal, dim=1) * gain[:, None], dim=1)
    strength = log_uniform(0.05, 0.7) * random.choice([1, 1, 1, -1, 1j])
    if kind < 0.62:
        other = signal.roll(1, dims=0).roll(random.randint(-20, 20), dims=1).flip(2)
        return signal + strength * (other - random.choice([0, 0.7]))
    shift = lines // random.choice([2, 2, 3, 4]) if chance(0.7) else random.randint(30, lines // 2)
    ghost = signal.roll(shift, dims=1) + (signal.roll(-shift, dims=1) if chance(0.4) else 0)
    return signal + strength * ghost * (0.5 if 2 * shift == lines else 1)


def _wrapped(signal: Tensor) -> Tensor:
    field = random.randint(95, 165)
    padded = functional.pad(signal, (0, 0, field, field))
    return signal + padded[:, : signal.shape[1]] + padded[:, 2 * field :]


def _zipper(signal: Tensor) -> Tensor:
    signal = signal.clone()
    lines = signal if chance(0.5) else signal.mT
    for _ in range(random.choice([1, 1, 2, 3, 6])):
        start, width = random.randrange(lines.shape[1] - 4), random.choice([1, 1, 2, 3, 4])
        band = lines[:, start : start + width]
        beat = (1j * torch.arange(band.shape[2]) * random.uniform(0, math.pi)).exp()
        band += log_uniform(0.15, 3) * (torch.randn_like(band) if chance(0.6) else beat)
    return signal


def _herringbone(signal: Tensor) -> Tensor:
    rows, columns = _coordinates(signal)
    for _ in range(random.choice([1, 1, 1, 2, 3, 5])):
        frequency, angle = log_uniform(0.03, 0.6), random.uniform(0, math.pi) if chance(0.8) else 0
        phase = (
            2 * math.pi * (frequency * (rows * math.cos(angle) + columns * math.sin(angle)) + random.random())
        )
        signal = signal + log_uniform(0.02, 1) * torch.complex(phase.cos(), phase.sin() * chance(0.6))
    return signal


def _void(signal: Tensor) -> Tensor:
    """A hole with or without a bright rim, or a bright lesion."""
    rows, columns = _coordinates(signal)
    distance = ((rows - random.uniform(0, 128)) ** 2 + (columns - random.uniform(0, 128)) ** 2).sqrt()
    distance = distance + smooth_field(signal.shape, 6) * random.uniform(0, 5) - random.uniform(8, 45)
    outside = (distance / log_uniform(0.3, 6)).sigmoid()
    rim = (-(((distance - 3) / random.uniform(1.5, 5)) ** 2)).exp() * random.choice(
        [0, random.uniform(0, 1.5)]
    )
    return signal * (outside + rim) + (1 - outside) * random.choice([0, 0, 0, random.uniform(0.3, 2)])


def _gibbs(signal: Tensor) -> Tensor:
    rows, columns = fft.fftfreq(signal.shape[1])[:, None].abs(), fft.fftfreq(signal.shape[2]).abs()
    edge = log_uniform(0.08, 0.35)
    reach = random.choice([rows + 0 * columns, torch.maximum(rows, columns), torch.hypot(rows, columns)])
    return fft.ifft2(fft.fft2(signal) * (reach < edge))


def _blurred(planes: Tensor, variance: float) -> Tensor:
    """By a Gaussian with this variance in mm², or along one axis only. A negative variance sharpens."""
    rows, columns = fft.fftfreq(planes.shape[1])[:, None], fft.rfftfreq(planes.shape[2])
    squared = rows**2 + columns**2 * random.choice([1, 1, 1, random.random(), 0])
    gain = (-2 * math.pi**2 * variance * squared).exp().clamp(max=2)
    return fft.irfft2(fft.rfft2(planes) * gain, planes.shape[1:]).abs()


def _from_coarse_grid(planes: Tensor, voxel_mm: float) -> Tensor:
    """Stored with larger voxels, and brought to 1 mm as bidsqc does it."""
    size = planes.shape[1:]
    for axis in (1, 2):
        planes = fourier_resize(planes, axis, round(planes.shape[axis] / voxel_mm))
    return functional.interpolate(planes.abs()[None], size, mode="bicubic", antialias=True)[0].clamp(min=0)


def _clipped(planes: Tensor) -> Tensor:
    limit = float(planes.mean()) * random.uniform(0.9, 1.7)
    if chance(0.7):
        return planes.clamp(max=limit)
    return torch.where(
        planes > limit, random.choice([0 * planes, planes - limit, 2 * limit - planes]).abs(), planes
    )


def _lost_slices(planes: Tensor) -> Tensor:
    """Slices that are blank, dark, repeated or missing, seen from the side."""
    planes, count = planes.clone(), planes.shape[1]
    if chance(0.15):
        planes[:, :: random.choice([2, 2, 3, 4])] *= random.uniform(0.3, 0.95)
        return planes
    for _ in range(random.choice([1, 1, 2, 4, 8])):
        start, width = random.randrange(8, count - 24), round(log_uniform(1, 16))
        kind = random.random()
        if kind < 0.6:
            planes[:, start : start + width] *= random.choice([0, random.uniform(0.1, 0.8)])
        elif kind < 0.75:
            planes[:, start : start + width] = planes[:, start, None].clone()
        else:
            planes[:, start:-width] = planes[:, start + width :].clone()
    return planes


def _processed(planes: Tensor, brain: Tensor) -> Tensor:
    """What is done to an image after the scan: filters, resampling, a new contrast, stripping, 8 bits."""
    if chance(0.3):
        planes = _blurred(planes, random.uniform(-0.2, 0.6))
    if chance(0.25):  # linear interpolation onto a slightly turned grid blurs in bands
        rows, columns = _coordinates(planes)
        for axis in (1, 2):
            share = (rows * random.gauss(0, 0.06) + columns * random.gauss(0, 0.06) + random.random()) % 1
            planes = torch.lerp(planes, planes.roll(1, axis), torch.minimum(share, 1 - share))
    if chance(0.08):  # a filter that smooths flat tissue and spares the edges
        smooth = _blurred(planes, 1.0)
        planes = torch.lerp(smooth, planes, ((planes - smooth).abs() / log_uniform(0.03, 0.15)).clamp(max=1))
    if chance(0.3):
        planes = (planes + 1e-4) ** (
            random.gauss(0, 0.2) + smooth_field(planes.shape, 5) * random.uniform(0, 0.2)
        ).exp()
    if chance(0.12):  # stripped by another tool, which cut into our mask here and there
        outline = functional.avg_pool2d(brain.float(), 7, stride=1, padding=3, count_include_pad=False)
        planes = planes * (outline > (0.6 + 0.25 * smooth_field(planes.shape, 8)).clamp(max=0.98))
    if chance(0.25):
        step = log_uniform(0.008, 0.04)
        planes = (planes / step).round() * step
    return planes


SIGNAL_FAULTS = {"zipper": _zipper, "herringbone": _herringbone, "void": _void, "gibbs": _gibbs}
IMAGE_FAULTS = {
    "blur": lambda planes: _blurred(planes, log_uniform(0.7, 3.5) ** 2),
    "clipping": _clipped,
    "slices": _lost_slices,
}
