"""A diffusion run's gradient table: reading it, and sorting its volumes into shells."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bidsqc.core.errors import DataError, InputError
from bidsqc.io.series import Run

MAX_B0 = 50.0  # b-values are in s/mm²
MAX_FILE_BYTES = 4 * 2**20
LENGTH_TOLERANCE = 0.1


@dataclass(frozen=True, eq=False)
class Gradients:
    """A run's gradient table, with one entry for each volume."""

    b_values: np.ndarray
    vectors: np.ndarray  # of length 1 along the run's RAS-ordered axes; 0 where a volume has no direction
    shells: np.ndarray  # each volume's: 0 for b=0, then from 1 up by b-value
    file_axes: np.ndarray  # the matrix from the .bvec file's three rows to those axes
    odd_lengths: np.ndarray  # the weighted volumes whose vector in the file is not of length 1

    @property
    def directed(self) -> np.ndarray:
        return np.linalg.norm(self.vectors, axis=1) > 0

    def members(self) -> dict[int, np.ndarray]:
        """The volumes of each shell that has any, from the lowest b-value up."""
        return {int(shell): np.flatnonzero(self.shells == shell) for shell in np.unique(self.shells)}

    def b_value(self, shell: int) -> float:
        return float(np.median(self.b_values[self.shells == shell]))


def read_gradients(bval: Path | None, bvec: Path | None, run: Run) -> Gradients:
    """The table in FSL's format, as BIDS has it, or an error that names what does not fit the run."""
    if bval is None or bvec is None:
        absent = " or ".join(name for name, path in ((".bval", bval), (".bvec", bvec)) if path is None)
        raise DataError(f"The gradient table is missing: this diffusion run has no {absent} file.")
    b_values, vectors = _numbers(bval).ravel(), _numbers(bvec)
    if len(b_values) != run.count:
        raise DataError(f"{bval.name} holds {len(b_values)} b-values, but the run has {run.count} volumes.")
    if not (np.isfinite(b_values) & (b_values >= 0)).all():
        raise DataError(f"{bval.name} holds b-values that are negative or not finite.")
    if 3 not in vectors.shape:
        raise DataError(f"{bvec.name} has {len(vectors)} rows of {vectors.shape[1]} numbers, not three rows.")
    vectors = vectors.T if len(vectors) == 3 else vectors
    if len(vectors) != run.count:
        raise DataError(f"{bvec.name} holds {len(vectors)} vectors, but the run has {run.count} volumes.")
    vectors = np.where(b_values[:, None] > MAX_B0, vectors, 0)  # some converters write NaN for b=0
    if not (np.abs(vectors) < 1e100).all():
        raise DataError(f"{bvec.name} holds vectors that are not finite.")

    file_axes = np.zeros((3, 3))
    file_axes[run.orientation[:, 0], range(3)] = run.orientation[:, 1]
    if np.linalg.det(run.stored_affine) > 0:  # FSL sees every image as if it were stored left-handed
        file_axes[:, 0] *= -1
    lengths = np.linalg.norm(vectors, axis=1)
    odd = np.flatnonzero((b_values > MAX_B0) & (np.abs(lengths - 1) > LENGTH_TOLERANCE))
    units = vectors / np.where(lengths > 0, lengths, 1)[:, None]
    return Gradients(b_values, units @ file_axes.T, find_shells(b_values), file_axes, odd)


def is_lone_b0(bval: Path) -> bool:
    """Whether the file lists one volume, without diffusion weighting."""
    b_values = _numbers(bval)
    return b_values.size == 1 and 0 <= b_values.item() <= MAX_B0


def find_shells(b_values: np.ndarray) -> np.ndarray:
    """Each volume's shell. Scanners vary a shell's b-values a little, so one spans 10%, or at least 80."""
    shells, shell, start = np.zeros(len(b_values), int), 0, -np.inf
    for index in np.argsort(b_values):
        if b_values[index] > MAX_B0:
            if b_values[index] > max(1.1 * start, start + 80):
                shell, start = shell + 1, b_values[index]
            shells[index] = shell
    return shells


def nearest_neighbours(gradients: Gradients) -> dict[int, int]:
    """For each volume with a direction, the nearest other one in q-space. Opposite vectors are equal."""
    volumes = np.flatnonzero(gradients.directed)
    points = (np.sqrt(gradients.b_values)[:, None] * gradients.vectors)[volumes]
    pairs = {}
    for place, point in enumerate(points if len(points) > 1 else ()):
        distances = gradients.b_values[volumes] - 2 * np.abs(points @ point)  # squared, less a constant
        distances[place] = np.inf
        pairs[int(volumes[place])] = int(volumes[distances.argmin()])
    return pairs


def _numbers(path: Path) -> np.ndarray:
    """A text file's rows of numbers, as converters, editors and spreadsheets save them."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path.name} cannot be read: {error.strerror}.") from error
    if len(content) > MAX_FILE_BYTES:
        raise DataError(
            f"{path.name} is larger than {MAX_FILE_BYTES // 2**20} MB, so it is no gradient table."
        )
    text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    lines = [line.partition("#")[0].strip() for line in text.replace("\N{MINUS SIGN}", "-").splitlines()]
    # Commas are decimal marks only where something else parts the numbers.
    if any(re.search(r"\d[\s;]+[-+]?\d", line) for line in lines):
        lines = [re.sub(r"(?<=\d),(?=\d)", ".", line) for line in lines]
    rows = [words for line in lines if (words := re.findall(r'[^\s,;"]+', line))]
    if not rows:
        raise DataError(f"{path.name} is empty.")
    if len({len(row) for row in rows}) > 1:
        raise DataError(f"The rows of {path.name} differ in length.")
    try:
        return np.array([[float(word) for word in row] for row in rows])
    except ValueError as error:
        raise DataError(f"{path.name} holds text that is not a number.") from error
