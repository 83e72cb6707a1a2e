import gc
import weakref

from bidsqc.core.record import Provenance
from bidsqc.reports.panels import read_panels
from bidsqc.results import pages, publishing
from bidsqc.results.study import Study
from tests.reports.examples import ACCEPT, REVIEW, record, write_example


def test_a_new_verdict_keeps_only_a_few_scans_pictures_in_memory(tmp_path, monkeypatch):
    scans = [record(f"sub-{n}_T1w", provenance=Provenance("adult", methods="measured")) for n in range(6)]
    for scan in scans:
        write_example(tmp_path, scan, ACCEPT)
    alive, counts = weakref.WeakValueDictionary(), []

    def counted(out_dir, scan):
        alive[scan.name] = panels = read_panels(out_dir, scan)
        counts.append(len(alive))
        return panels

    monkeypatch.setattr(publishing, "read_panels", counted)
    monkeypatch.setattr(pages, "PAGES_AT_ONCE", 2)
    study, verdicts = Study("adult", scans, frozenset(), False, ()), {each.name: REVIEW for each in scans}
    gc.disable()  # as good as off under the command line
    try:
        assert pages.write_scan_pages(tmp_path, study, verdicts) == 6
    finally:
        gc.enable()
    assert max(counts) <= 2
