"""Finding a dataset's anatomical images with pybids."""

import dataclasses
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from bids.layout import BIDSLayout, BIDSLayoutIndexer

from bidsqc.core.errors import DataError, InputError
from bidsqc.core.scan import Scan
from bidsqc.core.settings import Selection
from bidsqc.dataset.metadata import Sidecars, acquisition_fields, scanner_site
from bidsqc.dataset.names import (
    IMAGE_EXTENSION,
    anat_folder,
    folder_entities,
    naming_fault,
    split_name,
    stem_of,
)
from bidsqc.dataset.participants import read_sites
from bidsqc.dataset.selection import selects

logger = logging.getLogger(__name__)

NOT_SCANS = ("defacemask", "mask", "dseg", "probseg")
NOT_INDEXED = re.compile(r"/\.|\.(json|tsv)$|/(func|dwi|fmap|perf|pet|eeg|ieeg|meg|beh|micr|nirs|mrs)$")
# Up to this many subjects, an index of each one's folder is quicker than a pass over the whole dataset.
FEW_SUBJECTS = 16


def find_scans(bids_dir: Path, selection: Selection, suffixes: Sequence[str]) -> list[Scan]:
    """The selected scans that can be measured, with their metadata and sites."""
    return describe(bids_dir, [scan for scan in list_scans(bids_dir, selection, suffixes) if not scan.skip])


def list_scans(bids_dir: Path, selection: Selection, suffixes: Sequence[str]) -> list[Scan]:
    """Every selected image, by name alone. One that will not be measured says why in `skip`."""
    scans: dict[str, Scan] = {}
    # In reverse, so that of x.nii and x.nii.gz the second keeps its name.
    for source in sorted(_index(bids_dir, selection.subjects), reverse=True):
        scan = _scan(bids_dir, source, suffixes)
        if scan.suffix in NOT_SCANS:
            continue
        if scan.name in scans:
            twin = scans[scan.name].path.name
            name = scan.name + source.name.removeprefix(stem_of(source.name))
            scan = dataclasses.replace(scan, name=name, skip=scan.skip or f"{twin} has the same BIDS name.")
        scans[scan.name] = scan
    return [scan for _, scan in sorted(scans.items()) if selects(selection, scan.entities, scan.suffix)]


def describe(bids_dir: Path, scans: Sequence[Scan]) -> list[Scan]:
    """Add each scan's acquisition fields and site."""
    try:
        sites = read_sites(bids_dir)
    except (DataError, InputError) as error:
        logger.warning("%s The group level will need this put right.", error)
        sites = {}
    sidecars, described = Sidecars(bids_dir), []
    for scan in scans:
        fields = sidecars.fields(scan.path, scan.entities, scan.suffix)
        site = sites.get(scan.entities["sub"]) or scanner_site(fields)
        described.append(dataclasses.replace(scan, metadata=acquisition_fields(fields), site=site))
    return described


def subject_labels(bids_dir: Path) -> list[str]:
    try:
        with os.scandir(bids_dir) as entries:
            return [entry.name[4:] for entry in entries if entry.name.startswith("sub-") and entry.is_dir()]
    except OSError as error:
        raise InputError(f"Cannot read the dataset {bids_dir}: {error.strerror}.") from error


def _index(bids_dir: Path, subjects: Sequence[str]) -> list[PurePosixPath]:
    """The image files of these subjects, or of all, relative to the dataset."""
    present = set(subject_labels(bids_dir))
    wanted = present.intersection(subjects) if subjects else present
    if len(wanted) <= FEW_SUBJECTS:
        roots, ignore = [bids_dir / f"sub-{label}" for label in wanted], [NOT_INDEXED]
    else:
        labels = "|".join(map(re.escape, wanted)) if subjects else "[^/]*"
        roots, ignore = [bids_dir], [NOT_INDEXED, re.compile(f"^/(?!sub-({labels})(/|$))")]
    sources = []
    for root in roots:
        # Validation drops a misnamed file without a word, and here it must be listed.
        indexer = BIDSLayoutIndexer(validate=False, index_metadata=False, ignore=ignore)
        layout = BIDSLayout(root, validate=False, indexer=indexer)
        for file in layout.get_files():
            if IMAGE_EXTENSION.search(file):
                sources.append(
                    PurePosixPath(*root.relative_to(bids_dir).parts, os.path.relpath(file, layout.root))
                )
    return sources


def _scan(bids_dir: Path, source: PurePosixPath, suffixes: Sequence[str]) -> Scan:
    name = stem_of(source.name)
    entities, suffix = split_name(name)
    placed = folder_entities(source.parent)
    if source.parent != anat_folder(placed) or anat_folder(entities) != source.parent:
        name = "_".join([*source.parent.parts, name])  # another folder may hold the same name
    entities = {key: label for key, label in entities.items() if key != "ses"} | placed
    skip = naming_fault(source) or _unsupported(entities.get("part"), suffix, suffixes)
    return Scan(bids_dir / source, name, suffix, entities, skip=skip)


def _unsupported(part: str | None, suffix: str, suffixes: Sequence[str]) -> str | None:
    if suffix not in suffixes:
        return f"{suffix} images are not measured: this profile takes {', '.join(suffixes)}."
    if part not in (None, "mag"):
        return f"Only magnitude images are measured, and this is part-{part}."
    return None
