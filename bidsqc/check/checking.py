"""From an image file or a DICOM series to verdicts, in this process and with nothing left on disk."""

import contextlib
import dataclasses
import functools
import logging
import re
import traceback
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path

import nibabel as nb
import numpy as np

from bidsqc.bids.masks import find_mask
from bidsqc.bids.scans import loose_scan, with_suffix
from bidsqc.check import contrast
from bidsqc.check.sources import Source
from bidsqc.core.errors import BidsqcError, DataError, NothingToMeasure
from bidsqc.core.record import Provenance, Record, Status, Verdict
from bidsqc.core.resources import available_memory_gb, one_blas_thread, reuse_freed_memory
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings
from bidsqc.io.copies import as_nifti, private_folder
from bidsqc.io.dicom import DicomSeries, convert
from bidsqc.pipelines import all_suffixes, load_pipeline, suffixes_of
from bidsqc.reports.panels import Panels
from bidsqc.results.measuring import OpenScan, bare_record, too_little_memory
from bidsqc.results.provenance import settings_provenance
from bidsqc.results.publishing import FOLDER_IN_PATH, OUT_OF_MEMORY
from bidsqc.verdicts.policy import check_model, judge_scans

logger = logging.getLogger(__name__)

# What a head looks like while some of its slices have yet to arrive.
SIGNS_OF_MISSING_SLICES = frozenset({"brain_cut", "orientation_suspect", "wrong_contrast", "coarse"})
END_SLICE_SHARE = 0.15  # the head goes on past a slice that holds this share of its largest section


@dataclass(frozen=True)
class Result:
    """What was made of one image. A skipped record says why it was passed over."""

    record: Record
    verdict: Verdict
    path: Path | None = None  # of an image file; never of a DICOM file
    contrast_from: str | None = None  # "option", "name", "metadata", "image" or "default"
    panels: Panels | None = None
    may_be_partial: bool = False  # files that are still to come would explain it


class Superseded(BaseException):
    """Raised by a caller's `between_steps`, to give up a source that has changed."""


