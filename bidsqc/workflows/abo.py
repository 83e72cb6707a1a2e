"""The graph of `bidsqc abo`: find and prepare the two sets, infer theta, train, score and report.

The nodes exchange small files that hold no voxels. One that needs a scan reads the input itself.
"""

import logging
from pathlib import Path
from typing import Any

from nipype import Node
from nipype.interfaces.base import File, TraitedSpec, isdefined, traits
from niworkflows.engine.workflows import LiterateWorkflow

from bidsqc import __version__
from bidsqc.abo.checkpoints import checkpoints_in
from bidsqc.abo.estimate import estimate_theta
from bidsqc.abo.objective import Objective
from bidsqc.abo.options import AboOptions
from bidsqc.abo.outputs import REPORT, check_model_folder, write_outputs
from bidsqc.abo.preparation import PIPELINE, PreparedSets, prepare_sets
from bidsqc.abo.report import AboResults
from bidsqc.abo.scores import score_sets
from bidsqc.abo.search import search_theta
from bidsqc.abo.sets import find_sets
from bidsqc.abo.training import Validation, train_regressor
from bidsqc.core.device import torch_device
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings
from bidsqc.motion.model import WEIGHTS_FILE, StudyModel
from bidsqc.workflows.running import (
    Interface,
    Written,
    add_connected,
    hand_over,
    running_here,
    take_over,
    write_graph,
)

logger = logging.getLogger(__name__)

INTRODUCTION = (
    f"The study's range of head motion was inferred with bidsqc {__version__}, which runs on Nipype "
    "(Gorgolewski et al. 2011), by a variant of adversarial Bayesian optimisation (Butskova et al. 2021)."
)
COURSE_WORDS = {
    "one": "One movement",
    "several": "A series of movements",
    "nods": "Nodding",
    "drift": "Drift",
}
NETWORK_WORDS = {
    "planes": "A last layer over the pretrained network was then fitted",
    "3d": "A 3D convolutional network was then trained",
}


class _Options(TraitedSpec):
    options = traits.Instance(AboOptions, mandatory=True, desc="the run's options")


class _Scans(TraitedSpec):
    scans_file = File(exists=True, desc="the paths and metadata of the still and the moving scans")


class _Sets(TraitedSpec):
    sets_file = File(exists=True, desc="the usable scans, with their axes, EFCs and masks' checkpoints")


class _Search(TraitedSpec):
    search_file = File(
        exists=True, desc="each theta that was tried, its discriminator's loss, and the posteriors"
    )


class _Theta(TraitedSpec):
    theta_file = File(exists=True, desc="theta, with its intervals")


class _Model(TraitedSpec):
    model_file = File(exists=True, desc="the regressor's weights, if it passed its validation")


class _Training(_Model):
    validation_file = File(exists=True, desc="how the regressor did on other people")


class _Scores(TraitedSpec):
    scores_file = File(exists=True, desc="each scan's motion score and EFC")


class _PrepareInputs(_Options, _Scans):
    pass


class _SearchInputs(_Options, _Sets):
    pass


class _EstimateInputs(_Options, _Search):
    pass


class _TrainInputs(_Options, _Sets, _Theta):
    pass


class _ScoreInputs(_Options, _Sets, _Model):
    pass


class _ReportInputs(_Options, _Sets, _Search, _Theta, _Training, _Scores):
    methods = traits.Str(mandatory=True, desc="the methods paragraph")


class _AboInterface(Interface):
    input_spec: type[TraitedSpec] = _Options

    @property
    def options(self) -> AboOptions:
        return self.inputs.options

    @property
    def sets(self) -> PreparedSets:
        return take_over(self.inputs.sets_file)

    @property
    def model_file(self) -> Path | None:
        return Path(self.inputs.model_file) if isdefined(self.inputs.model_file) else None

    def describe(self) -> str:
        """The node's part of the methods paragraph."""
        return ""


class FindSets(_AboInterface):
    """Lists the still and the moving scans."""

    output_spec = _Scans

    def compute(self, folder: Path) -> dict[str, Any]:
        found = find_sets(self.options.sets, self.options.out_dir)
        return {"scans_file": hand_over(found, folder / "scans.pickle")}

    def describe(self) -> str:
        return "Still and moving scans were chosen by people's ratings." if self.options.sets.dataset else ""


class PrepareSets(_AboInterface):
    """Finds each scan's brain and EFC as the participant level does, and leaves out the unusable scans."""

    input_spec = _PrepareInputs
    output_spec = _Sets

    def compute(self, folder: Path) -> dict[str, Any]:
        sets = prepare_sets(take_over(self.inputs.scans_file), self.options)
        for row in sets.phase_encoding.itertuples():
            logger.info("Protocol %d is phase encoded from %s (%s).", row.protocol, row.direction, row.source)
        return {"sets_file": hand_over(sets, folder / "sets.pickle")}

    def describe(self) -> str:
        brain = PIPELINE.find_brain.describe(Scan(Path(), "", "T1w"), MeasurementSettings())
        found = "Each protocol's phase-encoding axis was inferred from its sidecars and its moving scans."
        return brain if self.options.sets.phase_encoding else f"{brain} {found}"


