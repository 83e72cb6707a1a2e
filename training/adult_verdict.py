"""Rebuild the shipped T1w verdict model from the ABIDE ratings.

python -m training.adult_verdict [OUT_DIR]
"""

import argparse
import logging
from pathlib import Path

from bidsqc.core.pipeline import SHIPPED, Limit
from bidsqc.learn.metric_table import read_metric_table
from bidsqc.learn.rated_scans import RatedScans, rated_scans, table_labels
from bidsqc.learn.recipes import Plan, Recipe
from bidsqc.learn.training import train
from bidsqc.verdicts.model import FWHM_MM
from bidsqc.verdicts.model_files import save_model

TABLES = Path(__file__).parent / "data"
PIPELINES_DIFFER_BY = 0.2
# All are of the brain alone, so that fat, defacing and stripping cannot move them.
FEATURES = ("cjv", "cnr", FWHM_MM, "snr_gm", "snr_wm", "summary_gm_stdv", "summary_wm_mad", "summary_wm_stdv")
# Blur smooths the white matter, which the model takes for a good sign: ABIDE has no blurred scans to teach
# it otherwise. The limit is the smoothest scan there. It serves tables, which have no finding of blur.
BLUR = Limit(FWHM_MM, 6.7, "the image is blurred or heavily smoothed")
PLAN = Plan(
    profile="adult",
    suffixes=("T1w",),
    features=FEATURES,
    recipes=[Recipe("blend", jitter=PIPELINES_DIFFER_BY)],
    cv="site",
    limits=(BLUR,),
    trees=60,
)


def rated_study(path: Path) -> RatedScans:
    table = read_metric_table(path)
    return rated_scans(table, table_labels(table))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path, nargs="?", default=SHIPPED / "adult_verdict")
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    out_dir = parser.parse_args().out_dir
    save_model(train(rated_study(TABLES / "abide.tsv"), PLAN).model, out_dir)


if __name__ == "__main__":
    main()
