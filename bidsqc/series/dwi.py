"""The steps that measure a diffusion run."""

import contextlib
import functools
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bidsqc.core import grids
from bidsqc.core.errors import Undefined
from bidsqc.core.metric import Measurement, attempt
from bidsqc.core.pipeline import Loaded, StepResult
from bidsqc.core.resources import one_blas_thread
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings
from bidsqc.series import dwi_realignment, images, measured, realignment, tensors
from bidsqc.series.acquisition import Acquisition
from bidsqc.series.gradients import Gradients, nearest_neighbours
from bidsqc.series.realigned import realign

REFERENCE_CHOICES = 7
LEAST_DROPOUT = (0.2, 0.3)  # the pulse takes up to a fifth of a small slice through the brainstem
CORRELATED_VOXELS = 60_000
PATCHES, PATCH_WIDTH = 150, 5
MIN_NOISE_VOLUMES = 7
MIN_SHARE_DIRECTIONS = 12
BLOCK_MM, MIN_BLOCKS = 6.0, 100
TENSOR_MAX_B = 1600.0  # above it, the signal is far from a tensor's


@dataclass(frozen=True, eq=False)
class Diffusion(measured.MeasuredRun):
    """A realigned diffusion run. What several metrics share is computed once, when first needed."""

    gradients: Gradients
    vectors: np.ndarray  # turned with the head
    eddy_shifts: np.ndarray  # in mm
    sampled: np.ndarray  # volumes by voxels spread over the brain, as acquired
    patches: np.ndarray  # small cubes of the brain, by voxels, by volumes, as acquired

    @functools.cached_property
    def levels(self) -> np.ndarray:
        """Each volume's median in the brain."""
        return np.array([np.median(volume) for volume in self.realigned.signals], float)

    @functools.cached_property
    def intact(self) -> np.ndarray:
        """The volumes that show no damage, or all of them if most do."""
        intact = ~self.realigned.damaged
        return intact if intact.mean() > 0.5 else np.ones_like(intact)

    @functools.cached_property
    def fitted(self) -> tensors.Tensors:
        """The brain's tensors, from the intact low shells if they suffice. May raise Undefined."""
        b_values, signals = self.gradients.b_values, self.realigned.signals
        usable = self.gradients.directed | (self.gradients.shells == 0)
        for chosen in (usable & self.intact & (b_values <= TENSOR_MAX_B), usable & self.intact):
            if b_values[chosen].max(initial=0) >= TENSOR_MAX_B / 3:
                with contextlib.suppress(Undefined):
                    return tensors.fit_tensors(signals, np.flatnonzero(chosen), b_values, self.vectors)
        return tensors.fit_tensors(signals, np.flatnonzero(usable), b_values, self.vectors)

    @functools.cached_property
    def coherence(self) -> tensors.Coherence:
        brain, spacing = self.realigned.brain, self.acquisition.run.spacing
        return tensors.fibre_coherence(self.fitted, brain, spacing, self.gradients.file_axes)

    @functools.cached_property
    def neighbour_correlations(self) -> np.ndarray:
        """For each volume, with its nearest neighbour in q-space. NaN for those without a direction."""
        correlations = np.full(self.count, np.nan)
        for volume, neighbour in nearest_neighbours(self.gradients).items():
            pair = self.sampled[[volume, neighbour]]
            correlations[volume] = np.corrcoef(pair)[0, 1] if np.ptp(pair, axis=1).all() else 0
        return correlations

    @functools.cached_property
    def noise(self) -> float:
        """Its SD, in the scanner's units."""
        if self.intact.sum() < MIN_NOISE_VOLUMES or not len(self.patches):
            raise Undefined("the run has too few volumes or slices to tell noise from signal")
        if (noise := float(np.median(tensors.pca_noise(self.patches[:, :, self.intact].astype(float))))) <= 0:
            raise Undefined("the run holds no noise")
        return noise

    @functools.cached_property
    def tensor_share(self) -> float | None:
        """`tensors.tensor_share` of the fullest shell, if large enough, in blocks that average noise out."""
        usable = self.gradients.directed & self.intact
        shell = np.bincount(self.gradients.shells, usable).argmax()
        volumes = np.flatnonzero(usable & (self.gradients.shells == shell))
        brain, spacing = self.realigned.brain, self.acquisition.run.spacing
        shape, _ = grids.coarse_grid(brain.shape, spacing, BLOCK_MM)
        inner = grids.erode(grids.resize(brain, shape) > 0.99)
        if len(volumes) < MIN_SHARE_DIRECTIONS or inner.sum() < MIN_BLOCKS:
            return None
        blocks = np.array(
            [
                grids.resize(self.realigned.image(self.realigned.signals[each]), shape)[inner]
                for each in volumes
            ]
        )
        logs = np.log(np.maximum(blocks, max(0.01 * blocks.mean(), 1e-30)))
        return tensors.tensor_share(logs, self.vectors[volumes])

    def shell_level(self, shell: int) -> float:
        return float(np.median(self.levels[self.gradients.shells == shell]))


