"""Finding the fetal brain: a look at the whole field of view, then a closer one at each likely head."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy import ndimage, sparse
from torch.nn import functional

from bidsqc.core.device import torch_device
from bidsqc.core.errors import NoBrainFound
from bidsqc.core.grids import bounding_box, filled_by_slice
from bidsqc.core.settings import Device
from bidsqc.core.silhouette import Silhouette
from bidsqc.core.volume import Volume
from bidsqc.fetal.networks import MaskNetwork, as_slices, centred, load_fetal_network, resized
from bidsqc.fetal.slices import section_radius_mm

SCOUT_PIXEL_MM, SCOUT_STEP_MM = 2.0, 6.0
SCOUT_PIXELS = 600_000  # the first look skips more slices to stay under this
CLOSE_PIXELS = 1_000_000  # the second averages two views while it stays under this
BATCH_PIXELS = 60_000  # what stays in the CPU's cache
SMALLEST_VIEW = 96  # pixels
RADIUS_MM = (15.0, 65.0)  # of a brain's largest section
CONTEXT = np.array([0.65, 0.65, 0.9])  # around a rough mask, in radii; the first look misses spoilt slices
OUTGROWN = 1.7  # times a rough mask's volume; the scale that it set was then wrong
MOST_CANDIDATES = 3
TWIN = 0.4  # a second candidate is looked at if it has this share of the first one's volume

SURE = 0.9
JOINING_OVERLAP = 0.3  # of the smaller of two outlines in neighbouring slices
WIDEST_GAP_MM = 10.0
LARGE_PART = 0.1  # of the largest
IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[..., None], [(0, 0), (0, 0), (1, 1)])

VOLUME_ML = (12.0, 750.0)  # from about 16 weeks to past term, with the fluid around the brain
LONGEST_MM = 165.0
FEWEST_SLICES = 3
# Of the median probability. It is above 0.99 in a fetal brain, and up to 0.96 in a maternal organ.
LEAST_CONFIDENCE, TWIN_CONFIDENCE = 0.97, 0.985
# Parts of a child's or an adult's brain reach 0.985. A head's outline alone cannot refuse them, since a
# fetal stack that was blanked around the head has one too.
HEAD_IN_AIR_CONFIDENCE = 0.993
LEAST_COMPACTNESS = 0.5
LEAST_FILL = 0.33  # of the ellipsoid of its largest section and its slices; lost slices lower it too


def find_brains(image: Volume, device: Device = "cpu") -> list[np.ndarray]:
    """The mask of each fetal brain in an upright stack, the largest first. Raises NoBrainFound for none.

    A slice's outline comes from that slice alone. The others only set the scales of size and intensity,
    and tell which outlines belong together.
    """
    brains: list[np.ndarray] = []
    refusals = []
    for rough in itertools.islice(_candidates(image, device), MOST_CANDIDATES):
        if brains and rough.sum() < TWIN * brains[0].sum():
            break
        if any(brain[rough].mean() > 0.5 for brain in brains):
            continue
        brain, probability = outline_near(image, rough, device)
        least = TWIN_CONFIDENCE if brains else LEAST_CONFIDENCE
        if why := _implausible(brain, probability, image, least):
            refusals.append(why)
        elif not any((brain & other).sum() > 0.2 * brain.sum() for other in brains):
            brains.append(brain)
    if not brains:
        why = refusals[0] if refusals else "nothing in the image looks like one"
        raise NoBrainFound(f"No fetal brain was found: {why}.")
    return sorted(brains, key=np.count_nonzero, reverse=True)


def _look_closely(image: Volume, around: np.ndarray, device: Device) -> np.ndarray:
    """The probability of brain near a rough mask, which sets the scales of size and intensity."""
    radius = np.clip(section_radius_mm(around, image.spacing), *RADIUS_MM)
    box = bounding_box(around, np.ceil(CONTEXT * radius / image.spacing))
    pixel_mm = radius / MaskNetwork.RADIUS_PIXELS
    pixels = around[box].size * image.spacing[:2].prod() / pixel_mm**2
    level = np.percentile(image.data[around], 98)
    probability = np.zeros(image.data.shape, np.float32)
    probability[box] = _brain_probability(
        image.data[box], level, image.spacing, pixel_mm, device, 2 if 2 * pixels < CLOSE_PIXELS else 1
    )
    return probability


def _brain_probability(
    data: np.ndarray, level: float, spacing: np.ndarray, pixel_mm: float, device: Device, views: int = 1
) -> np.ndarray:
    """The network's answer on the grid of `data`, seen with pixels of `pixel_mm` and fluid near `level`.

    The second of two views is the first turned by half a turn.
    """
    if level <= 0:
        return np.zeros(data.shape, np.float32)
    network = load_fetal_network(MaskNetwork, device)
    slices = resized(as_slices(data / level), spacing, pixel_mm).to(torch_device(device))
    stride = MaskNetwork.STRIDE
    rows, columns = (max(math.ceil(size / stride) * stride, SMALLEST_VIEW) for size in slices.shape[2:])
    found = []
    with torch.inference_mode():
        for batch in centred(slices, rows, columns).split(max(BATCH_PIXELS // (rows * columns), 1)):
            logits = torch.stack([network(batch.flip(axes)).flip(axes) for axes in ((), (2, 3))[:views]])
            mean = centred(logits.mean(dim=0), *slices.shape[2:])
            found.append(functional.interpolate(mean, data.shape[:2], mode="bilinear").sigmoid().cpu())
    return np.moveaxis(torch.cat(found)[:, 0].numpy(), 0, -1)


def _candidates(image: Volume, device: Device) -> Iterator[np.ndarray]:
    """Rough masks from a coarse look at some of the slices, the largest first."""
    spacing = image.spacing
    pixels = image.data.size * spacing[:2].prod() / SCOUT_PIXEL_MM**2
    step = max(round(SCOUT_STEP_MM / spacing[2]), math.ceil(pixels / SCOUT_PIXELS), 1)
    # One slice from each run of `step`, even and odd in turn: a whole pass of an interleave may be dark.
    count = image.data.shape[2]
    starts = np.arange(0, count, step)
    sample = image.data[
        ..., np.minimum(starts + (starts + np.arange(len(starts))) % 2 * (step > 1), count - 1)
    ]
    lit = sample[::2, ::2][sample[::2, ::2] > 0]
    level = np.percentile(lit, 98) if lit.size else 0
    left = _sure_regions(_brain_probability(sample, level, spacing, SCOUT_PIXEL_MM, device))
    while left.any():
        body = _largest_body(left, spacing[2] * step)
        yield body.repeat(step, axis=2)[..., :count]
        left &= ~body


def outline_near(image: Volume, rough: np.ndarray, device: Device) -> tuple[np.ndarray, np.ndarray]:
    """The brain at a rough mask, and the probabilities. One far larger than the rough is looked at again."""
    for _ in range(2):
        probability = _look_closely(image, rough, device)
        brain = _largest_body(_sure_regions(probability), image.spacing[2], meeting=rough)
        if brain.sum() < OUTGROWN * rough.sum():
            break
        rough = brain
    if brain.any():
        box = bounding_box(brain)
        brain[box] = filled_by_slice(brain[box], 2)
    return brain, probability


def _sure_regions(probability: np.ndarray) -> np.ndarray:
    """In each slice, the likely regions that the network is sure of somewhere."""
    regions, count = ndimage.label(probability > 0.5, IN_PLANE)
    return (np.bincount(regions[probability > SURE], minlength=count + 1) > 0)[regions]


def _bodies(mask: np.ndarray) -> np.ndarray:
    """Labels from 1 for outlines that continue from slice to slice. Those that only touch stay apart."""
    regions, count = ndimage.label(mask, IN_PLANE)
    areas = np.bincount(regions[mask], minlength=count + 1)
    both = mask[..., :-1] & mask[..., 1:]
    pairs, overlaps = np.unique(
        regions[..., :-1][both].astype(np.int64) * (count + 1) + regions[..., 1:][both], return_counts=True
    )
    ends = np.array(np.divmod(pairs, count + 1))
    first, second = ends[:, overlaps >= JOINING_OVERLAP * areas[ends].min(axis=0)]
    links = sparse.coo_array((np.ones(len(first)), (first, second)), shape=(count + 1, count + 1))
    return sparse.csgraph.connected_components(links, directed=False)[1][regions]


def _largest_body(mask: np.ndarray, step_mm: float, meeting: np.ndarray | None = None) -> np.ndarray:
    """The body with most voxels, or most in `meeting`, and the parts in line with it past ruined slices."""
    result = np.zeros_like(mask)
    if not mask.any():
        return result
    region = bounding_box(mask)
    parts = _bodies(mask[region])
    sizes, boxes = np.bincount(parts.ravel())[1:], ndimage.find_objects(parts)
    counted = parts if meeting is None else parts[meeting[region]]
    largest = np.bincount(counted.ravel(), minlength=len(sizes) + 1)[1:].argmax()
    body = parts == largest + 1
    footprint, first, stop = body.any(axis=2), boxes[largest][2].start, boxes[largest][2].stop

    def gap_mm(index: int) -> float:
        return max(boxes[index][2].start - stop, first - boxes[index][2].stop, 0) * step_mm

    for index in sorted(set(range(len(sizes))) - {largest}, key=gap_mm):
        box = boxes[index]
        part = parts[box] == index + 1
        in_line = footprint[box[:2]][part.any(axis=2)].mean() > 0.7
        if in_line and (gap_mm(index) <= WIDEST_GAP_MM or sizes[index] > LARGE_PART * sizes[largest]):
            body[box] |= part
            first, stop = min(first, box[2].start), max(stop, box[2].stop)
    result[region] = body
    return result


def _implausible(brain: np.ndarray, probability: np.ndarray, image: Volume, least: float) -> str | None:
    """Why a candidate is no fetal brain, if it is none. `least` is the median probability that it needs."""
    spacing = image.spacing
    if brain.any(axis=(0, 1)).sum() < FEWEST_SLICES:
        return f"fewer than {FEWEST_SLICES} slices hold anything like one"
    millilitres = brain.sum() * spacing.prod() / 1000
    if not VOLUME_ML[0] <= millilitres <= VOLUME_ML[1]:
        return f"the best candidate holds {millilitres:.0f} ml"
    length = max((side.stop - side.start) * mm for side, mm in zip(bounding_box(brain), spacing, strict=True))
    if length > LONGEST_MM:
        return f"the best candidate is {length:.0f} mm long"
    ellipsoid = 2 / 3 * brain.sum(axis=(0, 1)).max() * brain[bounding_box(brain)].shape[2]
    if _compactness(brain) < LEAST_COMPACTNESS or brain.sum() < LEAST_FILL * ellipsoid:
        return "the best candidate is too ragged"
    confidence = np.median(probability[brain])
    if confidence < HEAD_IN_AIR_CONFIDENCE and Silhouette(image).is_head_in_air():
        return "the image seems to show a head after birth, which needs `--profile adult`"
    if confidence < least:
        return "the network is unsure of its best candidate"
    return None


def _compactness(brain: np.ndarray) -> float:
    """The share of their ellipses of inertia that the slices fill. Motion between them does not lower it."""
    slices = np.moveaxis(brain[bounding_box(brain)], 2, 0)
    spreads = [np.cov(np.argwhere(each).T, bias=True) + np.eye(2) / 12 for each in slices if each.any()]
    return brain.sum() / (4 * np.pi * np.sqrt(np.linalg.det(spreads))).sum()
