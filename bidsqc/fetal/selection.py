"""Which of each session's stacks to reconstruct from, best first, and which of their slices."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bidsqc.core.pipeline import GroupExtras, Shortfall
from bidsqc.core.record import Record, Verdict
from bidsqc.core.volume import Volume
from bidsqc.io.nifti import read_image
from bidsqc.io.tables import tsv_text
from bidsqc.reports.page import Section
from bidsqc.verdicts.model import BEST_FIRST
from bidsqc.verdicts.selection import ACCEPTABLE_RATING, session_name

FOLDER = "reconstruction"
EARLIER_FILES = tuple(
    f"{FOLDER}/{name}"
    for name in ("sub-*_stacks.txt", "sub-*_masks.txt", "sub-*_thicknesses.txt", "masks/sub-*_mask.nii.gz")
)
NEEDED = 3  # stacks, and orientations
SPREAD = 0.5  # the sine of the angle, or the volume, that slice normals must span to count as different
PLANES = ("sagittal", "coronal", "axial")
THICKNESS_PER_STEP = (0.3, 4.0)  # beyond these, a sidecar's SliceThickness is not that of this image
NEXT_STEP = {
    "rescan": "That calls for another acquisition.",
    "measure": "qc.tsv says why. Measure them first, with --masks where the mask failed.",
    "complete": "None was excluded, so check that all of the session's series are in the dataset.",
}
SECTION_TEXT = (
    "Each session's stacks, best first. A person's rating outranks the quality. The plane is the fetus's "
    f"where a rater gave one, and otherwise the mother's nearest. The same lists are in {FOLDER}/."
)


@dataclass(frozen=True)
class Candidate:
    """A stack, with what bidsqc and the raters say of it."""

    record: Record
    verdict: Verdict
    left_out_because: str | None = None

    @property
    def order(self) -> tuple[int, float, float, str]:
        """Sorts the best first: by verdict; then rated acceptable, unrated, rated poor; then by quality."""
        label, decisions = self.verdict.label, (*BEST_FIRST, None)
        rating = label.rating if label else math.nextafter(ACCEPTABLE_RATING, 0)
        return decisions.index(self.verdict.decision), -rating, -(self.verdict.quality or 0), self.record.name

    @property
    def unsettled(self) -> bool:
        """Whether it is left out for want of a result or a sound mask, not for what its images show."""
        doubted = self.verdict.decision == "exclude" and "mask_unconfirmed" in self.record.flags
        return not self.record.measured or (doubted and not self.verdict.label)

    @property
    def normal(self) -> np.ndarray:
        """Of the slices, as a unit vector in the scanner's RAS coordinates."""
        return np.array(self.record.details["slice_normal"])

    @property
    def rated_plane(self) -> str | None:
        return self.verdict.label.orientation if self.verdict.label else None

    @property
    def plane(self) -> str:
        """The fetus's where a rater gave it. Otherwise the mother's nearest, which need not be the same."""
        return self.rated_plane or PLANES[np.abs(self.normal).argmax()]

    @property
    def bad_slices(self) -> list[int]:
        """Those that a rater marked, the dark and the blurred. Reconstruction mends a displaced one."""
        details, marked = self.record.details, self.verdict.label.bad_slices if self.verdict.label else ()
        return sorted({*marked, *details.get("dark_slices", ()), *details.get("blurred_slices", ())})

    @property
    def thickness_mm(self) -> float:
        """The sidecar's SliceThickness, since slices may overlap or leave gaps. Otherwise their spacing."""
        step, stated = self.record.values["im_size_z"], self.record.metadata.get("SliceThickness")
        least, most = (step * each for each in THICKNESS_PER_STEP)
        return round(stated if isinstance(stated, int | float) and least <= stated <= most else step, 3)

    @property
    def usable_mask(self) -> str | None:
        """The mask without the bad slices, relative to the output folder."""
        if self.left_out_because:
            return None
        return f"{FOLDER}/masks/{self.record.name}_mask.nii.gz" if self.bad_slices else self.record.brain_mask


