"""Training a study's regressor to predict a scan's level of motion, and validating it on other people."""

import copy
import io
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torchio as tio
from sklearn.metrics import r2_score
from torch import Tensor

from bidsqc.abo.checkpoints import Checkpoint, checkpoints_in
from bidsqc.abo.courses import courses_at_theta
from bidsqc.abo.options import AboOptions
from bidsqc.abo.preparation import PreparedScan
from bidsqc.core.device import torch_device
from bidsqc.core.progress import Progress
from bidsqc.io.files import sha256_of
from bidsqc.motion.course import Course, severity
from bidsqc.motion.head import Head
from bidsqc.motion.model import StudyModel
from bidsqc.motion.networks import LINE_WEIGHTS
from bidsqc.motion.regressors import CubeRegressor, PlaneRegressor, Regressor
from bidsqc.motion.simulator import SIMULATORS, PlaneSource

FORMAT_VERSION = 1
VALIDATION_EVERY = 4  # people
LEAST_R2 = 0.25  # on other people, for a regressor to be offered; the paper's reach 0.43 and 0.52
COURSES_FOR_SCALE = 256  # whose mean severity gives the millimetres of level 1
SECONDS_BETWEEN_CHECKPOINTS = 30

Source = tuple[PreparedScan, Head]


@dataclass(frozen=True)
class Examples:
    """Simulated scans as the regressor encodes them, and their levels from 0 (still) to 1 (theta)."""

    encoded: Tensor  # on the CPU: the cubes of a whole set may not fit a GPU
    levels: Tensor


@dataclass(frozen=True)
class Validation:
    """How a regressor did on simulated scans of people that it was not trained on."""

    levels: np.ndarray
    predicted: np.ndarray
    r2: float
    r2_without_rank_loss: float
    r2_untrained: float  # of the network that the training started from
    training_people: int
    validation_people: int
    mm_per_level: float

    @property
    def passed(self) -> bool:
        return self.r2 >= LEAST_R2

    @property
    def failure(self) -> str:
        """What to tell the user if it did not pass."""
        return (
            f"The regressor failed its validation, so no model was written: on other people R² is "
            f"{self.r2:.2f}, and a model needs {LEAST_R2}. Use the shipped model, or try more still scans "
            "or more --samples."
        )

    def as_json(self) -> dict[str, float]:
        """The content of evaluation.json."""
        names = (
            "passed",
            "r2",
            "r2_without_rank_loss",
            "r2_untrained",
            "training_people",
            "validation_people",
            "mm_per_level",
        )
        return {"format_version": FORMAT_VERSION, **{name: getattr(self, name) for name in names}}


def train_regressor(
    scans: Sequence[PreparedScan],
    theta: np.ndarray,
    simulator: str,
    options: AboOptions,
    held_out: Sequence[str] | None = None,
) -> tuple[StudyModel, Validation]:
    """Train on motion from none up to `theta` (three degrees, three mm), simulated in still scans.

    `held_out` names the people to validate on; by default it is every fourth.
    """
    assert options.training is not None
    training, kind, seed = options.training, options.search.course, options.seed
    device, limits = torch_device(options.device), torch.from_numpy(theta).float()
    people = sorted({scan.person for scan in scans})
    held_out = people[1::VALIDATION_EVERY] if held_out is None else held_out
    fitting = [(scan, scan.load(device)) for scan in scans if scan.person not in held_out]
    validating = [(scan, scan.load(device)) for scan in scans if scan.person in held_out]

    def draw() -> tuple[Course, Tensor]:
        """Courses, and their levels, which are spread evenly from 0 to 1."""
        count = training.samples
        levels = (torch.randperm(count) + torch.rand(count)) / count
        full = courses_at_theta(kind, limits, count, int(torch.randint(2**31, ())))
        return full.scaled(levels[:, None]), levels

    size = float(limits.square().mean().sqrt())
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        start = (
            CubeRegressor(training.cube_side) if training.network == "3d" else PlaneRegressor.pretrained(size)
        )
        start = start.to(device).eval()
        torch.manual_seed(seed)  # again: the line network draws numbers only the first time that it is built
        with Progress(2 * training.samples, "Simulating examples") as progress:
            taught, unseen = (
                _examples(start, sources, draw(), SIMULATORS[simulator], augment, progress)
                for sources, augment in ((fitting, _augmentation()), (validating, None))
            )
    if isinstance(start, PlaneRegressor):
        start.standardise(taught.encoded.to(device))

    saved = checkpoints_in(options.out_dir).depending_on(
        sha256_of(LINE_WEIGHTS),
        [scan.identity for scan, _ in fitting],
        theta.tolist(),
        simulator,
        kind,
        training,
        seed,
    )
    ranked, plain = (
        _fit(copy.deepcopy(start), taught, rank, training.epochs, seed, saved.depending_on(rank))
        for rank in (True, False)
    )
    predicted, full = _predict(ranked, unseen), courses_at_theta(kind, limits, COURSES_FOR_SCALE, seed)
    mm_per_level = float(
        np.mean([float(severity(full, head.spacing[scan.axis]).mean()) for scan, head in fitting])
    )
    validation = Validation(
        unseen.levels.numpy(),
        predicted,
        float(r2_score(unseen.levels, predicted)),
        float(r2_score(unseen.levels, _predict(plain, unseen))),
        float(r2_score(unseen.levels, _predict(start, unseen))),
        len(people) - len(held_out),
        len(held_out),
        mm_per_level,
    )
    return StudyModel(ranked, tuple(sorted({scan.axis for scan, _ in fitting})), mm_per_level), validation


