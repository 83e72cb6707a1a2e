"""One pass over a run, which keeps the brain's realigned voxels and little else."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bidsqc.core import grids
from bidsqc.series import slices
from bidsqc.series.acquisition import Acquisition
from bidsqc.series.realignment import index_to_mm
from bidsqc.series.resampling import resample
from bidsqc.series.tensors import quadratic_terms

SLICE_SAMPLES = 12_000  # voxels of each volume that tell its slices' signal
AIR_SAMPLES = 200  # of each slice
LARGE_AREA = 0.7  # of the largest slice's brain
RUINED_SHARE = 0.1  # of a volume's slices
LEAST_LONE_DROPOUT = 0.3  # in a volume that has only its own slices to be compared with
LEAST_STRIPES = 0.005  # as a share of the brain's signal


@dataclass(frozen=True, eq=False)
class Realigned:
    """The brain's voxels through time, and which slices of which volumes are damaged."""

    brain: np.ndarray
    signals: np.ndarray  # volumes by the brain's voxels
    means: Mapping[int, np.ndarray]  # each contrast's realigned mean image
    kept: np.ndarray  # volumes by the voxels that were asked for, as acquired
    # These are volumes by slices:
    slice_signal: np.ndarray  # as a share of the expected; NaN where it cannot be told
    dropped: np.ndarray
    spiked: np.ndarray
    striped: np.ndarray  # those of the spiked that have a peak in k-space

    @property
    def damaged(self) -> np.ndarray:
        """The volumes with a dropped or spiked slice."""
        return (self.dropped | self.spiked).any(axis=1)

    def trusted(self, poses: np.ndarray) -> np.ndarray:
        """The poses, with that of the last sound volume for a volume too damaged to be registered."""
        ruined = (self.dropped | self.spiked).mean(axis=1) > RUINED_SHARE
        if ruined.mean() > 0.5:
            return poses
        return poses[np.maximum.accumulate(np.where(ruined, ruined.argmin(), np.arange(len(ruined))))]

    def image(self, values: np.ndarray) -> np.ndarray:
        """An image from a value, or a row of them, for each of the brain's voxels."""
        image = np.zeros(self.brain.shape + values.shape[1:], values.dtype)
        image[self.brain] = values
        return image


