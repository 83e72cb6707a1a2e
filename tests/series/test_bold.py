import dataclasses
import io
import threading

import nibabel as nb
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from threadpoolctl import threadpool_info, threadpool_limits

from bidsqc.core.errors import DataError, NoBrainFound
from bidsqc.core.metric import Measurement
from bidsqc.core.record import Provenance, Record
from bidsqc.core.resources import one_blas_thread
from bidsqc.core.settings import MeasurementSettings
from bidsqc.results.measuring import OpenScan
from bidsqc.series import bold
from bidsqc.series.brain_mask import epi_brain_mask
from bidsqc.series.panels import bold_panels
from bidsqc.series.peers import short_runs
from bidsqc.series.pipeline import BOLD
from bidsqc.verdicts.policy import judge_scans
from tests.series import damage, phantoms
from tests.series.phantoms import AFFINE, BRAIN, SPACING, faults, measure, save_bold

DATA = phantoms.bold()


def table(prepared):
    return pd.read_csv(io.StringIO(bold.bold_timeseries(prepared)), sep="\t")


def test_a_clean_run_has_its_known_values_and_no_finding(tmp_path):
    record, prepared = measure(save_bold(tmp_path, DATA))
    assert (record.status, record.flags) == ("ok", ())
    assert record.values["tsnr"] == pytest.approx(100, rel=0.1)
    assert record.values["fd_mean"] < 0.08
    assert record.values["minutes_left"] == pytest.approx(20 * 2 / 60)
    found = prepared.realigned.brain
    assert 2 * (found & BRAIN).sum() / (found.sum() + BRAIN.sum()) > 0.95


def test_added_motion_is_in_the_table(tmp_path):
    motion = np.random.default_rng(0).uniform(-2, 2, (8, 6)) * (np.arange(8) > 0)[:, None]
    data = damage.moved(phantoms.bold(8, noise=3), SPACING, motion)
    found = table(measure(save_bold(tmp_path, data))[1])
    assert found[["trans_x", "trans_y", "trans_z"]].to_numpy() == pytest.approx(motion[:, :3], abs=0.05)
    assert np.degrees(found[["rot_x", "rot_y", "rot_z"]].to_numpy()) == pytest.approx(motion[:, 3:], abs=0.05)
    assert found["framewise_displacement"].isna().tolist() == [True] + [False] * 7


@pytest.mark.parametrize(
    ("change", "flag", "words"),
    [
        (lambda: damage.jerked(DATA, SPACING, [9]), "motion", "0.6 minutes (18 of 20 volumes)"),
        (lambda: damage.dropped(DATA, [(14, 0)], 0.7), "lost_slices", "slice 14 of volume 0, which lost 30%"),
        (lambda: damage.dropped(DATA, [(slice(1, None, 2), 4)], 0.1), "lost_slices", "in volume 4."),
        (lambda: damage.dropped(DATA, [(slice(None), 6)], 0), "lost_slices", "lost 100%"),
        (lambda: damage.dropped(DATA, [(15, slice(None))], 0), "lost_slices", "Slice 15 is dark in every"),
        (lambda: damage.dropped(DATA, [(15, slice(6, None))], 0.3), "lost_slices", "14 of 20 volumes"),
        (lambda: damage.spiked(DATA, [(12, 0)], 0.5), "stripes", "in volume 0."),
        (lambda: damage.spiked(DATA, [(12, 0), (20, 19)], 0.05), "stripes", "(0, 19)"),
        (lambda: damage.spiked(DATA, [(z, 7) for z in range(32)], 1, (2, 1)), "stripes", "volume 7."),
        (lambda: damage.ghosted(DATA, 0.1), "ghosting", "of the brain's brightness"),
        (lambda: damage.noisy(DATA, 50, seed=1), "noisy", "temporal SNR is low"),
        (lambda: DATA[:, :, :22], "brain_cut", "at the top"),
        (lambda: damage.dropped(DATA, [(slice(22, None), slice(None))], 0), "brain_cut", "at the top"),
    ],
)
def test_a_fault_gets_its_own_finding_and_no_other(tmp_path, change, flag, words):
    record, _ = measure(save_bold(tmp_path, change()))
    assert faults(record) == [flag]
    assert words in record.findings[flag].message


def test_a_lab_s_own_limits_and_threshold_count(tmp_path):
    scan = save_bold(tmp_path, damage.jerked(DATA, SPACING, [9], 0.12))
    usual, _ = measure(scan)
    own, _ = measure(scan, limits={"fd_max": (0.1, 0.2, 1.0)}, fd_threshold_mm=0.6)
    assert (faults(usual), usual.values["fd_num"]) == ([], 2)
    assert (faults(own), own.values["fd_num"]) == (["motion"], 0)
    assert "Censoring at 0.6 mm" in own.findings["motion"].message


