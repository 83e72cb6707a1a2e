"""A network's weights on disk: one safetensors file with a format version and the model's settings."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from bidsqc.core.errors import DataError, InputError
from bidsqc.io.files import write_bytes

FORMAT_VERSION = 2  # 1 differs only in the layers of a study's motion model
Network = TypeVar("Network", bound=nn.Module)


def save_weights(
    path: Path, network: nn.Module, settings: Mapping[str, Any] | None = None, half: bool = False
) -> None:
    """Write the network's state with `settings`, which are JSON values. `half` stores kernels in 16 bits."""
    tensors = {
        name: (tensor.half() if half and tensor.dim() > 1 else tensor).cpu().contiguous()
        for name, tensor in network.state_dict().items()
    }
    # One entry, because safetensors writes several in a random order.
    metadata = {"bidsqc": json.dumps({"format_version": FORMAT_VERSION, **(settings or {})})}
    write_bytes(path, save(tensors, metadata))


def read_weights(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the settings that `save_weights` wrote, with their `format_version`."""
    try:
        # Python reads the bytes, because the `statx` call in safetensors' own `safe_open` hangs for ever
        # in a SIF that Apptainer mounts through libfuse 3.18.
        content = path.read_bytes()
        tensors = load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        settings = json.loads(header["__metadata__"]["bidsqc"])
        version = settings["format_version"]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (SafetensorError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise DataError(f"{path} is damaged, or is not a model of bidsqc.") from error
    if version not in range(1, FORMAT_VERSION + 1):
        raise DataError(f"{path} has format version {version}, which needs a newer bidsqc.")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise DataError(f"{path} is damaged: some of its weights are not finite.")
    return tensors, settings


def with_weights(network: Network, path: Path) -> Network:
    """The network, holding the weights in this file."""
    network.load_state_dict(read_weights(path)[0])
    return network
