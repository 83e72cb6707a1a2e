"""The training loop of both networks."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import nn

from bidsqc.io.weights import save_weights

WARM_UP, COOL_DOWN = 0.02, 0.7  # shares of the steps
REPORTS = 20


def fit_network(
    network: nn.Module,
    losses: Iterator[torch.Tensor],
    validate: Callable[[], str],
    steps: range,
    path: Path,
    learning_rate: float,
) -> None:
    """AdamW over `steps`, which starts above 0 to resume. Each report saves the weights; the last stay."""
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.02, fused=True)
    for step, loss in zip(steps, losses, strict=False):
        done = (step + 1) / steps.stop
        optimiser.param_groups[0]["lr"] = learning_rate * min(
            done / WARM_UP, (1 - done) / COOL_DOWN + 0.01, 1
        )
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 2.0, error_if_nonfinite=True)
        optimiser.step()
        if (step + 1) % max(steps.stop // REPORTS, 1) == 0 or done == 1:
            save_weights(path, network, half=True)
            network.eval()
            with torch.no_grad():
                print(f"step {step + 1}, {time.process_time():.0f} CPU s: {validate()}", flush=True)
            network.train()
