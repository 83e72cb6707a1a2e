"""BIDS names: parsed and built by pybids, with the entities and suffixes of the BIDS schema.

pybids takes a third of a second to import, so it is loaded by the first name that has an entity.
"""

import functools
import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from bidsschematools.schema import load_schema

if TYPE_CHECKING:
    from bids.layout import Entity

NIFTI_EXTENSIONS = (".nii.gz", ".nii")
IMAGE_EXTENSION = re.compile(r"\.(nii|mgz|mgh|img|nrrd|mnc|mha)(\.\w+)*$", re.IGNORECASE)
LABEL = r"(?:[^\W_]|\+)+"  # letters and digits of any alphabet
NAMES_KEPT = 2**16  # pybids takes a tenth of a millisecond for each, and a study repeats them


@functools.cache
def entity_keys() -> dict[str, str]:
    """Each entity's key in file names, by its long name, in the order that BIDS prescribes."""
    schema = load_schema()
    return {name: schema.objects.entities[name].name for name in schema.rules.entities}


@functools.cache
def datatypes() -> frozenset[str]:
    """Every datatype that BIDS has: anat, func, eeg and so on."""
    return frozenset(load_schema().objects.datatypes)


@functools.cache
def bids_suffixes() -> frozenset[str]:
    """Every suffix that BIDS has, whether bidsqc measures such images or not."""
    return frozenset(each.value for each in load_schema().objects.suffixes.values())


def pybids_config(*, numbered: bool = False) -> dict[str, Any]:
    """A pybids configuration with the schema's entities, named by their keys (sub, ses, acq).

    The stock ones would read sub-zoé as "zo", and take entities from the folders above a dataset.
    With `numbered`, indices such as the run are integers, so that run-1 equals run-01.
    """
    entities = []
    for name, key in entity_keys().items():
        is_index = numbered and load_schema().objects.entities[name].format == "index"
        pattern = rf"[/_]{key}-({'[0-9]+' if is_index else LABEL})_[^/]*$"
        entities.append({"name": key, "pattern": pattern, "dtype": "int" if is_index else "str"})
    entities.append({"name": "suffix", "pattern": r"([^/_]*)\.nii$"})
    entities.append({"name": "datatype", "pattern": r"([^/]+)/[^/]+$"})
    return {"name": "bidsqc", "entities": entities}


def scan_name(path: str) -> str:
    """The `bids_name` in the path or name of an image, or of its record or page, however it was typed."""
    name = re.split(r"[/\\]", path.strip())[-1]
    return stem_of(re.sub(r"\.(html|json)$", "", name, flags=re.IGNORECASE))


def stem_of(file_name: str) -> str:
    """The name of an image file on disk, without its extension."""
    return IMAGE_EXTENSION.sub("", file_name)


def split_name(stem: str) -> tuple[dict[str, str], str]:
    """The well-formed entities of a name without extension, by key, and its suffix."""
    *parts, suffix = stem.split("_")
    entities: dict[str, str] = {}
    for part in parts:
        for key, label in _parse(part).items():
            entities.setdefault(key, label)
    return entities, suffix


def join_name(entities: Mapping[str, str], suffix: str) -> str:
    """The name without extension, with its entities in the order that BIDS prescribes."""
    from bids.layout.writing import build_path

    pattern = "".join(f"[{key}-{{{key}}}_]" for key in entity_keys().values() if key in entities)
    return build_path({**entities, "suffix": suffix}, pattern + "[{suffix}]") or ""


def scan_folder(entities: Mapping[str, str], datatype: str) -> PurePosixPath:
    """Where a scan belongs, relative to the dataset: sub-X[/ses-Y]/DATATYPE."""
    return _session_folder(entities.get("sub"), entities.get("ses")) / datatype


def folder_entities(folder: PurePosixPath) -> dict[str, str]:
    """The subject and session that a folder, relative to the dataset, stands for."""
    levels = zip(("sub", "ses"), folder.parts, strict=False)
    return {key: part[4:] for key, part in levels if part.startswith(f"{key}-") and part[4:]}


def naming_fault(source: PurePosixPath, datatype: str) -> str | None:
    """Why a path, relative to the dataset, is not that of a BIDS image of this datatype; or None."""
    stem = stem_of(source.name)
    entities, suffix = split_name(stem)
    if source.name.removeprefix(stem) not in NIFTI_EXTENSIONS:
        return "Only NIfTI files that end in .nii.gz or .nii are measured."
    keys = [match[1] for part in stem.split("_")[:-1] if (match := re.fullmatch(f"([a-z]+)-{LABEL}", part))]
    if unknown := set(keys) - entities.keys():
        return f"The file is misnamed: BIDS has no entity {min(unknown)!r}."
    if "sub" not in entities or len(entities) != stem.count("_") or not suffix.isalnum():
        return "The file is misnamed: BIDS asks for sub-LABEL[_key-value...]_SUFFIX, in letters and digits."
    if keys != [key for key in entity_keys().values() if key in entities]:
        return f"The file is misnamed: BIDS orders its entities as {join_name(entities, suffix)}."
    if suffix not in bids_suffixes():
        spelled = sorted(each for each in bids_suffixes() if each.casefold() == suffix.casefold())
        hint = f" It is spelled {spelled[0]}." if spelled else ""
        return f"The file is misnamed: BIDS has no suffix {suffix!r}.{hint}"
    if source.parent != (folder := scan_folder(entities, datatype)):
        return f"The file is misnamed or misplaced: it lies in {source.parent}/ and belongs in {folder}/."
    return None


@functools.lru_cache(NAMES_KEPT)
def _parse(part: str) -> dict[str, str]:
    """The entity in one part of a name, such as ses-2. A study has far fewer parts than names."""
    if (key := part.partition("-")[0]) not in entity_keys().values():
        return {}
    from bids.layout import parse_file_entities

    return parse_file_entities(f"/{part}_suffix.nii", entities=[_entities()[key]])


@functools.cache
def _entities() -> dict[str, "Entity"]:
    from bids.layout import Config

    return dict(Config.load(pybids_config()).entities)


@functools.lru_cache(NAMES_KEPT)
def _session_folder(subject: str | None, session: str | None) -> PurePosixPath:
    from bids.layout.writing import build_path

    return PurePosixPath(build_path({"sub": subject, "ses": session}, "[sub-{sub}/][ses-{ses}/]."))
