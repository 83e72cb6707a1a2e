"""index.html: the whole study over all contrasts, with what needs doing."""

import base64
import gzip
import io
import zipfile
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from bidsqc.bids.derivatives import DESCRIPTION, read_description
from bidsqc.core.findings import FLAGS
from bidsqc.core.pipeline import GroupExtras, Pipeline
from bidsqc.core.record import Record, Verdict
from bidsqc.core.settings import Settings
from bidsqc.io.files import write_text
from bidsqc.reports.links import NO_SITE
from bidsqc.reports.page import chart_library
from bidsqc.reports.rendering import render, rounded, rounded_all
from bidsqc.reports.scan_page import outcome
from bidsqc.results import comparisons
from bidsqc.results.comparisons import LOST, Comparison, GroupDifference, measure_labels, measure_of
from bidsqc.results.lists import SELECTION
from bidsqc.results.study import WHY_STALE, Study
from bidsqc.verdicts.selection import MAYBE_MISLABELLED, choose_runs, missing_kinds

INDEX = "index.html"
# These follow the state of the scanner, so they are drawn over time.
SIGNAL_METRICS = {"snr_total": "SNR", "tsnr": "Temporal SNR", "snr_b0": "SNR at b=0"}
MIN_SESSIONS_OVER_TIME = 3
LAST_SHIFTED_YEAR = 1925  # BIDS marks dates that were shifted for privacy by such a year
LISTS = {
    "qc.tsv": "Every scan with its verdict, ready for statistics",
    "selected.tsv": "The scans to use, with their paths",
    "rescan.tsv": "The sessions to scan again, with the cause",
    "freesurfer.tsv": "The inputs of recon-all, one session a row",
    "fmriprep.tsv": "Which filter file each fMRIPrep job takes",
    "stacks.tsv": "Each session's stacks, the best first",
    "sessions.tsv": "Whether each session has enough stacks",
    comparisons.FILE: "Every effect size on this page, with its interval",
}


def write_index(
    settings: Settings,
    study: Study,
    verdicts: Mapping[str, Verdict],
    extras: Mapping[str, GroupExtras],
    compared: Sequence[Comparison],
) -> Path:
    """Write the page, once the tables that it offers for download are written. Return its path."""
    lists, contrasts = list(extras.values()), study.contrasts()
    selected = {name for each in lists for name in each.selected}
    scans = [each for each in study.records if each.suffix in contrasts and each.stale != "gone"]
    timeline = _timeline(study, verdicts, selected)
    over_time = timeline["repeated"] or timeline["scanners"]
    page = render(
        INDEX,
        title=_dataset_name(settings.bids_dir),
        stacks=SELECTION not in extras,  # which are reconstructed, and whose notes are their shortfalls
        scans=len(scans),
        sessions=sum(len(visits) for _, visits in timeline["people"]),
        notes=[*study.notes, *extras.get(SELECTION, GroupExtras()).notes],
        caveats=sorted({each.caveat for each in verdicts.values() if each.caveat}),
        records={each.name: each for each in study.records},
        verdicts=verdicts,
        selected=selected,
        shortfalls=[shortfall for each in lists for shortfall in each.shortfalls],
        missing=missing_kinds(choose_runs(scans, verdicts)),
        **_awaiting_a_person(study.records, verdicts, selected),
        contrasts={
            suffix: _tally([each for each in scans if each.suffix == suffix], verdicts, selected)
            for suffix in contrasts
        },
        sites=_site_tallies(scans, verdicts, selected),
        compared=[_shown_comparison(each) for each in compared],
        timeline=timeline,
        shifted_dates=any(time.year <= LAST_SHIFTED_YEAR for time in study.times.values()),
        downloads=_downloads(settings.out_dir, lists, bool(compared)),
        no_site=NO_SITE,
        label_flags=MAYBE_MISLABELLED,
        why_stale=WHY_STALE,
        plotly=chart_library() if compared or over_time else None,
    )
    write_text(settings.out_dir / INDEX, page)
    return settings.out_dir / INDEX


