"""A pipeline's steps on one scan, from its file to a Record. They know nothing of Nipype."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import nibabel as nb

from bidsqc.core.errors import DataError
from bidsqc.core.findings import worst_first
from bidsqc.core.metric import Measurement, regraded
from bidsqc.core.pipeline import Loaded, Pipeline, StepResult
from bidsqc.core.record import Provenance, Record, Status
from bidsqc.core.resources import in_background, one_blas_thread, side_by_side
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings
from bidsqc.core.volume import Volume
from bidsqc.pipelines import load_pipeline


class OpenScan:
    """A scan with its voxels in memory. Each step is done when it is first needed, and then kept.

    A node that runs in a new process assigns `brain` and `segmentation` from the earlier nodes' files.
    """

    def __init__(self, scan: Scan, pipeline: Pipeline, settings: MeasurementSettings) -> None:
        self.pipeline, self.settings = pipeline, settings
        self.loaded: Loaded = pipeline.load(scan)
        self.scan = self.loaded.scan

    @cached_property
    def brain(self) -> StepResult:
        with self._blaming_the_header():
            return self.pipeline.find_brain.run(self.loaded, self.settings)

    @cached_property
    def segmentation(self) -> StepResult:
        step = self.pipeline.segment
        with self._blaming_the_header():
            return step.run(self.loaded, self.brain, self.settings) if step else StepResult()

    @cached_property
    def prepared(self) -> Any:
        own = dataclasses.replace(self.settings, limits=self.pipeline.own_limits(self.settings.limits))
        return self.pipeline.prepare(self.loaded, self.brain, self.segmentation, own)

    def take_suffix_from_image(self) -> bool:
        """Give the scan the contrast that its voxels show, before the later steps. Return whether they do."""
        if suffix := self.pipeline.suffix_seen(self.loaded, self.brain, self.settings):
            self.scan = dataclasses.replace(self.scan, suffix=suffix)
            self.loaded = dataclasses.replace(self.loaded, scan=self.scan)
        return suffix is not None

    def metrics(self) -> Measurement:
        return self.pipeline.measure.run(self.scan, self.prepared)

    def score(self) -> Measurement:
        step = self.pipeline.score
        return step.run(self.scan, self.prepared, self.settings) if step else Measurement()

    @cached_property
    def examination(self) -> Callable[[], Measurement]:
        """Gives the result of the pipeline's `examine`, which starts now if there is a spare thread.

        Hold `one_blas_thread` until the result is taken.
        """
        return in_background(partial(self.pipeline.examine, self.loaded, self.brain, self.settings))

    @one_blas_thread()
    def with_findings(self, measured: Measurement) -> Measurement:
        """All that was measured, with the faults that the file and the image show."""
        measured |= Measurement(findings=self.loaded.findings) | self.examination()
        found = self.pipeline.find_faults.run(self.scan, self.prepared, measured)
        limits = self.pipeline.own_limits(self.settings.limits)
        return regraded(found, self.pipeline.metrics, limits, self.pipeline.mimics)

    def record(self, provenance: Provenance, result: Measurement | None = None) -> Record:
        """The record of `result`, which by default comes from running every step."""
        result = result or self._all_steps()
        expected = [metric.name for metric in self.pipeline.metrics_of(self.scan.suffix)]
        reasons = [result.missing[name] for name in expected if name not in result.values]
        causes = "; ".join(dict.fromkeys(reasons))
        return dataclasses.replace(
            bare_record(
                self.scan,
                "partial" if reasons else "ok",
                f"No value for {len(reasons)} of {len(expected)} metrics: {causes}." if reasons else None,
                dataclasses.replace(
                    provenance, voxel_sha256=self.loaded.voxel_sha256(), device=self._device()
                ),
            ),
            values=result.values,
            missing=result.missing,
            findings=result.findings,
            details=result.details,
        )

    def on_input_grid(self, labels: Volume) -> Volume:
        return Volume(labels.ordered_like(self.loaded.affine).data, self.loaded.affine)

    @one_blas_thread()
    def _all_steps(self) -> Measurement:
        self.examination, self.prepared  # noqa: B018 (started, and done once before the threads share it)
        metrics, score = side_by_side(self.metrics, self.score)
        return self.with_findings(metrics | score)

    def _device(self) -> str:
        if not self.pipeline.weights(self.settings):
            return "cpu"
        from bidsqc.core.device import device_name  # it loads torch, which a pipeline without networks spares

        return device_name(self.settings.device)

    @contextlib.contextmanager
    def _blaming_the_header(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:  # a header without orientation may be why no brain was found
            error.findings = worst_first(error.findings, self.loaded.findings)
            raise


def bare_record(scan: Scan, status: Status, message: str | None, provenance: Provenance) -> Record:
    """A record without numbers."""
    return Record(
        scan.name,
        scan.suffix,
        status,
        provenance,
        message,
        entities=scan.entities,
        metadata=scan.metadata,
        site=scan.site,
        datatype=scan.datatype,
    )


def memory_needed_gb(scan: Scan, profile: str) -> float:
    """A worker's peak, in GiB. An unreadable header counts as a tiny scan: loading names the cause."""
    shape = (1, 1, 1)
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        shape = nb.load(scan.path).shape  # type: ignore[attr-defined]
    return load_pipeline(profile, scan.datatype).memory_gb(shape)


def too_little_memory(needed_gb: float, available_gb: float) -> str:
    return f"This scan needs about {needed_gb:.1f} GB of memory, and the run has {available_gb:.1f} GB."
