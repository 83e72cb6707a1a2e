"""DICOM files as scanners export them: sorted into series, checked for gaps, and converted by dcm2niix.

No patient field leaves this module. Nor does a path, since export folders are named after the patient.
"""

import hashlib
import logging
import re
import subprocess
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import dcm2niix
import numpy as np

from bidsqc.core.errors import DataError, OutputError

if TYPE_CHECKING:
    from pydicom import Dataset

PREAMBLE_BYTES = 128
BARE_STARTS = (b"\x02\x00\x00\x00", b"\x08\x00\x00\x00", b"\x08\x00\x05\x00", b"\x08\x00\x08\x00")
UNDEFINED_LENGTH = 0xFFFFFFFF  # of compressed pixel data
PATIENT_FIELDS = ("PatientName", "PatientID", "PatientBirthDate", "OtherPatientIDs", "AccessionNumber")
FIELDS = (
    *("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID", "SeriesNumber", "Modality"),
    *("SeriesDescription", "ProtocolName", "ImageType", "InstanceNumber", "ImagesInAcquisition"),
    *("ImagePositionPatient", "ImageOrientationPatient", "SpacingBetweenSlices", "NumberOfFrames"),
    *("PixelData", *PATIENT_FIELDS),
)
# Words of ImageType that mark what is not an acquired magnitude image. DERIVED alone does not: an
# MP2RAGE's uniform image and a distortion-corrected scan are derived too.
NOT_ACQUIRED = {
    "a localiser": {"LOCALIZER"},
    "not a magnitude image": {"P", "PHASE", "PHASE MAP", "R", "REAL", "I", "IMAGINARY"},
    "computed from another series": {
        *("MPR", "REFORMATTED", "MIP", "PROJECTION IMAGE", "SCREEN SAVE", "MOCO", "SUB"),
        *("ADC", "EXP", "TRACEW", "FA", "COLFA", "TENSOR", "TENSOR_B0"),
    },
}
MAIN_PLANE_SHARE = 0.6  # a localiser's slices lie in several planes, and no plane has this share
GAP_FACTOR = 1.5  # slices that lie this many times further apart than the rest have lost one between them
MAX_DESCRIPTION = 40
# -g i: no user's defaults; -ba y: no dates or names in the sidecar; -c "": no comment in the header
OPTIONS = ("-g", "i", "-b", "y", "-ba", "y", "-c", "", "-z", "n", "-f", "image")
MAGNITUDE_IMAGE = re.compile(r"image(_e\d+)?[a-z]?\.nii")  # not _ph, _real, _ADC or a single coil's

Vector = tuple[float, float, float]

logging.getLogger("pydicom").disabled = True  # its complaints quote the values, and the paths


@dataclass(frozen=True)
class DicomFile:
    """What one image file's header says of its place in a series."""

    path: Path
    whole: bool = False  # its pixel data is all there
    series_uid: str = ""  # empty where the header ends before it
    study_uid: str = ""
    uid: str = ""
    series_number: int = 0
    description: str = ""
    not_acquired: str | None = None  # what it is, if not an acquired magnitude MR image
    instance: int = 0
    declared: int = 0  # the number of images that the series says it has, or 0
    position: Vector | None = None  # of a single slice, in mm, in NIfTI's RAS axes; None for a whole volume
    normal: Vector | None = None
    spacing_mm: float = 0.0


@dataclass(frozen=True)
class DicomSeries:
    """The files of one series that have been found, by instance number."""

    files: tuple[DicomFile, ...]

    @property
    def name(self) -> str:
        """Number, description and a digest that is shared by one examination: 005_t1_mprage_3f2a9c."""
        first = self.files[0]
        examination = hashlib.sha256((first.study_uid or first.series_uid).encode()).hexdigest()[:6]
        description = re.sub(r"[\W_]+", "_", first.description)[:MAX_DESCRIPTION].strip("_")
        return "_".join(filter(None, (f"{first.series_number:03}", description, examination)))

    @cached_property
    def images(self) -> tuple[DicomFile, ...]:
        """The acquired magnitude images, without a planning slice in another plane."""
        acquired = [each for each in self.files if not each.not_acquired]
        planes = Counter(_plane(each) for each in acquired)
        if not planes or max(planes.values()) < MAIN_PLANE_SHARE * len(acquired):
            return ()
        main = planes.most_common(1)[0][0]
        return tuple(each for each in acquired if _plane(each) == main)

    @property
    def not_a_scan(self) -> str | None:
        """What the series is, if it is nothing to measure."""
        return None if self.images else self.files[0].not_acquired or "a localiser"

    @property
    def lacking(self) -> str | None:
        """What shows that the series has not arrived whole, if anything does."""
        if cut := sum(not each.whole for each in self.files):
            return f"{cut} of its {len(self.files)} files end{'s' * (cut == 1)} too early"
        if len(self.files) < (declared := max(each.declared for each in self.files)):
            return f"only {len(self.files)} of its {declared} images are here"
        depths = [np.dot(each.position, self.images[0].normal or 0) for each in self.images if each.position]
        if not depths:
            return "volumes are missing" if self.skips_numbers else None
        places, counts = np.unique(np.round(depths, 2), return_counts=True)
        if len(places) > 1:
            steps = np.diff(places)
            if steps.max() > GAP_FACTOR * min(np.median(steps), self.images[0].spacing_mm or np.inf):
                return "slices are missing"
        return "slices are missing from some of its volumes" if counts.min() < counts.max() else None

    @property
    def says_it_is_whole(self) -> bool:
        """Whether the headers give the number of images, and that many are here. Most give none."""
        return 0 < max(each.declared for each in self.files) <= len(self.files)

    @property
    def skips_numbers(self) -> bool:
        """Whether the instance numbers have gaps, as they do while files arrive out of order."""
        return self.files[-1].instance - self.files[0].instance >= len(self.files)


