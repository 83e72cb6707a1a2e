"""What a metric is, declared once, and the values measured for one scan."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from bidsqc.core.errors import Undefined
from bidsqc.core.findings import FLAGS, SEVERITY, Finding, Grading, Mimics, Point, by_cause, worst_first


@dataclass(frozen=True)
class Metric:
    """The source of the table dictionaries, the pages' help texts and the reference in the docs."""

    name: str
    meaning: str  # one line, for a person who screens scans
    family: str  # the heading that it stands under, such as "Noise"
    source: str  # the paper or tool that defines it
    unit: str = ""  # empty when it has none
    better: Literal["higher", "lower"] | None = None
    comparable: bool = True  # with the column of this name in the source's published tables
    note: str = ""  # what it does not measure, or how it differs from the source
    suffixes: tuple[str, ...] | None = None  # the only contrasts that have it; None for all
    grading: Grading | None = None  # where its values raise a finding
    when_high: str = ""  # what a reason says of a value that is too high, where `meaning` would not do
    when_low: str = ""
    headline: str = ""  # its label, for the one that stands at the top of the pages
    geometry: bool = False  # it describes the voxel grid, which is protocol and not quality
    voxel_size: bool = False  # it is one of the three that give the voxels' size in mm
    needs_air: bool = False  # it is null, or means something else, when no air surrounds the head
    baseline: bool = False  # it was in use before its source's own, so training compares with it
    scanner_units: bool = False  # it carries the scanner's arbitrary intensity scale

    def grading_under(self, limits: Mapping[str, Sequence[float]]) -> Grading:
        """Of a graded metric. `limits` holds a lab's own starts of the three grades, by metric."""
        assert self.grading is not None
        own = limits.get(self.name)
        return self.grading.with_limits(*own) if own else self.grading

    def severity(self, value: float, limits: Mapping[str, Sequence[float]]) -> float:
        """Of a graded metric's value, under a lab's `limits`."""
        return self.grading_under(limits).severity(value)


@dataclass(frozen=True)
class Measurement:
    """Finite values, the reasons for those that are missing, and what was noticed on the way."""

    values: Mapping[str, float] = field(default_factory=dict)
    missing: Mapping[str, str] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)  # JSON values that are no metrics
    findings: Mapping[str, Finding] = field(default_factory=dict)  # by flag

    def __or__(self, other: "Measurement") -> "Measurement":
        return Measurement(
            {**self.values, **other.values},
            {**self.missing, **other.missing},
            {**self.details, **other.details},
            worst_first(self.findings, other.findings),
        )


def attempt(names: Iterable[str], compute: Callable[[], Iterable[float]]) -> Measurement:
    """Compute metrics that stand or fall together. An undefined one gets a reason, never a number."""
    names = list(names)
    try:
        results = {name: float(value) for name, value in zip(names, compute(), strict=True)}
    except Undefined as reason:
        return Measurement(missing=dict.fromkeys(names, str(reason)))
    values = {name: value for name, value in results.items() if math.isfinite(value)}
    reason_left = "its formula has no finite value for this image"
    return Measurement(values, {name: reason_left for name in names if name not in values})


def graded(metric: Metric, value: float, seen: str, where_mm: Point | None = None) -> Measurement:
    """A graded metric's value, with its finding if that is at least mild. `seen` says what and where."""
    assert metric.grading is not None
    flag, severity = FLAGS[metric.grading.flag], metric.grading.severity(float(value))
    found = {flag.name: flag.finding(seen, where_mm, severity)} if severity >= SEVERITY["mild"] else {}
    return attempt([metric.name], lambda: [value]) | Measurement(findings=found)


def regraded(
    measured: Measurement,
    metrics: Sequence[Metric],
    limits: Mapping[str, Sequence[float]],
    mimics: Mimics,
    every: bool = False,
) -> Measurement:
    """With the flags that have a lab's own `limits`, or `every` graded flag, graded afresh.

    Side effects are dropped only then, since the grades decide which fault accounts for which.
    """
    severities: dict[str, float] = {}
    flags = {each.grading.flag for each in metrics if each.grading and (every or each.name in limits)}
    for metric in metrics:
        if metric.grading and metric.grading.flag in flags and metric.name in measured.values:
            severity = metric.severity(measured.values[metric.name], limits)
            severities[metric.grading.flag] = max(severity, severities.get(metric.grading.flag, 0))
    findings = {flag: each for flag, each in measured.findings.items() if flag not in severities}
    for flag, severity in severities.items():
        if severity >= SEVERITY["mild"]:
            findings[flag] = replace(measured.findings.get(flag) or FLAGS[flag].finding(), severity=severity)
    return replace(measured, findings=by_cause(findings, mimics))
