"""A pipeline that measures a ball in milliseconds, and datasets for it.

The tests of the levels use it in place of the adult one. `python -m tests.toy ARGUMENTS` is the command
line with it, in the workers too.
"""

import json
import os
import signal
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import nibabel as nb
import numpy as np

from bidsqc.bids.loading import load_volume
from bidsqc.core.errors import NoBrainFound, Undefined
from bidsqc.core.metric import Measurement, Metric, attempt
from bidsqc.core.pipeline import GroupExtras, Pipeline, Step, StepResult
from bidsqc.core.volume import Volume
from bidsqc.pipelines import REGISTRY, Entry


@dataclass(frozen=True)
class Ball:
    image: Volume
    brain_mask: Volume


def find_ball(loaded, settings):
    scan, image, mask = loaded.scan, loaded.image, loaded.given_mask
    if log := os.environ.get("TOY_LOG"):
        with Path(log).open("a") as file:
            print(scan.name, os.getpid(), os.environ.get("OMP_NUM_THREADS"), file=file)
    if scan.name == os.environ.get("TOY_KILL"):
        os.kill(os.getpid(), signal.SIGKILL)
    if scan.name == os.environ.get("TOY_BUG"):
        raise ZeroDivisionError(f"in {scan.path}")
    time.sleep(float(os.environ.get("TOY_SECONDS", 0)))
    image = image.to_ras()
    brain = mask.to_ras() if mask else image.with_data(image.data > 50)
    if not brain.data.any():
        raise NoBrainFound("No ball was found.")
    return StepResult(brain)


def prepare(loaded, brain, *_):
    return Ball(loaded.image.to_ras(), brain.labels.with_data(brain.labels.data > 0).to_ras())


def measure(scan, ball):
    def ratio():
        air = ball.image.data[~ball.brain_mask.data]
        if not air.any():
            raise Undefined("no air around the ball")
        return [ball.image.data[ball.brain_mask.data].mean() / air.mean()]

    return attempt(["ratio"], ratio) | Measurement({"volume": float(ball.brain_mask.data.sum())})


TOY = Pipeline(
    metrics=(
        Metric("volume", "Voxels in the ball.", "Size", "tests", unit="voxels"),
        Metric("ratio", "Ball over air.", "Noise", "tests", better="higher"),
    ),
    metrics_version=1,
    load=load_volume,
    find_brain=Step("brain_mask", find_ball, "A ball was found."),
    prepare=prepare,
    measure=Step("metrics", measure, "It was measured."),
    find_faults=Step("findings", lambda _scan, _ball, measured: measured),
    panels=lambda *_: None,
    weights=lambda _: [],
    memory_gb=lambda shape: np.prod(shape) * float(os.environ.get("TOY_GB_PER_VOXEL", 1e-5)),
)
TOY_STACKS = replace(TOY, group_extras=lambda *_: GroupExtras({"reconstruction/stacks.tsv": "name\n"}))


ENTRIES = {"anat": Entry("tests.toy:TOY", ("T1w", "T2w", "FLAIR"))}


def ball(seed=0, noise=True):
    grid = np.indices((12, 14, 16)) - np.reshape((4, 7, 9), (3, 1, 1, 1))
    air = np.random.default_rng(seed).uniform(1, 2, grid.shape[1:])
    return np.where(np.linalg.norm(grid, axis=0) < 4, 100 + air, air * noise).astype(np.float32)


def add_scan(root, relative, data=None, affine=None, **sidecar):
    path = Path(root, relative)
    path.parent.mkdir(parents=True, exist_ok=True)
    data = ball(list(str(relative).encode())) if data is None else data
    nb.Nifti1Image(data, np.diag([2.0, 2, 2, 1]) if affine is None else affine).to_filename(path)
    if sidecar:
        path.with_name(path.name.split(".")[0] + ".json").write_text(json.dumps(sidecar))
    return path


def make_dataset(root, subjects=3):
    for index in range(1, subjects + 1):
        add_scan(root, f"sub-{index:02}/anat/sub-{index:02}_T1w.nii.gz")
    Path(root, "dataset_description.json").write_text('{"Name": "toy", "BIDSVersion": "1.10.0"}')
    return Path(root)


if __name__ in ("__main__", "__mp_main__"):
    REGISTRY["adult"] = ENTRIES

if __name__ == "__main__":
    from bidsqc.cli.main import main

    sys.exit(main())
