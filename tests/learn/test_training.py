from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn import metrics

from bidsqc.core.errors import DataError
from bidsqc.learn import diagnostics, fitting
from bidsqc.learn.evaluation import verdict_counts
from bidsqc.learn.rated_scans import RatedScans
from bidsqc.learn.recipes import Recipe, search_space
from bidsqc.learn.scores import all_scores, auc, intervals
from bidsqc.learn.search import best_recipe
from bidsqc.learn.site_effects import SiteScans, TsneSettings, sections_of
from bidsqc.learn.splits import inner_splits, outer_splits
from bidsqc.learn.training import train
from bidsqc.ratings.agreement import agreement, agreement_sections
from tests.learn.studies import FEATURES, plan_of, rated, simulated_table, study_of

STUDY = study_of(simulated_table(subjects=100))


@given(st.lists(st.tuples(st.integers(0, 25), st.integers(0, 11)), min_size=8, max_size=80), st.booleans())
def test_no_subject_is_on_both_sides_of_any_split(scans, by_site):
    subjects, sites = np.array(scans, dtype=str).T
    rows = np.arange(len(scans))
    study = RatedScans(
        pd.DataFrame(index=rows), names=rows, subjects=subjects, sites=sites, **rated(rows % 5)
    )
    plan = plan_of(cv="site" if by_site else "subject")
    outer = outer_splits(study, plan)
    assert sorted(np.concatenate([test for _, test in outer])) == list(rows)
    for training, test in outer:
        assert not set(subjects[training]) & set(subjects[test])
        assert not (by_site and set(sites[training]) & set(sites[test]))
        part = study.take(training)
        for fit, check in inner_splits(part, plan) if len(part) else ():
            assert not set(part.subjects[fit]) & set(part.subjects[check])


def test_no_step_sees_a_subject_that_it_is_scored_on(monkeypatch):
    fit, score, seen, checked = fitting.RecipeFitter.fit, fitting.FittedRecipe.score, {}, []

    def remember(self, *arguments):
        fitted = fit(self, *arguments)
        seen[id(fitted)] = set(self.study.subjects)
        return fitted

    def compare(self, study):
        checked.append(seen[id(self)] & set(study.subjects))
        return score(self, study)

    monkeypatch.setattr(fitting.RecipeFitter, "fit", remember)
    monkeypatch.setattr(fitting.FittedRecipe, "score", compare)
    train(STUDY, plan_of(Recipe("linear")))
    assert checked == [set()] * 24


def test_the_search_finds_the_best_recipe_without_fitting_hopeless_ones_in_every_fold(monkeypatch):
    recipes = [Recipe("linear", scaling=None, pca=True, winnow=w) for w in (False, True)]
    recipes += [Recipe("linear"), Recipe("extra trees"), Recipe("linear", scaled_by="subject", pca=True)]
    study = replace(STUDY, metrics=STUDY.metrics.assign(efc=1e4 * STUDY.metrics["efc"]))  # PCA keeps only it
    alone = [best_recipe(study, plan_of(), FEATURES, [each])[1] for each in recipes]
    best = np.argmin([np.mean((each.clip(0, 4) - study.rating) ** 2) for each in alone])
    fit, fitted = fitting.RecipeFitter.fit, []
    monkeypatch.setattr(fitting.RecipeFitter, "fit", lambda *given: fitted.append(given[1]) or fit(*given))
    recipe, scores = best_recipe(study, plan_of(), FEATURES, recipes)
    assert (recipe, scores.tolist()) == (recipes[best], alone[best].tolist())
    assert (fitted.count(recipe), fitted.count(recipes[0])) == (4, 1)


def test_a_folds_predictions_do_not_depend_on_its_own_ratings_or_on_each_other():
    plan = plan_of(Recipe("linear", winnow=True, pca=True), Recipe("linear"), cv="site")
    own = STUDY.sites == "S0"
    wild = STUDY.metrics.copy()
    wild.iloc[np.flatnonzero(own)[10:]] *= 3
    changed = replace(STUDY, metrics=wild, **rated(np.where(own, 4 - STUDY.rating, STUDY.rating)))
    before, after = (train(study, plan).held_out.p_exclude[own][:10] for study in (STUDY, changed))
    assert after == pytest.approx(before)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_real_labels_are_learned_and_shuffled_ones_are_not(task):
    plan = plan_of(*search_space("quick", task), task=task)
    trained = train(STUDY, plan)
    assert auc(trained.held_out.p_exclude, STUDY.excluded) > 0.95
    assert np.abs(trained.held_out.rating - STUDY.rating).mean() < 0.75
    counts = verdict_counts(trained.held_out.p_exclude, STUDY.grades, trained.model.about)
    assert counts["rated_exclude"]["accept"] <= 0.1 * STUDY.excluded.sum()
    assert (
        counts["rated_accept"]["exclude"] + counts["rated_doubtful"]["exclude"]
        <= 0.05 * (~STUDY.excluded).sum()
    )

    # Twin scans of a subject share a label, so any leak between folds would show.
    single = simulated_table(subjects=300, runs=1)
    single["rating"] = np.random.default_rng(1).permutation(single["rating"])
    shuffled = study_of(pd.concat([single, single], ignore_index=True))
    assert auc(train(shuffled, plan).held_out.p_exclude, shuffled.excluded) == pytest.approx(0.5, abs=0.1)


