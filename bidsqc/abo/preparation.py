"""A brain mask, a phase-encoding axis and the EFC for each scan, by the participant level's own steps."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from nibabel.orientations import io_orientation
from torch import Tensor

from bidsqc.abo.checkpoints import Checkpoint, NamedArrays, checkpoints_in
from bidsqc.abo.options import LEAST_SCANS, AboOptions
from bidsqc.abo.phase_encoding import DIRECTIONS, GIVEN, AxisClues, find_axes
from bidsqc.abo.sets import FoundSets, check_enough, person_of
from bidsqc.core.device import torch_device
from bidsqc.core.errors import DataError, InputError, NoBrainFound, Undefined
from bidsqc.core.progress import Progress
from bidsqc.core.record import Provenance
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings
from bidsqc.io.files import sha256_of
from bidsqc.io.nifti import check_present
from bidsqc.motion.course import Course
from bidsqc.motion.course import still as still_course
from bidsqc.motion.head import Head, other_axes
from bidsqc.motion.model import COARSEST_MM, shipped_score
from bidsqc.motion.networks import SEVERITY, SIZE, line_network
from bidsqc.motion.simulator import PlaneSource
from bidsqc.motion.spectra import line_profiles
from bidsqc.motion.views import OFFSETS, cut_planes
from bidsqc.pipelines import DEFAULT_PROFILE, load_pipeline
from bidsqc.results.measuring import OpenScan, bare_record
from bidsqc.results.provenance import settings_provenance
from bidsqc.verdicts.protocols import protocol_groups

logger = logging.getLogger(__name__)

PIPELINE = load_pipeline(DEFAULT_PROFILE, "anat")
# Each theta is simulated in all of them, and they stay in memory at about 40 MB each.
MOST_SOURCES = 32
LEAST_BRAIN_MM = 60  # along each axis; the networks were trained on whole brains
EFC_METRICS = ("efc", "efc_adjusted")
KEPT_METRICS = (*EFC_METRICS, *(metric.name for metric in PIPELINE.metrics if metric.voxel_size))


@dataclass(frozen=True)
class PreparedScan:
    """A scan of either set. Its voxels are read from the input when needed, so no face is ever written."""

    scan: Scan
    person: str  # scans of one person are never split between fitting and judging
    ras_axes: tuple[int, ...]  # of the file's three axes
    metrics: Mapping[str, float]  # the participant level's EFCs and voxel sizes; NaN where it has none
    checkpoint: Checkpoint  # holds the brain mask and the profiles
    # `with_phase_encoding` sets these three.
    protocol: int = 0
    axis: int = 2  # the RAS axis along which it was phase encoded
    axis_source: str = ""

    @property
    def identity(self) -> tuple[str, str, int]:
        """All of it that a result can depend on."""
        return self.checkpoint.key, self.person, self.axis

    def load(self, device: torch.device) -> Head:
        """The voxels around the brain, in RAS order, with the whole length of the phase-encoding axis."""
        image = PIPELINE.load(self.scan).image.volume
        bits = np.unpackbits(self._stored("brain"), count=image.data.size)
        return Head.around_brain(image, bits.reshape(image.data.shape).view(bool), self.axis).to(device)

    def cut(self, head: Head, course: Course, offsets: Tensor, source: PlaneSource) -> tuple[Tensor, Tensor]:
        """Views of the loaded scan under these courses, as `cut_planes` gives them."""
        return cut_planes(head, course, self.axis, offsets, source)

    def profiles(self) -> Tensor:
        """As `profiles_by_axis` gave them."""
        return torch.from_numpy(self._stored("profiles"))

    def _stored(self, name: str) -> np.ndarray:
        if (arrays := self.checkpoint.read()) is None:
            raise InputError(f"{self.checkpoint.folder} was changed during the run. Run the command again.")
        return arrays[name]


class LeftOut(NamedTuple):
    """A scan that could not be prepared."""

    set_name: str
    scan_name: str
    reason: str
    failed: bool  # it is damaged or shows no brain, and is not merely of a kind that ABO does not take


@dataclass(frozen=True)
class PreparedSets:
    """The scans that ABO works on."""

    still: tuple[PreparedScan, ...]
    moving: tuple[PreparedScan, ...]
    sources: tuple[PreparedScan, ...]  # the still scans that motion is simulated in
    left_out: tuple[LeftOut, ...] = ()

    @property
    def phase_encoding(self) -> pd.DataFrame:
        """A row for each protocol: one of its scans, their numbers, and its axis with how that is known."""
        rows: dict[int, dict[str, Any]] = {}
        for name, scans in (("moving", self.moving), ("still", self.still)):
            for each in scans:
                described = {
                    "protocol": each.protocol,
                    "example": each.scan.name,
                    "still": 0,
                    "moving": 0,
                    "direction": DIRECTIONS[each.axis],
                    "array_axis": "ijk"[each.ras_axes.index(each.axis)],
                    "source": each.axis_source,
                }
                rows.setdefault(each.protocol, described)[name] += 1
        return pd.DataFrame([rows[number] for number in sorted(rows)])


def prepare_sets(found: FoundSets, options: AboOptions) -> PreparedSets:
    """Prepare every scan, leave out those that cannot be used, and choose the ones to simulate in."""
    prepared: dict[str, list[PreparedScan]] = {"still": [], "moving": []}
    left_out, device = [], torch_device(options.device)
    with Progress(len(found.still) + len(found.moving), "Preparing scans") as progress:
        for name, scans in (("still", found.still), ("moving", found.moving)):
            for scan in scans:
                try:
                    prepared[name].append(prepare_scan(scan, options))
                except (DataError, InputError, Undefined) as error:
                    logger.warning("%s is left out of the %s set. %s", scan.name, name, error)
                    left_out.append(LeftOut(name, scan.name, str(error), not isinstance(error, Undefined)))
                progress.advance()
            check_enough(name, len(prepared[name]))
    still, moving = (_with_enough_people(scans, name) for name, scans in prepared.items())
    still, moving = with_phase_encoding(still, moving, options.sets.phase_encoding, device)
    if found.labels.unchecked:
        stillness = {each.scan.name: -shipped_score(each.load(device)) for each in still + moving}
        found.labels.check_direction(stillness)
    return PreparedSets(still, moving, _choose_sources(still, options), tuple(left_out))


def prepare_scan(scan: Scan, options: AboOptions) -> PreparedScan:
    """One scan, from its checkpoint if it has one. Raises Undefined for thick slices and for slabs."""
    check_present(scan.path)
    try:
        content = sha256_of(scan.path)
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror}.") from error
    settings = MeasurementSettings(device=options.device)
    method = settings_provenance(PIPELINE, settings)
    checkpoint = checkpoints_in(options.out_dir).depending_on(
        content, method.metrics_version, method.settings
    )
    arrays = checkpoint.read_or_compute(lambda: _measure(OpenScan(scan, PIPELINE, settings)))
    metrics = dict(zip(KEPT_METRICS, arrays["metrics"].tolist(), strict=True))
    return PreparedScan(scan, person_of(scan), tuple(map(int, arrays["ras_axes"])), metrics, checkpoint)


def profiles_by_axis(head: Head) -> Tensor:
    """The `line_profiles` (axis, view, ...) of a scan as it is, were it phase encoded along each axis."""
    views = (cut_planes(head, still_course(len(OFFSETS)), axis, OFFSETS) for axis in range(3))
    return torch.stack([line_profiles(*view) for view in views])


def with_phase_encoding(
    still: Sequence[PreparedScan], moving: Sequence[PreparedScan], given: str | None, device: torch.device
) -> tuple[tuple[PreparedScan, ...], tuple[PreparedScan, ...]]:
    """The two sets with each scan's protocol and axis. `given` is "i", "j" or "k", and overrules all else."""
    scans = [*still, *moving]
    records = [
        dataclasses.replace(
            bare_record(each.scan, "ok", None, Provenance(DEFAULT_PROFILE)),
            name=str(index),
            values={name: value for name, value in each.metrics.items() if math.isfinite(value)},
        )
        for index, each in enumerate(scans)
    ]
    groups = protocol_groups(records, PIPELINE.metrics)
    group_of = {int(record.name): number for number, group in enumerate(groups) for record in group}
    clues = [_axis_clues(each, group_of[index], device) for index, each in enumerate(scans)]
    axes = find_axes(clues[: len(still)], clues[len(still) :])
    placed = []
    for scan, clue in zip(scans, clues, strict=True):
        axis, source = (scan.ras_axes["ijk".index(given)], GIVEN) if given else axes[clue.protocol]
        protocol = list(axes).index(clue.protocol) + 1
        placed.append(dataclasses.replace(scan, protocol=protocol, axis=axis, axis_source=source))
    return tuple(placed[: len(still)]), tuple(placed[len(still) :])


