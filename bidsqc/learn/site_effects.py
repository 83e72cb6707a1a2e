"""How much the metrics say about where a scan was made: t-SNE in the four views of Esteban et al. 2018."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.manifold import TSNE
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from bidsqc.core.record import Record, Verdict
from bidsqc.learn import site_charts
from bidsqc.learn.transformers import DropSitePredictive, FillAndClip, GroupScaler
from bidsqc.pipelines import load_pipeline
from bidsqc.ratings.scales import BAND_NAMES, ZERO_TO_FOUR, Scale
from bidsqc.reports.page import Section
from bidsqc.verdicts.predictor import rows_by_group

MIN_SCANS = 10
MAX_SCANS = 600
MAX_SITE_PANELS = 20
MAX_IN_PANEL = 60
FOLDS = 3
PERPLEXITY = 30


@dataclass(frozen=True)
class TsneSettings:
    scans: int  # at most
    iterations: int  # at most
    angle: float  # of the Barnes-Hut approximation; larger is quicker and rougher


AS_IN_PAPER = TsneSettings(MAX_SCANS, iterations=5000, angle=0.5)
QUICK = TsneSettings(300, iterations=400, angle=0.8)  # for the group page, which each new scan changes


@dataclass(frozen=True)
class SiteScans:
    """The scans of a site-effect view, row by row in both frames."""

    metrics: pd.DataFrame
    about: pd.DataFrame  # name, subject, site, and grade: what the points are coloured by
    graded_by: str


def site_effect_sections(
    records: Sequence[Record],
    verdicts: Mapping[str, Verdict],
    ratings: pd.DataFrame | None,
    limits: Scale = ZERO_TO_FOUR,
) -> list[Section]:
    """For the group page. Points are coloured by verdict, which follows people's ratings where they exist."""
    known = [record for record in records if record.measured and record.site]
    about = pd.DataFrame(
        [(r.name, r.entities.get("sub", r.name), r.site, verdicts[r.name].decision) for r in known],
        columns=["name", "subject", "site", "grade"],
    )
    metrics = pd.DataFrame([record.values for record in known], dtype=float)
    if known:  # the voxel grid is protocol, and would name the site by itself
        declared = load_pipeline(known[0].provenance.profile, known[0].datatype).metrics
        metrics = metrics.drop(columns=[each.name for each in declared if each.geometry], errors="ignore")
    return sections_of(SiteScans(metrics, about, "verdict"), ratings, limits)


def sections_of(
    scans: SiteScans, ratings: pd.DataFrame | None, scale: Scale, tsne: TsneSettings = QUICK, workers: int = 1
) -> list[Section]:
    """Empty with a single site, or too few scans to show anything."""
    rows = _sample(scans.about["site"].to_numpy(), MAX_SCANS)
    about = scans.about.iloc[rows].reset_index(drop=True)
    metrics = scans.metrics.iloc[rows]
    metrics = metrics[[name for name in metrics if metrics[name].nunique() > 1]]
    if about["site"].nunique() < 2 or about["subject"].nunique() < MIN_SCANS or metrics.shape[1] < 2:
        return []
    sites, subjects = about["site"].to_numpy(dtype=str), about["subject"].to_numpy(dtype=str)
    values = FillAndClip().fit_transform(metrics.to_numpy())
    kept = DropSitePredictive().fit(values, groups=sites).get_support()
    views = four_views(values, sites, kept)
    table = pd.DataFrame(
        {
            "view": list(views),
            "metrics": [view.shape[1] for view in views.values()],
            "site predicted (balanced accuracy)": [
                round(site_accuracy(v, sites, subjects), 2) for v in views.values()
            ],
            "chance": round(1 / len(set(sites)), 2),
        }
    )
    drawn = about.head(tsne.scans)
    points = Parallel(workers)(delayed(embed)(view[: len(drawn)], tsne) for view in views.values())
    maps = dict(zip(views, points, strict=True))
    text = (
        "Each point is a scan, placed by t-SNE so that scans with like metrics lie together. Clusters of one "
        "site mean that the metrics tell scanners apart, so a threshold from one site may not suit another. "
        "The table says how well a scan's nearest neighbours name its site."
    )
    if len(drawn) < len(scans.about):
        text += f" Of the {len(scans.about)} scans, it uses {len(about)}, and the charts show {len(drawn)}."
    text += (
        f"\n\n{_tsne_methods(tsne, len(drawn))}\n\n"
        f"Removed as site-predictive: {', '.join(metrics.columns[~kept]) or 'none'}."
    )
    charts = [
        site_charts.views_chart(maps, drawn, "site", "By site"),
        site_charts.views_chart(maps, drawn, "grade", f"By {scans.graded_by}"),
    ]
    return [
        Section("Site effects", text, [table, *charts]),
        *_by_rater(views["as computed"], about, ratings, scale, tsne),
    ]


