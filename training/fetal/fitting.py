"""The training loop of both networks. It runs by the clock."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from bidsqc.fetal.networks import read_network, save_network

WARM_UP = 0.04
REPORTS = 10


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("weights", type=Path, help="the file to write")
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--start-from", type=Path, help="weights to go on from")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda")
    return parser.parse_args()


def fit(
    network: nn.Module,
    loss_of_batch: Callable[[], torch.Tensor],
    validate: Callable[[], str],
    arguments: argparse.Namespace,
) -> None:
    if arguments.start_from:
        read_network(network, arguments.start_from)
    network.to(arguments.device, memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.03, fused=True)
    started, steps, reports = time.monotonic(), 0, 0
    while reports < REPORTS:
        done = (time.monotonic() - started) / arguments.seconds
        optimiser.param_groups[0]["lr"] = 3e-3 * max(min(done / WARM_UP, 1.3 * (1 - done), 1), 0.005)
        loss = loss_of_batch()
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        steps += 1
        if done * REPORTS >= reports + 1:
            reports = int(done * REPORTS)
            save_network(network, arguments.weights)
            network.eval()
            with torch.no_grad():
                print(f"{type(network).__name__} step {steps} loss {loss:.3f} {validate()}", flush=True)
            network.train()
