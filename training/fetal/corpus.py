"""Packs the scans that the fetal models may be trained on into one small file."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.path import Path as Polygon
from scipy import ndimage
from scipy.interpolate import CubicSpline

from bidsqc.core.grids import bounding_box, largest_piece
from bidsqc.core.volume import Volume
from bidsqc.fetal.stack import Stack
from bidsqc.io.nifti import read_image

VALIDATION_AGES = ("GA24_notoperated", "GA30_operated")
TEST_AGES = ("GA22_notoperated", "GA27_operated", "GA33_operated")
OUTLINES = Path(__file__).with_name("outlines.tsv")
OUTLINED = ("sub-chuv_run-1", "sub-chuv_run-3", "sub-chuv_run-5", "sub-bet_run-4", "sub-ugirb")
WELL_MASKED = "sub-ugira"  # its own mask follows the inner skull, apart from stray pieces and one eye
MOVED = "sub-ugirb"  # it holds real motion, so it cannot count as undamaged
PHANTOMS = (
    *(f"sub-simu001_ses-01_run-{run}" for run in (1, 2, 3)),
    *(f"sub-simu005_ses-01_run-{run}" for run in (2, 6)),
    "sub-simu038_ses-01_run-2",
)
ADULTS = (
    *(f"sub-{name}_T1w" for name in ("myconnectome", "pet", "lowres", "aomic", "colin")),
    *("sub-ms01_ses-1_T2w", "sub-ms01_ses-2_T2w", "sub-ms20_ses-2_FLAIR"),
)

WHITE, VENTRICLES, OUTER_CSF, CORTEX = 1, 2, 4, 5  # the atlas's labels
LEVELS = 100  # stored grey levels for an intensity of 1
STEPS_PER_MM = 4
MARGIN_MM = 16


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A brain, a stack or an adult head, with fluid at an intensity near 1."""

    image: np.ndarray
    distance: np.ndarray  # mm from the mask's surface, negative inside
    tissues: np.ndarray
    spacing: np.ndarray

    def as_stack(self) -> Stack:
        return Stack(Volume(self.image, np.diag([*self.spacing, 1.0])), self.distance < 0)


def read_scan(data: Path, stem: str) -> Volume:
    return read_image(next(data.glob(f"*/sub-*/**/{stem}.nii.gz"))).volume


def read_stack(data: Path, name: str) -> Stack:
    """A fetal stack with the mask that came with it."""
    mask = read_image(next(data.glob(f"fetal*/derivatives/masks/**/{name}_*mask.nii.gz"))).volume
    return Stack(read_scan(data, f"{name}_T2w"), mask.data > 0)


def outlined_stack(data: Path, name: str) -> Stack:
    """A real stack with a mask that ends at the inner skull. `outlines.tsv` is model-labelled."""
    if name == WELL_MASKED:
        stack = read_stack(data, name)
        return Stack(stack.image, largest_piece(ndimage.binary_opening(stack.brain, np.ones((3, 3, 1)), 5)))
    image = read_scan(data, f"{name}_T2w")
    brain = np.zeros(image.data.shape, bool)
    for row in pd.read_csv(OUTLINES, sep="\t").query("stack == @name").itertuples():
        points = np.array([point.split(",") for point in str(row.points).split()], float)
        brain[..., row.slice] |= _inside_curve(points, brain.shape[:2])
    return Stack(image, brain)


