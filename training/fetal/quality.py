"""Trains the network that scores slices and stacks."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.utils.rnn import pad_sequence

from bidsqc.fetal import QUALITY_WEIGHTS
from bidsqc.fetal.networks import QualityNetwork
from training.fetal.fitting import fit_network
from training.fetal.table import read_rounds

BATCH = 32
# In units of each descriptor's spread. A stack's offset stands for another scanner or another fetus.
SLICE_JITTER, STACK_OFFSET = 0.1, 0.2
LEARNING_RATE = 4e-3


def padded(rows: list[dict], reverse: bool = False) -> tuple[torch.Tensor, ...]:
    descriptors, damage = (
        pad_sequence([row[key].flip(0) if reverse else row[key] for row in rows], batch_first=True)
        for key in ("descriptors", "damage")
    )
    present = pad_sequence([torch.ones(len(row["damage"])) for row in rows], batch_first=True)
    return descriptors, present, damage, torch.tensor([row["severity"] for row in rows])


def quality_losses(network: QualityNetwork, rows: list[dict]) -> Iterator[torch.Tensor]:
    rng = np.random.default_rng(0)
    while True:
        chosen = [rows[index] for index in rng.integers(len(rows), size=BATCH)]
        descriptors, present, damage, severity = padded(chosen, reverse=rng.random() < 0.5)
        error = SLICE_JITTER * torch.randn_like(descriptors) + STACK_OFFSET * torch.randn_like(
            descriptors[:, :1]
        )
        of_slices, of_stacks = network(descriptors + error * network.spread, present)
        # What became of a slice that lost its signal cannot be told.
        weights = (present / present.sum(dim=1, keepdim=True) / BATCH)[..., None] * (
            1 - 0.9 * damage[..., 2:]
        )
        slice_loss = cross_entropy(of_slices, damage[..., :2], weights.expand_as(of_slices), reduction="sum")
        yield slice_loss + 0.5 * cross_entropy(of_stacks, severity)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", type=Path, nargs="+")
    parser.add_argument("--weights", type=Path, default=QUALITY_WEIGHTS)
    parser.add_argument("--steps", type=int, default=1500)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    everything = read_rounds(arguments.rounds)
    rows, unseen = ([row for row in everything if row["validation"] == held] for held in (False, True))
    network = QualityNetwork()
    network.spread, network.centre = torch.std_mean(torch.cat([row["descriptors"] for row in rows]), dim=0)

    def validate() -> str:
        descriptors, present, damage, severity = padded(unseen)
        of_slices, of_stacks = network(descriptors, present)
        errors = (of_slices.sigmoid() - damage[..., :2])[present > 0].abs()
        return (
            f"validation slice error {errors.mean():.3f}, "
            f"stack error {(of_stacks.sigmoid() - severity).abs().mean():.3f}, "
            f"Spearman {spearmanr(of_stacks, severity).statistic:.3f}"
        )

    fit_network(
        network,
        quality_losses(network, rows),
        validate,
        range(arguments.steps),
        arguments.weights,
        LEARNING_RATE,
    )


if __name__ == "__main__":
    main()
