"""The two fetal networks, and slices as they take them."""

import functools
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from bidsqc.core.device import torch_device
from bidsqc.core.settings import Device
from bidsqc.fetal import MASK_WEIGHTS, QUALITY_WEIGHTS
from bidsqc.io.weights import with_weights


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class ResidualBlock(nn.Module):
    """ResNet's basic block (He et al. 2016). One that widens the features also halves their resolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.first, self.second = _convolution(inputs, outputs, 3, stride), _convolution(outputs, outputs)
        self.shortcut = nn.Identity() if stride == 1 else _convolution(inputs, outputs, 1, stride)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (self.second(self.first(features).relu_()) + self.shortcut(features)).relu_()


class MaskNetwork(nn.Module):
    """A 2D U-Net on the first five blocks of ResNet-18. It maps (slice, 1, row, column) to brain logits.

    Each slice is read alone, so the mask keeps the slices' misalignment. Fluid should be about 1 in the
    input, and rows and columns must be multiples of STRIDE.
    """

    STRIDE = 16
    RADIUS_PIXELS = 28.0  # of the brain's largest section, in the view that gives the outline
    BRIGHTEST = 2.0

    def __init__(self) -> None:
        super().__init__()
        self.stem = _convolution(1, 64, 7, stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(*(ResidualBlock(*each) for each in pairwise(widths)))
            for widths in ((64, 64, 64), (64, 128, 128), (128, 256))
        )
        self.bottom = _convolution(256, 64, 1)
        self.across = nn.ModuleList(nn.Conv2d(*widths, 1) for widths in ((128, 64), (64, 64), (64, 32)))
        self.up = nn.ModuleList(_convolution(*widths) for widths in pairwise((64, 64, 32, 16)))
        self.head = nn.Conv2d(16, 1, 1)

    def forward(self, slices: torch.Tensor) -> torch.Tensor:
        skips = [self.stem(self._normalised(slices)).relu_()]
        features = functional.max_pool2d(skips[0], 3, stride=2, padding=1)
        for stage in self.stages:
            skips.append(features := stage(features))
        features = self.bottom(skips.pop()).relu_()
        for across, layer in zip(self.across, self.up, strict=True):
            features = layer(functional.interpolate(features, scale_factor=2) + across(skips.pop())).relu_()
        # A smooth outline loses nothing when its logits are interpolated from half the resolution.
        return functional.interpolate(self.head(features), scale_factor=2, mode="bilinear")

    def _normalised(self, slices: torch.Tensor) -> torch.Tensor:
        """The intensity plus the intensity over its local mean, which keeps the contrast of dark slices."""
        slices = slices.clamp(0, self.BRIGHTEST)
        local = functional.avg_pool2d(functional.avg_pool2d(slices, 8), 5, 1, 2, count_include_pad=False)
        relative = slices / (functional.interpolate(local, scale_factor=8, mode="bilinear") + 0.02)
        return 1.5 * slices + relative.clamp(max=4) - 1.7


class QualityNetwork(nn.Module):
    """Reads the slices' descriptors along the stack."""

    DESCRIPTORS = 37
    OF_STACK = 4  # the first descriptors; they differ between scanners, so no slice is judged by them
    WIDTH = 48

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(self.DESCRIPTORS))
        self.register_buffer("spread", torch.ones(self.DESCRIPTORS))
        self.embed = nn.Sequential(
            nn.Linear(self.DESCRIPTORS - self.OF_STACK, self.WIDTH),
            nn.GELU(),
            nn.Linear(self.WIDTH, self.WIDTH),
        )
        self.along = nn.ModuleList(
            nn.Conv1d(self.WIDTH, self.WIDTH, 3, padding=reach, dilation=reach) for reach in (1, 1, 2, 4)
        )
        self.dropout = nn.Dropout(0.1)
        self.slice_head = nn.Linear(self.WIDTH, 2)
        self.stack_head = nn.Sequential(
            nn.Linear(self.WIDTH + 2 + self.OF_STACK, self.WIDTH), nn.GELU(), nn.Linear(self.WIDTH, 1)
        )

    def forward(self, descriptors: torch.Tensor, present: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits: (stack, slice, 2) that a slice is displaced and that it is blurred; (stack) of severity.

        `descriptors` is (stack, slice, descriptor), and `present` is 0 where a stack is padded.
        """
        # Clamped, so that a scanner unlike the simulator cannot push the network far from what it knows.
        scaled = ((descriptors - self.get_buffer("centre")) / self.get_buffer("spread")).clamp(-4, 4)
        features = self.embed(scaled[..., self.OF_STACK :]).mT * present[:, None]
        for layer in self.along:
            features = (features + self.dropout(functional.gelu(layer(features)))) * present[:, None]
        of_slices = self.slice_head(features.mT)
        pooled = torch.cat([features.mT, 4 * of_slices.sigmoid(), scaled[..., : self.OF_STACK]], dim=2)
        summed = (pooled * present[..., None]).sum(dim=1)
        return of_slices, self.stack_head(summed / present.sum(dim=1, keepdim=True))[:, 0]


def as_slices(data: np.ndarray) -> torch.Tensor:
    """An array with its slices last, as (slice, 1, row, column)."""
    return torch.from_numpy(np.moveaxis(data, -1, 0).astype(np.float32, order="C"))[:, None]


def resized(slices: torch.Tensor, spacing: np.ndarray, pixel_mm: float) -> torch.Tensor:
    """Slices with this `spacing`, resampled to square pixels of `pixel_mm`."""
    shape = np.maximum(np.round(np.array(slices.shape[2:]) * spacing[:2] / pixel_mm), 1).astype(int)
    return functional.interpolate(slices, shape.tolist(), mode="bilinear", antialias=True)


def centred(slices: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """Padded with zeros or cropped, evenly on both sides. Cropping back undoes padding exactly."""
    extra = [columns - slices.shape[3], rows - slices.shape[2]]
    return functional.pad(slices, [side for each in extra for side in (int(each / 2), each - int(each / 2))])


def predict_damage(descriptors: np.ndarray, device: Device) -> tuple[np.ndarray, float]:
    """How displaced and how blurred each slice is, as (2, slice), and the stack's severity. All are 0 to 1.

    The stack is read in both directions, so the order in which it is stored does not matter.
    """
    forwards = torch.from_numpy(descriptors).to(torch_device(device))
    both = torch.stack([forwards, forwards.flip(0)])
    with torch.inference_mode():
        of_slices, of_stack = load_fetal_network(QualityNetwork, device)(both, both.new_ones(both.shape[:2]))
    damage = (of_slices[0].sigmoid() + of_slices[1].flip(0).sigmoid()) / 2
    return damage.T.cpu().numpy(), float(of_stack.sigmoid().mean())


@functools.cache
def load_fetal_network(kind: type[nn.Module], device: Device) -> nn.Module:
    """One of the two networks with its shipped weights, read once in each process."""
    network = with_weights(kind(), MASK_WEIGHTS if kind is MaskNetwork else QUALITY_WEIGHTS)
    return network.to(torch_device(device), memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
