"""Bayesian optimisation of theta: first one size, then rotation against translation, then a single value.

The paper's Algorithm 1 fools one fixed discriminator at a time, which drives theta from bound to bound.
Here, as in its authors' code, every candidate meets a new discriminator, and the next one is sought where
the Gaussian process says that its loss may be highest.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import stats

from bidsqc.abo import discriminator
from bidsqc.abo.objective import Appearance, Trial, tied_by_size
from bidsqc.abo.options import SIZE_STEPS, SearchOptions
from bidsqc.abo.posterior import Family, LossModel, ThetaPosterior, log_visible_size
from bidsqc.core.progress import Progress

logger = logging.getLogger(__name__)

KIND_STEPS = 20  # follow those for the size; the rest go to a single value
FEWEST_STEPS = 8  # for a stage that frees values; with fewer left, the earlier stage goes on instead
# The p-values below which rotation leaves translation, and below which the likeliest of six values leaves.
KIND_EVIDENCE, VALUE_EVIDENCE = 0.01, 0.001
RESAMPLED_EVIDENCE = 2.0  # standard errors
REFIT_EVERY = 4  # steps between fits of the Gaussian process's hyperparameters
APPEARANCE_TRIALS = 5  # the best ones, whose spectra are also compared with the real ones
ROTATIONS = np.arange(6) < 3


class Evaluator(Protocol):
    """What the search needs of an `Objective`."""

    def evaluate(self, theta: np.ndarray, simulator: str) -> Trial: ...

    def appearance(self, theta: np.ndarray, simulator: str) -> Appearance: ...


@dataclass(frozen=True)
class SearchStage:
    """What one stage of the search found."""

    posterior: ThetaPosterior
    adopted: bool  # whether the evidence was clear enough to take its theta


@dataclass(frozen=True)
class SearchResult:
    """A finished search."""

    trials: list[Trial]  # in the order of their evaluation
    stages: list[SearchStage]  # the size first
    simulator: str
    appearance: Appearance  # the least of each value over the best thetas
    size_curve: np.ndarray  # (4, sizes): size, then the process's loss and its band, for six equal values


def search_theta(
    objective: Evaluator,
    search: SearchOptions,
    choose: Callable[[LossModel, float], np.ndarray] | None = None,
) -> SearchResult:
    """Evaluate `search.starts + search.steps` thetas. A benchmark may give `choose` for `next_theta`."""
    choose = choose or next_theta
    family = Family((search.lowest, search.highest), np.ones(6), np.zeros(6, dtype=bool))
    size_steps, kind_steps, value_steps = _steps_by_stage(search.steps)
    with Progress(search.starts + search.steps, "Searching theta") as progress:
        trials, simulator = _start(objective, family, search, progress)

        def explore(family: Family, steps: int) -> LossModel:
            model = None
            for step in range(steps):
                model = LossModel(family, trials, like=model if step % REFIT_EVERY else None)
                beta = search.beta * search.decay ** (len(trials) - search.starts)
                trials.append(objective.evaluate(choose(model, beta), simulator))
                progress.advance(_note(trials[-1]))
            return LossModel(family, trials)

        size_model = explore(family, size_steps)
        stages = [SearchStage(size_model.posterior(discriminator.SIZE), adopted=True)]
        if kind_steps:
            model = explore(_freeing(ROTATIONS, stages, trials), kind_steps)
            stages.append(_tested(model.posterior(discriminator.ROTATION_SHARE), KIND_EVIDENCE))
        if value_steps:
            value = _likeliest_to_depart(nearest_trial(stages, trials))
            model = explore(_freeing(np.arange(6) == value, stages, trials), value_steps)
            stages.append(_tested(model.posterior(discriminator.VALUE_SHARES.start + value), VALUE_EVIDENCE))
    best = sorted(trials, key=lambda each: each.score.advantage)[:APPEARANCE_TRIALS]
    least = np.min([objective.appearance(each.theta, simulator) for each in best], axis=0)
    return SearchResult(trials, stages, simulator, Appearance(*least.tolist()), _size_curve(size_model))


def next_theta(model: LossModel, beta: float) -> np.ndarray:
    """The untried theta of the model's family with the highest upper confidence bound."""
    family, tried = model.family, {tuple(each.theta) for each in model.trials}
    for fine in (False, True):
        points = family.grid(fine)
        thetas = rounded_thetas(family.thetas(points))
        if (untried := np.array([tuple(each) not in tried for each in thetas])).any():
            return thetas[untried][model.upper_bounds(points[untried], beta).argmax()]
    return thetas[model.upper_bounds(points, beta).argmax()]