def find_dwi_brain(loaded: Loaded[Acquisition], settings: MeasurementSettings) -> StepResult:
    """The brain, found in the lowest shell that darkens the scalp and the eyes, if there is one."""
    gradients = _gradients(loaded)
    shells = gradients.members()
    dark = [each for each in shells if gradients.b_value(each) >= 500] or [max(shells)]
    chosen = next((each for each in dark if len(shells[each]) >= 3), dark[0])
    return measured.brain_among(loaded, shells[chosen][:REFERENCE_CHOICES])


@one_blas_thread()
def estimate_dwi_motion(
    loaded: Loaded[Acquisition], brain: StepResult, settings: MeasurementSettings
) -> StepResult:
    """Each volume's pose against the reference, with the distortion of its eddy currents."""
    run = loaded.image.run
    poses = dwi_realignment.estimate_poses(
        run.volumes(),
        _gradients(loaded),
        measured.mask_of(brain),
        run.spacing,
        loaded.image.slice_axis,
        _eddy_axis(loaded.image),
        int(brain.arrays["reference"]),
    )
    return StepResult(arrays={"poses": poses})


@one_blas_thread()
def prepare_dwi(
    loaded: Loaded[Acquisition], brain: StepResult, motion: StepResult, settings: MeasurementSettings
) -> Diffusion:
    """Realign the run by those poses, and part the head's motion from eddy currents and contrast."""
    acquisition, gradients, poses = loaded.image, _gradients(loaded), motion.arrays["poses"]
    mask, axis = measured.mask_of(brain), _eddy_axis(loaded.image)
    inside, cubes = np.flatnonzero(mask), _cubes(mask)
    spread = inside[:: 1 + len(inside) // CORRELATED_VOXELS]
    realigned = realign(acquisition, mask, poses, gradients.shells, LEAST_DROPOUT, np.append(spread, cubes))

    undistorted = realigned.trusted(poses) @ np.linalg.inv(poses[gradients.b_values.argmin()])
    parameters = realignment.parameters(realignment.rigid(undistorted, axis), 0)
    parameters -= dwi_realignment.shell_offsets(parameters, gradients.shells)
    shifts = dwi_realignment.eddy_shifts(parameters[:, axis], gradients)
    head_motion = parameters - np.outer(shifts, np.eye(6)[axis])
    turns = realignment.rigid(poses, axis)[:, :3, :3]
    return Diffusion(
        acquisition=acquisition,
        settings=settings,
        realigned=realigned,
        dummies=0,
        motion=parameters,
        displacement=measured.trusted_displacement(head_motion, mask, acquisition.run.spacing),
        gradients=gradients,
        vectors=np.einsum("tij,ti->tj", turns, gradients.vectors),
        eddy_shifts=shifts,
        sampled=realigned.kept[:, : len(spread)],
        patches=realigned.kept[:, len(spread) :].T.reshape(*cubes.shape, len(poses)),
    )


@one_blas_thread()
def measure_dwi(scan: Scan, dwi: Diffusion) -> Measurement:
    gradients = dwi.gradients
    shells = gradients.members()
    weighted = [each for each in shells if each]

    def snr(place: int | None) -> list[float]:
        """The SNR of b=0, or of the weighted shell at this place."""
        if not (0 in shells if place is None else weighted):
            raise Undefined(f"the run has no {'b=0' if place is None else 'diffusion-weighted'} volume")
        return [dwi.shell_level(0 if place is None else weighted[place]) / dwi.noise]

    def ndc() -> list[float]:
        if gradients.directed.sum() < 2:
            raise Undefined("the run has fewer than two diffusion-weighted volumes")
        return [np.nanmean(dwi.neighbour_correlations)]

    counts = {
        "shells_num": len(weighted),
        "b0_num": (gradients.shells == 0).sum(),
        "b_max": gradients.b_value(max(shells)),
    }
    noise = attempt(["sigma_pca"], lambda: [dwi.noise])
    sigma = noise.values.get("sigma_pca")
    by_shell = [
        {
            "b_value": gradients.b_value(shell),
            "volumes": len(volumes),
            "snr": sigma and dwi.shell_level(shell) / sigma,
        }
        for shell, volumes in shells.items()
    ]
    return (
        measured.common_metrics(dwi)
        | images.summaries(dwi.realigned.means[min(shells)], dwi.realigned.brain)
        | attempt(counts, counts.values)
        | noise
        | attempt(["snr_b0"], lambda: snr(None))
        | attempt(["snr_lowest_shell"], lambda: snr(0))
        | attempt(["snr_highest_shell"], lambda: snr(-1))
        | attempt(["ndc"], ndc)
        | attempt(["drift_perc"], lambda: [signal_drift(dwi.levels, gradients, dwi.intact)])
        | attempt(
            ["fibre_coherence", "fibre_coherence_gain"], lambda: [dwi.coherence.stored, dwi.coherence.gain]
        )
        | Measurement(details={"shells": by_shell})
    )


def signal_drift(levels: np.ndarray, gradients: Gradients, intact: np.ndarray) -> float:
    """The signal's change from the first volume to the last, in percent, by an exponential fit.

    The b=0 volumes tell it best. Where they do not span the run, all volumes do, each against its shell.
    """
    times = np.linspace(0, 1, len(levels))
    used = intact & (levels > 0)
    unweighted = used & (gradients.shells == 0)
    if unweighted.sum() >= 3 and np.ptp(times[unweighted]) >= 0.5:
        used = unweighted
    others = (gradients.shells[used, None] == np.unique(gradients.shells[used])).astype(float)
    if (used & gradients.directed).sum() >= MIN_SHARE_DIRECTIONS:
        others = np.hstack([others, tensors.quadratic_terms(gradients.vectors[used])])
    design = np.column_stack([times[used], others])
    if len(design) <= design.shape[1] or np.linalg.matrix_rank(design) == np.linalg.matrix_rank(others):
        raise Undefined("too few volumes share a b-value to show a drift")
    return 100 * float(np.expm1(np.linalg.lstsq(design, np.log(levels[used]))[0][0]))


def dwi_timeseries(dwi: Diffusion) -> str:
    """One row for each volume."""
    columns = {
        "eddy_shift": dwi.eddy_shifts,
        "b_value": dwi.gradients.b_values,
        "shell": dwi.gradients.shells,
        "median_signal": dwi.levels,
        "neighbour_correlation": dwi.neighbour_correlations,
    }
    return measured.volume_table(dwi, columns)


def _gradients(loaded: Loaded[Acquisition]) -> Gradients:
    assert loaded.image.gradients is not None
    return loaded.image.gradients


def _eddy_axis(acquisition: Acquisition) -> int:
    """The phase-encoding axis. Where the sidecar has none, the usual one: back to front, if in the slice."""
    if acquisition.phase_axis is not None:
        return acquisition.phase_axis
    return 1 if acquisition.slice_axis != 1 else 0


def _cubes(brain: np.ndarray) -> np.ndarray:
    """Flat indices of small cubes that lie wholly in the brain: cubes by voxels."""
    centres = np.flatnonzero(ndimage.minimum_filter(brain, PATCH_WIDTH, mode="constant"))
    offsets = np.indices((PATCH_WIDTH,) * 3).reshape(3, -1).T - PATCH_WIDTH // 2
    strides = [brain.shape[1] * brain.shape[2], brain.shape[2], 1]
    return centres[:: 1 + len(centres) // PATCHES, None] + offsets @ strides