def _dataset_name(bids_dir: Path) -> str:
    name = read_description(bids_dir / DESCRIPTION).get("Name")
    return (name.strip()[:200] if isinstance(name, str) else "") or "The study"


def _awaiting_a_person(
    records: Sequence[Record], verdicts: Mapping[str, Verdict], selected: Set[str]
) -> dict[str, list[Record]]:
    """The scans that somebody has to deal with, by what is to be done. Selected ones come first."""
    ranked = sorted(records, key=lambda each: (each.name not in selected, verdicts[each.name].quality or 0))
    # A rating is of the image's quality, and does not settle whose or what it is.
    mislabelled = [each for each in records if MAYBE_MISLABELLED & set(each.flags)]
    return {
        "mislabelled": mislabelled,
        "to_review": [each for each in ranked if verdicts[each.name].awaits_review],
        "unmeasured": [each for each in records if each.status == "failed" or each.misnamed or each.stale],
    }


def _tally(records: Sequence[Record], verdicts: Mapping[str, Verdict], selected: Set[str]) -> dict[str, Any]:
    faults = Counter(
        flag for each in records for flag, finding in each.findings.items() if finding.grade != "mild"
    )
    return {
        "scans": len(records),
        "outcomes": Counter(outcome(each, verdicts[each.name]) for each in records),
        "selected": sum(each.name in selected for each in records),
        "faults": [(FLAGS[flag], count) for flag, count in faults.most_common(3)],
    }


def _site_tallies(
    records: Sequence[Record], verdicts: Mapping[str, Verdict], selected: Set[str]
) -> dict[str, dict[str, Any]]:
    """By site, then by suffix. Empty for a study at one site."""
    sites: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in sorted(records, key=lambda each: (each.site is None, each.site or "")):
        sites[record.site or NO_SITE][record.suffix].append(record)
    if len(sites.keys() - {NO_SITE}) < 2:
        return {}
    return {
        site: {suffix: _tally(own, verdicts, selected) for suffix, own in by_suffix.items()}
        for site, by_suffix in sites.items()
    }


def _shown_comparison(comparison: Comparison) -> dict[str, Any]:
    people = comparison.people
    effects: dict[tuple[str, str | None], dict[str, Any]] = defaultdict(dict)
    for each in comparison.differences:
        effects[each.measure, each.group][each.scans] = each
    clear: dict[tuple, GroupDifference] = {}  # where selecting changes nothing, it is said once
    for each in comparison.differences:
        if each.effect and each.effect.clear:
            clear.setdefault((each.measure, each.group, each.effect), each)
    if comparison.groups:
        parts = {group: people[people["value"] == group] for group in comparison.groups}
    else:
        parts = {"Everyone": people, "Kept": people[~people["lost"]], "Lost": people[people["lost"]]}

    return {
        "column": comparison.trait.name,
        "suffix": comparison.suffix,
        "groups": comparison.groups,
        "measures": comparison.measures,
        "effects": {key: each for key, each in effects.items() if key[0] != LOST},
        "losses": {group: each["all"] for (measure, group), each in effects.items() if measure == LOST},
        "differences": list(clear.values()),
        "estimated": any(each.effect for each in comparison.differences),
        "people": len(people),
        "kept": int((~people["lost"]).sum()),
        "parts": {name: _make_up(part, bool(comparison.groups)) for name, part in parts.items()},
        "chart": {
            "column": comparison.trait.name,
            "groups": comparison.groups,
            "people": list(people.index),
            "values": list(people["value"]) if comparison.groups else rounded_all(people["value"]),
            "lost": people["lost"].tolist(),
            "measures": [
                {"label": label, "values": rounded_all(people[f"{name}_all"])}
                for name, label in comparison.measures.items()
            ],
        },
    }


def _make_up(people: pd.DataFrame, is_group: bool) -> dict[str, Any]:
    counts = {"people": len(people), "lost": int(people["lost"].sum())}
    counts |= {name: int(people[name].sum()) for name in ("sessions", "sessions_kept")}
    if is_group:
        return counts
    spread = people["value"].agg(["mean", "std", "min", "max"])
    return counts | {name: None if pd.isna(value) else value for name, value in spread.items()}


