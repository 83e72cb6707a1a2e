"""Rebuild the ripple network, which gives `motion_score`. Its card has the commands.

The stages are `pack` (crop the heads), `simulate` (carries on where it was stopped) and `fit`.
"""

import argparse
import random
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bidsqc.io.weights import save_weights, with_weights
from bidsqc.motion.ripples import (
    CELL,
    LEAST_BRAIN_IN_CELL,
    SHARE_FLOOR,
    RippleNetwork,
    brain_in_cells,
    network_input,
)
from training.motion.chance import chance, one_of
from training.motion.heads import SCANS, pack, varied
from training.motion.scanner import draw_planes

FIRST_SHARDS = 70  # the later ones hold more of the faults that the first round took for motion
PLANES_IN_SHARD = 250
BATCH = 24
CROP_CELLS = 6

Sample = tuple[Tensor, Tensor, list[float]]  # a plane's input, its true shares, and the odds of each crop


def packed_path(work_dir: Path, scan: str) -> Path:
    return work_dir / f"{Path(scan).name}.npz"


def shard_path(work_dir: Path, shard: int) -> Path:
    return work_dir / f"shard-{shard:04d}.npz"


def simulate(work_dir: Path, shards: Iterable[int]) -> None:
    """Each shard is one variation of one head, and its number is its seed."""
    for shard in shards:
        path = shard_path(work_dir, shard)
        if path.exists():
            continue
        random.seed(shard)
        torch.manual_seed(shard)
        source = varied(dict(np.load(packed_path(work_dir, one_of(SCANS)))))
        drawn: list[tuple[Tensor, ...]] = []
        while len(drawn) < PLANES_IN_SHARD:
            for scan in draw_planes(source, lookalikes=0.12 if shard < FIRST_SHARDS else 0.3):
                drawn += zip(*scan, strict=True)
        planes, brain, shares = (torch.stack(each) for each in zip(*drawn, strict=True))
        np.savez(
            path, planes=planes.clamp(max=100).half().numpy(), brain=brain.numpy(), shares=shares.numpy()
        )


def loss_of(estimates: Tensor, shares: Tensor, brain: Tensor) -> Tensor:
    """Of each cell and of each plane. Errors are absolute, so that no motion is guessed where none shows."""
    weights = functional.threshold(brain_in_cells(brain), LEAST_BRAIN_IN_CELL, 0)
    weights = weights / weights.sum(dim=(1, 2), keepdim=True).clamp(min=1e-3)
    errors = estimates - (shares + SHARE_FLOOR).log()
    of_cells = (functional.smooth_l1_loss(errors, 0 * errors, reduction="none", beta=0.3) * weights).sum(
        dim=(1, 2)
    )
    of_planes = (errors * weights).sum(dim=(1, 2))
    return of_cells.mean() + 0.5 * functional.smooth_l1_loss(of_planes, 0 * of_planes, beta=0.3)


def read_samples(work_dir: Path, shards: Iterable[int]) -> list[Sample]:
    samples: list[Sample] = []
    for shard in shards:
        with np.load(shard_path(work_dir, shard)) as arrays:
            planes, brain, shares = (torch.from_numpy(arrays[name]) for name in ("planes", "brain", "shares"))
        batches = zip(planes.float().split(8), brain.split(8), strict=True)
        inputs = torch.cat([network_input(*batch).half() for batch in batches])
        corners = functional.avg_pool2d(brain_in_cells(brain), CROP_CELLS, stride=1).flatten(1) ** 4
        samples += zip(inputs, shares, corners.tolist(), strict=True)
    return samples


def cropped(sample: Sample) -> tuple[Tensor, Tensor]:
    """A part of the plane that is mostly brain, as input (rows, columns, 3) and shares, maybe transposed."""
    inputs, shares, corners = sample
    top, left = divmod(random.choices(range(len(corners)), corners)[0], len(shares) - CROP_CELLS + 1)
    inputs = inputs.movedim(0, 2)[top * CELL :, left * CELL :][: CROP_CELLS * CELL, : CROP_CELLS * CELL]
    shares = shares[top : top + CROP_CELLS, left : left + CROP_CELLS]
    return (inputs.transpose(0, 1), shares.T) if chance(0.5) else (inputs, shares)


def orthogonalised(update: Tensor) -> Tensor:
    """Muon's step (Jordan et al. 2024) for a kernel. torch's own works in bfloat16, which many CPUs lack."""
    matrix = update.flatten(1) / (update.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix.view(update.shape) * 0.2 * matrix.shape[1] ** 0.5


def fit(samples: list[Sample], path: Path, steps: int, rate: float, start: Path | None) -> None:
    torch.manual_seed(steps)
    random.seed(steps)
    print(f"{len(samples)} planes", flush=True)
    network = RippleNetwork()
    network.readout[-1].bias.data.fill_(-2.5)
    network = (with_weights(network, start) if start else network).to(memory_format=torch.channels_last)

    momenta = {each: torch.zeros_like(each) for each in network.parameters() if each.dim() == 4}
    adam = torch.optim.AdamW([each for each in network.parameters() if each.dim() < 4], fused=True)
    recent, order = [], []
    for step in range(1, steps + 1):
        if len(order) < BATCH:
            order = random.sample(samples, len(samples))
        crops, flips = [cropped(order.pop()) for _ in range(BATCH)], [axis for axis in (1, 2) if chance(0.5)]
        inputs, shares = (torch.stack(each).flip(flips).float() for each in zip(*crops, strict=True))
        inputs = inputs.movedim(3, 1)
        loss = loss_of(network(inputs), shares, inputs[:, 2])
        network.zero_grad()
        loss.backward()
        now = adam.param_groups[0]["lr"] = rate * min(step / 50, 1 - (step - 1) / steps)
        adam.step()
        for kernel, momentum in momenta.items():
            momentum.lerp_(kernel.grad, 0.1)
            kernel.data.mul_(1 - 0.1 * now).sub_(orthogonalised(kernel.grad.lerp(momentum, 0.9)), alpha=now)
        recent.append(loss.item())
        if step % 250 == 0 or step == steps:
            print(f"step {step}: loss {np.mean(recent):.3f}, {time.process_time():.0f} CPU s", flush=True)
            save_weights(path, network, half=True)
            recent = []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    stages = parser.add_subparsers(dest="stage", required=True)
    packing, simulating, fitting = (stages.add_parser(name) for name in ("pack", "simulate", "fit"))
    packing.add_argument("data_dir", type=Path)
    for stage in (packing, simulating, fitting):
        stage.add_argument("work_dir", type=Path)
    for stage in (simulating, fitting):
        stage.add_argument("--shards", type=int, nargs=2, required=True, metavar=("FIRST", "STOP"))
    fitting.add_argument("weights", type=Path)
    fitting.add_argument("--steps", type=int, required=True)
    fitting.add_argument("--rate", type=float, default=3e-3, help="the highest learning rate")
    fitting.add_argument("--start", type=Path, help="weights to carry on from")
    args = parser.parse_args()
    if args.stage == "pack":
        args.work_dir.mkdir(parents=True, exist_ok=True)
        for scan in SCANS:
            np.savez(packed_path(args.work_dir, scan), **pack(scan, args.data_dir))
    elif args.stage == "simulate":
        simulate(args.work_dir, range(*args.shards))
    else:
        fit(read_samples(args.work_dir, range(*args.shards)), args.weights, args.steps, args.rate, args.start)


if __name__ == "__main__":
    main()
