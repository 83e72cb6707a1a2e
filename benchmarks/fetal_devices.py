"""The fetal networks on a GPU against the CPU: python -m benchmarks.fetal_devices CORPUS"""

import argparse
from pathlib import Path

import numpy as np

from bidsqc.fetal.brain_mask import look_closely
from bidsqc.fetal.learned import score
from training.fetal.corpus import unpack

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    for source in unpack(args.corpus)["real"]:
        stack, devices = source.as_stack(), ("cpu", args.device)
        here, there = (look_closely(stack.image, stack.brain, device) for device in devices)
        scores = [list(score(stack, device).values.values()) for device in devices]
        print(
            f"mask probability differs by at most {np.abs(here - there).max():.1e}, in "
            f"{np.count_nonzero((here > 0.5) != (there > 0.5))} voxels of the mask; "
            f"quality by {np.ptp(scores, axis=0).max():.1e}"
        )
