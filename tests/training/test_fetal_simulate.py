import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bidsqc.fetal import faults
from tests.fetal.phantoms import grid, head, stack_of
from training.fetal.simulate import FAULTS, Damage, Protocol, simulate_stack

SIGNS = {
    "motion": ("slice_displacement", 1),
    "dropout": ("slice_dropout", 1),
    "blur": ("edge_sharpness", -1),
    "bias": ("shading", 1),
    "noise": ("relative_noise", 1),
    "cut": ("fov_cut", 1),
}


def damaged(seed=0, **amounts):
    return simulate_stack(head(), Damage(**amounts), np.random.default_rng(seed))


@pytest.mark.parametrize("fault", FAULTS)
def test_more_of_a_fault_is_more_severe_and_moves_its_own_metric(fault):
    stacks = [damaged(**{fault: amount}) for amount in (0, 0.4, 1)]
    assert stacks[0].severity < 0.05 < stacks[1].severity < stacks[2].severity <= 1
    metric, sign = SIGNS[fault]
    clean, ruined = (sign * faults.measure_faults(each.stack).values[metric] for each in stacks[::2])
    assert ruined > clean + 0.05


def test_the_slices_marked_as_damaged_are_those_that_lost_signal():
    clean, result = damaged(), damaged(dropout=0.5)
    kept = result.stack.image.data.sum(axis=(0, 1)) / clean.stack.image.data.sum(axis=(0, 1))
    assert list(result.slice_damage[:, 2] > 0) == list(kept < 0.95)
    assert (kept < 0.95).sum() == np.ceil(0.3 * head().brain.any(axis=(0, 1)).sum())


def test_a_seed_fixes_the_stack():
    first, again, other = (damaged(seed, motion=0.5, noise=0.2).stack.image.data for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_oblique_slices_keep_a_volume_and_run_along_the_asked_axis():
    x, y, z = grid((60, 90, 60), (1, 1, 1))
    inside = (x / 18) ** 2 + (y / 36) ** 2 + (z / 18) ** 2 < 1
    across_the_long_axis = Rotation.from_euler("zx", [30, 90], degrees=True).as_matrix()
    protocol = Protocol(across_the_long_axis, pixel_mm=0.8, step_mm=3, thickness_mm=3)
    stack = simulate_stack(
        stack_of(inside, inside, (1, 1, 1)), Damage(), np.random.default_rng(0), protocol
    ).stack
    assert stack.image.spacing == pytest.approx([0.8, 0.8, 3])
    assert stack.image.data.sum() * stack.image.spacing.prod() == pytest.approx(inside.sum(), rel=0.02)
    assert stack.brain.any(axis=(0, 1)).sum() == pytest.approx(72 / 3, abs=1)
