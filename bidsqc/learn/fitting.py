"""Fitting recipes to one set of training scans."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.decomposition import PCA
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import ConvergenceWarning

from bidsqc.learn.export import as_additive
from bidsqc.learn.rated_scans import RatedScans
from bidsqc.learn.recipes import Plan, Recipe, make_learner
from bidsqc.learn.transformers import DropRedundant, DropSitePredictive, FillAndClip, GroupScaler, Winnow
from bidsqc.verdicts.predictor import PipelineArrays, Predictor

JITTERED_COPIES = 4
PCA_VARIANCE = 0.95
WIDTH_BEFORE_GROUP_SCALING = 20  # the usual clipping would flatten a whole site that lies far from the rest
WIDTH_UNCLIPPED = 1e9  # the papers clip nothing, but a stored model's bounds must be finite


@dataclass(frozen=True)
class FittedRecipe:
    """A recipe with everything that it learned from one set of scans."""

    recipe: Recipe
    metrics: tuple[str, ...]  # those that survived selection
    predictor: Predictor

    def score(self, study: RatedScans) -> np.ndarray:
        """A rating under regression, a probability of exclusion under classification."""
        values = study.metrics[list(self.metrics)].to_numpy(dtype=float)
        return self.predictor.score(values, _groups(study, self.recipe))


class RecipeFitter:
    """Fits recipes to the same scans, and runs each feature selection that they share only once."""

    def __init__(self, study: RatedScans, features: Sequence[str], plan: Plan) -> None:
        self.study, self.features, self.plan = study, np.array(features), plan
        self.raw = study.metrics[list(features)].to_numpy(dtype=float)
        usual = FillAndClip().fit(self.raw)
        self.values = usual.transform(self.raw)  # what the features are selected on
        self.target = study.rating if plan.task == "regression" else study.excluded.astype(int)
        self._tidiers = {usual.width: usual}
        self._selections: dict[tuple[float | None, bool, bool], np.ndarray] = {}

    def fit(self, recipe: Recipe, trees: int) -> FittedRecipe:
        """Select features, fill gaps, scale, project and learn. `trees` is the size of a forest."""
        kept = self._select(recipe.max_correlation, recipe.drop_site_predictive, recipe.winnow)
        tidy = self._tidier(recipe)
        values, copies = tidy.transform(self.raw)[:, kept], JITTERED_COPIES if recipe.jitter else 1
        centre, spread = np.zeros(len(kept)), np.ones(len(kept))
        scaler = GroupScaler(robust=recipe.scaling == "robust").fit(values)
        if recipe.jitter:
            factors = np.random.default_rng(self.plan.seed).uniform(-1, 1, (copies * len(values), len(kept)))
            values = np.tile(values, (copies, 1)) * (1 + recipe.jitter) ** factors
        if recipe.scaling:
            groups = np.tile(_groups(self.study, recipe), copies) if recipe.scaled_by else None
            values, centre, spread = scaler.transform(values, groups), scaler.centre_, scaler.spread_
        projection, projection_centre = np.zeros((len(kept), 0)), np.zeros(len(kept))
        if recipe.pca and np.ptp(values, axis=0).any():
            pca = PCA(PCA_VARIANCE, svd_solver="full").fit(values)
            projection, projection_centre, values = pca.components_.T, pca.mean_, pca.transform(values)
        model = as_additive(self._learn(recipe, values, trees, copies), values.shape[1])
        tidying = (tidy.fill_[kept], tidy.low_[kept], tidy.high_[kept])
        arrays = PipelineArrays(*tidying, centre, spread, projection, projection_centre, **model.arrays())
        predictor = Predictor(arrays, model.logistic, recipe.scaling if recipe.scaled_by else None)
        return FittedRecipe(recipe, tuple(self.features[kept].tolist()), predictor)

    def _tidier(self, recipe: Recipe) -> FillAndClip:
        ours = WIDTH_BEFORE_GROUP_SCALING if recipe.scaled_by else FillAndClip().width
        width = ours if recipe.settings == "bidsqc" else WIDTH_UNCLIPPED
        if width not in self._tidiers:
            self._tidiers[width] = FillAndClip(width).fit(self.raw)
        return self._tidiers[width]

    def _learn(self, recipe: Recipe, values: np.ndarray, trees: int, copies: int) -> object:
        target = np.tile(self.target, copies)
        if not np.ptp(target) or not np.ptp(values, axis=0).any():  # a small fold may hold one class only
            return DummyRegressor().fit(values, target)
        learner = make_learner(recipe.learner, self.plan.task, trees, copies, self.plan.seed, recipe.settings)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # unscaled recipes: the search judges them
            warnings.filterwarnings("ignore", message=".*ill-conditioned.*")
            return learner.fit(values, target)

    def _select(self, max_correlation: float | None, siteless: bool, winnow: bool) -> np.ndarray:
        key, seed = (max_correlation, siteless, winnow), self.plan.seed
        if key not in self._selections:
            if winnow:
                kept = self._select(max_correlation, siteless, False)
                step = Winnow(random_state=seed).fit(self.values[:, kept], self.target)
            elif siteless:
                kept = self._select(max_correlation, False, False)
                step = DropSitePredictive(random_state=seed).fit(
                    self.values[:, kept], groups=self.study.sites
                )
            else:
                kept = np.arange(len(self.features))
                step = DropRedundant(max_correlation).fit(self.values, self.target)
            self._selections[key] = kept[step.get_support()]
        return self._selections[key]


def _groups(study: RatedScans, recipe: Recipe) -> np.ndarray:
    return study.sites if recipe.scaled_by == "site" else study.subjects
