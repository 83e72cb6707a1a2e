"""The template whose tissue maps guide registration and segmentation."""

import functools
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import nibabel as nb
import numpy as np

from bidsqc.core.errors import BidsqcError, InputError, UsageError
from bidsqc.core.grids import coarse_grid, resize
from bidsqc.core.resources import one_blas_thread
from bidsqc.core.settings import TemplateFiles
from bidsqc.core.volume import Volume
from bidsqc.io.nifti import read_image

TISSUES = ("csf", "gm", "wm")
PRIOR_SPACING_MM = 2.0
COHORT = re.compile(r"_cohort-(\d+)_")
# The mean and standard deviation of the positions in ICBM152's brain.
STANDARD_CENTRE_MM = np.array([0.0, -22.1, 9.5])
STANDARD_SPREAD_MM = np.array([33.5, 40.7, 31.5])


@dataclass(frozen=True, eq=False)
class Template:
    """The probabilities of CSF, GM and WM, along the first axis. They sum to 1 in the brain."""

    priors: np.ndarray
    affine: np.ndarray

    @functools.cached_property
    def to_standard(self) -> np.ndarray:
        """From this template's millimetres to ICBM152's, in which landmarks are stated."""
        positions = nb.affines.apply_affine(self.affine, np.argwhere(self.priors.sum(axis=0) > 0.5))
        zoom = STANDARD_SPREAD_MM / positions.std(axis=0)
        return nb.affines.from_matvec(np.diag(zoom), STANDARD_CENTRE_MM - zoom * positions.mean(axis=0))


def default_template() -> TemplateFiles:
    """The brain-only ICBM152 2009a maps in nilearn's wheel. The T1w image is zero outside the brain."""
    # nilearn exports these paths, and a test holds ours to them. Importing it would cost a second.
    folder = Path(str(metadata.distribution("nilearn").locate_file("nilearn/datasets/data")))
    kinds = {"brain": "t1", "GM": "gm", "WM": "wm"}
    paths = {
        role: folder / f"mni_icbm152_{kind}_tal_nlin_sym_09a_converted.nii.gz" for role, kind in kinds.items()
    }
    return TemplateFiles("MNI152NLin2009aSym", paths)


def resolve_template(name: str) -> TemplateFiles:
    """Find a TemplateFlow template such as `MNIPediatricAsym:cohort-2`, fetching it if need be."""
    identifier, *modifiers = name.removeprefix("tpl-").replace("+", ":cohort-").split(":")
    query = dict(modifier.partition("-")[::2] for modifier in modifiers)
    if not set(query) <= {"cohort", "res"} or not all(value.isdecimal() for value in query.values()):
        raise UsageError(f"--template {name}: write it as NAME, NAME:cohort-N or NAME:cohort-N:res-N.")
    try:
        paths = _fetch(identifier, query.get("cohort"), query.get("res"))
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"--template {name}: TemplateFlow could not supply its files ({type(error).__name__}). "
            "Set TEMPLATEFLOW_HOME to a folder that already holds them or, when online, to a writable one."
        ) from error
    files = TemplateFiles(name, paths)
    load_template(files)
    return files


def _fetch(identifier: str, cohort: str | None, resolution: str | None) -> dict[str, Path]:
    from templateflow import TemplateFlowClient  # slow, and it writes to its home folder

    api = TemplateFlowClient()
    if not (known := api.templates()):
        raise InputError(
            "--template: TEMPLATEFLOW_HOME holds other files but no templates. "
            "Set it to a TemplateFlow folder, or to an empty one."
        )
    if identifier not in known:
        raise UsageError(f"--template: TemplateFlow has no {identifier}. It has: {', '.join(known)}.")
    cohorts = sorted(
        {match[1] for path in api.ls(identifier) if (match := COHORT.search(path.name))}, key=int
    )
    if cohort not in (cohorts or [None]):
        choices = f"needs one of :cohort-{', :cohort-'.join(cohorts)}" if cohorts else "has no cohorts"
        raise UsageError(f"--template: {identifier} {choices}.")
    common = {"cohort": cohort, "atlas": None, "hemi": None, "extension": [".nii", ".nii.gz"]}
    roles = {tissue: {"label": tissue, "suffix": "probseg"} for tissue in ("CSF", "GM", "WM")}
    roles["brain"] = {"desc": "brain", "suffix": "mask"}

    def listed(role: str, size: int | None) -> list[Path]:
        return api.ls(identifier, resolution=size, **common, **roles[role])

    sizes = [int(resolution)] if resolution else [1, 2, None]
    usable = [
        size
        for size in sizes
        if listed("GM", size) and listed("WM", size) and (listed("brain", size) or listed("CSF", size))
    ]
    if not usable:
        raise UsageError(f"--template: {identifier} has no maps of grey matter, white matter and the brain.")
    # Files that are still to be fetched are empty; a resolution that is on disk needs no network.
    size = next((size for size in usable if _on_disk(listed("GM", size)[0])), usable[0])
    outline = "brain" if listed("brain", size) else "CSF"
    for role in ("GM", "WM", outline):
        api.get(identifier, resolution=size, **common, **roles[role])
    return {role: listed(role, size)[0] for role in ("GM", "WM", outline)}


def _on_disk(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def load_template(files: TemplateFiles | None) -> Template:
    files = files or default_template()
    try:
        return _load(tuple(files.paths.items()))
    except BidsqcError as error:
        raise InputError(f"The template {files.name} cannot be used. {error}") from error


@functools.lru_cache(maxsize=1)
@one_blas_thread()
def _load(paths: tuple[tuple[str, Path], ...]) -> Template:
    maps = {role: _probabilities(path, binary=role == "brain") for role, path in paths}
    grid = maps["GM"]
    if any(each.data.shape != grid.data.shape for each in maps.values()):
        raise InputError("Its tissue maps and brain mask are not on one grid.")
    gm, wm = grid.data, maps["WM"].data
    brain = maps["brain"].data if "brain" in maps else np.minimum(maps["CSF"].data + gm + wm, 1)
    gm, wm = np.minimum(gm, brain), np.minimum(wm, brain)
    return Template(np.stack([np.maximum(brain - gm - wm, 0), gm, wm]), grid.affine)


def _probabilities(path: Path, binary: bool) -> Volume:
    volume = read_image(path).volume
    if volume.data.max() <= 0:
        raise InputError(f"{path.name} is empty.")
    # The transpose of a NIfTI array is contiguous, which spares a slow copy.
    data = volume.data.T > 0 if binary else volume.data.T / volume.data.max()
    shape, _ = coarse_grid(volume.data.shape, volume.spacing, PRIOR_SPACING_MM)
    zoom = np.array(volume.data.shape) / shape
    affine = volume.affine @ nb.affines.from_matvec(np.diag(zoom), (zoom - 1) / 2)
    return Volume(resize(data, shape[::-1]).T, affine).to_ras()
