"""Whether a participant's structural scans show one brain.

The folds of the cortex are individual, last a lifetime, and show in every contrast. A scan's *signature* is
their pattern in the template's space. What people have in common is nearly the same on the left and on the
right, so the difference between the two sides is a person's own: it correlates between one person's scans,
and not between strangers'. The sum of the two sides correlates between any two brains that are clear and
aligned, which tells a stranger from a scan that shows too little.
"""

import contextlib
import functools
import hashlib
import io
import json
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from bidsqc.anat.registration import Fit
from bidsqc.anat.template import Template
from bidsqc.bids.derivatives import SIGNATURES, signature_path
from bidsqc.bids.sites import some_of
from bidsqc.core import grids
from bidsqc.core.findings import FLAGS, Finding
from bidsqc.core.record import Record
from bidsqc.core.volume import Volume
from bidsqc.io.files import remove_files, sha256_of, write_json

FORMAT_VERSION = 1  # of the signatures and of the stored comparisons

# The grid of a signature, in ICBM152's coordinates. It holds the cerebrum, and is symmetric about x = 0.
GRID_MM = 3.0
GRID_SHAPE = (49, 61, 37)
GRID_AFFINE = from_matvec(GRID_MM * np.eye(3), [-72.0, -106.0, -26.0])
WORKING_MM = 2.0
FOLD_BLUR_MM = 1.8  # a Gaussian's SD, as are the next two
SURROUND_MM = 4.5  # what varies more slowly than this is no fold
LEVEL_MM = 12.0  # brightness is evened out over this, and contrast over half of it
STEPS_PER_SD, MOST_SDS, UNSEEN = 4, 3, -128  # how a signature is stored in bytes

# Ventricles and the deep nuclei change with the years and with disease. The half axes and the centre, in mm.
DEEP_RADII_MM, DEEP_CENTRE_MM = (38.0, 52.0, 32.0), (0.0, -15.0, 0.0)
MIDLINE_MM = 7.0
CORTEX_STEP = 3  # neighbouring places say much the same, so one in this many is compared
ALIGNMENT = (
    (7.0, 23, 6),
    (3.5, 13, 6),
    (0.0, 7, 5),
)  # the blur in mm, the step between points, and iterations
MIN_CORTEX_ML = 300.0  # that both scans show, on both sides

SAME_FROM = 0.3  # of the correlation of the sides' differences
DIFFERENT_BELOW = 0.16
CLEAR_FROM = 0.22  # of the correlation of their sums
DIFFERENT_SHARE = 0.45  # of the second correlation; noise and blur lower the two alike
# A scan with one of these may be in the template's space the wrong way round, or may not be a brain.
MISPLACED = frozenset({"orientation_suspect", "mask_unconfirmed"})
MEMBERS_TRIED = 3  # of each brain found so far, which keeps the cost in proportion to a person's scans
MOST_BRAINS = 8

Same = Callable[[str, str], bool | None]  # whether two scans, by name, show one brain


class Resemblance(NamedTuple):
    """Two correlations between the folds of two scans, from 0 to 1."""

    own: float  # of the difference between left and right
    common: float  # of their sum

    @property
    def same_brain(self) -> bool | None:
        """None where it cannot be told."""
        if self.own >= SAME_FROM:
            return True
        clear = self.common >= CLEAR_FROM
        return False if clear and self.own < min(DIFFERENT_BELOW, DIFFERENT_SHARE * self.common) else None


def fold_signature(image: Volume, brain: np.ndarray, fit: Fit, template: Template) -> bytes:
    """The file that holds a scan's folds. It is made of the brain's voxels alone, so it shows no face.

    It has two channels, for what is darker and what is brighter than the brain's median. Some mix of the two
    matches any other contrast: CSF is dark in T1w and FLAIR and bright in T2w.
    """
    box = grids.bounding_box(brain)
    shape, spacing = grids.coarse_grid(brain[box].shape, image.spacing, WORKING_MM)
    inside = grids.resize(brain[box], shape) > 0.9
    relative = _without_shading(grids.resize(image.data[box], shape), inside, spacing)
    low, middle, high = np.quantile(relative[inside], (0.02, 0.5, 0.98)) if inside.any() else (0, 0, 0)

    first_voxel_mm = np.array([each.start for each in box]) * image.spacing + spacing / 2
    from_grid = fit.to_grid @ np.linalg.inv(template.to_standard) @ GRID_AFFINE
    to_index = np.linalg.inv(from_matvec(np.diag(spacing), first_voxel_mm)) @ from_grid
    blur = np.sqrt(np.maximum(FOLD_BLUR_MM**2 - spacing**2 / 4, 0)) / spacing  # voxels blur too
    dark, bright, share = (
        ndimage.affine_transform(_blurred(each * inside, blur), to_index, output_shape=GRID_SHAPE, order=1)
        for each in (np.clip(relative, low, middle) - middle, np.clip(relative, middle, high) - middle, 1)
    )
    seen = share > 0.75
    folds = np.stack([_detail(each / np.maximum(share, 0.75), seen) for each in (dark, bright)])
    stored = np.where(seen, np.rint(STEPS_PER_SD * np.clip(folds, -MOST_SDS, MOST_SDS)), UNSEEN)
    file = io.BytesIO()
    np.savez_compressed(file, format_version=FORMAT_VERSION, folds=stored.astype(np.int8))
    return file.getvalue()