def _tsne_methods(tsne: TsneSettings, scans: int) -> str:
    departures = []
    if tsne != AS_IN_PAPER:
        departures.append(f"{tsne.iterations} rougher iterations, not {AS_IN_PAPER.iterations:,}")
    if _perplexity(scans) < PERPLEXITY:
        departures.append(f"a perplexity of {_perplexity(scans):.0f}, for so few scans")
    departures.append("metrics that are first clipped and standardised")
    return (
        f"The t-SNE is that of Esteban et al. 2018 (a random start, up to {AS_IN_PAPER.iterations:,} "
        f"iterations, perplexity {PERPLEXITY}), but with {' and '.join(departures)}."
    )


def four_views(values: np.ndarray, sites: np.ndarray, kept: np.ndarray) -> dict[str, np.ndarray]:
    """The metrics standardised overall or by site, and with all of them or only those `kept`."""
    scaler = GroupScaler().fit(values)
    overall, by_site = scaler.transform(values), scaler.transform(values, sites)
    return {
        "as computed": overall,
        "site-normalised": by_site,
        "site-predictive removed": overall[:, kept],
        "removed and normalised": by_site[:, kept],
    }


def site_accuracy(values: np.ndarray, sites: np.ndarray, subjects: np.ndarray) -> float:
    """The mean over sites of the share of their scans that is put in the right one."""
    # Trees would cheat: scaling by site turns tied values into a signature of the site.
    neighbours = KNeighborsClassifier(5, weights="distance")
    folds = GroupKFold(FOLDS, shuffle=True, random_state=0)
    right = cross_val_predict(neighbours, values, sites, groups=subjects, cv=folds) == sites
    return float(np.mean([right[rows].mean() for rows in rows_by_group(sites)]))


def embed(values: np.ndarray, settings: TsneSettings) -> np.ndarray:
    """A point in the plane for each row, by t-SNE."""
    perplexity = _perplexity(len(values))
    tsne = TSNE(
        perplexity=perplexity,
        max_iter=settings.iterations,
        angle=settings.angle,
        init="random",
        random_state=0,
    )
    return tsne.fit_transform(values).round(2)


def _perplexity(scans: int) -> float:
    return min(PERPLEXITY, (scans - 1) / 3)


def _by_rater(
    values: np.ndarray, about: pd.DataFrame, ratings: pd.DataFrame | None, scale: Scale, tsne: TsneSettings
) -> list[Section]:
    if ratings is None:
        return []
    graded = ratings.assign(grade=[BAND_NAMES[band] for band in scale.bands(ratings["rating"].to_numpy())])
    rated = about[about["name"].isin(ratings["bids_name"])]
    sizes = rated["site"].value_counts()
    points = []
    for site in sorted(sizes.index[sizes >= MIN_SCANS][:MAX_SITE_PANELS]):
        own = rated[rated["site"] == site].head(MAX_IN_PANEL)
        x, y = embed(values[own.index], tsne).T
        placed = pd.DataFrame({"bids_name": own["name"], "site": site, "x": x, "y": y})
        points.append(placed.merge(graded[["bids_name", "rater", "grade"]]))
    if not points:
        return []
    text = (
        f"A t-SNE of each site by itself, of up to {MAX_IN_PANEL} scans, with a perplexity of at most a "
        "third of their number. The shape is the rater and the colour their rating. Ratings that "
        "cluster by colour follow the metrics; ratings that cluster by shape follow the rater."
    )
    return [Section("Raters within each site", text, [site_charts.raters_chart(pd.concat(points))])]


def _sample(sites: np.ndarray, most: int) -> np.ndarray:
    """At most this many rows, at random. The sites take turns, so small ones are kept whole."""
    order = np.random.default_rng(0).permutation(len(sites))
    turn = pd.Series(sites[order]).groupby(sites[order]).cumcount().to_numpy()
    return order[np.argsort(turn, kind="stable")[:most]]
