"""The paper's validation of ABO, below the command line: python -m benchmarks.abo DATA_DIR WORK_DIR

The moving sets are TorchIO's, with one movement a scan, and ABO is not told their axis or their simulator.
Every second head is in the still set. Finished work in WORK_DIR is reused.
"""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
from scipy.stats import qmc

from benchmarks.abo_scans import EVERYONE, Heads, sets_of
from bidsqc.abo.estimate import estimate_theta
from bidsqc.abo.objective import Objective
from bidsqc.abo.options import LAYERS, AboOptions, SearchOptions, SetOptions
from bidsqc.abo.posterior import LossModel
from bidsqc.abo.search import rounded_thetas, search_theta

THETAS = ("0.1", "0.2", "0.5", "1", "2", "4")
STILL = EVERYONE[::2]
MOVING = {"same": STILL, "other": EVERYONE[1::2]}
LEAST_THETA_OF_OTHER_HEADS = 0.5  # less is lost among the differences between nine heads


def quasi_random(model: LossModel, _beta: float) -> np.ndarray:
    """The next untried theta of a Sobol sequence over the points that the search can choose from."""
    points, tried = model.family.grid(fine=False), {tuple(each.theta) for each in model.trials}
    wanted = points.min(axis=0) + np.ptp(points, axis=0) * qmc.Sobol(2, rng=0).random(1024)
    thetas = rounded_thetas(model.family.thetas(points))[
        np.square(wanted[:, None] - points).sum(axis=2).argmin(axis=1)
    ]
    return next((each for each in thetas if tuple(each) not in tried), thetas[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--thetas", nargs="+", default=THETAS, help="each one number, or DEGREES,MM")
    parser.add_argument("--axes", nargs="+", choices=list("ijk"), default=list("ijk"))
    parser.add_argument("--heads", nargs="+", choices=MOVING, default=list(MOVING))
    parser.add_argument("--scans", type=int, default=18, help="in the moving set")
    parser.add_argument("--steps", type=int, default=SearchOptions.steps)
    parser.add_argument("--layers", choices=LAYERS, default="auto")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--quasi-random", action="store_true", help="also search without the acquisition function"
    )
    args = parser.parse_args()
    heads, search = Heads(args.data_dir, args.work_dir), SearchOptions(steps=args.steps, layers=args.layers)
    options = AboOptions(SetOptions(), args.work_dir, search, device=args.device)
    for axis, given, who in itertools.product(args.axes, args.thetas, args.heads):
        theta = np.resize([float(each) for each in given.split(",")], 2).tolist()
        if who == "other" and max(theta) < LEAST_THETA_OF_OTHER_HEADS:
            continue
        sets = sets_of(heads.still(STILL), heads.moving(MOVING[who], theta, args.scans, "ijk".index(axis)))
        right = np.mean([each.axis == "ijk".index(axis) for each in (*sets.still, *sets.moving)])
        objective = Objective(sets, options, heads.checkpoints)
        for name, choose in [("search", None), *[("quasi-random", quasi_random)] * args.quasi_random]:
            started = time.process_time()
            result = search_theta(objective, search, choose)
            found = estimate_theta(result, search)
            evidence = [round(each.posterior.contrast_evidence, 1) for each in result.stages[1:]]
            print(
                f"{axis} {given} {who} {name}: size {found.size:.3f} {np.round(found.size_interval, 2)}, "
                f"cross-check {found.cross_check:.2f}, values {found.theta.round(2)}, evidence {evidence}, "
                f"axis right in {right:.0%}, {found.simulator}, sets differ: {found.sets_differ}, "
                f"{time.process_time() - started:.0f} CPU s",
                flush=True,
            )


if __name__ == "__main__":
    main()
