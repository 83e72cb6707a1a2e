import dataclasses
import json
import os
import shutil

import nibabel as nb
import numpy as np
import pytest

from bidsqc.pipelines import REGISTRY, Entry
from bidsqc.results.measuring import OpenScan
from tests import toy
from tests.toy import ENTRIES, add_scan, ball, make_dataset

ALL = ["sub-01_T1w", "sub-02_T1w", "sub-03_T1w"]


def test_writes_the_documented_files(lab):
    assert lab.run("participant", "--participant_label", "sub-01", "--no-sub", "--verbose-reports") == 0
    record = lab.record("sub-01_T1w")
    assert record["volume"] == (ball() > 50).sum()
    assert record["qc"]["status"] == "ok"
    assert record["provenance"]["format_version"] == 2
    assert (lab.out / "sub-01_T1w.html").exists()
    assert "A ball was found." in (lab.out / "logs/methods.md").read_text()
    assert not (lab.out / "sub-02").exists()


def test_the_mask_is_on_the_inputs_grid(lab):
    affine = np.array([[0, 0, -2.0, 5], [2, 0, 0, 6], [0, -2, 0, 7], [0, 0, 0, 1]])
    add_scan(lab.data, "sub-01/anat/sub-01_T1w.nii.gz", ball(), affine)
    lab.run("participant")
    mask = nb.load(lab.out / lab.record("sub-01_T1w")["qc"]["brain_mask"])
    np.testing.assert_array_equal(mask.get_fdata(), ball() > 50)
    np.testing.assert_allclose(mask.affine, affine)


def test_an_undefined_metric_is_null_with_a_reason(lab):
    add_scan(lab.data, "sub-01/anat/sub-01_T1w.nii.gz", ball(noise=False))
    assert lab.run("participant") == 0
    record = lab.record("sub-01_T1w")
    assert record["ratio"] is None
    assert record["qc"]["missing"] == {"ratio": "no air around the ball"}
    assert record["qc"]["status"] == "partial"
    assert "no air around the ball" in record["qc"]["message"]


def test_a_failed_scan_stops_no_other_and_loses_its_old_mask(lab):
    lab.run("participant")
    add_scan(lab.data, "sub-01/anat/sub-01_T1w.nii.gz", ball() / 100)
    add_scan(lab.data, "sub-03/anat/sub-03_T1w.nii.gz", ball(5))
    assert lab.run("participant") == 65
    qc = lab.record("sub-01_T1w")["qc"]
    assert (qc["status"], qc["flags"], qc["message"]) == ("failed", ["no_brain_found"], "No ball was found.")
    assert not list(lab.out.glob("sub-01/anat/*.nii.gz"))
    assert lab.record("sub-03_T1w")["qc"]["status"] == "ok"


def test_a_bug_fails_one_scan_and_its_report_names_no_folder(lab, monkeypatch, capsys):
    monkeypatch.setenv("TOY_BUG", "sub-02_T1w")
    assert lab.run("participant") == 65
    assert "ZeroDivisionError" in lab.record("sub-02_T1w")["qc"]["message"]
    crash = (lab.out / "logs/sub-02_T1w_crash.txt").read_text()
    assert "toy.py" in crash
    assert lab.data.parent.name not in crash
    assert "Traceback" not in capsys.readouterr().err


def test_a_rerun_goes_by_content_not_by_time(lab):
    lab.run("participant")
    assert lab.measured() == ALL
    lab.data = shutil.copytree(lab.data, lab.data.with_name("checkout"), copy_function=shutil.copy)
    lab.run("participant")
    assert lab.measured() == []

    path = add_scan(lab.data, "sub-04/anat/sub-04_T1w.nii", ball(1))
    lab.run("participant")
    before = path.stat()
    add_scan(lab.data, "sub-04/anat/sub-04_T1w.nii", ball(2))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    lab.run("participant")
    assert lab.measured() == ["sub-04_T1w"]


