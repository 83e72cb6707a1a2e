"""The brain mask, from the first stage of deepbet's network (Fisch et al. 2024)."""

import functools
from importlib import metadata
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from bidsqc.core.device import torch_device
from bidsqc.core.errors import NoBrainFound
from bidsqc.core.settings import Device
from bidsqc.core.volume import Volume

NETWORK_SHAPE = (128, 128, 128)


def network_file() -> Path:
    return Path(str(metadata.distribution("deepbet").locate_file("data/models/bbox_model.pt")))


def find_brain(image: Volume, device: Device = "cpu") -> np.ndarray:
    """The brain of an image in RAS order, on its grid."""
    voxels = torch.from_numpy(image.data)[None, None]
    small = functional.interpolate(voxels, NETWORK_SHAPE, mode="nearest-exact")
    low, high = np.quantile(small.numpy(), (0.005, 0.995))
    small = ((small - low) / (high - low)).clamp(0, 1)
    small = 0.226 * (small - small.mean()) / small.std() + 0.449
    target = torch_device(device)
    with torch.inference_mode():
        probability = _network(target)(small.to(target))[0, 1].cpu().numpy()
    pieces, count = ndimage.label(probability > 0.5)
    if not count:
        raise NoBrainFound("No brain was found in the image.")
    largest = ndimage.binary_fill_holes(pieces == 1 + np.bincount(pieces.ravel())[1:].argmax())
    coarse = torch.from_numpy(largest.astype(np.float32))[None, None]
    return functional.interpolate(coarse, image.data.shape, mode="trilinear")[0, 0].numpy() > 0.5


@functools.cache
def _network(device: torch.device) -> torch.nn.Module:
    return torch.jit.load(network_file(), map_location=device).eval()