def read_header(path: Path) -> DicomFile | None:
    """The header of a DICOM image, whatever the file's name and however much of it is there; else None."""
    try:
        with path.open("rb") as file:
            start = file.read(PREAMBLE_BYTES + 4)
    except FileNotFoundError:  # renamed while it was being written
        return None
    marked = start[PREAMBLE_BYTES:] == b"DICM"
    if not marked and not start.startswith(BARE_STARTS):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return _described(path)
    except Exception:  # noqa: BLE001 - pydicom raises errors of a dozen kinds on a damaged header
        return DicomFile(path) if marked else None


def sort_into_series(files: Iterable[DicomFile]) -> list[DicomSeries]:
    """The series of these files, by examination and number. An image that was exported twice counts once."""
    found: dict[str, dict[object, DicomFile]] = defaultdict(dict)
    for file in sorted(files, key=lambda file: (file.whole, file.path)):
        if file.series_uid:
            found[file.series_uid][file.uid, file.instance, file.position] = file
    series = [DicomSeries(tuple(sorted(each.values(), key=lambda f: f.instance))) for each in found.values()]
    return sorted(series, key=lambda each: (each.files[0].study_uid, each.files[0].series_number))


def convert(series: DicomSeries, folder: Path) -> list[Path]:
    """Write the series' magnitude images, one for each echo, into an empty folder.

    Each is a NIfTI file with its sidecar, and for diffusion its gradient tables.
    """
    links = folder / "dicom"  # dcm2niix takes a folder, and the series may share its own with others
    try:
        links.mkdir()
        for index, file in enumerate(series.images):
            (links / f"{index:06}.dcm").symlink_to(file.path.absolute())
    except OSError as error:
        raise OutputError(f"Cannot write to the temporary folder: {error.strerror}.") from error
    arguments = [*OPTIONS, "-o", str(folder), str(links)]
    # Its messages are dropped, since they may quote the header.
    code = dcm2niix.main(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).returncode
    if code or not any(folder.glob("*.nii")):
        raise DataError(f"dcm2niix could not convert the series (exit code {code}). Export it again.")
    return sorted(path for path in folder.iterdir() if MAGNITUDE_IMAGE.fullmatch(path.name))


def _described(path: Path) -> DicomFile | None:
    import pydicom  # slow to load, and of no use for NIfTI files

    header = pydicom.dcmread(path, defer_size=1024, specific_tags=list(FIELDS), force=True)
    pixels = header.get_item("PixelData", keep_deferred=True)
    if pixels is None:  # pydicom gives no field at all of a file that ends within compressed pixel data
        header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=list(FIELDS), force=True)
        if header.file_meta.get("MediaStorageSOPClassUID") == pydicom.uid.MediaStorageDirectoryStorage:
            return None
        if "Modality" in header and "Image" not in header.SOPClassUID.name:
            return None  # a report, a presentation state or a maker's raw data
    if pixels is None and "InstanceNumber" not in header:
        return DicomFile(path)
    whole = isinstance(pixels, pydicom.dataelem.RawDataElement) and (
        pixels.length == UNDEFINED_LENGTH
        or header.file_meta.get("TransferSyntaxUID") == pydicom.uid.DeflatedExplicitVRLittleEndian
        or pixels.value_tell + pixels.length <= path.stat().st_size
    )

    words = set(np.atleast_1d(header.get("ImageType") or ()))
    is_volume = "MOSAIC" in words or int(header.get("NumberOfFrames") or 1) > 1
    position, axes = header.get("ImagePositionPatient"), header.get("ImageOrientationPatient")
    placed = bool(position and axes) and not is_volume
    not_acquired = next((what for what, marks in NOT_ACQUIRED.items() if words & marks), None)
    if (header.get("Modality") or "MR") != "MR" or (whole and not (placed or is_volume)):
        not_acquired = "not an MR image"
    return DicomFile(
        path,
        whole,
        series_uid=str(header.get("SeriesInstanceUID") or f"number {header.get('SeriesNumber')}"),
        study_uid=str(header.get("StudyInstanceUID") or ""),
        uid=str(header.get("SOPInstanceUID") or ""),
        series_number=int(header.get("SeriesNumber") or 0),
        description=_without_patient(header),
        not_acquired=not_acquired,
        instance=int(header.get("InstanceNumber") or 0),
        declared=0 if is_volume else int(header.get("ImagesInAcquisition") or 0),
        position=_ras(position) if placed else None,
        normal=_ras(np.cross(np.array(axes[:3], float), np.array(axes[3:], float))) if placed else None,
        spacing_mm=abs(float(header.get("SpacingBetweenSlices") or 0)),
    )


def _without_patient(header: "Dataset") -> str:
    """The series' description, less any word that someone copied into it from the patient's fields."""
    patient = " ".join(str(header.get(field) or "") for field in PATIENT_FIELDS)
    words = sorted({word for word in re.findall(r"[^\W_]+", patient) if len(word) > 1}, key=len, reverse=True)
    description = str(header.get("SeriesDescription") or header.get("ProtocolName") or "")
    for word in words:
        # A short name such as Li is also part of ordinary words.
        pattern = word if len(word) > 3 else rf"(?<![^\W_]){word}(?![^\W_])"
        description = re.sub(pattern, "", description, flags=re.IGNORECASE)
    return description


def _ras(lps: Sequence[float] | np.ndarray) -> Vector:
    return -float(lps[0]), -float(lps[1]), float(lps[2])


def _plane(file: DicomFile) -> int | None:
    """The world axis that is closest to the slice's normal."""
    return None if file.normal is None else int(np.abs(np.round(file.normal, 2)).argmax())
