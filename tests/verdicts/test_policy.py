from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidsqc.core.columns import table_rows
from bidsqc.core.errors import DataError
from bidsqc.core.findings import Grading, flagged
from bidsqc.core.metric import Measurement, Metric, graded, regraded
from bidsqc.core.record import Label, Provenance
from bidsqc.learn.training import train
from bidsqc.pipelines import load_pipeline
from bidsqc.ratings.labels import Labels
from bidsqc.verdicts.model import BEST_FIRST
from bidsqc.verdicts.model_files import load_model, save_model
from bidsqc.verdicts.policy import check_model, judge_scans, quality_of, reference_quantiles
from tests.learn.studies import ABIDE, FEATURES, plan_of, record_of, simulated_table, study_of
from training import adult_verdict

ADULT = load_pipeline("adult")
TABLE = pd.read_csv(ABIDE, sep="\t")
GOOD = TABLE[TABLE["site"] == "LEUVEN"].loc[:, "cjv":].median().to_dict()
WORSE = ("cjv", "summary_wm_stdv", "summary_wm_mad", "summary_gm_stdv", "summary_bg_stdv")
NOISY = GOOD | {name: GOOD[name] * 2 for name in WORSE}
NOISY |= {name: GOOD[name] / 2 for name in ("cnr", "snr_wm", "snr_gm", "snr_total")}

SMEAR = Metric("smear", "", "", "", grading=Grading("blurred", 0, 1, 2, 4))
CLARITY = Metric("clarity", "", "", "", grading=Grading("noisy", 40, 20, 10, 5))
ECHO = Metric("echo", "", "", "", grading=Grading("ghosting", 0, 1, 2, 3, optional=True))
CHECKED = replace(ADULT, metrics=(*ADULT.metrics, SMEAR, CLARITY, ECHO))


def verdict_of(values, label=None, model=None, **fields):
    record = record_of(values, **fields)
    return judge_scans([record], ADULT, model, label and Labels({record.name: label}))[record.name]


def checked(smear=0.2, clarity=35, name="sub-01_T2w", values=None, flags=(), **fields):
    found = graded(SMEAR, smear, "it is smeared") | graded(CLARITY, clarity, "it is grainy")
    found |= Measurement(values or {}, findings=flagged(*flags))
    record = replace(record_of(found.values, name), **{"findings": found.findings, **fields})
    return judge_scans([record], CHECKED)[name]


def peers(count, site="A"):
    factors = np.random.default_rng(0).normal(1, 0.03, (count, len(GOOD)))
    table = pd.DataFrame(factors * list(GOOD.values()), columns=list(GOOD))
    table = table.assign(**{name: GOOD[name] for name in GOOD if name.startswith("spacing")})
    return [record_of(v, f"sub-{i}_T1w", site=site) for i, v in enumerate(table.to_dict("records"))]


@pytest.mark.parametrize(
    ("value", "severity"), [(50, 0), (40, 0), (30, 0.5), (20, 1), (15, 1.5), (5, 3), (0, 4)]
)
def test_severity_is_linear_between_the_grades(value, severity):
    assert CLARITY.grading.severity(value) == pytest.approx(severity)


@pytest.mark.parametrize(
    ("smear", "decision", "band"),
    [(0.5, "accept", (3, 4)), (1.5, "accept", (2, 3)), (2, "review", (1, 2)), (4, "exclude", (0, 1))],
)
def test_the_worst_finding_decides_and_sets_the_band_of_quality(smear, decision, band):
    verdict = checked(smear)
    assert (verdict.decision, verdict.decided_by, verdict.p_exclude) == (decision, "findings", None)
    assert band[0] < verdict.quality <= band[1]
    assert ("blurred" in [each.flag for each in verdict.grounds]) == (smear >= 1)


def test_the_reasons_lead_with_the_finding_that_decided():
    verdict = checked(smear=2.5, clarity=3)
    assert [each.flag for each in verdict.grounds] == ["noisy", "blurred"]
    assert verdict.reasons[0].startswith("It is grainy. ")
    assert verdict.grounds[0].metrics == ("clarity",)


@given(st.lists(st.floats(0, 6), min_size=1, max_size=12), st.floats(0, 3), st.sampled_from(BEST_FIRST))
def test_no_fault_can_raise_quality(severities, step, decision):
    stronger = [severities[0] + step, *severities[1:]]
    before, after = quality_of(severities, decision), quality_of(stronger, decision)
    assert 0 <= after <= before + 1e-12 <= 4 + 1e-12


def test_what_was_done_to_the_image_changes_neither_verdict_nor_quality():
    assert checked(flags=("skull_stripped", "processed")) == checked()


