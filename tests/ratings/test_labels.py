import json
import os
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidsqc.core.errors import DataError, InputError, OutputError, UsageError
from bidsqc.core.settings import RatingOptions
from bidsqc.io.tables import write_tsv
from bidsqc.ratings.labels import IN_DATASET, read_labels, study_labels
from bidsqc.ratings.scales import parse_scale
from bidsqc.ratings.store import Rating, make_ratings_folder, save_rating
from bidsqc.ratings.voxels import MEMORY_FILE
from tests.ratings.test_reading import MRIQC, put

NAMES = [f"sub-{number:02}_T1w" for number in range(1, 41)]
FIRST = NAMES[0]


def table_of(values, header="bids_name\trating"):
    return "\n".join([header, *(f"{name}\t{value}" for name, value in zip(NAMES, values, strict=False))])


def rate(folder, rater, rating, day=1, **fields):
    when = datetime(2026, 1, day, tzinfo=UTC)
    save_rating(folder, Rating(bids_name=FIRST, rater=rater, rating=rating, rated_at=when, **fields))


def labels_in(path, **options):
    return read_labels(RatingOptions((path,), **options), NAMES)


def decisions(path, **options):
    return " ".join(label.decision for label in labels_in(path, **options).by_scan.values())


@pytest.mark.parametrize(
    ("ratings", "decision", "disputed"),
    [
        ([0.95], "exclude", False),
        ([1], "review", False),
        ([1.95], "review", False),
        ([2], "accept", False),
        ([0.5, 1.5], "review", False),
        ([0.1, 1.2], "exclude", False),
        ([0.5, 3.5], "review", True),
        ([0.5, 0.5, 3.5], "exclude", False),
        ([0, 2, 2], "accept", False),
        ([0.5, 1.5, 3.5], "review", True),
        ([0.5, 0.5, 3.5, 3.5], "review", True),
    ],
)
def test_a_scans_decision(tmp_path, ratings, decision, disputed):
    for rater, rating in zip("ABCD", ratings, strict=False):
        rate(tmp_path, rater, rating)
    label = labels_in(tmp_path).by_scan[FIRST]
    assert (label.decision, label.disputed, label.rating) == (decision, disputed, np.mean(ratings))
    assert list(label.ratings.values()) == ratings


def test_a_lab_moves_the_limits(tmp_path):
    path = put(tmp_path / "r.tsv", table_of([0.5, 1.5, 2.5, 3.5]))
    assert decisions(path, accept_from=1) == "exclude accept accept accept"
    assert decisions(path, exclude_below=2, accept_from=3) == "exclude exclude review accept"
    assert decisions(path, exclude_below=3) == "exclude exclude exclude accept"
    with pytest.raises(UsageError, match="must not be a worse rating"):
        decisions(path, exclude_below=2, accept_from=1)


def test_rating_again_replaces_earlier_ratings_only_and_keeps_their_tags(tmp_path):
    rate(tmp_path, "Ann", 0.5, 1, artifacts=["head-motion"], orientation="axial", bad_slices=[3])
    rate(tmp_path, "Bo", 0.5, 2, artifacts=["inu"])
    put(tmp_path / "undated.tsv", table_of([0]))  # its file is newer than all
    rate(tmp_path, "Ann", 3, 3, queue="again")
    label = labels_in(tmp_path).by_scan[FIRST]
    assert (label.decision, label.ratings) == ("accept", {"Ann": 3})
    assert (label.artifacts, label.orientation, label.bad_slices) == (("head-motion", "inu"), "axial", (3,))
    rate(tmp_path, "Cy", 2, 4)
    rate(tmp_path, "Ann", 4, 5)
    rate(tmp_path, "Di", 3, 6, queue="again")
    assert labels_in(tmp_path).by_scan[FIRST].ratings == {"Ann": 4, "Di": 3}


