"""Scoring a scan, with the shipped model or with a study's own."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from bidsqc.core.errors import DataError, InputError
from bidsqc.io.weights import read_weights, save_weights
from bidsqc.motion.course import still
from bidsqc.motion.head import Head
from bidsqc.motion.regressors import REGRESSORS, CubeRegressor, Regressor, from_format_1
from bidsqc.motion.ripples import find_ripples
from bidsqc.motion.scale import GRADING, WEIGHTS_FILE, score_of

COARSEST_MM = 2.1  # of the voxels that the line network and a study's model take


def shipped_score(head: Head) -> float:
    """The `motion_score` that a scan gets without a study's model."""
    voxels, brain = head.voxels.cpu().numpy(), head.brain.cpu().numpy()
    return score_of(find_ripples(voxels, brain, np.array(head.spacing), head.voxels.device).mean_share)


@dataclass(frozen=True)
class StudyScore:
    mm: float
    level: float  # 0 is still, and 1 is the study's theta
    beyond_range: bool  # whether `mm` is the shipped model's


@dataclass(frozen=True)
class StudyModel:
    """A regressor from `bidsqc abo`, and what puts its levels on the shipped scale."""

    regressor: Regressor
    axes: tuple[int, ...]  # the RAS axes along which its training scans were phase encoded
    mm_per_level: float

    @torch.no_grad()
    def score(self, head: Head, shipped: float | None = None) -> StudyScore:
        """`shipped` is the head's `shipped_score`, where that is at hand."""
        regressor = self.regressor
        encoded = [regressor.encode(*regressor.cut(head, still(), axis)) for axis in self.axes]
        level = max(0.0, *(float(regressor(each[None])) for each in encoded))
        own = level * self.mm_per_level
        shipped = shipped_score(head) if shipped is None else shipped
        # The regressor knows no motion past theta or along other axes, and must not hide a scan from review.
        beyond_range = shipped > own and shipped >= min(self.mm_per_level, GRADING.moderate)
        return StudyScore(shipped if beyond_range else own, level, beyond_range)

    def save(self, folder: Path) -> None:
        network = next(name for name, kind in REGRESSORS.items() if isinstance(self.regressor, kind))
        settings = {"network": network, "axes": self.axes, "mm_per_level": self.mm_per_level}
        if isinstance(self.regressor, CubeRegressor):
            settings["cube_side"] = self.regressor.side
        save_weights(folder / WEIGHTS_FILE, self.regressor, settings)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "StudyModel":
        if not (folder / WEIGHTS_FILE).is_file():
            raise InputError(
                f"{folder} holds no {WEIGHTS_FILE}. `bidsqc abo` writes one, unless --theta-only is given."
            )
        tensors, settings = read_weights(folder / WEIGHTS_FILE)
        fault = DataError(f"{folder / WEIGHTS_FILE} is not a model that `bidsqc abo` trained.")
        try:
            regressor = REGRESSORS[settings["network"]]()
            if "cube_side" in settings:
                regressor = CubeRegressor(int(settings["cube_side"]))
            elif settings["format_version"] == 1:
                tensors = from_format_1(tensors)
            regressor.load_state_dict(tensors)
            axes, mm_per_level = tuple(map(int, settings["axes"])), float(settings["mm_per_level"])
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise fault from error
        if not axes or not set(axes) <= {0, 1, 2} or not 0 < mm_per_level < math.inf:
            raise fault
        return cls(regressor.eval().to(device), axes, mm_per_level)
