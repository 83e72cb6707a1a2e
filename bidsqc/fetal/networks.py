"""The two fetal networks, their files, and slices as they take them."""

import functools
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

from bidsqc.core.device import torch_device
from bidsqc.core.errors import DataError
from bidsqc.core.profile import SHIPPED
from bidsqc.core.settings import Device

FORMAT_VERSION = "1"
MIRRORS = ((), (2,), (3,), (2, 3))  # the axes to flip, for each view of a batch of slices
MASK_WEIGHTS = SHIPPED / "fetal_mask" / "weights.safetensors"
QUALITY_WEIGHTS = SHIPPED / "fetal_quality" / "weights.safetensors"

Network = TypeVar("Network", bound=nn.Module)


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
        nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class MaskNetwork(nn.Module):
    """A 2D U-Net: brain logits for each slice alone, so that the mask keeps the slices' misalignment."""

    PIXEL_MM = 1.5
    WIDTHS = (16, 32, 48, 80, 128)
    STRIDE = 2 ** (len(WIDTHS) - 1)
    BRIGHTEST = 2.0

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(_block(*pair) for pair in pairwise((1, *self.WIDTHS)))
        steps = list(pairwise(reversed(self.WIDTHS)))
        self.narrow = nn.ModuleList(nn.Conv2d(wide, slim, 1) for wide, slim in steps)
        self.up = nn.ModuleList(_block(slim, slim) for _, slim in steps)
        self.head = nn.Conv2d(self.WIDTHS[0], 1, 1)

    def forward(self, slices: torch.Tensor) -> torch.Tensor:
        features, skips = self.down[0](slices.clamp(0, self.BRIGHTEST)), []
        for block in self.down[1:]:
            skips.append(features)
            features = block(functional.max_pool2d(features, 2))
        for narrow, block in zip(self.narrow, self.up, strict=True):
            features = block(functional.interpolate(narrow(features), scale_factor=2) + skips.pop())
        return self.head(features)


class QualityNetwork(nn.Module):
    """Encodes each slice with its two neighbours, then reads along the stack."""

    PIXEL_MM = 1.25
    SIZE = 96
    WIDTHS = (24, 32, 48, 64)
    CONTEXT = 64

    def __init__(self) -> None:
        super().__init__()
        self.encode = nn.Sequential(*(_block(*pair, stride=2) for pair in pairwise((4, *self.WIDTHS))))
        self.project = nn.Linear(2 * self.WIDTHS[-1], self.CONTEXT)
        self.along = nn.ModuleList(
            nn.Conv1d(self.CONTEXT, self.CONTEXT, 3, padding=reach, dilation=reach) for reach in (1, 2, 4)
        )
        self.slice_head = nn.Linear(self.CONTEXT, 1)
        self.stack_head = nn.Sequential(
            nn.Linear(2 * self.CONTEXT, self.CONTEXT), nn.ReLU(), nn.Linear(self.CONTEXT, 1)
        )

    def forward(self, slices: torch.Tensor, counts: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits of damage for each slice and each stack.

        `slices` (slice, image and mask, row, column) holds one stack after another, of `counts` slices.
        """
        maps = self.encode(torch.cat([_with_neighbours(stack) for stack in slices.split(counts)]))
        features = self.project(torch.cat([maps.mean(dim=(2, 3)), maps.amax(dim=(2, 3))], dim=1))
        features = nn.utils.rnn.pad_sequence(list(features.split(counts)), batch_first=True).mT
        lengths = torch.tensor(counts, device=slices.device)[:, None]
        present = torch.arange(max(counts), device=slices.device) < lengths
        for layer in self.along:
            features = (features + layer(features).relu()) * present[:, None]
        worst = features.masked_fill(~present[:, None], -torch.inf).amax(dim=2)
        pooled = torch.cat([features.sum(dim=2) / lengths, worst], dim=1)
        return self.slice_head(features.mT[present])[:, 0], self.stack_head(pooled)[:, 0]


def _with_neighbours(stack: torch.Tensor) -> torch.Tensor:
    """The slices before, at and after each, blanked away from their masks, then its own mask."""
    padded = functional.pad(stack, (0, 0, 0, 0, 0, 0, 1, 1))
    images, masks = torch.stack([padded[:-2], stack, padded[2:]], dim=2).unbind(dim=1)
    return torch.cat([images * masks.amax(dim=1, keepdim=True), stack[:, 1:]], dim=1)


def as_slices(data: np.ndarray) -> torch.Tensor:
    """An array with its slices last, as (slice, 1, row, column)."""
    return torch.from_numpy(np.moveaxis(data, -1, 0).astype(np.float32, order="C"))[:, None]


def resized(slices: torch.Tensor, spacing: np.ndarray, pixel_mm: float) -> torch.Tensor:
    shape = np.maximum(np.round(np.array(slices.shape[2:]) * spacing[:2] / pixel_mm), 1).astype(int)
    return functional.interpolate(slices, shape.tolist(), mode="bilinear", antialias=True)


def centred(slices: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """Padded with zeros or cropped, evenly on both sides. Cropping back undoes padding exactly."""
    extra = [columns - slices.shape[3], rows - slices.shape[2]]
    return functional.pad(slices, [side for each in extra for side in (int(each / 2), each - int(each / 2))])


def save_network(network: nn.Module, path: Path) -> None:
    tensors = {
        name: (tensor.half() if tensor.dim() > 1 else tensor).cpu().contiguous()
        for name, tensor in network.state_dict().items()
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path, {"format_version": FORMAT_VERSION})


def read_network(network: Network, path: Path) -> Network:
    with safe_open(path, "pt") as file:
        if file.metadata()["format_version"] != FORMAT_VERSION:
            raise DataError(f"{path.name} was written for another release of bidsqc.")
        names = file.keys()
        network.load_state_dict({name: file.get_tensor(name) for name in names})
    return network


@functools.cache
def shipped_network(kind: type[MaskNetwork | QualityNetwork], device: Device) -> nn.Module:
    network = read_network(kind(), MASK_WEIGHTS if kind is MaskNetwork else QUALITY_WEIGHTS)
    return network.to(torch_device(device), memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
