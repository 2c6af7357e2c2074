"""Final scores for stored runs that lack the one asked for."""

import dataclasses
from collections.abc import Sequence

from acrobot_jax.engine import machine, own_code, scoring
from acrobot_jax.results.directory import Directory
from acrobot_jax.results.records import Record
from acrobot_jax.settings.runs import Configuration, Run

RUNS_AT_ONCE = 256  # whose weights are in memory


def score_stored(
    directory: Directory, stored: Sequence[Record], current: Sequence[Configuration]
) -> None:
    """A run that is not of the `current` experiment is scored too, unless it needs code."""
    by_id = {configuration.id: configuration for configuration in current}
    due: dict[tuple[int, str], list[tuple[str, Run]]] = {}
    for record in (record for record in stored if record.status == "done"):
        own = record.run.configuration
        if own.id not in by_id and (record.final_episodes or own_code.customs_of(own)):
            continue
        run = record.with_configuration(by_id.get(own.id, own)).run
        if run.settings.final_episodes not in (0, record.final_episodes):
            key = run.settings.final_episodes, machine.kind_for(record.platform)
            due.setdefault(key, []).append((record.id, run))
    for (episodes, kind), runs in due.items():
        for first in range(0, len(runs), RUNS_AT_ONCE):
            records = [
                dataclasses.replace(directory.runs.read(name), run=run, curves={}, metrics={})
                for name, run in runs[first : first + RUNS_AT_ONCE]
            ]
            players = scoring.players_of(records)
            means, _ = scoring.moments(players, scoring.final_trial(episodes), kind)
            directory.runs.write_scores(
                dataclasses.replace(record, final_score=mean, final_episodes=episodes)
                for record, mean in zip(records, means.tolist(), strict=True)
            )
