from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.stats import spearmanr

from bidsqc.core.record import Provenance, Record
from bidsqc.core.settings import MeasurementSettings
from bidsqc.fetal.pipeline import STACKS
from bidsqc.fetal.preparation import prepare
from bidsqc.verdicts.policy import judge_scans
from tests.fetal.phantoms import SCAN, blanked, displaced, every_third, head, stack_of, stored_as
from training.fetal.corpus import read_stack
from training.fetal.simulate import Damage, simulate_stack

METHOD = MeasurementSettings(device="cpu")


def judged(stack):
    found = STACKS.measure.run(SCAN, stack) | STACKS.score.run(SCAN, stack, METHOD)
    found = STACKS.find_faults.run(SCAN, stack, found)
    assert sorted([*found.values, *found.missing]) == sorted(metric.name for metric in STACKS.metrics)
    record = Record("a", "T2w", "ok", Provenance("fetal"), None, found.values, found.missing, found.findings)
    return judge_scans([record], STACKS, None, None)["a"], found.details


def test_a_clean_stack_is_accepted():
    verdict, details = judged(head())
    assert verdict.decision == "accept"
    assert (details["bad_slices"], details["slice_normal"]) == ([], [0, 0, 1])


def test_the_reasons_count_and_name_the_slices():
    for spoilt, seen in (
        (blanked(head(), [8, 11, 14]), "dark"),
        (displaced(head(), [8, 11, 14], 7), "displaced"),
    ):
        assert f"3 {seen} slices (8, 11, 14)." in " ".join(judged(spoilt)[0].reasons)


def test_a_labs_stricter_limit_keeps_the_words_for_a_fetus():
    stack = replace(blanked(head(), [11]), limits={"slice_dropout": (0.01, 0.02, 0.5)})
    verdict, _ = judged(stack)
    assert verdict.decision == "review"
    assert verdict.reasons[0].startswith("1 dark slice (11). Reconstruct without")


def test_the_style_of_a_mask_hardly_moves_the_quality():
    stack, in_plane = displaced(head(), [9, 12], 6), np.ones((3, 3, 1))
    masks = [change(stack.brain, in_plane, 2) for change in (ndimage.binary_erosion, ndimage.binary_dilation)]
    qualities = [
        judged(prepare(SCAN, stack.image, mask, METHOD))[0].quality
        for mask in (None, *map(stack.image.with_data, masks))
    ]
    assert max(qualities) < 3.5
    assert np.ptp(qualities) < 0.2


def test_a_third_of_the_slices_blank_or_displaced_is_not_accepted():
    third = every_third(head())
    for stack in (blanked(head(), third), displaced(head(), third, 7)):
        assert judged(stack)[0].decision != "accept"


@pytest.mark.parametrize("noise", [0, 1])
def test_a_dark_or_ruined_stack_is_rated_low(noise):
    brain = head().brain
    verdict, _ = judged(stack_of(noise * np.random.default_rng(0).rayleigh(size=brain.shape) + ~brain, brain))
    assert verdict.decision == "exclude"
    assert verdict.quality < 1


def test_every_slice_of_a_brain_without_signal_is_bad():
    brain = head().brain
    found = STACKS.score.run(SCAN, stack_of(~brain, brain), METHOD)
    assert found.details["bad_slices"] == np.flatnonzero(brain.any(axis=(0, 1))).tolist()
    assert found.values["sim_slice_quality"] == 0


@pytest.mark.parametrize(("codes", "bad"), [("RAS", [8, 13]), ("SLP", [8, 13]), ("AIR", [10, 15])])
def test_storage_and_scale_change_only_the_numbering_of_bad_slices(codes, bad):
    stack = displaced(blanked(head(), [8]), [13], 8)
    image = stored_as(stack.image.with_data(stack.image.data * np.float32(0.003)), codes)
    verdict, details = judged(prepare(SCAN, image, stored_as(stack.brain_mask, codes), METHOD))
    assert verdict.quality == pytest.approx(judged(stack)[0].quality, abs=0.01)
    assert details["bad_slices"] == bad


def test_quality_ranks_simulated_severity():
    rng = np.random.default_rng(0)
    stacks = [simulate_stack(head(), Damage(*level * rng.random(5)), rng) for level in np.linspace(0, 0.7, 8)]
    qualities = [judged(each.stack)[0].quality for each in stacks]
    assert spearmanr(qualities, [each.severity for each in stacks]).statistic < -0.8


def test_real_stacks_that_were_not_trained_on(reference_data):
    good, poor = (read_stack(reference_data, f"sub-e2a{number}") for number in (1, 0))
    assert judged(good)[0].decision == "accept"
    for spoilt in (poor, blanked(good, every_third(good)), displaced(good, every_third(good), 8)):
        assert judged(spoilt)[0].decision != "accept"
