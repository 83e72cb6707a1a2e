"""The formulas of the BOLD metrics that look across time, as functions of the brain's voxels."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from bidsqc.anat.formulas import MAD_PER_SD

DVARS_LEVEL = 1000.0  # the brain's median over space and time
OUTLIER_CHANCE = 0.001  # that a voxel of pure noise has any outlier
BLOCK_SAMPLES = 2**18  # worked on at once: they stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Temporal:
    """Statistics of a series in its own intensity units."""

    # For each voxel:
    mean: np.ndarray
    sd: np.ndarray
    median: np.ndarray
    robust_sd: np.ndarray
    # For each step between volumes: DVARS as it is, standardised, and standardised voxel by voxel.
    dvars: np.ndarray
    std_dvars: np.ndarray
    vx_std_dvars: np.ndarray
    outliers: np.ndarray  # for each volume, as a share of the voxels
    gcor: float
    level: float  # the median over space and time


def temporal_statistics(signals: np.ndarray) -> Temporal:
    """From an array of volumes by voxels, block by block, so that it is never copied whole."""
    count, voxels = signals.shape
    mean, sd, median, robust_sd = np.zeros((4, voxels))
    squares, standard_squares = np.zeros((2, count - 1))
    outliers, unit_sum = np.zeros((2, count))
    expected_sum, varying = 0.0, 0
    limit = -NormalDist().inv_cdf(OUTLIER_CHANCE / count) * np.sqrt(np.pi / 2)  # in MADs, as 3dToutcount
    level = float(np.median(signals[:, :: 1 + signals.size // 2_000_000]))
    unit = np.float32(abs(level) or 1)  # keeps the squares within float32
    width = max(BLOCK_SAMPLES // count, 1)
    for start in range(0, voxels, width):
        part = slice(start, start + width)
        block = np.ascontiguousarray(signals[:, part].T) / unit
        ordered = np.sort(block, axis=1)
        median[part] = middle = _middle(ordered)
        robust_sd[part] = (ordered[:, 3 * (count - 1) // 4] - ordered[:, (count - 1) // 4]) / (2 * MAD_PER_SD)
        distances = np.abs(block - middle[:, None])
        spread = _middle(np.sort(distances, axis=1))[:, None]
        outliers += ((distances > np.float32(limit) * spread) & (spread > 0)).sum(axis=0)

        mean[part] = average = block.mean(axis=1)
        block -= average[:, None]
        energy = np.einsum("ij,ij->i", block, block) * (ordered[:, 0] < ordered[:, -1])
        sd[part] = np.sqrt(energy / count)
        unit_sum += (1 / np.sqrt(np.where(energy > 0, energy, np.inf))) @ block

        # Nichols (2013): the SD that a voxel's steps would have, given its robust SD and autocorrelation.
        used = robust_sd[part] > 1e-10
        block = block[used]
        correlation = np.einsum("ij,ij->i", block[:, 1:], block[:, :-1]) / energy[used]
        expected = robust_sd[part][used] * np.sqrt(2 * (1 - correlation))
        steps = np.square(np.diff(block, axis=1))
        squares += steps.sum(axis=0)
        standard_squares += (expected**-2).astype(np.float32) @ steps
        expected_sum, varying = expected_sum + expected.sum(), varying + len(block)

    with np.errstate(invalid="ignore", divide="ignore"):  # a series that never changes has no DVARS
        dvars = np.sqrt(squares / varying)
        return Temporal(
            mean=mean * unit,
            sd=sd * unit,
            median=median * unit,
            robust_sd=robust_sd * unit,
            dvars=dvars * unit,
            std_dvars=dvars * varying / expected_sum,
            vx_std_dvars=np.sqrt(standard_squares / varying),
            outliers=outliers / voxels,
            gcor=float(np.square(unit_sum / (sd > 0).sum()).sum()),
            level=level,
        )


def tsnr(level: np.ndarray, sd: np.ndarray) -> float:
    """The median over voxels of their level against their SD. NaN if none of them varies."""
    return float(np.median(level[sd > 0] / sd[sd > 0])) if (sd > 0).any() else np.nan


def quality_index(signals: np.ndarray, median: np.ndarray) -> np.ndarray:
    """For each volume, 1 less its Spearman correlation with the median volume, as AFNI's 3dTqual."""
    ranks = np.arange(len(median), dtype=np.float32) - (len(median) - 1) / 2
    ranks /= np.linalg.norm(ranks)
    typical = np.empty_like(ranks)
    typical[np.argsort(median)] = ranks
    return np.array([max(1 - float(typical[np.argsort(volume)] @ ranks), 0) for volume in signals])


def _middle(ordered: np.ndarray) -> np.ndarray:
    count = ordered.shape[1]
    return (ordered[:, (count - 1) // 2] + ordered[:, count // 2]) / 2
