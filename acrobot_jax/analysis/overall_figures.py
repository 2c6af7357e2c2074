"""The figures of the comparison across environments."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from acrobot_jax.analysis import canvas, curve_figures, curves, overall, stratified, wording
from acrobot_jax.analysis.canvas import FONT_SIZE, LITERAL, Plot
from acrobot_jax.analysis.curves import Band
from acrobot_jax.analysis.overall import Overall
from acrobot_jax.analysis.palette import Palette
from acrobot_jax.analysis.statistics import THRESHOLD_WINDOW

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

_MAX_DRAWN = len(canvas.COLOURS)
_MAX_PAIRED = 4
_MAX_PANELS = 12
_LEVELS = 201
_BANDS = " Bands are pointwise 95% intervals, where the seeds support them."


def overall_plots(results: xr.Dataset, whole: Overall, palette: Palette) -> Iterator[Plot]:
    names = whole.best(_MAX_DRAWN)
    plots = [_learning_curves(results, whole, palette)]
    if np.isfinite(whole.ranking["iqm"]).any():
        plots[:0] = [
            _aggregate(whole, names, palette),
            _profiles(whole, names, palette),
            _aggregate_curve(results, whole, names, palette),
        ]
    rest = wording.best_of(_MAX_DRAWN, len(whole.ranking), "variants")
    return (plot._replace(caption=plot.caption + rest) for plot in plots if plot)


def _aggregate(whole: Overall, names: list[str], palette: Palette) -> Plot:
    best, pairs = whole.ranking.head(len(names)), overall.improvement(whole, _MAX_PAIRED)
    labels = [canvas.wrap(name, 24, max_lines=2) for name in names]
    contests = [
        canvas.wrap(f"{name} over {rival}", 26)
        for name, rival in zip(pairs["variant"], pairs["over"], strict=True)
    ]
    lines = max(canvas.height_of(labels), canvas.height_of(contests))
    figure, panels = canvas.panels(
        2 if contests else 1,
        height=0.22 * lines + 0.3,
        left=canvas.width_of(labels),
        gap=canvas.width_of(contests),
        share_y=False,
    )
    canvas.draw_estimates(
        panels[0], labels, best[["iqm", "low", "high"]], [palette.colour(n) for n in names]
    )
    panels[0].set_xlabel(f"IQM of normalized {whole.comparisons[0].measure}", size=FONT_SIZE)
    caption = "Dots are estimates over all environments, and bars their 95% intervals."
    if np.isneginf(best["iqm"]).any():
        caption += " A variant has no dot if more than a quarter of its runs diverged."
    if contests:
        panels[1].set_xlim(-0.02, 1.02)
        panels[1].axvline(0.5, color="0.55", linewidth=0.8)
        colours = [palette.colour(name) for name in pairs["variant"]]
        canvas.draw_estimates(panels[1], contests, pairs[["probability", "low", "high"]], colours)
        panels[1].set_xlabel("probability of improvement", size=FONT_SIZE)
    return Plot("aggregate", "Aggregate score and probability of improvement", caption, figure)


def _profiles(whole: Overall, names: list[str], palette: Palette) -> Plot:
    scores = np.concatenate([some for name in names for some in whole.scores[name]])
    scores = scores[np.isfinite(scores)]
    low, high = scores.min(initial=0), scores.max(initial=1)
    # It starts below the lowest score, so that runs with that score show as a drop.
    levels = np.linspace(low - 0.02 * (high - low), high, _LEVELS)
    profiles = {name: stratified.profile(whole.scores[name], levels) for name in names}
    bands = {name: Band(levels, p.low, p.share, p.high) for name, p in profiles.items()}
    figure, axes = _overlaid(bands, palette)
    axes.set_ylim(-0.02, 1.02)
    axes.set_xlabel(f"normalized {whole.comparisons[0].measure}, τ", size=FONT_SIZE)
    axes.set_ylabel("share of runs that score above τ", size=FONT_SIZE)
    caption = "A line that lies above another everywhere is better at every level." + _BANDS
    return Plot("profiles", "Performance profiles", caption, figure)


def _aggregate_curve(
    results: xr.Dataset, whole: Overall, names: list[str], palette: Palette
) -> Plot | None:
    bands = {n: band for n in names if (band := overall.learning_curve(results, whole, n))}
    if not bands:
        return None
    figure, axes = _overlaid(bands, palette)
    axes.set_xlim(0, 1.02)
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.set_xlabel("share of the variant's own training steps", size=FONT_SIZE)
    axes.set_ylabel("IQM of normalized training score", size=FONT_SIZE)
    caption = (
        f"A run's score is the mean of its last {THRESHOLD_WINDOW} training episodes. A line "
        f"starts once half of its runs in every environment have one.{_BANDS}"
    )
    if late := [name for name in names if name not in bands]:
        caption += f" Too few runs have one for {wording.listed(late, _MAX_DRAWN)}."
    return Plot("aggregate_curve", "Learning curves across environments", caption, figure)


def _learning_curves(results: xr.Dataset, whole: Overall, palette: Palette) -> Plot | None:
    """Side by side, each in its own units."""
    names, drawn = list(whole.ranking["variant"].head(_MAX_DRAWN)), {}
    for comparison in whole.comparisons[:_MAX_PANELS]:
        groups = comparison.runs.groupby("contender")
        drawn[comparison.env] = {
            name: band
            for name in names
            if name in groups.groups
            and (band := curves.band(results, groups.get_group(name), curves.SCORE_BY_STEP))
        }
    if not any(drawn.values()):
        return None
    titles = [canvas.wrap(env, 26) for env in drawn]
    figure, panels = canvas.panels(
        len(drawn),
        height=2.2,
        right=canvas.LEGEND_MARGIN + 0.1,
        top=0.18 + 0.17 * max(title.count("\n") + 1 for title in titles),
        gap=0.9,
        max_columns=2,
        share_y=False,
    )
    lines: dict[str, Line2D] = {}
    for axes, title, bands in zip(panels, titles, drawn.values(), strict=True):
        lines |= {n: canvas.draw_band(axes, b, **palette.line(n)) for n, b in bands.items()}
        axes.set_title(title, y=1, **LITERAL)
        curve_figures.label_axes(axes, curves.SCORE_BY_STEP, "training score")
    shown = [name for name in names if name in lines]
    canvas.add_legend(figure, [lines[n] for n in shown], [canvas.wrap(n, 26) for n in shown])
    caption = f"The mean of the last {THRESHOLD_WINDOW} episodes. {curve_figures.MEDIANS}"
    if len(whole.comparisons) > _MAX_PANELS:
        caption += f" The first {_MAX_PANELS} of {len(whole.comparisons):,} environments."
    return Plot("learning_curves", "Learning curves in each environment", caption, figure)


def _overlaid(bands: dict[str, Band], palette: Palette) -> tuple[Figure, Axes]:
    figure, [axes] = canvas.panels(1, height=3.6, right=canvas.LEGEND_MARGIN + 0.1)
    lines = [canvas.draw_band(axes, band, **palette.line(name)) for name, band in bands.items()]
    canvas.add_legend(figure, lines, [canvas.wrap(name, 26) for name in bands])
    axes.grid(axis="y", color="0.9")
    axes.set_axisbelow(True)
    return figure, axes
