"""The real heads that the network learns from, and new contrasts and slice thicknesses made of them."""

import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from bidsqc.core.grids import bounding_box
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings
from bidsqc.io.nifti import read_image
from bidsqc.motion.head import fourier_resize
from training.anatomy import anatomy_of
from training.motion.chance import chance, log_uniform, one_of

# Each scan's path in the data folder, and how often it is drawn. Raw scans count for more.
SCANS = {
    **{f"adult/sub-{name}/anat/sub-{name}_T1w": 3.0 for name in ("adi", "forrest", "pet")},
    **{
        f"adult/sub-{name}/anat/sub-{name}_T1w": 2.0
        for name in ("aomic", "colin", "mne", "niivue", "pycortex", "seg3d", "visualqc")
    },
    **{f"adult/sub-{name}/anat/sub-{name}_T1w": 1.0 for name in ("robex", "stripped")},
    **{
        f"clinical/sub-{person}/ses-{visit}/anat/sub-{person}_ses-{visit}_{suffix}": 1.0
        for person, visit in (("ms01", 1), ("ms01", 2), ("ms20", 2))
        for suffix in ("T1w", "T2w", "FLAIR")
        if (person, suffix) != ("ms20", "T2w")
    },
}
FINEST_MM = 0.85
MARGIN_MM = 28  # about the brain: the scalp's ghosts are much of what motion leaves in the brain
THICK_MM = 2.0
TISSUE_STEPS = np.linspace(-0.5, 4, 256)  # what the bytes of a packed tissue scale stand for
# The ranges of the signals of CSF, grey matter and white matter.
CONTRASTS = {
    "T2w": ((1.5, 3.2), (1.0, 1.0), (0.55, 0.85)),
    "FLAIR": ((0.05, 0.4), (1.0, 1.0), (0.65, 0.92)),
    "PDw": ((0.8, 1.3), (1.0, 1.0), (0.72, 0.9)),
    "T1w": ((0.2, 0.7), (1.0, 1.0), (1.1, 1.9)),  # from spin echo to UNIT1
}
HOW_OFTEN = {"own": 5, "T2w": 2, "FLAIR": 1.5, "PDw": 1.2, "T1w": 1}
INVERTED = 0.08  # how often a scan's own contrast is turned over, which keeps all its fine detail


@dataclass(frozen=True)
class Source:
    voxels: Tensor  # the brain's mean is about 1
    brain: Tensor  # 1 inside, with a soft edge
    spacing: Tensor  # mm
    slice_axis: int | None  # of a head with thick slices, which is only cut along them


def pack(scan: str, data_dir: Path) -> dict[str, np.ndarray]:
    """One scan, cropped, with bidsqc's brain mask and tissue labels."""
    path = data_dir / f"{scan}.nii.gz"
    name = Path(scan).name
    anatomy = anatomy_of(
        Scan(path, name, name.rpartition("_")[2]), read_image(path).volume, None, MeasurementSettings()
    )
    image = anatomy.image
    box = bounding_box(anatomy.brain, np.round(MARGIN_MM / image.spacing))
    voxels, spacing = torch.from_numpy(image.data[box].copy()), image.spacing.copy()
    for axis in np.flatnonzero(spacing < FINEST_MM - 0.06):
        size = round(voxels.shape[axis] * spacing[axis] / FINEST_MM)
        spacing[axis] *= voxels.shape[axis] / size
        voxels = fourier_resize(voxels, int(axis), size)
    labels = torch.from_numpy(np.stack([anatomy.brain[box], anatomy.labels[box]], dtype=np.float32))
    inside, labels = functional.interpolate(labels[None], size=voxels.shape)[0].numpy()
    data = voxels.abs().numpy()
    data /= data[inside > 0].mean()
    soft = ndimage.uniform_filter(inside, np.where(spacing < THICK_MM, 3, 1))
    arrays = {"voxels": data.astype(np.float16), "brain": soft.astype(np.float16), "spacing": spacing}
    if spacing.max() < THICK_MM:
        arrays["tissue"] = (
            np.interp(_tissue_scale(data, labels), TISSUE_STEPS[[0, -1]], [0, 255]).round().astype(np.uint8)
        )
    return arrays


def _tissue_scale(t1w: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """0 in CSF, 1 in grey and 2 in white matter. It keeps the scan's partial volumes, vessels and texture."""
    coarse = (slice(None, None, 4),) * 3
    white = (labels == 3)[coarse].astype(np.float32)
    level = ndimage.gaussian_filter(t1w[coarse] * white + 1e-4, 4) / ndimage.gaussian_filter(white + 1e-4, 4)
    field = functional.interpolate(torch.from_numpy(level)[None, None], t1w.shape, mode="trilinear")
    flat = t1w / field[0, 0].numpy()
    knots = [np.percentile(flat[labels == label], share) for label, share in ((1, 25), (2, 50), (3, 50))]
    return np.interp(flat, [0, *knots, 2 * knots[2]], [-0.3, 0, 1, 2, 4])


def varied(arrays: dict[str, np.ndarray]) -> Source:
    """A packed scan with a random contrast, brightness of the scalp and slice thickness."""
    voxels, brain = torch.from_numpy(arrays["voxels"]).float(), torch.from_numpy(arrays["brain"]).float()
    spacing = torch.from_numpy(arrays["spacing"]).float()
    inside = voxels
    if chance(INVERTED):
        inside = (random.uniform(1.7, 2.2) - voxels).clamp(min=0.1)
    elif "tissue" in arrays and (contrast := one_of(HOW_OFTEN)) != "own":
        inside = _recontrasted(arrays["tissue"], contrast)
        inside /= inside[::4, ::4, ::4][brain[::4, ::4, ::4] > 0.5].mean()
    voxels = (voxels * log_uniform(0.5, 1.8)).lerp_(inside, brain)
    if spacing.max() >= THICK_MM:
        return Source(voxels, brain, spacing, int(spacing.argmax()))
    if chance(0.75):
        return Source(voxels, brain, spacing, None)
    axis, width = random.choice([0, 1, 2, 2, 2]), random.randint(2, 6)
    thick, length = voxels.clone(), voxels.shape[axis] - width
    for step in set(range(width)) - {width // 2}:
        thick.narrow(axis, width // 2, length).add_(voxels.narrow(axis, step, length))
    return Source(thick.div_(width), brain, spacing, axis)


def _recontrasted(tissue: np.ndarray, contrast: str) -> Tensor:
    csf, grey, white = (random.uniform(*limits) for limits in CONTRASTS[contrast])
    beyond = white + (white - grey) * random.uniform(0.2, 1.2)
    curve = np.interp(
        TISSUE_STEPS, [-0.5, 0, 1, 2, 4], [csf * random.uniform(0.7, 1.1), csf, grey, white, beyond]
    )
    curve = ndimage.gaussian_filter1d(curve, 8, mode="nearest")
    return torch.from_numpy(curve.astype(np.float32).take(tissue))
