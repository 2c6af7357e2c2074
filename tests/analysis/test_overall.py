"""The comparison across environments, from stored results to its tables and figures."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

import acrobot_jax
from acrobot_jax.analysis import curve_figures, overall, overall_figures, score_figures, summary
from acrobot_jax.analysis.overall_tables import make_tables
from acrobot_jax.analysis.palette import Palette
from tests.fixtures.synthetic import directory_of, finished

pytestmark = pytest.mark.filterwarnings("error")

CART, SWING, CAR = "CartPole-v1", "Acrobot-v1", "MountainCar-v0"
# Each environment has another winner.
FINALS = {
    ("a", CART): [100, 200, 300],
    ("b", CART): [300, 400, 500],
    ("a", SWING): [-100, -100, -200],
    ("b", SWING): [-500, -400, -300],
}


@pytest.fixture
def stored(tmp_path):
    def results_of(finals, **baselines):
        """`None` is a diverged run. Training gives a tenth of the final score, then all."""
        runs = [
            finished(
                variant,
                seed,
                scores=[(final or 0) / 10] * 50 + [final or 0] * 50,
                final=final,
                settings={"env": env},
                status="diverged" if final is None else "done",
            )
            for (variant, env), some in finals.items()
            for seed, final in enumerate(some)
        ]
        return acrobot_jax.load(directory_of(tmp_path / "d", runs, ["env"], **baselines))

    return results_of


def whole_of(results):
    return overall.compare(results, summary.compare(results))


def tables_of(results):
    return {table.name: table for table in make_tables(whole_of(results))}


def test_the_file_holds_each_variants_iqm_of_scores_normalized_by_range(stored, cli, monkeypatch):
    for module in ("overall_figures.overall", "score_figures.score", "curve_figures.curve"):
        monkeypatch.setattr(f"acrobot_jax.analysis.{module}_plots", lambda *_: [])
    stored(FINALS, score_ranges={CART.lower(): (0, 1000), SWING: (-500, 0)})

    assert "the ends of each environment's score_range" in " ".join(cli("report", "d").out.split())

    table = pd.read_csv("d/tables/aggregate.csv")
    assert list(table)[:4] == ["variant", "iqm", "low", "high"]
    assert list(table["variant"]) == ["a", "b"]
    assert list(table["iqm"]) == pytest.approx([np.mean([0.2, 0.3, 0.6, 0.8]), 0.325])
    assert (table["low"] < table["iqm"]).all() and (table["iqm"] < table["high"]).all()
    [pair] = pd.read_csv("d/tables/aggregate_improvement.csv").itertuples()
    assert (pair.variant, pair.over) == ("a", "b")
    assert pair.probability == pytest.approx((0.5 / 9 + 1) / 2)


@pytest.mark.parametrize("lucky", [-200, -199])
def test_without_a_range_it_says_what_it_used_and_what_it_left_out(stored, lucky):
    flat = {("a", CAR): [-200] * 3 + [lucky], ("b", CAR): [-200] * 4}
    made = tables_of(stored(FINALS | flat, score_ranges={CART: (0, 1000)}))

    ranges = made["score_ranges"].frame.set_index("env")
    assert list(ranges.loc[SWING])[:3] == [-500, -100, "worst and best run"]
    assert ranges.loc[CAR, "source"] == "left out"
    assert made["aggregate"].frame["iqm"][0] == pytest.approx(np.mean([0.2, 0.3, 0.75, 1]))
    assert made["aggregate"].title.startswith("Across 2 environments")
    assert f"No score_range was given for {SWING}," in made["aggregate"].note
    assert f"to scale by: {CAR}." in made["aggregate"].note
    assert made["scores"].columns(9)[1].cells[:3] == ["-133.33", "200.00", "-200.00"]


def test_a_range_lets_an_environment_of_equal_scores_count(stored):
    finals = {("a", CAR): [-200], ("a", CART): [500]}
    ranges = {CAR: (-200, -100), CART: (0, 500)}
    assert tables_of(stored(finals, score_ranges=ranges))["aggregate"].frame["iqm"].item() == 0.5


def test_with_every_environment_left_out_there_is_no_iqm(stored):
    results = stored({("a", CAR): [-200], ("a", CART): [9]})
    assert tables_of(results)["aggregate"].frame["iqm"].isna().all()
    palette = Palette.of(summary.compare(results))
    plots = overall_figures.overall_plots(results, whole_of(results), palette)
    assert [plot.name for plot in plots] == ["learning_curves"]


def test_missing_and_diverged_variants_come_last_and_are_explained(stored):
    others = {("part", CART): [500] * 3, ("lost", CART): [None] * 3, ("lost", SWING): [-100] * 2}
    results = stored(FINALS | others)
    table = tables_of(results)["aggregate"]

    assert list(table.frame["variant"]) == ["a", "b", "lost", "part"]
    shown = {column.heading: column.cells[2:] for column in table.columns(4)}
    assert (shown["IQM"], shown["environments"]) == (["diverged", "-"], ["2", "1"])
    for remark in ("in every environment", "worse than any", "weighs the same", "3 or more seeds"):
        assert remark in table.note
    palette = Palette.of(summary.compare(results))
    assert len(list(overall_figures.overall_plots(results, whole_of(results), palette))) == 4


def test_variants_that_share_no_environment_are_not_compared(stored):
    assert whole_of(stored({("a", CART): [1, 2], ("b", SWING): [1, 2]})) is None


@pytest.mark.parametrize(("variant", "prefix"), [("default", ""), ("x env=1", "x env=1 ")])
def test_with_other_axes_a_row_is_a_variant_at_its_grid_point(variant, prefix, tmp_path):
    runs = [
        finished(variant, final=size * length, settings=point)
        for size in (8, 4)
        for length in (0.5, 2.0)
        for point in [{"hidden": [size, 2], "env_params.length": length, "steps": 1000 * size}]
    ]
    folder = directory_of(tmp_path / "d", runs, ["hidden", "env_params.length", "steps"])
    assert list(whole_of(acrobot_jax.load(folder)).ranking["variant"]) == [
        f"{prefix}hidden=[8, 2] steps=8000",
        f"{prefix}hidden=[4, 2] steps=4000",
    ]


def test_the_learning_curve_aggregates_training_scores(stored):
    results = stored(FINALS, score_ranges={CART: (0, 1000), SWING: (-500, 0)})
    curve = overall.learning_curve(results, whole_of(results), "a")
    by_share = dict(zip(curve.x, curve.median, strict=True))
    assert by_share[0.25] == pytest.approx(np.mean([0.02, 0.03, 0.96, 0.98]))
    assert by_share[1] == pytest.approx(np.mean([0.2, 0.3, 0.6, 0.8]))


@pytest.mark.thorough
def test_a_variant_has_one_colour_in_every_figure(stored):
    results = stored(FINALS)
    comparisons = summary.compare(results)
    palette = Palette.of(comparisons)
    plots = [*overall_figures.overall_plots(results, whole_of(results), palette)]
    for comparison in comparisons:
        plots += score_figures.score_plots(comparison, palette)
        plots += curve_figures.curve_plots(results, comparison, palette)

    seen = []
    for plot in plots:
        for legend in plot.figure.legends:
            colours = [line.get_color() for line in legend.get_lines()]
            seen += zip(legend.get_texts(), colours, strict=True)
        if plot.name in ("ranking", "aggregate"):
            axes = plot.figure.axes[0]
            seen += zip(axes.get_yticklabels(), axes.collections[0].get_facecolors(), strict=True)
    pairs = {(label.get_text()[-1], to_hex(colour)) for label, colour in seen}
    assert len(seen) > 20 and len(pairs) == len({colour for _, colour in pairs}) == 2


@pytest.mark.parametrize(("variants", "points"), [(1, 12), (2, 12), (3, 2), (12, 1)])
def test_the_lines_of_one_figure_all_differ(sweep, variants, points):
    names = [f"v{number}" for number in range(variants)]
    results = sweep(names, {"x": list(range(points))}, seeds=1, episodes=2)
    results["final_mean"] = -results["final_mean"]  # so that the best are the last
    [comparison] = summary.compare(results)
    palette, best = Palette.of([comparison]), comparison.ranking.head(8)

    styles = [palette.line(name) for name in best["contender"]]

    assert len({tuple(style.values()) for style in styles}) == len(best)
    colours = {style["color"] for style in styles}
    assert len(colours) == (len(best) if variants == 1 else best["variant"].nunique())
