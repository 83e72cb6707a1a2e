import datetime

import pandas as pd
import pytest

from bidsqc.core.errors import DataError
from bidsqc.core.settings import RatingOptions
from bidsqc.learn.metric_table import read_metric_table
from bidsqc.learn.rated_scans import choose_features, rated_scans, table_labels
from bidsqc.pipelines import load_pipeline
from bidsqc.ratings.agreement import agreement
from bidsqc.ratings.store import Rating, save_rating
from tests.learn.studies import ABIDE, simulated_table, write

NAMES = [f"sub-0{number}_run-1_T1w" for number in range(1, 5)]


@pytest.fixture
def read(tmp_path):
    def read(columns=None, doubtful="middle", files=(), revised=(), **options):
        scans = simulated_table(subjects=4, runs=1).drop(columns="rating").assign(**(columns or {}))
        table = read_metric_table(write(tmp_path / "group_T1w.tsv", scans))
        return rated_scans(table, table_labels(table, RatingOptions(files, **options), revised), doubtful)

    return read


@pytest.mark.parametrize(
    ("ratings", "options", "scale", "excluded"),
    [
        ([-1, 0, 1, 1], {}, "-1/0/1", [1, 0, 0, 0]),
        (["Exclude", "doubtful", "ACCEPT", "accept"], {}, "-1/0/1", [1, 0, 0, 0]),
        ([1, 1.45, 1.5, 4], {}, "1 to 4", [1, 1, 0, 0]),
        ([0, 0.95, 1, 4], {}, "0 to 4", [1, 1, 0, 0]),
        (["0,5", "0,95", "1", "3,5"], {}, "0 to 4", [1, 1, 0, 0]),
        ([0, 0.95, 1, 4], {"exclude_below": 2}, "0 to 4", [1, 1, 1, 0]),
        ([0, 0, 1, 1], {"exclude_below": 1}, "0 to 1", [1, 1, 0, 0]),
        ([1, 4, 5, 10], {"exclude_below": 5}, "1 to 10", [1, 1, 0, 0]),
    ],
)
def test_scales(read, ratings, options, scale, excluded):
    study = read({"rater_1": ratings}, **options)
    assert (study.scale.name, study.excluded.tolist()) == (scale, excluded)


@pytest.mark.parametrize(
    ("ratings", "message"),
    [
        ([0, 1, 1, 0], "all 0 or 1, which does not tell their scale"),
        ([1, 1, 1, 1], "a single class"),
        ([0, 2, 3, 35], "line 5, column rater_1: 35 is not on the scale 0 to 4"),
        ([0, 2, 3, -1], "line 5, column rater_1: -1 is not on the scale 0 to 4"),
        ([0, 2, "fine", 1], 'line 4, column rater_1: "fine" is not a number'),
        (["accept", 0.5, 3, 2], "is not on the scale -1/0/1"),
        ([None] * 4, "no ratings"),
    ],
)
def test_ratings_that_could_be_misread_are_refused(read, ratings, message):
    with pytest.raises(DataError, match=message):
        read({"rater_1": ratings})


@pytest.mark.parametrize(
    ("policy", "means"),
    [("middle", [-0.5, 0, 1]), ("accept", [0, 1, 1]), ("exclude", [-1, -1, 1]), ("drop", [-1, 1])],
)
def test_doubtful_policies_apply_to_each_rating_before_the_mean(read, policy, means):
    columns = {"rater_1": [-1, 0, None, None], "rater_2": [0, None, 1, None]}
    assert read(columns, policy).rating.tolist() == means


def test_a_higher_cut_does_not_make_accepted_scans_doubtful(read):
    assert read({"rater_1": [-1, 0, 1, 1]}, "drop", exclude_below=0.5).excluded.tolist() == [1, 1, 0, 0]


def test_a_scans_name_finds_its_subject_only_in_a_table_that_names_no_scans(read, tmp_path):
    ratings = pd.DataFrame({"bids_name": ["sub-0050002_T1w", "sub-01_T2w", "2"], "rating": [0, 1, 2]})
    files = [write(tmp_path / "r.tsv", ratings)]
    assert read({"bids_name": ["50002", NAMES[0], "x", "y"]}, files=files).rating.tolist() == [0]


