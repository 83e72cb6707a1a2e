"""The faults that are seen in the image of a structural scan, each with a graded metric."""

import functools
import operator
from collections.abc import Callable

from bidsqc.anat.artifacts import aliasing, clipping, continuity, signal_loss, stripes, texture
from bidsqc.anat.artifacts.scene import Scene
from bidsqc.core.errors import Undefined
from bidsqc.core.metric import Measurement, Metric
from bidsqc.core.resources import side_by_side

METRICS = (
    texture.NOISE,
    texture.BLUR,
    aliasing.GHOST,
    aliasing.WRAP,
    stripes.HERRINGBONE,
    stripes.ZIPPER,
    signal_loss.VOID,
    signal_loss.SHADING,
    clipping.CLIPPED,
    continuity.LOST,
)
METHODS = (
    "Noise, blur, ghosts, wrap-around, stripes, signal voids, shading, clipping and lost slices were "
    "measured in the image, from its second differences, spectra, histogram and continuity, and graded."
)

# Any grave fault can spoil the brain's mask and its tissues' contrast, and leave what looks like ripples.
SPOILT = ("mask_unconfirmed", "wrong_contrast", "motion")
# What each fault can look like to the other measures. The earlier a fault stands, the surer its evidence.
MIMICS = {
    "clipped": ("processed", "blurred", "noisy", "signal_void", "shading", *SPOILT),
    "wrap_around": ("brain_cut", "stripes", "ghosting", "shading", "lost_slices", *SPOILT),
    "stripes": (
        "signal_void",
        "shading",
        "processed",
        "noisy",
        "blurred",
        "ghosting",
        "lost_slices",
        *SPOILT,
    ),
    "lost_slices": ("brain_cut", "blurred", "shading", "processed", "mask_unconfirmed", "motion"),
    "signal_void": ("brain_cut", "shading", "lost_slices", *SPOILT),
    "shading": ("brain_cut", "noisy", *SPOILT),
    "noisy": ("blurred", *SPOILT),
    "blurred": ("processed", *SPOILT),
    "ghosting": ("signal_void", "shading", *SPOILT),
    "motion": ("mask_unconfirmed", "wrong_contrast"),
}


def examine(scene: Scene) -> Measurement:
    """The metrics in METRICS, and their findings."""
    interference = stripes.interference(scene)
    losses = continuity.losses(scene, [each > stripes.TRACE for each in interference])
    lost = continuity.lost_slices(scene, losses)
    if any(each.dark.any() for each in losses):
        # Dark slices are stripes and holes too, so the other measures see the brain without them.
        scene = continuity.patched(scene, losses)
        interference = stripes.interference(scene)
    measures = (
        (stripes.herringbone, stripes.HERRINGBONE),
        (aliasing.aliasing, aliasing.GHOST, aliasing.WRAP),
        (signal_loss.signal_loss, signal_loss.VOID, signal_loss.SHADING),
        (texture.noise, texture.NOISE),
        (texture.edge_blur, texture.BLUR),
        (clipping.clipping, clipping.CLIPPED),
    )
    found = side_by_side(*(functools.partial(_attempt, scene, *each) for each in measures))
    return functools.reduce(operator.or_, found, lost | stripes.zipper_line(scene, interference))


def _attempt(scene: Scene, measure: Callable[[Scene], Measurement], *metrics: Metric) -> Measurement:
    try:
        return measure(scene)
    except Undefined as reason:
        return Measurement(missing={metric.name: str(reason) for metric in metrics})
