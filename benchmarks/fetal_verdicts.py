"""Fetal verdicts on real, spoilt and simulated stacks: python -m benchmarks.fetal_verdicts DATA_DIR"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.stats import spearmanr

from benchmarks.fetal_masks import CHUV, EXPERTS, MOVING, prepared
from bidsqc.core.grids import bounding_box
from bidsqc.core.record import Provenance, Record, Verdict
from bidsqc.fetal.faults import measure_faults
from bidsqc.fetal.findings import stack_findings
from bidsqc.fetal.pipeline import STACKS
from bidsqc.fetal.quality_scores import score_slices
from bidsqc.fetal.stack import Stack
from bidsqc.verdicts.policy import judge_scans
from training.fetal.corpus import TEST_AGES, atlas_source, outlined_stack, read_stack
from training.fetal.heads import Brain
from training.fetal.simulate import simulate_stack
from training.fetal.stacks import atlas_head, draw_damage, draw_protocol

STACKS_PER_SOURCE = 24
STYLE_MM = 2.0
SHIFTS_MM = (5, 10)


def judged(stack: Stack) -> tuple[Verdict, Record]:
    """Without FetMRQC's metrics, which have no say."""
    found = measure_faults(stack) | score_slices(stack, "cpu")
    findings = stack_findings(stack, found)
    record = Record(
        "a", "T2w", "ok", Provenance("fetal"), None, found.values, found.missing, findings, found.details
    )
    return judge_scans([record], STACKS)[record.name], record


def cropped(stack: Stack) -> Stack:
    box = bounding_box(stack.brain, 24)
    return Stack(stack.image.with_data(stack.image.data[box]), stack.brain[box])


def restyled(stack: Stack) -> list[np.ndarray]:
    """The mask grown and shrunk by STYLE_MM, in three dimensions."""
    box, grown, shrunk = bounding_box(stack.brain, 4), stack.brain.copy(), stack.brain.copy()
    grown[box] = ndimage.distance_transform_edt(~grown[box], stack.image.spacing) <= STYLE_MM
    shrunk[box] = ndimage.distance_transform_edt(shrunk[box], stack.image.spacing) > STYLE_MM
    return [grown, shrunk]


def real_stacks(data: Path) -> None:
    print("Automatic mask; given mask; and the change of quality when that is grown or shrunk")
    for name in (*EXPERTS, "sub-bet_run-4", "sub-ugira", "sub-ugirb", *CHUV, *MOVING):
        stack = outlined_stack(data, name) if "bet" in name else read_stack(data, name)
        masks = (None, stack.brain, *restyled(stack))
        verdicts, records = zip(*(judged(prepared(stack.image, each)) for each in masks), strict=True)
        automatic, given, grown, shrunk = (each.quality or 0 for each in verdicts)
        print(
            f"  {name}: {verdicts[0].decision} {automatic:.2f}; {verdicts[1].decision} {given:.2f}; "
            f"{grown - given:+.2f} {shrunk - given:+.2f}",
            *sorted({flag for each in records for flag in each.flags}),
            flush=True,
        )


def ranking(label: str, sources: list[Stack], isotropic: bool) -> None:
    rng = np.random.default_rng(0)
    qualities, severities, truth, marked = [], [], [], []
    for source in sources:
        for _ in range(STACKS_PER_SOURCE):
            each = simulate_stack(source, draw_damage(rng), rng, draw_protocol(rng) if isotropic else None)
            verdict, record = judged(each.stack)
            qualities.append(verdict.quality)
            severities.append(each.severity)
            slices = np.r_[each.stack.box[2]]
            truth.append(each.slice_damage[slices].max(axis=1) > 0.5)
            marked.append(np.isin(slices, record.details["bad_slices"]))
    bad, found = np.concatenate(truth), np.concatenate(marked)
    print(
        f"{label}: {len(qualities)} stacks, Spearman {-spearmanr(qualities, severities).statistic:.2f}; "
        f"bad slices marked {found[bad].mean():.0%}, marked slices that are bad {bad[found].mean():.0%}"
    )


def spoilt(stack: Stack, rng: np.random.Generator) -> Iterator[tuple[str, Stack]]:
    """A third of the brain's slices blanked or shifted, by other code than the simulator."""
    slices = np.r_[stack.box[2]]
    third = int(np.ceil(len(slices) / 3))
    for chosen in (slices[::3], rng.choice(slices, third, replace=False), slices[third : 2 * third]):
        image = stack.image.data.copy()
        image[..., chosen] = 0
        yield "blanked", Stack(stack.image.with_data(image), stack.brain)
        for shift_mm in SHIFTS_MM:
            image, brain = stack.image.data.copy(), stack.brain.copy()
            for index in chosen:
                angle = rng.uniform(0, 2 * np.pi)
                pixels = shift_mm * np.array([np.cos(angle), np.sin(angle)]) / stack.image.spacing[:2]
                for each in (image, brain):
                    each[..., index] = np.roll(each[..., index], pixels.round().astype(int), (0, 1))
            yield f"shifted {shift_mm} mm", Stack(stack.image.with_data(image), brain)


def main(data: Path) -> None:
    real_stacks(data)
    brains = [Brain(atlas_source(data, age)) for age in TEST_AGES]
    heads = [atlas_head(brain, np.random.default_rng(seed)) for seed, brain in enumerate(brains)]
    ranking("Held-out atlas ages", heads, isotropic=True)
    still = [cropped(read_stack(data, name)) for name in ("sub-e2a1", "sub-moving_run-4", "sub-moving_run-6")]
    ranking("Fetuses that were not trained on", still, isotropic=False)
    rng, counts = np.random.default_rng(0), dict[str, Counter]()
    for stack in still:
        for kind, each in spoilt(stack, rng):
            counts.setdefault(kind, Counter())[judged(each)[0].decision] += 1
    for kind, count in counts.items():
        print(f"  with a third of the slices {kind}: {dict(count)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    main(parser.parse_args().data)