def test_a_ratings_table_as_a_spreadsheet_saves_it(read, tmp_path, caplog):
    path = tmp_path / "ratings.csv"
    path.write_text(
        "\ufeffOur ratings;;\r\n;;\r\nBIDS name;Rater;Rating\r\n"
        f"{NAMES[0]}.nii.gz;Ann;0,5\r\n{NAMES[0].upper()};Bo;1,5\r\n"
        "2;Ann;1\r\nsub-02;ann;3\r\nsub-03_run-01_T1w;Ann;\r\nsub-77_T1w;Ann;2\r\n"
    )
    study = read(files=[path])
    assert dict(zip(study.names, study.rating, strict=True)) == {NAMES[0]: 1.0, NAMES[1]: 3.0}
    assert "match no scan, and were left out: sub-77_T1w" in caplog.text


def test_ratings_that_all_match_no_scan_are_named(read, tmp_path):
    path = write(tmp_path / "r.tsv", pd.DataFrame({"bids_name": ["sub-x_T1w"], "rating": [2]}))
    with pytest.raises(DataError, match=f"sub-x_T1w. Its scans are named like {NAMES[0]}"):
        read(files=[path])


def test_a_subjects_rating_is_not_guessed_onto_one_of_its_scans(read, tmp_path):
    path = write(tmp_path / "r.tsv", pd.DataFrame({"participant_id": ["sub-01"], "rating": [2]}))
    with pytest.raises(DataError, match="could be sub-01_run-1_T1w or sub-01_run-2_T1w"):
        read({"bids_name": [NAMES[0], "sub-01_run-2_T1w", *NAMES[2:]]}, files=[path])


def test_revised_ratings_replace_earlier_ones_across_scales(read, tmp_path):
    revised = write(tmp_path / "again.tsv", pd.DataFrame({"bids_name": NAMES[:3], "rating": [4, 0, None]}))
    for option in ("files", "revised"):
        study = read({"rater_1": [-1, 0, 1, 1], "rater_2": [-1, 1, 1, 0]}, **{option: [revised]})
        assert study.rating.tolist() == [1, -1, 1, 0.5]


def test_the_ratings_folder_beside_the_table_is_read_and_rating_again_takes_precedence(read, tmp_path):
    given = [
        (0, "A", 0.5, None),
        (0, "B", 1.5, None),
        (0, "A", 2.5, None),
        (1, "A", 3, None),
        (1, "C", 0, "again"),
    ]
    for minute, (scan, rater, rating, queue) in enumerate(given):
        when = datetime.datetime(2025, 1, 1, 9, minute, tzinfo=datetime.UTC)
        save_rating(
            tmp_path / "ratings",
            Rating(bids_name=NAMES[scan], rater=rater, rating=rating, queue=queue, rated_at=when),
        )
    assert read().rating.tolist() == [2, 0]


def test_abide_is_read_as_the_papers_describe_it():
    table = read_metric_table(ABIDE)
    labels = table_labels(table)
    study = rated_scans(table, labels)
    assert (len(study), study.excluded.sum(), len(set(study.sites))) == (1101, 176, 17)
    first_two = agreement(labels.table, labels.limits).iloc[0]
    assert (first_two["scans"], first_two["kappa"]) == (99, pytest.approx(0.51, abs=0.03))
    comparable = {metric.name for metric in load_pipeline("adult").metrics if metric.comparable}
    features = set(choose_features(table, study, RatingOptions()))
    assert {"cjv", "snr_wm"} <= features <= comparable - {"size_x", "spacing_x"}
    assert study.metrics["summary_bg_stdv"].isna().sum() == 102  # MRIQC's stand-ins for no air


