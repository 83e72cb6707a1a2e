"""Trains the network that scores slices and stacks. Worker processes simulate while it learns."""

import itertools
import multiprocessing
from collections import deque

import numpy as np
import torch
from scipy.stats import spearmanr
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from bidsqc.core.limits import available_cpus
from bidsqc.fetal.learned import network_input
from bidsqc.fetal.networks import QualityNetwork
from bidsqc.fetal.stack import Stack
from training.fetal.corpus import unpack
from training.fetal.fitting import fit, parse_arguments
from training.fetal.heads import Brain
from training.fetal.stacks import examples

STACKS_PER_HEAD = 8
BATCH = 24
SLICES_PER_BATCH = 512  # fixed, because cuDNN plans anew for every shape
REMEMBERED = 15_000

Example = tuple[np.ndarray, np.ndarray, float]
SOURCES: list[Brain | Stack] = []  # filled before the workers fork


def make_examples(index: int, seed: tuple[int, int]) -> list[Example]:
    return [
        (network_input(each.stack).half().numpy(), each.slice_damage[each.stack.box[2]], each.severity)
        for each in examples(SOURCES[index], STACKS_PER_HEAD, np.random.default_rng(seed))
    ]


def main() -> None:
    arguments = parse_arguments(__doc__)
    device, rng = arguments.device, np.random.default_rng(arguments.seed)
    torch.manual_seed(arguments.seed)
    torch.set_num_threads(1)
    sources = unpack(arguments.corpus)
    SOURCES.extend(Brain(each, "cpu") for kind in ("validation", "atlas", "folded") for each in sources[kind])
    SOURCES.extend(2 * [each.as_stack() for each in sources["real"]])
    unseen, workers = len(sources["validation"]), max(available_cpus() - 2, 1)
    seeds = ((arguments.seed, number) for number in itertools.count())
    network = QualityNetwork()

    def on_device(made: list[Example]) -> list[tuple[torch.Tensor, ...]]:
        return [
            tuple(torch.tensor(part).half().to(device, non_blocking=True) for part in each) for each in made
        ]

    with multiprocessing.get_context("fork").Pool(workers) as pool:
        jobs = [(number % unseen, next(seeds)) for number in range(workers)]
        validation = on_device([each for made in pool.starmap(make_examples, jobs) for each in made])
        pending: deque = deque()
        memory: list[tuple[torch.Tensor, ...]] = []

        def collect() -> None:
            while len(pending) < 4 * workers:
                pending.append(
                    pool.apply_async(make_examples, (rng.integers(unseen, len(SOURCES)), next(seeds)))
                )
            while pending and (pending[0].ready() or not memory):
                memory.extend(on_device(pending.popleft().get()))
            del memory[:-REMEMBERED]

        def loss_of_batch() -> torch.Tensor:
            collect()
            stacks, damage, severity = zip(
                *(memory[i] for i in rng.integers(len(memory), size=BATCH)), strict=True
            )
            ends = np.cumsum([len(each) for each in stacks])
            whole = int((ends < SLICES_PER_BATCH).sum())
            counts = [*(len(each) for each in stacks[:whole]), SLICES_PER_BATCH - int(ends[whole - 1])]
            slices = torch.cat(2 * stacks)[:SLICES_PER_BATCH].float()  # the last stack only fills the batch
            slices = slices.flip([dim for dim in (2, 3) if rng.random() < 0.5])
            with torch.autocast(device, torch.bfloat16):
                of_slices, of_stacks = network(slices.mT if rng.random() < 0.5 else slices, counts)
            slice_loss = cross_entropy(
                of_slices[: ends[whole - 1]].float(), torch.cat(damage[:whole]).float()
            )
            return slice_loss + cross_entropy(
                of_stacks[:whole].float(), torch.stack(severity[:whole]).float()
            )

        def validate() -> str:
            stacks, damage, severity = zip(*validation, strict=True)
            of_slices, of_stacks = network(torch.cat(stacks).float(), [len(each) for each in stacks])
            error = (of_slices.sigmoid() - torch.cat(damage)).abs().mean()
            rank = spearmanr(of_stacks.cpu(), torch.stack(severity).float().cpu()).statistic
            return f"{len(memory)} stacks, validation slice error {error:.3f}, stack Spearman {rank:.3f}"

        fit(network, loss_of_batch, validate, arguments)


if __name__ == "__main__":
    main()
