"""Start-up, and studies of 10,000 scans: python -m benchmarks.scale DATA_DIR [startup] [group] [model]

The studies' results are simulated from those of two real scans, whose pictures and pages they link to. Each
participant has a T1w and a BOLD scan at two visits, and a ruined T1w scan is often repeated. Patients and the
young move more, and one of the sites loses signal after an upgrade. `model` writes 18 GB.
"""

import argparse
import dataclasses
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.timing import Cost, command, linked_dataset, timed
from bidsqc.bids.derivatives import DESCRIPTION, page_path, record_path, signature_path
from bidsqc.bids.names import join_name, split_name
from bidsqc.bids.records import read_records, write_record, write_verdict
from bidsqc.core.metric import Measurement, regraded
from bidsqc.core.record import Record
from bidsqc.io.files import write_text
from bidsqc.pipelines import load_pipeline
from bidsqc.reports.panels import panels_path, thumbnail_path
from bidsqc.results.study import by_pipeline
from bidsqc.verdicts.policy import judge_scans

REAL = {
    "anat/sub-real_T1w.nii.gz": "adult/sub-myconnectome/anat/*_T1w.nii.gz",
    "func/sub-real_task-rest_bold.nii.gz": "series/sub-forrest/**/*_bold.nii.gz",
}
SMALL, LARGE, RATED = 1000, 10_000, 300  # scans
VISITS, SCANS_A_SITE, MOST_SITES = 2, 100, 20
MOTION = {"motion_score": 0.16, "fd_mean": 0.13}  # the median of each, in a control of middle age
START, UPGRADE_DAY = date(2021, 1, 1), 700
LOADING = """import sys, time
from bidsqc.api import load_results
imported = time.process_time()
rows = len(load_results(sys.argv[1]))
print(f"load_results, {rows} rows: {time.process_time() - imported:.2f} CPU s; imports: {imported:.1f}")
"""


def time_startup(data: Path, folder: Path) -> None:
    print(f"--help: {min(timed('--help').cpu_seconds for _ in range(5)):.2f} CPU s")
    one_subject = ("participant", "--participant-label", "00000")
    for size in (10, LARGE):
        dataset = linked_dataset(
            folder / f"linked{size}", data / "adult/sub-pet/anat/sub-pet_T1w.nii.gz", size
        )
        # By the second run the scan is unchanged, so this is the start-up alone.
        seconds = min(timed(dataset, folder / "one", *one_subject).cpu_seconds for _ in range(2))
        print(f"start-up for one subject out of {size}: {seconds:.1f} CPU s")


def time_group(data: Path, folder: Path) -> None:
    real = measure_real_scans(data, folder)
    for size in (SMALL, LARGE):
        study = simulate_study(folder, f"mixed{size}", real, size)
        for run in ("first run", "rerun"):
            _report(
                f"group level, {size} scans, {run}", timed(*study, "group", "--compare-by", "group", "age")
            )
    _time_readers(study[1])


def time_new_model(data: Path, folder: Path) -> None:
    """On T1w scans alone, so that the model changes every page."""
    real = [each for each in measure_real_scans(data, folder) if each.suffix == "T1w"]
    bids_dir, out_dir = simulate_study(folder, "structural", real, LARGE)
    timed(bids_dir, out_dir, "group")
    rated = pd.read_csv(out_dir / "group_T1w.tsv", sep="\t").head(RATED)
    rated["rating"] = 4 * rated["motion_score"].rank(ascending=False, pct=True)
    rated.to_csv(folder / "rated.tsv", sep="\t", index=False)
    timed("train", folder / "rated.tsv", "--search", "quick", "--nprocs", 1, "--out", folder / "model")
    cost = timed(bids_dir, out_dir, "group", "--model", folder / "model")
    written = [page.stat().st_size for page in out_dir.glob("sub-*.html") if page.stat().st_nlink == 1]
    _report(f"group level, a new model, {len(written)} pages of {sum(written) / 1e9:.1f} GB in all", cost)


