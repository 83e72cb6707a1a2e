"""Realigning a diffusion run without taking a change of contrast for a movement.

Each volume is registered to what its neighbouring directions predict for it (the idea of FSL's eddy). Each
shell is then registered to the one below, by the brain's outline.
"""

import functools
from collections.abc import Iterable, Sequence

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage

from bidsqc.anat.formulas import MAD_PER_SD
from bidsqc.core import grids
from bidsqc.series import slices
from bidsqc.series.gradients import Gradients
from bidsqc.series.realignment import MM_PER_UNIT, Frame, Target, index_to_mm, typical_volume
from bidsqc.series.resampling import resample

WORKING_MM, MARGIN_MM = 2.9, 18.0
PREDICTION_ROUNDS = 2
NEIGHBOURS = 15
TYPICAL_AMONG = 7  # volumes
MAX_MISFIT = 2.0  # of the usual one, for a volume to predict others
SILHOUETTE_LEVEL = 0.6  # of the brain's brightness nearby
BIAS_MM = 15.0
MIN_VISITS = 3  # separate stretches of a shell, for its offset to be told from a movement
OFFSET_ERRORS, MAX_OFFSET_MM = 3.0, 1.2


def estimate_poses(
    volumes: Iterable[np.ndarray],
    gradients: Gradients,
    brain: np.ndarray,
    spacing: np.ndarray,
    slice_axis: int,
    eddy_axis: int,
    reference: int,
) -> np.ndarray:
    """Each volume's pose against volume `reference`, with the shear and stretch of its eddy currents."""
    # Only the brain's surroundings are held, on a grid no finer than registration needs.
    box = grids.bounding_box(brain, np.ceil(MARGIN_MM / spacing).astype(int))
    centre = index_to_mm(brain.shape, spacing) @ [*((part.start + part.stop - 1) / 2 for part in box), 1]
    to_box = from_matvec(np.eye(3), -centre[:3])
    extent = spacing * brain[box].shape
    shape = np.minimum(brain[box].shape, np.ceil(extent / WORKING_MM).astype(int)).tolist()
    small = [grids.resize(volume[box], shape) for volume in volumes]
    brain, spacing = grids.resize_mask(brain[box], shape), extent / shape
    poses = np.tile(np.eye(4), (len(small), 1, 1))
    below, to_lowest = None, np.eye(4)
    for shell, members in gradients.members().items():
        frame = Frame(brain, spacing, eddy_axis if shell else None)
        own = _without_dropout([small[each] for each in members], slice_axis)
        within, mean = _realign_shell(own, gradients.vectors[members], frame)
        outline = _silhouette(mean, brain, spacing)
        if below is not None:
            to_lowest = Target(frame, below).register(outline, np.eye(4)) @ to_lowest
        poses[members], below = within @ to_lowest, outline
    return np.linalg.inv(to_box) @ poses @ np.linalg.inv(poses[reference]) @ to_box


