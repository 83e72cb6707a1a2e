import nibabel as nb
import numpy as np
import pytest
from dipy.core.gradients import gradient_table
from dipy.denoise.localpca import mppca
from dipy.reconst.dti import TensorModel
from hypothesis import example, given, settings
from hypothesis import strategies as st
from nipype.testing import example_data
from scipy import stats

from bidsqc.series import images, realignment, temporal, tensors
from bidsqc.series.bold import count_dummies
from bidsqc.series.dwi_realignment import shell_offsets
from bidsqc.series.gradients import find_shells
from bidsqc.series.resampling import resample
from tests.series import damage, phantoms

quick = settings(max_examples=15, deadline=None, derandomize=True)
RNG = np.random.default_rng


def test_dvars_matches_the_values_that_nipype_ships():
    data = nb.load(example_data("ds003_sub-01_mc.nii.gz")).get_fdata(dtype=np.float32)
    brain = nb.load(example_data("ds003_sub-01_mc_brainmask.nii.gz")).get_fdata() > 0
    found = temporal.temporal_statistics(data[brain].T)
    expected = np.loadtxt(example_data("ds003_sub-01_mc.DVARS"))
    errors = np.abs(np.column_stack([found.std_dvars, found.dvars, found.vx_std_dvars]) - expected)
    assert (errors.mean(axis=0) < 0.05).all()  # Nipype's own tolerance
    assert found.dvars == pytest.approx(expected[:, 1], rel=1e-4)


@quick
@given(seed=st.integers(0, 99), count=st.integers(5, 40), scale=st.sampled_from([1e-25, 1, 1e25]))
def test_temporal_statistics_agree_with_their_definitions_at_any_scale(seed, count, scale):
    plain = 100 + RNG(seed).standard_normal((count, 60)) + RNG(seed + 1).standard_normal((count, 1))
    signals = (plain * scale).astype(np.float32)
    found = temporal.temporal_statistics(signals)
    assert found.gcor == pytest.approx(np.corrcoef(plain.T).mean(), abs=1e-3)
    assert temporal.tsnr(found.mean, found.sd) == pytest.approx(
        np.median(plain.mean(0) / plain.std(0)), rel=1e-3
    )
    expected = [1 - stats.spearmanr(volume, np.median(plain, axis=0))[0] for volume in plain]
    assert temporal.quality_index(signals, found.median) == pytest.approx(expected, abs=5e-3)


def test_white_noise_has_a_standardised_dvars_of_one_and_only_planted_outliers():
    signals = RNG(0).normal(500, 5, (400, 2000)).astype(np.float32)
    assert temporal.temporal_statistics(signals).std_dvars.mean() == pytest.approx(1, abs=0.02)
    signals[7, :500] += 60
    outliers = temporal.temporal_statistics(signals).outliers
    assert outliers[7] == pytest.approx(0.25, abs=0.005)
    assert np.delete(outliers, 7).max() < 0.005


@pytest.mark.parametrize(("start", "count"), [([130, 105], 2), ([70], 0), ([100, 130], 0), ([100.6], 0)])
def test_dummies_are_the_leading_bright_volumes(start, count):
    assert count_dummies(np.append(start, RNG(0).normal(100, 0.1, 30))) == count


@quick
@example((0.3, -1.2, 2, 0, 0, 0))  # a pure shift takes another path
@given(st.tuples(*[st.floats(-2, 2)] * 3, *[st.floats(-15, 15)] * 3))
def test_resampling_a_gaussian_gives_its_formula(parameters):
    shape = (30, 33, 28)
    to_mm = realignment.index_to_mm(shape, np.ones(3))
    points = nb.affines.apply_affine(to_mm, np.moveaxis(np.indices(shape), 0, -1))

    def blob(at):
        return np.exp(-np.square((at - (1, -2, 0.5)) / (2.5, 3.5, 3)).sum(axis=-1)).astype(np.float32)

    pose, lines = damage.pose(parameters), [np.arange(2, size, 3) for size in shape]
    found = resample(blob(points), np.linalg.inv(to_mm) @ pose @ to_mm, lines)
    assert found == pytest.approx(blob(nb.affines.apply_affine(pose, points))[np.ix_(*lines)], abs=1e-3)


