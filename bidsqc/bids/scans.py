"""A dataset's images, or a loose file, as Scans.

`suffixes` always holds the suffixes that can be measured, by datatype: {"anat": ("T1w", "T2w")}.
"""

import dataclasses
import functools
import hashlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from bidsqc.bids.filters import select
from bidsqc.bids.layout import Inheritance, dataset_of, list_images, subject_of
from bidsqc.bids.names import (
    NIFTI_EXTENSIONS,
    folder_entities,
    naming_fault,
    scan_folder,
    split_name,
    stem_of,
)
from bidsqc.bids.sidecars import acquisition_fields, scanner_site, sidecar_fields
from bidsqc.bids.sites import scan_sites, spell_alike
from bidsqc.core.errors import DataError, InputError, UsageError
from bidsqc.core.scan import Scan
from bidsqc.core.settings import Selection

logger = logging.getLogger(__name__)

Suffixes = Mapping[str, Sequence[str]]

SINGLE_BAND = "sbref"
NOT_SCANS = ("defacemask", "mask", "dseg", "probseg", SINGLE_BAND)  # they go with a scan, and are not listed
GRADIENTS = ("bval", "bvec")
CLOSED_FOLDER = "folder"  # the suffix of a Scan that stands for a folder that cannot be opened
MAX_NAME_BYTES = 220  # file systems allow 255, and the outputs' names are longer than the scan's


def find_scans(bids_dir: Path, selection: Selection, suffixes: Suffixes) -> list[Scan]:
    """The selected scans that can be measured, with their metadata, companions and sites."""
    return with_metadata(
        bids_dir, [scan for scan in list_scans(bids_dir, selection, suffixes) if not scan.skip]
    )


def list_scans(bids_dir: Path, selection: Selection, suffixes: Suffixes) -> list[Scan]:
    """Every selected image, known by its name alone. One that will not be measured says why in `skip`."""
    listing = list_images(bids_dir, selection.subjects, suffixes)
    found = [_scan_at(bids_dir, source, suffixes) for source in listing.images]
    scans: dict[str, Scan] = {}
    # Of files with one stem, a measurable one keeps the name, and x.nii.gz goes before x.nii.
    for scan in sorted(found, key=lambda scan: (not scan.skip, str(scan.path)), reverse=True):
        if scan.name in scans:
            name = scan.name + scan.path.name.removeprefix(stem_of(scan.path.name))
            # Beside the scan that it is named after, it is a copy or a checksum, and hides no scan.
            skip = scan.skip or f"{scans[scan.name].path.name} has the same BIDS name."
            scan = dataclasses.replace(scan, name=name, skip=skip, misnamed=False)
        if scan.suffix not in NOT_SCANS:
            scans[scan.name] = scan
    # A folder that cannot be opened stands for the scans in it, and fails as they would.
    closed = [_scan_for_folder(bids_dir, folder, suffixes) for folder in listing.closed]
    return sorted(select(selection, list(scans.values())) + closed, key=lambda scan: scan.name)


def with_metadata(bids_dir: Path, scans: Sequence[Scan], *, strict: bool = True) -> list[Scan]:
    """Add each scan's acquisition fields, companion files and site.

    The site is the session's, else the participant's, else the scanner. A table of sites that cannot be
    used is an error, or without `strict` a warning.
    """
    try:
        sites = scan_sites(bids_dir, scans)
    except (DataError, InputError) as error:
        if strict:
            raise
        logger.warning("%s The group level will need this put right.", error)
        sites = {}
    inheritance, read, described = Inheritance(bids_dir), functools.cache(sidecar_fields), []
    for scan in scans:
        sidecars = [read(each) for each in inheritance.files(scan.path, scan.entities, f"{scan.suffix}.json")]
        described.append(_with_sidecars(scan, sidecars, _companions(scan, inheritance), sites.get(scan.name)))
    spellings = spell_alike(scan.site or "" for scan in described)
    return [
        scan if (scan.site or "") == site else dataclasses.replace(scan, site=site)
        for scan, site in zip(described, spellings, strict=True)
    ]


def loose_scan(path: Path, suffixes: Suffixes, suffix: str | None = None) -> Scan:
    """Any image file as a Scan, with the sidecar and gradient tables of the same name beside it.

    A file that lies in a BIDS dataset also gets what it inherits, and its site. Without `suffix`, the
    contrast is the one that the name ends in, and else the first of `suffixes`.
    """
    name = stem_of(path.name)
    entities, ending = split_name(name)
    scan = Scan(path.absolute(), name, ending, entities)
    if "sub" in entities and (bids_dir := dataset_of(scan.path)):
        (scan,) = with_metadata(bids_dir, [scan], strict=False)
    else:
        beside = {end: scan.path.with_name(f"{name}.{end}") for end in ("json", *GRADIENTS)}
        present = {end: file for end, file in beside.items() if file.is_symlink() or file.exists()}
        scan = _with_sidecars(
            scan, [sidecar_fields(present.pop("json"))] if "json" in present else [], present
        )
    taken = [each for own in suffixes.values() for each in own]
    named = next((each for each in taken if each.casefold() == ending.casefold()), taken[0])
    return with_suffix(scan, suffix or named, suffixes)