def test_a_rerun_follows_sidecars_masks_lost_files_and_the_version(lab, tmp_path, monkeypatch):
    lab.run("participant")
    (lab.data / "sub-01/anat/sub-01_T1w.json").write_text('{"EchoTime": 0.003}')
    add_scan(tmp_path / "masks", "sub-02_T1w_mask.nii.gz", (ball() > 101.5).astype(np.uint8))
    (lab.out / "sub-03_T1w.html").unlink()
    lab.run("participant", "--masks", tmp_path / "masks")
    assert lab.measured() == ALL
    assert lab.record("sub-02_T1w")["volume"] == (ball() > 101.5).sum()

    monkeypatch.setattr("bidsqc.results.provenance.__version__", "99")
    lab.run("participant", "--masks", tmp_path / "masks")
    assert lab.measured() == ALL


def test_a_new_site_is_recorded_without_measuring_again(lab):
    lab.run("participant")
    (lab.data / "participants.tsv").write_text("participant_id\tsite\nsub-01\tBern\n")
    lab.run("participant")
    assert lab.measured() == []
    assert lab.record("sub-01_T1w")["qc"]["site"] == "Bern"


def test_shards_cover_the_dataset_once(lab):
    parts = []
    for index in range(1, 5):
        assert lab.run("participant", "--shard", f"{index}/4") == 0
        parts.append(lab.measured())
    assert parts == [[], *([name] for name in ALL)]


def test_what_cannot_be_measured_is_listed_as_skipped(lab):
    add_scan(lab.data, "sub-01/anat/sub-01_part-phase_T1w.nii.gz")
    add_scan(lab.data, "sub-01/anat/sub-01_T2starw.nii.gz")
    add_scan(lab.data, "sub-01/anat/sub-01_T1w.nii")
    add_scan(lab.data, "sub-02/anat/sub-01_T1w.nii.gz")
    add_scan(lab.data, "sub-03/<b>scan.nii.gz")
    assert lab.run("participant", "group") == 0
    assert lab.table()["status"].value_counts().to_dict() == {"skipped": 5, "ok": 3}
    assert lab.measured() == ALL
    with_dataset = lab.table()
    lab.data = lab.data / "nowhere"
    assert lab.run("group") == 0
    assert lab.table().equals(with_dataset)


def test_no_output_holds_a_name_a_date_a_serial_number_or_a_path(lab):
    private = {
        "PatientName": "Doe^Jane",
        "AcquisitionDateTime": "2019-03-04T10:11:12",
        "DeviceSerialNumber": "SN167042",
        "InstitutionName": "Saint Elsewhere",
        "SeriesDescription": "for Dr Roe",
    }
    add_scan(lab.data, "sub-01/anat/sub-01_T1w.nii.gz", Manufacturer="Siemens", **private)
    (lab.data / "sub-02/anat/sub-02_T1w.nii.gz").write_bytes(b"")
    lab.run("participant", "group")
    assert lab.record("sub-01_T1w")["bids_meta"]["Manufacturer"] == "Siemens"
    everything = b"".join(path.read_bytes() for path in lab.out.rglob("*") if path.is_file())
    for secret in (*private.values(), lab.data.parent.name):
        assert secret.encode() not in everything


@pytest.mark.parametrize("place", [".", "sub-01/qc"])
def test_the_input_is_refused_as_output(lab, place):
    before = sorted(lab.data.rglob("*"))
    lab.out = lab.data / place
    assert lab.run("participant") == 73
    assert sorted(lab.data.rglob("*")) == before


@pytest.mark.parametrize("level", ["participant", "group"])
def test_another_tools_results_are_refused(lab, level, capsys):
    lab.out.mkdir()
    (lab.out / "dataset_description.json").write_text(json.dumps({"GeneratedBy": [{"Name": "MRIQC"}]}))
    assert lab.run(level) == 73
    assert "another tool" in capsys.readouterr().err
    assert len(list(lab.out.iterdir())) == 1


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["participant", "--participant-label", "99"], 18),
        (["participant", "--session-id", "none"], 18),
        (["participant", "-m", "T2w"], 18),
        (["participant", "--participant-label", ""], 64),
        (["participant", "--shard", "0/2"], 64),
        (["participant", "--fail-on", "review"], 64),
        (["participant", "--mem", "lots"], 64),
        (["session"], 64),
        (["participant", "--species", "rat"], 64),
        (["participant", "--upload-strict"], 64),
        (["participant", "--limit", "ratio=1,2,3"], 64),
        (["participant", "--prune"], 64),
        (["participant", "--dry-run"], 0),
        (["participant", "--masks", "missing"], 66),
        (["participant", "--bids-filter-file", "missing.json"], 66),
        (["group"], 66),
    ],
)
def test_exit_codes(lab, arguments, code):
    assert lab.run(*arguments) == code
    assert not lab.out.exists()


