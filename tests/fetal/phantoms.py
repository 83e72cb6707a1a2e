"""A drawn fetal head, since no real one may be committed, and ways to store and spoil a stack."""

import functools
from pathlib import Path

import nibabel as nb
import numpy as np
from scipy import ndimage

from bidsqc.core.scan import Scan
from bidsqc.core.volume import Volume
from bidsqc.fetal.stack import Stack

SCAN = Scan(Path(), "sub-01_T2w", "T2w")
SPACING = (1.2, 1.2, 3.4)


def grid(shape, spacing=SPACING):
    axes = [(np.arange(size) - (size - 1) / 2) * step for size, step in zip(shape, spacing, strict=True)]
    return np.meshgrid(*axes, indexing="ij")


def stack_of(image, brain, spacing=SPACING):
    return Stack(Volume(np.asarray(image, np.float32), np.diag([*spacing, 1.0])), brain)


@functools.cache
def head(shape=(88, 96, 24)):
    """Fluid, cortex, white matter and ventricles inside a skull, in mottled tissue."""
    rng = np.random.default_rng(0)
    x, y, z = grid(shape)
    radius = np.sqrt((x / 33) ** 2 + (y / 41) ** 2 + (z / 31) ** 2)
    folded = radius + 0.03 * np.sin(7 * np.arctan2(y, x)) + 0.12 * np.exp(-(y**2 + z**2 / 4) / 40)
    image = 0.3 + ndimage.gaussian_filter(rng.normal(0, 1, shape), (3, 3, 1))
    image[radius < 1.14] = 0.4
    image[radius < 1.06] = 0.1
    image[radius < 1] = 1.0
    image[(folded < 0.9) & (np.abs(x) > 1)] = 0.42
    image[(folded < 0.83) & (np.abs(x) > 3)] = 0.62
    image[((np.abs(x) - 11 + y / 5) / 3.5) ** 2 + (y / 20) ** 2 + (z / 9) ** 2 < 1] = 1.0
    image = ndimage.gaussian_filter(image, (0.5, 0.5, 0.3)) + rng.normal(0, 0.025, shape)
    return stack_of(600 * np.abs(image), radius < 1.02)


def ball(radius=30.0, shape=(72, 72, 24)):
    inside = sum(axis**2 for axis in grid(shape)) < radius**2
    return stack_of(20 + 80.0 * inside, inside)


def every_third(stack):
    return np.flatnonzero(stack.brain.any(axis=(0, 1)))[1::3]


def blanked(stack, slices):
    image = stack.image.data.copy()
    image[..., slices] = 0
    return Stack(stack.image.with_data(image), stack.brain)


def displaced(stack, slices, pixels):
    image, brain = stack.image.data.copy(), stack.brain.copy()
    for each in (image, brain):
        each[..., slices] = np.roll(each[..., slices], pixels, axis=0)
    return Stack(stack.image.with_data(image), brain)


def stored_as(volume, codes):
    """The same voxels in the world, with the axes in the order of codes such as "SLP"."""
    affine = np.eye(4)
    affine[:3, :3] = 0
    for column, (axis, sign) in enumerate(nb.orientations.axcodes2ornt(tuple(codes))):
        affine[int(axis), column] = sign
    return volume.ordered_like(affine)


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())
