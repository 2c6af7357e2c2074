"""What `tune` prints when it is done."""

from acrobot_jax.analysis.wording import counted
from acrobot_jax.terminal.console import grid, say
from acrobot_jax.tuning import FAILURE, Tuned

MOST_ROWS = 12


def show(tuned: Tuned) -> None:
    failed = tuned.trials[tuned.trials[FAILURE] != ""]
    best = tuned.trials.drop(index=failed.index, columns=FAILURE).head(MOST_ROWS)
    grid(
        list(best.columns),
        ([f"{v:g}" if isinstance(v, float) else v for v in row] for row in best.values),
    )
    if len(failed):
        say(
            f"{counted(len(failed), 'trial')} failed; trials.csv has each reason. "
            f"{failed['trial'].iloc[0]}: {failed[FAILURE].iloc[0]}"
        )
    name, value = best.iloc[0, 0], best.iloc[0, 1]
    say(
        f"Winner: {name}, with {best.columns[1]} {value:g} in the search and "
        f"{tuned.fresh_objective:g} on {counted(tuned.results.sizes['run'], 'fresh seed')}."
    )
    say(f"Its experiment file: {tuned.experiment_file}")