def with_suffix(scan: Scan, suffix: str, suffixes: Suffixes) -> Scan:
    """The scan as one of this contrast, in any letter case, and of its datatype.

    Its sidecars and companions stay, since they go by the file's own name.
    """
    known = {each.casefold(): (datatype, each) for datatype in suffixes for each in suffixes[datatype]}
    if suffix.casefold() not in known:
        taken = ", ".join(each for _, each in known.values())
        raise UsageError(f"This profile takes {taken}, not {suffix!r}.")
    datatype, suffix = known[suffix.casefold()]
    return dataclasses.replace(scan, suffix=suffix, datatype=datatype)


def _scan_at(bids_dir: Path, source: PurePosixPath, suffixes: Suffixes) -> Scan:
    name = stem_of(source.name)
    entities, suffix = split_name(name)
    datatype = _datatype(source.parent, suffix, suffixes)
    fault = naming_fault(source, datatype)
    if fault:
        if source.parent != scan_folder(entities, datatype):
            name = "_".join([*source.parent.parts, name])  # another folder may hold the same name
        # Its record goes where the file lies, whatever subject and session its name claims.
        entities = {key: label for key, label in entities.items() if key != "ses"} | _placed(source)
    if len(name.encode()) > MAX_NAME_BYTES:
        start = name.encode()[: MAX_NAME_BYTES // 2].decode(errors="ignore")
        name = f"{start}_{hashlib.sha256(name.encode()).hexdigest()[:8]}_{suffix[:8]}"
        fault = fault or f"The name is longer than {MAX_NAME_BYTES} bytes."
    skip = fault or _why_unsupported(entities.get("part"), suffix, suffixes[datatype])
    return Scan(bids_dir / source, name, suffix, entities, skip=skip, misnamed=bool(fault), datatype=datatype)


def _scan_for_folder(bids_dir: Path, folder: PurePosixPath, suffixes: Suffixes) -> Scan:
    name, datatype = "_".join([*folder.parts, CLOSED_FOLDER]), _datatype(folder, CLOSED_FOLDER, suffixes)
    return Scan(bids_dir / folder, name, CLOSED_FOLDER, _placed(folder), datatype=datatype)


def _placed(path: PurePosixPath) -> dict[str, str]:
    """The subject and session of a path's folders, even if the subject's is misspelt."""
    folders = path.parent if stem_of(path.name) != path.name else path
    return folder_entities(folders) | {"sub": subject_of(path.parts[0])}


def _datatype(folder: PurePosixPath, suffix: str, suffixes: Suffixes) -> str:
    """The datatype that the suffix belongs to, else that of the folder, else the first."""
    by_suffix = (datatype for datatype, taken in suffixes.items() if suffix in taken)
    return next(by_suffix, folder.name if folder.name in suffixes else next(iter(suffixes)))


def _why_unsupported(part: str | None, suffix: str, taken: Sequence[str]) -> str | None:
    if suffix not in taken:
        return f"{suffix} images are not measured: this profile takes {', '.join(taken)}."
    if part not in (None, "mag"):
        return f"Only magnitude images are measured, and this is part-{part}."
    return None


def _with_sidecars(
    scan: Scan,
    sidecars: Sequence[Mapping[str, Any] | None],
    companions: Mapping[str, Path],
    site: str | None = None,
) -> Scan:
    fields = {name: value for each in sidecars for name, value in (each or {}).items()}
    return dataclasses.replace(
        scan,
        metadata=acquisition_fields(fields),
        unread_sidecar=None in sidecars,
        companions=companions,
        site=site or scanner_site(fields),
    )


def _companions(scan: Scan, inheritance: Inheritance) -> dict[str, Path]:
    """The scan's gradient tables, single-band reference and first echo, where it has them."""
    kinds = [(role, f"{scan.suffix}.{role}") for role in GRADIENTS]
    kinds += [(SINGLE_BAND, SINGLE_BAND + extension) for extension in reversed(NIFTI_EXTENSIONS)]
    entities = {"part": "mag", **scan.entities}
    found = {role: file for role, ending in kinds for file in inheritance.files(scan.path, entities, ending)}
    if scan.entities.get("echo", "").isdecimal():
        first = _first_echo(scan, inheritance.beside(scan.path))
        found |= {"first_echo": scan.path.with_name(first)} if first != scan.path.name else {}
    return found


def _first_echo(scan: Scan, neighbours: Sequence[str]) -> str:
    """The name of the image that differs from the scan only by having the lowest echo number."""
    echoes = {}
    for name in neighbours:  # sorted, so x.nii.gz replaces x.nii
        entities, suffix = split_name(stem_of(name))
        same_run = {**entities, "echo": scan.entities["echo"]} == scan.entities and suffix == scan.suffix
        if same_run and name.endswith(NIFTI_EXTENSIONS) and entities.get("echo", "").isdecimal():
            echoes[int(entities["echo"])] = name
    return echoes[min(echoes)] if echoes else scan.path.name
