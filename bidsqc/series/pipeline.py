"""The pipelines of BOLD and diffusion runs."""

import math
from collections.abc import Sequence

from bidsqc.core.pipeline import Pipeline, Step
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings
from bidsqc.series import bold, dwi, findings, panels, peers
from bidsqc.series.acquisition import load_bold, load_dwi
from bidsqc.series.metrics import BOLD_METRICS, DWI_METRICS

LIBRARIES_GB = 0.4
BRAIN_SHARE = 0.35  # of the field of view
WORKING_VOLUMES = 60


def _mask_methods(scan: Scan, settings: MeasurementSettings) -> str:
    if scan.mask_path:
        return "The brain was taken from a given mask."
    return "The brain was found by thresholding and morphology, in the median of a few volumes."


def _bold_methods(scan: Scan, settings: MeasurementSettings) -> str:
    return (
        "Image quality metrics followed their definitions in MRIQC (Esteban et al. 2017), with standardised "
        "DVARS (Nichols 2013). Volumes were counted as censored when their framewise displacement "
        f"(Power et al. 2012) exceeded {settings.fd_threshold_mm:g} mm, or when a slice was damaged."
    )


def _memory_gb(shape: Sequence[int], copies: float) -> float:
    """`copies` is how much of the run is held, as float32."""
    return LIBRARIES_GB + 4 * math.prod(shape[:3]) * (WORKING_VOLUMES + copies * math.prod(shape[3:])) / 2**30


BOLD = Pipeline(
    metrics=BOLD_METRICS,
    metrics_version=1,
    load=load_bold,
    find_brain=Step("brain_mask", bold.find_bold_brain, _mask_methods),
    segment=Step(
        "realignment",
        bold.estimate_bold_motion,
        "Volumes before the steady state were set aside. All were realigned rigidly by robust least squares, "
        "and resampled by sinc interpolation.",
    ),
    prepare=bold.prepare_bold,
    measure=Step("metrics", bold.measure_bold, _bold_methods),
    find_faults=Step("findings", findings.bold_faults),
    panels=panels.bold_panels,
    timeseries=bold.bold_timeseries,
    weights=lambda _: (),
    memory_gb=lambda shape: _memory_gb(shape, BRAIN_SHARE),
    group_findings=lambda records, _: peers.short_runs(records),
)

DWI = Pipeline(
    metrics=DWI_METRICS,
    metrics_version=1,
    load=load_dwi,
    find_brain=Step("brain_mask", dwi.find_dwi_brain, _mask_methods),
    segment=Step(
        "realignment",
        dwi.estimate_dwi_motion,
        "Each volume was registered to its prediction from neighbouring directions, allowing for linear "
        "eddy currents, and each shell to the one below.",
    ),
    prepare=dwi.prepare_dwi,
    measure=Step(
        "metrics",
        dwi.measure_dwi,
        "Framewise displacement (Power et al. 2012), slice dropout, the correlation of neighbouring "
        "directions (Yeh et al. 2019) and the noise level (Veraart et al. 2016) were measured.",
    ),
    find_faults=Step(
        "findings",
        findings.dwi_faults,
        "The gradient table's axes were checked by the fibres' coherence (after Jeurissen et al. 2014).",
    ),
    panels=panels.dwi_panels,
    timeseries=dwi.dwi_timeseries,
    weights=lambda _: (),
    memory_gb=lambda shape: _memory_gb(shape, 1.0),
    group_findings=lambda records, _: peers.short_runs(records),
)