class SearchTheta(_AboInterface):
    """Simulates motion in the still scans, at the thetas that Bayesian optimisation asks for."""

    input_spec = _SearchInputs
    output_spec = _Search

    def compute(self, folder: Path) -> dict[str, Any]:
        objective = Objective(self.sets, self.options, checkpoints_in(self.options.out_dir))
        return {
            "search_file": hand_over(search_theta(objective, self.options.search), folder / "search.pickle")
        }

    def describe(self) -> str:
        search = self.options.search
        return (
            f"{COURSE_WORDS[search.course]} of the head was simulated in the k-space of still T1w scans "
            f"(Shaw et al. 2019), at {search.starts + search.steps} ranges between {search.lowest:g} and "
            f"{search.highest:g} degrees and mm. For each, a pretrained network was trained further to tell "
            "simulated from moving scans, and its loss was taken on other people. After "
            f"{search.starts} evenly spread ranges, a Gaussian process over that loss (BoTorch) chose "
            "the next by its upper confidence bound."
        )


class EstimateTheta(_AboInterface):
    """Reads theta and its intervals from the search's posteriors."""

    input_spec = _EstimateInputs
    output_spec = _Theta

    def compute(self, folder: Path) -> dict[str, Any]:
        estimate = estimate_theta(take_over(self.inputs.search_file), self.options.search)
        logger.info("Theta's overall size is %.2f (%.2f to %.2f).", estimate.size, *estimate.size_interval)
        for warning in estimate.warnings:
            logger.warning("%s", warning)
        return {"theta_file": hand_over(estimate, folder / "theta.pickle")}

    def describe(self) -> str:
        return "The range and its intervals were taken from the posterior that the Gaussian process implies."


class TrainRegressor(_AboInterface):
    """Trains the study's regressor, and hands it on only if it passes its validation."""

    input_spec = _TrainInputs
    output_spec = _Training

    def compute(self, folder: Path) -> dict[str, Any]:
        estimate = take_over(self.inputs.theta_file)
        model, validation = train_regressor(
            self.sets.sources, estimate.theta, estimate.simulator, self.options
        )
        logger.info(
            "On other people, R² is %.2f (%.2f without the rank loss, and %.2f before training).",
            *(validation.r2, validation.r2_without_rank_loss, validation.r2_untrained),
        )
        if validation.passed:
            model.save(folder)
        return {
            "model_file": folder / WEIGHTS_FILE if validation.passed else None,
            "validation_file": hand_over(validation, folder / "validation.pickle"),
        }

    def describe(self) -> str:
        training = self.options.training
        assert training is not None
        return (
            f"{NETWORK_WORDS[training.network]} to predict the level of motion in {training.samples} scans "
            "simulated within that range, with squared error plus rank loss. The result was validated on "
            "as many simulated scans of other people."
        )


class ScoreScans(_AboInterface):
    """Scores every scan, with the study's model if there is one, and else with the shipped one."""

    input_spec = _ScoreInputs
    output_spec = _Scores

    def compute(self, folder: Path) -> dict[str, Any]:
        device = torch_device(self.options.device)
        model = StudyModel.load(self.model_file.parent, device) if self.model_file else None
        return {"scores_file": hand_over(score_sets(self.sets, model, device), folder / "scores.pickle")}


class WriteOutputs(_AboInterface):
    """Writes theta, the model, the scores and the report into the output folder."""

    input_spec = _ReportInputs
    output_spec = Written

    def compute(self, folder: Path) -> dict[str, Any]:
        inputs = self.inputs
        results = AboResults(
            self.sets,
            take_over(inputs.search_file),
            take_over(inputs.theta_file),
            take_over(inputs.validation_file) if isdefined(inputs.validation_file) else None,
            take_over(inputs.scores_file),
            inputs.methods,
        )
        return {"out_files": list(map(str, write_outputs(self.options, results, self.model_file)))}


def abo_workflow(options: AboOptions) -> LiterateWorkflow:
    """The graph that goes from the two sets to the files in `options.out_dir`."""
    workflow = LiterateWorkflow("abo")
    workflow.__desc__ = INTRODUCTION
    for name, kind in (
        ("find_sets", FindSets),
        ("prepare_sets", PrepareSets),
        ("search_theta", SearchTheta),
        ("estimate_theta", EstimateTheta),
        *([("train_regressor", TrainRegressor)] if options.training else []),
        ("score_scans", ScoreScans),
    ):
        interface = kind(options=options)
        add_connected(workflow, Node(interface, name=name))
        workflow.__desc__ = f"{workflow.__desc__} {interface.describe()}".strip()
    add_connected(workflow, Node(WriteOutputs(options=options, methods=workflow.visit_desc()), name="report"))
    return workflow


def run_abo(options: AboOptions) -> bool:
    """Write ABO's outputs. Return False if a scan failed, or the regressor failed its validation."""
    check_model_folder(options)
    device = torch_device(options.device)
    if options.training and options.training.network == "3d" and device.type == "cpu":
        logger.warning("On a CPU, the 3d network takes days at its full size. See --cube-side and --epochs.")
    workflow = abo_workflow(options)
    with running_here(workflow, options.work_dir) as outputs:
        sets: PreparedSets = take_over(outputs["prepare_sets"].sets_file)
        validation: Validation | None = (
            take_over(outputs["train_regressor"].validation_file) if options.training else None
        )
    if options.write_graph:
        write_graph(workflow, options.out_dir / "logs" / "abo.dot")
    logger.info("The report is %s", options.out_dir / REPORT)
    if validation and not validation.passed:
        logger.error("%s", validation.failure)
        return False
    return not any(each.failed for each in sets.left_out)
