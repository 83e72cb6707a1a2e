"""ABO's report. Pictures show the brain alone."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from plotly import graph_objects as go
from plotly.subplots import make_subplots

from bidsqc.abo.courses import courses_at_theta
from bidsqc.abo.estimate import VALUE_NAMES, ThetaEstimate
from bidsqc.abo.objective import tied_by_size
from bidsqc.abo.preparation import PreparedSets
from bidsqc.abo.scores import two_way_anova
from bidsqc.abo.search import SearchResult
from bidsqc.abo.training import Validation
from bidsqc.motion.course import still
from bidsqc.motion.pictures import brain_picture
from bidsqc.motion.scale import GRADING
from bidsqc.motion.simulator import SIMULATORS
from bidsqc.reports.methods import with_references
from bidsqc.reports.page import Picture, Section, write_page

MEASURES = {"motion_score": "Motion score", "efc": "EFC", "efc_adjusted": "Adjusted EFC"}
SET_COLOURS = {"still": "#0072b2", "moving": "#d55e00"}
SIMULATOR_WORDS = {
    "scanner": "as a scanner records it: without blur, and with the noise after the motion",
    "torchio": "as TorchIO makes it, by resampling the finished image, which also blurs it",
}
SIZE_TICKS = [0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10]


@dataclass(frozen=True)
class AboResults:
    """All that one run found."""

    sets: PreparedSets
    search: SearchResult
    estimate: ThetaEstimate
    validation: Validation | None  # None if no regressor was trained
    scores: pd.DataFrame  # of `score_sets`
    methods: str


def write_report(path: Path, results: AboResults, course: str) -> None:
    """Write the page. `course` is the kind of motion that was simulated."""
    sets, estimate, validation = results.sets, results.estimate, results.validation
    sections = [
        _theta_section(estimate),
        _search_section(results.search, estimate),
        _examples_section(sets, results.scores, estimate, course),
        *([_regressor_section(validation)] if validation else []),
        _scores_section(results.scores, own_model=validation is not None and validation.passed),
        _scans_section(sets, estimate.simulator),
        Section("Methods", with_references(results.methods)),
    ]
    write_page(path, "Head motion in this study", _summary(sets, estimate, validation), sections)


def _summary(sets: PreparedSets, estimate: ThetaEstimate, validation: Validation | None) -> str:
    low, high = estimate.size_interval
    return (
        f"The {len(sets.moving)} moving scans look most like still scans that were moved by up to "
        f"{estimate.size:.2f} degrees and mm (95% interval {low:.2f} to {high:.2f})."
        + (" Take care: the sets differ in something other than motion." if estimate.sets_differ else "")
        + (f" {validation.failure}" if validation and not validation.passed else "")
    )


def _theta_section(estimate: ThetaEstimate) -> Section:
    evidence = np.where(estimate.departs, "differs from the others", "at the shared size")
    table = pd.DataFrame(
        {
            "value": VALUE_NAMES,
            "unit": ["degrees"] * 3 + ["mm"] * 3,
            "theta": estimate.theta.round(2),
            "from": estimate.intervals[:, 0].round(2),
            "to": estimate.intervals[:, 1].round(2),
            "evidence": np.where(estimate.determined | estimate.departs, evidence, "not determined"),
        }
    )
    text = (
        "Theta is the largest movement in each of six directions, with its 95% interval. "
        "x runs from left to right, y from back to front and z from foot to head. Three values with one "
        "interval were estimated together."
    )
    return Section("Range of motion", "\n\n".join([text, *estimate.warnings]), [table])


def _search_section(search: SearchResult, estimate: ThetaEstimate) -> Section:
    trials = search.trials
    steps, thetas = list(range(1, len(trials) + 1)), np.array([each.theta for each in trials])
    course = go.Figure(
        [
            go.Scatter(x=steps, y=thetas[:, k].tolist(), name=name, mode="markers")
            for k, name in enumerate(VALUE_NAMES)
        ]
    )
    course.add_scatter(x=steps, y=thetas.mean(axis=1).tolist(), name="mean", line_color="grey", mode="lines")
    course.update_layout(title="Theta over the iterations", xaxis_title="Iteration")
    course.update_yaxes(title="Degrees or mm", type="log", tickvals=SIZE_TICKS)

    tied, (sizes, mean, low, high) = tied_by_size(trials), search.size_curve.tolist()
    fooled = go.Figure()
    band = go.Scatter(x=sizes + sizes[::-1], y=low + high[::-1], name="2 standard deviations", fill="toself")
    fooled.add_trace(band.update(mode="lines", line_width=0, fillcolor="rgba(128, 128, 128, 0.25)"))
    fooled.add_scatter(x=sizes, y=mean, name="Gaussian process", mode="lines")
    losses = [each.score.loss for each in tied]
    fooled.add_scatter(x=[each.theta[0] for each in tied], y=losses, name="discriminators", mode="markers")
    fooled.add_vline(float(search.stages[0].posterior.mode[0]), line={"dash": "dot", "color": "grey"})
    fooled.update_layout(title="The discriminator's loss, with six equal values")
    fooled.update_xaxes(title="Degrees and mm", type="log", tickvals=SIZE_TICKS)
    fooled.update_yaxes(title="Loss on other people (nats)", rangemode="tozero")
    text = (
        "The search first gives all six values one size, then frees rotation from translation, then a single "
        "value. For each candidate, a new discriminator is trained to tell real from simulated scans, and is "
        "judged on other people. Guessing has a loss of 0.69, so a loss that high means that it was fooled. "
        "Theta and its intervals come from a Gaussian process over that loss (dotted: its best size)."
        f"\n\nAt the theta tried nearest to the answer, the discriminator's AUC is "
        f"{estimate.discriminator_auc:.2f} (0.5 is chance). As a cross-check, the shipped network alone "
        f"ranks simulated and moving scans alike at a size of {estimate.cross_check:.2f}."
    )
    return Section("The search", text, [fooled, course])


def _examples_section(
    sets: PreparedSets, scores: pd.DataFrame, estimate: ThetaEstimate, kind: str
) -> Section:
    ranked = scores.loc[scores["set"] == "moving", "motion_score"].reset_index(drop=True).sort_values()
    real = []
    for place in np.linspace(0, len(ranked) - 1, 4).round().astype(int):
        prepared = sets.moving[ranked.index[place]]
        picture = brain_picture(prepared.load(torch.device("cpu")), still(), prepared.axis)
        real.append(Picture(picture, f"Real: {prepared.scan.name}, score {ranked.iloc[place]:.2f}"))
    prepared, full = (
        sets.sources[0],
        courses_at_theta(kind, torch.from_numpy(estimate.theta).float(), 1, seed=0),
    )
    head = prepared.load(torch.device("cpu"))
    simulated = [
        Picture(
            brain_picture(
                head, full.scaled(torch.full((1, 1), level)), prepared.axis, SIMULATORS[estimate.simulator]
            ),
            f"Simulated: {prepared.scan.name}, level {level:.2f}",
        )
        for level in (0, 1 / 3, 2 / 3, 1)
    ]
    text = (
        "Above, moving scans from the lowest score to the highest. Below, a still scan from no motion to "
        "theta. If the real ripples run another way than the simulated ones, set --phase-encoding."
    )
    return Section("Real and simulated motion", text, [real, simulated])


def _regressor_section(validation: Validation) -> Section:
    figure = go.Figure(
        go.Scatter(x=validation.levels.tolist(), y=validation.predicted.tolist(), mode="markers")
    )
    figure.add_scatter(x=[0, 1], y=[0, 1], mode="lines", line={"dash": "dot", "color": "grey"})
    figure.update_layout(title="Predicted against true level", showlegend=False)
    figure.update_layout(xaxis_title="True level", yaxis_title="Predicted level")
    text = (
        f"It was trained on simulated motion in {validation.training_people} people and validated in "
        f"{validation.validation_people} more. There R² is {validation.r2:.2f}, and "
        f"{validation.r2_without_rank_loss:.2f} without the rank loss and "
        f"{validation.r2_untrained:.2f} before training. Level 1 is theta, which is a motion "
        f"score of {validation.mm_per_level:.2f}."
    )
    if not validation.passed:
        text += f"\n\n{validation.failure}"
    return Section("The regressor", text, [figure])


def _scores_section(scores: pd.DataFrame, own_model: bool) -> Section:
    sites = scores["site"].fillna("no site given")
    figure = make_subplots(cols=len(MEASURES), subplot_titles=list(MEASURES.values()))
    for column, measure in enumerate(MEASURES, start=1):
        for name, rows in scores.groupby("set", sort=False):
            box = go.Box(
                x=sites[rows.index].tolist(), y=rows[measure].tolist(), text=rows["bids_name"].tolist()
            )
            box.update(name=name, legendgroup=name, offsetgroup=name, showlegend=column == 1)
            box.update(boxpoints="all", pointpos=0, marker={"color": SET_COLOURS[name], "size": 4})
            figure.add_trace(box, row=1, col=column)
    figure.update_layout(boxmode="group").update_xaxes(type="category")
    tables = {
        label: two_way_anova(scores[measure], scores["set"], sites) for measure, label in MEASURES.items()
    }
    anova = pd.concat(tables, names=["measure", None]).reset_index(level=0)
    text = (
        f"Motion scores are from the {'newly trained' if own_model else 'shipped'} model; above "
        f"{GRADING.moderate} a scan goes to review. EFC and adjusted EFC are those of the participant level. "
        "A good measure of motion differs between the sets and not between sites. "
        "The table is a two-way ANOVA (type II); with one site, only the set can be tested."
    )
    if not set(sites[scores["set"] == "still"]) & set(sites[scores["set"] == "moving"]):
        text += "\n\nNo site has scans in both sets, so the effect of set cannot be told from that of site."
    return Section("Scores by set and site", text, [figure, anova])


def _scans_section(sets: PreparedSets, simulator: str) -> Section:
    text = (
        f"Motion was simulated in {len(sets.sources)} of the {len(sets.still)} still scans, "
        f"{SIMULATOR_WORDS[simulator]}. Its ripples run along each protocol's phase-encoding axis."
    )
    axes = sets.phase_encoding.rename(columns={"array_axis": "array axis", "source": "how it is known"})
    left_out = pd.DataFrame([each[:3] for each in sets.left_out], columns=["set", "scan left out", "reason"])
    return Section("The scans", text, [axes, left_out] if sets.left_out else [axes])
