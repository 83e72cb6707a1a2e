"""`bidsqc abo` on small copies of the bundled scan."""

import errno
import json
import os
import pickle
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import nibabel as nb
import numpy as np
import pandas as pd
import pytest
import torch

from bidsqc.abo import discriminator, objective, outputs, posterior, preparation, training
from bidsqc.abo.checkpoints import Checkpoint, checkpoints_in
from bidsqc.abo.courses import unit_courses
from bidsqc.abo.estimate import estimate_theta
from bidsqc.abo.options import AboOptions, SearchOptions, SetOptions, TrainingOptions
from bidsqc.abo.search import search_theta
from bidsqc.abo.sets import find_sets
from bidsqc.anat.formulas import efc, entropy
from bidsqc.cli.main import main
from bidsqc.core.errors import NoBrainFound
from bidsqc.core.metric import Measurement
from bidsqc.core.settings import RatingOptions
from bidsqc.motion import model
from bidsqc.motion.head import Head, fourier_resize
from bidsqc.motion.model import StudyModel
from bidsqc.motion.networks import line_network
from bidsqc.motion.ripples import find_ripples
from bidsqc.motion.simulator import simulate_volumes
from bidsqc.motion.spectra import CHANNELS, LINES
from bidsqc.results.measuring import OpenScan
from bidsqc.workflows import abo as abo_nodes
from bidsqc.workflows.abo import abo_workflow
from tests.motion.scans import demo_scan
from tests.stand_in_gpu import CUDA, NAME, stand_in_gpu

