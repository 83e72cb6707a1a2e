"""The pages that the group level writes: what goes on each."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

import pandas as pd

from bidsqc import __version__
from bidsqc.bids.derivatives import record_path
from bidsqc.core.pipeline import GroupExtras
from bidsqc.core.record import Record, Verdict
from bidsqc.core.resources import reuse_freed_memory
from bidsqc.io.files import write_text
from bidsqc.ratings.labels import Labels
from bidsqc.ratings.scales import Scale
from bidsqc.reports.group_page import write_group_page
from bidsqc.reports.page import Section, lay_out
from bidsqc.reports.rendering import release_pictures
from bidsqc.results.methods import methods_of
from bidsqc.results.provenance import digest_of
from bidsqc.results.publishing import is_shown, show_verdict
from bidsqc.results.study import Study
from bidsqc.verdicts.protocols import protocol_differences

WRITERS = 4  # so that one page is made while others wait for the disk
PAGES_AT_ONCE = 50


def write_scan_pages(out_dir: Path, study: Study, verdicts: Mapping[str, Verdict]) -> int:
    """Bring each scan's stored verdict and page up to date. Return how many had changed."""
    behind = [
        (record, verdicts[record.name], pipeline)
        for pipeline, records in study.by_pipeline()
        for record in records
        if not is_shown(out_dir, record, verdicts[record.name]) and (out_dir / record_path(record)).exists()
    ]
    reuse_freed_memory()  # each page passes through several buffers of its size
    written = 0
    with ThreadPoolExecutor(WRITERS) as pool:
        for start in range(0, len(behind), PAGES_AT_ONCE):
            written += sum(
                pool.map(lambda each: show_verdict(out_dir, *each), behind[start : start + PAGES_AT_ONCE])
            )
            release_pictures()
    return written


def write_group_pages(
    out_dir: Path,
    study: Study,
    verdicts: Mapping[str, Verdict],
    labels: Labels,
    extras: Mapping[str, GroupExtras],
    model_dir: Path | None,
) -> list[Path]:
    """One page for each contrast. Return their paths."""
    contrasts = study.contrasts()
    for suffix, pipeline in contrasts.items():
        # A scan of an unsupported kind has no page of its own kind, so every page lists it.
        records = [each for each in study.records if each.suffix == suffix or each.suffix not in contrasts]
        own = extras.get(pipeline.datatype, GroupExtras())
        notes = (*study.notes, *own.notes)
        sections = [
            *own.sections,
            *_kept_charts(out_dir / kept_charts_path(suffix), records, verdicts, labels),
        ]
        differences = protocol_differences([each for each in records if each.measured], pipeline.metrics)
        methods = methods_of(
            [each for each in records if each.suffix == suffix], verdicts, pipeline, model_dir, labels
        )
        write_group_page(
            out_dir,
            suffix,
            records,
            verdicts,
            pipeline.metrics,
            sections,
            differences,
            notes,
            methods,
            list(contrasts),
        )
    return [out_dir / f"group_{suffix}.html" for suffix in contrasts]


def kept_charts_path(suffix: str) -> PurePosixPath:
    return PurePosixPath("figures", f"group_{suffix}_charts.json")


def _kept_charts(
    path: Path, records: Sequence[Record], verdicts: Mapping[str, Verdict], labels: Labels
) -> list[Section]:
    """The charts of sites and raters. They take seconds, so they are kept until their inputs change."""
    current = [each for each in records if each.measured and not each.stale]
    ratings = labels.table[labels.table["bids_name"].isin({each.name for each in records})]
    scans = [
        (each.name, each.site, verdicts[each.name].decision, hash(tuple(each.values.values())))
        for each in current
    ]
    inputs = digest_of([__version__, scans, ratings.to_csv(), repr(labels.limits)])
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        if (kept := json.loads(path.read_bytes()))["inputs"] == inputs:
            return [Section(**each) for each in kept["sections"]]
    sections = lay_out(_charts(current, verdicts, ratings, labels.limits))
    write_text(path, json.dumps({"inputs": inputs, "sections": sections}))
    return [Section(**each) for each in sections]


def _charts(
    records: Sequence[Record], verdicts: Mapping[str, Verdict], ratings: pd.DataFrame, limits: Scale
) -> list[Section]:
    """Both kinds need scikit-learn, which a study with neither need not wait for."""
    sections = []
    if len({each.site for each in records} - {None}) > 1:
        from bidsqc.learn.site_effects import site_effect_sections

        sections += site_effect_sections(records, verdicts, None if ratings.empty else ratings, limits)
    if not ratings.empty:
        from bidsqc.ratings.agreement import agreement_sections

        sections += agreement_sections(ratings, limits)
    return sections
