"""Diffusion tensors, what they say of the gradient table, and the noise of a diffusion run."""

import itertools
from dataclasses import dataclass

import numpy as np

from bidsqc.core.errors import Undefined

BLOCK_VOXELS = 20_000
MIN_ANISOTROPY = 0.2
MIN_FIBRE_VOXELS, MAX_FIBRE_VOXELS = 300, 15_000
STEP_VOXELS = 1.5
# Every flip and swap of the three axes. Flipping all three changes nothing, so at most one is flipped.
REARRANGEMENTS = np.array(
    [
        np.diag(signs) @ np.eye(3)[list(order)]
        for order in itertools.permutations(range(3))
        for signs in ((1, 1, 1), (-1, 1, 1), (1, -1, 1), (1, 1, -1))
    ]
)


@dataclass(frozen=True, eq=False)
class Tensors:
    """What is kept of each voxel's diffusion tensor."""

    anisotropy: np.ndarray  # FA, 0 to 1
    directions: np.ndarray  # the main eigenvectors


@dataclass(frozen=True, eq=False)
class Coherence:
    """How well neighbouring voxels' fibres line up, with the table as stored and at its best."""

    stored: float
    gain: float  # of the best rearrangement over the stored table, in percent
    error: float  # the standard error of that gain
    best: np.ndarray  # times a vector of the file, it gives the vector that fits best


def quadratic_terms(vectors: np.ndarray) -> np.ndarray:
    """For each vector g, the factors of Dxx, Dyy, Dzz, Dxy, Dxz and Dyz in g'Dg."""
    x, y, z = vectors.T
    return np.stack([x * x, y * y, z * z, 2 * x * y, 2 * x * z, 2 * y * z], axis=1)


def fit_tensors(
    signals: np.ndarray, volumes: np.ndarray, b_values: np.ndarray, vectors: np.ndarray
) -> Tensors:
    """Least squares on the logarithm of these volumes' signals: ln S = ln S0 - b g'Dg."""
    design = np.column_stack([-b_values[:, None] / 1000 * quadratic_terms(vectors), np.ones(len(vectors))])
    if len(volumes) < 7 or np.linalg.cond(design[volumes]) > 300:
        raise Undefined("a tensor needs two b-values and six directions that are spread over the sphere")
    solver = np.linalg.pinv(design[volumes])[:6]
    floor = max(1e-3 * float(signals[volumes[0]].mean()), 1e-30)
    anisotropy, directions = [], []
    for start in range(0, signals.shape[1], BLOCK_VOXELS):
        elements = solver @ np.log(np.maximum(signals[volumes, start : start + BLOCK_VOXELS], floor))
        values, axes = np.linalg.eigh(elements.T[:, [[0, 3, 4], [3, 1, 5], [4, 5, 2]]])
        values = np.maximum(values, 1e-9)
        anisotropy.append(np.sqrt(1.5 * values.var(axis=1) / np.square(values).mean(axis=1)))
        directions.append(axes[:, :, 2])
    return Tensors(np.concatenate(anisotropy), np.concatenate(directions))


def fibre_coherence(
    tensors: Tensors, brain: np.ndarray, spacing: np.ndarray, file_axes: np.ndarray
) -> Coherence:
    """A fibre leads to a voxel that points the same way, unless the table's axes are wrong.

    Rearranging the table's axes rearranges every tensor alike, so one fit serves for all 24 tables.
    """
    fibres = (tensors.anisotropy > MIN_ANISOTROPY) & (tensors.anisotropy < 0.95)
    if fibres.sum() < MIN_FIBRE_VOXELS:
        raise Undefined("too few voxels have a clear fibre direction")
    field = np.zeros((*brain.shape, 3), np.float32)
    field[brain] = tensors.directions * (np.sqrt(tensors.anisotropy) * fibres)[:, None]
    starts = np.argwhere(brain)[fibres][:: 1 + fibres.sum() // MAX_FIBRE_VOXELS]
    own = field[tuple(starts.T)]
    units = own / np.linalg.norm(own, axis=1, keepdims=True)
    reach = STEP_VOXELS * max(np.cbrt(spacing.prod()), 2.0) / spacing
    scores = np.zeros((len(REARRANGEMENTS), len(starts)))
    for score, change in zip(scores, file_axes @ REARRANGEMENTS @ file_axes.T, strict=True):
        for sign in (1, -1):
            ends = np.rint(starts + sign * reach * (units @ change.T)).astype(int)
            inside = ((ends >= 0) & (ends < brain.shape)).all(axis=1)
            score[inside] += np.square((own[inside] * field[tuple(ends[inside].T)]).sum(axis=1))
    scores /= 2 * np.square(np.square(own).sum(axis=1)).mean()
    best = scores.mean(axis=1).argmax()
    gains = 100 * (scores[best] - scores[0]) / max(scores[0].mean(), 1e-6)
    return Coherence(scores[0].mean(), gains.mean(), gains.std() / np.sqrt(len(gains)), REARRANGEMENTS[best])


def describe_rearrangement(change: np.ndarray) -> tuple[str, str]:
    """What is wrong with a table that this change mends, and the rows that it should have."""
    sources, signs = np.abs(change).argmax(axis=1), change.sum(axis=1)
    moved = ["xyz"[row] for row in range(3) if sources[row] != row]
    faults = {0: [], 2: [f"the {' and '.join(moved)} axes swapped"], 3: ["all three axes swapped round"]}[
        len(moved)
    ]
    faults += [f"the {'xyz'[source]} axis flipped" for source in sources[signs < 0]]
    rows = ", ".join(
        ("-" if sign < 0 else "") + "xyz"[source] for source, sign in zip(sources, signs, strict=True)
    )
    return " and ".join(faults), rows


def tensor_share(logs: np.ndarray, vectors: np.ndarray) -> float:
    """The share of one shell's variance over directions that tensors explain, beyond chance: 0 to 1.

    `logs` is directions by places. Vectors in the wrong order explain nothing.
    """
    design = quadratic_terms(vectors)
    centred = logs - logs.mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)  # a volume's own gain
    residuals = centred - design @ np.linalg.lstsq(design, centred)[0]
    unexplained = np.square(residuals).sum() / (len(logs) - 6)
    return float(max(1 - unexplained / (np.square(centred).sum() / (len(logs) - 1) or 1), 0))


def pca_noise(patches: np.ndarray) -> np.ndarray:
    """The noise SD of each patch of voxels by volumes, by the Marchenko-Pastur law (Veraart et al. 2016).

    The smallest eigenvalues are noise as far up as their range is no wider than their mean allows.
    """
    centred = patches - patches.mean(axis=1, keepdims=True)
    few, many = sorted((patches.shape[1] - 1, patches.shape[2]))
    values = np.linalg.svd(centred, compute_uv=False)[:, few - 1 :: -1] ** 2
    counts = np.arange(1, few + 1)
    values_each = many - (few - counts)  # the components of the signal use up degrees of freedom
    by_mean = np.cumsum(values, axis=1) / counts / values_each
    by_range = (values - values[:, :1]) / (4 * np.sqrt(counts * values_each))
    last = few - 1 - (by_range <= by_mean)[:, ::-1].argmax(axis=1)
    return np.sqrt(by_mean[np.arange(len(values)), last])
