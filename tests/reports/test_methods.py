"""The methods text describes the run that it stands in."""

import dataclasses
import shutil

from bidsqc.core.findings import FLAGS
from bidsqc.core.record import Provenance, Verdict
from bidsqc.pipelines import load_pipeline
from bidsqc.ratings.labels import Labels
from bidsqc.results.methods import methods_of
from bidsqc.verdicts.model_files import load_model
from tests.reports.examples import ACCEPT, EXCLUDE, METRICS, REVIEW, rated, record

STEPS = "Bias was corrected with N4 (Tustison et al. 2010).\nThe brain was {}."


def methods(records, verdicts, model_dir=None):
    pipeline = load_pipeline("adult")
    pipeline = dataclasses.replace(
        pipeline, metrics=(*METRICS[:1], *(each for each in pipeline.metrics if each.name != "motion_score"))
    )
    by_name = {each.name: verdict for each, verdict in zip(records, verdicts, strict=True)}
    return methods_of(records, by_name, pipeline, model_dir, Labels())


def scan(number, mask="found", limits=None, **changes):
    provenance = Provenance("adult", methods=STEPS.format(mask), settings={"limits": limits or {}})
    return record(f"sub-{number}_T1w", entities={"sub": str(number // 2)}, provenance=provenance, **changes)


def test_counts_steps_limits_and_ratings():
    moved = {"motion": FLAGS["motion"].finding(severity=3)}
    records = [
        scan(0, site="A"),
        scan(1, "given", site="B", findings=moved),
        scan(2),
        scan(3, status="failed"),
    ]
    text = methods(records, [ACCEPT, EXCLUDE, rated("accept", REVIEW, Ann=3, Bob=2), Verdict(None)])
    for expected in (
        "4 T1w scans of 2 participants from 2 sites, of which 3 could be measured (1 failed).",
        "(Tustison et al. 2010). The brain was found (2 scans). The brain was given (1 scan).",
        "The verdict model of bidsqc gave a second opinion on 3 scans",
        "Ratings of 1 scan by 2 raters",
        "changed 1 verdict",
        "2 scans accepted, 0 marked for review and 1 excluded",
        "findings: head motion (1 scan).",
        "head motion at 0.3, 0.6, 1.2 mm (motion_score)",
        "\n\nTustison et al. 2010. N4ITK",
    ):
        assert expected in text
    assert "Ann" not in text


def test_a_contrast_without_a_model_claims_none_and_gives_the_labs_own_limits():
    flair = scan(0, suffix="FLAIR", limits={"motion_score": [1, 2, 3]})
    text = methods([flair], [dataclasses.replace(ACCEPT, p_exclude=None)])
    assert "1 FLAIR scan of 1 participant." in text
    assert "No trained verdict model was applied" in text
    assert "head motion at 1, 2, 3 mm (motion_score, set for this study)" in text


def test_a_given_model_is_named_with_its_thresholds_and_no_claim_on_its_training(tmp_path):
    folder = shutil.copytree(load_pipeline("adult").default_model, tmp_path / "other_labs_model")
    text = methods([scan(0)], [ACCEPT], folder)
    assert "A verdict model given by the user (other_labs_model)" in text
    assert f"of {load_model(folder).about.review_from:.2f}, and exclusion from" in text
    assert "trained on" not in text
