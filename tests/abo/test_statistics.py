"""The discriminator, the search and the estimate, against a response whose truth is known."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

from bidsqc.abo import discriminator, posterior
from bidsqc.abo.discriminator import Decision, DiscriminatorScore, Pairing, cross_validate
from bidsqc.abo.estimate import estimate_theta
from bidsqc.abo.objective import Trial, compare_estimates
from bidsqc.abo.options import SearchOptions
from bidsqc.abo.phase_encoding import FOUND, OF_STUDY, SIDECAR, UNCERTAIN, AxisClues, find_axes
from bidsqc.abo.scores import two_way_anova
from bidsqc.abo.search import search_theta
from bidsqc.abo.training import paper_loss

VIEWS = 80


def normal(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def judged(real, simulated, people):
    return cross_validate(Decision(torch.ones(real.shape[1])), real, simulated, people)


def test_gradient_descent_reaches_scikit_learns_logistic_regression(monkeypatch):
    monkeypatch.setattr(discriminator, "DOUBT", 0)
    features, is_real, shares = normal(0, 200, 3), torch.arange(200) < 100, torch.full((200,), 1 / 200)
    features[is_real, 0] += 1
    squashed = 2 * ((features - features.mean(dim=0)) / features.std(dim=0, correction=0) / 2).tanh()
    theirs = LogisticRegression(C=1 / (discriminator.WEIGHT_DECAY * 200), fit_intercept=False, tol=1e-8)
    ours, strangers = Decision(torch.ones(3)), Pairing(torch.arange(200), is_real, features.device)
    discriminator.train_discriminator(ours, features, is_real, shares, strangers)
    expected = theirs.fit(squashed, is_real).decision_function(squashed)
    np.testing.assert_allclose(ours(features, shares, strangers).detach(), expected, atol=0.02)


def test_the_discriminator_finds_a_shift_but_gains_nothing_by_recognising_people():
    people = torch.arange(20).repeat_interleave(5)
    features = normal(1, 20, 60)[people] + 0.05 * normal(2, 100, 60)
    assert judged(features[:50], features[50:], people).advantage < 0.05
    shifted = judged(features[:50] + 1, features[50:], people)
    assert shifted.auc > 0.99
    assert 0.3 < shifted.advantage < math.log(2)


def test_a_shift_that_is_lost_among_people_is_found_within_them_and_none_is_made_up():
    people = torch.arange(20).repeat_interleave(3)
    real, simulated = (normal(5, 20, 2)[people] + 0.05 * normal(seed, 60, 2) for seed in (6, 7))
    assert judged(real + 0.2, simulated, torch.cat([people, people])).auc > 0.99
    assert judged(real + 0.2, simulated, torch.cat([people, people + 20])).auc < 0.7
    assert judged(real, simulated, torch.cat([people, people])).advantage < 0.02


def test_one_odd_person_does_not_hide_a_difference_between_the_others(monkeypatch):
    people = torch.arange(18).repeat_interleave(6)
    features = 0.15 * normal(8, 18, 3)[people] + 0.2 * normal(9, 108, 3)
    features[:54, 0] += 0.7
    features[-6:, 0] += 1.5
    doubting = judged(features[:54], features[54:], people).advantage
    monkeypatch.setattr(discriminator, "DOUBT", 0)
    assert doubting > max(0.2, judged(features[:54], features[54:], people).advantage + 0.05)


def test_the_error_of_a_gap_is_welchs_for_other_people_and_the_paired_one_for_the_same():
    first = normal(3, 200, 1).numpy()
    second = first + 0.1 * normal(4, 200, 1).numpy()
    _, error, effective = compare_estimates(first, second, np.arange(400))
    assert error == pytest.approx(np.sqrt((first.var(ddof=1) + second.var(ddof=1)) / 200), rel=0.01)
    assert effective == pytest.approx(400, rel=0.01)
    paired = compare_estimates(first, second, np.tile(np.arange(200), 2))[1]
    assert paired == pytest.approx((first - second).std(ddof=1) / 200**0.5, rel=0.01)
    repeated = compare_estimates(first.repeat(3, 0), second.repeat(3, 0), np.arange(400).repeat(3))
    assert repeated[2] == pytest.approx(400, rel=0.01)


class KnownObjective:
    """Views whose estimates are normal with unit variance, about means that are linear in log theta."""

    def __init__(self, truth, resampled=False, appearance=(0.5, 1)):
        self.truth, self.resampled, self.looks = np.array(truth, float), resampled, appearance

    @staticmethod
    def means(theta, resampled):
        logs = np.log(theta).reshape(2, 3)
        within = (logs - logs.mean(axis=1, keepdims=True)).ravel()
        size = 2 * posterior.log_visible_size(theta)
        return np.array([size, logs[0].mean() - logs[1].mean(), *within, resampled])

    def evaluate(self, theta, simulator):
        gaps = self.means(self.truth, self.resampled) - self.means(theta, simulator == "torchio")
        advantage = math.log(2) * (1 - math.exp(-(gaps[:-1] ** 2).sum() / 8 / math.log(2)))
        score, errors = DiscriminatorScore(math.log(2) - advantage, 0.5), np.full(9, 2 / VIEWS**0.5)
        return Trial(theta, score, gaps, errors, np.full(9, VIEWS), -math.tanh(gaps[0]))

    def appearance(self, *_):
        return self.looks


def infer(truth, steps, **options):
    search = SearchOptions(steps=steps)
    result = search_theta(KnownObjective(truth, **options), search)
    assert len({tuple(each.theta) for each in result.trials}) == 5 + steps
    return estimate_theta(result, search)


def test_the_posterior_is_the_normal_one_that_the_views_imply():
    estimate = infer([0.8] * 6, steps=9)
    assert estimate.theta == pytest.approx([0.8] * 6, rel=0.03)
    # The gap 2 log(size / 0.8) has the standard error 2 / sqrt(VIEWS).
    assert np.log(np.divide(estimate.size_interval, 0.8)) == pytest.approx(
        np.array([-1.96, 1.96]) / VIEWS**0.5, abs=0.03
    )
    assert (estimate.simulator, estimate.on_bound, estimate.determined.any()) == ("scanner", None, False)


def test_equal_values_stay_equal():
    estimate = infer([0.8] * 6, steps=20, resampled=True)
    assert estimate.theta == pytest.approx([0.8] * 6, rel=0.03)
    assert (estimate.simulator, estimate.departs.any(), estimate.warnings) == ("torchio", False, [])


@pytest.mark.parametrize(("truth", "departs"), [([2] * 3 + [0.5] * 3, [1] * 6), ([0.6] * 4 + [2, 0.6], None)])
def test_values_depart_on_clear_evidence(truth, departs):
    estimate = infer(truth, steps=29 if departs else 45)
    np.testing.assert_allclose(estimate.theta, truth, rtol=0.25)
    assert estimate.departs.tolist() == (departs or [0, 0, 0, 0, 1, 0])
    assert (estimate.intervals[:, 0] <= truth).all()
    assert (estimate.intervals[:, 1] >= truth).all()


@pytest.mark.parametrize(("truth", "bound"), [(0.03, "lower"), (8, "upper")])
def test_a_bound_and_a_difference_other_than_motion_are_reported(truth, bound):
    content = infer([truth] * 6, steps=4, appearance=(0.95, 1.5)).as_json()
    assert (content["on_bound"], content["sets_differ"], len(content["warnings"])) == (bound, True, 3)


@pytest.mark.parametrize("appearance", [(0.99, 1.1), (0.7, 1.5)], ids=["another kind of motion", "chance"])
def test_sets_differ_only_if_the_difference_is_both_large_and_steady(appearance):
    assert not infer([1] * 6, steps=0, appearance=appearance).sets_differ


def test_botorch_gets_the_square_of_the_papers_beta(monkeypatch):
    betas, bound = [], posterior.UpperConfidenceBound
    monkeypatch.setattr(
        posterior, "UpperConfidenceBound", lambda gp, beta: betas.append(beta) or bound(gp, beta)
    )
    infer([1] * 6, steps=3)
    assert betas == pytest.approx([2.58**2, (2.58 * 0.95) ** 2, (2.58 * 0.95**2) ** 2])


def clues(protocol, axis=None, count=6, named=None, ras_axes=(0, 1, 2), motion=1.0):
    """Scans of a protocol whose coarse first axis looks like motion even when still."""
    sizes = np.random.default_rng([count, axis or 0, ord(protocol)]).normal([1.5, 0, 0], 0.05, (count, 3))
    sizes += motion * (np.arange(3) == axis)
    return [
        AxisClues(f"{protocol}{axis}{k}", protocol, ras_axes, named, each) for k, each in enumerate(sizes)
    ]


def test_each_protocol_gets_its_own_axis_and_one_without_moving_scans_the_studys():
    still = clues("a") + clues("b") + clues("c") + clues("d", named=0) + clues("e", named=0)
    axes = find_axes(still, clues("a", 1, count=12) + clues("b", 2, count=3) + clues("e", 1, named=0))
    assert axes == {
        "a": (1, OF_STUDY),
        "b": (2, FOUND),
        "c": (1, OF_STUDY),
        "d": (0, SIDECAR),
        "e": (1, FOUND),
    }


def test_an_axis_may_be_the_same_in_the_arrays_and_is_uncertain_without_motion():
    stored = {"a": (0, 1, 2), "b": (0, 2, 1), "c": (1, 2, 0)}
    still = [each for name, axes in stored.items() for each in clues(name, ras_axes=axes)]
    moving = [each for name in "ab" for each in clues(name, stored[name][2], ras_axes=stored[name])]
    assert [axis for axis, _ in find_axes(still, moving).values()] == [2, 1, 0]
    assert find_axes(clues("a"), clues("a", 1, motion=0))["a"][1] == UNCERTAIN


def test_the_loss_is_the_papers_equation_for_a_pair():
    predicted, levels = torch.tensor([0.7, 0.4]), torch.tensor([0.2, 0.6])
    assert float(paper_loss(predicted, levels, rank=False)) == pytest.approx(0.25 + 0.04)
    assert float(paper_loss(predicted, levels, rank=True)) == pytest.approx(0.25 + 0.04 + 0.3)
    assert float(paper_loss(predicted.flip(0), levels, rank=True)) == pytest.approx(0.04 + 0.01)


def test_anova_agrees_with_statsmodels_and_drops_what_cannot_be_tested():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"group": random.choice(["a", "b"], 50), "site": random.choice(["x", "y", "z"], 50)})
    table["value"] = random.normal(size=50) + (table["group"] == "a")
    ours = two_way_anova(table["value"], table["group"], table["site"])
    theirs = anova_lm(ols("value ~ group * site", table).fit(), typ=2)[:3]
    np.testing.assert_allclose(ours[["df", "F", "p"]], theirs[["df", "F", "PR(>F)"]])
    assert two_way_anova(table["value"], table["group"], table["site"].str[:0])["term"].tolist() == ["set"]
    assert two_way_anova(table["value"], table["group"], table["group"]).empty
