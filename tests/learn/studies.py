"""Simulated studies whose ratings follow their metrics."""

from pathlib import Path

import numpy as np
import pandas as pd

from bidsqc.core.findings import flagged
from bidsqc.core.record import Provenance, Record
from bidsqc.learn.rated_scans import RatedScans
from bidsqc.learn.recipes import Plan, Recipe
from bidsqc.ratings.scales import BAND_NAMES, ZERO_TO_FOUR

ABIDE = Path(__file__).parents[2] / "training" / "data" / "abide.tsv"
FEATURES = ("cjv", "efc", "snr_wm", "summary_bg_mean", "wm2max")


def simulated_table(subjects=40, runs=2, sites=3, seed=0):
    """Low snr_wm and high cjv are bad; wm2max tells the site; the rest is noise."""
    random = np.random.default_rng(seed)
    subject = np.repeat(np.arange(subjects), runs)
    rating = random.uniform(0, 4, len(subject)).round(2)
    noise = random.normal(size=(5, len(subject)))
    return pd.DataFrame(
        {
            "bids_name": [f"sub-{s + 1:02}_run-{i % runs + 1}_T1w" for i, s in enumerate(subject)],
            "site": [f"S{s % sites}" for s in subject],
            "rating": rating,
            "cjv": 0.6 - 0.05 * rating + 0.03 * noise[0],
            "efc": 0.6 + 0.02 * noise[1],
            "snr_wm": 10 + 3 * rating + noise[2],
            "summary_bg_mean": 30 + 3 * noise[3],
            "wm2max": 0.4 + 0.1 * (subject % sites) + 0.01 * noise[4],
        }
    )


def study_of(table):
    names = table["bids_name"].to_numpy(dtype=str)
    subjects = np.array([name.split("_")[0] for name in names])
    sites = table["site"].to_numpy(dtype=str)
    return RatedScans(
        table[list(FEATURES)], names=names, subjects=subjects, sites=sites, **rated(table["rating"])
    )


def rated(rating):
    """The fields of `RatedScans` that follow from one rater's ratings out of 4."""
    rating = np.asarray(rating)
    grades = np.array(list(BAND_NAMES.values()))[ZERO_TO_FOUR.bands(rating) + 1]
    return {"rating": rating, "scale": ZERO_TO_FOUR, "grades": grades, "excluded": rating < 1}


def plan_of(*recipes, **choices):
    return Plan("adult", ("T1w",), FEATURES, recipes or [Recipe("blend")], **({"trees": 10} | choices))


def write(path, table, **options):
    table.to_csv(path, **({"sep": "\t", "index": False, "na_rep": "n/a"} | options))
    return path


def record_of(values, name="sub-01_T1w", flags=(), **fields):
    return Record(
        name,
        name.split("_")[-1],
        fields.pop("status", "ok"),
        Provenance("adult"),
        values=values,
        findings=flagged(*flags),
        **fields,
    )