THETA = 1
NOISES = np.linspace(0.01, 0.05, 6)
QUICK = ["--starts", "3", "--steps", "3", "--device", "cpu", "--samples", "16", "--nprocs", "1"]
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def head():
    """At 2 mm. Its mask stands in for the participant level's, which is slow."""
    full = Head.around_brain(*demo_scan())
    voxels = full.voxels
    for axis, spacing in enumerate(full.spacing):
        voxels = fourier_resize(voxels, axis, round(voxels.shape[axis] * spacing / 2))
    brain = torch.nn.functional.interpolate(full.brain.float()[None, None], voxels.shape)[0, 0] > 0.5

    class QuickScan(OpenScan):
        @property
        def prepared(self):
            if self.loaded.image.volume.spacing.max() < 1:
                raise NoBrainFound("Give --masks.")
            return SimpleNamespace(brain=brain.numpy())

        def metrics(self):
            data = self.loaded.image.volume.data.clip(min=0)
            return Measurement({"efc": efc(entropy(data), data.size)})

    ripples = {}

    def ripples_once(voxels, *others):
        if (key := voxels.tobytes()) not in ripples:
            ripples[key] = find_ripples(voxels, *others)
        return ripples[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(preparation, "OpenScan", QuickScan)
        patch.setattr(objective, "LEAST_VIEWS", 15)
        patch.setattr(model, "find_ripples", ripples_once)
        yield Head(voxels.abs(), brain, (2.0, 2.0, 2.0))


def write_scan(path, voxels, seed, noise=0.04, spacing=(2, 2, 2)):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = voxels.numpy() + noise * np.random.default_rng(seed).standard_normal(voxels.shape, np.float32)
    nb.Nifti1Image(data, np.diag([*spacing, 1.0])).to_filename(path)
    return torch.from_numpy(data).float()


def courses_within(theta):
    return unit_courses("one", len(NOISES), seed=5).scaled(torch.full((1, 1), theta))


@pytest.fixture(scope="module")
def sets(tmp_path_factory, head):
    """A plain folder of still scans, and a BIDS dataset of moving ones from two sites.

    The motion is as TorchIO makes it, along j, and no sidecar says so.
    """
    root, courses = tmp_path_factory.mktemp("sets"), courses_within(THETA)
    for index, noise in enumerate(NOISES):
        voxels = write_scan(root / f"still/scan {index}.nii", head.voxels, index, noise)
        moved = simulate_volumes(Head(voxels, head.brain, head.spacing), courses[index : index + 1], 1)[0]
        write_scan(root / f"moving/sub-{index}/anat/sub-{index}_T1w.nii", moved, 0, noise=0)
    rows = "".join(f"sub-{index}\t{'AB'[index % 2]}\n" for index in range(6))
    (root / "moving/participants.tsv").write_text(f"participant_id\tsite\n{rows}")
    return root


def abo(sets, out, *options):
    return main(["abo", f"--still={sets}/still", f"--moving={sets}/moving", f"--out={out}", *options])


def theta_of(out):
    return json.loads((out / "theta.json").read_text())


def results_in(out):
    return {name: (out / name).read_bytes() for name in outputs.FILES if (out / name).exists()}


def same_results(one, other):
    """All but the report, whose charts have random ids."""
    return results_in(one) | {"report.html": None} == results_in(other) | {"report.html": None}


def prepared_sets(sets, out):
    return preparation.prepare_sets(find_sets(sets, out), AboOptions(sets, out))


@pytest.fixture(scope="module")
def finished(sets, tmp_path_factory):
    out = tmp_path_factory.mktemp("abo")
    assert abo(sets, out, *QUICK, "--write-graph") == 0
    return out


@pytest.fixture
def rerun(finished, tmp_path):
    """A copy of the finished folder."""
    return shutil.copytree(finished, tmp_path / "out")


def assert_theta_is_recovered(theta):
    assert theta["size"] == pytest.approx(THETA, rel=0.3)
    low, high = theta["intervals"]["size"]
    assert 0.05 < low < THETA < high < 4 * THETA
    # The discriminator sees through too little motion, and is fooled by the right amount.
    losses = [each["loss"] for each in sorted(theta["trials"], key=lambda each: each["theta"])]
    assert losses[0] < 0.45
    assert max(losses) > 0.6


def assert_the_regressor_has_learned(evaluation):
    assert evaluation["r2"] > max(0.3, evaluation["r2_untrained"] + 0.02)


def test_it_recovers_theta_and_writes_a_model_that_tells_the_sets_apart(finished):
    theta = theta_of(finished)
    assert_theta_is_recovered(theta)
    assert theta["size"] == pytest.approx(np.mean(theta["rotation_deg"] + theta["translation_mm"]))
    assert theta["cross_check_size"] == pytest.approx(THETA, rel=0.4)
    assert (theta["simulator"], theta["sets_differ"], theta["device"]) == ("torchio", False, "cpu")
    assert {each["array_axis"] for each in theta["phase_encoding"]} == {"j"}
    assert StudyModel.load(finished, CPU).axes == (1,)
    assert_the_regressor_has_learned(json.loads((finished / "evaluation.json").read_text()))
    by_set = pd.read_csv(finished / "scores.tsv", sep="\t").groupby("set")["motion_score"]
    assert by_set.min()["moving"] > by_set.max()["still"]


@pytest.mark.parametrize("without", ["the discriminator's training", "its judgement", "the Gaussian process"])
def test_theta_is_not_recovered(finished, sets, monkeypatch, without):
    options = AboOptions(SetOptions(sets / "still", sets / "moving"), finished, device="cpu")
    search, random = SearchOptions(starts=3, steps=0, simulator="torchio"), torch.Generator().manual_seed(0)
    if without == "the discriminator's training":
        monkeypatch.setattr(discriminator, "STEPS", 0)
    elif without == "its judgement":
        noise = lambda views, *_: torch.randn(len(views), generator=random).requires_grad_()  # noqa: E731
        monkeypatch.setattr(discriminator.Discriminator, "forward", staticmethod(noise))
    else:
        monkeypatch.setattr(posterior.LossModel, "distances", lambda _, points: np.ones((2, len(points))))
    evaluator = objective.Objective(prepared_sets(options.sets, finished), options, checkpoints_in(finished))
    result = search_theta(evaluator, search)
    found = estimate_theta(result, search)
    assert found.cross_check == pytest.approx(THETA, rel=0.4)
    trials = [{"theta": each.theta.tolist(), "loss": each.score.loss} for each in result.trials]
    with pytest.raises(AssertionError):
        assert_theta_is_recovered(found.as_json() | {"trials": trials})
    assert found.size != pytest.approx(theta_of(finished)["size"], rel=0.1)


def test_a_gpu_trains_all_layers_and_judges_as_the_cpu(sets, finished, rerun, monkeypatch):
    monkeypatch.setattr(discriminator, "STEPS", 5)
    monkeypatch.setattr(discriminator, "FOLDS", 2)
    trained, train = set(), discriminator.train_discriminator

    def watched(network, *data):
        train(network, *data)
        trained.update(name for name, each in network.named_parameters() if each.grad is not None)

    monkeypatch.setattr(discriminator, "train_discriminator", watched)
    with stand_in_gpu() as gpu:
        code = abo(sets, rerun, *QUICK, "--device", "auto", "--steps", "0", "--samples", "8", "--epochs", "2")
    assert code == (0 if (rerun / "motion.safetensors").exists() else 65)
    assert set(gpu.layers) == {"cuda"}
    assert {"lines.trunk.embedding.weight", "shares.signed.weight", "decision.slopes"} <= trained
    assert theta_of(rerun)["device"] == f"cuda ({NAME})"
    aucs = [[each["auc"] for each in theta_of(out)["trials"][:3]] for out in (rerun, finished)]
    assert aucs[0] == pytest.approx(aucs[1], abs=0.1)


def test_a_scanners_motion_with_the_noise_after_it_draws_no_warning(sets, head, rerun, tmp_path):
    for index, moved in enumerate(simulate_volumes(head.oversampled(), courses_within(1.5), 1)):
        write_scan(tmp_path / f"moving/sub-{index}_T1w.nii", moved, 10 + index, NOISES[index])
    options = AboOptions(SetOptions(sets / "still", tmp_path / "moving"), rerun, device="cpu")
    evaluator = objective.Objective(prepared_sets(options.sets, rerun), options, checkpoints_in(rerun))
    search = SearchOptions(starts=3, steps=3)
    found = estimate_theta(search_theta(evaluator, search), search)
    assert (found.simulator, found.sets_differ) == ("scanner", False)
    assert found.size == pytest.approx(1.5, rel=0.5)


def test_the_report_is_whole_and_names_no_path(finished, sets):
    page = (finished / "report.html").read_text()
    for part in ("Theta over the iterations", "Simulated: scan 0", "Predicted against true", "Adjusted EFC"):
        assert part in page
    for part in ("at 6 ranges between 0.05 and 5", "in 16 scans simulated", "Predictive Intelligence"):
        assert part in page
    assert str(sets) not in page + (finished / "theta.json").read_text()
    assert "abo_estimate_theta -> abo_train_regressor" in (finished / "logs/abo.dot").read_text()


def test_the_nodes_need_only_their_files_and_leave_no_voxels(finished, sets, head, tmp_path, monkeypatch):
    monkeypatch.setattr(abo_nodes, "take_over", lambda file: pickle.loads(Path(file).read_bytes()))
    out = tmp_path / "out"
    shutil.copytree(finished / "checkpoints", out / "checkpoints")
    options = AboOptions(
        SetOptions(sets / "still", sets / "moving"),
        out,
        SearchOptions(starts=3, steps=3),
        TrainingOptions(samples=16),
        device="cpu",
    )
    workflow = abo_workflow(options)
    workflow.base_dir = str(tmp_path / "work")
    workflow.config["execution"].update(crashdump_dir=str(tmp_path))
    workflow.run("Linear")
    assert same_results(out, finished)
    one_bit_a_voxel = head.voxels.numel() / 8 + 1
    for path in (tmp_path / "work").rglob("*"):
        assert path.name in ("motion.safetensors", "d3.js") or path.stat().st_size < one_bit_a_voxel
    for path in (out / "checkpoints").iterdir():
        with np.load(path) as arrays:
            sizes = [arrays[name].size for name in arrays if name not in ("torch_state", "profiles")]
            assert max(sizes) <= one_bit_a_voxel
            assert "profiles" not in arrays or arrays["profiles"].shape[-2:] == (CHANNELS, LINES)


def test_a_run_stopped_in_the_search_and_in_training_gives_the_same_model(
    finished, sets, tmp_path, monkeypatch
):
    def stop_at(owner, name, number):
        function, calls = getattr(owner, name), []

        def stopping(*arguments):
            calls.append(None)
            if len(calls) == number:
                os.kill(os.getpid(), signal.SIGTERM)
            return function(*arguments)

        monkeypatch.setattr(owner, name, stopping)
        return calls

    shutil.copytree(finished / "checkpoints", tmp_path / "checkpoints")
    for path in (tmp_path / "checkpoints").iterdir():
        with np.load(path) as arrays:
            if "brain" not in arrays:
                path.unlink()
    simulations = stop_at(objective.Objective, "_simulate", 8)
    steps = stop_at(training, "paper_loss", 10)
    monkeypatch.setattr(training, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    for _ in range(2):
        assert abo(sets, tmp_path, *QUICK) == 128 + signal.SIGTERM
        assert not results_in(tmp_path)
    monkeypatch.setattr(training, "SECONDS_BETWEEN_CHECKPOINTS", 30)
    line_network.cache_clear()  # as in a new process
    assert abo(sets, tmp_path, *QUICK) == 0
    assert len(simulations) == 3 + 6 + 1  # the starts by both simulators, and the one that was stopped
    assert len(steps) == 2 * 30 + 1
    assert same_results(tmp_path, finished)


def test_theta_only_leaves_nothing_of_an_earlier_run_beside_its_own(sets, rerun, capsys):
    (rerun / "notes.txt").write_text("mine")
    assert abo(sets, rerun, *QUICK, "--steps", "0", "--theta-only") == 0
    assert set(results_in(rerun)) == {"theta.json", "scores.tsv", "report.html"}
    assert theta_of(rerun)["search"]["steps"] == 0
    assert "rank loss" not in (rerun / "report.html").read_text()
    assert (rerun / "notes.txt").read_text() == "mine"
    assert "The model of the earlier run" in capsys.readouterr().err


def test_a_full_disk_leaves_the_earlier_run_whole(finished, sets, rerun, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(outputs, "write_report", full_disk)
    assert abo(sets, rerun, *QUICK, "--steps", "0", "--theta-only") == 73
    assert results_in(rerun) == results_in(finished)


def test_a_regressor_that_fails_its_validation_is_not_offered(sets, rerun, monkeypatch, capsys):
    def useless(regressor, *_):
        regressor.forward = lambda encoded: torch.full((len(encoded),), np.nan)
        return regressor

    monkeypatch.setattr(training, "_fit", useless)
    assert abo(sets, rerun, *QUICK, "--samples", "8") == 65
    assert "motion.safetensors" not in results_in(rerun)
    assert json.loads((rerun / "evaluation.json").read_text())["passed"] is False
    assert "failed its validation" in capsys.readouterr().err
    page = (rerun / "report.html").read_text()
    assert "failed its validation" in page
    assert "from the shipped model" in page


def test_other_differences_and_unusable_scans_are_named(sets, head, rerun, tmp_path):
    shutil.copytree(sets / "still", tmp_path / "still")
    for index in range(5):
        write_scan(tmp_path / f"moving/noisy{index}.nii", head.voxels, 20 + index, noise=0.2)
    write_scan(tmp_path / "moving/thick.nii", head.voxels, 0, spacing=(1, 1, 5))
    write_scan(tmp_path / "moving/tiny.nii", head.voxels, 1, spacing=(0.5, 0.5, 0.5))
    (tmp_path / "moving/broken.nii").write_bytes(b"no image")
    assert (
        abo(
            tmp_path,
            tmp_path / "out",
            *QUICK,
            "--starts",
            "2",
            "--steps",
            "0",
            "--simulator",
            "scanner",
            "--theta-only",
        )
        == 65
    )
    assert theta_of(tmp_path / "out")["sets_differ"]
    page = (tmp_path / "out/report.html").read_text()
    assert "5.0 mm thick" in page
    assert "not a NIfTI image" in page
    assert "No adult brain was found" in page


def test_sets_come_from_ratings_with_the_sidecars_axis_and_the_lowest_efc(head, tmp_path):
    rows = ["bids_name;rater;rating"]
    for index, rating in enumerate(["4"] * 6 + ["0,5"] * 5 + ["1,5"]):
        name = f"sub-{index:02}_T1w"
        write_scan(tmp_path / f"data/{name}.nii", head.voxels, index, noise=0.3 if index == 2 else 0.04)
        (tmp_path / f"data/{name}.json").write_text(
            json.dumps({"PhaseEncodingDirection": "jJ"[index % 2] + "-"})
        )
        rows.append(f"{name}.nii.gz;A;{rating}")
    (tmp_path / "ratings.csv").write_text("\n".join(rows))
    ratings = RatingOptions((tmp_path / "ratings.csv",), check_direction=False)
    study = prepared_sets(
        SetOptions(dataset=tmp_path / "data", ratings=ratings, lowest_efc=5), tmp_path / "out"
    )
    assert (len(study.still), len(study.moving)) == (6, 5)
    assert [scan.person for scan in study.sources] == ["00", "01", "03", "04", "05"]
    assert {scan.axis for scan in study.sources} == {1}


def test_ratings_that_run_against_the_motion_are_refused(sets, tmp_path, monkeypatch, capsys):
    (tmp_path / "data").mkdir()
    for index in range(16):
        (tmp_path / f"data/sub-{index:02}_T1w.nii").symlink_to(sets / "still/scan 0.nii")
    rows = "".join(f"sub-{index:02}_T1w\t{4 * (index >= 8)}\n" for index in range(16))
    (tmp_path / "ratings.tsv").write_text(f"bids_name\trating\n{rows}")
    monkeypatch.setattr(preparation.PreparedScan, "load", lambda self, _: int(self.person))
    monkeypatch.setattr(preparation, "shipped_score", lambda person: person)
    monkeypatch.chdir(tmp_path)
    assert main(["abo", "--dataset", "data", "--ratings", "ratings.tsv", "--out", "out"]) == 65
    assert "seems to be reversed" in capsys.readouterr().err


def test_the_3d_network_resumes_training_and_can_be_loaded(sets, head, rerun, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    folders = SetOptions(sets / "still", sets / "moving")
    sources, states = prepared_sets(folders, rerun).sources, {}
    monkeypatch.setattr(preparation.PreparedScan, "load", lambda *_: head)
    monkeypatch.setattr(Checkpoint, "write", lambda self, arrays: states.setdefault(self.key, arrays))
    monkeypatch.setattr(Checkpoint, "read", lambda self: states.get(self.key))

    def train():
        options = AboOptions(
            folders, tmp_path, training=TrainingOptions("3d", 2, epochs=2, cube_side=8), device="cpu"
        )
        return training.train_regressor(sources, np.ones(6), "torchio", options)

    trained, validation = train()
    assert [int(state["epochs"]) for state in states.values()] == [1, 1]
    np.testing.assert_array_equal(train()[1].predicted, validation.predicted)
    trained.save(tmp_path)
    with stand_in_gpu() as gpu:
        on_gpu = StudyModel.load(tmp_path, CUDA).score(head.to(CUDA))
    assert set(gpu.layers) == {"cuda"}
    assert on_gpu.level == pytest.approx(trained.score(head).level, abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ("--still still", 64, "either --still and --moving"),
        ("--still still --moving still", 64, "both hold"),
        ("--still still --moving moving --bounds 0 5", 64, "log scale"),
        ("--still still --moving moving --beta 1e200", 64, "--beta from 0 to"),
        ("--still still --moving moving --cube-side 4", 64, "--cube-side takes"),
        ("--still still --moving nowhere", 66, "Cannot read the folder"),
        ("--still still --moving moving/sub-0/anat", 65, "needs at least 5"),
        ("--still still --moving moving --out still", 73, "is the input"),
        ("--dataset moving --ratings nothing.tsv", 66, "nothing.tsv"),
    ],
)
def test_wrong_use_is_refused_with_the_cause(sets, tmp_path, monkeypatch, capsys, arguments, code, cause):
    monkeypatch.chdir(sets)
    assert main(["abo", "--out", str(tmp_path / "out"), *arguments.split()]) == code
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
