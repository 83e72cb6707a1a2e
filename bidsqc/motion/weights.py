"""A network's weights on disk: one safetensors file with a format version and the model's settings."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import save
from torch import Tensor, nn

from bidsqc.core.errors import DataError, InputError
from bidsqc.dataset.files import write_bytes
from bidsqc.dataset.tensors import read_tensors

WEIGHTS_FILE = "motion.safetensors"
FORMAT_VERSION = 1


def save_weights(folder: Path, network: nn.Module, settings: Mapping[str, Any] | None = None) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    # One entry, because safetensors writes several in a random order.
    metadata = {"bidsqc": json.dumps({"format_version": FORMAT_VERSION, **(settings or {})})}
    write_bytes(folder / WEIGHTS_FILE, save(tensors, metadata))


def read_weights(folder: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    path = folder / WEIGHTS_FILE
    if not path.is_file():
        raise InputError(
            f"{folder} holds no {WEIGHTS_FILE}. `bidsqc abo` writes one, unless --theta-only is given."
        )
    try:
        tensors, metadata = read_tensors(path)
        settings = json.loads(metadata["bidsqc"])
        version = settings.pop("format_version")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (SafetensorError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise DataError(f"{path} is damaged, or is not a motion model of bidsqc.") from error
    if version != FORMAT_VERSION:
        raise DataError(f"{path} has format version {version}, which needs a newer bidsqc.")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise DataError(f"{path} is damaged: some of its weights are not finite.")
    return tensors, settings
