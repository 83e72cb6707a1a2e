"""What can be wrong with a scan, and how badly."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import numpy as np

Grade = Literal["mild", "moderate", "severe"]
Point = tuple[float, float, float]  # in the scan's world coordinates, in mm
# For each fault's flag, the flags that it can raise as side effects. The surest evidence stands first.
Mimics = Mapping[str, Sequence[str]]

# Severity is one scale for all faults. It is 0 for none, and each grade starts at its number.
SEVERITY: dict[Grade, float] = {"mild": 1.0, "moderate": 2.0, "severe": 3.0}


@dataclass(frozen=True)
class Finding:
    """One fault in one scan. It is kept under the name of its flag."""

    severity: float  # from 1 up
    message: str  # what was seen, where, and what to do about it
    where_mm: Point | None = None

    @property
    def grade(self) -> Grade:
        return [grade for grade, start in SEVERITY.items() if self.severity >= start][-1]


@dataclass(frozen=True)
class Grading:
    """The values of a metric at which a flag's grades start. They rise or fall, but not both."""

    flag: str
    clean: float  # that of a scan without a trace of the fault
    mild: float
    moderate: float
    severe: float
    optional: bool = False  # a scan on which it cannot be measured can still be accepted
    reachable: int = 3  # how many of the grades a value can reach; the others are there for a lab's limits

    def with_limits(self, mild: float, moderate: float, severe: float) -> "Grading":
        """With other starts of the grades. `clean` stays, unless it would itself be mild."""
        stays = (mild - self.clean) * (moderate - mild) > 0
        return Grading(
            self.flag, self.clean if stays else 2 * mild - moderate, mild, moderate, severe, self.optional
        )

    def severity(self, value: float) -> float:
        """Linear between the grades. Past `severe`, it grows by 1 for each further step of the last size."""
        return float(self.severities(value))

    def severities(self, values: "np.ndarray | float") -> Any:
        """`severity`, for each of many values."""
        import numpy as np  # the commands import this module before they cap NumPy's threads

        marks = (self.clean, self.mild, self.moderate, self.severe)
        *within, past = (np.maximum((values - a) / (b - a), 0.0) for a, b in itertools.pairwise(marks))
        return sum(np.minimum(share, 1.0) for share in within) + past


@dataclass(frozen=True)
class Flag:
    """A kind of finding."""

    name: str
    label: str  # a few words, for a verdict of one line
    meaning: str  # starts in lower case, and has no full stop
    advice: str
    grade: Grade = "moderate"  # of a finding that no metric grades
    processing: bool = False  # it tells what was done to the image, and is not held against the scan
    rescan: bool = True  # whether scanning again is the cure

    def finding(
        self, seen: str = "", where_mm: Point | None = None, severity: float | None = None
    ) -> Finding:
        """A finding with this flag's advice. `seen` says what and where, in place of the general meaning."""
        message = f"{seen or self.meaning}. {self.advice}"
        return Finding(severity or SEVERITY[self.grade], message[0].upper() + message[1:], where_mm)


def worst_first(*found: Mapping[str, Finding]) -> dict[str, Finding]:
    """All these findings by flag. Where a flag has several, its worst is kept."""
    pairs = sorted(itertools.chain(*(each.items() for each in found)), key=lambda p: (-p[1].severity, p[0]))
    merged: dict[str, Finding] = {}
    for name, finding in pairs:
        merged.setdefault(name, finding)
    return merged


def by_cause(findings: Mapping[str, Finding], mimics: Mimics) -> dict[str, Finding]:
    """Without the findings that another fault brings about, so that the cause is named and not its effects.

    A severe fault accounts for all that it mimics, a moderate one for what is slighter, and a mild one for
    nothing. A cause takes on the severity of its worst effect, so the worst severity stays as it was.
    """
    kept = dict(findings)
    for flag, effects in mimics.items():
        if flag not in kept or (cause := kept[flag]).grade == "mild":
            continue
        limit = math.inf if cause.grade == "severe" else cause.severity
        explained = [kept.pop(each) for each in effects if each in kept and kept[each].severity < limit]
        kept[flag] = replace(cause, severity=max(each.severity for each in (cause, *explained)))
    return worst_first(kept)


def flagged(*names: str) -> dict[str, Finding]:
    """Findings that say no more than their flags do."""
    return worst_first({name: FLAGS[name].finding() for name in names})


