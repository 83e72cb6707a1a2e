"""The group level's graph: from the stored records to verdicts, tables and pages."""

import logging
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nipype import Node
from nipype.interfaces.base import File, TraitedSpec, traits
from niworkflows.engine.workflows import LiterateWorkflow

from bidsqc.core.record import Verdict
from bidsqc.core.settings import Settings
from bidsqc.ratings.labels import Labels, study_labels
from bidsqc.results import pages, tables
from bidsqc.results.comparisons import compare_groups, write_comparisons
from bidsqc.results.folder import check_results_folder, tidy_output_folder
from bidsqc.results.gate import apply_gate
from bidsqc.results.index_page import write_index
from bidsqc.results.lists import write_lists
from bidsqc.results.study import Study, read_study
from bidsqc.verdicts.policy import check_model, judge_scans
from bidsqc.workflows.running import (
    Interface,
    Written,
    add_connected,
    hand_over,
    running_here,
    take_over,
    write_graph,
)

logger = logging.getLogger(__name__)


class _Settings(TraitedSpec):
    settings = traits.Instance(Settings, mandatory=True, desc="the run's options")


class _Study(TraitedSpec):
    study_file = File(exists=True, desc="every scan's record, compared with the dataset")


class _Ratings(TraitedSpec):
    ratings_file = File(exists=True, desc="people's ratings, and each scan's label")


class _Verdicts(TraitedSpec):
    verdicts_file = File(exists=True, desc="each scan's verdict")


class _Lists(TraitedSpec):
    lists_file = File(exists=True, desc="the lists that were written for the next tool, and their notes")


class _Tables(TraitedSpec):
    table_files = traits.List(File, desc="qc.tsv and the other tables of the whole study")


class _Comparisons(TraitedSpec):
    comparisons_file = File(exists=True, desc="how the groups differ, and each person's means")


class _StudyInputs(_Settings, _Study):
    pass


class _RatedInputs(_StudyInputs, _Ratings):
    pass


class _JudgedInputs(_RatedInputs, _Verdicts):
    pass


class _ListedInputs(_JudgedInputs, _Lists):
    pass


class _IndexInputs(_ListedInputs, _Tables, _Comparisons):
    pass


class _ScanPages(TraitedSpec):
    pages_written = traits.Int(desc="how many scans' pages were written again")


class _PagesInputs(_JudgedInputs, _Lists, _ScanPages):
    pass


class _GroupInterface(Interface):
    input_spec: type[TraitedSpec] = _JudgedInputs
    output_spec: type[TraitedSpec] = Written

    @property
    def study(self) -> Study:
        return take_over(self.inputs.study_file)

    @property
    def labels(self) -> Labels:
        return take_over(self.inputs.ratings_file)

    @property
    def verdicts(self) -> Mapping[str, Verdict]:
        return take_over(self.inputs.verdicts_file)

    @property
    def selected(self) -> set[str]:
        return {name for each in take_over(self.inputs.lists_file).values() for name in each.selected}

    @property
    def out_dir(self) -> Path:
        return self.inputs.settings.out_dir


class ReadStudy(_GroupInterface):
    """Reads the records, and adds the findings that need other scans, such as duplicates."""

    input_spec = _Settings
    output_spec = _Study

    def compute(self, folder: Path) -> dict[str, Any]:
        return {"study_file": hand_over(read_study(self.inputs.settings), folder / "study.pickle")}


class ReadRatings(_GroupInterface):
    """Gathers people's ratings."""

    input_spec = _StudyInputs
    output_spec = _Ratings

    def compute(self, folder: Path) -> dict[str, Any]:
        settings = self.inputs.settings
        labels = study_labels(settings.ratings, self.study.records, self.out_dir, settings.bids_dir)
        return {"ratings_file": hand_over(labels, folder / "ratings.pickle")}


class Classifier(_GroupInterface):
    """Judges every scan, by its findings, the model, its peers and its ratings."""

    input_spec = _RatedInputs
    output_spec = _Verdicts

    def compute(self, folder: Path) -> dict[str, Any]:
        model, groups = self.inputs.settings.model, self.study.by_pipeline()
        if model:
            check_model(model, [pipeline for pipeline, _ in groups])
        verdicts: dict[str, Verdict] = {}
        for pipeline, records in groups:
            verdicts |= judge_scans(records, pipeline, model, self.labels)
        return {"verdicts_file": hand_over(verdicts, folder / "verdicts.pickle")}


