"""The cost of a fetal stack, report included: python -m benchmarks.fetal_speed DATA_DIR"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.timing import timed
from bidsqc.core.resources import cap_threads

RUNS = ("1", "2", "3", "4", "5", "6")


def stack_cost(label: str, dataset: Path, subject: str, *options: object) -> None:
    """Prints the mean cost of a subject's further stacks, and that of the first with start-up."""
    options += ("--profile", "fetal", "--participant-label", subject, "--nprocs", 1, "--device", "cpu")
    with tempfile.TemporaryDirectory() as scratch:
        one, every = (
            timed(dataset, Path(scratch, str(len(runs))), "participant", *options, "--run-id", *runs)
            for runs in (RUNS[:1], RUNS)
        )
    further = (every.cpu_seconds - one.cpu_seconds) / (len(RUNS) - 1)
    print(
        f"sub-{subject}, {label}: {further:.1f} CPU s a stack; {one.cpu_seconds:.1f} for one with start-up; "
        f"{every.peak_gib:.2f} GiB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    fetal = parser.parse_args().data / "fetal"
    cap_threads(1)
    stack_cost("given mask", fetal, "chuv", "--masks", fetal / "derivatives/masks")
    stack_cost("automatic mask", fetal, "chuv")
    stack_cost("automatic mask", fetal, "moving")
