import pickle

import nibabel as nb
import numpy as np
import pytest

from bidsqc import api
from tests.check.conftest import MOVED, check, head  # noqa: F401
from tests.series import phantoms
from tests.toy import add_scan, ball
from tests.workflows.conftest import lab  # noqa: F401


@pytest.mark.usefixtures("check")
def test_a_nibabel_image_gives_the_numbers_of_its_file(tmp_path):
    image = head()
    image.to_filename(tmp_path / "scan_T2w.nii.gz")
    nb.save(head(), tmp_path / "scan.mgz")
    (tmp_path / "scan_T2w.json").write_text('{"EchoTime": 0.1}')
    stored = api.measure(tmp_path / "scan_T2w.nii.gz")
    assert api.measure(nb.load(tmp_path / "scan_T2w.nii.gz")) == stored
    others = (head(), nb.Nifti2Image(image.get_fdata(), image.affine), nb.load(tmp_path / "scan.mgz"))
    for other in (*others, tmp_path / "scan.mgz"):
        assert api.measure(other).values == stored.values
    assert (api.measure(head()).name, stored.suffix, stored.metadata) == ("image", "T2w", {"EchoTime": 0.1})

    inside = image.get_fdata() > 105
    assert (
        api.measure(image, mask=nb.Nifti1Image(inside.astype(float), image.affine)).values["volume"]
        == inside.sum()
    )
    assert api.measure(nb.Nifti1Image(image.get_fdata(), None)).flags == ("orientation_suspect",)
    with pytest.raises(api.BidsqcError, match="constant"):
        api.measure(nb.Nifti1Image(np.zeros((9, 9, 9)), np.eye(4)))


@pytest.mark.usefixtures("check")
def test_results_draw_themselves_and_keep_names_as_text(tmp_path):
    head(MOVED).to_filename(path := tmp_path / "<img src=x>.nii")
    record = pickle.loads(pickle.dumps(api.measure(path)))
    card = record._repr_html_()
    assert card == api.judge(record)._repr_html_()
    assert "&lt;img src=x&gt;" in card
    assert all(word in card for word in (">exclude<", "motion", "<code>volume</code>"))


@pytest.mark.usefixtures("check")
def test_another_kind_of_image_is_not_taken_for_t1w(tmp_path):
    head().to_filename(path := tmp_path / "swi.nii")
    with pytest.raises(api.BidsqcError, match="By its name it is a T2starw image"):
        api.measure(path)
    assert api.measure(path, suffix="t2w").suffix == "T2w"


def test_load_results_joins_verdicts_and_metrics(lab):  # noqa: F811
    add_scan(lab.data, "sub-01/anat/sub-01_T2w.nii")
    add_scan(lab.data, "sub-04/anat/sub-04_T1w.nii", ball() * 0)
    (lab.data / "participants.tsv").write_text(
        "participant_id\tsite\nsub-01\t007\nsub-02\t=NA\nsub-03\tNone\n"
    )
    with pytest.raises(api.BidsqcError, match="group level"):
        api.load_results(lab.out)
    assert lab.run("participant", "group") == 65
    table = api.load_results(str(lab.out)).set_index("bids_name")
    assert list(table.index) == list(lab.table().index)
    assert list(table["site"][:4]) == ["007", "007", "=NA", "None"]
    for name in table.index[:4]:
        assert table.loc[name, "ratio"] == pytest.approx(lab.record(name)["ratio"], rel=1e-12)
    assert table.loc["sub-04_T1w", ["verdict", "quality", "ratio"]].isna().all()
    assert table["quality"].dtype == float


def test_a_run_without_a_name_is_measured_as_bold():
    record = api.measure(nb.Nifti1Image(phantoms.bold()[..., :6], phantoms.AFFINE))
    assert (record.suffix, record.datatype) == ("bold", "func")
    assert record.values["fd_mean"] < 0.1


def test_load_results_of_a_study_in_which_every_scan_failed(lab):  # noqa: F811
    for path in lab.data.glob("sub-*/anat/*"):
        path.write_bytes(b"")
    assert lab.run("participant") == 65
    table = api.load_results(lab.out)
    assert list(table["status"]) == ["failed"] * 3
    assert table["volume"].isna().all()