class WriteLists(_GroupInterface):
    """Writes which scans to hand on to the next tool."""

    output_spec = _Lists

    def compute(self, folder: Path) -> dict[str, Any]:
        extras = write_lists(self.out_dir, self.study, self.verdicts)
        return {"lists_file": hand_over(extras, folder / "lists.pickle")}


class WriteTables(_GroupInterface):
    """Writes qc.tsv, the tables of metrics and the table of ratings."""

    input_spec = _ListedInputs
    output_spec = _Tables

    def compute(self, folder: Path) -> dict[str, Any]:
        written = tables.write_tables(self.out_dir, self.study, self.verdicts, self.labels, self.selected)
        return {"table_files": list(map(str, written))}


class CompareGroups(_GroupInterface):
    """Finds whether quality, motion or exclusion differs by the named columns, and writes comparisons.tsv."""

    input_spec = _ListedInputs
    output_spec = _Comparisons

    def compute(self, folder: Path) -> dict[str, Any]:
        comparisons = compare_groups(self.study, self.verdicts, self.selected)
        write_comparisons(self.out_dir, comparisons)
        return {"comparisons_file": hand_over(comparisons, folder / "comparisons.pickle")}


class WriteScanPages(_GroupInterface):
    """Stores each verdict that has changed, and writes that scan's page again."""

    output_spec = _ScanPages

    def compute(self, folder: Path) -> dict[str, Any]:
        return {"pages_written": pages.write_scan_pages(self.out_dir, self.study, self.verdicts)}


class WriteGroupPages(_GroupInterface):
    """Writes one page for each contrast."""

    input_spec = _PagesInputs

    def compute(self, folder: Path) -> dict[str, Any]:
        extras, model = take_over(self.inputs.lists_file), self.inputs.settings.model
        written = pages.write_group_pages(self.out_dir, self.study, self.verdicts, self.labels, extras, model)
        return {"out_files": list(map(str, written))}


class WriteIndex(_GroupInterface):
    """Writes index.html."""

    input_spec = _IndexInputs

    def compute(self, folder: Path) -> dict[str, Any]:
        extras, comparisons = take_over(self.inputs.lists_file), take_over(self.inputs.comparisons_file)
        page = write_index(self.inputs.settings, self.study, self.verdicts, extras, comparisons)
        return {"out_files": [str(page)]}


def group_workflow(settings: Settings) -> LiterateWorkflow:
    workflow = LiterateWorkflow("group")
    for name, interface in (
        ("study", ReadStudy()),
        ("ratings", ReadRatings()),
        ("classifier", Classifier()),
        ("lists", WriteLists()),
        ("tables", WriteTables()),
        ("comparisons", CompareGroups()),
        ("index", WriteIndex()),
        ("scan_pages", WriteScanPages()),
        ("group_pages", WriteGroupPages()),
    ):
        interface.inputs.settings = settings
        add_connected(workflow, Node(interface, name=name))
    return workflow


def run_group(settings: Settings) -> tuple[Counter[str], bool]:
    """Write the group outputs. Return the selected scans' count by status, and whether the gate is passed."""
    check_results_folder(settings.out_dir, settings.bids_dir)
    workflow = group_workflow(settings)
    with running_here(workflow, settings.resources.work_dir) as outputs:
        study: Study = take_over(outputs["study"].study_file)
        verdicts = take_over(outputs["classifier"].verdicts_file)
        extras = take_over(outputs["lists"].lists_file)
    shortfalls = [shortfall for each in extras.values() for shortfall in each.shortfalls]
    tidy_output_folder(settings.out_dir, study)
    if settings.write_graph:
        write_graph(workflow, settings.out_dir / "logs" / "group.dot")

    for note in (*study.notes, *(note for each in extras.values() for note in each.notes)):
        logger.warning("%s", note)
    decisions = Counter(verdicts[record.name].decision or record.status for record in study.records)
    logger.info(
        "Group level finished: %s.", ", ".join(f"{n} {name}" for name, n in sorted(decisions.items()))
    )
    if short := {each.session for each in shortfalls}:
        logger.info("Sessions with too few usable scans: %d.", len(short))
    logger.info("The report is %s", *outputs["index"].out_files)
    statuses: Counter[str] = Counter(
        record.status for record in study.records if record.name in study.selected
    )
    return statuses, apply_gate(study, verdicts, settings, shortfalls)
