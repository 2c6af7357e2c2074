"""Optuna's sampler, which proposes settings from how the earlier trials stand."""

import warnings
from collections.abc import Mapping
from typing import Any

import optuna
from optuna.exceptions import ExperimentalWarning

from acrobot_jax.settings.layers import Layer
from acrobot_jax.settings.search import Interval
from acrobot_jax.tuning.space import Space

DIGITS = 3  # of a proposed number; more would only clutter the winner's file


class Proposer:
    def __init__(self, space: Space) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        # Optuna 4 warns that the constant liar is experimental.
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            self._sampler = optuna.samplers.TPESampler(
                seed=space.experiment.tuning.sampler_seed,
                n_startup_trials=space.experiment.tuning.batch,  # only the first batch is blind
                constant_liar=True,  # keeps the trials of one batch apart
            )
        self._search, self._whole = space.experiment.search, space.whole
        self._asked: dict[str, dict[str, Any]] = {}  # as Optuna has them, unrounded

    def ask(self, count: int, ranks: Mapping[str, float]) -> dict[str, Layer]:
        """`ranks` has the trials that have been judged, finished or not. Higher is better.

        A study cannot revise a result, and it takes a trial that is still running for a bad one,
        although those are the best that pruning has seen. So each call has a study of its own.
        """
        study = optuna.create_study(sampler=self._sampler, direction="maximize")
        for name, rank in ranks.items():
            study.add_trial(optuna.trial.create_trial(value=rank, **self._asked[name]))
        proposals = {}
        for trial in [study.ask() for _ in range(count)]:
            name = f"trial-{len(self._asked):03}"
            proposals[name] = {
                key: _suggest(trial, key, given, key in self._whole)
                for key, given in self._search.items()
            }
            self._asked[name] = {"params": trial.params, "distributions": trial.distributions}
        return proposals


def _suggest(trial: optuna.Trial, key: str, given: Interval | list[Any], whole: bool) -> Any:
    if isinstance(given, list):  # by position, because Optuna takes no lists as choices
        return given[trial.suggest_categorical(key, range(len(given)))]
    if whole:
        return trial.suggest_int(key, int(given.low), int(given.high), log=given.log)
    value = trial.suggest_float(key, given.low, given.high, log=given.log)
    # Round the distance to 1 of a number like 0.9995, which three digits would turn into 1.
    rounded = (
        1 - float(f"{1 - value:.{DIGITS}g}") if 0.9 < value < 1 else float(f"{value:.{DIGITS}g}")
    )
    return min(max(round(rounded, 12), given.low), given.high)
