"""Verdicts on real scans with faults added: `python -m benchmarks.findings DATA_DIR RESULTS.jsonl`.

Every case is written as a file, and measured and judged as a user's would be. Each result is appended to
RESULTS.jsonl, so a run that was stopped goes on where it left off. The measures and their grades were set
on the "tuning" heads and mended on the "mending" ones. docs/figures.md has the "held-out" ones.
"""

import argparse
import dataclasses
import functools
import itertools
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import nibabel as nb
import numpy as np
import pandas as pd
import torch

from benchmarks.findings_faults import DISEASES, FAULTS, HARMLESS, Source
from bidsqc import api
from bidsqc.anat import artifacts
from bidsqc.anat.anatomy import Anatomy
from bidsqc.anat.artifacts.scene import Scene
from bidsqc.anat.pipeline import STRUCTURAL
from bidsqc.core.errors import BidsqcError
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings
from bidsqc.core.volume import Volume
from bidsqc.io.nifti import read_image
from training.anatomy import anatomy_of
from training.artifacts import with_contrast

# The scans that get faults. "A as B" is the T1w scan A, redrawn in the contrast B: the real T2w and FLAIR
# scans all have thick slices.
SOURCES = {
    "held-out": {
        "T1w": ("uts_T1w", "aomic_T1w", "lowres_T1w", "fs02_T1w"),
        "T2w": ("slab_T2w", "colin_T1w as T2w", "ms01_ses-1_T2w"),
        "FLAIR": ("ms01_ses-1_FLAIR", "seg3d_T1w as FLAIR"),
    },
    "mending": {
        "T1w": (
            "ms20_ses-2_T1w",
            "988653_acq-standard_T1w",
            "clinical_T1w",
            "986786_acq-standard_T1w",
            "hnu_T1w",
        ),
        "T2w": ("clinical_T2w", "fs04_T1w as T2w"),
        "FLAIR": ("ms20_ses-2_FLAIR", "fs01_T1w as FLAIR", "clinical_FLAIR"),
    },
    "tuning": {
        "T1w": ("adi_T1w", "niivue_T1w", "ms01_ses-2_T1w"),
        "T2w": ("ms01_ses-2_T2w", "adi_T1w as T2w"),
        "FLAIR": ("ms01_ses-2_FLAIR", "adi_T1w as FLAIR"),
    },
}
# No real PDw scan was at hand. Two of these heads have voxels of 1.5 and 2 mm.
AS_PDW = tuple(f"{name}_T1w as PDw" for name in ("robex", "lowres", "uts", "hnu"))
PARTS = ("unspoilt", "faults", "harmless", "disease", "strengths")
FORMS_EACH = 3  # of each fault on each contrast
WEAKER = 0.5
TOLERANCE = 0.01  # `quality` is written with two decimals


@dataclasses.dataclass(frozen=True)
class Case:
    source: str
    part: str
    change: str = ""
    form: str = ""
    strength: float = 0.0

    @property
    def suffix(self) -> str:
        return self.source.replace(" ", "_").rpartition("_")[2]


def scans(data_dir: Path) -> dict[str, Path]:
    paths = (
        path for name in ("adult", "clinical", "moving") for path in (data_dir / name).rglob("sub-*.nii.gz")
    )
    return {path.name.removeprefix("sub-").removesuffix(".nii.gz"): path for path in sorted(paths)}


def cases(data_dir: Path, heads: str) -> Iterator[Case]:
    """The forms of each fault take turns, and so do the scans of each contrast."""
    yield from (Case(name, "unspoilt") for name in (*scans(data_dir), *AS_PDW))
    forms = {fault: itertools.cycle(each) for fault, (_, each) in FAULTS.items()}
    for sources in SOURCES[heads].values():
        yield from (Case(name, "unspoilt") for name in sources if " as " in name)
        turns = itertools.cycle(sources)
        for index, fault in enumerate(FAULTS):
            strong = [Case(next(turns), "faults", fault, next(forms[fault]), 1.0) for _ in range(FORMS_EACH)]
            yield from strong
            yield dataclasses.replace(strong[index % FORMS_EACH], part="strengths", strength=WEAKER)
        yield from (Case(source, "harmless", change) for source in sources[:2] for change in HARMLESS)
        yield from (Case(next(turns), "disease", change) for change in DISEASES)


@functools.lru_cache(maxsize=1)
def prepared(path: Path) -> Anatomy:
    name = path.name.removesuffix(".nii.gz")
    scan = Scan(path, name, name.rpartition("_")[2])
    return anatomy_of(scan, read_image(path).volume, None, MeasurementSettings(device="cpu"))


@functools.lru_cache(maxsize=1)
def source_of(path: Path, redrawn: str) -> Source:
    anatomy = prepared(path)
    image = with_contrast(anatomy.image, anatomy.labels, redrawn) if redrawn else anatomy.image
    return Source(image, anatomy.brain)


def change_of(case: Case) -> Callable[[Source], Volume]:
    if case.part == "unspoilt":
        return lambda source: source.image
    if case.part == "harmless":
        return HARMLESS[case.change]
    if case.part == "disease":
        return lambda source: DISEASES[case.change](source, case.suffix)
    return lambda source: FAULTS[case.change][1][case.form](source, case.strength)


