import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from bidsqc.fetal.faults import METRICS, measure_faults
from bidsqc.fetal.findings import stack_findings
from bidsqc.fetal.stack import Stack
from tests.fetal.phantoms import SPACING, ball, blanked, displaced, every_third, grid, head, stack_of


def cylinder():
    """Twelve equal slices of the phantom, so that only what a test does sets them apart."""
    stack = head()
    return stack_of(*(each[..., 12:13].repeat(12, axis=2) for each in (stack.image.data, stack.brain)))


def test_dropout_is_the_share_of_blank_slices_even_where_the_mask_skips_them():
    stack = blanked(cylinder(), [2, 5, 8])
    assert measure_faults(cylinder()).values["slice_dropout"] == 0
    assert measure_faults(stack).values["slice_dropout"] == pytest.approx(3 / 12)
    assert measure_faults(stack).details["dark_slices"] == [2, 5, 8]
    skipping = stack.brain.copy()
    skipping[..., [2, 5, 8]] = False
    skipping[40:46, 40:46, 5] = True  # a scrap of outline
    assert measure_faults(Stack(stack.image, skipping)).values["slice_dropout"] == pytest.approx(3 / 12)


def test_a_dark_mass_or_shading_across_the_slices_is_no_dropout():
    x, y, z = grid(head().brain.shape)
    for gain in (np.where((x - 12) ** 2 + y**2 + z**2 < 18**2, 0.3, 1), np.exp(z / 120)):
        assert measure_faults(stack_of(head().image.data * gain, head().brain)).details["dark_slices"] == []


@pytest.mark.parametrize("pixels", [0, 2, 6])
def test_displacement_recovers_a_known_shift(pixels):
    stack = displaced(cylinder(), slice(1, None, 2), pixels)
    radius = np.sqrt(stack.brain[..., 0].sum() / np.pi)
    assert measure_faults(stack).values["slice_displacement"] == pytest.approx(pixels / radius, abs=0.003)


@pytest.mark.parametrize(("axis", "first", "share"), [(2, 0, 0), (2, 5, 0.457), (2, 9, 0.92), (0, 24, 0.79)])
def test_fov_cut_is_the_section_of_a_ball(axis, first, share):
    stack = ball()
    result = measure_faults(
        stack_of(*(np.delete(each, range(first), axis) for each in (stack.image.data, stack.brain)))
    )
    assert result.values["fov_cut"] == pytest.approx(share, abs=0.03)
    assert ("brain_cut" in stack_findings(stack, result)) == (share > 0.6)


def test_a_brain_that_ends_at_blank_slices_is_cut():
    stack = blanked(ball(), range(10))
    stack.brain[..., :10] = False
    assert stack_findings(stack, measure_faults(stack))["brain_cut"].grade == "severe"


@pytest.mark.parametrize("blur_mm", [1.0, 2.5])
def test_sharpness_of_a_blurred_edge_is_analytic_and_ignores_noise(blur_mm):
    spacing, shape = (0.4, 0.4, 3), (100, 100, 5)
    edge = ndimage.gaussian_filter1d(1.0 + (grid(shape, spacing)[0] > 0), blur_mm / spacing[0], axis=0)
    fine, coarse = blur_mm**2 + 0.8**2, blur_mm**2 + 2**2
    for noise in (0, 0.3):
        image = edge + np.random.default_rng(0).normal(0, noise, shape)
        values = measure_faults(stack_of(image, np.ones(shape, bool), spacing)).values
        assert values["edge_sharpness"] == pytest.approx(np.sqrt(2 * coarse / (fine + coarse)), abs=0.02)
        assert values["relative_noise"] == pytest.approx(noise / 1.5, abs=0.01)


def test_noise_has_no_sharpness():
    brain = ball().brain
    result = measure_faults(stack_of(np.random.default_rng(0).rayleigh(size=brain.shape), brain))
    assert "noise" in result.missing["edge_sharpness"]


def test_shading_is_the_spread_of_a_known_field():
    brain = ball().tidy.brain
    field = grid(brain.shape)[1] / 60
    assert measure_faults(stack_of(np.exp(field), brain)).values["shading"] == pytest.approx(
        field[brain].std(), rel=1e-4
    )


def test_a_dark_brain_has_lost_every_slice():
    brain = ball().brain
    result = measure_faults(stack_of(~brain, brain))
    assert result.values["slice_dropout"] == 1
    assert result.missing["shading"] == "the brain holds no signal"


@settings(max_examples=6)
@given(st.floats(1e-4, 1e4))
def test_neither_scale_nor_a_stray_mask_voxel_changes_anything(gain):
    stack = displaced(head(), every_third(head()), 3)
    speckled = stack.brain.copy()
    speckled[0, 0, 0] = True
    changed = measure_faults(stack_of(stack.image.data * gain, speckled, SPACING))
    assert changed.values == pytest.approx(measure_faults(stack).values, rel=1e-3, abs=1e-6)


@given(st.tuples(*[st.integers(3, 9)] * 3), st.floats(0.02, 1), st.integers(-1, 1), st.integers(0, 99))
def test_every_metric_has_a_value_or_a_reason(shape, fill, mean, seed):
    rng = np.random.default_rng(seed)
    brain = rng.random(shape) < fill
    brain[1, 1, 1] = True
    result = measure_faults(stack_of(rng.normal(mean, 0.5, shape).round(), brain))
    assert sorted([*result.values, *result.missing]) == sorted(metric.name for metric in METRICS)
    assert np.isfinite(list(result.values.values())).all()
