"""Which scans share a protocol, and which were acquired differently from most others at their site."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from bidsqc.core.columns import metric_columns
from bidsqc.core.findings import FLAGS
from bidsqc.core.metric import Metric
from bidsqc.core.record import Record

VOXEL_SIZE = "Voxel size (mm)"
SOFTWARE = "SoftwareVersions"  # an upgrade is listed even where it splits a site in half
TOLERANCE = 0.02  # scanners nudge timings and bandwidth from one scan to the next
# One magnet is written as 3 T and as 2.89 T, and 1 mm is often 250 mm over 256 voxels.
WIDER_TOLERANCES = {"MagneticFieldStrength": 0.05, VOXEL_SIZE: 0.05}
# The directions follow the plane of the slices, which for a fetus changes with every stack.
NOT_PROTOCOL = ("PhaseEncodingDirection", "PhaseEncodingAxis", "SliceEncodingDirection", "TaskName")
# Scans that differ in one of these have other metrics for that alone.
DECISIVE = ("MagneticFieldStrength", "RepetitionTime", "EchoTime", "InversionTime", "FlipAngle", VOXEL_SIZE)
MOST_VARIANTS = 50  # of one field at one site, that another value is compared with

Setting = str | tuple[float, ...]


@dataclass(frozen=True)
class Difference:
    site: str | None
    field: str
    usual: str
    found: str
    names: tuple[str, ...]


def protocol_groups(records: Sequence[Record], metrics: Sequence[Metric]) -> list[list[Record]]:
    """Scans that can be compared: of one contrast, site, protocol, processing and metrics version."""
    groups: dict[Hashable, list[Record]] = defaultdict(list)
    for record, settings in zip(records, _protocols(records, metrics), strict=True):
        processing = frozenset(name for name in record.flags if FLAGS[name].processing)
        kind = (record.suffix, record.site, record.provenance.metrics_version, processing)
        groups[*kind, *map(settings.get, DECISIVE)].append(record)
    return list(groups.values())


def protocol_differences(records: Sequence[Record], metrics: Sequence[Metric]) -> list[Difference]:
    """For scans of one contrast. A field counts where most of a site's scans that have it agree on it."""
    names: dict[tuple[str, str], dict[Setting, list[str]]] = defaultdict(lambda: defaultdict(list))
    for record, settings in zip(records, _protocols(records, metrics), strict=True):
        for field, value in settings.items():
            names[record.site or "", field][value].append(record.name)
    differences = []
    for (site, field), by_value in sorted(names.items()):
        usual = max(by_value, key=lambda value: len(by_value[value]))
        if field == SOFTWARE or 2 * len(by_value[usual]) > sum(map(len, by_value.values())):
            differences += [
                Difference(site or None, field, _shown(usual), _shown(value), tuple(each))
                for value, each in by_value.items()
                if value != usual
            ]
    return differences


def _protocols(records: Sequence[Record], metrics: Sequence[Metric]) -> list[dict[str, Setting]]:
    """Each scan's settings, with near-equal values replaced by the commonest of them at its site."""
    voxel_sizes = metric_columns(records, [metric.name for metric in metrics if metric.voxel_size])
    written = [
        ((record.site, record.suffix), tuple(_settings(record.metadata, size)))
        for record, size in zip(records, voxel_sizes.to_numpy().tolist(), strict=True)
    ]
    distinct = Counter(written)
    counts: Counter[tuple[Hashable, str, Setting]] = Counter()
    for (kind, settings), scans in distinct.items():
        counts.update({(kind, field, value): scans for field, value in settings})
    variants: dict[Hashable, list[Setting]] = defaultdict(list)
    usual = {}
    for (site_and_suffix, field, value), _ in counts.most_common():
        known, tolerance = variants[site_and_suffix, field], WIDER_TOLERANCES.get(field, TOLERANCE)
        like = next((each for each in known if _same(value, each, tolerance)), value)
        usual[site_and_suffix, field, value] = like
        if like is value and len(known) < MOST_VARIANTS:
            known.append(value)
    protocols = {
        (kind, settings): {field: usual[kind, field, value] for field, value in settings}
        for kind, settings in distinct
    }
    return [protocols[each] for each in written]


def _settings(metadata: Mapping[str, object], voxel_size: Sequence[float]) -> Iterator[tuple[str, Setting]]:
    for field, value in metadata.items():
        if field not in NOT_PROTOCOL:
            yield field, (value,) if isinstance(value, int | float) else str(value)
    if voxel_size and not math.isnan(sum(voxel_size)):
        yield VOXEL_SIZE, tuple(sorted([round(edge, 2) for edge in voxel_size]))


def _same(one: Setting, other: Setting, tolerance: float) -> bool:
    if isinstance(one, str) or isinstance(other, str):
        return _shown(one).casefold() == _shown(other).casefold()
    return all(abs(a - b) <= tolerance * abs(b) for a, b in zip(one, other, strict=True))


def _shown(value: Setting) -> str:
    return (
        value if isinstance(value, str) else " \N{MULTIPLICATION SIGN} ".join(f"{each:g}" for each in value)
    )