def test_the_group_levels_table_gives_the_same_labels_again(tmp_path):
    rate(tmp_path / "ratings", "Ann", 1, 1, artifacts=["head-motion", "inu"], bad_slices=[3, 4])
    rate(tmp_path / "ratings", "Bo", 1.25, 2, queue="again")
    labels = labels_in(tmp_path / "ratings")
    write_tsv(tmp_path / "ratings.tsv", labels.table)
    assert labels_in(tmp_path / "ratings.tsv").by_scan == labels.by_scan


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("good\tn/a", 'line 3, column rating: "good" is not a number'),
        ("#VALUE!\tn/a", 'line 3, column rating: "#VALUE!" is not a rating'),
        ("35\tn/a", "line 3, column rating: 35 is not on the scale 0 to 4"),
        ("3\tlast week", 'line 3, column rated_at: "last week" is not a date'),
        ("3\t01/02/2024", "line 3, column rated_at: .* the day or the month first"),
    ],
)
def test_one_bad_cell_is_an_error_that_names_it(tmp_path, row, message):
    put(tmp_path / "r.tsv", table_of(["0\t2024-01-01", row], "bids_name\trating\trated_at"))
    with pytest.raises(DataError, match=f"r.tsv, {message}"):
        labels_in(tmp_path)


@pytest.mark.parametrize("later", ["25/07/2024", "7/25/24 9:30 PM", "45498", "45498,5", "25 Jul 2024"])
def test_a_date_as_people_write_it_decides_which_rating_is_newest(tmp_path, later):
    put(tmp_path / "r.tsv", f"bids_name\trating\trated_at\n{FIRST}\t0\t{later}\n{FIRST}\t4\t2024-07-24\n")
    labels = labels_in(tmp_path)
    assert (labels.by_scan[FIRST].rating, labels.table["rated_at"][0][:10]) == (0, "2024-07-25")


def test_a_table_that_could_be_on_mriqcs_scale_must_say_which(tmp_path):
    path = put(tmp_path / "r.tsv", table_of([1, 2, 3, 4]))
    with pytest.raises(DataError, match=r"line 2, column rating: 1 is the lowest rating.*--scale"):
        labels_in(tmp_path)
    assert decisions(tmp_path, scale="1-4") == "exclude review accept accept"
    assert decisions(tmp_path, scale="0-4") == "review accept accept accept"
    put(path, table_of(["1\t1 to 4", "2\t", "3\t", "4\t"], "bids_name\trating\tscale"))
    assert decisions(tmp_path, scale="0-4") == "exclude review accept accept"


def test_a_ratings_table_is_on_our_scale_and_says_so_where_mriqcs_would_differ(tmp_path, caplog):
    assert decisions(put(tmp_path / "r.tsv", table_of([1.5, 3]))) == "review accept"
    assert not caplog.text
    assert decisions(put(tmp_path / "r.tsv", table_of([2, 3, 4]))) == "accept accept accept"
    assert "was read on the scale 0 to 4" in caplog.text


def test_an_mriqc_rating_is_the_same_in_a_file_and_in_a_table(tmp_path):
    in_file = labels_in(put(tmp_path / "a.json", MRIQC | {"rating": "3.5"}))
    in_table = labels_in(put(tmp_path / "r.tsv", table_of([3.5])), scale="1-4")
    assert in_file.by_scan[FIRST].rating == in_table.by_scan[FIRST].rating == 3


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        ([1, 2, 3], {"scale": "3-1"}, "accept review exclude"),
        ([1, 2, 3], {"scale": "3-1", "exclude_below": 1.5}, "accept exclude exclude"),
        ([1, 2, 3], {"scale": "3 to 1", "accept_from": 2}, "accept accept exclude"),
        ([0, 1], {"scale": "1-0"}, "accept exclude"),
        ([1, 2, 3, 5], {"scale": "1-5"}, "exclude review accept accept"),
        (
            [4, 5, 7, 8],
            {"scale": "1-10", "exclude_below": 5, "accept_from": 8},
            "exclude review review accept",
        ),
        ([1, 9, 10], {"exclude_below": 10}, "exclude exclude accept"),
        (["Fail", "pass", "doubtful"], {"scale": "3-1"}, "exclude accept review"),
    ],
)
def test_any_scale_in_either_direction(tmp_path, values, options, expected):
    assert decisions(put(tmp_path / "r.tsv", table_of(values)), **options) == expected


