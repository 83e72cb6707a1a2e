"""Rebuild the shipped motion model.

    python -m training.motion pack DATA_DIR heads.npz
    python -m training.motion fit heads.npz bidsqc/data/motion --seconds 330

`pack` crops the training scans into one small file, so that `fit` can run on a GPU machine without them.
"""

import argparse
import math
import random
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bidsqc.core.volume import Volume
from bidsqc.motion.head import Head
from bidsqc.motion.networks import AXES, OUTPUTS, SEVERITY, SIZE, PlaneNetwork, pool
from bidsqc.motion.views import SIDE
from bidsqc.motion.weights import save_weights
from training.motion_samples import PLANES, draw_samples

# sub-myconnectome and sub-lowres are raw scans that are left out on purpose.
SUBJECTS = "adi aomic colin forrest mne niivue pet pycortex robex seg3d visualqc".split()  # noqa: SIM905
FINEST_MM = 0.85
GREY_LEVELS = 85  # for the brain's mean, which leaves room for the scalp in 8 bits
AIR_BELOW = 0.12  # of the brain's mean
PEAK_RATE = 3e-3
STEPS_PER_HEAD = 2


def pack(data_dir: Path, target: Path) -> None:
    from scipy import ndimage

    from bidsqc.adult.brain_mask import find_brain
    from bidsqc.dataset.nifti import read_image
    from bidsqc.motion.head import fourier_resize

    arrays = {}
    for subject in SUBJECTS:
        image = read_image(data_dir / f"adult/sub-{subject}/anat/sub-{subject}_T1w.nii.gz").volume.to_ras()
        if image.spacing.max() < FINEST_MM:
            voxels = torch.from_numpy(image.data)
            for axis, spacing in enumerate(image.spacing):
                voxels = fourier_resize(voxels, axis, round(voxels.shape[axis] * spacing / FINEST_MM))
            zoom = np.divide(image.data.shape, voxels.shape)
            image = Volume(voxels.numpy(), image.affine @ np.diag([*zoom, 1]))
        head = Head.around_brain(image, find_brain(image))
        voxels, brain = head.voxels.numpy(), head.brain.numpy()
        tissue = ndimage.maximum_filter(brain, 15) | (ndimage.uniform_filter(voxels, 5) > AIR_BELOW)
        arrays[f"{subject}.voxels"] = (voxels * tissue * GREY_LEVELS).round().clip(0, 255).astype(np.uint8)
        arrays[f"{subject}.brain"], arrays[f"{subject}.spacing"] = brain, np.array(head.spacing)
    np.savez_compressed(target, **arrays)


def unpack(path: Path, device: torch.device) -> list[Head]:
    with np.load(path) as arrays:
        return [
            Head(
                torch.from_numpy(arrays[f"{subject}.voxels"]).float() / GREY_LEVELS,
                torch.from_numpy(arrays[f"{subject}.brain"]),
                tuple(arrays[f"{subject}.spacing"].tolist()),
            ).to(device)
            for subject in SUBJECTS
            if f"{subject}.voxels" in arrays
        ]


class Reservoir:
    """The latest samples, so that a batch mixes many heads although each draw has only one."""

    def __init__(self, heads: list[Head], batch: int, draws: int) -> None:
        device = heads[0].voxels.device
        self.sources = [(head, head.oversampled()) for head in heads]
        self.batch, self.drawn = batch, 0
        self.views = torch.empty(batch * draws, 2, PLANES, 2, SIDE, SIDE, dtype=torch.half, device=device)
        self.targets = torch.empty(batch * draws, OUTPUTS, device=device)

    def refill(self) -> None:
        start = self.drawn % len(self.views)
        rows = slice(start, start + self.batch)
        views, self.targets[rows] = draw_samples(*random.choice(self.sources), self.batch)
        self.views[rows] = views.nan_to_num()
        self.drawn += self.batch

    def take(self) -> tuple[Tensor, Tensor]:
        rows = torch.randint(min(self.drawn, len(self.views)), (self.batch,), device=self.views.device)
        return self.views[rows].flip([axis for axis in (-1, -2) if random.random() < 0.5]), self.targets[rows]


def losses(network: PlaneNetwork, views: Tensor, targets: Tensor) -> Tensor:
    """Of severity, size and axes; from all planes and, as ABO uses the network, from half of them."""
    with torch.autocast("cuda", enabled=views.is_cuda):
        sums, areas = network.trunk.responses(views if views.is_cuda else views.float())
    halves = [pool(sums[:, :, first::2], areas[:, :, first::2]) for first in (0, 1)]
    outputs = network.readout(torch.cat([pool(sums, areas), *halves])).view(3, *targets.shape)
    errors = functional.smooth_l1_loss(
        outputs, targets.nan_to_num().expand_as(outputs), reduction="none", beta=0.3
    )
    known = targets.isfinite()
    errors = (errors[0] / 2 + errors[1:].mean(dim=0) / 2) * known
    means = errors.sum(dim=0) / known.sum(dim=0).clamp(min=1)
    return torch.stack([means[SEVERITY], means[SIZE], means[AXES].mean()])


def fit(heads_file: Path, model_dir: Path, seconds: float, batch: int, draws: int) -> None:
    """Train until the time is up, with the learning rate following the clock."""
    random.seed(0)
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network = PlaneNetwork().to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    scaler = torch.amp.GradScaler(enabled=device.type == "cuda")
    reservoir = Reservoir(unpack(heads_file, device), batch, draws)
    started, step, recent = time.monotonic(), 0, []
    while (done := (time.monotonic() - started) / seconds) < 1:
        if step % STEPS_PER_HEAD == 0:
            reservoir.refill()
        optimiser.param_groups[0]["lr"] = (
            PEAK_RATE * min((step + 1) / 200, 1) * math.cos(done * math.pi / 2) ** 2
        )
        parts = losses(network, *reservoir.take())
        optimiser.zero_grad()
        scaler.scale(parts @ parts.new_tensor([1, 0.7, 0.5])).backward()
        scaler.unscale_(optimiser)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        scaler.step(optimiser)
        scaler.update()
        step += 1
        recent.append(parts.detach())
        if step % 500 == 0:
            print(
                f"{done:.0%}, step {step}: {torch.stack(recent).mean(dim=0).cpu().numpy().round(3)}",
                flush=True,
            )
            save_weights(model_dir, network)
            recent = []
    save_weights(model_dir, network)
    print(f"{step} steps on {reservoir.drawn} simulated scans")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stage", choices=["pack", "fit"])
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--seconds", type=float, default=330)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--draws", type=int, default=400, help="batches kept in the reservoir, 50 MB each")
    args = parser.parse_args()
    if args.stage == "pack":
        pack(args.source, args.target)
    else:
        fit(args.source, args.target, args.seconds, args.batch, args.draws)


if __name__ == "__main__":
    main()