def _without_dropout(volumes: Sequence[np.ndarray], slice_axis: int) -> list[np.ndarray]:
    if len(volumes) >= slices.MIN_COMPARED:
        usual = np.median(volumes[:: 1 + len(volumes) // (2 * TYPICAL_AMONG)], axis=0)
    else:
        usual = ndimage.median_filter(volumes[0], slices.WIDEST_GAP + 1, mode="nearest", axes=(slice_axis,))
    return [slices.mended(volume, usual, slice_axis) for volume in volumes]


def _realign_shell(
    volumes: Sequence[np.ndarray], vectors: np.ndarray, frame: Frame
) -> tuple[np.ndarray, np.ndarray]:
    """The poses of one shell's volumes against a typical one of them, and their aligned mean."""
    first, _ = typical_volume(volumes[:TYPICAL_AMONG])
    poses = Target(frame, volumes[first]).follow(volumes)
    aligned = [_aligned(volume, pose, frame) for volume, pose in zip(volumes, poses, strict=True)]
    samples = np.array([volume[::3, ::3, ::2].ravel() for volume in aligned])
    misfits = np.abs(samples - np.median(samples, axis=0)).mean(axis=1)
    sound = np.flatnonzero(misfits <= MAX_MISFIT * np.median(misfits))
    in_view, unmoved = [frame.in_view(pose) for pose in poses], frame.in_view(np.eye(4))
    for _ in range(PREDICTION_ROUNDS if len(volumes) > 2 and vectors.any() else 0):
        for index, volume in enumerate(volumes):
            others, weights = _predictors(vectors, index, sound)
            predicted = np.tensordot(weights, [aligned[each] for each in others], 1)
            seen = np.average([in_view[each] for each in others], 0, np.abs(weights))
            target = Target(frame, predicted, (unmoved * seen**4).astype(np.float32))
            poses[index] = target.register(volume, poses[index])
            aligned[index] = _aligned(volume, poses[index], frame)
            in_view[index] = frame.in_view(poses[index])
    return poses, functools.reduce(np.add, (aligned[each] for each in sound)) / len(sound)


def _aligned(volume: np.ndarray, pose: np.ndarray, frame: Frame) -> np.ndarray:
    return resample(volume, frame.in_voxels(pose), [np.arange(size) for size in volume.shape])


def _predictors(vectors: np.ndarray, index: int, sound: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest other sound directions, and their weights in a Gaussian process's prediction of this."""
    nearest = sound[np.argsort(-np.abs(vectors[sound] @ vectors[index]), kind="stable")]
    others = nearest[nearest != index][:NEIGHBOURS]

    def covariance(cosines: np.ndarray) -> np.ndarray:
        return 100 + np.exp(2 * (cosines**2 - 1))  # the constant is the shell's mean

    between = covariance(vectors[others] @ vectors[others].T) + 0.1 * np.eye(len(others))
    weights = np.linalg.solve(between, covariance(vectors[others] @ vectors[index]))
    return others, weights.astype(np.float32)


def _silhouette(image: np.ndarray, brain: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The image with the brain made evenly bright, which looks much the same at every b-value."""
    image = np.maximum(image - np.percentile(image, 10), 0)  # without the noise floor
    total, weight = (
        ndimage.gaussian_filter(each.astype(np.float32), BIAS_MM / spacing) for each in (image * brain, brain)
    )
    level = (total + 1e-3 * image[brain].mean() + 1e-30) / (weight + 1e-3)
    return np.minimum(image / level, SILHOUETTE_LEVEL)


def eddy_shifts(shifts: np.ndarray, gradients: Gradients) -> np.ndarray:
    """The part of the volumes' shifts along the phase-encoding axis that follows their gradients.

    The fit is to the steps between volumes, by least absolute deviations, so a jerk of the head stays out.
    With three directions or fewer, the two cannot be told apart, and all of the shift is taken.
    """
    strengths = np.sqrt(gradients.b_values)[:, None] * gradients.vectors
    return (strengths - strengths[0]) @ _least_absolute(np.diff(strengths, axis=0), np.diff(shifts))


def shell_offsets(motion: np.ndarray, shells: np.ndarray) -> np.ndarray:
    """The part of each volume's six parameters that comes and goes with its shell.

    A head does not move in step with the b-values, so where shells alternate, a small steady offset between
    them is left from registering one contrast to another.
    """
    visits = np.bincount(shells[np.append(True, np.diff(shells) != 0)])
    alternating = np.setdiff1d(np.flatnonzero(visits >= MIN_VISITS), np.bincount(shells).argmax())
    offsets = np.zeros_like(motion)
    if not len(alternating):
        return offsets
    members = (shells[:, None] == alternating).astype(float)
    design = np.diff(members, axis=0)
    leverage = np.sqrt(np.diag(np.linalg.pinv(design.T @ design)))
    for offset, values, to_mm in zip(offsets.T, motion.T, MM_PER_UNIT, strict=True):
        steps = np.diff(values) * to_mm
        sizes = _least_absolute(design, steps)
        errors = np.median(np.abs(steps - design @ sizes)) / MAD_PER_SD * leverage
        steady = (np.abs(sizes) > OFFSET_ERRORS * errors) & (np.abs(sizes) < MAX_OFFSET_MM)
        offset[:] = (members - members[0]) @ (sizes * steady) / to_mm
    return offsets


def _least_absolute(design: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The slopes that fit steps in mm with the least absolute deviations."""
    weights = np.ones(len(steps))
    for _ in range(30):
        slopes = np.linalg.lstsq(design * weights[:, None], steps * weights)[0]
        weights = np.maximum(np.abs(steps - design @ slopes), 0.05) ** -0.5
    return slopes
