"""Each artifact metric against a fault of known size, and each finding against what resembles it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nibabel.affines import apply_affine
from scipy import ndimage

from benchmarks.findings_faults import DISEASES, FAULTS, HARMLESS, Source
from bidsqc.anat import artifacts
from bidsqc.anat.artifacts.scene import Scene
from bidsqc.anat.locate import locate
from bidsqc.core import grids
from bidsqc.core.findings import FLAGS, by_cause
from bidsqc.core.metric import Measurement, regraded
from bidsqc.core.volume import Volume
from tests.anat.conftest import rician

FORMS = [(fault, form) for fault, (flag, forms) in FAULTS.items() for form in forms if flag != "motion"]


@pytest.fixture(scope="module")
def source(clean):
    return Source(clean.anatomy.image, clean.anatomy.brain)


@pytest.fixture(scope="module")
def examined(clean):
    """Examine another image of the same head. The network runs only where the head has moved on its grid."""
    anatomy = clean.anatomy

    def examine(image, moved=False):
        image = anatomy.image.with_data(image) if isinstance(image, np.ndarray) else image
        image = image.with_data(np.ascontiguousarray(image.data, np.float32))
        same = image.data.shape == anatomy.brain.shape and not moved
        found = anatomy if same else locate(image, "T1w", None, anatomy.template, "cpu")
        measured = artifacts.examine(Scene(image, found.brain, found.fit, anatomy.template))
        return regraded(measured, artifacts.METRICS, {}, artifacts.MIMICS)

    return examine


def severities(measured):
    return np.array([each.grading.severity(measured.values[each.name]) for each in artifacts.METRICS])


def test_the_real_scan_has_every_metric_and_no_finding(source, examined):
    measured = examined(source.image)
    assert set(measured.values) == {each.name for each in artifacts.METRICS}
    assert not measured.findings


@pytest.mark.parametrize(("fault", "form"), FORMS)
def test_each_form_of_each_fault_is_severe_and_comes_first(source, examined, fault, form):
    flag, forms = FAULTS[fault]
    measured = examined(forms[form](source, 1.0), moved=(fault, form) == ("wrap-around", "rolled"))
    first, finding = next(iter(measured.findings.items()))
    assert (first, finding.grade) == (flag, "severe")


@pytest.mark.parametrize("change", HARMLESS)
def test_a_harmless_change_moves_no_severity(source, examined, change):
    moved = severities(examined(HARMLESS[change](source))) - severities(examined(source.image))
    assert np.abs(moved).max() < 0.3


@pytest.mark.parametrize("disease", DISEASES)
def test_disease_is_no_artifact(source, examined, disease):
    assert not examined(DISEASES[disease](source, "T1w")).findings


@settings(max_examples=4, deadline=None, derandomize=True)
@given(scale=st.floats(1e-3, 1e4))
def test_the_intensity_scale_makes_no_difference(source, examined, scale):
    spoilt = source.data + 0.1 * np.roll(source.data, 30, 1)
    assert examined(spoilt * scale).values == pytest.approx(examined(spoilt).values, rel=0.02, abs=1e-3)


@pytest.mark.parametrize("deviation", [0.08, 0.15])
def test_noise_is_its_standard_deviation(source, examined, deviation):
    values = examined(rician(source.data, deviation * source.level)).values
    own = examined(source.image).values["noise_ratio"]
    assert values["noise_ratio"] == pytest.approx(np.hypot(deviation, own), rel=0.2)


@pytest.mark.parametrize("fwhm_mm", [5.0, 8.0])
def test_blur_is_its_width(source, examined, fwhm_mm):
    blurred = ndimage.gaussian_filter(source.data, fwhm_mm / 2.355 / source.image.spacing)
    assert examined(blurred).values["blur_mm"] == pytest.approx(fwhm_mm, rel=0.2)


@pytest.mark.parametrize(("axis", "shift", "strength"), [(1, 1 / 2, 0.15), (0, 1 / 3, 0.1), (2, 1 / 4, 0.3)])
def test_a_ghost_is_its_strength(source, examined, axis, shift, strength):
    copy = np.roll(source.data, round(shift * source.data.shape[axis]), axis)
    measured = examined(source.data + strength * copy)
    assert measured.values["ghost_ratio"] == pytest.approx(strength, rel=0.25)
    assert next(iter(measured.findings)) == "ghosting"
    assert measured.details["ghost_axis"] == axis


def test_stripes_are_their_amplitude_and_period(source, examined):
    x, y, _ = source.signal.positions(np.zeros(3))
    measured = examined(source.data + 0.15 * source.level * np.sin(2 * np.pi * (0.6 * x + 0.8 * y) / 7))
    assert measured.values["herringbone_ratio"] == pytest.approx(0.15, rel=0.15)
    assert float(measured.findings["stripes"].message.split()[2]) == pytest.approx(7, abs=0.4)


def test_a_void_has_its_volume_and_place(source, examined):
    centre = source.signal.centre + np.array([-30, 35, 25])
    measured = examined(source.data * (source.distance(centre) > 18))
    assert measured.values["void_ml"] == pytest.approx(4 / 3 * np.pi * 1.8**3, rel=0.2)
    finding = measured.findings["signal_void"]
    assert "left frontal lobe" in finding.message
    world = apply_affine(source.image.affine, centre / source.image.spacing - 0.5)
    assert np.linalg.norm(finding.where_mm - world) < 6


def test_a_hole_that_fades_out_is_a_void_though_it_is_hardly_darker_than_fluid(source, examined):
    dark = Source(source.edited(np.abs(source.data - 0.2 * source.level)), source.brain)
    floor = 0.8 * np.quantile(dark.data[dark.brain & (dark.distance(dark.signal.centre) < 35)], 0.01)
    faded = FAULTS["void"][1]["gaussian"](dark, 1.0).data
    assert "signal_void" in examined(np.maximum(faded, np.minimum(dark.data, floor))).findings


def test_a_cyst_is_no_void_where_fluid_is_as_black_as_the_air(source, examined):
    nulled = source.edited(rician(np.maximum(source.data - 0.4 * source.level, 0), 0.01 * source.level))
    assert "signal_void" not in examined(DISEASES["cyst"](Source(nulled, source.brain), "T1w")).findings


def test_brain_removed_by_defacing_is_no_void(source, examined):
    _, y, z = source.signal.positions(source.signal.centre)
    assert "signal_void" not in examined(source.data * (y - 0.5 * z < 55)).findings


def test_a_cropped_head_is_no_wrap_around(source, examined):
    x, _, _ = np.nonzero(source.brain)
    assert "wrap_around" not in examined(source.data[x.min() + 6 : x.max() - 5]).findings


def test_a_filter_that_blurs_the_neck_into_the_vertex_is_no_wrap_around(source, examined):
    _, _, z = np.nonzero(source.brain)
    cropped = source.data[..., z.min() : z.max() + 3]
    assert "wrap_around" not in examined(ndimage.gaussian_filter1d(cropped, 1, 2, mode="wrap")).findings


def test_a_scalp_that_folds_onto_air_is_no_wrap_around(source, examined):
    _, y, _ = np.nonzero(source.brain)
    shaded = source.data * np.linspace(1.5, 0.8, source.data.shape[1])[:, None]
    padded = np.pad(shaded, [(0, 0), (0, 10), (0, 0)])
    assert "wrap_around" not in examined(np.roll(padded, 3 - y.min(), 1)).findings


def test_blur_along_one_axis_counts_for_less(source, examined):
    sigma = 2 / source.image.spacing
    thick_slices = examined(ndimage.gaussian_filter(source.data, sigma * [1, 0, 0])).values["blur_mm"]
    assert thick_slices < 0.7 * examined(ndimage.gaussian_filter(source.data, sigma)).values["blur_mm"]


@pytest.mark.parametrize("step", [3, 4])
def test_voxels_of_any_size_give_numbers_or_reasons(clean, step):
    anatomy, sample = clean.anatomy, (slice(None, None, step),) * 3
    image = Volume(anatomy.image.data[sample].copy(), anatomy.image.affine @ np.diag([step, step, step, 1]))
    measured = artifacts.examine(Scene(image, anatomy.brain[sample], anatomy.fit, anatomy.template))
    assert {*measured.values, *measured.missing} == {each.name for each in artifacts.METRICS}


def test_clipping_is_its_share(source, examined):
    clipped = np.minimum(source.data, np.quantile(source.data[source.brain], 0.8))
    assert examined(clipped).values["clipped_share"] == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("form", ["then noise", "then resampled", "then corrected"])
def test_clipping_that_was_hidden_afterwards_keeps_much_of_its_share(source, examined, form):
    assert 0.15 < examined(FAULTS["clipping"][1][form](source, 1.0)).values["clipped_share"] < 0.4


@pytest.mark.parametrize("change", ["shading", "stripping"])
def test_normalised_white_matter_is_no_ceiling(source, examined, change):
    """As FreeSurfer leaves it: the white matter's core is one value, and little of its rim is brighter."""
    core = grids.dilate_faces(ndimage.uniform_filter(source.data, 3) > source.level) & source.brain
    normalised = Source(source.edited(np.where(core, 1.1 * source.level, source.data)), source.brain)
    assert "clipped" not in examined(HARMLESS[change](normalised)).findings