@given(st.lists(st.integers(-5, 12), min_size=4, max_size=4).map(sorted), st.booleans())
def test_the_limits_mean_the_same_before_and_after_the_conversion(numbers, lower_is_better):
    worst, low, high, best = (-each if lower_is_better else each for each in numbers)
    if low == worst:
        return
    scale = parse_scale(f"{worst} to {best}").with_limits(low, high)
    ratings = np.arange(numbers[0], numbers[-1] + 1.0)
    expected = np.digitize(ratings, numbers[1:3]) - 1
    assert scale.limits_out_of_four.bands(scale.out_of_four(ratings)).tolist() == expected.tolist()


def test_a_table_that_runs_against_the_metrics_is_refused(tmp_path):
    path = put(tmp_path / "r.tsv", table_of([1, 2, 3, 2] * 10, "bids_name\tscore"))
    quality = dict(zip(NAMES, [3.5, 2, 0.5, 2] * 10, strict=True))
    with pytest.raises(DataError, match=r"seems to be reversed.*If 1 is good.*--scale=3-1"):
        labels_in(path, columns=("score",), scale="1-3").check_direction(quality)
    labels_in(path, columns=("score",), scale="3-1").check_direction(quality)
    labels_in(path, columns=("score",), scale="1-3", check_direction=False).check_direction(quality)


@pytest.fixture
def group(tmp_path):
    """Gives the group level's labels, for a first scan with these voxels."""

    def group(voxels, *paths, out="out"):
        record = SimpleNamespace(name=FIRST, provenance=SimpleNamespace(voxel_sha256=voxels))
        return study_labels(RatingOptions(paths), [record], tmp_path / out, tmp_path / "bids")

    return group


@pytest.mark.parametrize("folder", ["out/ratings", f"bids/{IN_DATASET}", "elsewhere"])
@pytest.mark.parametrize(("name", "content"), [("r.tsv", table_of([3.5])), ("a.json", MRIQC)])
def test_a_rating_is_tied_to_the_voxels_that_it_first_met(tmp_path, group, folder, name, content):
    path = put(tmp_path / folder / name, content)
    paths = [path] if folder == "elsewhere" else []
    assert group("aa", *paths).by_scan[FIRST].decision == "accept"
    os.utime(path, (2e9, 2e9))
    assert group(None, *paths).by_scan  # a failed measurement unties nothing
    replaced = group("bb", *paths)
    assert (replaced.by_scan, list(replaced.outdated)) == ({}, [FIRST])
    assert group("aa", *paths).by_scan
    assert list(path.parent.iterdir()) == [path]


def test_only_a_new_rating_meets_the_new_voxels(tmp_path, group):
    path = put(tmp_path / "out/ratings/r.tsv", table_of([3.5]))
    first = group("aa")
    path = put(path.rename(path.with_name("renamed.tsv")), table_of(["3,5", 0]))
    assert not group("bb").by_scan
    put(path, table_of([3]))
    assert group("bb").by_scan[FIRST].rating == 3
    # The group level's table names the voxels itself, so it needs no memory.
    write_tsv(tmp_path / "kept.tsv", first.table)
    assert not group("bb", tmp_path / "kept.tsv", out="fresh").by_scan
    # Whoever is given OUT_DIR/ratings finds the memory beside it.
    assert not read_labels(RatingOptions((path.parent,)), NAMES, voxels_of=lambda _: "cc").by_scan


def test_a_damaged_memory_and_missing_ratings_are_errors(tmp_path, group):
    with pytest.raises(InputError, match="do not exist"):
        group("aa", tmp_path / "typo.tsv")
    put(tmp_path / "out/ratings/r.tsv", table_of([3.5]))
    put(tmp_path / "out" / MEMORY_FILE, json.dumps({"format_version": 1, "scans": []}))
    with pytest.raises(DataError, match="is damaged"):
        group("aa")
    (tmp_path / "out/ratings/dropped.tsv").symlink_to("annex/gone")
    with pytest.raises(InputError, match=r"dropped\.tsv"):
        group("aa")


def test_a_rating_that_was_moved_onto_the_missing_folder_is_kept(tmp_path, group):
    make_ratings_folder(tmp_path / "fresh")
    assert (tmp_path / "fresh/ratings").is_dir()
    put(tmp_path / "out/ratings", MRIQC)
    assert group("aa").by_scan[FIRST].rating == 2
    with pytest.raises(OutputError, match="is a file, where a folder belongs"):
        make_ratings_folder(tmp_path / "out")
