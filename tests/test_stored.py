"""What users stored with a released version opens, whole, and gives the answers that it gave then."""

import dataclasses
import json
import re
import shutil
from pathlib import Path

import nibabel as nb
import pandas as pd
import pytest
import torch

from bidsqc.anat.identity import read_signature, resemblance
from bidsqc.bids.derivatives import signature_path
from bidsqc.bids.records import read_records, read_verdicts
from bidsqc.cli.main import main
from bidsqc.core.pipeline import SHIPPED
from bidsqc.io.nifti import read_image
from bidsqc.motion.head import Head
from bidsqc.motion.model import StudyModel
from bidsqc.pipelines import load_pipeline
from bidsqc.ratings.session import RatingSession
from bidsqc.ratings.voxels import read_first_met
from bidsqc.verdicts.policy import judge_scans
from tests.ratings.folders import read_ratings

VERSIONS = sorted((Path(__file__).parent / "stored").iterdir())


def motion_level(folder):
    """Of the bundled scan, by the folder's motion model."""
    image = read_image(SHIPPED / "demo/sub-myconnectome_T1w.nii.gz").volume.to_ras()
    mask = read_image(VERSIONS[0] / "results/sub-01/anat/sub-01_desc-brainT1w_mask.nii.gz").volume.to_ras()
    model = StudyModel.load(folder / "motion_model", torch.device("cpu"))
    return model.score(Head.around_brain(image, mask.data > 0)).level


def answers(folder):
    return json.loads((folder / "answers.json").read_text())


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def stored(request):
    return request.param


def test_a_record_opens_whole(stored):
    (record,) = read_records(stored / "results")
    content = json.loads(next(stored.glob("results/sub-*/anat/*.json")).read_text())
    assert record.status == content["qc"]["status"]
    assert list(record.flags) == content["qc"]["flags"]
    assert record.values == {name: value for name, value in content.items() if not isinstance(value, dict)}
    header = {"software": "bidsqc", "format_version": int(stored.name)}
    assert content["provenance"].items() <= (dataclasses.asdict(record.provenance) | header).items()


def test_a_rating_opens_whole():
    stored = VERSIONS[0]  # the only format of ratings
    (rating,) = read_ratings(stored / "results/ratings").to_dict("records")
    content = json.loads(next(stored.glob("results/ratings/*/*.json")).read_text())
    for name in ("bids_name", "rater", "rating", "confidence", "comments", "time_sec"):
        assert rating[name] == content[name]
    assert rating["artifacts"].split(",") == content["artifacts"]
    assert pd.Timestamp(rating["rated_at"]) == pd.Timestamp(content["rated_at"])


def test_a_verdict_model_gives_its_old_answers():
    stored = VERSIONS[0]  # the only format of these models
    (record,) = read_records(stored / "results")
    verdict = judge_scans([record], load_pipeline("adult"), stored / "verdict_model", None)[record.name]
    expected = answers(stored)["p_exclude"], answers(stored)["quality"]
    assert (verdict.p_exclude, verdict.quality) == pytest.approx(expected, rel=1e-3)


def test_a_motion_model_gives_its_old_answer(stored):
    assert motion_level(stored) == pytest.approx(answers(stored)["motion_level"], rel=1e-3)


@pytest.fixture
def released(tmp_path):
    """The bundled scan at 2 mm, and the output folder that 0.1.0 wrote for it, less its group page."""
    scan = tmp_path / "data/sub-01/anat/sub-01_T1w.nii"
    scan.parent.mkdir(parents=True)
    nb.load(SHIPPED / "demo/sub-myconnectome_T1w.nii.gz").slicer[::2, ::2, ::2].to_filename(scan)
    return tmp_path / "data", shutil.copytree(VERSIONS[0] / "output_folder", tmp_path / "out")


def test_a_released_folder_keeps_its_numbers_masks_pictures_and_ratings(released):
    data, out = released
    kept = {path: path.read_bytes() for path in out.glob("sub-01/anat/*")}
    page, before = (out / "sub-01_T1w.html").read_text(), pd.read_csv(out / "group_T1w.tsv", sep="\t")
    (out / "ratings").mkdir()
    (out / "ratings/ann.tsv").write_text("bids_name\trater\trating\nsub-01_T1w\tAnn\t0.5\n")
    assert (
        main([str(data), str(out), "group", "--fail-on", "exclude", "--summary", str(out / "gate.md")]) == 3
    )
    assert "not current" in (out / "gate.md").read_text()

    (row,) = pd.read_csv(out / "qc.tsv", sep="\t").to_dict("records")
    assert (row["status"], row["current"], row["verdict"]) == ("ok", "older", "exclude")
    pd.testing.assert_frame_equal(pd.read_csv(out / "group_T1w.tsv", sep="\t")[before.columns], before)
    assert {path: path.read_bytes() for path in kept} == kept
    new_page = (out / "sub-01_T1w.html").read_text()
    assert "rater Ann" in new_page
    for part in (r'data:image/\w+;base64,[^"]+', r'name="artifacts" value="[^"]+"', r'data-position="\d+"'):
        assert re.findall(part, new_page) == re.findall(part, page) != []
    shown = RatingSession(out, "Bo", blind=True, again=None, overlap=1).scan("all", 0)
    assert "data:image/jpeg" in shown["pictures"]


def test_a_released_table_does_not_pass_for_checked(tmp_path):
    table, out = VERSIONS[0] / "output_folder/group_T1w.tsv", tmp_path / "verdicts.tsv"
    assert main(["predict", str(table), "--out", str(out)]) == 0
    (row,) = pd.read_csv(out, sep="\t").to_dict("records")
    assert row["verdict"] == "review"
    assert "could not run" in row["reasons"]


def test_the_findings_verdicts_pictures_and_signatures_of_0_2_open_whole(tmp_path):
    """Its pages were left out, so that they have to be written from what is stored."""
    out = shutil.copytree(VERSIONS[1] / "results", tmp_path / "out")
    (record,) = read_records(out)
    stored = json.loads((out / "sub-01/anat/sub-01_T1w.json").read_text())["qc"]["findings"]["lost_slices"]
    finding = record.findings["lost_slices"]
    assert (finding.grade, list(finding.where_mm)) == (stored["grade"], stored["where_mm"])
    assert read_verdicts(out)[record.name].verdict.decided_by == "rater example"
    assert list(read_first_met(out)[record.name].values()) == [record.provenance.voxel_sha256]
    signature = read_signature((out / signature_path(record)).read_bytes())
    assert resemblance(signature, signature).same_brain

    assert main([str(tmp_path / "no dataset"), str(out), "group"]) == 0
    page = (out / "sub-01_T1w.html").read_text()
    assert all(part in page for part in ("rater example", "data:image/", finding.message[:20]))
