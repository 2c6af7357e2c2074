"""The table of a search's trials, and the files that show which settings matter."""

from pathlib import Path

import pandas as pd

from acrobot_jax.analysis import canvas
from acrobot_jax.analysis.report_files import replace_report
from acrobot_jax.results.files import to_csv
from acrobot_jax.tuning import tuned
from acrobot_jax.tuning.figure import settings_figure
from acrobot_jax.tuning.importance import importance
from acrobot_jax.tuning.rounds import Trial, ranks
from acrobot_jax.tuning.space import Space


def table_of(trials: list[Trial], objective: str) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "trial": trial.name,
            objective: trial.value,
            **trial.settings,
            tuned.STEPS: trial.steps,
            tuned.PRUNED_AT: trial.pruned_at,
            tuned.PRUNED_SCORE: trial.pruned_score,
            tuned.FAILURE: trial.failure,
        }
        for trial in trials
    )


def write_findings(trials: list[Trial], table: pd.DataFrame, space: Space, directory: Path) -> None:
    search, places = space.experiment.search, ranks(trials)
    weights = importance(search, [t.settings for t in trials], [places[t.name] for t in trials])
    label = "normalized " * space.has_several_envs + table.columns[1]
    figure = settings_figure(table, weights, search, label)
    images = canvas.encoded(figure, "A point is a trial", ("png", "pdf"))
    contents = {f"{tuned.FIGURE}.{kind}": image for kind, image in images.items()}
    replace_report(directory / tuned.FOLDER, contents | {tuned.IMPORTANCE: to_csv(weights)})
