"""What can be wrong with a scan that no metric shows."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Flag:
    name: str
    meaning: str  # reads as a reason in a verdict
    advice: str
    doubtful: bool  # whether it keeps a scan from being accepted


FLAGS = {
    flag.name: flag
    for flag in (
        Flag(
            "non_finite",
            "some voxels are NaN or infinite",
            "Find the step that wrote them. They were measured as zeros.",
            doubtful=True,
        ),
        Flag(
            "zero_filled_background",
            "the air around the head was blanked or masked",
            "Nothing. The air metrics are null; use the unfiltered scan if you need them.",
            doubtful=False,
        ),
        Flag(
            "skull_stripped",
            "everything but the brain was removed",
            "Nothing. The air metrics are null; use the whole-head scan if you have it.",
            doubtful=False,
        ),
        Flag(
            "brain_cut",
            "part of the brain is cut off by the field of view or by defacing",
            "Check whether the study needs the missing part. After defacing, deface the original again.",
            doubtful=True,
        ),
        Flag(
            "orientation_suspect",
            "the head does not lie the way its header says, or the header gives no orientation",
            "Convert the scan from DICOM again. Left and right may be swapped.",
            doubtful=True,
        ),
        Flag(
            "ghosting",
            "a ghost overlaps the head",
            "Look at the background mosaic, and at the brain where the ghost crosses it.",
            doubtful=True,
        ),
        Flag(
            "no_brain_found",
            "no brain was found",
            "Check the file and `--profile`, or give a mask with `--masks`.",
            doubtful=True,
        ),
        Flag(
            "mask_unconfirmed",
            "the given mask does not match a brain that bidsqc can recognise",
            "Look at the mask's outline. It may be another stack's, or the stack may be ruined.",
            doubtful=True,
        ),
        Flag(
            "duplicate",
            "the same voxels are stored under another name",
            "Find out which name is right, and remove the copy.",
            doubtful=True,
        ),
    )
}