def select_stacks(records: Sequence[Record], verdicts: Mapping[str, Verdict]) -> GroupExtras:
    """The files of `reconstruction/`, the group page's table, and the sessions that fall short."""
    sessions: dict[str, list[Candidate]] = {}
    for record in records:
        if record.suffix == "T2w":
            sessions.setdefault(session_name(record), []).append(Candidate(record, verdicts[record.name]))

    files: dict[str, str] = {}
    masks: dict[str, Callable[[Path], Volume]] = {}
    shortfalls, notes, stack_rows, session_rows = [], [], [], []
    for session, unsorted in sorted(sessions.items()):
        stacks = _ranked(unsorted)
        chosen = [each for each in stacks if not each.left_out_because]
        files |= _lists(session, chosen)
        masks |= {
            str(each.usable_mask): partial(
                without_slices, str(each.record.brain_mask), each.normal, each.bad_slices
            )
            for each in chosen
            if each.bad_slices
        }
        orientations = count_orientations(
            [each.normal for each in chosen], [each.rated_plane for each in chosen]
        )
        enough = "yes" if min(len(chosen), orientations) >= NEEDED else None
        # Where no stack has a result, no run has asked for this session.
        if not enough and not all(each.record.stale and not each.record.measured for each in stacks):
            shortfall, step = _shortfall(session, stacks, orientations)
            shortfalls.append(shortfall)
            notes.append(f"{session} has {shortfall.cause}. {NEXT_STEP[step]}")
            enough = None if step == "measure" else "no"
        stack_rows += [_row(session, rank, each) for rank, each in enumerate(stacks, start=1)]
        session_rows.append((session, len(stacks), len(chosen), orientations, enough))

    table = pd.DataFrame(stack_rows).convert_dtypes()
    columns = ["session", "stacks", "usable", "orientations", "enough"]
    files[f"{FOLDER}/stacks.tsv"] = tsv_text(table)
    files[f"{FOLDER}/sessions.tsv"] = tsv_text(pd.DataFrame(session_rows, columns=columns))
    selected = frozenset(row["bids_name"] for row in stack_rows if row["selected"] == "yes")
    sections = [_section(table)] if stack_rows else []
    return GroupExtras(
        files, tuple(notes), EARLIER_FILES, selected, sections, shortfalls=shortfalls, masks=masks
    )


def count_orientations(normals: Sequence[np.ndarray], rated_planes: Sequence[str | None]) -> int:
    """How many of the three directions of space the stacks cover.

    The fetus may turn between stacks, so two that raters gave a plane are compared by it, not by their angle.
    """
    stacks = [
        (normal, plane if plane in PLANES else None)
        for normal, plane in zip(normals, rated_planes, strict=True)
    ]

    def differ(first: tuple, second: tuple) -> bool:
        if first[1] and second[1]:
            return first[1] != second[1]
        return bool(np.linalg.norm(np.cross(first[0], second[0])) >= SPREAD)

    for three in itertools.combinations(stacks, 3):
        vectors, planes = [each[0] for each in three], [each[1] for each in three]
        spanning = planes.count(None) < 2 or abs(np.linalg.det(vectors)) >= SPREAD
        if spanning and all(itertools.starmap(differ, itertools.combinations(three, 2))):
            return 3
    return 2 if any(itertools.starmap(differ, itertools.combinations(stacks, 2))) else min(len(stacks), 1)


def without_slices(mask: str, normal: np.ndarray, slices: Sequence[int], out_dir: Path) -> Volume:
    """The mask at this path in `out_dir`, emptied in these slices along the axis nearest to `normal`."""
    volume = read_image(out_dir / mask).volume
    brain = volume.data > 0
    along = np.moveaxis(brain, int(np.abs(normal @ volume.affine[:3, :3] / volume.spacing).argmax()), 0)
    along[np.isin(np.arange(len(along)), slices)] = False
    return volume.with_data(brain)


