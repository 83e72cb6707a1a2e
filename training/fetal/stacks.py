"""Damaged stacks of every kind and degree, for the quality network."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bidsqc.core.grids import bounding_box
from bidsqc.core.volume import Volume
from bidsqc.fetal.slices import section_radius_mm
from bidsqc.fetal.stack import Stack
from training.fetal.heads import Brain
from training.fetal.simulate import FAULTS, Damage, Protocol, Simulated, simulate_stack

CHANCE_OF_FAULT = {"motion": 0.6, "dropout": 0.3, "blur": 0.25, "bias": 0.3, "noise": 0.22, "cut": 0.12}


def draw_damage(rng: np.random.Generator) -> Damage:
    scale = rng.choice([0.15, 0.5, 1.0], p=[0.2, 0.35, 0.45])
    return Damage(
        **{fault: scale * rng.random() * (rng.random() < CHANCE_OF_FAULT[fault]) for fault in FAULTS}
    )


def draw_protocol(rng: np.random.Generator) -> Protocol:
    """Near one of the three planes, or oblique; with gaps between the slices, or overlapping."""
    plane = np.eye(3)[:, rng.permutation(3)] * rng.choice([-1, 1], 3)
    tilt = Rotation.from_rotvec(rng.normal(0, rng.choice([0.15, 0.8]), 3)).as_matrix()
    thickness = rng.choice([2, 2.5, 3, 3.5, 4, 5, 6], p=[0.25, 0.15, 0.25, 0.1, 0.15, 0.05, 0.05])
    step = thickness * (rng.uniform(0.5, 0.6) if rng.random() < 0.15 else rng.uniform(1, 1.15))
    return Protocol(tilt @ plane, rng.uniform(0.8, 1.4), step, thickness)


def atlas_head(brain: Brain, rng: np.random.Generator) -> Stack:
    """A head with a mask that is tight or generous, as people and tools differ in drawing it."""
    torch.manual_seed(int(rng.integers(2**32)))
    image, _, depth = brain.head(rng).numpy()
    image = image + rng.uniform(0, 0.07) * rng.standard_normal(image.shape, dtype=np.float32)
    affine = np.diag([*brain.spacing * rng.uniform(0.8, 1.2), 1])
    return Stack(Volume(np.abs(image), affine), depth < rng.uniform(-2, 3.5))


def varied_stack(stack: Stack, rng: np.random.Generator) -> Stack:
    """A real stack's head at another size and contrast, mirrored, and with a tighter or wider mask."""
    box = bounding_box(stack.brain, np.array([16, 16, 2]))
    flips = tuple(np.flatnonzero(rng.random(3) < 0.5).tolist())
    image, brain = (np.flip(each[box], flips) for each in (stack.image.data, stack.brain))
    change = ndimage.binary_erosion if rng.random() < 0.4 else ndimage.binary_dilation
    for _ in range(rng.integers(3)):
        brain = change(brain, ndimage.generate_binary_structure(2, 1)[..., None])
    spacing = stack.image.spacing * rng.uniform(24, 48) / section_radius_mm(brain, stack.image.spacing)
    return Stack(Volume(image ** rng.uniform(0.75, 1.4), np.diag([*spacing, 1])), brain)


def examples(source: Brain | Stack, count: int, rng: np.random.Generator) -> Iterator[Simulated]:
    """Stacks of one head, each with its own damage, scanner and mask."""
    head = atlas_head(source, rng) if isinstance(source, Brain) else source
    for _ in range(count):
        if isinstance(source, Brain):
            example = simulate_stack(head, draw_damage(rng), rng, draw_protocol(rng))
        else:
            example = simulate_stack(varied_stack(head, rng), draw_damage(rng), rng)
        if rng.random() < 0.02:
            yield _ruined(example, rng)
        else:
            yield _with_flawed_mask(_on_another_scanner(example, rng), rng)


def _on_another_scanner(example: Simulated, rng: np.random.Generator) -> Simulated:
    """What scanners differ in, and is no fault: noise, filtering, and the brightness of alternate slices."""
    image, brain = example.stack.image, example.stack.brain
    noise = rng.uniform(0, 0.07) * np.median(image.data[brain]) * image.data.any(axis=(0, 1))
    data = np.abs(image.data + noise * rng.standard_normal(brain.shape, dtype=np.float32))
    smooth = ndimage.gaussian_filter(data, (0.7, 0.7, 0))
    data = (data + rng.uniform(-0.5, 1) * (smooth - data)).clip(min=0)  # below 0 sharpens
    gain = rng.normal(0, 0.06) * (np.arange(brain.shape[2]) % 2) + rng.normal(0, 0.03, brain.shape[2])
    return replace(example, stack=Stack(image.with_data((data * np.exp(gain)).astype(np.float32)), brain))


def _ruined(example: Simulated, rng: np.random.Generator) -> Simulated:
    """Only noise, or nothing at all, under the mask."""
    stack = example.stack
    noise = ndimage.gaussian_filter(rng.rayleigh(size=stack.brain.shape), (*[rng.uniform(0, 1)] * 2, 0))
    image = stack.image.with_data(noise.astype(np.float32) * (rng.random() < 0.7))
    return Simulated(Stack(image, stack.brain), np.ones_like(example.slice_damage), 1.0)


def _with_flawed_mask(example: Simulated, rng: np.random.Generator) -> Simulated:
    """Masks wobble from slice to slice, and an automatic one misses small and dark slices."""
    image, brain = example.stack.image, example.stack.brain.copy()
    areas = brain.sum(axis=(0, 1))
    signal = (image.data * brain).sum(axis=(0, 1)) / np.maximum(areas, 1)
    wobble = rng.uniform(0, 0.6)
    for index in np.flatnonzero(areas):
        if rng.random() < wobble:
            change = ndimage.binary_erosion if rng.random() < 0.5 else ndimage.binary_dilation
            brain[..., index] = np.roll(change(brain[..., index]), rng.integers(-1, 2, 2), (0, 1))
    if rng.random() < 0.4:
        brain[..., (signal < 0.2 * signal.max()) | (areas < rng.uniform(0, 0.15) * areas.max())] = False
    if brain.any(axis=(0, 1)).sum() < 3:
        return example
    return Simulated(Stack(image, brain), example.slice_damage, example.severity)
