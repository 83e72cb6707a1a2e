"""The pictures on a run's page. They show the brain and the air, and never the face."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from bidsqc.anat.panels import ARTIFACT_TAGS
from bidsqc.core import grids
from bidsqc.core.errors import BidsqcError, Undefined
from bidsqc.core.record import Record
from bidsqc.core.volume import Volume
from bidsqc.io.nifti import read_image
from bidsqc.reports.panels import BRAIN_OUTLINE, Heatmap, Mosaic, Panels, Timeline, Trace, outline_bits
from bidsqc.reports.rendering import encode
from bidsqc.reports.slices import Series, around_brain, draw_series, draw_thumbnail, occupied, spread
from bidsqc.series import images
from bidsqc.series.bold import Bold
from bidsqc.series.dwi import Diffusion
from bidsqc.series.measured import MeasuredRun

SAGITTAL, CORONAL, AXIAL = range(3)
MARGIN_MM = 4.0
MOSAIC_SLICES = {AXIAL: 12, CORONAL: 6}
CARPET_ROWS, CARPET_SAMPLES, CARPET_SDS = 160, 400_000, 3.0
BRIGHTEST_AIR = 0.15  # of the brain's median
SLICE_RANGE = 0.4  # the change of signal at which the colours saturate
HEAT = ((0, 0, 4), (70, 20, 110), (190, 55, 80), (250, 150, 20), (252, 250, 170))
LOSS_AND_GAIN = ((200, 30, 30), (240, 150, 120), (238, 238, 238), (130, 175, 225), (20, 80, 170))
UNJUDGED, SPIKED = (150, 150, 150), (20, 20, 20)
FA_LEVELS = 6  # for each of red, green and blue, so that all colours fit one palette
TAGS = {"slice-dropout": "Slice dropout"} | {
    name: label for name, label in ARTIFACT_TAGS.items() if name != "noneye-spillover"
}


def bold_panels(bold: Bold, record: Record) -> Panels:
    statistics, mean = bold.statistics, bold.realigned.means[0]
    shades = statistics.sd / (np.percentile(statistics.sd, 99) or 1)
    timeline = Timeline(
        "Through time",
        "Shaded volumes are censored. A band down the carpet plot under a peak of displacement is a "
        "movement; a band without one is often a deep breath, or a fault of the scanner.",
        traces=(
            *_displacement(bold, bold.settings.fd_threshold_mm),
            Trace("DVARS", "standardised", bold.by_volume(statistics.std_dvars).tolist()),
        ),
        heatmaps=(_carpet(bold), _slice_map(bold)),
        marked=np.flatnonzero(bold.censored).tolist(),
    )
    mosaics = (
        Mosaic(
            "Mean", "Look for distortion, lost signal, and an outline that strays.", _grey_rows(bold, mean)
        ),
        Mosaic(
            "Temporal SD",
            "Vessels and fluid are bright in a good run. A bright rim means motion; bright slices or stripes "
            "mean dropout or spikes.",
            _coloured_rows(bold, (255 * shades.clip(0, 1)).astype(np.uint8), _ramp(HEAT), "temporal SD"),
        ),
        _background(bold, mean),
    )
    return _panels(bold, mean, mosaics, timeline)


def dwi_panels(dwi: Diffusion, record: Record) -> Panels:
    means = dwi.realigned.means
    timeline = Timeline(
        "Through time",
        "Shaded volumes have a damaged slice. Even a still head measures 0.4 to 0.8 mm a volume.",
        traces=(
            *_displacement(dwi, None),
            Trace("Correlation with the nearest direction", "", dwi.neighbour_correlations.tolist()),
            Trace("b-value", "s/mm²", dwi.gradients.b_values.tolist()),
        ),
        heatmaps=(_slice_map(dwi),),
        marked=np.flatnonzero(dwi.realigned.damaged).tolist(),
    )
    shells = list(means)
    shown = [shells[place] for place in spread(0, len(shells) - 1, 4)]
    rows = [_grey_rows(dwi, means[each], f"b={dwi.gradients.b_value(each):.0f}")[0] for each in shown]
    counts = "; ".join(
        f"b={each['b_value']:.0f}: {each['volumes']} volume{'s' * (each['volumes'] > 1)}"
        + (f", SNR {each['snr']:.0f}" if each["snr"] else "")
        for each in record.details["shells"]
    )
    mosaics = (
        *_colour_fa(dwi),
        Mosaic("Shells", f"The mean of each shell, from the lowest. {counts}.", rows),
    )
    return _panels(dwi, means[shells[0]], mosaics, timeline)


def _panels(run: MeasuredRun, mean: np.ndarray, mosaics: Sequence[Mosaic], timeline: Timeline) -> Panels:
    greys, brain = _greys(run, mean)
    views = [
        draw_series(greys, outline_bits(brain), axis, occupied(brain, axis).tolist())
        for axis in (AXIAL, CORONAL, SAGITTAL)
    ]
    return Panels(
        views=views,
        sides_note="L is the participant's left.",
        mosaics=(*mosaics, *_single_band(run)),
        outlines=(BRAIN_OUTLINE,),
        thumbnail=draw_thumbnail(greys, AXIAL, int(brain.sum(axis=(0, 1)).argmax())),
        artifact_tags=TAGS,
        timelines=(timeline,),
    )


def _greys(run: MeasuredRun, image: np.ndarray) -> tuple[Volume, np.ndarray]:
    box, greys = around_brain(Volume(image, run.acquisition.run.affine), run.realigned.brain, MARGIN_MM)
    return greys, run.realigned.brain[box]


def _rows(
    image: Volume, brain: np.ndarray, name: str, palette: np.ndarray | None = None
) -> list[tuple[Series, Sequence[int]]]:
    rows: list[tuple[Series, Sequence[int]]] = []
    for axis, count in MOSAIC_SLICES.items():
        first, last = occupied(brain, axis)[[0, -1]]
        indices = spread(first + 0.1 * (last - first), last - 0.1 * (last - first), count)
        series = draw_series(image, outline_bits(brain & (palette is None)), axis, indices, palette)
        rows.append((dataclasses.replace(series, title=f"{series.title} {name}"), range(len(indices))))
    return rows


def _grey_rows(run: MeasuredRun, image: np.ndarray, name: str = "mean") -> list[tuple[Series, Sequence[int]]]:
    return _rows(*_greys(run, image), name)


def _coloured_rows(
    run: MeasuredRun, shades: np.ndarray, palette: np.ndarray, name: str
) -> list[tuple[Series, Sequence[int]]]:
    """From a place in the palette for each of the brain's voxels."""
    brain, affine = run.realigned.brain, run.acquisition.run.affine.copy()
    box = grids.bounding_box(brain, 2)
    affine[:3, 3] += affine[:3, :3] @ [part.start for part in box]
    return _rows(Volume(run.realigned.image(shades)[box], affine), brain[box], name, palette)


