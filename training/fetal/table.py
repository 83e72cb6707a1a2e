"""Simulates and describes the stacks that the quality network learns from."""

import argparse
import logging
from pathlib import Path

import numpy as np
import torch

from bidsqc.core.progress import Progress
from bidsqc.fetal.descriptors import describe
from training.fetal.corpus import read_corpus
from training.fetal.heads import Brain
from training.fetal.stacks import examples

STACKS_PER_HEAD = 10
HEADS = {"atlas": 2, "validation": 2, "folded": 3, "still": 3}  # of each source of that kind, in one round


def simulated_round(corpus: Path, seed: int) -> list[dict]:
    """One row for each stack: whether it is for validation, its descriptors, and its damage."""
    sources, rng, rows = read_corpus(corpus), np.random.default_rng(seed), []
    with Progress(sum(len(sources[kind]) * heads for kind, heads in HEADS.items()), "Simulating") as progress:
        for kind, heads in HEADS.items():
            for source in sources[kind]:
                origin = source.as_stack() if kind == "still" else Brain(source)
                for _ in range(heads):
                    for each in examples(origin, STACKS_PER_HEAD, rng):
                        stack = each.stack.tidy
                        row = {
                            "validation": kind == "validation",
                            "descriptors": torch.from_numpy(describe(stack)),
                            "damage": torch.tensor(each.slice_damage[stack.box[2]], dtype=torch.float32),
                            "severity": each.severity,
                        }
                        rows.append(row)
                    progress.advance()
    return rows


def read_rounds(paths: list[Path]) -> list[dict]:
    return [row for path in paths for row in torch.load(path, weights_only=True)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folder", type=Path, help="gets one file for each round")
    parser.add_argument("seeds", type=int, nargs="+")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for each_seed in arguments.seeds:
        torch.save(simulated_round(arguments.corpus, each_seed), arguments.folder / f"round-{each_seed}.pt")