def test_a_stray_file_does_not_take_a_scans_name(lab):
    (lab.data / "sub-01/anat/sub-01_T1w.nii.gz.md5").write_text("0")
    add_scan(lab.data, f"sub-02/anat/sub-02_acq-{'a' * 230}_T1w.nii")
    assert lab.run("participant", "group") == 0
    assert lab.measured() == ALL
    assert lab.table()["status"].value_counts().to_dict() == {"ok": 3, "skipped": 2}


@pytest.mark.parametrize("subjects", [3, 17])
def test_a_folder_that_cannot_be_opened_fails_alone(lab, subjects):
    make_dataset(lab.data, subjects)
    (lab.data / "sub-98").symlink_to("nowhere")
    (lab.data / "sub-02/ses-1").symlink_to("nowhere")
    (lab.data / os.fsdecode(b"sub-01/anat/r\xe9sum\xe9.nii")).touch()
    assert lab.run("participant", "group") == 65
    assert list(lab.table().query("status == 'failed'").index) == ["sub-02_ses-1_folder", "sub-98_folder"]
    assert len(lab.measured()) == subjects


def test_another_profiles_results_are_not_overwritten(lab, monkeypatch):
    monkeypatch.setitem(REGISTRY, "fetal", ENTRIES)
    lab.run("participant")
    assert lab.run("participant", "--profile", "fetal") == 73
    assert lab.record("sub-01_T1w")["provenance"]["profile"] == "adult"


@pytest.mark.parametrize(("wrong", "right"), [("fetal", "adult"), ("adult", "fetal")])
def test_a_run_that_failed_under_the_wrong_profile_leaves_no_lists(lab, monkeypatch, wrong, right):
    def run(profile):
        lab.run("participant", "--profile", profile)
        return {each.name for each in lab.out.iterdir()} & set(folders.values())

    folders = {"adult": "selection", "fetal": "reconstruction"}
    monkeypatch.setitem(REGISTRY, "fetal", {"anat": Entry("tests.toy:TOY_STACKS", ("T1w",))})
    with monkeypatch.context() as failing:
        failing.setattr(OpenScan, "metrics", lambda _: 1 / 0)
        assert run(wrong) == {folders[wrong]}
    assert run(right) == {folders[right]}


def test_the_description_names_the_source_but_no_private_path(lab):
    (lab.data / "dataset_description.json").write_text('{"Name": "toy", "DatasetDOI": "doi:10.1/x"}')
    for out, way in ((lab.data / "derivatives/qc", {"URL": "../.."}), (lab.out / "far/away", {})):
        lab.out = out
        lab.run("participant", "--participant-label", "01")
        described = json.loads((lab.out / "dataset_description.json").read_text())
        assert described["SourceDatasets"] == [{"Name": "toy", "DOI": "doi:10.1/x", **way}]


def test_a_shard_s_logs_speak_for_the_whole_selection(lab, monkeypatch):
    step = dataclasses.replace(toy.TOY.measure, methods=lambda scan, _: f"{scan.suffix} was measured.")
    monkeypatch.setattr(toy, "TOY", dataclasses.replace(toy.TOY, measure=step))
    add_scan(lab.data, "sub-03/anat/sub-03_T2w.nii.gz")
    lab.run("participant", "--shard", "1/4")
    assert lab.measured() == ["sub-01_T1w"]
    methods = (lab.out / "logs/methods.md").read_text()
    assert "T2w was measured." in methods
    assert lab.record("sub-01_T1w")["provenance"]["methods"] in methods
