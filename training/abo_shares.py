"""Rebuild ABO's share network: python -m training.abo_shares DATA_DIR WORK_DIR

It carries on where it was stopped. The heads are those of the line network.
"""

import argparse
import random
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bidsqc.abo.shares import CENTRAL_LINES, SHARES_FILE, ShareNetwork
from bidsqc.io.weights import save_weights
from bidsqc.motion.course import one_movement
from bidsqc.motion.head import Head, other_axes
from bidsqc.motion.networks import line_network
from bidsqc.motion.simulator import scanner_planes, simulate_planes
from bidsqc.motion.spectra import line_profiles
from bidsqc.motion.views import cut_planes
from training.motion_lines.__main__ import DEVICE, mirror_signs, mirrored, pack, unpack
from training.motion_lines.heads import chance, log_uniform_tensor, varied

SHARDS, VIEWS = 55, 60  # each shard is one variation of one head, and its number is its seed
STEPS, BATCH = 2400, 32
LOSS_WEIGHTS = torch.tensor([16.0, 3, 4, 4, 4, 4, 4, 4])


def draw_view(head: Head) -> tuple[Tensor, Tensor]:
    """The profiles and the true outputs of one simulated movement."""
    axis, ratio = random.randrange(3), log_uniform_tensor(0.4, 2.5, 1)
    theta = log_uniform_tensor(0.25, 4.5, 1) * torch.cat([ratio, 1 / ratio]).repeat_interleave(3)
    movement = (2 * torch.rand(1, 6) - 1) * theta * (log_uniform_tensor(0.3, 2, 6) if chance(0.3) else 1)
    resampled = chance(0.55)
    source = simulate_planes if resampled else scanner_planes
    view = cut_planes(head, one_movement(movement, torch.rand(1)), axis, torch.rand(1), source)
    magnitudes = movement.view(2, 3)[:, [*other_axes(axis), axis]].abs()
    kinds, size = magnitudes.norm(dim=1), magnitudes.norm()
    truth = torch.cat([kinds[:1] / kinds.sum(), torch.tensor([resampled]), magnitudes.flatten() / size])
    return line_profiles(*view)[0], truth


def simulate(work_dir: Path) -> None:
    heads, trunk = unpack(work_dir), line_network(DEVICE).trunk
    for shard in range(SHARDS):
        if not (path := work_dir / f"shares-{shard:03d}.npz").exists():
            random.seed(shard)
            torch.manual_seed(shard)
            head = varied(heads[shard % len(heads)].to(DEVICE), noisy=chance(0.4))
            profiles, truth = map(torch.stack, zip(*(draw_view(head) for _ in range(VIEWS)), strict=True))
            standard = ((profiles - trunk.mean) / trunk.spread)[..., :CENTRAL_LINES]
            np.savez(path, profiles=standard.half().cpu().numpy(), truth=truth.numpy())


def fit(work_dir: Path) -> None:
    shards = [dict(np.load(path)) for path in sorted(work_dir.glob("shares-*.npz"))]
    profiles, truth = (
        torch.from_numpy(np.concatenate([each[name] for each in shards])).to(DEVICE)
        for name in ("profiles", "truth")
    )
    torch.manual_seed(0)
    network, weights = ShareNetwork().to(DEVICE), LOSS_WEIGHTS.to(DEVICE)
    network.last.bias.data = truth.mean(dim=0)
    signs = torch.stack([mirror_signs(*each) for each in torch.cartesian_prod(*[torch.tensor([1, -1])] * 4)])
    signs = signs.view(2, 2, 2, 2, -1).to(DEVICE)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.2, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=STEPS, pct_start=0.1)
    for _ in range(STEPS):
        rows = torch.randint(len(profiles), (BATCH,), device=DEVICE)
        inputs, targets = mirrored(profiles[rows], truth[rows], signs)
        optimiser.zero_grad()
        ((network(inputs) - targets).square().mean(dim=0) @ weights).backward()
        optimiser.step()
        schedule.step()
    save_weights(SHARES_FILE, network)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("work_dir", type=Path)
    args = parser.parse_args()
    if not (args.work_dir / "heads.npz").exists():
        pack(args.data_dir, args.work_dir)
    simulate(args.work_dir)
    fit(args.work_dir)


if __name__ == "__main__":
    main()
