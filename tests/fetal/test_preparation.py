import numpy as np
import pytest
from scipy import ndimage

from bidsqc.core.errors import DataError, NoBrainFound
from bidsqc.core.pipeline import SHIPPED
from bidsqc.core.settings import MeasurementSettings
from bidsqc.core.volume import Volume
from bidsqc.fetal.preparation import prepare
from bidsqc.io.nifti import read_image
from tests.fetal.phantoms import SCAN, blanked, dice, displaced, grid, head, stack_of, stored_as
from training.fetal.corpus import read_scan, read_stack

METHOD = MeasurementSettings(device="cpu")


def automatic(image):
    return prepare(SCAN, image, None, METHOD)


def with_mask(stack, brain):
    return prepare(SCAN, stack.image, stack.image.with_data(brain), METHOD)


@pytest.fixture(scope="module")
def found():
    return automatic(head().image).brain


def test_the_brain_is_found(found):
    assert dice(found, head().brain) > 0.9


def test_the_mask_follows_a_displaced_slice_and_leaves_its_neighbours(found):
    moved = automatic(displaced(head(), [11], 7).image).brain
    assert dice(moved[..., 11], np.roll(found[..., 11], 7, axis=0)) > 0.97
    assert dice(moved[..., [10, 12]], found[..., [10, 12]]) > 0.995


def test_blank_slices_do_not_cut_the_brain_in_two():
    brain = automatic(blanked(head(), range(10, 14)).image).brain
    assert brain.any(axis=(0, 1))[[7, 9, 10, 13, 14, 16]].tolist() == [True, True, False, False, True, True]


def test_storage_and_scale_do_not_change_the_mask(found):
    image = stored_as(head().image.with_data(head().image.data * 1024), "IAL")
    assert np.array_equal(automatic(image).brain_mask.to_ras().data, found)


def test_noise_holds_no_brain():
    noise = np.random.default_rng(0).rayleigh(size=head().brain.shape).astype(np.float32)
    with pytest.raises(NoBrainFound, match="No fetal brain"):
        automatic(head().image.with_data(noise))


def test_an_adult_head_holds_no_fetal_brain():
    with pytest.raises(NoBrainFound):
        automatic(read_image(SHIPPED / "demo/sub-myconnectome_T1w.nii.gz").volume)


def test_a_small_childs_t2w_scan_holds_no_fetal_brain(reference_data):
    adult = read_scan(reference_data, "sub-clinical_T2w")
    with pytest.raises(NoBrainFound, match="after birth"):
        automatic(Volume(adult.data, adult.affine @ np.diag([0.76, 0.76, 0.76, 1])))


@pytest.mark.parametrize(("width_mm", "doubt"), [(150, "postnatal"), (270, None)])
def test_a_brain_inside_a_head_is_doubted_but_not_one_inside_a_slim_abdomen(width_mm, doubt):
    wide = head((240, 150, 24))
    x, y, _ = grid(wide.brain.shape)
    body = np.hypot(2 * x / width_mm, y / 85) < 1
    assert automatic(wide.image.with_data(wide.image.data * body)).mask_doubt == doubt


def test_a_given_mask_is_kept_as_it_is():
    stack = with_mask(head(), head().brain)
    assert np.array_equal(stack.brain, head().brain)
    assert stack.mask_doubt is None


@pytest.mark.parametrize("slices", [0, 1, 2])
def test_a_mask_on_too_few_slices_is_refused(slices):
    brain = head().brain & np.isin(np.arange(24), range(11, 11 + slices))
    with pytest.raises(DataError, match=f"covers {slices} of the stack's 24 slices"):
        with_mask(head(), brain)


def test_a_mask_of_everything_is_refused():
    with pytest.raises(DataError, match="too much for a fetal brain"):
        with_mask(head(), np.ones_like(head().brain))


def test_a_mask_beside_the_brain_is_refused():
    wide = head((160, 96, 24))
    with pytest.raises(DataError, match="another stack's"):
        with_mask(wide, np.roll(wide.brain, 48, axis=0))


def test_a_mask_that_is_half_off_the_brain_is_kept_and_disputed():
    shifted = np.roll(head().brain, 20, axis=1)
    stack = with_mask(head(), shifted)
    assert stack.mask_doubt == "disputed"
    assert np.array_equal(stack.brain, shifted)
    assert stack.redrawn is None


def test_only_the_rim_of_a_loose_mask_is_redrawn_for_the_faults(found):
    loose = ndimage.binary_dilation(head().brain, np.ones((3, 3, 1)), iterations=2)
    loose[30:50, 30:50, 7:17] = False  # a person left this part out
    stack = with_mask(head(), loose)
    assert stack.mask_doubt is None
    assert np.array_equal(stack.brain, loose)
    assert not stack.tidy.brain[35:45, 35:45, 9:15].any()
    assert dice(stack.tidy.brain[52:], found[52:]) > 0.98 > dice(loose[52:], found[52:])


def test_a_ruined_stack_with_a_mask_is_kept():
    ruined = stack_of(np.random.default_rng(0).rayleigh(size=head().brain.shape), head().brain)
    assert with_mask(ruined, ruined.brain).mask_doubt == "unseen"


def test_of_twins_the_larger_is_outlined_unless_a_mask_names_the_other():
    large, scale = head(), (0.85, 0.85, 1)
    image, brain = (
        np.pad(ndimage.zoom(each, scale, order=0), [(0, 0), (7, 7), (0, 0)], mode="edge")
        for each in (large.image.data, large.brain)
    )
    twins = stack_of(np.r_[large.image.data, image], np.r_[large.brain & False, brain])
    stack = automatic(twins.image)
    assert stack.mask_doubt == "twins"
    assert dice(stack.brain, np.r_[large.brain, brain & False]) > 0.9
    assert with_mask(twins, twins.brain).mask_doubt is None


def test_a_field_of_view_of_metres_is_refused_before_it_is_resampled():
    with pytest.raises(DataError, match="field of view of 2400 mm"):
        automatic(Volume(head().image.data, np.diag([25, 25, 25, 1])))


@pytest.mark.parametrize(("name", "least"), [("sub-e2a1", 0.91), ("sub-moving_run-4", 0.88)])
def test_real_brains_that_were_not_trained_on(reference_data, name, least):
    stack = read_stack(reference_data, name)
    assert dice(automatic(stack.image).brain, stack.brain) > least
