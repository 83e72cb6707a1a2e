import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch
from nibabel.affines import apply_affine
from safetensors.torch import save_file

from benchmarks.motion_scans import jerky_motion
from bidsqc.anat.motion_score import methods, score, weights
from bidsqc.core.errors import DataError, InputError
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings
from bidsqc.core.volume import Volume
from bidsqc.motion.model import StudyModel
from bidsqc.motion.networks import LINE_WEIGHTS
from bidsqc.motion.regressors import PlaneRegressor
from bidsqc.motion.scale import WEIGHTS_FILE
from training.artifacts import with_contrast

T1W = Scan(Path("sub-01_T1w.nii"), "sub-01_T1w", "T1w")
CPU = MeasurementSettings(device="cpu")


@pytest.fixture(scope="module")
def moved(clean):
    return dataclasses.replace(
        clean.anatomy, image=jerky_motion(clean.anatomy.image, 6, np.random.default_rng(1))
    )


def test_strong_motion_is_a_severe_finding_and_a_still_scan_has_none(clean, moved):
    assert not score(T1W, clean.anatomy, CPU).findings
    assert score(T1W, moved, CPU).findings["motion"].grade == "severe"


def test_a_grainy_pdw_scan_with_large_voxels_is_graded_like_any_other(clean):
    pdw = dataclasses.replace(T1W, suffix="PDw")
    still = with_contrast(clean.anatomy.image, clean.anatomy.labels, "PDw")
    assert not score(pdw, dataclasses.replace(clean.anatomy, image=still), CPU).findings
    moved = dataclasses.replace(clean.anatomy, image=jerky_motion(still, 6, np.random.default_rng(1)))
    assert score(pdw, moved, CPU).findings["motion"].grade == "severe"


@pytest.mark.parametrize(("direction", "lobe"), [(1, "frontal"), (-1, "parietal")])
def test_the_finding_points_to_the_part_that_is_rippled(clean, moved, direction, lobe):
    image, brain = clean.anatomy.image, clean.anatomy.brain
    part = brain & (direction * (np.arange(brain.shape[1])[:, None] - brain.nonzero()[1].mean()) > 5)
    partly = image.with_data(np.where(part, moved.image.data, image.data))
    finding = score(T1W, dataclasses.replace(moved, image=partly), CPU).findings["motion"]
    assert lobe in finding.message
    assert part[tuple(np.rint(apply_affine(np.linalg.inv(image.affine), finding.where_mm)).astype(int))]


def test_where_ripples_cannot_show_the_score_is_missing_with_a_reason(moved):
    coarse = dataclasses.replace(moved, image=Volume(moved.image.data, np.diag([4.0, 4, 4, 1])))
    result = score(T1W, coarse, CPU)
    assert not result.values
    assert "4.0 mm are too coarse" in result.missing["motion_score"]


@pytest.fixture
def own(tmp_path):
    """Settings with a study's model that gives every scan half of its range of 0.8."""
    regressor = PlaneRegressor.pretrained(size=1.0)
    regressor.slopes.data.zero_()
    regressor.floor.data.fill_(0.5)
    StudyModel(regressor, (1,), mm_per_level=0.8).save(tmp_path)
    return dataclasses.replace(CPU, motion_model=tmp_path)


def test_a_study_model_is_graded_alike_and_cited(clean, own):
    result = score(T1W, clean.anatomy, own)
    assert result.values["motion_score"] == pytest.approx(0.4)
    assert result.findings["motion"].grade == "mild"
    assert result.details == {"motion_model": "study", "motion_level": pytest.approx(0.5)}
    assert own.motion_model / WEIGHTS_FILE in weights(own)
    assert "Butskova" in methods(T1W, own)
    assert "Butskova" not in methods(T1W, CPU)


def test_a_study_model_cannot_hide_motion_and_leaves_other_contrasts_alone(clean, moved, own):
    severe = score(T1W, moved, own)
    assert severe.values == score(T1W, moved, CPU).values
    assert "outside the study's range" in severe.details["motion_model"]
    other = score(dataclasses.replace(T1W, suffix="T2w"), clean.anatomy, own)
    assert other.values == score(T1W, clean.anatomy, CPU).values
    assert "for 3D T1w" in other.details["motion_model"]


def test_a_model_that_cannot_be_used_is_refused_with_the_cause(tmp_path):
    own, path = dataclasses.replace(CPU, motion_model=tmp_path), tmp_path / WEIGHTS_FILE
    with pytest.raises(InputError, match="--theta-only"):
        weights(own)
    shipped = LINE_WEIGHTS.read_bytes()
    for content, cause in ((shipped[:5000], "damaged"), (shipped, "not a model that `bidsqc abo` trained")):
        path.write_bytes(content)
        with pytest.raises(DataError, match=cause):
            weights(own)
    save_file({"x": torch.zeros(1)}, path, {"bidsqc": '{"format_version": 3}'})
    with pytest.raises(DataError, match="newer bidsqc"):
        weights(own)