def adopted_posterior(stages: Sequence[SearchStage]) -> ThetaPosterior:
    """The one whose mode is the answer."""
    return [each.posterior for each in stages if each.adopted][-1]


def _steps_by_stage(steps: int) -> tuple[int, int, int]:
    if steps < SIZE_STEPS + FEWEST_STEPS:
        return steps, 0, 0
    left = steps - SIZE_STEPS
    return (
        (SIZE_STEPS, left, 0)
        if left < KIND_STEPS + FEWEST_STEPS
        else (SIZE_STEPS, KIND_STEPS, left - KIND_STEPS)
    )


def _start(
    objective: Evaluator, family: Family, search: SearchOptions, progress: Progress
) -> tuple[list[Trial], str]:
    """The trials at evenly spread sizes, and the simulator that made them."""
    points = family.grid(fine=False)
    if search.starts > len(points):
        points = family.grid(fine=True)
    places = ((np.arange(search.starts) + 0.5) / search.starts * len(points)).astype(int)
    names = ("scanner", "torchio") if search.simulator == "auto" else (search.simulator,)
    trials: dict[str, list[Trial]] = {name: [] for name in names}
    for theta in rounded_thetas(family.thetas(points[places])):
        for name in names:
            trials[name].append(objective.evaluate(theta, name))
        progress.advance(_note(trials[names[0]][-1]))
    if search.simulator == "auto" and _look_resampled(trials["scanner"], trials["torchio"]):
        logger.info("The moving scans look as if software had moved them, so TorchIO's way is simulated.")
        return trials["torchio"], "torchio"
    return trials[names[0]], names[0]


def _look_resampled(by_scanner: Sequence[Trial], by_torchio: Sequence[Trial]) -> bool:
    """Whether the moving scans show the blur of linear interpolation, which the networks take for motion.

    Each simulator is compared with them at the size at which it shows as much motion as they do.
    """

    def at_matching_size(trials: Sequence[Trial]) -> tuple[float, ...]:
        tied = tied_by_size(trials)
        excess = np.maximum.accumulate([-each.gaps[discriminator.SIZE] for each in tied])
        found = [
            (each.gaps[discriminator.RESAMPLED], each.gap_errors[discriminator.RESAMPLED]) for each in tied
        ]
        return tuple(float(np.interp(0, excess, column)) for column in np.transpose(found))

    (scanner_gap, error), (torchio_gap, _) = at_matching_size(by_scanner), at_matching_size(by_torchio)
    return scanner_gap > max(RESAMPLED_EVIDENCE * error, abs(torchio_gap))


def _freeing(values: np.ndarray, stages: Sequence[SearchStage], trials: Sequence[Trial]) -> Family:
    """The family that lets these values depart from the theta found so far."""
    posterior = adopted_posterior(stages)
    # The shape of a trial, so that the new family has trials to start from.
    shape = nearest_trial(stages, trials).theta
    return Family(posterior.family.bounds, shape / shape[0], values, float(log_visible_size(posterior.mode)))


def nearest_trial(stages: Sequence[SearchStage], trials: Sequence[Trial]) -> Trial:
    """The one nearest to the theta found so far, among those of its family."""
    posterior = adopted_posterior(stages)
    members = posterior.family.members(trials)[0]
    return min(members, key=lambda each: np.square(np.log(each.theta / posterior.mode)).sum())


def _likeliest_to_depart(trial: Trial) -> int:
    """The value whose share of a movement differs most between real and simulated views."""
    return int(np.abs(trial.gaps / trial.gap_errors)[discriminator.VALUE_SHARES].argmax())


def _tested(posterior: ThetaPosterior, p_value: float) -> SearchStage:
    return SearchStage(posterior, adopted=bool(posterior.contrast_evidence > stats.chi2.isf(p_value, 1)))


def _size_curve(model: LossModel) -> np.ndarray:
    points = model.family.grid(fine=True)
    means, variances = model.distances(points)
    losses = [model.loss_at(means + sds * np.sqrt(variances)) for sds in (0, 2, -2)]
    return np.array([np.exp(points[:, 0]), *losses])


def rounded_thetas(thetas: np.ndarray) -> np.ndarray:
    """To three digits, so that a resumed run asks for the very thetas that its checkpoints hold."""
    return np.array([[float(f"{value:.3g}") for value in theta] for theta in thetas])


def _note(trial: Trial) -> str:
    return f"size {trial.theta.mean():.2f}, discriminator's loss {trial.score.loss:.3f}"
