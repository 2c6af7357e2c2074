"""Which settings matter, from the order of the trials alone, so that pruned ones count too."""

from collections.abc import Mapping, Sequence
from math import nan
from typing import Any

import numpy as np
import pandas as pd

from acrobot_jax.settings.search import Interval

LEAST_SPARE = 4  # trials beyond the fit's coefficients; with fewer, it says nothing


def importance(
    search: Mapping[str, Interval | list[Any]],
    settings: Sequence[Mapping[str, Any]],
    standings: Sequence[float],
) -> pd.DataFrame:
    """The share of the variance in the trials' ranks that each setting alone explains.

    That is the fall in adjusted R² when it is left out of an additive fit. Looking at one setting
    at a time would mislead: as the sampler narrows in, the idle ones follow those that matter.
    """
    ranks = _ranks(standings)
    terms = {key: _terms([one[key] for one in settings], given) for key, given in search.items()}
    whole, total = _unexplained(ranks, [*terms.values()]), _unexplained(ranks, [])
    without = [_unexplained(ranks, [terms[k] for k in terms if k != key]) for key in terms]
    shares = np.clip((np.array(without) - whole) / total, 0, 1) if total > 0 else nan
    table = pd.DataFrame({"setting": [*terms], "importance": np.round(shares, 4)})
    return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def _terms(values: list[Any], given: Interval | list[Any]) -> np.ndarray:
    """A level for each choice, or a parabola, which can peak inside an interval."""
    if isinstance(given, list):
        return pd.get_dummies(list(map(str, values))).to_numpy(float)
    return _ranks(values)[:, None] ** [1, 2]


def _ranks(values: Sequence[float]) -> np.ndarray:
    """Centred on 0. Equal values share their mean rank."""
    return (pd.Series(values).rank().to_numpy() - (len(values) + 1) / 2) / len(values)


def _unexplained(ranks: np.ndarray, terms: list[np.ndarray]) -> float:
    """The residual variance of a least-squares fit."""
    design = np.column_stack([np.ones(len(ranks)), *terms])
    weights, _, coefficients, _ = np.linalg.lstsq(design, ranks, rcond=None)
    spare = len(ranks) - int(coefficients)
    return float(((ranks - design @ weights) ** 2).sum()) / spare if spare >= LEAST_SPARE else nan
