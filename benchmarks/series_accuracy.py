"""The BOLD and diffusion pipelines on real runs, with simulated faults.

python -m benchmarks.series_accuracy DATA_DIR [references] [motion] [slabs] [faults] [tables] [ratings]
"""

import dataclasses
import functools
import json
import math
import sys
import tempfile
from pathlib import Path

import nibabel as nb
import numpy as np
import pandas as pd

from bidsqc.core.metric import Measurement
from bidsqc.core.resources import cap_threads
from bidsqc.series import realignment
from bidsqc.series.acquisition import load_dwi
from bidsqc.series.bold import protocol_factor
from bidsqc.series.findings import dwi_faults
from bidsqc.series.metrics import BOLD_METRICS
from bidsqc.series.tensors import describe_rearrangement
from tests.series import damage, phantoms

NAMES = ("forrest", "ds205s03", "canon", "xa30", "uih")
COMPARED = ("efc", "fber", "snr", "tsnr", "dvars_nstd", "dvars_std", "dvars_vstd", "gcor", "aor")
VOLUMES = 24  # of a BOLD run, where faults are added
SLABS_MM = (15, 30, 50)
DEGREES = np.repeat([1, 180 / np.pi], 3)


class RealRun:
    """In RAS order, with the table of `sub-canon` put right."""

    def __init__(self, data_dir: Path, name: str, scratch: Path) -> None:
        path = next(data_dir.glob(f"series/sub-{name}/*/*.nii.gz"))
        stem, stored = str(path).removesuffix(".nii.gz"), nb.load(path)
        image = nb.as_closest_canonical(stored)
        self.name, self.scratch, self.diffusion = name, scratch, stem.endswith("dwi")
        self.data, self.affine = image.get_fdata(dtype=np.float32), image.affine
        self.spacing = nb.affines.voxel_sizes(image.affine)
        self.metadata = json.loads(Path(f"{stem}.json").read_text())
        if self.diffusion:  # reversing x leaves a .bvec file as it is
            assert nb.aff2axcodes(stored.affine)[1:] == ("A", "S")
            self.b_values, self.rows = np.loadtxt(f"{stem}.bval"), np.loadtxt(f"{stem}.bvec")
            self.rows[2] *= -1 if name == "canon" else 1

    def scan(self, data, affine=None):
        affine = self.affine if affine is None else affine
        if self.diffusion:
            scan = phantoms.save_dwi(self.scratch, data, self.b_values, self.rows, affine)
        else:
            scan = phantoms.save_bold(self.scratch, data, affine)
        return dataclasses.replace(scan, metadata=self.metadata)

    def measure(self, data):
        return phantoms.measure(self.scan(data))

    @functools.cached_property
    def clean(self):
        return self.measure(self.data)


def references(runs: dict[str, RealRun], data_dir: Path) -> None:
    for run in runs.values():
        print(run.name, {flag: each.grade for flag, each in run.clean[0].findings.items()})
    theirs = pd.read_csv(data_dir / "reference/series/mriqc-24_ds205_group_bold.tsv", sep="\t").iloc[0]
    for name in COMPARED:
        ours = runs["ds205s03"].clean[0].values[name]
        print(f"{name}: {ours:.4g}, MRIQC {theirs[name]:.4g}, {ours / theirs[name] - 1:+.1%}")
    afni = pd.read_csv(data_dir / "reference/series/sub-forrest_3dvolreg.tsv", sep="\t").to_numpy()
    steps = realignment.framewise_displacement(np.roll(afni, 3, axis=1) / DEGREES)
    own = runs["forrest"].clean[1].displacement
    print(f"Mean FD: {own.mean():.3f} mm, AFNI {steps.mean():.3f}, r = {np.corrcoef(own, steps)[0, 1]:.2f}")


def motion(runs: dict[str, RealRun], _: Path) -> None:
    """Every volume but the first is moved. The head's own motion, as measured without that, is taken out."""
    for run in runs.values():
        data = run.data[..., :VOLUMES]
        added = np.random.default_rng(0).uniform(-2, 2, (data.shape[3], 6))
        added[0] = 0
        both, own = (
            np.array([damage.pose(each) for each in prepared.motion[: len(added)] * DEGREES])
            for prepared in (run.measure(damage.moved(data, run.spacing, added))[1], run.clean[1])
        )
        errors = np.abs(realignment.parameters(both @ np.linalg.inv(own), 0) * DEGREES - added)[1:]
        shifts, turns = errors[:, :3], errors[:, 3:]
        print(
            f"{run.name}: mean {shifts.mean():.3f} mm and {turns.mean():.3f} degrees, "
            f"largest {shifts.max():.3f} and {turns.max():.3f}",
            flush=True,
        )


