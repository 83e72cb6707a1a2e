"""One rater's way through a study: the queues, what each scan shows, and what is rated so far."""

import contextlib
import hashlib
import logging
import os
import threading
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from bidsqc.bids.names import scan_name
from bidsqc.bids.records import StoredVerdict, read_verdicts
from bidsqc.bids.sites import some_of
from bidsqc.core.errors import BidsqcError, DataError, InputError
from bidsqc.core.metric import Metric
from bidsqc.core.record import Record
from bidsqc.io.tables import read_table
from bidsqc.ratings.formats import read_rating_file
from bidsqc.ratings.reading import newest_ratings
from bidsqc.ratings.store import ANSWERS, Rating, open_rater_folder, save_rating, tidy_name
from bidsqc.reports.panels import panels_path, read_panels
from bidsqc.reports.rendering import release_pictures, render
from bidsqc.reports.scan_page import render_summary

logger = logging.getLogger(__name__)

QUEUE_LABELS = {
    "all": "All scans",
    "review": "Needs review",
    "again": "Rate again",
    "overlap": "Overlap sample",
}
AGAIN_TABLE = "rate_again.tsv"
LONG_AGO = datetime.min.replace(tzinfo=UTC)


class DamagedPictures(DataError):
    """A scan of the queue cannot be shown."""


class RatedElsewhere(Exception):
    """Saving would replace a rating that the page has not shown."""

    def __init__(self, rating: Rating) -> None:
        super().__init__(
            f"You have rated this scan {rating.rating:.2f} in another tab or window. "
            "Press Enter again to replace that rating, or N to keep it."
        )
        self.rated_at = _stamp(rating)


class RatingSession:
    """Scans are addressed by queue and position, so that nothing a blind rater is sent names one."""

    def __init__(
        self,
        out_dir: Path,
        rater: str,
        blind: bool,
        again: Path | None,
        overlap: int,
        metrics_of: Callable[[Record], Sequence[Metric]] = lambda _: (),
    ) -> None:
        self._metrics_of = metrics_of
        self.rater, self.blind = tidy_name(rater), blind
        self._out_dir, self._folder = out_dir, out_dir / "ratings"
        self._judged = judged = _judged_scans(out_dir)
        if again:
            repeats, self._asked_again_at = _listed(again, judged)
        else:
            repeats, self._asked_again_at = _overruled(judged), LONG_AGO
        sample = set(_shuffled(judged, "overlap")[:overlap])
        order = _shuffled(judged, f"rater {self.rater.casefold()}") if blind else sorted(judged)
        doubted = {name for name, each in judged.items() if each.verdict.awaits_review}
        members = {"all": set(judged), "review": doubted, "again": repeats, "overlap": sample}
        self.queues = {queue: [name for name in order if name in members[queue]] for queue in QUEUE_LABELS}

        self._own_folder = open_rater_folder(self._folder, self.rater)
        self._known_files = self._own_files()
        own = (
            each for each in newest_ratings(self._folder) if each.rater.casefold() == self.rater.casefold()
        )
        self._ratings = {rating.bids_name: rating for rating in own}
        self._saving = threading.Lock()

    def done(self, queue: str) -> list[bool]:
        """For one queue only: another's count going up would tell a blind rater what bidsqc thinks."""
        return [self._rating_in(queue, name) is not None for name in self.queues[queue]]

    def scan(self, queue: str, position: int) -> dict[str, Any]:
        """Parts of the scan's page, as HTML, and this rater's answers if there are any."""
        release_pictures()  # of the scan before
        name = self.queues[queue][position]
        stored = self._judged[name]
        record = stored.read_record(self._out_dir)
        panels = record and read_panels(self._out_dir, record)
        if not record or not panels:
            raise DamagedPictures(
                f"The pictures of {name} are damaged or missing. Run the participant level again."
            )
        rating = self._rating_in(queue, name)
        return {
            "summary": ""
            if self.blind
            else render_summary(record, stored.verdict, panels, self._metrics_of(record)),
            "pictures": render("pictures.html", panels=panels),
            "questions": render("questions.html", panels=panels),
            "answers": rating and rating.model_dump(mode="json", include=set(ANSWERS), exclude_none=True),
            "rated_at": _stamp(rating),
        }

    def save(self, queue: str, position: int, answers: Mapping[str, Any]) -> str | None:
        """Keep a rating, and return its `rated_at`. `answers["replaces"]` is the last that the page saw."""
        name = self.queues[queue][position]
        with self._saving:
            self._read_new_files()
            # Later than the rating that it replaces, even if another machine's clock is ahead.
            replaced = self._ratings[name].rated_at if name in self._ratings else LONG_AGO
            now = max(datetime.now(UTC), replaced + timedelta(milliseconds=1))
            given = {key: answers[key] for key in ANSWERS if key in answers}
            given["voxel_sha256"] = self._judged[name].voxel_sha256
            rating = Rating(
                bids_name=name, rater=self.rater, blind=self.blind, queue=queue, rated_at=now, **given
            )
            earlier = self._rating_in(queue, name)
            # The same answers again are no conflict: a save that timed out may have gone through.
            unseen = earlier and answers.get("replaces", _stamp(earlier)) != _stamp(earlier)
            if earlier and unseen and _judgement(earlier) != _judgement(rating):
                raise RatedElsewhere(earlier)
            self._known_files.add(save_rating(self._folder, rating).name)
            self._ratings[name] = rating
        return _stamp(rating)

    def _own_files(self) -> set[str]:
        with contextlib.suppress(OSError):  # saving will name the cause
            return set(os.listdir(self._own_folder))  # noqa: PTH208 - thousands of names, at every save
        return set()

    def _read_new_files(self) -> None:
        """Take in what another server of the same rater has saved."""
        for file in self._own_files() - self._known_files:
            self._known_files.add(file)
            with contextlib.suppress(BidsqcError):
                rating = read_rating_file(self._own_folder / file) if file.endswith(".json") else None
                if rating and rating.rater.casefold() == self.rater.casefold():
                    known = self._ratings.get(rating.bids_name, rating)
                    self._ratings[rating.bids_name] = max(known, rating, key=lambda each: each.rated_at)

    def _rating_in(self, queue: str, name: str) -> Rating | None:
        """The rating that the queue counts. Asked again, a rater does not see the first answer."""
        rating = self._ratings.get(name)
        if rating and queue == "again" and (rating.queue != queue or rating.rated_at < self._asked_again_at):
            return None
        return rating


