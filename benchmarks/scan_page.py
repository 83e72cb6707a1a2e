"""What a scan's page costs to draw and to store, and to write again for a new verdict.

python -m benchmarks.scan_page DATA_DIR

DATA_DIR holds the BIDS datasets `adult` (with sub-pet) and `fetal` (with sub-chuv and its masks).
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from bidsqc.bids.records import write_verdict
from bidsqc.core.record import Provenance, Record, Verdict
from bidsqc.core.resources import reuse_freed_memory
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings
from bidsqc.pipelines import load_pipeline
from bidsqc.reports.panels import write_panels
from bidsqc.results.measuring import OpenScan
from bidsqc.results.publishing import show_verdict, write_judged_page

REPEATS = 5


def report(profile: str, path: Path, mask: Path | None) -> None:
    pipeline = load_pipeline(profile)
    scan = Scan(path, "scan", pipeline.suffixes[0], mask_path=mask)
    prepared = OpenScan(scan, pipeline, MeasurementSettings()).prepared
    values = {metric.name: 1.0 for metric in pipeline.metrics}
    record = Record(scan.name, scan.suffix, "ok", Provenance(profile, methods="measured"), values=values)
    drawing, rewriting = [], []
    reuse_freed_memory()  # as both levels do
    with tempfile.TemporaryDirectory() as folder:
        out_dir = Path(folder)
        for _ in range(REPEATS):
            started = time.process_time()
            panels = pipeline.panels(prepared, record)
            write_panels(out_dir, record, panels)
            write_judged_page(out_dir, record, Verdict("accept"), panels, pipeline)
            drawing.append(time.process_time() - started)
        write_verdict(out_dir, record, Verdict("accept"))
        for number in range(10 * REPEATS):
            started = time.process_time()
            assert show_verdict(out_dir, record, Verdict("accept", p_exclude=number / 100), pipeline)
            rewriting.append(time.process_time() - started)
        size = (out_dir / "scan.html").stat().st_size
    first, again = statistics.median(drawing), statistics.median(rewriting)
    print(f"{path.name}: {first:.2f} CPU s, {again:.3f} CPU s for a new verdict, {size / 1e6:.2f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    data = parser.parse_args().data_dir
    report("adult", min(data.glob("adult/sub-pet/**/*_T1w.nii.gz")), None)
    stack = "sub-chuv/anat/sub-chuv_run-1_T2w"
    mask = data / "fetal/derivatives/masks" / f"{stack}_desc-brain_mask.nii.gz"
    report("fetal", data / "fetal" / f"{stack}.nii.gz", mask)


if __name__ == "__main__":
    main()