def slabs(runs: dict[str, RealRun], _: Path) -> None:
    """Mean FD in slabs that are cut from a run at three heights. Thin ones report none; this is why."""
    for run in (runs["forrest"], runs["ds205s03"]):
        data = run.data[..., :VOLUMES]
        print(f"{run.name}, whole: {run.measure(data)[0].values['fd_mean']:.2f} mm")
        for thickness_mm in SLABS_MM:
            count = math.ceil(thickness_mm / run.spacing[2])
            starts = (int(share * (data.shape[2] - count)) for share in (0.3, 0.5, 0.7))
            motions = (run.measure(data[:, :, start : start + count])[1].motion for start in starts)
            means = (realignment.framewise_displacement(each).mean() for each in motions)
            print(f"  {count * run.spacing[2]:.0f} mm:", *(f"{each:.2f}" for each in means), flush=True)


def faults(runs: dict[str, RealRun], _: Path) -> None:
    for run in runs.values():
        data, middle = run.data[..., :VOLUMES], run.data.shape[2] // 2
        packet = slice(2, None, data.shape[2] // 3)
        cases = [
            ("motion", damage.jerked(data, run.spacing, [4, 9], 1.5)),
            ("lost_slices", damage.dropped(data, [(middle, 5)], 0.6)),
            ("lost_slices", damage.dropped(data, [(packet, volume) for volume in (0, 3, 8)], 0.3)),
            ("stripes", damage.spiked(data, [(middle, 0), (middle + 2, 7)], 0.2)),
        ]
        if not run.diffusion:
            cases += [
                ("ghosting", damage.ghosted(data, 0.1)),
                ("noisy", damage.noisy(data, run.clean[0].values["summary_fg_median"] / 12)),
                ("brain_cut", data[:, :, : middle + 3]),
            ]
        found = [(flag, phantoms.faults(run.measure(damaged)[0])) for flag, damaged in cases]
        wrong = [each for each in found if each[1] != [each[0]]]
        print(f"{run.name}: {len(found) - len(wrong)} of {len(found)} right", *wrong, flush=True)


def tables(runs: dict[str, RealRun], _: Path) -> None:
    """A flip or swap does not change the realignment, so each storage order is realigned once."""
    for run in (runs["canon"], runs["xa30"]):
        for side in (1, -1):
            image = nb.Nifti1Image(run.data, run.affine).as_reoriented([[0, side], [1, 1], [2, 1]])
            scan = run.scan(image.get_fdata(), image.affine)
            record, prepared = run.clean if side == 1 else phantoms.measure(scan)
            gains, named = [], 0
            for wrong in damage.rearrangements():
                np.savetxt(scan.companions["bvec"], wrong @ run.rows)
                gradients = load_dwi(scan).image.gradients
                changed = dataclasses.replace(prepared, gradients=gradients, vectors=gradients.vectors)
                finding = dwi_faults(scan, changed, Measurement()).findings.get("gradients_suspect")
                named += bool(finding) and f"by {describe_rearrangement(wrong.T)[1]}." in finding.message
                gains.append(changed.coherence.gain)
            print(
                f"{run.name}, {''.join(nb.aff2axcodes(image.affine))}: {named} of {len(gains)} named, gains "
                f"from {min(gains):.0f}%; the right table has {phantoms.faults(record) or 'no fault'}",
                flush=True,
            )


def ratings(_: dict[str, RealRun], data_dir: Path) -> None:
    """The limits on MRIQC's values for the HCPh runs, whose images are not at hand. Below 1.5 is exclude."""
    table = pd.read_csv(data_dir / "reference/series/hcph_rated_bold.tsv", sep="\t")
    grids = zip(table[["spacing_x", "spacing_y", "spacing_z"]].to_numpy(), table["spacing_tr"], strict=True)
    table["tsnr_adjusted"] = table["tsnr"] * [protocol_factor(*each) for each in grids]
    graded = [each for each in BOLD_METRICS if each.grading and each.name in table]
    severities = pd.DataFrame({each.name: table[each.name].map(each.grading.severity) for each in graded})
    verdicts = pd.cut(severities.max(axis=1), [0, 2, 3, np.inf], False, ["accept", "review", "exclude"])
    print(pd.crosstab(verdicts, np.where(table["rating"] < 1.5, "rated exclude", "rated usable")))
    print(severities.corrwith(table["rating"], method="spearman").round(2).to_dict())


if __name__ == "__main__":
    cap_threads(1)
    parts = {each.__name__: each for each in (references, motion, slabs, faults, tables, ratings)}
    with tempfile.TemporaryDirectory() as folder:
        real = {name: RealRun(Path(sys.argv[1]), name, Path(folder)) for name in NAMES}
        for part in sys.argv[2:] or parts:
            parts[part](real, Path(sys.argv[1]))