def outcome(case: Case, paths: dict[str, Path], folder: Path) -> dict[str, object]:
    name, _, redrawn = case.source.partition(" as ")
    path = paths[name]
    if redrawn or case.part != "unspoilt":
        image = change_of(case)(source_of(path, redrawn))
        path = folder / f"sub-case_{case.suffix}.nii"
        nb.Nifti1Image(image.data, image.affine).to_filename(path)
    try:
        record = api.measure(path, device="cpu")
    except BidsqcError as error:
        return {"verdict": "failed", "quality": 0.0, "findings": {}, "reason": str(error)}
    verdict = api.judge(record)
    return {
        "verdict": verdict.decision,
        "quality": verdict.quality,
        "first": verdict.grounds[0].flag,
        "reason": verdict.reasons[0],
        "findings": {flag: round(each.severity, 2) for flag, each in record.findings.items()},
        "severities": {
            each.name: round(each.severity(record.values[each.name], {}), 2)
            for each in STRUCTURAL.metrics
            if each.grading and each.name in record.values
        },
    }


def listed(rows: pd.DataFrame, *columns: str) -> None:
    if len(rows):
        print(rows[["source", "change", "form", *columns]].to_string(index=False), end="\n\n")


def report_faults(rows: pd.DataFrame) -> None:
    rows = rows.assign(
        accepted=rows["verdict"] == "accept",
        excluded=rows["verdict"] == "exclude",
        right_first=rows["first"] == [FAULTS[each][0] for each in rows["change"]],
        cases=1,
    )
    counts = ["cases", "accepted", "excluded", "right_first"]
    for key in ("change", "suffix"):
        print(rows.groupby(key, sort=False)[counts].sum().to_string(), end="\n\n")
    print("All faults:", rows[counts].sum().to_dict())
    listed(rows[~rows["excluded"] | ~rows["right_first"]], "verdict", "findings")


def report_strengths(table: pd.DataFrame) -> None:
    keys = ["source", "change", "form"]
    ladders = table.merge(table.loc[table["part"] == "strengths", keys].drop_duplicates()).sort_values(
        [*keys, "strength"]
    )
    ladders["rise"] = ladders["quality"] - ladders.groupby(keys)["quality"].shift().fillna(
        ladders["quality_before"]
    )
    rises = ladders[ladders["rise"] > TOLERANCE]
    print(f"Quality rises in {len(rises)} of {len(ladders)} steps to a stronger fault")
    listed(rises, "strength", "rise")


def report_unchanged(rows: pd.DataFrame, title: str) -> None:
    rows = rows.assign(moved=(rows["quality"] - rows["quality_before"]).abs())
    other = rows["verdict"] != rows["verdict_before"]
    print(f"{title}: {other.sum()} of {len(rows)} verdicts change")
    moved = rows["moved"]
    print(f"Quality moves by at most {moved.max():.2f}, and by over 0.3 in {(moved > 0.3).sum()}")
    listed(rows[other | (rows["moved"] > 0.3)], "verdict_before", "verdict", "moved", "findings")


def report_unspoilt(rows: pd.DataFrame) -> None:
    redrawn = rows["source"].str.contains(" as ")
    print("Redrawn in another contrast:")
    listed(rows[redrawn], "verdict", "quality", "findings")
    rows = rows[~redrawn]
    moving = rows["source"].str.contains("headmotion")
    print("Unspoilt scans:", rows.loc[~moving, "verdict"].value_counts().to_dict())
    listed(rows[(rows["verdict"] != "accept") & ~moving], "verdict", "reason")
    print("Still and nodding:")
    listed(rows[rows["source"].str.contains("_acq-")], "verdict", "quality", "findings")


def report(table: pd.DataFrame) -> None:
    unspoilt = table[table["part"] == "unspoilt"]
    before = unspoilt[["source", "verdict", "quality"]]
    table = table.merge(before, on="source", how="left", suffixes=("", "_before"))
    reports = {
        "unspoilt": report_unspoilt,
        "faults": report_faults,
        "harmless": functools.partial(report_unchanged, title="Harmless changes"),
        "disease": functools.partial(report_unchanged, title="Painted disease"),
        "strengths": lambda _: report_strengths(table),
    }
    for part, show in reports.items():
        if len(rows := table[table["part"] == part]):
            show(rows)


def report_cost(path: Path) -> None:
    anatomy, seconds = prepared(path), []
    for _ in range(3):
        started = time.process_time()
        artifacts.examine(Scene(anatomy.image, anatomy.brain, anatomy.fit, anatomy.template))
        seconds.append(time.process_time() - started)
    print(f"The artifact measures take {np.median(seconds):.2f} CPU s on {path.name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--heads", choices=SOURCES, default="held-out")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS, help="none: only report")
    args = parser.parse_args()
    torch.set_num_threads(1)
    paths = scans(args.data_dir)
    args.results.touch()
    rows = [json.loads(line) for line in args.results.read_text().splitlines()]
    done = {Case(**{field.name: row[field.name] for field in dataclasses.fields(Case)}) for row in rows}
    waiting = [
        each for each in cases(args.data_dir, args.heads) if each.part in args.parts and each not in done
    ]
    with tempfile.TemporaryDirectory() as folder, args.results.open("a", buffering=1) as results:
        for case in sorted(dict.fromkeys(waiting), key=lambda each: each.source):
            rows.append(
                dataclasses.asdict(case) | {"suffix": case.suffix} | outcome(case, paths, Path(folder))
            )
            results.write(json.dumps(rows[-1]) + "\n")
    pd.set_option("display.max_colwidth", 150)
    report(pd.DataFrame(rows))
    report_cost(paths["pet_T1w"])


if __name__ == "__main__":
    main()