@pytest.mark.parametrize("weights", [(1, 0), (0.5, 0.5)])
def test_a_repeated_or_interpolated_slice_is_one_lost_slice(source, examined, weights):
    data, index = source.data.copy(), source.planes(0, 20, 0)[0].start
    data[index] = weights[0] * data[index - 1] + weights[1] * data[index + 1]
    measured = examined(data)
    assert measured.values["lost_slices_mm"] == pytest.approx(source.image.spacing[0])
    assert "filled in" in measured.findings["lost_slices"].message


def test_slices_that_resampling_repeated_are_not_lost(source, examined):
    assert examined(source.data[np.arange(len(source.data)) // 2 * 2]).values["lost_slices_mm"] == 0


def test_a_flat_edge_in_a_part_of_the_head_is_no_gap(source, examined):
    x, y, _ = source.signal.positions(source.signal.centre)
    painted = np.where(
        (y > 10) & (np.abs(x) < 25) & source.brain, 1.5 * source.level - source.data, source.data
    )
    assert examined(painted).values["lost_slices_mm"] == 0


@pytest.mark.parametrize("axis", range(3))
def test_blank_slices_are_their_thickness(source, examined, axis):
    data = source.data.copy()
    data[source.planes(axis, 14, 3 * source.image.spacing[axis])] = 0
    measured = examined(data)
    assert measured.values["lost_slices_mm"] == pytest.approx(3 * source.image.spacing[axis])
    assert list(measured.findings) == ["lost_slices"]


def test_white_matter_of_one_intensity_is_processed(source, examined, clean):
    flattened = np.where(
        clean.anatomy.labels == 3, np.median(source.data[clean.anatomy.labels == 3]), source.data
    )
    assert list(examined(flattened).findings) == ["processed"]


def test_a_brain_without_signal_gives_reasons_and_no_numbers(source, clean):
    speck = source.distance(source.signal.centre) < 6
    measured = artifacts.examine(Scene(source.image, speck, clean.anatomy.fit, clean.anatomy.template))
    assert {"noise_ratio", "blur_mm"} <= set(measured.missing)
    assert set(measured.values) | set(measured.missing) == {each.name for each in artifacts.METRICS}


def findings_of(**severities):
    return {flag: FLAGS[flag].finding(severity=severity) for flag, severity in severities.items()}


def test_a_cause_hides_its_effects_only_once_it_is_the_worse_or_severe():
    def left(**severities):
        kept = by_cause(findings_of(**severities), artifacts.MIMICS)
        return [(flag, each.severity) for flag, each in kept.items()]

    assert left(stripes=1.5, noisy=1.2) == [("stripes", 1.5), ("noisy", 1.2)]
    assert left(stripes=2.5, noisy=4) == [("noisy", 4), ("stripes", 2.5)]
    assert left(stripes=2.5, noisy=2.2) == [("stripes", 2.5)]
    assert left(stripes=3.1, noisy=5, coarse=2) == [("stripes", 5), ("coarse", 2)]


@settings(derandomize=True)
@given(st.dictionaries(st.sampled_from(sorted(FLAGS)), st.floats(1, 9), min_size=1))
def test_naming_the_cause_never_makes_a_scan_look_better(severities):
    kept = by_cause(findings_of(**severities), artifacts.MIMICS)
    assert next(iter(kept.values())).severity == max(severities.values())


def test_grading_afresh_brings_back_no_side_effect_while_its_cause_stands():
    measured = Measurement({"herringbone_ratio": 0.3, "noise_ratio": 0.2})

    def flags(**limits):
        return list(regraded(measured, artifacts.METRICS, limits, artifacts.MIMICS, every=True).findings)

    assert flags() == flags(noise_ratio=[0.07, 0.08, 0.09]) == ["stripes"]
    assert flags(herringbone_ratio=[0.4, 0.5, 0.6]) == ["noisy"]