def test_resampling_by_half_a_voxel_keeps_the_noise():
    noise = RNG(0).standard_normal((32, 32, 32), np.float32)
    shifted = resample(noise, damage.pose([0.5, 0.5, 0.5, 0, 0, 0]), [np.arange(32)] * 3)
    assert shifted.std() == pytest.approx(1, abs=0.03)


def test_framewise_displacement_sums_millimetres_and_arcs():
    poses = np.array([damage.pose(each) for each in ([0] * 6, [1, -2, 0, 0, 0, 0], [1, -2, 0, 0, 0, 1.8])])
    found = realignment.framewise_displacement(realignment.parameters(poses, 0))
    assert found == pytest.approx([3, np.pi / 2])


def test_both_ghost_ratios_give_the_share_of_a_ghost():
    brain = np.zeros((40, 60, 10), bool)
    brain[12:28, 20:40] = True
    image = damage.ghosted(100.0 * brain, 0.07)
    assert images.ghost_to_signal(image, brain, 1) == pytest.approx(0.07)
    assert images.ghost_level(image, brain, np.full(3, 3.0), [0, 1]) == pytest.approx(0.07)
    assert images.ghost_level(image, brain, np.full(3, 3.0), [0]) == 0


def test_shells_allow_for_the_scanner_s_jitter():
    assert find_shells(np.array([5, 995, 2990, 1010, 0, 3010, 300, 2000])).tolist() == [
        0,
        2,
        4,
        2,
        0,
        4,
        1,
        3,
    ]


def test_an_offset_between_alternating_shells_is_told_from_a_jerk():
    shells = np.tile([0, 1, 2, 1, 2, 1], 6)
    offsets = np.outer(shells == 2, [0, 0.6, -0.4, 0.01, 0, 0])
    head = RNG(0).normal(0, 0.03, (36, 6)) / realignment.MM_PER_UNIT
    head[12, 2] += 3
    found = shell_offsets(head + offsets, shells)
    assert np.abs((found - offsets) * realignment.MM_PER_UNIT).max() < 0.1
    assert not shell_offsets(offsets[np.argsort(shells)], np.sort(shells)).any()


def test_tensors_match_dipy():
    b_values, vectors = phantoms.table()
    signals = phantoms.dwi(b_values, vectors)[phantoms.RADII < 0.5]
    found = tensors.fit_tensors(signals.T, np.arange(len(b_values)), b_values, vectors)
    expected = TensorModel(gradient_table(b_values, bvecs=vectors), fit_method="OLS").fit(signals)
    assert found.anisotropy == pytest.approx(expected.fa, abs=1e-3)
    assert np.abs((found.directions * expected.evecs[:, :, 0]).sum(axis=1))[expected.fa > 0.2].min() > 0.999


@pytest.mark.parametrize("volumes", [15, 60, 200])
def test_pca_noise_finds_the_true_sd_as_dipy_does(volumes):
    rng = RNG(0)
    data = 20 * rng.standard_normal((9, 9, 9, 3)) @ rng.standard_normal((3, volumes))
    data += rng.normal(100, 3, data.shape)
    cubes = np.lib.stride_tricks.sliding_window_view(data, (5, 5, 5), (0, 1, 2))
    found = np.median(tensors.pca_noise(cubes.reshape(-1, volumes, 125)[::5].swapaxes(1, 2)))
    assert found == pytest.approx(3, rel=0.03)
    if volumes < 100:
        assert found == pytest.approx(np.median(mppca(data, return_sigma=True)[1]), rel=0.06)
