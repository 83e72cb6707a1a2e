"""A BOLD run's cost beside AFNI's 3dvolreg: python -m benchmarks.series_speed DATA_DIR PATH_TO_3DVOLREG

With --memory it instead measures a run of 104 x 104 x 72 x 1,200, which needs 2 GB of scratch space, and with
--diffusion two diffusion runs.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import nibabel as nb
import numpy as np

from benchmarks.timing import timed
from bidsqc.core import grids
from bidsqc.core.resources import cap_threads

RUN = "series/sub-forrest/func/sub-forrest_task-task_bold.nii.gz"
DWI_RUN = "series/sub-xa30/dwi/sub-xa30_dwi.nii.gz"
MRIQC_SETTINGS = ("-Fourier", "-twopass", "-zpad", "4")
LONG_SHAPE = (104, 104, 72, 1200)
DWI_SHAPE, DWI_REPEATS = (108, 108, 58), 3  # voxels of 2 mm


def volreg_seconds(program: Path, run: Path, scratch: Path, *settings: str) -> float:
    """The output is not compressed, which is in AFNI's favour."""
    command = [program, *settings, "-overwrite", "-prefix", scratch / "realigned.nii", run]
    _, status, usage = os.wait4(subprocess.Popen(command, stderr=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit("3dvolreg failed.")
    return usage.ru_utime + usage.ru_stime


def cost(scratch: Path, *runs: Path):
    """Of the participant level, pages included, on a dataset of these runs."""
    root = Path(tempfile.mkdtemp(dir=scratch))
    for index, run in enumerate(runs):
        stem = run.name.partition(".")[0]
        name = f"dwi/sub-{index}_dwi" if stem.endswith("dwi") else f"func/sub-{index}_task-a_bold"
        for file in run.parent.glob(f"{stem}.*"):
            link = root / f"bids/sub-{index}/{name}{''.join(file.suffixes)}"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file.resolve())
    (root / "bids/dataset_description.json").write_text(json.dumps({"Name": "Runs", "BIDSVersion": "1.9.0"}))
    return timed(root / "bids", root / "out", "participant", "--nprocs", 1)


def speed(run: Path, program: Path, scratch: Path) -> None:
    image, long = nb.load(run), scratch / "long.nii.gz"
    nb.Nifti1Image(np.tile(np.asarray(image.dataobj), 10), image.affine, image.header).to_filename(long)
    one = cost(scratch, run).cpu_seconds
    ours = (cost(scratch, *[run] * 5).cpu_seconds - one) / 4
    theirs = volreg_seconds(program, run, scratch, *MRIQC_SETTINGS)
    print(
        f"48 volumes: {ours:.2f} CPU s, and {one - ours:.1f} of start-up; 3dvolreg as in MRIQC {theirs:.1f}"
    )
    ours, theirs = cost(scratch, run, long).cpu_seconds - one, volreg_seconds(program, long, scratch)
    print(f"480 volumes: {ours:.1f} CPU s; 3dvolreg with its defaults {theirs:.1f}", flush=True)


def diffusion(run: Path, scratch: Path) -> None:
    """The run as it is, and at the size of a usual research protocol, with fresh noise in each repeat."""
    image, large, rng = nb.load(run), scratch / "large_dwi.nii.gz", np.random.default_rng(0)
    volumes = [grids.resize(each, DWI_SHAPE) for each in np.moveaxis(np.asarray(image.dataobj), -1, 0)]
    data = np.stack([rng.normal(each, 0.1 * volumes[-1].mean()) for each in volumes * DWI_REPEATS], axis=-1)
    affine = image.affine @ np.diag([*np.divide(image.shape[:3], DWI_SHAPE), 1])
    nb.Nifti1Image(np.abs(data), affine, dtype=np.int16).to_filename(large)
    for table in ("bval", "bvec"):
        rows = np.loadtxt(str(run).replace("nii.gz", table), ndmin=2)
        np.savetxt(scratch / f"large_dwi.{table}", np.tile(rows, DWI_REPEATS))
    one = cost(scratch, run).cpu_seconds
    print(f"{image.shape}: {(cost(scratch, *[run] * 4).cpu_seconds - one) / 3:.1f} CPU s")
    print(f"{data.shape}: {cost(scratch, run, large).cpu_seconds - one:.1f} CPU s")


def memory(run: Path, scratch: Path) -> None:
    """The run's central 208 mm, where the brain fills as much of the view as at 2 mm."""
    data = np.asarray(nb.load(run).dataobj)[5:75, 5:75]
    volumes = [grids.resize(each, LONG_SHAPE[:3]) / 4 for each in np.moveaxis(data, -1, 0)]
    header = nb.Nifti1Image(np.zeros((1, 1, 1, 1), np.int16), np.diag([2, 2, 2, 1])).header
    header.set_data_shape(LONG_SHAPE)
    header.set_data_offset(352)
    with (scratch / "long.nii").open("wb") as file:
        header.write_to(file)
        for index in range(LONG_SHAPE[3]):
            file.write(volumes[index % len(volumes)].astype(np.int16).tobytes("F"))
    found = cost(scratch, scratch / "long.nii")
    print(f"{' x '.join(map(str, LONG_SHAPE))}: {found.peak_gib:.2f} GiB, {found.cpu_seconds:.0f} CPU s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("volreg", type=Path, nargs="?", default="3dvolreg")
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--diffusion", action="store_true")
    arguments = parser.parse_args()
    cap_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        if arguments.memory:
            memory(arguments.data / RUN, Path(folder))
        elif arguments.diffusion:
            diffusion(arguments.data / DWI_RUN, Path(folder))
        else:
            speed(arguments.data / RUN, arguments.volreg, Path(folder))
