"""Trains the network that finds the fetal brain."""

import torch
from torch.nn import functional

from bidsqc.fetal.networks import MaskNetwork
from training.fetal.corpus import unpack
from training.fetal.fitting import fit, parse_arguments
from training.fetal.scenes import Scenes

GROUPS = 8


def dice(predicted: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
    """The mean over slices. The added pixels let an empty slice score 1."""
    overlap, total = (predicted * label).sum(dim=(1, 2, 3)), (predicted + label).sum(dim=(1, 2, 3))
    return ((2 * overlap + 50) / (total + 50)).mean()


def main() -> None:
    arguments = parse_arguments(__doc__)
    torch.manual_seed(arguments.seed)
    sources = unpack(arguments.corpus)
    scenes = Scenes(sources, arguments.device, arguments.seed)
    unseen = sources | {"atlas": sources["validation"], "phantom": [], "folded": []}
    images, labels = Scenes(unseen, arguments.device, seed=1).batch(2 * GROUPS)
    network = MaskNetwork()

    def loss_of_batch() -> torch.Tensor:
        image, label = scenes.batch(GROUPS)
        with torch.autocast(arguments.device, torch.bfloat16):
            logits = network(image.contiguous(memory_format=torch.channels_last)).float()
        return (
            3 * functional.binary_cross_entropy_with_logits(logits, label) + 1 - dice(logits.sigmoid(), label)
        )

    def validate() -> str:
        return f"validation Dice {dice((network(images) > 0).float(), (labels > 0.5).float()):.3f}"

    fit(network, loss_of_batch, validate, arguments)


if __name__ == "__main__":
    main()
