"""What only a comparison with the study's other runs can show: that a run stopped early."""

import collections
from collections.abc import Sequence

from bidsqc.core.findings import FLAGS, SEVERITY, Finding, Grading
from bidsqc.core.record import Record

SHORT_RUN = Grading("short_run", 1.0, 0.99, 0.9, 0.5)  # of the usual length
MIN_PEERS = 3


def short_runs(records: Sequence[Record]) -> dict[str, dict[str, Finding]]:
    """The runs with fewer volumes than most of those with the same site, task, acquisition and grid."""
    runs = []
    peers: dict[tuple, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    for record in (each for each in records if "size_t" in each.values):
        entities = [record.entities.get(key) for key in ("task", "acq", "dir", "echo")]
        grid = [round(record.values.get(f"spacing_{axis}", 0), 1) for axis in ("x", "y", "z", "tr")]
        protocol = (record.suffix, record.site, *entities, *grid)
        # A study's second run may be shorter than its first by design.
        same_run = (*protocol, record.entities.get("run"))
        length = int(record.values["size_t"] + record.values.get("dummy_trs", 0))
        runs.append((record.name, length, peers[protocol], peers[same_run]))
        peers[protocol][length] += 1
        peers[same_run][length] += 1
    found = {}
    for name, length, of_protocol, of_run in runs:
        lengths = of_run if of_run.total() >= MIN_PEERS else of_protocol
        count, usual = max((count, each) for each, count in lengths.items())
        severity = SHORT_RUN.severity(length / usual)
        if count < MIN_PEERS:  # too few to be sure of the usual length
            severity = min(severity, SEVERITY["moderate"] + 0.5)
        # A task that is paced by the participant has no usual length.
        if 2 * count >= lengths.total() and severity >= SEVERITY["mild"]:
            seen = f"the run has {length} volumes, where its protocol usually has {usual}"
            found[name] = {SHORT_RUN.flag: FLAGS[SHORT_RUN.flag].finding(seen, severity=severity)}
    return found