def test_a_scan_on_which_a_check_could_not_run_is_not_accepted():
    assert checked(missing={"echo": "there is no air"}).decision == "accept"
    record = record_of({"smear": 0.1}, "sub-01_T2w", missing={"clarity": "too little brain"})
    verdict = judge_scans([record], CHECKED)[record.name]
    assert (verdict.decision, verdict.reasons) == (
        "review",
        ("the check for noise could not run (too little brain)",),
    )
    assert verdict.quality <= 2
    unchecked = judge_scans([record_of(GOOD, "sub-01_T2w")], CHECKED)["sub-01_T2w"]
    assert (unchecked.decision, unchecked.quality) == ("review", None)
    assert checked(stale="older").decision == "review"


def test_a_labs_own_limits_move_the_grade_and_the_quality():
    limits = {"smear": [0.1, 0.3, 0.6]}
    found = regraded(graded(SMEAR, 0.5, "it is smeared"), [SMEAR], limits, {})
    assert found.findings["blurred"].grade == "moderate"
    assert not regraded(graded(SMEAR, 3, "it is smeared"), [SMEAR], {"smear": [4, 5, 6]}, {}).findings
    strict = checked(0.05, provenance=Provenance("adult", settings={"limits": limits}))
    assert strict.quality < checked(0.05).quality


def test_the_model_is_a_second_opinion_that_names_its_metrics():
    good, noisy = (checked(name="sub-01_T1w", values=values) for values in (GOOD, NOISY))
    assert (good.decision, noisy.decision, noisy.decided_by) == ("accept", "exclude", "model")
    assert good.p_exclude < 0.1 < 0.5 < noisy.p_exclude
    assert NOISY[noisy.grounds[0].metrics[0]] != GOOD[noisy.grounds[0].metrics[0]]
    assert checked(smear=5, name="sub-01_T1w", values=GOOD).decision == "exclude"


def test_a_second_opinion_moves_quality_only_with_the_verdict_and_into_its_band():
    def judged(share, smear=0.2):
        values = {name: GOOD[name] + share * (NOISY[name] - GOOD[name]) for name in GOOD}
        return checked(smear, name="sub-01_T1w", values=values)

    qualities = {(each.decision, each.quality) for each in map(judged, np.linspace(0, 1, 11))}
    (_, accepted), (_, excluded), (_, reviewed) = sorted(qualities)
    assert 0.9 < excluded <= 1 < 1.9 < reviewed <= 2 < accepted == checked().quality
    stronger = [judged(1, smear).quality for smear in (0.2, 0.5, 0.9)]
    assert stronger == sorted(stronger, reverse=True)


@pytest.mark.parametrize("smoother", [{"snr_wm": 200}, {f"fwhm_{axis}": 7.5 for axis in "xyz"}])
def test_a_checked_scan_that_is_cleaner_than_the_model_knows_is_not_suspect(smoother):
    verdict = checked(name="sub-01_T1w", values=GOOD | smoother)
    assert (verdict.decision, verdict.p_exclude) == ("accept", None)


@pytest.mark.parametrize(
    ("flag", "heard"),
    [("processed", False), ("clipped", False), ("stripes", False), ("skull_stripped", True)],
)
def test_the_model_is_not_heard_where_a_finding_misleads_it(flag, heard):
    assert (checked(name="sub-01_T1w", values=NOISY, flags=(flag,)).p_exclude is not None) == heard


def test_a_tables_row_is_judged_by_the_model_alone():
    good, noisy = verdict_of(GOOD), verdict_of(NOISY)
    assert (good.decision, good.decided_by, noisy.decision) == ("accept", "model", "exclude")
    assert noisy.quality < 1 < 2 < good.quality <= 4


def test_blur_is_not_accepted_but_small_voxels_are_no_blur():
    smooth = GOOD | {f"fwhm_{axis}": 7.5 for axis in ("x", "y", "z", "avg")}
    blurred = verdict_of(smooth)
    assert blurred.decision == "review"
    assert "blurred" in blurred.reasons[0]
    assert verdict_of(smooth | {f"spacing_{axis}": 0.8 for axis in "xyz"}).decision == "accept"


def test_a_scan_without_air_is_judged_on_its_tissues():
    of_air = {metric.name for metric in ADULT.metrics if metric.needs_air}
    for values, decision in ((GOOD, "accept"), (NOISY, "exclude")):
        tissue = {name: value for name, value in values.items() if name not in of_air}
        verdicts = [verdict_of(tissue | {"efc": e}, flags=("zero_filled_background",)) for e in (0.5, 0.95)]
        assert verdicts[0] == verdicts[1]
        assert verdicts[0].decision == decision


def test_a_row_that_lacks_a_needed_metric_is_never_accepted():
    values = {name: value for name, value in GOOD.items() if name != "snr_wm"}
    verdict = verdict_of(values, missing={"snr_wm": "too little white matter"})
    assert (verdict.decision, verdict.p_exclude, verdict.quality) == ("review", None, None)
    assert "snr_wm (too little white matter)" in verdict.reasons[0]


def test_a_row_unlike_all_training_scans_is_not_accepted():
    verdict = verdict_of(GOOD | {"snr_wm": 200})
    assert verdict.decision == "review"
    assert "unlike every scan" in verdict.reasons[0]


