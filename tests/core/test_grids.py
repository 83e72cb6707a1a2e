import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

from bidsqc.core import grids
from bidsqc.core.volume import contiguous

SHAPES = array_shapes(min_dims=3, max_dims=3, min_side=1, max_side=19)
EIGHTEEN = ndimage.generate_binary_structure(3, 2)


@given(arrays(bool, SHAPES, elements=st.booleans(), fill=st.booleans()))
def test_morphology_agrees_with_scipy(mask):
    assert (grids.dilate(mask) == ndimage.binary_dilation(mask, EIGHTEEN)).all()
    assert (grids.dilate_faces(mask) == ndimage.binary_dilation(mask)).all()
    assert (grids.erode(mask) == ndimage.binary_erosion(mask, EIGHTEEN, border_value=1)).all()
    assert (grids.opened(mask) == grids.dilate(grids.erode(mask))).all()
    assert (grids.opened(mask, faces_only=True) == grids.dilate_faces(~grids.dilate_faces(~mask))).all()
    assert (grids.filled(mask) == ndimage.binary_fill_holes(mask)).all()
    assert (grids.filled_by_slice(mask, 1)[:, 0] == ndimage.binary_fill_holes(mask[:, 0])).all()


@given(arrays(np.float32, SHAPES, elements=st.integers(0, 100)), SHAPES)
def test_resizing_keeps_the_range(data, shape):
    resized = grids.resize(data, shape)
    assert resized.shape == shape
    assert data.min() - 1e-3 <= resized.min() <= resized.max() <= data.max() + 1e-3


def test_resizing_averages_down_and_interpolates_up():
    data = np.random.default_rng(0).random((6, 8, 9), np.float32)
    assert grids.resize(data, (3, 4, 3)) == pytest.approx(data.reshape(3, 2, 4, 2, 3, 3).mean(axis=(1, 3, 5)))
    zoomed = ndimage.zoom(data, 2, order=1, mode="nearest", grid_mode=True)
    assert grids.resize(data, zoomed.shape) == pytest.approx(zoomed, abs=1e-5)


@pytest.mark.parametrize("size", [0.5, 0.7, 0.8, 0.9375, 1.0, 1.2, 4 / 3, 1.5, 2.0])
def test_a_headers_last_digits_do_not_change_the_coarse_grid(size):
    assert len(set(grids.steps(size * np.array([0.999, 1, 1.001]), 2.0))) == 1


@given(SHAPES, st.integers(0, 5), st.integers(1, 3))
def test_a_box_of_a_resized_array_is_that_part_of_the_whole(shape, start, step):
    data = np.random.default_rng(0).random((9, 40, 12), np.float32)
    box = tuple(slice(min(start, size - 1), None, step) for size in shape)
    assert grids.resize(data, shape, box) == pytest.approx(grids.resize(data, shape)[box], abs=1e-6)


@given(st.permutations(range(3)))
def test_a_contiguous_copy_has_the_same_voxels(order):
    view = np.arange(60).reshape(3, 4, 5).transpose(order)[::-1]
    assert contiguous(view).flags.c_contiguous
    assert (contiguous(view) == view).all()


@given(arrays(bool, SHAPES, elements=st.booleans(), fill=st.booleans()), st.slices(5), st.slices(19))
def test_a_packed_mask_gives_back_any_box(mask, first, last):
    for box in (slice(None), (first,), (first, slice(None), last)):
        assert np.array_equal(grids.PackedMask(mask)[box], mask[box])


@pytest.mark.parametrize("box", [grids.WHOLE, (slice(3, 30, 2), slice(1, None), slice(None))])
def test_shrinking_in_slabs_gives_what_shrinking_at_once_does(monkeypatch, box):
    data = np.random.default_rng(0).random((70, 12, 9), np.float32)
    at_once = grids.resize(data, (33, 5, 9), box)
    monkeypatch.setattr(grids, "CACHED_VOXELS", 1000)
    assert grids.resize(data, (33, 5, 9), box) == pytest.approx(at_once, abs=1e-6)


@pytest.mark.parametrize("mode", ["constant", "nearest", "reflect"])
@pytest.mark.parametrize("shape", [(9, 4, 7), (2, 9, 4, 7)])
def test_blurring_gives_what_scipy_gives(shape, mode):
    data, sigma = np.random.default_rng(0).random(shape, np.float32), np.array([0.8, 2.5, 0])
    expected = ndimage.gaussian_filter(data, sigma, mode=mode, truncate=3, axes=(-3, -2, -1))
    assert grids.blurred(data, sigma, mode, truncate=3) == pytest.approx(expected, abs=1e-6)
