"""Reading and writing NIfTI, so that storage makes no difference and damage is noticed."""

import contextlib
import hashlib
import io
import logging
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import nibabel as nb
import numpy as np
from isal import igzip, isal_zlib
from nibabel.spatialimages import HeaderDataError

from bidsqc.core.errors import DataError, InputError
from bidsqc.core.findings import FLAGS, SEVERITY, Finding
from bidsqc.core.grids import bounding_box
from bidsqc.core.volume import Volume, contiguous
from bidsqc.io.files import UNFETCHED, write_bytes

MAX_VOXELS = 640**3  # a whole head at 0.4 mm
MAX_HEADER_BYTES = 64 * 2**20  # extensions included
MIN_SLICES = 3
SPACING_RANGE_MM = (0.05, 30.0)
MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns
GZIP_MAGIC = b"\x1f\x8b"
SIZE_TOLERANCE = 0.02  # between the voxel sizes of the header's two transforms
TILT_DEGREES = (2.0, 45.0)  # between their axes, from which a conflict is mild, and moderate
IMAGE_CLASSES = {nb.Nifti1Header: nb.Nifti1Image, nb.Nifti2Header: nb.Nifti2Image}

# nibabel prints each header field that it repairs; what it cannot repair is raised.
logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class StoredImage:
    """A file's voxels as finite float32, in the stored axis order, and what its header adds."""

    volume: Volume
    findings: Mapping[str, Finding]  # by flag
    slice_axis: int | None


def read_image(path: Path) -> StoredImage:
    """Load one 3D image, or raise an error that names what is wrong with the file."""
    # An odd header is judged by the checks here, and an overflow gives infinity, which is flagged.
    with naming_damage(), warnings.catch_warnings(action="ignore"):
        image = _read_whole(path)
        data = _voxels(image)
        affine, _ = geometry(image.header)
        findings = header_findings(image.header)

    if not np.isfinite([data.min(), data.max()]).all():
        holes = ~np.isfinite(data)
        data = np.where(holes, np.float32(0), data)
        seen = f"{np.count_nonzero(holes):,} of {holes.size:,} voxels are NaN or infinite"
        findings["non_finite"] = FLAGS["non_finite"].finding(seen)
    return StoredImage(Volume(data, affine), findings, image.header.get_dim_info()[2])


@contextlib.contextmanager
def naming_damage() -> Iterator[None]:
    """Turn what reading a damaged file raises into an error that names the cause."""
    try:
        yield
    except EOFError as error:
        raise DataError("The file is truncated: it ends before its last voxel.") from error
    except (igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
        raise DataError(f"The file is damaged: its gzip checksum or stream is wrong ({error}).") from error
    except (HeaderDataError, ValueError, OverflowError) as error:
        raise DataError(f"The NIfTI header is damaged: {error}.") from error
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror}.") from error


def check_present(path: Path) -> None:
    if path.is_symlink() and not path.exists():
        raise InputError("The file is a link whose content was never fetched (`datalad get`) or mounted.")
    if path.is_dir():
        raise InputError("This folder cannot be read. Check its permissions, or run `datalad get -n` on it.")
    if not path.is_file():
        raise InputError("The file does not exist.")
    if path.stat().st_size == 0:
        raise DataError("The file is empty (0 bytes).")


def check_measurable(volume: Volume) -> None:
    if min(volume.data.shape) < MIN_SLICES:
        shape = dimensions(volume.data.shape)
        raise DataError(f"The image has too few slices to be a 3D scan ({shape} voxels).")
    if not any(np.ptp(each) for each in (volume.data[::4, ::4, ::4], volume.data)):  # a sample is quicker
        raise DataError(f"The image is constant: every voxel is {volume.data.flat[0]:g}.")


def voxel_sha256(volume: Volume) -> str:
    """A hash that ignores compression, data type, byte order and axis order."""
    voxels = volume.to_ras().data
    digest = hashlib.sha256(repr(voxels.shape).encode())
    for plane in voxels:
        digest.update((plane + np.float32(0)).astype("<f4", copy=False).data)  # -0 becomes 0
    return digest.hexdigest()


def write_labels(path: Path, labels: Volume) -> None:
    stored = np.zeros(labels.data.shape, np.uint8, order="F")
    if labels.data.any():  # turning the array into the file's order is slow, so only its box is turned
        box = bounding_box(labels.data)
        stored[box] = contiguous(labels.data[box].T, np.uint8).T
    image = nb.Nifti1Image(stored, labels.affine)
    image.header.set_xyzt_units("mm")
    write_bytes(path, igzip.compress(image.to_bytes(), compresslevel=1, mtime=0))


@contextlib.contextmanager
def open_nifti(path: Path) -> Iterator[tuple[io.BufferedIOBase, nb.Nifti1Header]]:
    """The decompressed stream, at its start, and a header that declares an array of intensities."""
    check_present(path)
    with path.open("rb") as stored:
        start = stored.read(nb.Nifti2Header.sizeof_hdr)
    if start.startswith(UNFETCHED):
        raise InputError(
            "The file is a placeholder whose content was never fetched; run `datalad get` on it."
        )
    compressed = path.suffix.lower() == ".gz"
    _check_extension(path, start, compressed)
    with igzip.open(path) if compressed else path.open("rb") as file:
        block = file.read(nb.Nifti2Header.sizeof_hdr)
        kind = next((each for each in IMAGE_CLASSES if each.may_contain_header(block)), None)
        if kind is None:
            raise DataError("The file is not a NIfTI image, or its header is damaged.")
        header = kind(block[: kind.sizeof_hdr])
        shape, offset = header.get_data_shape(), data_offset(header)
        if not shape or min(shape) < 1 or offset > MAX_HEADER_BYTES:
            raise DataError(
                f"The NIfTI header is damaged: it declares {dimensions(shape)} voxels at byte {offset}."
            )
        if header.get_data_dtype().kind not in "iufc":
            raise DataError(f"The voxels are {header.get_value_label('datatype')} values, not intensities.")
        file.seek(0)
        yield file, header