def _colour_fa(dwi: Diffusion) -> list[Mosaic]:
    try:
        fitted = dwi.fitted
    except Undefined:
        return []
    run = dwi.acquisition.run
    in_world = np.abs(fitted.directions @ (run.affine[:3, :3] / run.spacing).T)
    levels = np.rint((FA_LEVELS - 1) * (in_world * fitted.anisotropy[:, None] / 0.7).clip(0, 1))
    shades = np.ravel_multi_index(tuple(levels.astype(int).T), (FA_LEVELS,) * 3).astype(np.uint8)
    palette = (np.indices((FA_LEVELS,) * 3).reshape(3, -1).T * 255 // (FA_LEVELS - 1)).astype(np.uint8)
    text = (
        "Red runs left to right, as the corpus callosum does, green back to front, and blue up. Wrong "
        "colours mean swapped axes; a flipped axis does not show here."
    )
    return [Mosaic("Colour FA", text, _coloured_rows(dwi, shades, palette, "colour FA"))]


def _single_band(run: MeasuredRun) -> list[Mosaic]:
    """Nothing is measured on it, so one that cannot be shown does not fail the run."""
    acquisition, title = run.acquisition, "Single-band reference"
    if acquisition.single_band is None:
        return []
    try:
        image = read_image(acquisition.single_band).volume.to_ras()
    except BidsqcError as error:
        return [Mosaic(title, f"It cannot be shown. {error}", [])]
    if image.data.shape != acquisition.run.shape or not np.allclose(
        image.affine, acquisition.run.affine, atol=1
    ):
        return [Mosaic(title, "It cannot be shown, since it is not on the run's grid.", [])]
    text = (
        "Its slices were excited one by one. What only the run's mean shows comes from multiband or motion."
    )
    return [Mosaic(title, text, _grey_rows(run, image.data, "single-band reference"))]


def _background(bold: Bold, mean: np.ndarray) -> Mosaic:
    """The air around the head. To hide the face, it starts above the eyes and draws all tissue flat."""
    run, brain = bold.acquisition.run, bold.realigned.brain
    share = mean / (BRIGHTEST_AIR * np.median(mean[brain]) or 1)
    shades = np.where(brain | (share >= 1), 255, 254 * np.sqrt(share.clip(0, 1))).astype(np.uint8)
    palette = _ramp(HEAT)
    palette[255] = UNJUDGED
    widest, top = int(brain.sum(axis=(0, 1)).argmax()), occupied(brain, AXIAL)[-1]
    indices = spread(widest + 0.1 * (top - widest), top - 0.15 * (top - widest), 6)
    series = draw_series(Volume(shades, run.affine), outline_bits(brain), AXIAL, indices, palette)
    text = (
        f"The air in the mean image, up to {BRIGHTEST_AIR:.0%} of the brain's brightness. A ghost is a "
        "copy of the head, half a field of view away."
    )
    return Mosaic(
        "Background", text, [(dataclasses.replace(series, title="Axial background"), range(len(indices)))]
    )


def _displacement(run: MeasuredRun, limit: float | None) -> list[Trace]:
    if not run.motion_known:
        return []
    return [Trace("Framewise displacement", "mm", run.by_volume(run.displacement).tolist(), limit)]


def _carpet(bold: Bold) -> Heatmap:
    """Voxels from the brain's surface to its middle, since motion shows most at the surface."""
    brain, statistics = bold.realigned.brain, bold.statistics
    depths = ndimage.distance_transform_edt(brain, sampling=bold.acquisition.run.spacing)[brain]
    rows = min(CARPET_ROWS, max(CARPET_SAMPLES // len(bold.motion), 40), len(depths))
    # Each row is the mean of a few voxels, which lets a shared change stand out from the noise.
    chosen = np.argsort(depths, kind="stable")[np.linspace(0, len(depths) - 1, 4 * rows).astype(int)]
    scores = (bold.realigned.signals[:, chosen] - statistics.median[chosen]) / np.where(
        statistics.sd[chosen] > 0, statistics.sd[chosen], np.inf
    )
    scores = 2 * scores.T.reshape(rows, 4, -1).mean(axis=1)
    greys = (127.5 * (1 + scores / CARPET_SDS)).clip(0, 255).astype(np.uint8)
    legend = "Each row is a few voxels, from dark below their usual signal to bright above it."
    return Heatmap("Carpet plot", encode(Image.fromarray(greys), "png"), "deep", "surface", legend)


def _slice_map(run: MeasuredRun) -> Heatmap:
    realigned, axis = run.realigned, run.acquisition.slice_axis
    changes = np.nan_to_num(realigned.slice_signal - 1) / SLICE_RANGE
    shades = np.rint(31 * (1 + changes.clip(-1, 1))).astype(np.uint8)  # few shades keep the picture small
    shades[np.isnan(realigned.slice_signal)] = 63
    shades[realigned.spiked] = 64
    picture = Image.fromarray(np.ascontiguousarray(shades.T[::-1]))
    picture.putpalette(np.vstack([_ramp(LOSS_AND_GAIN, 63), UNJUDGED, SPIKED]).astype(np.uint8).tobytes())
    legend = (
        f"Each slice against its usual signal: full red has lost {SLICE_RANGE:.0%}, and full blue has "
        "gained as much. Black has a spike. Grey cannot be judged."
    )
    return Heatmap("Slices", encode(picture, "png"), *images.FACES[axis], legend)


def _ramp(colours: Sequence[tuple[int, int, int]], count: int = 256) -> np.ndarray:
    places = np.linspace(0, len(colours) - 1, count)
    channels = [np.interp(places, range(len(colours)), each) for each in np.transpose(colours)]
    return np.stack(channels, axis=1).astype(np.uint8)
