"""The shipped ripple network on the bundled scan, which it was not trained on."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from benchmarks.motion import grainy
from benchmarks.motion_scans import jerky_motion, motion_score
from bidsqc.core.errors import Undefined
from bidsqc.core.grids import bounding_box
from bidsqc.core.volume import Volume
from bidsqc.motion.head import Head
from bidsqc.motion.model import shipped_score
from bidsqc.motion.ripples import CELL, Sections
from bidsqc.motion.scale import GRADING
from tests.motion.scans import demo_scan, nodded
from training.motion.faults import band_limited
from training.motion.scanner import ripple_shares


@pytest.fixture(scope="module")
def still():
    image, brain = demo_scan()
    box = bounding_box(brain, 16)
    return image.with_data(image.data[box].copy()), brain[box].copy()


@pytest.fixture(scope="module")
def moved(still):
    image, brain = still
    return jerky_motion(image, 1, np.random.default_rng(1)), brain


def test_the_score_rises_with_motion(still):
    image, brain = still
    scores = [motion_score(jerky_motion(image, mm, np.random.default_rng(1)), brain) for mm in (0, 0.4, 1, 3)]
    assert scores == sorted(scores)
    assert scores[0] < GRADING.mild < GRADING.severe < scores[-1]


@pytest.mark.parametrize("axis", range(3))
def test_a_nod_is_found_along_any_phase_encoding_axis(still, axis):
    assert shipped_score(nodded(Head.around_brain(*still), 3, axis)) > GRADING.moderate


def test_bright_fluid_changes_no_score_of_thick_slices_and_hides_no_motion(still):
    image, brain = still
    inverted = np.where(
        brain, np.clip(1.4 * np.quantile(image.data[brain], 0.9) - image.data, 0, None), image.data
    )
    own, thick = (
        Volume(ndimage.uniform_filter1d(data, 5)[..., ::5], image.affine @ np.diag([1, 1, 5, 1]))
        for data in (image.data, inverted)
    )
    score = motion_score(thick, brain[..., ::5])
    assert score == pytest.approx(motion_score(own, brain[..., ::5]), abs=0.1)
    assert score < GRADING.moderate
    assert motion_score(jerky_motion(thick, 4, np.random.default_rng(1)), brain[..., ::5]) > GRADING.severe


def test_other_faults_are_not_taken_for_motion(still):
    image, brain = still
    data, level = image.data, image.data[brain].mean()
    for spoilt in (
        data + 0.2 * level * np.random.default_rng(0).standard_normal(data.shape, np.float32),
        ndimage.gaussian_filter(data, 2),
        data + 0.3 * level * np.sin(np.arange(len(data)))[:, None, None],
    ):
        assert motion_score(image.with_data(spoilt), brain) < GRADING.moderate


def test_noise_in_large_voxels_is_not_taken_for_motion(still):
    assert motion_score(*grainy(*still, np.random.default_rng(0))) < GRADING.mild


def test_scale_and_stripping_change_nothing_and_shading_and_8_bits_little(moved):
    image, brain = moved
    score = motion_score(image, brain)
    assert motion_score(image.with_data(1e4 * image.data * brain), brain) == pytest.approx(score, rel=0.01)
    shaded = image.data * np.linspace(1, 1.7, len(brain))[:, None, None]
    assert motion_score(image.with_data(np.rint(shaded * 255 / shaded.max())), brain) == pytest.approx(
        score, rel=0.1
    )


def test_a_slab_is_scored_and_a_speck_is_not(moved):
    image, brain = moved
    slab, speck = np.zeros_like(brain), np.zeros_like(brain)
    slab[..., 80:100], speck[70:90, 70:90, 70:90] = brain[..., 80:100], True
    assert motion_score(image, slab) > GRADING.mild
    with pytest.raises(Undefined, match="too small"):
        motion_score(image, speck)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 2), st.lists(st.floats(0.5, 3), min_size=3, max_size=3))
def test_each_cell_knows_where_it_lies(normal, spacing):
    """In an image whose values are positions, a cell's mean is its centre."""
    spacing = np.array(spacing)
    brain = np.ones(np.ceil(60 / spacing).astype(int), bool)
    brain[:5] = brain[:, :5] = brain[..., :5] = False
    axis = (normal + 1) % 3
    positions = (np.indices(brain.shape)[axis] + 0.5) * spacing[axis]
    sections = Sections.across(normal, 2, positions, brain, spacing)
    means = torch.nn.functional.avg_pool2d(sections.planes, CELL)[0, 1, 1] * positions[brain].mean()
    assert float(means) == pytest.approx(sections.centres_mm[0, 1, 1, axis], abs=0.3)


def test_the_simulators_smooth_noise_is_as_strong_as_its_white_noise():
    white = torch.randn(4, 128, 128, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    acquired = (torch.fft.fftfreq(200).abs() < 0.25)[:, None].expand(200, 144)
    assert float(band_limited(white, acquired).std()) == pytest.approx(1, abs=0.03)


def test_the_true_share_is_that_of_the_added_ripples_and_ignores_a_shift():
    anatomy, ripples = torch.randn(2, 1, 256, 256, generator=torch.Generator().manual_seed(0))
    brain = torch.ones(1, 256, 256, dtype=torch.bool)
    # Two white noises pass the filter alike, and their powers add.
    shares = ripple_shares(anatomy + 0.75 * ripples, anatomy[None], brain)
    assert float(shares.square().mean().sqrt()) == pytest.approx(0.75 / np.hypot(1, 0.75), abs=0.02)
    assert ripple_shares(anatomy.roll(1, 2), anatomy[None], brain).max() < 0.01