def _ranked(stacks: Sequence[Candidate]) -> list[Candidate]:
    ranked, taken = [], set[str | None]()
    for each in sorted(stacks, key=lambda each: each.order):
        voxels, why_not = each.record.provenance.voxel_sha256, None
        if not each.record.measured:
            why_not = each.record.message or "it was not measured"
        elif each.verdict.decision == "exclude":
            why_not = "; ".join(each.verdict.reasons) or "it is excluded"
        elif voxels and voxels in taken:
            why_not = "it is a copy of a selected stack"
        else:
            taken.add(voxels)
        ranked.append(replace(each, left_out_because=why_not))
    return ranked


def _lists(session: str, chosen: Sequence[Candidate]) -> dict[str, str]:
    """One line for each stack. An empty list is written too, so that no earlier one passes for current."""
    columns: dict[str, list] = {
        "stacks": [each.record.provenance.source for each in chosen],
        "masks": [each.record.brain_mask for each in chosen],
        "usable_masks": [each.usable_mask for each in chosen],
        "thicknesses": [f"{each.thickness_mm:g}" for each in chosen],
    }
    return {
        f"{FOLDER}/{session}_{name}.txt": "".join(f"{line}\n" for line in lines)
        for name, lines in columns.items()
    }


def _row(session: str, rank: int, stack: Candidate) -> dict:
    record, verdict, measured = stack.record, stack.verdict, stack.record.measured
    return {
        "session": session,
        "bids_name": record.name,
        "rank": rank if measured else None,
        "selected": "no" if stack.left_out_because else "yes",
        "verdict": verdict.decision,
        "quality": None if verdict.quality is None else round(verdict.quality, 2),
        "plane": stack.plane if measured else None,
        "stack": record.provenance.source,
        "mask": record.brain_mask,
        "left_out_because": stack.left_out_because,
        "caveat": verdict.caveat,
        "rating": round(verdict.label.rating, 2) if verdict.label else None,
        "plane_of": ("fetus" if stack.rated_plane else "mother") if measured else None,
        "bad_slices": ",".join(map(str, stack.bad_slices)) or None if measured else None,
        "thickness_mm": stack.thickness_mm if measured else None,
        "usable_mask": stack.usable_mask,
    }


def _shortfall(session: str, stacks: Sequence[Candidate], orientations: int) -> tuple[Shortfall, str]:
    """What a session lacks, and its key in NEXT_STEP. Poor images or a missed plane call for a rescan."""
    lost = tuple(each.record.name for each in stacks if each.left_out_because)
    usable, unsettled = len(stacks) - len(lost), sum(each.unsettled for each in stacks)
    cause = (
        f"fewer than three {'usable stacks' if usable < NEEDED else 'orientations'} for reconstruction "
        f"(usable stacks: {usable}, orientations: {orientations})"
    )
    if unsettled:
        cause += f", and no result or no sound mask for {unsettled} of its {len(stacks)} stacks"
        step = "measure"
    elif usable >= NEEDED or any(each.verdict.decision == "exclude" for each in stacks):
        step = "rescan"
    else:
        step = "complete"
    return Shortfall(session, "T2w", cause, lost, rescan=step == "rescan"), step


def _section(table: pd.DataFrame) -> Section:
    shown = {
        "session": "Session",
        "rank": "Rank",
        "bids_name": "Stack",
        "plane": "Plane",
        "verdict": "Verdict",
        "quality": "Quality",
        "rating": "Rating",
        "bad_slices": "Slices left out",
    }
    chosen = table.loc[table["selected"] == "yes", list(shown)].dropna(axis="columns", how="all")
    chosen = chosen.fillna({"bad_slices": "none"})
    if chosen.empty:
        return Section("Stacks for reconstruction", "No stack is selected.")
    return Section("Stacks for reconstruction", SECTION_TEXT, [chosen.rename(columns=shown)])
