"""The figures of the shipped T1w verdict model and of `bidsqc train`.

python -m benchmarks.learning DATA_DIR [PART ...]

DATA_DIR holds tables/fetal_reconstructions.csv and tables/mrart.tsv.
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bidsqc.cli.main import main as bidsqc
from bidsqc.learn.evaluation import scored, verdict_counts
from bidsqc.learn.metric_table import read_metric_table
from bidsqc.learn.prediction import predict
from bidsqc.learn.rated_scans import RatedScans
from bidsqc.learn.recipes import Plan, method_fields
from bidsqc.learn.scores import SCORE_NAMES, auc
from bidsqc.learn.training import predict_held_out, train
from bidsqc.pipelines import load_pipeline
from bidsqc.verdicts.model import Description, Model, Predictions
from bidsqc.verdicts.model_files import load_model
from training.adult_verdict import PIPELINES_DIFFER_BY, PLAN, TABLES, rated_study

OTHER_PIPELINES = 20


def show(title: str, study: RatedScans, found: Predictions, about: Description) -> None:
    scores = scored(study, found)
    low, high = scores["intervals"]["auc"]
    numbers = ", ".join(f"{name} {scores[name]:.3f}" for name in ("accuracy", "sensitivity", "f1", "mae"))
    print(f"{title}: {scores['excluded']} of {scores['scans']} excluded")
    print(f"  AUC {scores['auc']:.3f} ({low:.3f} to {high:.3f}), {numbers}")
    print(f"  {verdict_counts(found.p_exclude, study.grades, about)}", flush=True)


def abide(_: Path) -> None:
    """Leave one site out: as measured, and as other pipelines might have measured it."""
    study = rated_study(TABLES / "abide.tsv")
    trained = train(study, PLAN)
    about = trained.model.about
    print(f"review from {about.review_from:.3f}, exclude from {about.exclude_from:.3f}")
    show("ABIDE", study, trained.held_out, about)

    random, before, rows = np.random.default_rng(0), about.decisions(trained.held_out.p_exclude), []
    sites = np.unique(study.sites, return_inverse=True)[1]
    for _ in range(OTHER_PIPELINES):
        factors = (1 + PIPELINES_DIFFER_BY) ** random.uniform(
            -1, 1, (sites.max() + 1, study.metrics.shape[1])
        )
        p_exclude = predict_held_out(
            replace(study, metrics=study.metrics * factors[sites]), trained.folds
        ).p_exclude
        after = about.decisions(p_exclude)
        flipped = (before != after) & (before != "review") & (after != "review")
        caught, lost = (after != "accept")[study.excluded], (after == "exclude")[~study.excluded]
        rows.append((auc(p_exclude, study.excluded), flipped.mean(), caught.mean(), lost.mean()))
    table = pd.DataFrame(rows, columns=["AUC", "accept and exclude swapped", "caught", "wrongly excluded"])
    print(f"each metric off by up to {PIPELINES_DIFFER_BY:.0%}, drawn anew for each site:")
    print(table.agg(["mean", "min", "max"]).round(4))


def ds030(_: Path) -> None:
    """The shipped model on ds030."""
    show_ds030(load_model(load_pipeline("adult").default_model))


def show_ds030(model: Model) -> None:
    """On all of ds030, and on those of its scans that have no ghost."""
    table = pd.read_csv(TABLES / "ds030.tsv", sep="\t", dtype={"subject_id": str})
    study = rated_study(TABLES / "ds030.tsv")
    no_ghost = study.take(~np.isin(study.names, table["subject_id"][table["has_ghost"] == 1]))
    for title, part in (("ds030", study), ("ds030 without ghosts", no_ghost)):
        show(title, part, model.scorer.predict(part.metrics, part.sites, part.subjects), model.about)


def mrart(data: Path) -> None:
    """`bidsqc predict` on MRIQC's table of MR-ART, whose scores run from 1, good, to 3, bad."""
    path = data / "tables" / "mrart.tsv"
    score, found = pd.read_csv(path, sep="\t")["score"].to_numpy(), predict(read_metric_table(path), None)
    p_exclude = found["p_exclude"].to_numpy(dtype=float)
    for title, rows in (("the rest", score > 0), ("good", score != 2)):
        print(f"MR-ART, bad against {title}: AUC {auc(p_exclude[rows], score[rows] == 3):.3f}")
    print(pd.crosstab(score, found["verdict"].to_numpy(), rownames=["score"], colnames=["verdict"]))
    doubted = found["reasons"][found["verdict"] != "accept"]
    print(f"{doubted.str.contains('|'.join(PLAN.features)).sum()} of {len(doubted)} reasons name a metric")


def mriqc(_: Path) -> None:
    """MRIQC's recipe on ABIDE with each site left out in turn, and on ds030."""
    abide = rated_study(TABLES / "abide.tsv")
    features = read_metric_table(TABLES / "abide.tsv").dialect.features
    started = time.process_time()
    trained = train(abide, Plan("adult", ("T1w",), features, **method_fields("mriqc")))
    about, seconds = trained.model.about, time.process_time() - started
    print(f"{len(features)} metrics, {len(about.variants[0].metrics)} kept, {seconds:.0f} CPU s")
    show("ABIDE", abide, trained.held_out, about)
    show_ds030(trained.model)


def fetmrqc(data: Path) -> None:
    """FetMRQC's nested grid on the fetal reconstructions."""
    with tempfile.TemporaryDirectory() as folder:
        table = data / "tables" / "fetal_reconstructions.csv"
        summarise("FetMRQC's grid", table, Path(folder), "--recipe", "fetmrqc")


def summarise(title: str, table: Path, folder: Path, *options: str) -> None:
    """Run `bidsqc train` in this process, and print its held-out scores."""
    started = time.process_time()
    if code := bidsqc(["train", str(table), "--out", str(folder), "--nprocs", "1", *options]):
        raise SystemExit(code)
    found = json.loads((folder / "evaluation.json").read_text())
    scores = {name: round(found[name], 3) for name in SCORE_NAMES}
    rivals = {name: round(each["auc"], 3) for name, each in found["baselines"].items()}
    print(
        title,
        scores,
        found["intervals"]["auc"],
        rivals,
        f"{time.process_time() - started:.0f} CPU s",
        flush=True,
    )


def search(data: Path) -> None:
    """`bidsqc train` with its defaults, in one process."""
    fetal = data / "tables" / "fetal_reconstructions.csv"
    with tempfile.TemporaryDirectory() as folder:
        shuffled, table = Path(folder, "shuffled.csv"), pd.read_csv(fetal)
        table.assign(qcglobal=np.random.default_rng(0).permutation(table["qcglobal"])).to_csv(shuffled)
        abide = TABLES / "abide.tsv"
        runs = [
            (abide, "site"),
            (abide, "subject"),
            (fetal, "subject"),
            (fetal, "site"),
            (shuffled, "subject"),
        ]
        for path, cv in runs:
            summarise(f"{path.name}, {cv}", path, Path(folder), "--cv", cv)


def main() -> None:
    parts = {part.__name__: part for part in (abide, ds030, mrart, mriqc, fetmrqc, search)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)} (default: all)")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments.data)


if __name__ == "__main__":
    main()