def _blurred(values: np.ndarray, sigma: float | np.ndarray) -> np.ndarray:
    return grids.blurred(values, sigma, mode="constant", truncate=2.5)


def _local_mean(weighted: np.ndarray, weights: np.ndarray, sigma: float | np.ndarray) -> np.ndarray:
    return _blurred(weighted, sigma) / np.maximum(_blurred(weights, sigma), 1e-3)


def _without_shading(data: np.ndarray, inside: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    shape, coarse_spacing = grids.coarse_grid(data.shape, spacing, LEVEL_MM / 2)
    level = _local_mean(
        grids.resize(data * inside, shape), grids.resize(inside, shape), LEVEL_MM / coarse_spacing
    )
    return data / np.maximum(grids.resize(level, data.shape), max(0.05 * level.max(), 1e-30))


def _detail(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """In units of its local strength, so that a lesion or an artifact counts no more than its volume."""
    detail = seen * (values - _local_mean(values * seen, seen, SURROUND_MM / GRID_MM))
    power = _local_mean(detail**2, seen, LEVEL_MM / 2 / GRID_MM)
    return detail / np.sqrt(power + 0.1 * np.sum(detail**2) / max(seen.sum(), 1) + 1e-12)


def read_signature(content: bytes) -> np.ndarray | None:
    """The two channels, with NaN where the scan shows no brain. None for a damaged or foreign file."""
    with contextlib.suppress(ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
        stored = np.load(io.BytesIO(content))
        if stored["format_version"] == FORMAT_VERSION and (folds := stored["folds"]).shape[1:] == GRID_SHAPE:
            channels = folds * np.float32(1 / STEPS_PER_SD)
            channels[folds == UNSEEN] = np.nan
            return channels
    return None


def resemblance(one: np.ndarray, other: np.ndarray) -> Resemblance:
    """Of two signatures. Each was fitted to the template alone, so a pair that does not match is aligned."""
    places = np.ravel_multi_index(tuple(_cortex()), GRID_SHAPE)
    fixed, moving = (each.reshape(2, -1).take(places, axis=1) for each in (one, other))
    found = _side_correlations(fixed, moving)
    if found.same_brain or not found.common:
        return found
    moved = apply_affine(_alignment(one, other), _cortex().T).T
    aligned = _side_correlations(fixed, _sampled(other, moved))
    # A scan whose left and right are swapped matches only before it is aligned.
    return Resemblance(max(found.own, aligned.own), max(found.common, aligned.common))


@functools.cache
def _cortex() -> np.ndarray:
    """The indices (3, 2n) of n places on the left, then of their mirror images."""
    index = np.indices(GRID_SHAPE).reshape(3, -1)
    mm = GRID_MM * index.T + GRID_AFFINE[:3, 3]
    deep = np.linalg.norm((mm - DEEP_CENTRE_MM) / DEEP_RADII_MM, axis=1) < 1
    left = index[:, (mm[:, 0] < -MIDLINE_MM) & ~deep][:, ::CORTEX_STEP]
    return np.hstack([left, [GRID_SHAPE[0] - 1 - left[0], left[1], left[2]]])


def _side_correlations(one: np.ndarray, other: np.ndarray) -> Resemblance:
    """From two scans' channels at the places of `_cortex`."""
    left, right = np.hsplit(np.vstack([one, other]), 2)
    seen = np.isfinite(left + right).all(axis=0)
    if 2 * CORTEX_STEP * seen.sum() * GRID_MM**3 < 1000 * MIN_CORTEX_ML:
        return Resemblance(0.0, 0.0)
    left, right = left.compress(seen, axis=1), right.compress(seen, axis=1)
    return Resemblance(_best_mix(left - right)[0], _best_mix(left + right)[0])


def _best_mix(channels: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The first canonical correlation between rows 0, 1 and rows 2, 3, and each pair's weights."""
    covariance = np.cov(channels) + 1e-3 * np.eye(4)
    first, second = (np.linalg.inv(np.linalg.cholesky(covariance[s, s])) for s in (slice(2), slice(2, 4)))
    left, correlations, right = np.linalg.svd(first @ covariance[:2, 2:] @ second.T)
    return float(correlations[0]), left[:, 0] @ first, right[0] @ second


def _sampled(signature: np.ndarray, index: np.ndarray) -> np.ndarray:
    return np.stack([ndimage.map_coordinates(each, index[:3], order=1, cval=np.nan) for each in signature])


def _alignment(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """The affine from the first signature's indices to the second's, by Gauss-Newton steps."""
    affine, inside = np.eye(4), np.argwhere(np.isfinite(fixed[0])).T
    for blur_mm, step, iterations in ALIGNMENT:
        target, source = (_blurred(np.nan_to_num(each), blur_mm / GRID_MM) for each in (fixed, moving))
        index = inside[:, ::step]
        places, wanted = np.vstack([index, np.ones(index.shape[1])]), target[:, *index]
        slopes = np.stack([each[:, *index] for each in np.gradient(target, axis=(1, 2, 3))], axis=1)
        for _ in range(iterations):
            found = np.nan_to_num(_sampled(source, affine @ places))
            correlation, target_mix, source_mix = _best_mix(np.vstack([wanted, found]))
            jacobian = (np.tensordot(target_mix, slopes, 1)[:, None] * places).reshape(12, -1)
            residual = source_mix @ found / max(correlation, 0.3) - target_mix @ wanted
            change = np.linalg.solve(jacobian @ jacobian.T + 1e-6 * np.eye(12), jacobian @ residual)
            affine = affine @ np.linalg.inv(np.eye(4) + np.vstack([change.reshape(3, 4), np.zeros(4)]))
    return affine


def different_people(records: Sequence[Record], out_dir: Path) -> dict[str, dict[str, Finding]]:
    """The scans whose folds are not those of their participant's other scans, by name and flag.

    What is found for a participant is stored, and stands until one of their signatures changes.
    """
    people = defaultdict(list)
    for record in records:
        if not (record.stale or MISPLACED & set(record.flags)):
            people[record.entities.get("sub")].append(record)
    path, stored, current = out_dir / SIGNATURES / "matches.json", {}, {}
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        content = json.loads(path.read_bytes())
        stored = dict(content["strangers"]) if content["format_version"] == FORMAT_VERSION else {}
    for own in people.values():
        if len(own) > 1 and len(files := _signature_files(own, out_dir)) > 1:
            state = [(each.name, _is_ruined(each)) for each in own], list(map(sha256_of, files.values()))
            key = hashlib.sha256(repr(state).encode()).hexdigest()[:16]
            current[key] = stored[key] if key in stored else _strangers(own, files)
    if current and current != stored:
        write_json(path, {"format_version": FORMAT_VERSION, "strangers": current})
    elif stored and not current:
        remove_files([path])
    flag = FLAGS["different_person"]
    return {name: {flag.name: flag.finding(seen)} for each in current.values() for name, seen in each.items()}


def _signature_files(records: Sequence[Record], out_dir: Path) -> dict[str, Path]:
    files = {record.name: out_dir / signature_path(record) for record in records}
    return {name: file for name, file in files.items() if file.is_file()}


def _strangers(records: Sequence[Record], files: Mapping[str, Path]) -> dict[str, str]:
    """For each of one participant's scans that seems to be of somebody else, what was seen.

    The participant's brain is the one seen in the most sessions, and of those in the most scans.
    Where there is no such brain, nobody can say which label is wrong, and all that disagree are named.
    A scan with a severe fault has no vote, so it cannot cast doubt on a sound one.
    """
    signatures = {
        name: found
        for name, file in files.items()
        if (found := read_signature(file.read_bytes())) is not None
    }
    by_name = {record.name: record for record in records}

    @functools.cache
    def same(one: str, other: str) -> bool | None:
        return resemblance(signatures[one], signatures[other]).same_brain

    def support(brain: Sequence[str]) -> tuple[int, int]:
        sound = [by_name[name] for name in brain if not _is_ruined(by_name[name])]
        return len({each.entities.get("ses") for each in sound}), len(sound)

    # T1w scans show the folds best, so they come first and stand for their brain.
    brains = _brains(sorted(signatures, key=lambda name: (by_name[name].suffix != "T1w", name)), same)
    strangers: dict[str, str] = {}
    for brain in brains:
        rivals = [each for each in brains[:MOST_BRAINS] if each is not brain and _differ(brain, each, same)]
        if (rival := max(rivals, key=support, default=None)) and support(rival) >= support(brain):
            seen = f"the folds of the brain differ from those in {some_of(sorted(rival), most=3)}"
            tie = ", and either label could be the wrong one" * (support(rival) == support(brain))
            strangers |= dict.fromkeys(brain, seen + tie)
    return strangers


def _is_ruined(record: Record) -> bool:
    return any(each.grade == "severe" for each in record.findings.values())


def _members(brain: Sequence[str]) -> list[str]:
    """The scans that stand for a brain: its first, and its latest, which follows growth."""
    return list(dict.fromkeys([*brain[: MEMBERS_TRIED - 1], brain[-1]]))


def _brains(names: Sequence[str], same: Same) -> list[list[str]]:
    """The scans in groups that match. One that matches two groups joins them."""
    brains: list[list[str]] = []
    for name in names:
        matching = [
            brain
            for brain in brains[:MOST_BRAINS]
            if any(same(*sorted((name, each))) for each in _members(brain))
        ]
        joined = [*(each for brain in matching for each in brain), name]
        brains = sorted([joined, *(each for each in brains if each not in matching)], key=len, reverse=True)
    return brains


def _differ(one: Sequence[str], other: Sequence[str], same: Same) -> bool:
    """Whether no pair of their scans matches, and at least half clearly do not."""
    answers = [same(*sorted((a, b))) for a in _members(one) for b in _members(other)]
    return True not in answers and 2 * answers.count(False) >= len(answers)
