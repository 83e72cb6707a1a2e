"""The bias field: the smooth change of brightness that the coils lay over the anatomy.

It is estimated within the brain alone, so that fat, defacing and stripping cannot move it. N4 by itself
settles on taking dim white matter for grey under a steep field. So it starts from a polynomial through
the deep white matter, which takes out any smooth shading whole.
"""

import itertools

import numpy as np

from bidsqc.anat.registration import Fit, priors_at
from bidsqc.anat.template import Template
from bidsqc.core import grids
from bidsqc.core.n4 import n4_log_field
from bidsqc.core.volume import Volume

GRID_MM = 4.0
DEGREE = 4
RIDGE = (1e-6, 4e-4)  # on the terms up to degree 2, and on the higher ones, which could mimic the cortex
DEEP = 6  # the power of white matter's probability that weighs a voxel
TOLERANCES = (0.3, 0.2, 0.12, 0.08, 0.08, 0.06, 0.06, 0.06)  # of the logarithm, in each round of reweighting
MAX_BEYOND = 0.2  # how far the log field may go past its range in white matter
NO_SIGNAL = (0.02, 0.25)  # of the brain's median, before and after the first correction
N4_ITERATIONS = (0, 4, 5)  # on meshes of 1, 2 and 4 spline cells across the brain
FADE_MM = 8.0  # beyond the brain the field is unknown, and fades to 1 over about three times this
MIN_SAMPLES = 500
_DEGREES = [each for each in itertools.product(range(DEGREE + 1), repeat=3) if sum(each) <= DEGREE]


def bias_field(image: Volume, brain: np.ndarray, fit: Fit, template: Template) -> np.ndarray:
    """The field on a coarse grid over the image. Its geometric mean in the brain is 1."""
    shape, spacing = grids.coarse_grid(brain.shape, image.spacing, GRID_MM)
    inside, samples = (grids.resize_mask(each, shape) for each in (brain, image.data))
    level = np.median(samples[inside])
    usable = inside & (samples > NO_SIGNAL[0] * level)
    if np.count_nonzero(usable) < MIN_SAMPLES:
        return np.ones(shape, np.float32)
    positions = (np.argwhere(usable) + 0.5) * spacing
    field = np.zeros(shape)
    field[usable] = _polynomial(
        np.log(samples[usable] / level), positions, priors_at(positions, fit, template)
    )

    box = grids.bounding_box(usable)
    flat = samples[box] / np.exp(field[box])
    field[box] += n4_log_field(flat, usable[box] & (flat > NO_SIGNAL[1] * level), N4_ITERATIONS)
    field = (field - field[usable].mean()) * usable
    # The nearest part of the brain gives the field beside it, and a wider mean takes over further out.
    near, far = (
        grids.blurred(np.array([field, usable]), sigma / spacing, mode="reflect", truncate=3)
        for sigma in (GRID_MM * 0.6, FADE_MM)
    )
    beyond = (near[0] + 0.01 * far[0]) / (near[1] + 0.01 * far[1] + 1e-4)
    return np.exp(np.where(usable, field, beyond)).astype(np.float32)


def without_bias(image: Volume, bias: np.ndarray, box: grids.Box) -> np.ndarray:
    """A box of the image over the field."""
    corrected = grids.resize(1 / bias, image.data.shape, box)
    corrected *= image.data[box]
    return corrected


def _polynomial(logs: np.ndarray, positions: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """The log field at n positions (n, 3), from their log intensities and tissue probabilities (3, n)."""
    terms, deep = _terms(positions), priors[2] ** DEEP + 1e-9
    ridge, weights = np.diag([RIDGE[sum(each) > 2] for each in _DEGREES]), deep
    for tolerance in TOLERANCES:
        weighted = terms * (weights / weights.sum()).astype(np.float32)
        field = np.linalg.solve(weighted @ terms.T + ridge, weighted @ logs).astype(np.float32) @ terms
        off = (logs - field) / tolerance
        # Voxels that stray towards grey matter hold some of it. Those on the other side are just noisy.
        off *= np.where(off * (priors[1] @ np.sign(off)) > 0, 1, 0.5)
        weights = deep * (np.exp(-(off**2) / 2) + 1e-6)
    white = field[priors[2] >= 0.3 * priors[2].max()]
    return np.clip(field, white.min() - MAX_BEYOND, white.max() + MAX_BEYOND)


def _terms(positions: np.ndarray) -> np.ndarray:
    """The products of Legendre polynomials in x, y and z up to DEGREE, at n positions: (terms, n)."""
    scaled = 2 * (positions - positions.min(axis=0)) / np.maximum(np.ptp(positions, axis=0), 1) - 1
    x, y, z = (
        np.polynomial.legendre.legvander(scaled, DEGREE).transpose(1, 2, 0).astype(np.float32, order="C")
    )
    return np.stack([x[i] * y[j] * z[k] for i, j, k in _DEGREES])