def paper_loss(predicted: Tensor, levels: Tensor, rank: bool) -> Tensor:
    """The paper's equation 6, averaged over all pairs of a batch.

    For a pair with levels y1 < y2 it is (p1 - y1)² + (p2 - y2)² + max(0, p1 - p2), the last with `rank` only.
    """
    loss = 2 * (predicted - levels).square().mean()
    ordered = levels[:, None] < levels
    if rank and ordered.any():
        loss = loss + ((predicted[:, None] - predicted).relu() * ordered).sum() / ordered.sum()
    return loss


def _augmentation() -> tio.Transform:
    """So that the smoothness or noise of a scan is not taken for its motion. Planes are stacked first."""
    return tio.Compose(
        [
            tio.RandomBlur(std=(0, 0, 0, 0.7, 0, 0.7), p=0.25),  # type: ignore[arg-type]
            tio.RandomNoise(std=(0, 0.04), p=0.25),
            tio.RandomBiasField(coefficients=0.3, order=2, p=0.25),
            tio.Lambda(torch.abs),
            tio.RandomGamma(log_gamma=0.3, p=0.5),
        ]
    )


@torch.no_grad()
def _examples(
    regressor: Regressor,
    sources: Sequence[Source],
    drawn: tuple[Course, Tensor],
    simulator: PlaneSource,
    augment: tio.Transform | None,
    progress: Progress,
) -> Examples:
    """One simulated scan for each course and level that was drawn, from the sources in turn."""
    (courses, levels), encoded = drawn, []
    for index in range(len(levels)):
        scan, head = sources[index % len(sources)]
        images, masks = regressor.cut(head, courses[index : index + 1], scan.axis, simulator)
        if augment is not None:
            images = augment(images.flatten(0, -3)[None].cpu()).reshape(images.shape).to(images)
        encoded.append(regressor.encode(images, masks).cpu())
        progress.advance()
    return Examples(torch.stack(encoded), levels)


def _fit(
    regressor: Regressor, examples: Examples, rank: bool, epochs: int, seed: int, saved: Checkpoint
) -> Regressor:
    """Train with Adam, from the checkpoint if there is one.

    The regressor stays in evaluation mode, which keeps the shipped network's normalisation.
    """
    learning = [each for each in regressor.parameters() if each.requires_grad]
    optimiser = torch.optim.Adam(learning, regressor.learning_rate)
    done, last_saved = _restore(regressor, optimiser, saved), time.monotonic()
    label = "Training" if rank else "Training without the rank loss"
    steady_gpu = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=True)
    with Progress(epochs - done, label) as progress, steady_gpu:
        for epoch in range(done, epochs):
            # The rate is level for the first half, and then falls evenly towards 0.
            optimiser.param_groups[0]["lr"] = regressor.learning_rate * min(1, 2 - 2 * epoch / epochs)
            order = torch.randperm(
                len(examples.levels), generator=torch.Generator().manual_seed(seed + epoch)
            )
            for rows in order.split(regressor.batch_size):
                predicted = regressor(examples.encoded[rows].to(learning[0].device))
                optimiser.zero_grad()
                paper_loss(predicted, examples.levels[rows].to(predicted), rank).backward()
                optimiser.step()
            if time.monotonic() - last_saved > SECONDS_BETWEEN_CHECKPOINTS or epoch + 1 == epochs:
                _save(regressor, optimiser, epoch + 1, saved)
                last_saved = time.monotonic()
            progress.advance()
    return regressor


def _save(regressor: Regressor, optimiser: torch.optim.Optimizer, epochs: int, saved: Checkpoint) -> None:
    state = io.BytesIO()
    torch.save({"regressor": regressor.state_dict(), "optimiser": optimiser.state_dict()}, state)
    saved.write({"epochs": np.array(epochs), "torch_state": np.frombuffer(state.getvalue(), np.uint8)})


def _restore(regressor: Regressor, optimiser: torch.optim.Optimizer, saved: Checkpoint) -> int:
    """Load what `_save` wrote, if anything, and return how many epochs are done."""
    if (arrays := saved.read()) is None:
        return 0
    state = torch.load(io.BytesIO(arrays["torch_state"].tobytes()), map_location="cpu", weights_only=True)
    regressor.load_state_dict(state["regressor"])
    optimiser.load_state_dict(state["optimiser"])
    return int(arrays["epochs"])


@torch.no_grad()
def _predict(regressor: Regressor, examples: Examples) -> np.ndarray:
    """The examples' levels. A network that has diverged predicts 0, and so fails its validation."""
    device = next(regressor.parameters()).device
    batches = examples.encoded.split(regressor.batch_size)
    levels = torch.cat([regressor(batch.to(device)) for batch in batches])
    return levels.nan_to_num(0, posinf=0).clamp(min=0).cpu().numpy()