@torch.no_grad()
def _axis_clues(prepared: PreparedScan, group: int, device: torch.device) -> AxisClues:
    letter = str(prepared.scan.metadata.get("PhaseEncodingDirection"))[:1].lower()
    named = prepared.ras_axes["ijk".index(letter)] if letter in ("i", "j", "k") else None
    outputs = line_network(device)(prepared.profiles().flatten(0, 1).to(device)).cpu()
    sizes = outputs[:, [SEVERITY, SIZE]].view(3, -1).mean(dim=1).numpy()
    return AxisClues(prepared.person, (group, prepared.ras_axes, named), prepared.ras_axes, named, sizes)


def _measure(opened: OpenScan) -> NamedArrays:
    """The brain mask as bits in RAS order, KEPT_METRICS, the profiles, and each file axis's RAS axis."""
    spacing = opened.loaded.image.volume.spacing
    if spacing.max() > COARSEST_MM:
        raise Undefined(f"Its slices are {spacing.max():.1f} mm thick, and ABO takes 3D scans of up to 2 mm.")
    try:
        brain, metrics = opened.prepared.brain, opened.metrics().values
    except NoBrainFound as error:  # its advice names options that `bidsqc abo` lacks
        raise NoBrainFound("No adult brain was found in the image.") from error
    least_mm = min(brain.any(axis=other_axes(axis)).sum() * spacing[axis] for axis in range(3))
    if least_mm < LEAST_BRAIN_MM:
        raise Undefined(f"It covers only {least_mm:.0f} mm of the brain, and ABO takes whole brains.")
    head = Head.around_brain(opened.loaded.image.volume, brain).to(torch_device(opened.settings.device))
    return {
        "brain": np.packbits(brain),
        "metrics": np.array([metrics.get(name, math.nan) for name in KEPT_METRICS]),
        "profiles": profiles_by_axis(head).cpu().numpy(),
        "ras_axes": io_orientation(opened.loaded.affine)[:, 0],
    }


