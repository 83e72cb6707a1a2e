"""The motion score against simulated motion and other faults: python -m benchmarks.motion DATA_DIR

The scans took no part in training or tuning, and the simulators share no code with the training's.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.findings_faults import FAULTS, HARMLESS, Source
from benchmarks.motion_scans import jerky_motion, load, motion_score, periodic_motion, torchio_motion
from bidsqc.anat.brain_mask import find_brain
from bidsqc.core.grids import resize, resize_mask
from bidsqc.core.volume import Volume
from bidsqc.motion.scale import GRADING

SCANS = [
    *((subject, "T1w") for subject in ("fs02", "fs04", "hnu", "uts", "clinical")),
    ("clinical", "FLAIR"),
    ("slab", "T2w"),
]
STRENGTHS = (0.125, 0.25, 0.5, 1.0)
# At strength 1, TorchIO has its default range of 10 degrees and 10 mm.
SIMULATORS: dict[str, Callable[[Volume, float, np.random.Generator], Volume]] = {
    "TorchIO": lambda image, strength, _: torchio_motion(image, 10 * strength, movements=4),
    "jerks": lambda image, strength, random: jerky_motion(image, 6 * strength, random),
    "sway": lambda image, strength, random: periodic_motion(image, 5 * strength, random),
}
GRAIN = 0.07  # of the brain's intensity, which is under a mild `noisy`
OTHER_FAULTS = [
    ("noise", "torchio"),
    ("blur", "gaussian"),
    ("blur", "truncated"),
    ("ghost", "torchio"),
    ("ghost", "rolled"),
    ("zipper", "dashes"),
    ("herringbone", "wide"),
]


def grainy(image: Volume, brain: np.ndarray, random: np.random.Generator) -> tuple[Volume, np.ndarray]:
    """The scan and its brain with pixels of 1.5 mm, whose noise the network sees smoothed."""
    shape = np.rint(brain.shape * np.minimum(image.spacing / 1.5, 1)).astype(int)
    noise = GRAIN * np.quantile(image.data[brain], 0.75) * random.standard_normal(shape)
    data = np.abs(resize(image.data, shape.tolist()) + noise).astype(np.float32)
    return Volume(data, image.affine @ np.diag([*brain.shape / shape, 1])), resize_mask(brain, shape.tolist())


def measure(data_dir: Path, subject: str, suffix: str, seed: int) -> Iterator[tuple[str, str, float, float]]:
    """Rows of what was done to the scan (its group, kind and strength), and the score."""
    image, brain = load(data_dir, subject, suffix)
    yield "still", "", 0, motion_score(image, brain)
    started = time.process_time()
    motion_score(image, brain)
    yield "CPU seconds", "", 0, time.process_time() - started
    for kind, simulator in SIMULATORS.items():
        for strength in STRENGTHS:
            torch.manual_seed(seed)  # the same course at each strength
            moved = simulator(image, strength, np.random.default_rng(seed))
            yield "motion", kind, strength, motion_score(moved, brain)
    for fault, form in OTHER_FAULTS:
        spoilt = FAULTS[fault][1][form](Source(image, brain), 1.0)
        yield "other fault", f"{fault}, {form}", 1, motion_score(spoilt, brain)
    yield (
        "other fault",
        "noise in 1.5 mm pixels",
        1,
        motion_score(*grainy(image, brain, np.random.default_rng(seed))),
    )
    moved = SIMULATORS["jerks"](image, STRENGTHS[1], np.random.default_rng(seed))
    for strength, before in ((0, image), (STRENGTHS[1], moved)):
        mask = find_brain(before)
        score = motion_score(before, mask)
        for kind, change in HARMLESS.items():
            after = change(Source(before, mask))
            yield "harmless change", kind, strength, motion_score(after, find_brain(after)) - score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    data_dir = parser.parse_args().data_dir
    torch.set_num_threads(1)
    rows = [
        ("_".join(scan), *row) for seed, scan in enumerate(SCANS) for row in measure(data_dir, *scan, seed)
    ]
    table = pd.DataFrame(rows, columns=["scan", "group", "kind", "strength", "score"])
    scores = table.pivot(index=["group", "kind", "strength"], columns="scan", values="score")
    print(scores.round(2).to_string(), end="\n\n")
    for kind in SIMULATORS:
        ladder = pd.concat([scores.loc["still", ""], scores.loc["motion", kind]])
        pooled = ladder.stack().rename("score").reset_index()
        print(
            f"{kind}: Spearman {pooled['score'].corr(pooled['strength'], method='spearman'):.2f}; "
            f"at full strength, {(ladder.loc[1.0] >= GRADING.severe).sum()} of {len(SCANS)} are severe and "
            f"{(ladder.loc[1.0] < GRADING.moderate).sum()} under moderate; "
            f"{(ladder.diff() < 0).sum().sum()} of {len(STRENGTHS) * len(SCANS)} steps fall"
        )


if __name__ == "__main__":
    main()
