"""Affine registration of a brain to the template's tissue maps, for any contrast.

With P(x) the three maps at a template point x, A the affine and c the tissues' intensities, it minimises

    mean over x of  seen(Ax) [rho(image(Ax) - c . P(x)) + rho(mask(Ax) - sum P(x))]  +  STIFFNESS |S - I|^2

where S is A's stretch and shear at unit size, and rho(r) = s^2 log(1 + r^2 / s^2) is Cauchy's loss, which a
void or a missing lobe cannot dominate. Places that were not imaged have seen = 0, so the template of a cut
brain reaches past the cut. Each Gauss-Newton step fits c, and then a small affine change of the template's
own space (the inverse compositional method of Baker and Matthews 2004).
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from scipy import linalg, ndimage

from bidsqc.anat.template import Template
from bidsqc.core.grids import blurred, bounding_box, coarse_grid, resize


class Stage(NamedTuple):
    blur_mm: float  # the SD of the Gaussian over image and template
    step: int  # between the template's points, in voxels of its 2 mm grid
    iterations: int  # at most
    outlier: float  # s of the loss, as a share of the brain's intensity


GRID_MM = 4.0
ROUGH = Stage(blur_mm=7.0, step=5, iterations=12, outlier=0.4)
FINE = Stage(blur_mm=3.0, step=3, iterations=15, outlier=0.3)
STIFFNESS = 0.03  # holds the shape of a brain of which little is seen
MAX_STEP = 0.1  # of any entry of the linear part, in one iteration
CONVERGED_MM = 0.1  # the most that a step moves any point
MIN_START_SIZE = 0.4  # of the template's volume; a smaller mask at the image's edge is likelier a slab
SHADING_MM = 18.0  # brightness that drifts over more than this is the coil's, and is divided out
MAX_INTENSITY = 3.0  # times the brain's local mean
NO_SIGNAL = 0.5  # of that mean; so dark a stretch of 2 cm says nothing of the tissues
INSIDE = 0.9  # a blurred mask from here up is clear of its edge
MIN_POINTS = 100
RIDGE = 1e-7  # keeps the normal equations solvable


@dataclass(frozen=True, eq=False)
class Fit:
    """Where the template lies in a scan, and how well it fits."""

    to_grid: np.ndarray  # from the template's millimetres to the scan's grid millimetres
    overlap: float  # Dice between the two brains, where the scan has data
    likeness: float  # correlation between the tissue maps and the image inside the brain
    unseen: float  # the share of the template's brain where the scan has no data

    @property
    def size(self) -> float:
        """The brain's volume relative to the template's."""
        return float(np.linalg.det(self.to_grid[:3, :3]))

    @property
    def rotation(self) -> np.ndarray:
        return linalg.polar(self.to_grid[:3, :3])[0]


@dataclass(frozen=True, eq=False)
class _Points:
    """The blurred template at n points in and around its brain."""

    positions: np.ndarray  # (n, 3), in the template's millimetres
    tissues: np.ndarray  # (n, 3)
    gradients: np.ndarray  # (n, 3 tissues, 3 axes), per mm

    @property
    def centre(self) -> np.ndarray:
        return np.average(self.positions, axis=0, weights=self.tissues.sum(axis=1))


@functools.lru_cache(maxsize=2)
def _blurred_maps(template: Template, blur_mm: float) -> np.ndarray:
    sigma = blur_mm / voxel_sizes(template.affine)
    return blurred(template.priors, sigma, mode="constant", truncate=3)


@functools.lru_cache(maxsize=3)
def _points(template: Template, blur_mm: float, step: int) -> _Points:
    maps = _blurred_maps(template, blur_mm)
    near_brain = ndimage.maximum_filter(template.priors.sum(axis=0) > 0.5, 2 * step + 1)
    index = np.argwhere(near_brain[::step, ::step, ::step]) * step

    def at(offset: np.ndarray) -> np.ndarray:
        return maps[:, *np.clip(index + offset, 0, np.array(near_brain.shape) - 1).T].T.astype(float)

    slopes = np.stack([(at(unit) - at(-unit)) / 2 for unit in np.eye(3, dtype=int)], axis=-1)
    gradients = slopes @ np.linalg.inv(template.affine[:3, :3])
    return _Points(apply_affine(template.affine, index), at(np.zeros(3, int)), gradients)


class Registration:
    """One brain, ready to be fitted from any starting orientation.

    `image`, the mask `brain` and `seen`, which is true where the scan has data, share a grid of `spacing` mm.
    """

    def __init__(
        self, image: np.ndarray, brain: np.ndarray, seen: np.ndarray, spacing: np.ndarray, template: Template
    ) -> None:
        shape, self._spacing = coarse_grid(image.shape, spacing, GRID_MM)
        self._template = template
        self._seen = resize(seen, shape)
        mask = resize(brain * seen, shape)
        flat = _without_shading(resize(np.maximum(image, 0) * brain, shape), mask, self._spacing)
        self._blurred = {}
        for stage in (ROUGH, FINE):
            sigma = stage.blur_mm / self._spacing
            smooth = blurred(np.stack([flat, mask, self._seen]), sigma, mode="nearest", truncate=3)
            self._blurred[stage] = smooth[:2] / np.maximum(smooth[2], 0.05)
        self._centre = (np.array(ndimage.center_of_mass(mask + 1e-9)) + 0.5) * self._spacing
        template_mm3 = template.priors.sum() * abs(np.linalg.det(template.affine))
        at_edge = any(brain.take([0, -1], axis).any() for axis in range(3))
        self._scale = np.cbrt(
            max(mask.sum() * self._spacing.prod() / template_mm3, MIN_START_SIZE * at_edge, 0.01)
        )

    def fit(self, rotation: np.ndarray) -> Fit:
        """Fit the template, starting from this rotation."""
        linear = rotation * self._scale
        centre = _points(self._template, ROUGH.blur_mm, ROUGH.step).centre
        start = from_matvec(linear, self._centre - linear @ centre)
        return self._scored(self._descend(self._descend(start, ROUGH), FINE))

    def _sample(self, to_grid: np.ndarray, points: _Points, stage: Stage) -> list[np.ndarray]:
        """The image, the mask and how far each point was imaged."""
        index = (apply_affine(to_grid, points.positions) / self._spacing - 0.5).T
        values = [
            ndimage.map_coordinates(each, index, order=1, mode="nearest") for each in self._blurred[stage]
        ]
        return [*values, ndimage.map_coordinates(self._seen, index, order=1, mode="grid-constant")]

    def _descend(self, to_grid: np.ndarray, stage: Stage) -> np.ndarray:
        """Gauss-Newton: (J'WJ + K) d = J'Wr + k gives the 3 x 4 change d, and A becomes A (I + d)^-1."""
        points = _points(self._template, stage.blur_mm, stage.step)
        places = np.column_stack([points.positions, np.ones(len(points.positions))])

        def jacobian_of(gradients: np.ndarray) -> np.ndarray:
            """A map's change at x with the entry d[i, j] is its gradient[i] * x[j]."""
            return (gradients[:, :, None] * places[:, None]).reshape(-1, 12)

        outline, brain = jacobian_of(points.gradients.sum(axis=1)), points.tissues.sum(axis=1)
        trust = np.ones((2, len(places)))
        for _ in range(stage.iterations):
            image, mask, seen = self._sample(to_grid, points, stage)
            levels = _regress(points.tissues, image, seen * trust[0])
            residuals = np.stack([image - points.tissues @ levels, mask - brain])
            trust = 1 / (1 + (residuals / stage.outlier) ** 2)
            jacobian = np.vstack([jacobian_of(levels @ points.gradients), outline])
            weighted = jacobian.T * (seen * trust).ravel() / len(seen)
            normal, pull = _stiffness(to_grid)
            change = np.linalg.solve(weighted @ jacobian + normal, weighted @ residuals.ravel() + pull)
            change = change.reshape(3, 4)
            change /= max(1, np.abs(change[:, :3]).max() / MAX_STEP)
            to_grid = to_grid @ np.linalg.inv(np.eye(4) + np.vstack([change, np.zeros(4)]))
            if np.abs(places @ change.T).max() < CONVERGED_MM:
                break
        return to_grid

    def _scored(self, to_grid: np.ndarray) -> Fit:
        points = _points(self._template, FINE.blur_mm, FINE.step)
        image, mask, seen = self._sample(to_grid, points, FINE)
        brain = points.tissues.sum(axis=1)
        overlap = 2 * np.sum(seen * np.minimum(mask, brain)) / max(np.sum(seen * (mask + brain)), 1)
        # Likeness is judged on detail, the fine blur against the rough one, which a bias field leaves alone.
        rough_image, rough_mask, _ = self._sample(to_grid, points, ROUGH)
        inside = (np.minimum.reduce([brain, mask, seen]) > INSIDE) & (rough_image > NO_SIGNAL * rough_mask)
        detail = image[inside] / mask[inside] * rough_mask[inside] / rough_image[inside] - 1
        likeness = 0.0
        if len(detail) > MIN_POINTS and (usual := np.median(np.abs(detail))) > 1e-4:
            rough = _points(self._template, ROUGH.blur_mm, FINE.step).tissues[inside]
            tissues = points.tissues[inside] / brain[inside, None] - rough / rough.sum(axis=1, keepdims=True)
            detail = np.tanh(detail / (2 * usual))  # the edge of a void counts no more than a ventricle's
            likeness = np.corrcoef(tissues @ _regress(tissues, detail, seen[inside]), detail)[0, 1]
        unseen = 1 - np.average(seen, weights=brain > INSIDE)
        return Fit(to_grid, float(overlap), float(likeness), float(unseen))


def _without_shading(image: np.ndarray, mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """An image that is zero outside its mask, over its local mean inside it."""
    if not image.any():
        return image
    box, sigma = bounding_box(image > 0), SHADING_MM / spacing
    smooth = functools.partial(blurred, sigma=sigma, mode="constant", truncate=2.5)
    flat, weight = image.copy(), smooth(mask[box])
    for _ in range(2):  # one mean lags behind a steep fall at the brain's edge
        flat[box] *= weight / np.maximum(smooth(flat[box]), 1e-6)
        np.minimum(flat, MAX_INTENSITY * mask, out=flat)
    return flat


def _regress(tissues: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The three levels c that minimise the sum of weights * (values - tissues . c)^2."""
    weighted = tissues.T * weights
    return np.linalg.solve(weighted @ tissues + 1e-6 * np.eye(3), weighted @ values)


def _stiffness(to_grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """K and k, the penalty's part of the normal equations. Rotation, shift and size are free.

    A change d takes the strain (d + d') / 2 - I trace(d) / 3 off the distortion S - I.
    """
    stretch = linalg.polar(to_grid[:3, :3])[1]
    units = np.eye(12).reshape(12, 3, 4)[:, :, :3]
    traces = np.trace(units, axis1=1, axis2=2)[:, None, None]
    strains = ((units + units.transpose(0, 2, 1)) / 2 - traces * np.eye(3) / 3).reshape(12, 9)
    distortion = (3 * stretch / np.trace(stretch) - np.eye(3)).ravel()
    return STIFFNESS * strains @ strains.T + RIDGE * np.eye(12), STIFFNESS * strains @ distortion


def standard_positions(
    fit: Fit, template: Template, shape: Sequence[int], spacing: np.ndarray
) -> list[np.ndarray]:
    """ICBM152's x, y and z at each voxel of a grid."""
    axes = np.ix_(
        *(((np.arange(n) + 0.5) * size).astype(np.float32) for n, size in zip(shape, spacing, strict=True))
    )
    rows = (template.to_standard @ np.linalg.inv(fit.to_grid))[:3].astype(np.float32)
    return [row[3] + row[0] * axes[0] + row[1] * axes[1] + row[2] * axes[2] for row in rows]


def priors_at(positions: np.ndarray, fit: Fit, template: Template) -> np.ndarray:
    """The three tissue probabilities (3, n) at positions (n, 3) in grid millimetres."""
    index = apply_affine(np.linalg.inv(fit.to_grid @ template.affine), positions).T
    return np.stack([ndimage.map_coordinates(prior, index, order=1) for prior in template.priors])
