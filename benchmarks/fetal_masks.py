"""The automatic fetal masks, and what they refuse: python -m benchmarks.fetal_masks DATA_DIR"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bidsqc.core.errors import NoBrainFound
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings
from bidsqc.core.volume import Volume
from bidsqc.fetal.preparation import prepare
from bidsqc.fetal.stack import Stack
from bidsqc.io.nifti import read_image
from training.fetal.corpus import OUTLINED, WELL_MASKED, outlined_stack, read_stack

EXPERTS = ("sub-e2a0", "sub-e2a1")
MOVING = tuple(f"sub-moving_run-{run}" for run in range(1, 9))
CHUV = tuple(f"sub-chuv_run-{run}" for run in range(1, 7))
HEAD_MARGIN_MM = 10
CHILD_SCALES = (0.94, 0.88, 0.82, 0.76, 0.7)


def prepared(image: Volume, brain: np.ndarray | None = None) -> Stack:
    """With this mask as the given one, or else with an automatic mask."""
    mask = None if brain is None else image.with_data(brain)
    return prepare(Scan(Path(), "stack", "T2w"), image, mask, MeasurementSettings(device="cpu"))


def agreement(name: str, reference: Stack) -> None:
    try:
        found = prepared(reference.image).brain
    except NoBrainFound as error:
        print(f"  {name}: {error}")
        return
    dice = 2 * (found & reference.brain).sum() / (found.sum() + reference.brain.sum())
    print(f"  {name}: Dice {dice:.3f}, volume {found.sum() / reference.brain.sum() - 1:+.1%}", flush=True)


def beside_the_head(stack: Stack) -> Volume:
    """The largest part of the field of view that lies to one side of the head."""
    tidy, parts = stack.tidy, []
    image = tidy.image
    for axis, side in enumerate(tidy.box[:2]):
        margin = round(HEAD_MARGIN_MM / image.spacing[axis])
        before, _, after = np.split(image.data, [max(side.start - margin, 0), side.stop + margin], axis)
        parts += [image.with_data(before), image.with_data(after)]
    return max(parts, key=lambda each: each.data.size)


def shrunk(paths: list[Path]) -> Iterator[tuple[str, Volume]]:
    """Adult T2w scans with the headers of smaller heads, which look most like a fetal brain."""
    for path in (each for each in paths if "T2w" in each.name):
        image = read_image(path).volume
        for scale in CHILD_SCALES:
            yield f"{path.name} x {scale}", Volume(image.data, image.affine @ np.diag([*[scale] * 3, 1]))


def refusals(label: str, images: Iterator[tuple[str, Volume]]) -> None:
    refused, mistaken = 0, []
    for name, image in images:
        try:
            prepared(image)
            mistaken.append(name)
        except NoBrainFound:
            refused += 1
    print(f"{label} refused: {refused} of {refused + len(mistaken)}", *mistaken, flush=True)


def main(data: Path) -> None:
    print("Against the masks that came with stacks that were not trained on")
    for name in (*EXPERTS, *MOVING):
        agreement(name, read_stack(data, name))
    print("Against the labels of the training stacks")
    for name in (*OUTLINED, WELL_MASKED):
        agreement(name, outlined_stack(data, name))
    abdomens = (*EXPERTS, *CHUV[1::2])
    refusals(
        "Abdomens without the head", ((name, beside_the_head(read_stack(data, name))) for name in abdomens)
    )
    scans = sorted([*data.glob("adult/sub-*/anat/*.nii.gz"), *data.glob("clinical/sub-*/**/*.nii.gz")])
    refusals("Scans after birth", ((path.name, read_image(path).volume) for path in scans))
    refusals("T2w scans shrunk to a child's size", shrunk(scans))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    main(parser.parse_args().data)
