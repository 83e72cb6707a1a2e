"""How long the group page of a large study takes to write and to open, and its rating server to answer.

python -m benchmarks.group_page DATA_DIR [--scans 5000]

The study is made by drawing rows of ABIDE's table (DATA_DIR/tables/abide.tsv) at random, with their sites.
"""

import argparse
import shutil
import tempfile
import time
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

from bidsqc.anat.pipeline import STRUCTURAL
from bidsqc.bids.derivatives import page_path
from bidsqc.bids.records import write_record, write_verdict
from bidsqc.core.record import Provenance, Record
from bidsqc.learn.site_effects import site_effect_sections
from bidsqc.ratings.server import create_app
from bidsqc.ratings.session import RatingSession
from bidsqc.ratings.store import Rating, save_rating
from bidsqc.reports.group_page import write_group_page
from bidsqc.verdicts.policy import judge_scans

OPENINGS = 3
SAVES = 20
STAGES = {
    "the table and the first chart are drawn": "window.painted",
    "every chart is drawn": "!document.querySelector('.chart:not(:has(.main-svg))')",
}
# A frame is on the screen once the one after it begins.
NOTE_THE_PAINT = """(function look() {
  if (document.querySelector('.lane .dot')) requestAnimationFrame(() => (window.painted = true));
  else requestAnimationFrame(look);
})()"""


def study(data_dir: Path, scans: int) -> list[Record]:
    table = pd.read_csv(data_dir / "tables" / "abide.tsv", sep="\t").sample(
        scans, replace=True, random_state=0
    )
    values = table.filter([metric.name for metric in STRUCTURAL.metrics]).to_dict("records")
    return [
        Record(
            f"sub-{n:05}_T1w",
            "T1w",
            "ok",
            Provenance("adult"),
            None,
            row,
            entities={"sub": str(n)},
            site=site,
        )
        for n, (row, site) in enumerate(zip(values, table["site"], strict=True))
    ]


def seconds_to_open(page_file: Path) -> dict[str, np.ndarray]:
    """The median wall time, and CPU time of the whole browser, until each stage, with nothing cached."""
    seconds: dict[str, list[tuple[float, float]]] = {stage: [] for stage in STAGES}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        system = browser.new_browser_cdp_session()

        def spent() -> float:
            return sum(each["cpuTime"] for each in system.send("SystemInfo.getProcessInfo")["processInfo"])

        for _ in range(OPENINGS):
            page = browser.new_page()
            page.add_init_script(NOTE_THE_PAINT)
            started = spent()
            page.goto(page_file.as_uri(), wait_until="commit")
            for stage, reached in STAGES.items():
                wall = page.wait_for_function(f"{reached} && performance.now()", timeout=120_000).json_value()
                seconds[stage].append((wall / 1000, spent() - started))
            page.close()
        browser.close()
    return {stage: np.median(each, axis=0) for stage, each in seconds.items()}


def report_rating(out_dir: Path, scans: int) -> None:
    """With half of the scans rated, by a rater who has come back."""
    names = RatingSession(out_dir, "Ann", True, None, 30).queues["all"]
    for name in names[: scans // 2]:
        save_rating(
            out_dir / "ratings", Rating(bids_name=name, rater="Ann", rating=3, rated_at=datetime.now(UTC))
        )
    started = time.process_time()
    client = create_app(RatingSession(out_dir, "Ann", True, None, 30), "all", "").test_client()
    ready = time.process_time()
    for position in range(SAVES):
        assert client.post(f"/scans/all/{position}", json={"rating": 2}).status_code == HTTPStatus.OK
    print(f"starting the rating server, without imports: {ready - started:.1f} CPU s")
    print(f"saving a rating: {(time.process_time() - ready) / SAVES:.3f} CPU s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--scans", type=int, default=5000)
    args = parser.parse_args()
    records = study(args.data_dir, args.scans)
    verdicts = judge_scans(records, STRUCTURAL, None, None)
    sections = site_effect_sections(records, verdicts, None)
    with tempfile.TemporaryDirectory() as folder:
        out_dir = Path(folder)
        for record in records:
            (out_dir / page_path(record)).touch()  # it is never read
            write_record(out_dir, record)
            write_verdict(out_dir, record, verdicts[record.name])
        started = time.process_time()
        write_group_page(out_dir, "T1w", records, verdicts, STRUCTURAL.metrics, sections, (), (), "")
        page = out_dir / "group_T1w.html"
        print(f"writing the group page: {time.process_time() - started:.1f} CPU s")
        print(f"its size: {page.stat().st_size / 1e6:.1f} MB")
        for stage, (wall, cpu) in seconds_to_open(page).items():
            print(f"until {stage}: {wall:.1f} s, {cpu:.1f} CPU s")
        report_rating(out_dir, args.scans)


if __name__ == "__main__":
    main()
