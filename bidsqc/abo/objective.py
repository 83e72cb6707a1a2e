"""What the search evaluates: how well the moving set is told from still scans with motion of range theta."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bidsqc.abo.checkpoints import Checkpoint, NamedArrays
from bidsqc.abo.courses import unit_courses
from bidsqc.abo.discriminator import (
    SIZE,
    Decision,
    Discriminator,
    DiscriminatorScore,
    Pairing,
    cliffs_delta,
    cross_validate,
)
from bidsqc.abo.options import AboOptions
from bidsqc.abo.preparation import PreparedScan, PreparedSets
from bidsqc.abo.shares import SHARES_FILE
from bidsqc.core.device import torch_device
from bidsqc.io.files import sha256_of
from bidsqc.motion.networks import LINE_WEIGHTS
from bidsqc.motion.simulator import SIMULATORS
from bidsqc.motion.spectra import BANDS, UNSIGNED, line_profiles
from bidsqc.motion.views import OFFSETS

LEAST_VIEWS = 48  # simulated for each theta
SPECTRUM_PARTS = 4  # along the phase-encoding axis, for `Views.appearance`


class Views(NamedTuple):
    """Views of scans (`motion/views.py`), one to a row."""

    encoded: Tensor  # by `Discriminator.encode`
    appearance: Tensor  # the coarse shape of the spectra: noise, contrast and sharpness
    people: Tensor  # the number of each one's person, on the CPU


class Appearance(NamedTuple):
    """How the spectra of real and simulated views differ, in what the discriminator overlooks."""

    auc: float  # of a second discriminator. Real motion is never just like simulated, so it often wins.
    # The most that a band's power differs in the lines about the centre of k-space. Motion hardly changes
    # that power, while noise, smoothing and contrast do.
    power_ratio: float


@dataclass(frozen=True)
class Trial:
    """One theta, and how a newly trained discriminator fared against it.

    The arrays have a value for each of `Discriminator.estimates`, as they are before that training.
    """

    theta: np.ndarray  # degrees about x, y and z, then mm along them
    score: DiscriminatorScore
    gaps: np.ndarray  # the real views' mean less the simulated views'
    gap_errors: np.ndarray  # standard errors over people
    effective_views: np.ndarray  # how many independent views would give errors like those
    size_delta: float  # Cliff's delta of the size: above 0, the simulated scans moved more

    @property
    def tied(self) -> bool:
        """Whether all six values of theta are equal."""
        return bool(np.ptp(self.theta) == 0)


class Objective:
    """Evaluates thetas. Each scales the same random courses, so that the result is smooth in theta."""

    def __init__(self, sets: PreparedSets, options: AboOptions, checkpoints: Checkpoint) -> None:
        self._device, search = torch_device(options.device), options.search
        self.all_layers = search.layers == "all" or (search.layers == "auto" and self._device.type != "cpu")
        self._discriminator = Discriminator(self.all_layers).to(self._device)
        self._sources = [(each, each.load(self._device)) for each in sets.sources]
        self._people = sorted({each.person for each in (*sets.sources, *sets.moving)})
        self._offsets = OFFSETS.repeat(math.ceil(LEAST_VIEWS / len(OFFSETS) / len(sets.sources)))
        self._courses = unit_courses(search.course, len(sets.sources) * len(self._offsets), options.seed)
        self._checkpoints = checkpoints.depending_on(
            *map(sha256_of, (LINE_WEIGHTS, SHARES_FILE)),
            *(self.all_layers, search.course, options.seed),
            [each.identity for each in sets.sources],
        )
        self._real = self._views(self._encode((each, each.profiles()[each.axis]) for each in sets.moving))

    def evaluate(self, theta: np.ndarray, simulator: str) -> Trial:
        """Simulate motion of range `theta` (three degrees, three mm), and train a discriminator on it."""
        real, simulated = self._real, self._simulated(theta, simulator)
        people = torch.cat([real.people, simulated.people])
        with torch.no_grad():
            estimates = self._discriminator.estimates(torch.cat([real.encoded, simulated.encoded])).cpu()
        is_real = torch.arange(len(people)) < len(real.people)
        paired = Pairing(people, is_real, estimates.device)(estimates)
        return Trial(
            theta,
            cross_validate(self._discriminator, real.encoded, simulated.encoded, people),
            *compare_estimates(paired[is_real].numpy(), paired[~is_real].numpy(), people.numpy()),
            size_delta=cliffs_delta(estimates[is_real, SIZE], estimates[~is_real, SIZE]),
        )

    def appearance(self, theta: np.ndarray, simulator: str) -> Appearance:
        real, simulated = self._real, self._simulated(theta, simulator)
        network = Decision(torch.ones_like(real.appearance[0]))
        people = torch.cat([real.people, simulated.people])
        gaps = (real.appearance.mean(dim=0) - simulated.appearance.mean(dim=0)).view(-1, SPECTRUM_PARTS)
        return Appearance(
            cross_validate(network, real.appearance, simulated.appearance, people).auc,
            float(gaps[:BANDS, 0].abs().max().exp()),
        )

    def _simulated(self, theta: np.ndarray, simulator: str) -> Views:
        saved = self._checkpoints.depending_on(theta.tolist(), simulator)
        return self._views(saved.read_or_compute(lambda: self._encode(self._simulate(theta, simulator))))

    def _simulate(self, theta: np.ndarray, simulator: str) -> Iterator[tuple[PreparedScan, Tensor]]:
        """Each still scan with the profiles of its views, each view under a course of its own."""
        courses, count = self._courses.scaled(torch.from_numpy(theta).float()[None]), len(self._offsets)
        # One view fits a CPU's cache, and a GPU wants many.
        batch = 1 if self._device.type == "cpu" else count
        for index, (scan, head) in enumerate(self._sources):
            own = courses[index * count : (index + 1) * count]
            rows = [slice(start, start + batch) for start in range(0, count, batch)]
            views = (scan.cut(head, own[each], self._offsets[each], SIMULATORS[simulator]) for each in rows)
            yield scan, torch.cat([line_profiles(*view) for view in views])

    def _encode(self, scans: Iterable[tuple[PreparedScan, Tensor]]) -> NamedArrays:
        encoded, appearance, people = [], [], []
        for scan, profiles in scans:
            encoded.append(self._discriminator.encode(profiles.to(self._device), scan.axis).cpu())
            spectra = profiles[:, :, : UNSIGNED * BANDS].unflatten(3, (SPECTRUM_PARTS, -1))
            appearance.append(spectra.mean(dim=(1, 4)).flatten(1).cpu())
            people += [scan.person] * len(profiles)
        return {
            "encoded": torch.cat(encoded).numpy(),
            "appearance": torch.cat(appearance).numpy(),
            "people": np.array(people),
        }

    def _views(self, arrays: NamedArrays) -> Views:
        return Views(
            torch.from_numpy(arrays["encoded"]).to(self._device),
            torch.from_numpy(arrays["appearance"]).to(self._device),
            torch.from_numpy(np.searchsorted(self._people, arrays["people"])),
        )


def compare_estimates(
    real: np.ndarray, simulated: np.ndarray, people: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`Trial.gaps`, `gap_errors` and `effective_views` of two sets (views, estimates) of these people.

    The variance of a gap is the cluster-robust one, G / (G - 2) times the sum of u² over G people, where u
    is a person's part in the gap's residual. So it holds whether or not people are in both sets. Two sets of
    n / 2 independent views of variance v would give it the variance 4 v / n, which defines the effective n.
    """
    residuals = [(each - each.mean(axis=0)) / len(each) for each in (real, -simulated)]
    parts = (np.unique(people)[:, None] == people) @ np.concatenate(residuals)
    variances = (parts**2).sum(axis=0) * len(parts) / (len(parts) - 2) + np.finfo(np.float32).tiny
    effective = 2 * (real.var(axis=0) + simulated.var(axis=0)) / variances
    independent = 4 / (1 / len(real) + 1 / len(simulated))
    return real.mean(axis=0) - simulated.mean(axis=0), np.sqrt(variances), effective.clip(1, independent)


def tied_by_size(trials: Sequence[Trial]) -> list[Trial]:
    """The trials whose six values are equal, from the smallest to the largest."""
    return sorted((each for each in trials if each.tied), key=lambda each: each.theta[0])
