"""The inner loop: choose a recipe, fit it and calibrate it, from the training scans alone."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression

from bidsqc.learn.fitting import FittedRecipe, RecipeFitter
from bidsqc.learn.rated_scans import RatedScans
from bidsqc.learn.recipes import Plan, Recipe
from bidsqc.learn.splits import inner_splits
from bidsqc.verdicts.model import Line, Scorer, Variant
from bidsqc.verdicts.predictor import sigmoid

MIN_SHARE_FOR_FALLBACK = 0.25  # of the features, that must be left for a fit without those with gaps


@dataclass(frozen=True)
class ChosenRecipe:
    """The recipe that did best in the inner folds, fitted on all the training scans and calibrated."""

    recipe: Recipe
    scorer: Scorer


def choose_and_fit(study: RatedScans, plan: Plan) -> ChosenRecipe:
    """If it uses metrics that scans may lack, the best recipe is fitted once more without them."""
    recipe, score = best_recipe(study, plan, plan.features, plan.recipes)
    fits = [(RecipeFitter(study, plan.features, plan).fit(recipe, plan.trees), score)]
    gaps = {name for name in plan.features if study.metrics[name].isna().any()} | set(plan.optional)
    always_there = [name for name in plan.features if name not in gaps]
    if gaps & set(fits[0][0].metrics) and len(always_there) >= MIN_SHARE_FOR_FALLBACK * len(plan.features):
        _, score = best_recipe(study, plan, always_there, [recipe])
        fits.append((RecipeFitter(study, always_there, plan).fit(recipe, plan.trees), score))
    variants = [_calibrated(fitted, score, study, plan) for fitted, score in fits]
    return ChosenRecipe(recipe, Scorer(variants, [fitted.predictor.arrays for fitted, _ in fits]))


def best_recipe(
    study: RatedScans, plan: Plan, features: Sequence[str], recipes: Sequence[Recipe]
) -> tuple[Recipe, np.ndarray]:
    """The recipe with the least loss over the inner folds, and its held-out score for each scan.

    A loss only grows from fold to fold. So the recipe with the least loss so far gets its next fold, and the
    first to lead with all folds done is the best. The others' remaining fits could not change that.
    """
    folds = [
        (RecipeFitter(study.take(train), features, plan), study.take(test), test)
        for train, test in inner_splits(study, plan)
    ]
    scores = np.zeros((len(recipes), len(study)))
    queue = [(0.0, index, 0) for index in range(len(recipes))]  # loss, recipe, folds done
    while True:
        loss, index, done = heapq.heappop(queue)
        if done == len(folds):
            return recipes[index], scores[index]
        fitter, held_out, rows = folds[done]
        scores[index, rows] = fitter.fit(recipes[index], min(plan.trees, plan.search_trees)).score(held_out)
        # The loss is a squared error, which is steadier than AUC on few bad scans.
        if plan.task == "regression":
            rating = np.clip(scores[index, rows], study.rating.min(), study.rating.max())
            loss += float(np.sum((rating - held_out.rating) ** 2))
        elif done + 1 == len(folds):  # of the probability, whose calibration needs every fold
            p_exclude = sigmoid(np.polyval(platt(scores[index], study.excluded), scores[index]))
            loss = float(np.sum((p_exclude - study.excluded) ** 2))
        heapq.heappush(queue, (loss, index, done + 1))


def _calibrated(fitted: FittedRecipe, held_out: np.ndarray, study: RatedScans, plan: Plan) -> Variant:
    if plan.task == "regression":
        slope, intercept = platt(-held_out, study.excluded)
        log_odds, rating = (-slope, intercept), (1.0, 0.0)
    else:
        log_odds, rating = platt(held_out, study.excluded), _falling_line(held_out, study.rating)
    return Variant(
        metrics=fitted.metrics,
        steps=fitted.recipe.steps(plan.task),
        logistic=fitted.predictor.logistic,
        scaled_by=fitted.recipe.scaled_by,
        group_scaling=fitted.predictor.group_scaling,
        log_odds=log_odds,
        rating=rating,
    )


def platt(badness: np.ndarray, excluded: np.ndarray) -> Line:
    """Platt's calibration. His softened targets keep it finite on few scans; the slope is never negative."""
    bad, good = excluded.sum(), (~excluded).sum()
    soft = np.where(excluded, (bad + 1) / (bad + 2), 1 / (good + 2))
    centre, spread = badness.mean(), max(badness.std(), 1e-9)
    standard = np.tile((badness - centre) / spread, 2)[:, None]
    fit = LogisticRegression(C=100).fit(standard, np.repeat([1, 0], len(soft)), np.r_[soft, 1 - soft])
    slope = max(fit.coef_.item(), 0) / spread
    return float(slope), float(fit.intercept_.item() - slope * centre)


def _falling_line(badness: np.ndarray, rating: np.ndarray) -> Line:
    slope = min(np.mean((badness - badness.mean()) * rating) / max(badness.var(), 1e-12), 0)
    return float(slope), float(rating.mean() - slope * badness.mean())
