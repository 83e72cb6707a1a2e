"""Fits the fetal verdict model to simulated stacks, as measured by the shipped code and network."""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import spearmanr

from bidsqc.core.profile import SHIPPED
from bidsqc.core.progress import Progress
from bidsqc.fetal import faults, learned
from bidsqc.learn.model import Model
from bidsqc.learn.model_files import save_model
from bidsqc.learn.recipes import Recipe
from bidsqc.learn.study import Plan, Study
from bidsqc.learn.training import train
from training.fetal.corpus import unpack
from training.fetal.heads import Brain
from training.fetal.stacks import examples

STACKS_PER_HEAD = 10
HEADS = {"atlas": 5, "validation": 8, "folded": 5, "real": 12}  # of each source of that kind
EXCLUDE_BELOW, POOR_BELOW = 1.0, 2.0  # FetMRQC's bands
# Simulated ratings are exact and would make the odds absurdly sure. People's scatter by about 0.6.
LOGISTIC_SCALE = 0.35
PLAN = Plan(
    profile="fetal",
    suffixes=("T2w",),
    features=tuple(metric.name for metric in (*learned.METRICS, *faults.METRICS)),
    optional=("slice_displacement", "edge_sharpness", "relative_noise", "shading"),
    recipes=[Recipe("blend")],
    caveat="trained on simulation, not on people's ratings",
    trees=40,
)


def simulated_study(corpus: Path) -> Study:
    sources, rng, rows = unpack(corpus), np.random.default_rng(2), []
    with Progress(sum(len(sources[kind]) * heads for kind, heads in HEADS.items()), "Simulating") as progress:
        for kind, heads in HEADS.items():
            for number, source in enumerate(sources[kind]):
                origin = source.as_stack() if kind == "real" else Brain(source, "cpu")
                subject = kind if kind == "real" else f"{kind}{number}"  # the real stacks are of one fetus
                for _ in range(heads):
                    for each in examples(origin, STACKS_PER_HEAD, rng):
                        found = faults.measure(each.stack) | learned.score(each.stack, "cpu")
                        rows.append((found.values, 4 * (1 - each.severity), subject))
                    progress.advance()
    values, ratings, subjects = zip(*rows, strict=True)
    names = np.arange(len(rows)).astype(str)
    return Study(pd.DataFrame(values), np.array(ratings), names, np.array(subjects), np.full(len(rows), ""))


def with_rating_bands(model: Model) -> Model:
    """The same model with odds that follow from its rating, and verdicts that change with the bands."""
    variants = tuple(
        each.model_copy(
            update={"log_odds": tuple((np.array([0, EXCLUDE_BELOW]) - each.rating) / LOGISTIC_SCALE)}
        )
        for each in model.about.variants
    )
    review_from = float(expit((EXCLUDE_BELOW - POOR_BELOW) / LOGISTIC_SCALE))
    changes = {"variants": variants, "review_from": review_from, "exclude_from": 0.5}
    return replace(model, about=model.about.model_copy(update=changes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("out_dir", type=Path, nargs="?", default=SHIPPED / "fetal_verdict")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    study = simulated_study(arguments.corpus)
    trained = train(study, PLAN)
    save_model(with_rating_bands(trained.model), arguments.out_dir)
    predicted = trained.held_out.rating
    error = np.abs(predicted - study.rating).mean()
    print(
        f"{len(study)} stacks, {study.excluded.mean():.0%} below 1; cross-validated Spearman "
        f"{spearmanr(predicted, study.rating).statistic:.3f}, MAE {error:.2f}"
    )


if __name__ == "__main__":
    main()
