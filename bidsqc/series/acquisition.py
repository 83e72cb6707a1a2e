"""Opening a run, with what its sidecar and companion files say of how it was acquired."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bidsqc.bids.masks import read_mask
from bidsqc.core.errors import BidsqcError, DataError, NothingToMeasure
from bidsqc.core.findings import flagged
from bidsqc.core.pipeline import Loaded
from bidsqc.core.scan import Scan
from bidsqc.core.volume import Volume
from bidsqc.io.series import Run, SingleVolume, read_series
from bidsqc.series.gradients import Gradients, is_lone_b0, read_gradients

MIN_BOLD_VOLUMES = 5


@dataclass(frozen=True, eq=False)
class Acquisition:
    """A run on disk, and how it was acquired. Axes are those of the run, in RAS order."""

    run: Run
    guide: Run  # gives the mask and the motion: the first echo, or the run itself
    slice_axis: int
    phase_axis: int | None
    repetition_time: float | None  # in seconds
    gradients: Gradients | None = None
    single_band: Path | None = None  # the reference image of a multiband run

    @property
    def in_plane(self) -> list[int]:
        return [axis for axis in range(3) if axis != self.slice_axis]

    def stored_slice(self, index: int) -> int:
        """A slice's number in the file, from 0."""
        forwards = self.run.orientation[self.run.stored_axes[self.slice_axis], 1] > 0
        return index if forwards else self.run.shape[self.slice_axis] - 1 - index


def load_bold(scan: Scan) -> Loaded[Acquisition]:
    """Check the run's header and its first echo's. No voxel of the run is read yet."""
    acquisition = _acquisition(scan)
    run = acquisition.run
    if run.count < MIN_BOLD_VOLUMES:
        raise DataError(f"The run has only {run.count} volumes; at least {MIN_BOLD_VOLUMES} are needed.")
    if path := scan.companions.get("first_echo"):
        try:
            first = read_series(path)
        except BidsqcError as error:
            raise type(error)(f"The first echo, {path.name}, cannot be used. {error}") from error
        if (first.shape, first.count) != (run.shape, run.count):
            raise DataError(f"The first echo, {path.name}, has another grid or number of volumes.")
        acquisition = dataclasses.replace(acquisition, guide=first)
    return _loaded(scan, acquisition)


def load_dwi(scan: Scan) -> Loaded[Acquisition]:
    """Check the run's header and read its gradient table. No voxel of the run is read yet."""
    try:
        acquisition = _acquisition(scan)
    except SingleVolume as error:
        if "bval" in scan.companions and is_lone_b0(scan.companions["bval"]):
            raise NothingToMeasure(
                "The file holds a single volume at b=0, as is acquired to correct distortion, and not a run."
            ) from error
        raise
    gradients = read_gradients(scan.companions.get("bval"), scan.companions.get("bvec"), acquisition.run)
    return _loaded(scan, dataclasses.replace(acquisition, gradients=gradients))


def _acquisition(scan: Scan) -> Acquisition:
    run = read_series(scan.path)

    def axis(*fields: str) -> int | None:
        letters = [str(scan.metadata.get(name, "")).rstrip("-") for name in fields]
        stored = next(("ijk".index(each) for each in letters if each in ("i", "j", "k")), None)
        return None if stored is None else int(run.orientation[stored, 0])

    slice_axis = axis("SliceEncodingDirection")
    if slice_axis is None:
        slice_axis = int(run.orientation[run.stored_slice_axis, 0])
    seconds = scan.metadata.get("RepetitionTime")
    # BIDS asks for seconds. No run takes 100 s a volume, so more than that is milliseconds.
    seconds = seconds if isinstance(seconds, int | float) and seconds > 0 else run.repetition_time
    seconds = seconds / 1000 if seconds and seconds >= 100 else seconds
    phase_axis = axis("PhaseEncodingDirection", "PhaseEncodingAxis")
    return Acquisition(run, run, slice_axis, phase_axis, seconds, single_band=scan.companions.get("sbref"))


def _loaded(scan: Scan, acquisition: Acquisition) -> Loaded[Acquisition]:
    run, given = acquisition.run, None
    if scan.mask_path:
        grid = Volume(np.zeros(run.shape, bool), run.affine).ordered_like(run.stored_affine)
        given = read_mask(scan.mask_path, grid).to_ras()
    findings = {} if run.oriented else flagged("orientation_suspect")
    return Loaded(scan, acquisition, run.stored_affine, run.voxel_sha256, given, findings)
