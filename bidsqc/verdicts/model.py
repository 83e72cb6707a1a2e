"""A trained model: what it needs, what it predicts, and where its verdicts change."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, model_validator

from bidsqc.core.pipeline import Limit
from bidsqc.core.record import Decision
from bidsqc.verdicts.predictor import PipelineArrays, Predictor, sigmoid

BEST_FIRST: tuple[Decision, ...] = ("accept", "review", "exclude")
PERCENTILES = np.arange(0, 101, 5)
# Smoothness is published in voxels, which says little until it is multiplied by their size.
FWHM_MM = "fwhm_mm"
FWHM_PARTS = ("fwhm_x", "fwhm_y", "fwhm_z", "spacing_x", "spacing_y", "spacing_z")

Probability = Annotated[float, Field(ge=0, le=1)]
Quantiles = Annotated[list[float], Field(min_length=len(PERCENTILES), max_length=len(PERCENTILES))]
Line = tuple[float, float]  # slope and intercept


class Stored(BaseModel):
    """A part of model.json. Keys that it does not know are passed over."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Variant(Stored):
    """One pipeline. A model has a second one for scans that lack some of the first one's metrics."""

    metrics: tuple[str, ...] = Field(min_length=1)
    steps: dict[str, str]
    logistic: bool
    scaled_by: Literal["site", "subject"] | None
    group_scaling: Literal["standard", "robust"] | None
    log_odds: Line  # from the pipeline's score to that of exclusion
    rating: Line  # and to a rating on the scale that it was trained on


class Description(Stored):
    """The content of model.json."""

    profile: str
    suffixes: tuple[str, ...]  # the contrasts that it was trained on; empty where the table did not say
    metrics: tuple[str, ...]  # what a table must have
    caveat: str | None
    variants: tuple[Variant, ...] = Field(min_length=1, max_length=8)
    rating_knots: tuple[float, ...] = Field(min_length=2)
    quality_knots: tuple[Annotated[float, Field(ge=0, le=4)], ...]
    review_from: Probability
    exclude_from: Probability
    limits: tuple[Limit, ...]
    familiar: dict[str, tuple[float, float]]  # beyond these values, nothing like the scan was trained on
    accepted_quantiles: dict[str, Quantiles]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.rating_knots) != len(self.quality_knots) or self.review_from > self.exclude_from:
            raise ValueError("its scale or its thresholds contradict themselves")
        known = set(self.metrics) & set(self.familiar)
        if any(not known.issuperset(variant.metrics) for variant in self.variants):
            raise ValueError("it uses metrics that it does not describe")
        return self

    def decisions(self, p_exclude: np.ndarray) -> np.ndarray:
        """The verdicts that the two thresholds give."""
        return np.array(BEST_FIRST)[np.digitize(p_exclude, [self.review_from, self.exclude_from])]


@dataclass(frozen=True)
class Predictions:
    """One entry for each scan. `rating` is on the scale that the model was trained on."""

    p_exclude: np.ndarray
    rating: np.ndarray
    variant: np.ndarray  # the one that each scan has all metrics for; -1 where none, and gaps were filled


@dataclass(frozen=True)
class Scorer:
    """The fitted part of a model, which is all that cross-validation needs."""

    variants: Sequence[Variant]
    arrays: Sequence[PipelineArrays]

    def predict(self, metrics: pd.DataFrame, sites: np.ndarray, subjects: np.ndarray) -> Predictions:
        """Each row by the first variant whose metrics it has. Only scaling by group uses the two arrays."""
        p_exclude, rating, used = np.zeros(len(metrics)), np.zeros(len(metrics)), np.full(len(metrics), -1)
        for index, (variant, arrays) in enumerate(zip(self.variants, self.arrays, strict=True)):
            values = metrics.reindex(columns=variant.metrics).to_numpy(dtype=float)
            complete = ~np.isnan(values).any(axis=1) & (used < 0)
            rows = complete | (index == 0)
            if rows.any():
                groups = sites if variant.scaled_by == "site" else subjects
                needed = rows | bool(variant.group_scaling)  # a group's other rows give its scale
                predictor = Predictor(arrays, variant.logistic, variant.group_scaling)
                score = predictor.score(values[needed], groups[needed])[rows[needed]]
                p_exclude[rows] = sigmoid(np.polyval(variant.log_odds, score))
                rating[rows] = np.polyval(variant.rating, score)
                used[complete] = index
        return Predictions(p_exclude, rating, used)


@dataclass(frozen=True)
class Model:
    """A whole model: its description, and the arrays of each of its variants."""

    about: Description
    arrays: Sequence[PipelineArrays]

    @property
    def scorer(self) -> Scorer:
        return Scorer(self.about.variants, self.arrays)

    @property
    def columns(self) -> list[str]:
        """The columns that a table needs."""
        return list(dict.fromkeys(part for name in self.about.metrics for part in columns_behind(name)))

    def quality(self, rating: np.ndarray) -> np.ndarray:
        """Predicted ratings, out of 4."""
        return np.interp(rating, self.about.rating_knots, self.about.quality_knots)


def columns_behind(metric: str) -> tuple[str, ...]:
    """The columns of a table that give a model's metric."""
    return FWHM_PARTS if metric == FWHM_MM else (metric,)


def fwhm_in_mm(parts: np.ndarray) -> Any:
    """The mean smoothness in mm, from the values of FWHM_PARTS along the last axis."""
    return (parts[..., :3] * parts[..., 3:]).mean(axis=-1)


def with_derived(metrics: pd.DataFrame) -> pd.DataFrame:
    """With `fwhm_mm`, which the published tables lack."""
    if not set(FWHM_PARTS) <= set(metrics.columns):
        return metrics
    return metrics.assign(**{FWHM_MM: fwhm_in_mm(metrics[list(FWHM_PARTS)].to_numpy(dtype=float))})
