"""Trains the network that finds the fetal brain."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from bidsqc.fetal import MASK_WEIGHTS
from bidsqc.fetal.networks import MaskNetwork
from bidsqc.io.weights import with_weights
from training.fetal.fitting import fit_network
from training.fetal.scenes import Scenes, Sections

LEARNING_RATE = 1e-3
RESNET_NAMES = {"conv1": "first.0", "bn1": "first.1", "conv2": "second.0", "bn2": "second.1"}


def close_scenes(sections: Sections) -> Scenes:
    """As the network sees a head whose place, size and brightness are known."""
    return Scenes(sections, count=16, size=96, zoom=(0.7, 1.25), gain=(0.65, 1.35))


def wide_scenes(sections: Sections) -> Scenes:
    """As it sees a whole field of view, with a fetus of any age and any brightness."""
    return Scenes(sections, count=8, size=144, zoom=(0.33, 1.15), gain=(0.2, 1.6))


def start_from_resnet(network: MaskNetwork, path: Path) -> None:
    """Copy the encoder from timm's ResNet-18. The grey input gets the sum of its colour filters."""
    state = network.state_dict()
    for name, tensor in load_file(path).items():
        if name == "conv1.weight":
            state["stem.0.weight"].copy_(tensor.sum(dim=1, keepdim=True))
        elif name.startswith("bn1."):
            state[name.replace("bn1", "stem.1")].copy_(tensor)
        elif match := re.fullmatch(r"layer([12]|3(?=\.0))\.(\d)\.(\w+)\.(.+)", name):
            stage, block, part, rest = match.groups()
            state[f"stages.{int(stage) - 1}.{block}.{RESNET_NAMES.get(part, 'shortcut')}.{rest}"].copy_(
                tensor
            )


def dice(predicted: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
    """The mean over slices. The added pixels let an empty slice score 1."""
    overlap, total = (predicted * label).sum(dim=(1, 2, 3)), (predicted + label).sum(dim=(1, 2, 3))
    return ((2 * overlap + 100) / (total + 100)).mean()


def batches(sections: Sections) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Scenes take time to make, so each batch is shown once more later, mirrored about its diagonal."""
    close, wide = close_scenes(sections), wide_scenes(sections)
    while True:
        fresh = [scenes.batch() for scenes in [close, close, wide] * 15]
        yield from fresh
        yield from ((image.mT.contiguous(), label.mT) for image, label in fresh)


def mask_losses(network: MaskNetwork, sections: Sections, steps: range) -> Iterator[torch.Tensor]:
    """The first layers keep what they learnt from photographs, which also saves a third of each step."""
    frozen = nn.ModuleList([network.stem, network.stages[0]]).requires_grad_(False)
    for step, (image, label) in zip(steps, batches(sections), strict=False):
        # Close and wide batches have their own statistics, and the mean of the two makes masks too tight.
        # So the second half of the training uses that mean, as the shipped network will.
        network.train(step < steps.stop // 2)
        frozen.eval()
        logits = network(image)
        yield 4 * cross_entropy(logits, label) + 1 - dice(logits.sigmoid(), label)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", type=Path)
    parser.add_argument("resnet", type=Path, help="model.safetensors of timm/resnet18.a1_in1k")
    parser.add_argument("weights", type=Path, nargs="?", default=MASK_WEIGHTS)
    parser.add_argument("--steps", type=int, default=6500)
    parser.add_argument(
        "--resume-at", type=int, default=0, metavar="STEP", help="go on from the saved weights"
    )
    arguments = parser.parse_args()
    torch.manual_seed(arguments.resume_at)
    torch.set_flush_denormal(True)
    sections = torch.load(arguments.sections, weights_only=True)
    unseen = close_scenes(sections | dict.fromkeys(("simulated", "real"), sections["validation"]))
    held_out = [unseen.batch() for _ in range(6)]
    network = MaskNetwork().to(memory_format=torch.channels_last)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 0.01  # batches are small, and of two kinds

    def validate() -> str:
        scores = [dice((network(image) > 0).float(), (label > 0.5).float()) for image, label in held_out]
        return f"validation Dice {torch.stack(scores).mean():.3f}"

    if arguments.resume_at:
        with_weights(network, arguments.weights)
    else:
        start_from_resnet(network, arguments.resnet)
    steps = range(arguments.resume_at, arguments.steps)
    fit_network(
        network, mask_losses(network, sections, steps), validate, steps, arguments.weights, LEARNING_RATE
    )


if __name__ == "__main__":
    main()
