"""What motion leaves in each k-space line of a view.

A still brain is made of flat tissue and sharp edges. Autofocus corrections use that: they shift each line
until the image's gradients are sparsest. The first step of such a correction is the cross-spectrum of the
image with the derivative of the sparsity cost. Its imaginary part says how far each line is displaced,
and the power spectrum shows lines whose two halves of k-space cancel.
"""

import functools
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from bidsqc.motion.views import SIDE

LINES = SIDE // 2
BIAS_BLOCK = 16
BAND_EDGES = (0, 3, 8, 16, 28, 48, 80)  # of the frequency across the lines, in cycles for each view
BANDS = len(BAND_EDGES) - 1
# Five unsigned profiles, then five that are signed, each for displacement along and across the lines.
UNSIGNED, SIGNED = 5, 5
CHANNELS = (UNSIGNED + 2 * SIGNED) * BANDS


def line_profiles(images: Tensor, masks: Tensor) -> Tensor:
    """A view's (batch, orientation, plane, SIDE, SIDE) to (batch, orientation, CHANNELS, LINES)."""
    images = _relative(images, masks.float())
    window = (2 * _smooth(_smooth(masks.float())) - 1).clamp(min=0).square()
    corners = window * window.roll(-1, -1)
    corners = (corners * corners.roll(-1, -2)).sqrt()
    fine = _sparsity_slope(images, corners, knee=0.7)
    coarse = _sparsity_slope(_smooth(images), corners, knee=0.35)
    ramp = torch.linspace(-2, 2, SIDE, device=images.device)
    laplacian = _divergence(*_gradients(images)) * window
    # A turn displaces each part of the brain differently, which the ramps pick up.
    spectra = torch.fft.rfft2(torch.stack([laplacian, fine, coarse, coarse * ramp, coarse * ramp[:, None]]))
    spectra = spectra[..., 1:]
    image, slopes = spectra[0], spectra[1:]
    crossed = slopes.conj() * image
    depth = torch.linspace(-1.4, 1.4, images.shape[2], device=images.device)[:, None, None]

    bands, sides, whitening = _band_weights(images.device)
    power = bands @ ((spectra[:3].real.square() + spectra[:3].imag.square()).mean(dim=3) * whitening) + 1e-9
    scale = (power[0] * power[1:]).sqrt()
    coherence = bands @ (crossed[:2].real.mean(dim=3) * whitening) / scale
    phases = torch.cat([crossed.imag.mean(dim=3), (crossed[1:2].imag * depth).mean(dim=3)]) * whitening
    scale = scale[[0, 1, 1, 1, 1]]
    level = power.log() - power.log()[..., :4, :24].mean(dim=(-1, -2), keepdim=True)
    profiles = torch.cat([level, coherence, bands @ phases / scale, sides @ phases / scale])
    return profiles.movedim(0, 2).flatten(2, 3)


def mirror_signs(along: float, across: float, depth: float, motion: float) -> Tensor:
    """(CHANNELS): what mirroring the view in each direction (-1), or reversing the motion, does to it."""
    signed = motion * torch.tensor([1, 1, along, across, depth])
    return torch.cat([torch.ones(UNSIGNED), along * signed, across * signed]).repeat_interleave(BANDS)


def _relative(images: Tensor, inside: Tensor) -> Tensor:
    """The brain's contrast against its local mean, which takes out the intensity scale and slow bias."""
    pair = torch.stack([images * inside, inside], dim=-3)
    coarse = functional.avg_pool2d(pair.flatten(0, -4), BIAS_BLOCK)
    for _ in range(2):
        coarse = functional.avg_pool2d(coarse, 3, stride=1, padding=1)
    smooth = functional.interpolate(coarse, size=(SIDE, SIDE), mode="bilinear").view(pair.shape)
    relative = images * smooth[..., 1, :, :] / smooth[..., 0, :, :].clamp(min=1e-6)
    return (relative.clamp(0, 3) - 1) * inside


def _sparsity_slope(images: Tensor, window: Tensor, knee: float) -> Tensor:
    """The derivative of the sum of log(|gradient|² + c), with c set by `knee` and the plane's contrast."""
    rows, columns = _gradients(images)
    energy = rows.square() + columns.square()
    typical = (energy.sqrt() * window).sum(dim=(-1, -2), keepdim=True)
    typical = typical / window.sum(dim=(-1, -2), keepdim=True).clamp(min=1) + 1e-4
    weights = window * typical / (energy + (knee * typical).square())
    return _divergence(rows * weights, columns * weights)


def _gradients(images: Tensor) -> tuple[Tensor, Tensor]:
    """At the pixels' corners, so that both lie on one grid and no direction is favoured."""
    falling = images.roll((-1, -1), (-2, -1)) - images
    rising = images.roll(-1, -2) - images.roll(-1, -1)
    return falling + rising, falling - rising


def _divergence(rows: Tensor, columns: Tensor) -> Tensor:
    falling, rising = rows + columns, rows - columns
    return falling - falling.roll((1, 1), (-2, -1)) + rising.roll(1, -1) - rising.roll(1, -2)


def _smooth(images: Tensor) -> Tensor:
    for axis in (-1, -2):
        images = (images.roll(1, axis) + images + images.roll(-1, axis)) / 3
    return images


@functools.cache
def _band_weights(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Means over each band (BANDS, SIDE), the same with the frequency's sign, and a flattening filter."""
    across = (torch.fft.fftfreq(SIDE) * SIDE).round()
    inside = torch.stack(
        [(low <= across.abs()) & (across.abs() < high) for low, high in pairwise(BAND_EDGES)]
    )
    bands = functional.normalize(inside.float(), p=1)
    whitening = 1 / (across[:, None].square() + torch.arange(1, LINES + 1).square() + 16)
    return bands.to(device), (bands * across.sign()).to(device), whitening.to(device)
