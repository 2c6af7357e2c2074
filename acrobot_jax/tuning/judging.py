"""A trial's figure: its objective at the end, and a score at each rung on the way."""

import dataclasses
from collections.abc import Mapping, Sequence
from math import inf, nan

import numpy as np
import xarray as xr

from acrobot_jax.analysis import statistics, stratified
from acrobot_jax.analysis.summary import steps_to_reach
from acrobot_jax.results.marks import Mark
from acrobot_jax.results.records import LAST_EPISODES, Record
from acrobot_jax.settings import InputError
from acrobot_jax.settings.envs import ScoreRange, for_env, place
from acrobot_jax.settings.search import Objective
from acrobot_jax.tuning.space import Space


@dataclasses.dataclass(frozen=True)
class Judge:
    objective: Objective
    solved_score: float | None = None
    by_evaluations: bool = False  # every trial has them
    ranges: Mapping[str, ScoreRange] | None = None  # with several environments

    @classmethod
    def of(cls, space: Space) -> "Judge":
        baselines = space.experiment.baselines
        ranges = baselines.score_ranges if space.has_several_envs else None
        return cls(
            space.objective(), baselines.solved_score, space.always("evaluate_every"), ranges
        )

    def merit(self, value: float) -> float:
        """Of a value of the objective. Higher is better."""
        return -value if self.objective == "steps_to_solve" else value

    def final(self, results: xr.Dataset) -> float:
        """Over one trial's runs."""
        return self._combined(self._figures(results), results["env"].values)

    def interim(self, logs: Sequence[Record], share: float) -> float:
        """A score after `share` of the budget, from nothing that the runs logged later.

        Higher is better for every objective. It is NaN while some run has nothing to go by.
        """
        scores = np.array([self._score(log, Mark.at(share, log.run.settings)) for log in logs])
        if np.isnan(scores).any():
            return nan
        return self._combined(scores, np.array([log.run.configuration.flat["env"] for log in logs]))

    def with_ranges_of(self, batch: Sequence[xr.Dataset]) -> "Judge":
        """Where an environment has no range, from the worst to the best of these trials' runs."""
        figures = np.concatenate([self._figures(results) for results in batch])
        envs = np.concatenate([results["env"].values for results in batch])
        ranges = dict(self.ranges or {})
        for env in (env for env in dict.fromkeys(envs) if not for_env(ranges, env)):
            seen = figures[(envs == env) & np.isfinite(figures)]
            if len(set(seen)) < 2:
                raise InputError(
                    f"{place(env)}give it a score_range, because no two runs of the first batch "
                    "scored differently there"
                )
            ranges[env] = float(seen.min()), float(seen.max())
        return dataclasses.replace(self, ranges=ranges)

    def _figures(self, results: xr.Dataset) -> np.ndarray:
        """A run that diverged, or has no score, counts as the worst."""
        done = results["status"].values == "done"
        if self.objective == "steps_to_solve":
            assert self.solved_score is not None
            sound = np.flatnonzero(done & (results["episodes"].values > 0))
            return steps_to_reach(results, sound, self.solved_score)
        scores = results[self.objective].values
        return np.where(done & ~np.isnan(scores), scores, -inf)

    def _combined(self, figures: np.ndarray, envs: np.ndarray) -> float:
        if self.objective == "steps_to_solve":
            return float(np.median(figures))
        if self.ranges is None:
            return statistics.interquartile_mean(figures)
        ranges = {env: ends for env in envs if (ends := for_env(self.ranges, env))}
        return stratified.aggregate([figures[envs == e] for e in ranges], [*ranges.values()]).iqm

    def _score(self, log: Record, mark: Mark) -> float:
        step = mark.step_in(log) or log.steps
        if log.status == "diverged" and log.steps <= step:
            return -inf
        if self.by_evaluations and self.objective == "final_score":
            return _recent_evaluations(log, step)
        scores, end_steps = (log.curves[k][: mark.episodes_in(log)] for k in ("score", "end_step"))
        if not len(scores):
            return nan
        if self.objective == "mean_score":
            return float(scores.mean(dtype=np.float64))
        if self.objective == "steps_to_solve":
            assert self.solved_score is not None
            envs = getattr(log.run.settings, "num_envs", 1)
            solved = statistics.steps_to_threshold(
                scores, end_steps, self.solved_score, num_envs=envs
            )
            if solved < inf:  # nothing that it does later counts
                return self.solved_score
            return min(_recent_mean(scores, end_steps, step), self.solved_score)
        return _recent_mean(scores, end_steps, step)


def _recent_mean(scores: np.ndarray, steps: np.ndarray, now: int) -> float:
    """Of those in the later half of the time, which follow the learning and are not too few."""
    count = np.clip(np.count_nonzero(steps > now / 2), 1, LAST_EPISODES)
    return float(scores[-count:].mean(dtype=np.float64))


def _recent_evaluations(log: Record, step: int) -> float:
    """One that was due by `step` counts, although it can be taken a stride later."""
    every, steps = log.run.settings.evaluate_every or 1, log.curves["evaluation_step"]
    due = steps // every * every
    scores = log.curves["evaluation_score"][due <= step]
    return _recent_mean(scores, due[due <= step], step) if len(scores) else nan
