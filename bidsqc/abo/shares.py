"""A small network that tells what a movement was made of, from the line network's own input.

The line network estimates a movement's size well, but hardly tells a turn from a shift. The evidence for
that is the magnitude of the profiles' phase rates: a shift displaces the whole brain alike, and a turn
displaces each part in proportion to its position (`motion/spectra.py`).
"""

import functools

import torch
from torch import Tensor, nn
from torch.nn import functional

from bidsqc.core.pipeline import SHIPPED
from bidsqc.io.weights import with_weights
from bidsqc.motion.spectra import BANDS, CHANNELS, UNSIGNED

SHARES_FILE = SHIPPED / "abo_shares" / "shares.safetensors"
CENTRAL_LINES = 40  # further out, the phase of a visible movement has wrapped
UNSIGNED_CHANNELS = UNSIGNED * BANDS
WIDTH, HIDDEN = 32, 48

# The outputs, of the six magnitudes of a single movement in degrees and mm.
ROTATION_SHARE = 0  # |rotation| / (|rotation| + |translation|)
RESAMPLED = 1  # the chance that software made it, by linear interpolation, and not a head in a scanner
VALUE_SHARES = slice(2, 8)  # each over the length of all six; in the order of the line network's AXES
OUTPUTS = 8


class ShareNetwork(nn.Module):
    """Standardised profiles (batch, orientation, CHANNELS, lines) to (batch, OUTPUTS)."""

    def __init__(self) -> None:
        super().__init__()
        self.signed = nn.Conv1d(CHANNELS - UNSIGNED_CHANNELS, WIDTH, 3, padding=1, bias=False)
        self.unsigned = nn.Conv1d(UNSIGNED_CHANNELS, WIDTH // 2, 3, padding=1)
        self.position = nn.Parameter(torch.zeros(WIDTH, CENTRAL_LINES))
        self.convolutions = nn.Sequential(
            nn.Conv1d(WIDTH + WIDTH // 2, WIDTH, 5, 2, 2), nn.SiLU(), nn.Conv1d(WIDTH, WIDTH, 3, 2, 1)
        )
        self.dense = nn.Sequential(nn.SiLU(), nn.Linear(4 * WIDTH, HIDDEN), nn.SiLU())
        self.last = nn.Linear(HIDDEN, OUTPUTS)

    def hidden(self, profiles: Tensor) -> Tensor:
        """(batch, HIDDEN): the input of the last layer."""
        lines = profiles[..., :CENTRAL_LINES].flatten(0, 1)
        magnitudes = self.signed(lines[:, UNSIGNED_CHANNELS:]).abs() + self.position
        powers = functional.silu(self.unsigned(lines[:, :UNSIGNED_CHANNELS]))
        maps = self.convolutions(torch.cat([magnitudes, powers], dim=1))
        return self.dense(torch.cat([maps.mean(dim=2), maps.amax(dim=2)], dim=1).view(len(profiles), -1))

    def forward(self, profiles: Tensor) -> Tensor:
        return self.last(self.hidden(profiles))


@functools.cache
def share_network() -> ShareNetwork:
    """With the shipped weights, on the CPU."""
    return with_weights(ShareNetwork(), SHARES_FILE).eval().requires_grad_(False)
