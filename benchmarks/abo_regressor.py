"""ABO's regressor: python -m benchmarks.abo_regressor DATA_DIR WORK_DIR

It is fitted on the shipped trunk's training heads, and validated on heads that neither has seen.
It then scores the six MR-ART scans, whose motion is real.
"""

import argparse
import dataclasses
import time
from pathlib import Path

import numpy as np

from benchmarks.abo_scans import EVERYONE, UNSEEN, Heads
from bidsqc.abo.options import NETWORKS, AboOptions, SetOptions, TrainingOptions
from bidsqc.abo.training import train_regressor
from bidsqc.anat.brain_mask import find_brain
from bidsqc.io.nifti import read_image
from bidsqc.motion.head import Head
from bidsqc.motion.simulator import SIMULATORS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--theta", type=float, default=0.5)
    parser.add_argument("--simulator", choices=SIMULATORS, default="scanner")
    parser.add_argument("--network", choices=NETWORKS, default=TrainingOptions.network)
    for name in ("samples", "epochs", "cube_side"):
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=getattr(TrainingOptions, name))
    args = parser.parse_args()
    training = TrainingOptions(args.network, args.samples, args.epochs, args.cube_side)
    options = AboOptions(SetOptions(), args.work_dir, training=training)
    # Back to front, as in most MPRAGE scans.
    scans = [
        dataclasses.replace(each, axis=1) for each in Heads(args.data_dir, args.work_dir).still(EVERYONE)
    ]
    started = time.process_time()
    model, validation = train_regressor(scans, np.full(6, args.theta), args.simulator, options, UNSEEN)
    print(validation.as_json(), f"{time.process_time() - started:.0f} CPU s")
    for path in sorted(args.data_dir.glob("moving/sub-*/anat/*.nii.gz")):
        image = read_image(path).volume.to_ras()
        print(path.name, model.score(Head.around_brain(image, find_brain(image))))


if __name__ == "__main__":
    main()
