"""The output folder as a whole: checked before the group level, and tidied after it."""

import os
import re
from pathlib import Path

from bidsqc.bids.derivatives import DESCRIPTION, check_output_folder, record_path, update_bidsignore
from bidsqc.core.errors import InputError, OutputError
from bidsqc.io.files import remove_files, sweep_partial_files
from bidsqc.pipelines import all_suffixes
from bidsqc.ratings.labels import RATINGS_SUMMARY
from bidsqc.ratings.store import make_ratings_folder
from bidsqc.reports.links import listing_path
from bidsqc.results.pages import kept_charts_path
from bidsqc.results.study import Study

SUMMARY_HEADER = re.compile(rb"bids_name\trater\trating\t(.*\t)?source\t")


def check_results_folder(out_dir: Path, bids_dir: Path) -> None:
    """Refuse a folder that the group level cannot work in."""
    nested = next(out_dir.glob(f"*/{DESCRIPTION}"), None)
    if nested and not (out_dir / DESCRIPTION).exists():
        raise InputError(
            f"{out_dir} holds output folders, such as {nested.parent.name}, and is not one itself. Give all "
            "jobs one OUT_DIR, or copy the contents of each folder into one, and run the group level on that."
        )
    check_output_folder(out_dir, bids_dir)
    summary = out_dir / RATINGS_SUMMARY
    if summary.is_file() and not SUMMARY_HEADER.match(summary.read_bytes()):
        raise OutputError(
            f"{summary} is not as bidsqc wrote it, and the group level would replace it. "
            f"Move it into {out_dir / 'ratings'}, where it counts and is never changed."
        )


def tidy_output_folder(out_dir: Path, study: Study) -> None:
    """Remove the group files of contrasts that have gone, and what killed runs left half-written.

    A folder from an earlier release also gets what the participant level would now start it with.
    """
    update_bidsignore(out_dir)
    if not os.path.lexists(out_dir / "ratings"):
        make_ratings_folder(out_dir)
    for suffix in set(all_suffixes()) - set(study.contrasts()):
        remove_files(out_dir / f"group_{suffix}.{end}" for end in ("tsv", "json", "html"))
        remove_files([out_dir / listing_path(suffix), out_dir / kept_charts_path(suffix)])
    folders = {out_dir, *(out_dir / record_path(record).parent for record in study.records)}
    for folder in out_dir.glob("*/"):
        if folder.name != "ratings" and not folder.name.startswith(("sub-", ".")):
            folders |= {folder, *folder.glob("*/")}
    sweep_partial_files(folders)
