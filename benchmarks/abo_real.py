"""ABO's search on real head motion: python -m benchmarks.abo_real DATA_DIR WORK_DIR

ds003639 has five sagittal planes of 29 people, each told to lie still and to move. Such planes show only the
nod and the two shifts within them, so the other three values are not simulated, and only the size is sought.
A view needs planes of two orientations, and here has the same sagittal planes as both.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.abo_scans import ScanInMemory
from benchmarks.motion_real import plane_pairs
from bidsqc.abo.checkpoints import Checkpoint
from bidsqc.abo.estimate import estimate_theta
from bidsqc.abo.objective import Objective
from bidsqc.abo.options import COURSES, SIZE_STEPS, AboOptions, SearchOptions, SetOptions
from bidsqc.abo.preparation import PreparedScan, PreparedSets
from bidsqc.abo.search import search_theta
from bidsqc.core.scan import Scan
from bidsqc.core.volume import Volume
from bidsqc.motion.course import Course, still
from bidsqc.motion.head import Head, planes_of
from bidsqc.motion.networks import SIZE, line_network
from bidsqc.motion.simulator import PlaneSource, simulate_planes
from bidsqc.motion.spectra import line_profiles
from bidsqc.motion.views import OFFSETS, PLANES, on_grid

IN_PLANE = torch.tensor([[1.0, 0, 0, 0, 1, 1]])


def sagittal_views(
    head: Head, course: Course, axis: int, offsets: Tensor, source: PlaneSource
) -> tuple[Tensor, Tensor]:
    """As `cut_planes`. Each view leaves out another of the five planes."""
    left_out = (offsets * len(head.brain)).long()[:, None]
    planes = torch.arange(PLANES) + (torch.arange(PLANES) >= left_out)
    images = on_grid(source(head, course.scaled(IN_PLANE), axis, 0, planes), head, (3 - axis, axis))
    masks = on_grid(planes_of(head.brain, axis, 0, planes).float(), head, (3 - axis, axis)) > 0.5
    return torch.stack([images, images], dim=1), torch.stack([masks, masks], dim=1)


@dataclass(frozen=True)
class SagittalScan(ScanInMemory):
    def cut(self, head: Head, course: Course, offsets: Tensor, source: PlaneSource) -> tuple[Tensor, Tensor]:
        return sagittal_views(head, course, self.axis, offsets, source)


def prepared(
    person: str, planes: tuple[Volume, np.ndarray], axis: int, checkpoint: Checkpoint
) -> PreparedScan:
    head = Head.around_brain(*planes, whole_axis=axis)

    def profiles() -> dict[str, np.ndarray]:
        views = sagittal_views(head, still(len(OFFSETS)), axis, OFFSETS, simulate_planes)
        return {"profiles": torch.stack([line_profiles(*views)] * 3).numpy()}

    checkpoint.read_or_compute(profiles)
    return SagittalScan(Scan(Path(), person, "T1w"), person, (0, 1, 2), {}, checkpoint, axis=axis, head=head)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--course", choices=COURSES, default=SearchOptions.course)
    args = parser.parse_args()
    pairs, checkpoints = plane_pairs(args.data_dir), Checkpoint(args.work_dir / "checkpoints")

    def sets_along(axis: int) -> PreparedSets:
        calm, moving = (
            tuple(
                prepared(who, own[kind], axis, checkpoints.depending_on(who, kind, axis))
                for who, own in pairs.items()
            )
            for kind in ("nomotion", "motion")
        )
        return PreparedSets(calm, moving, calm)

    def excess_size(sets: PreparedSets) -> float:
        network = line_network(torch.device("cpu"))
        calm, moving = (
            network(torch.cat([each.profiles()[0] for each in scans])) for scans in (sets.still, sets.moving)
        )
        return float((moving - calm)[:, SIZE].mean())

    by_axis = {"back to front": sets_along(1), "foot to head": sets_along(2)}
    excess = {name: round(excess_size(sets), 2) for name, sets in by_axis.items()}
    print(f"Log size of the moving scans less the still ones: {excess}")
    search = SearchOptions(args.course, steps=SIZE_STEPS)
    sets = by_axis[max(excess, key=excess.__getitem__)]
    result = search_theta(
        Objective(sets, AboOptions(SetOptions(), args.work_dir, search), checkpoints), search
    )
    for trial in sorted(result.trials, key=lambda each: each.theta[0]):
        print(f"theta {trial.theta[0]}: loss {trial.score.loss:.3f}, AUC {trial.score.auc:.2f}")
    print(estimate_theta(result, search).as_json())


if __name__ == "__main__":
    main()