def test_dropout_in_a_multiband_packet_does_not_pass_for_motion(tmp_path):
    places = [(slice(4 + volume // 2, None, 11), volume) for volume in range(1, 20, 2)]
    record, _ = measure(save_bold(tmp_path, damage.dropped(DATA, places, 0.3)))
    assert record.flags == ("lost_slices",)
    assert record.values["fd_mean"] < 0.08


def test_a_lab_can_ask_for_enough_minutes_and_hears_how_many_are_left(tmp_path):
    record, _ = measure(save_bold(tmp_path, DATA), limits={"bold:minutes_left": (5, 4, 2)})
    assert record.findings["short_run"].grade == "severe"
    assert "only 0.7 minutes" in record.findings["short_run"].message


def test_slices_are_found_when_they_are_not_stored_last(tmp_path):
    data = damage.dropped(DATA[:, 4:48], [(12, 5)]).transpose(2, 0, 1, 3)
    record, _ = measure(save_bold(tmp_path, data, AFFINE[:, [2, 0, 1, 3]]))
    assert "slice 12 of volume 5" in record.findings["lost_slices"].message


@pytest.mark.parametrize(("slices", "rows"), [(32, 2), (20, 0), (1, 0)])
def test_the_single_band_reference_is_shown_if_it_fits_the_run(tmp_path, slices, rows):
    reference = save_bold(tmp_path, DATA[:, :, :slices, 0], name="sub-01_sbref").path
    record, prepared = measure(save_bold(tmp_path, DATA[..., :5], companions={"sbref": reference}))
    mosaic = bold_panels(prepared, record).mosaics[-1]
    assert (mosaic.title, len(mosaic.rows)) == ("Single-band reference", rows)


def test_dummies_are_marked_and_left_out(tmp_path):
    data = DATA * np.append([1.4, 1.1], np.ones(18))
    record, prepared = measure(save_bold(tmp_path, data))
    assert (record.values["dummy_trs"], record.values["size_t"], record.flags) == (2, 18, ())
    assert record.values["tsnr"] > 90
    rows = table(prepared)
    assert rows["non_steady_state_outlier01"].tolist() == [0, 1] + [0] * 18
    assert rows["dvars"].isna().sum() == 3


def test_storage_makes_no_difference_but_to_the_slice_s_number(tmp_path):
    data = damage.dropped(DATA, [(12, 5)])
    turned = nb.Nifti1Image(data / 1000, AFFINE).as_reoriented([[1, -1], [0, 1], [2, -1]])
    plain, _ = measure(save_bold(tmp_path / "a", data))
    other, _ = measure(save_bold(tmp_path / "b", turned.get_fdata(), turned.affine))
    for name in ("fd_mean", "tsnr", "snr", "efc", "dvars_nstd", "gsr_y", "fwhm_x", "size_x"):
        assert other.values[name] == pytest.approx(plain.values[name], rel=1e-3, abs=1e-4)
    assert other.findings["lost_slices"].where_mm == plain.findings["lost_slices"].where_mm
    assert "slice 19 of" in other.findings["lost_slices"].message


def test_a_later_echo_takes_its_mask_and_motion_from_the_first(tmp_path):
    moving = damage.jerked(DATA, SPACING, [9])
    first = save_bold(tmp_path, moving, name="sub-01_echo-1_bold")
    second = save_bold(tmp_path, damage.noisy(0.3 * moving, 10, 1), companions={"first_echo": first.path})
    one, two = measure(first)[0].values, measure(second)[0].values
    assert (two["fd_mean"], two["summary_fg_n"]) == (one["fd_mean"], one["summary_fg_n"])
    assert two["tsnr"] < one["tsnr"] / 2
    save_bold(tmp_path, moving[..., :10], name="sub-01_echo-1_bold")
    with pytest.raises(DataError, match="first echo"):
        measure(second)


def test_the_mask_follows_a_strong_coil_profile_in_blanked_air():
    image = np.where(phantoms.RADII < 1.3, DATA[..., 0] * np.exp(-phantoms.POINTS[..., 1] / 75), 0)
    found = epi_brain_mask(image, np.array(SPACING), 2)
    assert 2 * (found & BRAIN).sum() / (found.sum() + BRAIN.sum()) > 0.95


def test_a_given_mask_is_used(tmp_path):
    nb.Nifti1Image((phantoms.RADII < 0.8).astype("u1"), AFFINE).to_filename(tmp_path / "mask.nii")
    record, _ = measure(save_bold(tmp_path, DATA, mask_path=tmp_path / "mask.nii"))
    assert record.values["summary_fg_n"] == (phantoms.RADII < 0.8).sum()


def test_runs_that_cannot_be_measured_say_why(tmp_path):
    with pytest.raises(DataError, match="only 3 volumes"):
        measure(save_bold(tmp_path, DATA[..., :3]))
    with pytest.raises(DataError, match="no magnitude images"):
        measure(save_bold(tmp_path, DATA - DATA.mean(axis=3, keepdims=True)))
    for data in (0 * DATA, damage.noisy(0 * DATA, 10), 0 * DATA + 5):
        with pytest.raises(NoBrainFound):
            measure(save_bold(tmp_path, data))


def test_one_volume_repeated_is_not_accepted(tmp_path):
    record, _ = measure(save_bold(tmp_path, np.repeat(DATA[..., :1], 8, axis=3)))
    assert "tsnr" in record.missing
    assert faults(record) == ["duplicate"]


def test_non_finite_voxels_are_flagged(tmp_path):
    data = DATA.copy()
    data[0, 0, 0, 11] = np.nan
    assert measure(save_bold(tmp_path, data))[0].flags == ("non_finite",)


def test_a_run_is_short_only_beside_its_own_protocol():
    def run(name, length, **entities):
        return Record(name, "bold", "ok", Provenance("adult"), values={"size_t": length}, entities=entities)

    records = [run(f"rest{each}", 200, task="rest", run="1") for each in range(4)]
    records += [run(f"second{each}", 100, task="rest", run="2") for each in range(3)]
    records += [run("stopped", 150, task="rest", run="1"), run("motor", 50, task="motor")]
    records.append(dataclasses.replace(records[0], name="dummies", values={"size_t": 190, "dummy_trs": 10}))
    records += [run(f"paced{each}", each, task="choice") for each in (100, 130, 150, 170)]
    found = short_runs(records)
    assert list(found) == ["stopped"]
    assert found["stopped"]["short_run"].grade == "moderate"
    stub = run("stub", 20, task="rest", run="1")
    grades = [short_runs([*records[:peers], stub])["stub"]["short_run"].grade for peers in (1, 3)]
    assert grades == ["moderate", "severe"]


@pytest.mark.parametrize("slices", [3, 12])
def test_a_thin_slab_is_realigned_but_has_no_displacement(tmp_path, slices):
    data = damage.moved(DATA[..., :6], SPACING, np.outer(np.arange(6) > 2, [1, 0, 0, 0, 0, 0]))
    record, prepared = measure(save_bold(tmp_path, data[:, :, 13 : 13 + slices]))
    assert table(prepared)["trans_x"].iloc[-1] == pytest.approx(1, abs=0.1)
    assert table(prepared)["framewise_displacement"].isna().all()
    assert all("under 50 mm" in record.missing[name] for name in ("fd_mean", "fd_jerk_perc", "minutes_left"))
    assert "motion" not in record.flags
    assert "head motion could not run" in " ".join(judge_scans([record], BOLD)[record.name].reasons)
    assert [each.label for each in bold_panels(prepared, record).timelines[0].traces] == ["DVARS"]


def test_the_page_has_the_run_through_time_and_no_tissue_far_from_the_brain(tmp_path):
    data = damage.dropped(DATA, [(14, 5)])
    record, prepared = measure(save_bold(tmp_path, data))
    panels = bold_panels(prepared, record)
    (timeline,) = panels.timelines
    assert timeline.marked == [5]
    carpet, slices = (Image.open(io.BytesIO(each.png)).convert("RGB") for each in timeline.heatmaps)
    assert carpet.width == slices.width == 20
    red, green, _ = slices.getpixel((5, 31 - 14))
    assert red > 3 * green
    data[18:26, 49:, 2:6] += 900  # an eye
    record, prepared = measure(save_bold(tmp_path, data))
    assert [each.tile for each in bold_panels(prepared, record).views] == [each.tile for each in panels.views]


def test_a_thin_slab_still_has_a_leaping_volume_censored(tmp_path):
    data = DATA[:, :, 13:23].copy()
    data[..., 7] *= 1.15
    record, prepared = measure(save_bold(tmp_path, data))
    assert "fd_mean" in record.missing
    assert np.flatnonzero(prepared.censored).tolist() == [7]


def test_a_scan_has_one_blas_thread_and_gives_the_others_back(tmp_path, monkeypatch):
    def threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    @one_blas_thread()
    def examine(*_):
        assert measured.wait(60)
        return Measurement()

    def measure_run(scan, run):
        seen.update(threads())
        measured.set()
        return bold.measure_bold(scan, run)

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    seen, measured = set(), threading.Event()
    step = dataclasses.replace(BOLD.measure, run=measure_run)
    pipeline = dataclasses.replace(BOLD, examine=examine, measure=step)
    opened = OpenScan(save_bold(tmp_path, DATA[..., :6]), pipeline, MeasurementSettings())
    with threadpool_limits(2, "blas"):
        opened.record(Provenance("adult"))
        assert threads() == {2}
    assert 1 in seen