def test_an_outlier_counts_only_within_its_own_site_and_protocol_and_leaves_p_exclude():
    odd = record_of(GOOD | {"inu_range": 3 * GOOD["inu_range"]}, "sub-odd_T1w", site="A")
    alone = judge_scans([odd], ADULT)[odd.name]
    among = judge_scans([*peers(20), odd], ADULT)
    assert [name for name, verdict in among.items() if verdict.decision != "accept"] == [odd.name]
    assert "outlier within its site" in among[odd.name].reasons[0]
    assert among[odd.name].p_exclude == alone.p_exclude
    better = replace(odd, values=GOOD | {"inu_range": 0.01})
    newer = replace(odd, provenance=Provenance("adult", metrics_version=99))
    for other in (replace(odd, site="B"), replace(odd, metadata={"EchoTime": 0.004}), better, newer):
        assert judge_scans([*peers(20), other], ADULT)[odd.name].decision == "accept"
    assert judge_scans([*peers(20, None), replace(odd, site=None)], ADULT)[odd.name].decision == "accept"


def test_3_tesla_and_2_89_tesla_are_one_protocol():
    others = [replace(each, metadata={"MagneticFieldStrength": 3}) for each in peers(20)]
    values = GOOD | {"inu_range": 3 * GOOD["inu_range"]}
    odd = record_of(values, "sub-odd_T1w", site="A", metadata={"MagneticFieldStrength": 2.89})
    assert judge_scans([*others, odd], ADULT)[odd.name].decided_by == "outliers"


@pytest.mark.parametrize(
    ("values", "decision", "machine"), [(GOOD, "exclude", "accept"), (NOISY, "accept", "exclude")]
)
def test_people_outrank_the_machine(values, decision, machine):
    verdict = verdict_of(values, Label(decision, 2, {"Ann": 2}, False, "rated by Ann"))
    assert (verdict.decision, verdict.machine_decision, verdict.decided_by) == (
        decision,
        machine,
        "rater Ann",
    )
    assert verdict.p_exclude == verdict_of(values).p_exclude


def test_a_failed_scan_has_no_decision_even_when_rated():
    label = Label("accept", 3, {"Ann": 3}, False, "rated by Ann")
    assert verdict_of({}, label, status="failed", message="Cut short.").decision is None


def test_a_users_model_brings_its_caveat_and_keeps_to_its_profile_and_contrast(tmp_path):
    table = simulated_table()
    save_model(train(study_of(table), plan_of(caveat="trained on simulation")).model, tmp_path)
    values = table.loc[table["rating"].idxmax(), list(FEATURES)].to_dict()
    verdict = verdict_of(values, model=tmp_path)
    assert (verdict.decision, verdict.caveat) == ("accept", "trained on simulation")
    flair = judge_scans([record_of(values, "sub-01_FLAIR")], CHECKED, tmp_path)["sub-01_FLAIR"]
    assert "trained on T1w scans" in flair.reasons[0]
    with pytest.raises(DataError, match=r"trained on adult metrics.*fetal profile"):
        check_model(tmp_path, [load_pipeline("fetal")])
    with pytest.raises(DataError, match="does not measure: cjv"):
        check_model(
            tmp_path, [replace(ADULT, metrics=[each for each in ADULT.metrics if each.name != "cjv"])]
        )


def test_the_shipped_model_is_what_its_script_describes_and_uses_comparable_metrics():
    model = load_model(ADULT.default_model)
    assert (model.about.metrics, model.about.limits) == (
        adult_verdict.PLAN.features,
        adult_verdict.PLAN.limits,
    )
    comparable = {metric.name for metric in ADULT.metrics if metric.comparable}
    quantiles = reference_quantiles(ADULT)
    assert set(model.columns) <= set(quantiles) <= comparable
    accepted = TABLE[TABLE.filter(like="rater_").mean(axis=1) >= 0]
    assert quantiles["cjv"][10] == pytest.approx(accepted["cjv"].median(), rel=1e-5)


def test_rows_that_stay_in_their_table_are_judged_as_records_are():
    table = TABLE.loc[::9, "cjv":].assign(smear=np.linspace(0, 5, 123), clarity=30.0)
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.02)
    as_dicts = [row.dropna().to_dict() for _, row in table.iterrows()]
    assert table_rows(table) == as_dicts
    verdicts = [
        judge_scans([record_of(each, f"sub-{i}_T1w", site="A") for i, each in enumerate(rows)], CHECKED)
        for rows in (table_rows(table), as_dicts)
    ]
    assert verdicts[0] == verdicts[1]
    assert {each.decided_by for each in verdicts[0].values()} == {"findings", "model", "outliers"}


def test_infinitely_severe_faults_give_the_lowest_quality():
    assert quality_of([float("inf"), float("inf"), 0.5], "exclude") == 0