def _time_readers(out_dir: Path) -> None:
    rate = command("rate", out_dir, "--rater", "Ann", "--no-browser")
    with subprocess.Popen(rate, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            assert any("http://" in line for line in server.stdout), "the server ended"
            seconds = sum(psutil.Process(server.pid).cpu_times()[:2])
            print(f"rate, until its link is printed: {seconds:.1f} CPU s")
        finally:
            server.terminate()
    subprocess.run([sys.executable, "-c", LOADING, out_dir], check=True)


def _report(job: str, cost: Cost) -> None:
    print(
        f"{job}: {cost.cpu_seconds:.1f} CPU s, {cost.wall_seconds:.0f} s, {cost.peak_gib:.2f} GiB", flush=True
    )


def measure_real_scans(data: Path, folder: Path) -> list[Record]:
    for name, pattern in REAL.items():
        _link(folder / "real/sub-real" / name, next(data.glob(pattern)))
    timed(folder / "real", folder / "measured", "participant", "--participant-label", "real")
    return read_records(folder / "measured")


def simulate_study(folder: Path, name: str, real: Sequence[Record], size: int) -> tuple[Path, Path]:
    """A dataset of links to the real scans, and an output folder as the participant level leaves it."""
    bids_dir, out_dir, rng = folder / name / "bids", folder / name / "qc", np.random.default_rng(0)
    sites = min(size // SCANS_A_SITE + 1, MOST_SITES)
    people, records = ["participant_id\tsite\tgroup\tage"], []
    for number in range(size // (VISITS * len(real))):
        subject, site, patient, age = f"{number:04}", number % sites, rng.random() < 0.4, rng.uniform(6, 18)
        people.append(f"sub-{subject}\tSite {site + 1:02}\t{'patient' if patient else 'control'}\t{age:.1f}")
        restlessness, first_day = rng.normal(0.45 * patient - 0.07 * (age - 12), 0.5), rng.integers(800)
        days = {"baseline": int(first_day), "year1": int(first_day + rng.normal(365, 20))}
        rows = "".join(f"ses-{label}\t{START + timedelta(day)}\n" for label, day in days.items())
        write_text(bids_dir / f"sub-{subject}/sub-{subject}_sessions.tsv", f"session_id\tacq_time\n{rows}")
        for (session, day), model in ((visit, model) for visit in days.items() for model in real):
            for run in "12":
                entities = {**model.entities, "sub": subject, "ses": session, "run": run}
                records.append(_varied(model, entities, restlessness, site, day, rng))
                _link(bids_dir / records[-1].provenance.source, folder / "real" / model.provenance.source)
                for path_of in (
                    signature_path,
                    thumbnail_path,
                    page_path,
                    lambda each: panels_path(each.name),
                ):
                    if (original := folder / "measured" / path_of(model)).exists():
                        (copy := out_dir / path_of(records[-1])).parent.mkdir(parents=True, exist_ok=True)
                        copy.hardlink_to(original)
                spoilt = any(each.grade != "mild" for each in records[-1].findings.values())
                if not (spoilt and model.suffix == "T1w" and rng.random() < 0.6):
                    break
    write_text(bids_dir / "participants.tsv", "\n".join(people) + "\n")
    write_text(bids_dir / DESCRIPTION, '{"Name": "A simulated study of development"}')
    write_text(out_dir / DESCRIPTION, (folder / "measured" / DESCRIPTION).read_text())
    for pipeline, own in by_pipeline("adult", records):
        verdicts = judge_scans(own, pipeline)
        for record in own:
            write_record(out_dir, record)
            write_verdict(out_dir, record, verdicts[record.name])
    return bids_dir, out_dir


def _varied(
    model: Record,
    entities: dict[str, str],
    restlessness: float,
    site: int,
    day: int,
    rng: np.random.Generator,
) -> Record:
    """A copy of a real record under another name, with its metrics varied by site, person and scan."""
    pipeline, name = load_pipeline("adult", model.datatype), join_name(entities, model.suffix)
    fixed = {each.name for each in pipeline.metrics if each.geometry or each.grading} | {
        "size_t",
        "dummy_trs",
    }
    factors = np.random.default_rng(site).lognormal(0, 0.08, len(model.values))
    factors *= rng.lognormal(0, 0.04, len(factors))
    values = {
        key: value if key in fixed else value * factor
        for (key, value), factor in zip(model.values.items(), factors.tolist(), strict=True)
    }
    values |= {
        key: usual * rng.lognormal(restlessness, 0.6) for key, usual in MOTION.items() if key in values
    }
    if upgraded := site == 0 and day > UPGRADE_DAY:
        values |= {key: 0.85 * values[key] for key in ("snr_total", "tsnr") if key in values}
    record = dataclasses.replace(
        model,
        name=name,
        entities=split_name(name)[0],
        values=values,
        findings=regraded(Measurement(values), pipeline.metrics, {}, pipeline.mimics, every=True).findings,
        site=f"Site {site + 1:02}",
        metadata={"SoftwareVersions": "XA30" if upgraded else "E11"},
        brain_mask=None,
        tissues=None,
        timeseries=None,
    )
    source = str(record_path(record).with_suffix(".nii.gz"))
    provenance = dataclasses.replace(model.provenance, source=source, voxel_sha256=name)
    return dataclasses.replace(record, provenance=provenance)


def _link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target.resolve())


PARTS = {"startup": time_startup, "group": time_group, "model": time_new_model}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default: all")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in args.parts or PARTS:
            PARTS[part](args.data, Path(scratch))
