"""The cost of a scan, and of a table: python -m benchmarks.speed DATA_DIR [PART ...] [--beside SOURCE_DIR]

SOURCE_DIR holds another version's `bidsqc` package, such as `git archive 216dfe7` gives for 0.1.0. That
version's own dependencies must be installed.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import nibabel as nb
import numpy as np
import pandas as pd
import psutil
from scipy import ndimage

from benchmarks.timing import Cost, command, linked_dataset, timed

PET = "adult/sub-pet/anat/sub-pet_T1w.nii.gz"
LOW_RESOLUTION = "adult/sub-lowres/anat/sub-lowres_T1w.nii.gz"
FURTHER_SCANS = 3
ROUNDS = 3
THROUGHPUT_SCANS = 16
MEMORY_SCANS = 100
PREDICTED_ROWS = 100_000


def scan(data: Path, folder: Path, beside: Path | None) -> None:
    """A cold run and each further scan. The versions take turns, and the medians count."""
    versions = {"this version": None, **({"the other": beside} if beside else {})}
    datasets = [linked_dataset(folder / f"in{count}", data / PET, count) for count in (1, 1 + FURTHER_SCANS)]
    costs: dict[str, list[list[Cost]]] = {name: [] for name in versions}
    for _ in range(ROUNDS):
        for name, source in versions.items():
            costs[name].append([_measured(each, folder, "--nprocs", 1, source=source) for each in datasets])
    for name, rounds in costs.items():
        cold = statistics.median(one.cpu_seconds for one, _ in rounds)
        further = statistics.median(more.cpu_seconds - one.cpu_seconds for one, more in rounds)
        peak = max(more.peak_gib for _, more in rounds)
        print(f"{name}: cold {cold:.2f} CPU s, each further {further / FURTHER_SCANS:.2f}, {peak:.2f} GiB")


def cores(data: Path, folder: Path, _: Path | None) -> None:
    """What `bidsqc check` waits for: its first answer, and then each further one."""
    files = sorted(linked_dataset(folder / "in", data / PET, 2 + FURTHER_SCANS).rglob("*.nii.gz"))
    waits: dict[int, list[np.ndarray]] = {1: [], 2: []}
    for _round in range(ROUNDS):
        for threads, rounds in waits.items():
            started, arguments = time.perf_counter(), command("check", *files, "--json", "--nprocs", threads)
            with subprocess.Popen(arguments, stdout=subprocess.PIPE) as run:
                rounds.append(np.diff([started, *(time.perf_counter() for _line in run.stdout or ())]))
    further = {threads: np.median(np.array(rounds)[:, 1:]) for threads, rounds in waits.items()}
    for threads, rounds in waits.items():
        cold = np.median(np.array(rounds)[:, 0])
        print(f"{threads} threads: cold {cold:.2f} s, each further scan {further[threads]:.2f} s")
    print(f"two cores are {further[1] / further[2]:.2f} times as fast")


def rerun(data: Path, folder: Path, _: Path | None) -> None:
    """Both levels, with nothing to measure."""
    arguments = (
        linked_dataset(folder / "in", data / LOW_RESOLUTION, 4),
        folder / "out",
        "participant",
        "group",
    )
    _, *again = (timed(*arguments).wall_seconds for _ in range(1 + ROUNDS))
    print(f"a rerun on 4 scans: {statistics.median(again):.2f} s")


def fine(data: Path, folder: Path, _: Path | None) -> None:
    """The same head in voxels of half the size."""
    image = nb.load(data / PET)
    voxels = ndimage.zoom(np.asarray(image.dataobj, np.float32), 2, order=1).astype(np.int16)
    nb.Nifti1Image(voxels, image.affine @ np.diag([0.5, 0.5, 0.5, 1])).to_filename(folder / "fine.nii.gz")
    cost = _measured(linked_dataset(folder / "in", folder / "fine.nii.gz", 1), folder, "--nprocs", 1)
    print(f"{voxels.shape} voxels: {cost.cpu_seconds:.1f} CPU s, {cost.peak_gib:.2f} GiB")


def workers(data: Path, folder: Path, _: Path | None) -> None:
    dataset = linked_dataset(folder / "in", data / PET, THROUGHPUT_SCANS)
    one, two = (_measured(dataset, folder, "--nprocs", count).wall_seconds for count in (1, 2))
    print(f"{THROUGHPUT_SCANS} scans, start-up included: {one:.0f} s with one worker, {two:.0f} s with two")


def memory(data: Path, folder: Path, _: Path | None) -> None:
    dataset = linked_dataset(folder / "in", data / LOW_RESOLUTION, MEMORY_SCANS)
    arguments = command(dataset, folder / "out", "participant", "--nprocs", 1, "--shard", "1/1")
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as run:
        process = psutil.Process(run.pid)
        sizes = [process.memory_info().rss / 2**30 for line in run.stderr or () if "Measuring" in line]
    for start in range(0, MEMORY_SCANS, 25):
        print(f"after scans {start + 1} to {start + 25}: at most {max(sizes[start : start + 25]):.2f} GiB")


def predict(_data: Path, folder: Path, _: Path | None) -> None:
    """Rows drawn from ABIDE's table."""
    abide = pd.read_csv(Path(__file__).parents[1] / "training/data/abide.tsv", sep="\t")
    table = abide.sample(PREDICTED_ROWS, replace=True, random_state=0).assign(
        subject_id=range(PREDICTED_ROWS)
    )
    table.to_csv(folder / "table.tsv", sep="\t", index=False)
    cost = timed("predict", folder / "table.tsv", "--out", folder / "verdicts.tsv")
    print(f"{PREDICTED_ROWS} rows: {cost.cpu_seconds:.0f} CPU s, {cost.peak_gib:.2f} GiB")


def _measured(dataset: Path, folder: Path, *options: object, source: Path | None = None) -> Cost:
    """The participant level alone, which a shard is in every version, into a new folder."""
    return timed(
        dataset, tempfile.mkdtemp(dir=folder), "participant", "--shard", "1/1", *options, source=source
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scan, cores, rerun, fine, predict, workers, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"of {', '.join(parts)}")
    parser.add_argument("--beside", type=Path, metavar="SOURCE_DIR")
    args = parser.parse_args()
    for name in args.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](args.data.resolve(), Path(scratch), args.beside)