def _check_extension(path: Path, start: bytes, compressed: bool) -> None:
    if start.startswith(GZIP_MAGIC) and not compressed:
        raise DataError(
            f"The file is compressed, though its name does not say so. Rename it to {path.name}.gz."
        )
    if (
        compressed
        and any(each.may_contain_header(start) for each in IMAGE_CLASSES)
        and start[:2] != GZIP_MAGIC
    ):
        raise DataError(f"The file is not compressed, though its name ends in .gz. Rename it to {path.stem}.")


def data_offset(header: nb.Nifti1Header) -> int:
    return max(header.get_data_offset(), header.single_vox_offset)


def dimensions(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def check_end(file: io.BufferedIOBase) -> None:
    """Read on from the last voxel: only at the end of the stream does gzip verify its checksum."""
    if len(file.read(MAX_HEADER_BYTES)) == MAX_HEADER_BYTES:
        raise DataError("The file holds far more data than its header declares.")


def _read_whole(path: Path) -> nb.Nifti1Image:
    with open_nifti(path) as (file, header):
        shape = header.get_data_shape()
        if math.prod(shape[3:]) > 1:
            raise DataError(f"The image is a 4D series of {math.prod(shape[3:])} volumes, not one 3D scan.")
        if math.prod(shape) > MAX_VOXELS:
            raise DataError(
                f"The header declares {dimensions(shape)} voxels, past the size limit of {MAX_VOXELS:,}."
            )
        size = data_offset(header) + math.prod(shape) * header.get_data_dtype().itemsize
        content = file.read(size)
        if len(content) < size:
            raise EOFError
        check_end(file)
    return IMAGE_CLASSES[type(header)].from_stream(io.BytesIO(content))


def _voxels(image: nb.Nifti1Image) -> np.ndarray:
    if image.get_data_dtype().kind == "c":
        data = np.abs(np.asarray(image.dataobj)).astype(np.float32)
    else:
        data = np.asarray(image.dataobj, dtype=np.float32)
    return data.reshape((*data.shape, 1, 1)[:3])


def geometry(header: nb.Nifti1Header) -> tuple[np.ndarray, bool]:
    """The affine in mm, and whether the header says how the head lies."""
    affine = header.get_best_affine().astype(np.float64)
    affine[:3] *= MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    if not np.isfinite(affine).all():
        raise DataError("The NIfTI header is damaged: its affine is not finite.")
    spacing = nb.affines.voxel_sizes(affine)
    if spacing.min() < SPACING_RANGE_MM[0] or spacing.max() > SPACING_RANGE_MM[1]:
        sizes = " x ".join(f"{size:.3g}" for size in spacing)
        raise DataError(f"The header gives a voxel size of {sizes} mm, which no head scan has.")
    if abs(np.linalg.det(affine[:3, :3] / spacing)) < 0.1:
        raise DataError("The NIfTI header is damaged: its axes do not span a volume.")
    return affine, bool(header["sform_code"] or header["qform_code"])


def header_findings(header: nb.Nifti1Header) -> dict[str, Finding]:
    """What is wrong with how the header places the voxels, by flag.

    NIfTI has two transforms, the qform and the sform, and tools differ in which they believe.
    """
    if not (header["sform_code"] or header["qform_code"]):
        seen = "the header gives no orientation: its qform and sform are both unset"
        return {"orientation_suspect": FLAGS["orientation_suspect"].finding(seen)}
    if header["sform_code"] and (conflict := _conflict(header)):
        seen, severity = conflict
        return {"header_conflict": FLAGS["header_conflict"].finding(seen, severity=severity)}
    return {}


def _conflict(header: nb.Nifti1Header) -> tuple[str, float] | None:
    """In words, with its severity. The header has an sform."""
    sform, stated = header.get_sform()[:3, :3], np.abs(header["pixdim"][1:4])
    sizes = np.linalg.norm(sform, axis=0)
    # An sform into a template's space, or aligned to another scan, may rightly turn and scale the voxels.
    one_space = header["sform_code"] == header["qform_code"] or not header["qform_code"]
    if header["qform_code"]:
        try:
            qform = header.get_qform()[:3, :3]
        except (HeaderDataError, ValueError):
            return "the header's qform is no rotation, so tools that read it will fail", SEVERITY["moderate"]
        if np.linalg.det(qform) * np.linalg.det(sform) < 0:
            return "the header's qform and sform disagree about left and right, as tools will", SEVERITY[
                "moderate"
            ]
    if one_space and np.abs(stated / sizes - 1).max() > SIZE_TOLERANCE:
        first, second = (" x ".join(f"{size:.3g}" for size in each) for each in (stated, sizes))
        return f"the header gives the voxel size as both {first} and {second}", SEVERITY["moderate"]
    if one_space and header["qform_code"]:
        degrees = np.degrees(np.arccos(np.clip((qform / stated * sform / sizes).sum(axis=0).min(), -1, 1)))
        if degrees > TILT_DEGREES[0]:
            seen = f"the header's qform and sform are turned by {degrees:.0f}° against each other"
            return seen, SEVERITY["moderate" if degrees > TILT_DEGREES[1] else "mild"]
    return None