def realign(
    acquisition: Acquisition,
    brain: np.ndarray,
    poses: np.ndarray,
    contrasts: np.ndarray,
    least_dropout: tuple[float, float],
    keep: np.ndarray | None = None,
) -> Realigned:
    """Resample each volume by its pose, and find its damaged slices.

    Volumes are compared with those of the same number in `contrasts`; a negative one with none.
    `least_dropout` is the share of its signal that a dropped slice has lost, for a large slice and for the
    smallest that is judged. `keep` holds the flat indices of voxels to keep as they were acquired.
    """
    run, axis = acquisition.run, acquisition.slice_axis
    to_mm = index_to_mm(run.shape, run.spacing)
    matrices = np.linalg.inv(to_mm) @ poses @ to_mm
    inside, lines = np.flatnonzero(brain), [np.arange(size) for size in run.shape]
    probes = _probes(brain, axis)
    asked = np.concatenate([probes, np.zeros(0, int) if keep is None else keep])
    signals, acquired = (np.empty((run.count, len(each)), np.float32) for each in (inside, asked))
    stripes, air = np.zeros((2, run.count, run.shape[axis]))
    columns = _air_columns(brain, axis)
    members = {int(each): np.flatnonzero(contrasts == each) for each in np.unique(contrasts) if each >= 0}
    sums = {each: np.zeros(run.shape, np.float32) for each in members}
    finders = {each: slices.SpikeFinder(stripes) for each in members}
    for index, volume in enumerate(run.volumes()):
        aligned = resample(volume, matrices[index], lines)
        signals[index], acquired[index] = aligned.ravel()[inside], volume.ravel()[asked]
        if (contrast := contrasts[index]) >= 0:
            sums[contrast] += aligned
            stack = np.moveaxis(volume, axis, 0)
            finders[contrast].add(index, stack)
            air[index] = np.median(stack[:, columns[0], columns[1]], axis=1) if len(columns[0]) else 0

    means = {each: np.maximum(total / len(members[each]), 0) for each, total in sums.items()}
    shares = np.full(stripes.shape, np.nan)
    dropped, spiked, striped = np.zeros((3, *stripes.shape), bool)
    numbers = np.unravel_index(probes, run.shape)[axis]
    areas = np.bincount(numbers, minlength=run.shape[axis])
    least = np.interp(areas / max(areas.max(), 1), (slices.MIN_AREA, LARGE_AREA), least_dropout[::-1])
    totals = np.array([np.bincount(numbers, each[: len(probes)], len(areas)) for each in acquired])
    in_volume = slices.against_neighbours(totals / np.where(areas > 0, areas, np.nan))
    for contrast, volumes in members.items():
        finders[contrast].finish()
        level = float(np.median(means[contrast][brain]))
        spiked[volumes] = striped[volumes] = stripes[volumes] > LEAST_STRIPES * level
        if len(volumes) < slices.MIN_COMPARED:
            shares[volumes] = in_volume[volumes]
            dropped[volumes] = in_volume[volumes] < 1 - LEAST_LONE_DROPOUT
        else:
            sides = [_sums(acquired[each], probes, means[contrast], matrices[each], axis) for each in volumes]
            shares[volumes] = slices.slice_signal(*np.swapaxes(sides, 0, 1))
            if acquisition.gradients and contrast:
                terms = quadratic_terms(acquisition.gradients.vectors[volumes])
                shares[volumes] = slices.without_anisotropy(shares[volumes], terms)
            dark = np.ix_(volumes, slices.mostly_dark(in_volume, volumes))
            shares[dark] = in_volume[dark]
            dropped[volumes], bright = slices.outlying_slices(shares[volumes], least)
            lit = slices.lit_air(air[volumes], level)
            spiked[volumes] |= bright | lit
            dropped[volumes] &= ~lit  # broad stripes can darken the brain
    spiked &= ~dropped
    return Realigned(brain, signals, means, acquired[:, len(probes) :], shares, dropped, spiked, striped)


def _probes(brain: np.ndarray, axis: int) -> np.ndarray:
    """Flat indices of voxels spread over the slices that can be judged.

    The two outermost cannot, since any movement changes what lies in them.
    """
    inner = np.moveaxis(grids.erode(brain), axis, 0)
    areas = inner.sum(axis=(1, 2))
    inner[areas < slices.MIN_AREA * areas.max()] = inner[[0, -1]] = False
    voxels = np.flatnonzero(np.moveaxis(inner, 0, axis))
    return np.sort(np.random.default_rng(0).permutation(voxels)[:SLICE_SAMPLES])


def _air_columns(brain: np.ndarray, axis: int) -> tuple[np.ndarray, ...]:
    """Places within a slice that are well away from the brain in every slice."""
    rows, columns = np.nonzero(~ndimage.binary_dilation(brain.any(axis=axis), iterations=4))
    step = 1 + len(rows) // AIR_SAMPLES
    return rows[::step], columns[::step]


def _sums(
    acquired: np.ndarray, probes: np.ndarray, mean: np.ndarray, matrix: np.ndarray, axis: int
) -> list[np.ndarray]:
    """By slice, the sum of a volume's probes, and of the mean image where the head's pose puts them."""
    indices = np.array(np.unravel_index(probes, mean.shape))
    back = np.linalg.inv(matrix)
    expected = ndimage.map_coordinates(mean, back[:3, :3] @ indices + back[:3, 3:], order=1, cval=np.nan)
    known = np.isfinite(expected)
    count = np.bincount(indices[axis], minlength=mean.shape[axis])
    enough = np.bincount(indices[axis], known, mean.shape[axis]) > count / 2
    return [
        np.bincount(indices[axis][known], each[known], mean.shape[axis]) * enough
        for each in (acquired[: len(probes)], expected)
    ]