def test_a_model_that_scales_by_site_ignores_a_sites_offset_and_says_so():
    model = train(STUDY, plan_of(Recipe("linear", scaled_by="site"))).model
    part = STUDY.take(STUDY.sites == "S0")
    before, after = (
        model.scorer.predict(m, part.sites, part.subjects) for m in (part.metrics, part.metrics * 1.5)
    )
    assert after.p_exclude == pytest.approx(before.p_exclude, abs=1e-6)
    assert "other scans of the same site" in model.about.caveat


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_recipes_from_all_over_the_full_grid_fit_and_score(task):
    study = study_of(simulated_table(subjects=15, runs=4))
    fitter = fitting.RecipeFitter(study, FEATURES, plan_of(task=task))
    for recipe in search_space("full", task)[::37]:
        score = fitter.fit(recipe, trees=5).score(study)
        assert auc(-score if task == "regression" else score, study.excluded) > 0.6, recipe


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_four_scans_are_enough_to_run_and_the_model_admits_it(task):
    table = simulated_table(subjects=4, runs=1).assign(rating=[0.2, 0.4, 3, 3.5])
    trained = train(study_of(table), plan_of(*search_space("default", task), task=task))
    assert trained.model.about.caveat == "trained on only 2 excluded and 2 accepted scans"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (rated(np.full(200, 3.0)), "single class: all 200 rated scans are accepted"),
        (rated(np.r_[0, 0, np.full(198, 3.0)]), "Only one subject has excluded scans .sub-01_run-1"),
        ({"sites": np.full(200, "Oslo")}, "a single site, Oslo"),
        ({"sites": np.full(200, "")}, "no scan has a site"),
        ({"sites": np.r_[[""], STUDY.sites[1:]]}, "These have none: sub-01_run-1_T1w"),
        ({"sites": np.tile(["a", "b"], 100)}, "every subject has a scan at a"),
    ],
)
def test_a_study_that_cannot_be_validated_is_refused_with_the_cause(change, message):
    with pytest.raises(DataError, match=message):
        train(replace(STUDY, **change), plan_of(cv="site"))


def test_importance_groups_correlated_metrics_and_baselines_find_the_best_one():
    trained = train(STUDY, plan_of())
    table = diagnostics.importance(trained, diagnostics.correlations(trained))
    assert table["metrics"].iloc[0] == ["cjv", "snr_wm"]
    assert table["auc_lost"].iloc[0] > 0.3 > 0.02 > table["auc_lost"].iloc[1]
    baselines = diagnostics.baselines(trained, ("efc", "absent"))
    assert [used for _, used in baselines.values()] == [[], ["snr_wm"], ["efc"]]
    curve = diagnostics.learning_curve(trained)
    assert curve["MAE"].iloc[-1] < curve["MAE"].iloc[0]


def test_site_effects_are_measured_on_more_scans_than_are_drawn():
    about = pd.DataFrame({"name": STUDY.names, "subject": STUDY.subjects, "site": STUDY.sites})
    scans = SiteScans(STUDY.metrics, about.assign(grade=STUDY.grades), "rating")
    [section] = sections_of(scans, None, STUDY.scale, TsneSettings(scans=30, iterations=250, angle=0.8))
    table, by_site, _ = section.blocks
    assert [len(trace.x) for trace in by_site.data] == [10] * 12  # of three sites, in four views
    assert "it uses 200, and the charts show 30" in section.text
    as_computed, normalised, *_ = table["site predicted (balanced accuracy)"]
    assert as_computed > 0.8 > 0.5 > normalised


@given(st.integers(0, 1000))
def test_scores_equal_scikit_learns_and_scipys(seed):
    p_exclude, predicted, rating = np.random.default_rng(seed).random((3, 60)).round(1)
    excluded, called = rating < 0.4, p_exclude >= 0.5
    assert all_scores(p_exclude, predicted, excluded, rating) == pytest.approx(
        {
            "auc": metrics.roc_auc_score(excluded, p_exclude),
            "f1": metrics.f1_score(excluded, called),
            "accuracy": metrics.accuracy_score(excluded, called),
            "sensitivity": metrics.recall_score(excluded, called),
            "specificity": metrics.recall_score(~excluded, ~called),
            "mae": metrics.mean_absolute_error(rating, predicted),
            "spearman": spearmanr(predicted, rating).statistic,
        }
    )


def test_intervals_count_subjects_not_scans():
    p_exclude, rating = np.random.default_rng(0).random((2, 100))
    columns = [np.repeat(each, 9) for each in (p_exclude, rating, rating < 0.5, rating)]
    low, high = intervals(np.repeat(np.arange(100), 9), *columns)["accuracy"]
    assert high - low == pytest.approx(2 * 1.96 * 0.05, rel=0.2)


def test_agreement_equals_scikit_learns_kappa_on_the_shared_scans():
    first, noise = np.random.default_rng(0).uniform(0, 4, (2, 50))
    second = (3 * first + noise) / 4
    rows = [
        (f"s{i}", rater, r) for rater, own in (("A", first), ("B", second[:40])) for i, r in enumerate(own)
    ]
    ratings = pd.DataFrame(rows, columns=["bids_name", "rater", "rating"])
    [pair] = agreement(ratings).itertuples()
    a, b = first[:40], second[:40]
    assert pair.scans == 40
    assert pair.kappa == pytest.approx(metrics.cohen_kappa_score(a < 1, b < 1))
    assert pair.kappa_bands == pytest.approx(
        metrics.cohen_kappa_score(*(np.digitize(x, [1, 2]) for x in (a, b)))
    )
    assert pair.correlation == pytest.approx(np.corrcoef(a, b)[0, 1])
    assert agreement_sections(ratings[ratings["rater"] == "A"]) == []