def _inside_curve(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The pixels inside a closed spline through points given as (row, column)."""
    loop = np.r_[points, points[:1]]
    along = np.r_[0, np.cumsum(np.sqrt(np.linalg.norm(np.diff(loop, axis=0), axis=1)))]
    curve = CubicSpline(along, loop, bc_type="periodic")(np.linspace(0, along[-1], 120))
    return Polygon(curve).contains_points(np.argwhere(np.ones(shape))).reshape(shape)


def atlas_source(data: Path, age: str) -> Anatomy:
    image, mask, tissues = (
        read_image(data / "fetal-atlas" / age / f"{name}.nii.gz").volume.to_ras()
        for name in ("srr", "mask", "parcellation")
    )
    scaled = image.data * 0.58 / np.median(image.data[tissues.data == WHITE])
    return _brain(scaled, mask.data > 0, tissues.data, image.spacing)


def _phantom(stack: Stack) -> Anatomy:
    volume, brain = stack.image.to_ras(), stack.brain_mask.to_ras().data
    image = volume.data / np.percentile(volume.data[brain], 97)
    return _brain(image, brain, np.zeros(image.shape), volume.spacing)


def _folded_brain(data: Path) -> Anatomy:
    """An adult brain at the size and contrast of a fetus near term, whose folds the atlas lacks."""
    volume = read_scan(data, "sub-stripped_T1w").to_ras()
    brain = ndimage.gaussian_filter((volume.data > 0).astype(np.float32), 3) > 0.4
    t1 = volume.data / np.percentile(volume.data[brain], 85)
    image = np.interp(t1, [0.48, 0.67, 0.75, 0.95], [1.0, 0.42, 0.42, 0.6]) * brain
    image, brain = (ndimage.zoom(each * 1.0, volume.spacing * 0.58 / 0.8, order=1) for each in (image, brain))
    return _brain(image, brain > 0.5, np.zeros(image.shape), np.full(3, 0.8))


def _brain(image: np.ndarray, mask: np.ndarray, tissues: np.ndarray, spacing: np.ndarray) -> Anatomy:
    padding = [(each, each) for each in np.ceil(MARGIN_MM / spacing).astype(int)]
    image, mask, tissues = (np.pad(each[bounding_box(mask)], padding) for each in (image, mask, tissues))
    mask = ndimage.binary_fill_holes(mask)
    distance = ndimage.distance_transform_edt(~mask, spacing) - ndimage.distance_transform_edt(mask, spacing)
    distance = ndimage.gaussian_filter(distance, 1.2 / spacing * (spacing < 2))
    return Anatomy((image * mask).astype(np.float32), distance.astype(np.float32), tissues, spacing)


def _real(stack: Stack) -> Anatomy:
    pixel = stack.image.spacing[:2]
    distance = np.full(stack.brain.shape, 2.0 * MARGIN_MM)
    for index in np.flatnonzero(stack.brain.any(axis=(0, 1))):
        mask = stack.brain[..., index]
        outside, inside = (ndimage.distance_transform_edt(each, pixel) for each in (~mask, mask))
        distance[..., index] = ndimage.gaussian_filter(outside - inside, 0.6)
    image = stack.image.data / np.percentile(stack.image.data[stack.brain], 98)
    return Anatomy(image, distance, np.zeros(image.shape), stack.image.spacing)


def _adult(data: Path, name: str) -> Anatomy:
    volume = read_scan(data, name)
    image = ndimage.zoom(volume.data, volume.spacing / 1.6, order=1)
    image /= np.percentile(image, 99)
    return Anatomy(image * (image > 0.06), np.ones(image.shape), np.zeros(image.shape), np.full(3, 1.6))


def write_corpus(data: Path, path: Path) -> None:
    ages = sorted(folder.name for folder in (data / "fetal-atlas").glob("GA*"))
    sources = {
        f"{'validation' if age in VALIDATION_AGES else 'atlas'}.{age}": atlas_source(data, age)
        for age in ages
        if age not in TEST_AGES
    }
    sources |= {f"real.{name}": _real(outlined_stack(data, name)) for name in (*OUTLINED, WELL_MASKED)}
    sources |= {f"phantom.{name}": _phantom(read_stack(data, name)) for name in PHANTOMS}
    sources |= {f"adult.{name}": _adult(data, name) for name in ADULTS}
    sources["folded.stripped"] = _folded_brain(data)
    arrays = {}
    for name, source in sources.items():
        arrays[f"{name}.image"] = np.round(source.image * LEVELS).clip(0, 255).astype(np.uint8)
        steps = np.floor(source.distance.clip(-MARGIN_MM, MARGIN_MM) * STEPS_PER_MM)
        arrays[f"{name}.distance"] = steps.astype(np.int8)
        arrays[f"{name}.tissues"] = source.tissues.astype(np.uint8)
        arrays[f"{name}.spacing"] = source.spacing
    np.savez_compressed(path, **arrays)


def read_corpus(path: Path) -> dict[str, list[Anatomy]]:
    """The sources by kind: atlas, validation, phantom, folded, adult, real, and still (real, unmoved)."""
    sources: dict[str, list[Anatomy]] = {"still": []}
    with np.load(path) as arrays:
        for name in sorted({key.rpartition(".")[0] for key in arrays}):
            image = arrays[f"{name}.image"].astype(np.float32) / LEVELS
            distance = (arrays[f"{name}.distance"].astype(np.float32) + 0.5) / STEPS_PER_MM
            source = Anatomy(image, distance, arrays[f"{name}.tissues"], arrays[f"{name}.spacing"])
            sources.setdefault(name.partition(".")[0], []).append(source)
            if name.startswith("real.") and name != f"real.{MOVED}":
                sources["still"].append(source)
    return sources


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("corpus", type=Path)
    arguments = parser.parse_args()
    write_corpus(arguments.data, arguments.corpus)