def _stamp(rating: Rating | None) -> str | None:
    return rating.rated_at.isoformat() if rating else None


def _judgement(rating: Rating) -> dict[str, Any]:
    return rating.model_dump(include=set(ANSWERS) - {"time_sec"})


def _judged_scans(out_dir: Path) -> dict[str, StoredVerdict]:
    """The scans that have a verdict, and so pictures. No link out of the folder is followed."""
    if not out_dir.is_dir():
        raise InputError(f"The output folder {out_dir} does not exist.")
    root, verdicts = out_dir.resolve(), read_verdicts(out_dir)
    folder = root / panels_path("").parent
    files = list(os.scandir(folder)) if folder.is_dir() else []
    linked = (each for each in files if each.is_symlink() or folder.is_symlink())
    outside = {each.name for each in linked if not Path(each).resolve().is_relative_to(root)}
    judged = {
        name: stored
        for name, stored in verdicts.items()
        if stored.verdict.decision and not (outside and panels_path(name).name in outside)
    }
    pictured = {each.name.removesuffix(".zip") for each in files if each.name.endswith(".zip")}
    if judged and (lost := sorted(pictured - verdicts.keys())):
        logger.warning(
            "These scans' verdicts are damaged or missing, so they are in no queue: %s. "
            "Run the participant and group levels again.",
            some_of(lost),
        )
    if not judged:
        raise InputError(
            f"{out_dir} holds no verdict on a measured scan. Run the participant level first, "
            "or the group level on results of bidsqc 0.1.0."
        )
    return judged


def _shuffled(judged: Mapping[str, StoredVerdict], seed: str) -> list[str]:
    """An order that survives a restart, and that new scans only slot into."""
    return sorted(judged, key=lambda name: hashlib.sha256(ascii((seed, name)).encode()).digest())


def _overruled(judged: Mapping[str, StoredVerdict]) -> set[str]:
    return {
        name
        for name, each in judged.items()
        if each.verdict.machine_decision not in (None, each.verdict.decision, "review")
    }


def _listed(path: Path, judged: Mapping[str, StoredVerdict]) -> tuple[set[str], datetime]:
    """The scans that a table names, and when it was written."""
    table = path / AGAIN_TABLE if path.is_dir() else path
    names = {scan_name(cell) for cell in read_table(table, ["bids_name"])["bids_name"].dropna()}
    found = {name for name in judged if unicodedata.normalize("NFC", name) in names}
    if len(found) < len(names):
        logger.warning(
            "%d of the %d scans in %s have no verdict here.", len(names) - len(found), len(names), table
        )
    return found, datetime.fromtimestamp(table.stat().st_mtime, UTC)