FLAGS = {
    flag.name: flag
    for flag in (
        Flag(
            "non_finite",
            "voxels without a value",
            "some voxels are NaN or infinite",
            "Find the step that wrote them. They were measured as zeros.",
            rescan=False,
        ),
        Flag(
            "zero_filled_background",
            "blanked air",
            "the air around the head was blanked or masked",
            "Nothing. The air metrics are null; use the unfiltered scan if you need them.",
            grade="mild",
            processing=True,
            rescan=False,
        ),
        Flag(
            "skull_stripped",
            "skull stripping",
            "everything but the brain was removed",
            "Nothing. The air metrics are null; use the whole-head scan if you have it.",
            grade="mild",
            processing=True,
            rescan=False,
        ),
        Flag(
            "brain_cut",
            "a cut-off brain",
            "part of the brain is cut off by the field of view, by defacing or by stripping",
            "If the study needs that part, scan again with more slices, or redo the defacing or stripping.",
        ),
        Flag(
            "orientation_suspect",
            "a wrong orientation",
            "the head does not lie the way its header says, or the header gives no orientation",
            "Convert the scan from DICOM again. Left and right may be swapped.",
            rescan=False,
        ),
        Flag(
            "ghosting",
            "ghosts",
            "a ghost overlaps the head",
            "Repeat the scan with the head and eyes still. If it recurs, call the engineer.",
        ),
        Flag(
            "no_brain_found",
            "no brain",
            "no brain was found",
            "Check the file and `--profile`, or give a mask with `--masks`.",
        ),
        Flag(
            "mask_unconfirmed",
            "an unconfirmed mask",
            "the mask does not hold a brain that bidsqc can recognise",
            "Look at the mask's outline. It may be another scan's, or the scan may be ruined.",
            rescan=False,
        ),
        Flag(
            "duplicate",
            "a duplicate",
            "the same voxels are stored under another name",
            "Find out which name is right, and remove the copy.",
            rescan=False,
        ),
        Flag(
            "motion",
            "head motion",
            "the head moved during the scan",
            "Repeat the scan, with padding and a reminder to lie still.",
        ),
        Flag(
            "noisy",
            "noise",
            "the image is too noisy for its voxel size",
            "Check the coil and its plugs, then repeat with less acceleration or larger voxels.",
        ),
        Flag(
            "blurred",
            "blur",
            "the image is less sharp than its voxel size allows",
            "Use the unfiltered image, or repeat the scan with the full matrix.",
        ),
        Flag(
            "wrap_around",
            "wrap-around",
            "anatomy from outside the field of view is folded over the brain",
            "Enlarge the field of view or add phase oversampling, and repeat.",
        ),
        Flag(
            "stripes",
            "stripes",
            "lines or a regular pattern lie over the brain",
            "Close the door, remove devices from the room, and repeat. If it recurs, call the engineer.",
        ),
        Flag(
            "signal_void",
            "a signal void",
            "a part of the brain has no signal, as around metal",
            "Remove any metal that can be removed, and repeat.",
        ),
        Flag(
            "shading",
            "shading",
            "the signal is so uneven that a part of the brain is lost",
            "Check that all coil elements are plugged in and selected, and repeat.",
        ),
        Flag(
            "clipped",
            "clipped intensities",
            "the intensities saturate, or overflowed their integer type",
            "Convert the scan again; if the DICOM images saturate too, lower the gain and repeat.",
        ),
        Flag(
            "lost_slices",
            "lost slices",
            "slices are missing, blank or dark",
            "Export and convert the whole series again; if they are dark at the scanner, repeat.",
        ),
        Flag(
            "wrong_contrast",
            "the wrong contrast",
            "the image does not have the contrast that its name says",
            "Check which series was converted, and rename the file. An infant's brain can rightly look so.",
            rescan=False,
        ),
        Flag(
            "coarse",
            "coarse voxels",
            "the voxels are too large for an anatomical scan",
            "If it is a localiser or a navigator, remove it; otherwise scan again with finer voxels.",
        ),
        Flag(
            "header_conflict",
            "a conflicting header",
            "the header contradicts itself",
            "Convert the scan from DICOM again.",
            rescan=False,
        ),
        Flag(
            "gradients_suspect",
            "suspect gradients",
            "the b-values or vectors do not fit the images",
            "Convert the run from DICOM again, and check the gradient table.",
            rescan=False,
        ),
        Flag(
            "short_run",
            "a short run",
            "the run has fewer volumes than others of its protocol",
            "Check that the whole series was exported; if it was stopped early, repeat it.",
        ),
        Flag(
            "different_person",
            "another person",
            "the anatomy does not match this participant's other scans",
            "Check the scan's label against the scanner's log.",
            rescan=False,
        ),
        Flag(
            "processed",
            "processing",
            "the image was averaged, filtered or normalised after the scanner",
            "Nothing. Use the raw scan if you want to judge the acquisition.",
            grade="mild",
            processing=True,
            rescan=False,
        ),
    )
}