def _timeline(study: Study, verdicts: Mapping[str, Verdict], selected: Set[str]) -> dict[str, Any]:
    """Each person's sessions in order, for `static/index.js`. Of the dates, it holds each scanner's order."""
    measures = {suffix: _followed(pipeline, suffix) for suffix, pipeline in study.contrasts().items()}
    sessions = {
        name: scans
        for name, records in study.sessions().items()
        if (
            scans := [
                each
                for each in records
                if each.suffix in measures and (each.measured or each.status == "failed")
            ]
        )
    }
    scanners = _scanners(sessions)
    dated = sorted((time, name) for name, scans in sessions.items() if (time := study.session_time(scans)))
    counts: Counter[str] = Counter()
    places = {}
    for _, name in dated:
        counts[scanners[name]] += 1
        places[name] = counts[scanners[name]]

    people = defaultdict(list)
    for name, scans in sessions.items():
        people[scans[0].entities["sub"]].append(
            {
                "label": scans[0].entities.get("ses"),
                "scanner": scanners[name],
                "place": places.get(name),
                "software": scans[0].metadata.get("SoftwareVersions"),
                "scans": [
                    [
                        each.name,
                        outcome(each, verdicts[each.name]),
                        int(each.name in selected),
                        *(
                            rounded(measure_of(key, each, verdicts[each.name]))
                            for key in measures[each.suffix]
                        ),
                    ]
                    for each in scans
                ],
            }
        )
    return {
        "measures": [[suffix, list(labels.values())] for suffix, labels in measures.items()],
        "people": list(people.items()),
        "repeated": any(len(visits) > 1 for visits in people.values()),
        "scanners": sorted(name for name, count in counts.items() if count >= MIN_SESSIONS_OVER_TIME),
    }


def _followed(pipeline: Pipeline, suffix: str) -> dict[str, str]:
    """The labels of the measures that are drawn over time, by name."""
    own = {each.name for each in pipeline.metrics_of(suffix)}
    return measure_labels(pipeline, suffix) | {
        name: label for name, label in SIGNAL_METRICS.items() if name in own
    }


def _scanners(sessions: Mapping[str, Sequence[Record]]) -> dict[str, str]:
    """By session: its site, with the scanner's model where the site has had several."""
    found = {
        name: (scans[0].site or "The scanner", scans[0].metadata.get("ManufacturersModelName"))
        for name, scans in sessions.items()
    }
    models = Counter(site for site, model in set(found.values()) if model)
    return {
        name: f"{site}, {model}" if model and models[site] > 1 else site
        for name, (site, model) in found.items()
    }


def _downloads(out_dir: Path, extras: Sequence[GroupExtras], compared: bool) -> list[dict[str, Any]]:
    """The lists go into the page, so that they come along when it is sent by itself."""
    files = {name: text.encode(errors="replace") for each in extras for name, text in each.files.items()}
    tables = {name: (out_dir / name).read_bytes() for name in ["qc.tsv", *[comparisons.FILE] * compared]}
    tables |= {name: content for name, content in files.items() if name.endswith(".tsv")}
    downloads = [
        _download(name, content, LISTS.get(PurePosixPath(name).name, ""), content.count(b"\n") - 1)
        for name, content in tables.items()
    ]
    if files.keys() - tables.keys():
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as packed:
            for name, content in files.items():
                entry = zipfile.ZipInfo(name)  # without a date, so that a rerun gives the same page
                entry.external_attr = 0o100644 << 16
                packed.writestr(entry, content)
        folder = PurePosixPath(next(iter(files))).parts[0]
        about = f"All {len(files):,} lists of {folder}/, with those for each session or participant"
        downloads.append(_download(f"{folder}.zip", archive.getvalue(), about, None) | {"path": f"{folder}/"})
    return downloads


def _download(path: str, content: bytes, about: str, rows: int | None) -> dict[str, Any]:
    packed = base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()
    return {"path": path, "name": PurePosixPath(path).name, "about": about, "rows": rows, "gzip": packed}