def _with_enough_people(scans: Sequence[PreparedScan], set_name: str) -> tuple[PreparedScan, ...]:
    """Folds are made of people. Where there are too few, each scan has to stand for one."""
    if len({each.person for each in scans}) >= LEAST_SCANS:
        return tuple(scans)
    logger.warning(
        "The %s set has fewer than %d people, so intervals and R² will look better than they are.",
        set_name,
        LEAST_SCANS,
    )
    return tuple(dataclasses.replace(each, person=each.scan.name) for each in scans)


def _choose_sources(still: Sequence[PreparedScan], options: AboOptions) -> tuple[PreparedScan, ...]:
    """At most MOST_SOURCES still scans, drawn under the seed, of as many people as can be."""
    # The order of EFC also fixes the draw. NaN sorts last.
    by_efc = np.argsort([each.metrics["efc"] for each in still], kind="stable")[: options.sets.lowest_efc]
    by_person: dict[str, list[PreparedScan]] = {}
    for index in np.random.default_rng(options.seed).permutation(by_efc):
        by_person.setdefault(still[index].person, []).append(still[index])
    # Everyone's first scan comes before anyone's second.
    in_turn = sorted(
        (pair for own in by_person.values() for pair in enumerate(own)), key=lambda pair: pair[0]
    )
    sources = sorted((each for _, each in in_turn[:MOST_SOURCES]), key=lambda each: each.scan.name)
    return _with_enough_people(sources, "narrowed still")
