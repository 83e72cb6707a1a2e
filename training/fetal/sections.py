"""Cuts the sections that the mask network's scenes are made of, and stores them in one file.

A section is (3, SIZE, SIZE): the image, how much it covers what lies behind it, and the distance from the
inner skull in pixels, negative inside. Heads are scaled to the radius that the network outlines them at.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from bidsqc.fetal.networks import MaskNetwork, as_slices, resized
from bidsqc.fetal.slices import section_radius_mm
from training.fetal.corpus import MARGIN_MM, Anatomy, read_corpus
from training.fetal.heads import Brain
from training.fetal.simulate import cut_slices

SIZE = 128
FAR = 12.0  # pixels; no distance is stored as more
SECTIONS_PER_HEAD = 48
BEYOND = 4  # slices past each end of a real brain
SURROUNDINGS_MM = 1.5  # the pixel size of whole maternal slices and of adult heads
LABEL_MARGIN_MM = 0.3  # people draw just past the fluid's edge, in the dark line of the skull


def simulated_sections(brain: Brain, rng: np.random.Generator) -> torch.Tensor:
    """Slices of 2 to 6 mm through a new head, in any direction. A phantom is cut near its own plane."""
    count = SECTIONS_PER_HEAD
    image, cover, depth = brain.head(rng)
    radius = 1.1 * (3 / (4 * np.pi) * float((depth < 0).sum()) * brain.spacing.prod()) ** (1 / 3)
    pixel = radius / MaskNetwork.RADIUS_PIXELS
    rotations, thickness = Rotation.random(count, rng).as_matrix(), rng.uniform(2, 6)
    if brain.spacing.max() > 2:
        tilts = Rotation.from_rotvec(rng.normal(0, 0.15, (count, 3))).as_matrix()
        rotations, thickness = tilts @ np.eye(3)[:, brain.spacing.argsort()], rng.uniform(0.5, 3)
    normals = rotations[:, :, 2]
    reach = np.linalg.norm(normals * brain.radii, axis=1) + 7
    poses = np.tile(np.eye(4), (count, 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = rotations, normals * (reach * rng.uniform(-1, 1, count))[:, None]
    # What lies outside the volume is sampled as 0, which must mean far from the brain.
    volume = torch.stack([image * cover, cover, ((depth - LABEL_MARGIN_MM) / pixel).clamp(max=FAR) - FAR])
    cut = cut_slices(volume, brain.spacing, poses, (SIZE, SIZE), np.full(2, pixel), thickness)
    return torch.stack([cut[:, 0] / cut[:, 1].clamp(min=0.01), cut[:, 1], cut[:, 2] + FAR], dim=1).half()


def real_sections(source: Anatomy) -> torch.Tensor:
    """Around the head: the slices with brain, and some beyond, whose face and neck can pass for one."""
    brain = source.distance < 0
    pixel = section_radius_mm(brain, source.spacing) / MaskNetwork.RADIUS_PIXELS
    slices = whole_slices(source, pixel)
    row, column = (np.argwhere(brain).mean(axis=0)[:2] * source.spacing[:2] / pixel).round().astype(int)
    slices[:, 2] -= FAR
    padded = torch.nn.functional.pad(slices, [SIZE // 2] * 4)
    padded[:, 2] += FAR
    first, last = np.flatnonzero(brain.any(axis=(0, 1)))[[0, -1]]
    return padded[
        max(first - BEYOND, 0) : last + 1 + BEYOND, :, row : row + SIZE, column : column + SIZE
    ].half()


def whole_slices(source: Anatomy, pixel_mm: float) -> torch.Tensor:
    """Every slice of a real stack with its whole field of view."""
    far = source.distance >= MARGIN_MM
    depth = np.where(far, FAR, ((source.distance - LABEL_MARGIN_MM) / pixel_mm).clip(max=FAR))
    channels = [as_slices(each) for each in (source.image, np.ones(depth.shape), depth)]
    return resized(torch.cat(channels, dim=1), source.spacing, pixel_mm)


def adult_sections(source: Anatomy, rng: np.random.Generator) -> torch.Tensor:
    """Slices of 3 mm through an adult head, which holds no fetal brain. Half have their contrast reversed."""
    count = 2 * SECTIONS_PER_HEAD
    poses = np.tile(np.eye(4), (count, 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = Rotation.random(count, rng).as_matrix(), rng.normal(0, 25, (count, 3))
    volume, pixel = torch.tensor(source.image)[None], np.full(2, SURROUNDINGS_MM)
    image = cut_slices(volume, source.spacing, poses, (160, 160), pixel, 3.0)
    steepness = torch.empty(count // 2, 1, 1, 1).uniform_(0.9, 1.6)
    image[::2] = (1.15 - image[::2] * steepness).abs() * (image[::2] * 8).clamp(0, 1)
    return torch.cat([image, torch.ones_like(image), torch.full_like(image, FAR)], dim=1).half()


def cut_all(sources: dict[str, list[Anatomy]], heads: int) -> dict[str, list[torch.Tensor]]:
    """Batches of sections by kind: simulated, validation, real, maternal and adult."""
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    brains = [Brain(each) for kind in ("atlas", "phantom", *["folded"] * 3) for each in sources[kind]]
    return {
        "simulated": [simulated_sections(brains[index % len(brains)], rng) for index in range(heads)],
        "validation": [simulated_sections(Brain(each), rng) for each in 2 * sources["validation"]],
        "real": [real_sections(each) for each in sources["real"]],
        "maternal": [whole_slices(each, SURROUNDINGS_MM).half() for each in sources["real"]],
        "adult": [adult_sections(each, rng) for each in sources["adult"]],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("sections", type=Path)
    parser.add_argument("--heads", type=int, default=133)
    arguments = parser.parse_args()
    torch.save(cut_all(read_corpus(arguments.corpus), arguments.heads), arguments.sections)
