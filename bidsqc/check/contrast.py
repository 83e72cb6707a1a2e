"""What kind of image a file or series is, from its name, its shape or the sequence's timing."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bidsqc.bids.names import bids_suffixes, split_name
from bidsqc.core.scan import Scan
from bidsqc.io import nifti

LOCALISER = "localiser"
LEAST_SLICES = 8  # an image with fewer, and with no contrast in its name, is a localiser
LEAST_VOLUMES = 5  # likewise for a run
# Patterns of a name in lower case, with spaces for punctuation, and the BIDS suffix that each stands for.
# The first match counts, so a sequence's name goes before "t1" and "t2", which also stand for time points.
ANY_IMAGE = (
    (r"locali[sz]er|scout|\bsurvey\b|\bloc\b|\b(3|three|tri) ?pl(ane)?\b|calibration|smartbrain", LOCALISER),
    (r"\bsbref\b", "sbref"),
    (r"field ?map|\bfmap\b|\bb[01] ?map|\btopup\b|distortion ?map", "fieldmap"),
    (r"\b(p?c|p)?asl\b", "asl"),
    (r"\bsetter\b", "navigator"),
    (r"\b(adc|tracew?|colfa)\b", "ADC"),
    (r" (ph|real|imaginary)$|\bpart (phase|real|imag)\b", "phase"),
    (r"t1w? ?flair", "T1w"),
)
VOLUME = (
    (r"\b(mask|[ad]seg|aparc)\b", "mask"),
    (r"\binv ?[12]\b", "MP2RAGE inversion"),
    (r"\b(swi|swan)\b|t2 ?star", "T2starw"),
    (r"\b(tof|mra|mrv)\b|angio", "angio"),
    (r"flair|dark ?fluid|\bda fl\b", "FLAIR"),
    (r"\buni\b", "UNIT1"),
    (r"mp ?2? ?rage|spgr|\bbravo\b", "T1w"),
    (r"\bpdw?\b|pdt2", None),  # a dual echo, whose two images only the timing tells apart
    (r"(?<![a-z])t1(?!\d)", "T1w"),
    (r"(?<![a-z])t2(?!\d)|haste|ssfse|trufi", "T2w"),
)
SERIES = (
    (r"\b(dwi|dti|dmri|dki)|\bdiff(usion)?\b", "dwi"),
    (r"bold|fmri|\b(rest|task|func)", "bold"),
)


def kind_of_image(
    scan: Scan, name: str, shape: Sequence[int], measured: Sequence[str]
) -> tuple[str | None, str]:
    """The kind of image, and what told it. None leaves it to the voxels."""
    volumes = math.prod(shape[3:])
    if kind := by_name(name, measured, is_series=volumes > 1):
        if kind in ("bold", "dwi") and volumes == 1:
            return "single-volume", "size"
        return kind, "name"
    if min(shape[:3]) < LEAST_SLICES:
        return LOCALISER, "size"
    if volumes > 1 and "bval" in scan.companions:
        return "dwi", "metadata"
    if volumes > 1:
        return ("bold", "image") if volumes >= LEAST_VOLUMES else (f"{volumes}-volume", "size")
    kind = by_timing(scan.metadata)
    return kind, "metadata" if kind else "default"


def why_not_measured(kind: str | None, told_by: str, measured: Sequence[str]) -> str | None:
    """For a result of `kind_of_image` that is none of the `measured` suffixes."""
    if kind is None or kind in measured:
        return None
    return f"By its {told_by} it is a {kind} image, and this profile takes {', '.join(measured)}."


def stored_shape(path: Path) -> tuple[int, ...]:
    """From a NIfTI file's header, with at least three axes."""
    with nifti.naming_damage(), nifti.open_nifti(path) as (_, header):
        return (*header.get_data_shape(), 1, 1)[: max(3, len(header.get_data_shape()))]


def by_name(name: str, measured: Sequence[str], *, is_series: bool) -> str | None:
    """The kind of image that a file's or a DICOM series' name tells of, or None.

    It is a BIDS suffix where there is one. `measured` are the profile's, which count in any letter case.
    """
    entities, ending = split_name(name)
    if entities.get("part", "mag") != "mag":
        return "phase"
    if "sub" in entities and ending in bids_suffixes():
        return ending
    words = " ".join(re.findall(r"[a-z0-9]+", name.lower().replace("*", " star")))
    words = re.sub(r"\b([23]d|sag|cor|ax|tra|[se])(?=t[12])", r"\1 ", words)  # 3DT1, SagT2, sT1W_3D
    named = [(rf"\b{re.escape(each.lower())}$", each) for each in measured]
    for pattern, kind in (*ANY_IMAGE, *named, *(SERIES + VOLUME if is_series else VOLUME + SERIES)):
        if re.search(pattern, words):
            return kind
    return None


def by_timing(metadata: Mapping[str, Any]) -> str | None:
    """The contrast of a 3D image that its sidecar's times, in seconds, leave no doubt of; or None."""
    repetition, echo, inversion, flip = (
        value if isinstance(value := metadata.get(name), int | float) and value > 0 else math.nan
        for name in ("RepetitionTime", "EchoTime", "InversionTime", "FlipAngle")
    )
    sequence = set(re.findall(r"[A-Z]+", str(metadata.get("ScanningSequence", ""))))
    if "EP" in sequence:
        return "epi"
    if not math.isnan(inversion):
        if inversion >= 1.5 and echo >= 0.06:  # CSF is nulled, and the echo is late
            return "FLAIR"
        return "T1w" if 0.3 <= inversion < 1.5 and echo <= 0.03 else None
    if echo >= 0.06 and repetition >= 0.6:
        return "FLAIR" if "IR" in sequence else "T2w"
    if "SE" in sequence and echo <= 0.04:
        return "T1w" if repetition <= 0.9 else "PDw" if repetition >= 1.8 else None
    # A short gradient echo; with a large flip angle it would be a balanced one, which looks like T2w.
    return "T1w" if echo <= 0.01 and (repetition > 0.05 or flip <= 35) else None
