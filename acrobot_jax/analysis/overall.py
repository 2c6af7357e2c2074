"""One comparison across environments, of normalized scores."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import nan

import numpy as np
import pandas as pd
import xarray as xr

from acrobot_jax.analysis import curves, stratified
from acrobot_jax.analysis.curves import Band
from acrobot_jax.analysis.statistics import RESAMPLES
from acrobot_jax.analysis.summary import Comparison

GIVEN, OBSERVED, LEFT_OUT = "score_range", "worst and best run", "left out"

_CURVE_POINTS = 20
_CURVE_RESAMPLES = RESAMPLES // 4  # a band is read less finely than a table


@dataclass(frozen=True)
class Overall:
    comparisons: Sequence[Comparison]  # of every environment
    ranges: pd.DataFrame  # a row for each of them: `env`, `zero`, `one` and their `source`
    # Each contender's rows of `Comparison.runs`, for each environment that is not left out.
    runs: dict[str, list[pd.DataFrame]]
    scores: dict[str, list[stratified.Values]]  # theirs, normalized
    ranking: pd.DataFrame  # a row a contender, best first; `variant` holds its name

    @property
    def counted(self) -> pd.DataFrame:
        """The ranges of the environments that are not left out."""
        return self.ranges[self.ranges["source"] != LEFT_OUT]

    def best(self, count: int) -> list[str]:
        """Among the contenders that have a score in every environment."""
        return list(self.ranking.dropna(subset="iqm")["variant"].head(count))


def compare(results: xr.Dataset, comparisons: Sequence[Comparison]) -> Overall | None:
    """None unless some contender ran in several environments."""
    entries = pd.concat(comparison.ranking["contender"] for comparison in comparisons)
    if entries.is_unique:
        return None
    given = json.loads(results.attrs.get("score_ranges", "{}"))
    ranges = pd.DataFrame(
        [(c.env, *_score_range(c, given.get(c.runs["env"].iloc[0]))) for c in comparisons],
        columns=["env", "zero", "one", "source"],
    )
    runs = {name: list[pd.DataFrame]() for name in entries.unique()}
    scores = {name: list[stratified.Values]() for name in runs}
    for comparison, ends in zip(comparisons, ranges.itertuples(), strict=True):
        groups, none = dict(list(comparison.runs.groupby("contender"))), comparison.runs.head(0)
        for name in runs if ends.source != LEFT_OUT else ():
            runs[name].append(own := groups.get(name, none))
            scores[name].append(stratified.normalize(own["score"].to_numpy(), ends.zero, ends.one))
    return Overall(comparisons, ranges, runs, scores, _rank(scores))


def improvement(overall: Overall, count: int) -> pd.DataFrame:
    """For each pair among the best `count`, the chance that the higher in the ranking wins."""
    rows = []
    for name, rival in combinations(overall.best(count), 2):
        pair = overall.scores[name], overall.scores[rival]
        chance = stratified.probability_of_improvement(*pair)
        rows.append((name, rival, chance, *stratified.probability_of_improvement_interval(*pair)))
    return pd.DataFrame(rows, columns=["variant", "over", "probability", "low", "high"])


def learning_curve(results: xr.Dataset, overall: Overall, name: str) -> Band | None:
    """The aggregate of training scores against the share of training, with its interval.

    A point needs a score from half of the runs in each environment, as `curves.band` does.
    """
    shares = np.arange(1, _CURVE_POINTS + 1) / _CURVE_POINTS
    samples = [
        curves.sampled(results, runs, curves.SCORE_BY_STEP, shares * _length(runs))
        for runs in overall.runs[name]
    ]
    enough = np.all([curves.has_half(some) for some in samples], axis=0)
    ranges = list(zip(overall.counted["zero"], overall.counted["one"], strict=True))
    estimates = np.array(
        [
            stratified.aggregate([some[:, point] for some in samples], ranges, _CURVE_RESAMPLES)
            for point in np.flatnonzero(enough)
        ]
    )
    if not np.isfinite(estimates).any():
        return None
    iqm, low, high = np.where(np.isfinite(estimates), estimates, nan).T
    return Band(shares[enough], low, iqm, high)


def _length(runs: pd.DataFrame) -> float:
    return float(runs.loc[curves.typical(runs, "steps"), "steps"])


def _score_range(comparison: Comparison, given: Sequence[float] | None) -> tuple[float, float, str]:
    if given:
        return given[0], given[1], GIVEN
    scores, iqms = comparison.runs["score"], comparison.ranking["iqm"].dropna()
    low, high = scores[np.isfinite(scores)].agg(["min", "max"])
    # Where nothing learned, one lucky run would stretch a trifle over the whole scale.
    all_tie = iqms.size > 1 and iqms.nunique() == 1
    return (low, high, OBSERVED) if low < high and not all_tie else (nan, nan, LEFT_OUT)


def _rank(scores: dict[str, list[stratified.Values]]) -> pd.DataFrame:
    ranking = pd.DataFrame(
        {
            "variant": name,
            **stratified.aggregate(by_env)._asdict(),
            "environments": sum(not np.isnan(some).all() for some in by_env),
            "runs": sum(some.size for some in by_env),
            "diverged": sum(int(np.isneginf(some).sum()) for some in by_env),
            "no_episode": sum(int(np.isnan(some).sum()) for some in by_env),
        }
        for name, by_env in scores.items()
    )
    return ranking.sort_values("iqm", ascending=False, kind="stable", ignore_index=True)
