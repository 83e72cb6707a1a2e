"""`bidsqc abo` as a user runs it, on 40 whole scans: python -m benchmarks.abo_command DATA_DIR WORK_DIR

Twenty real scans are the still set. TorchIO's RandomMotion moves each once along j, within a theta of 1, and
no sidecar says so. The first run stops after theta; the second carries on from it and trains the model.
"""

import argparse
import json
import shutil
from pathlib import Path

import nibabel as nb
import numpy as np
import torch
import torchio as tio

from benchmarks.abo_scans import EVERYONE
from benchmarks.timing import timed

SCANS = 20  # in each set
THETA = 1.0


def write_sets(data_dir: Path, work_dir: Path) -> None:
    for folder in ("still", "moving"):
        (work_dir / folder).mkdir(parents=True, exist_ok=True)
    for index in range(SCANS):
        subject = EVERYONE[index % len(EVERYONE)]
        name = f"sub-{subject}_run-{index}_T1w.nii.gz"
        if (work_dir / "moving" / name).exists():
            continue
        source = data_dir / f"adult/sub-{subject}/anat/sub-{subject}_T1w.nii.gz"
        image = nb.as_closest_canonical(nb.squeeze_image(nb.load(source)))
        voxels, spacing = image.get_fdata(dtype=np.float32), nb.affines.voxel_sizes(image.affine)
        nb.Nifti1Image(voxels, image.affine).to_filename(work_dir / "still" / name)
        # TorchIO takes the last axis, and turns the head about the world's origin.
        voxels, spacing = voxels.swapaxes(1, 2).copy(), spacing[[0, 2, 1]]
        centred = nb.affines.from_matvec(np.diag(spacing), -spacing * voxels.shape / 2)
        torch.manual_seed(index)
        moved = tio.RandomMotion(THETA, THETA, 1)(tio.ScalarImage(tensor=voxels[None], affine=centred))
        nb.Nifti1Image(moved.numpy()[0].swapaxes(1, 2), image.affine).to_filename(work_dir / "moving" / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("work_dir", type=Path)
    args = parser.parse_args()
    write_sets(args.data_dir, args.work_dir)
    shutil.rmtree(out := args.work_dir / "out", ignore_errors=True)
    for options in (["--theta-only"], []):
        cost = timed(
            "abo",
            f"--still={args.work_dir}/still",
            f"--moving={args.work_dir}/moving",
            "--out",
            out,
            *options,
        )
        print(f"{options}: {cost.wall_seconds:.0f} s, {cost.cpu_seconds:.0f} CPU s, {cost.peak_gib:.1f} GiB")
    theta = json.loads((out / "theta.json").read_text())
    print(theta["size"], theta["intervals"]["size"], theta["warnings"], (out / "evaluation.json").read_text())


if __name__ == "__main__":
    main()