class Checker:
    """Measures and judges sources one after another. The networks and models stay loaded."""

    def __init__(
        self,
        profile: str,
        settings: MeasurementSettings,
        *,
        model: Path | None = None,
        masks_dir: Path | None = None,
        suffix: str | None = None,
        with_panels: bool = False,
    ) -> None:
        self.profile, self._settings, self._model = profile, settings, model
        self._masks_dir, self._suffix, self._with_panels = masks_dir, suffix, with_panels
        self._suffixes, self._memory_gb = suffixes_of(profile), available_memory_gb()
        if model:
            check_model(model, [load_pipeline(profile, datatype) for datatype in self._suffixes])
        self._provenance = functools.cache(
            lambda kind: settings_provenance(load_pipeline(profile, kind), settings)
        )
        if settings.motion_model:  # one that cannot be read stops the command, rather than failing each scan
            self._provenance(next(iter(self._suffixes)))

    def warm_up(self) -> None:
        """Measure the bundled scan, so that the first real one does not wait for networks and templates."""
        from bidsqc.anat.demo import SCAN  # it loads torch, which checking a BOLD run does not need

        self.check(Source("", "example", SCAN, frozenset()))

    def check(self, source: Source, between_steps: Callable[[], None] = lambda: None) -> list[Result]:
        """A result for each image of the source. An image that cannot be measured has a failed one."""
        reuse_freed_memory()
        try:
            with contextlib.closing(self._images(source)) as images:
                results = [self._attempt(*image, source, between_steps) for image in images]
        except _PassedOver as kind:
            results = [self._unmeasured(_placeholder(source), "skipped", str(kind))]
        except BidsqcError as error:
            results = [self._failed(_placeholder(source), error)]
        if isinstance(source.content, DicomSeries):
            return results
        # A file that could be read is all there.
        (result,) = results
        unread = result.record.status == "failed" and not result.record.findings
        return [dataclasses.replace(result, path=source.content, may_be_partial=unread)]

    def _images(self, source: Source) -> Generator[tuple[Scan, str, tuple[int, ...]]]:
        """Each image as a NIfTI file, with the name to read its contrast from, and its shape."""
        if isinstance(source.content, Path):
            scan = loose_scan(source.content, self._suffixes)
            mask = find_mask(self._masks_dir, scan) if self._masks_dir else None
            with as_nifti(scan.path) as path:
                named = dataclasses.replace(scan, path=path, name=source.name, mask_path=mask)
                yield named, scan.name, contrast.stored_shape(path)
            return
        series, description = source.content, source.content.files[0].description
        if series.not_a_scan:
            raise _PassedOver(f"It is {series.not_a_scan}.")
        if contrast.by_name(description, (), is_series=False) == contrast.LOCALISER:
            raise _PassedOver("It is a localiser.")
        if series.lacking:
            raise DataError(f"The series is incomplete: {series.lacking}. Export it again.")
        with private_folder() as folder:
            if not (paths := convert(series, folder)):
                raise _PassedOver("It holds no magnitude image.")
            for path in paths:
                scan, echo = loose_scan(path, self._suffixes), re.fullmatch(r"image_e(\d+)", path.stem)
                first = {"first_echo": paths[0]} if echo and path != paths[0] else {}
                name = source.name + path.stem.removeprefix("image").replace("_e", "_echo-")
                scan = dataclasses.replace(scan, name=name, companions={**scan.companions, **first})
                yield scan, description, contrast.stored_shape(path)

    def _attempt(
        self, scan: Scan, name: str, shape: tuple[int, ...], source: Source, between_steps: Callable[[], None]
    ) -> Result:
        measured = all_suffixes(self.profile)
        kind, told_by = (
            (self._suffix, "option") if self._suffix else contrast.kind_of_image(scan, name, shape, measured)
        )
        if why := contrast.why_not_measured(kind, told_by, measured):
            return self._unmeasured(scan, "skipped", why, may_be_partial=told_by == "size")
        scan = with_suffix(scan, kind or measured[0], self._suffixes)
        # The system would end the whole command, and a watch with it.
        needed_gb = load_pipeline(self.profile, scan.datatype).memory_gb(shape)
        if needed_gb > self._memory_gb:
            return self._unmeasured(scan, "failed", too_little_memory(needed_gb, self._memory_gb))
        try:
            result = self._measure(scan, told_by, between_steps)
        except NothingToMeasure as error:
            return self._unmeasured(scan, "skipped", str(error), may_be_partial=True)
        except BidsqcError as error:
            return self._failed(scan, error)
        except MemoryError:
            return self._unmeasured(scan, "failed", OUT_OF_MEMORY)
        except Exception as error:  # noqa: BLE001 - the scans that follow must still be checked
            logger.error("%s", FOLDER_IN_PATH.sub("", traceback.format_exc()))
            why = f"A bug in bidsqc ({type(error).__name__}) stopped this scan. Please report it."
            return self._unmeasured(scan, "failed", why)
        if isinstance(source.content, DicomSeries) and SIGNS_OF_MISSING_SLICES & set(result.record.flags):
            return dataclasses.replace(result, may_be_partial=_ends_in_the_head(source.content, scan.path))
        return result

    @one_blas_thread()
    def _measure(self, scan: Scan, told_by: str, between_steps: Callable[[], None]) -> Result:
        pipeline = load_pipeline(self.profile, scan.datatype)
        opened = OpenScan(scan, pipeline, self._settings)
        if told_by == "default" and opened.take_suffix_from_image():
            told_by = "image"
        for step in ("brain", "examination", "segmentation", "prepared"):
            between_steps()
            getattr(opened, step)
        between_steps()
        record = opened.record(self._provenance(scan.datatype))
        panels = pipeline.panels(opened.prepared, record) if self._with_panels else None
        return Result(record, self._judge(record), None, told_by, panels)

    def _unmeasured(self, scan: Scan, status: Status, message: str, may_be_partial: bool = False) -> Result:
        record = bare_record(scan, status, message, Provenance(self.profile))
        return Result(record, self._judge(record), may_be_partial=may_be_partial)

    def _failed(self, scan: Scan, error: BidsqcError) -> Result:
        result = self._unmeasured(scan, "failed", str(error), may_be_partial=True)
        return dataclasses.replace(result, record=dataclasses.replace(result.record, findings=error.findings))

    def _judge(self, record: Record) -> Verdict:
        return judge_scans([record], load_pipeline(self.profile, record.datatype), self._model)[record.name]


class _PassedOver(Exception):
    """A whole series is nothing to measure. The message says what it is."""


def _placeholder(source: Source) -> Scan:
    """The Scan of a source that gave no image."""
    return Scan(Path(), source.name, "")


def _ends_in_the_head(series: DicomSeries, path: Path) -> bool:
    """Whether the head goes on past the end at which further slices would be added."""
    first, last = series.images[0], series.images[-1]
    if series.says_it_is_whole or not last.position:
        return False
    image = nb.Nifti1Image.from_filename(path)
    data = np.asarray(image.dataobj[(..., 0) if image.ndim > 3 else ...])
    to_voxels = np.linalg.inv(image.affine)
    axis = int(np.abs(to_voxels[:3, :3] @ last.normal * nb.affines.voxel_sizes(image.affine)).argmax())
    sections = np.moveaxis(data > data.mean(), axis, 0).sum(axis=(1, 2))
    ends = [last, first] if first.instance > 1 else [last]
    places = [round(nb.affines.apply_affine(to_voxels, each.position)[axis]) for each in ends]
    return bool(sections.take(places, mode="clip").max() > END_SLICE_SHARE * sections.max())
