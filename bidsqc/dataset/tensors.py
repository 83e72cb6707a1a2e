"""Reading a network's safetensors file."""

import json
from pathlib import Path

from safetensors.torch import load
from torch import Tensor


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the metadata.

    Python reads the bytes, because the `statx` call in safetensors' own `safe_open` hangs for ever in
    a SIF that Apptainer mounts through libfuse 3.18.
    """
    content = path.read_bytes()
    tensors = load(content)
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return tensors, header.get("__metadata__", {})