@pytest.mark.parametrize(
    ("first", "cut", "again", "means"),
    [
        ([1, 2, 3, 4], None, [3, 1], [3, 1, 3, 4]),
        ([0, 0, 1, 1], 1, [1, 1], [1, 1, 1, 1]),
        ([2, 6, 7, 10], 5, [4, 1], [4, 1, 7, 10]),
    ],
)
def test_revised_ratings_are_on_the_scale_of_the_first_ones(read, tmp_path, first, cut, again, means):
    revised = write(tmp_path / "again.tsv", pd.DataFrame({"bids_name": NAMES[:2], "rating": again}))
    assert read({"rater_1": first}, revised=[revised], exclude_below=cut).rating.tolist() == means


def test_a_second_raters_file_shares_the_labs_own_scale(read, tmp_path):
    ann = write(tmp_path / "ann.tsv", pd.DataFrame({"bids_name": NAMES[:2], "rating": [1, 10]}))
    bo = write(tmp_path / "bo.tsv", pd.DataFrame({"bids_name": NAMES[2:], "rating": [2, 4]}))
    assert read(files=[ann, bo], exclude_below=5).rating.tolist() == [1, 10, 2, 4]


@pytest.mark.parametrize(("first", "cut"), [([-1, -1, 1, 1], None), ([0, 0, 1, 1], 1), ([1, 1, 9, 9], 5)])
def test_a_ratings_table_keeps_its_meaning_beside_another_scale(read, tmp_path, first, cut):
    ratings = pd.DataFrame({"bids_name": NAMES[:2], "rater": "Ann", "rating": [1.5, 3]})
    if cut:
        ratings = ratings.assign(source="bidsqc", rated_at="2025-01-01")
    study = read({"rater_1": first}, files=[write(tmp_path / "r.tsv", ratings)], exclude_below=cut)
    assert not study.excluded.any()


def test_a_reversed_scale_stops_training_until_it_is_stated(reference_data):
    table = read_metric_table(reference_data / "tables" / "mrart.tsv")
    for scale in (None, "1-3"):
        with pytest.raises(DataError, match=r"seems to be reversed.*If 1 is good.*--scale=3-1"):
            table_labels(table, RatingOptions(columns=("score",), scale=scale))
    study = rated_scans(table, table_labels(table, RatingOptions(columns=("score",), scale="3-1")))
    assert study.excluded.tolist() == (table.cells["score"].astype(float) == 3).tolist()


def test_a_simulated_reversed_scale_is_noticed_too(tmp_path):
    scans = simulated_table()
    table = read_metric_table(write(tmp_path / "t.tsv", scans.assign(rating=4 - scans["rating"])))
    with pytest.raises(DataError, match="--scale=4-0"):
        table_labels(table)
    study = rated_scans(table, table_labels(table, RatingOptions(scale="4-0")))
    assert study.excluded.tolist() == (scans["rating"] < 1).tolist()


def test_a_majority_settles_a_dispute_in_training_as_at_the_group_level(read):
    study = read({"rater_1": [0.5, 0, 3, 3], "rater_2": [0.5, 2, 0, None], "rater_3": [4, 2, None, None]})
    assert study.grades.tolist() == ["exclude", "accept", "doubtful", "accept"]
    assert study.excluded.tolist() == [True, False, False, False]


def test_scans_with_the_numbers_of_an_older_version_are_left_out(read, tmp_path):
    write(tmp_path / "qc.tsv", pd.DataFrame({"bids_name": NAMES, "current": ["yes", "older", "yes", "yes"]}))
    assert NAMES[1] not in read({"rater_1": [-1, 0, 1, 1]}).names


def test_three_grades_beside_unknown_metrics_need_their_direction(tmp_path):
    scans = pd.DataFrame({"id": list("abcd"), "edge": [1, 2, 3, 4], "rater_1": [1, 2, 3, 1]})
    table = read_metric_table(write(tmp_path / "t.tsv", scans))
    with pytest.raises(DataError, match="1 may be the best or the worst"):
        table_labels(table)
    assert table_labels(table, RatingOptions(scale="3-1")).by_scan["c"].decision == "exclude"
