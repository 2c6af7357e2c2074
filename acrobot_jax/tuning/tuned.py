"""What a search returns, and where in its directory the rest is."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from acrobot_jax.analysis.wording import counted

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from acrobot_jax.analysis.tables import Table

# The columns of `trials` after the settings.
STEPS, PRUNED_AT, PRUNED_SCORE, FAILURE = "steps_taken", "pruned_at", "pruned_score", "failure"
# A folder apart from the report's, which replaces its own files.
FOLDER, IMPORTANCE, FIGURE = "tuning", "tables/importance.csv", "figures/settings"


class Tuned(NamedTuple):
    trials: "pd.DataFrame"  # a row a trial, the best first: its name, objective, settings and end
    fresh_objective: float  # the winner's, on seeds that the search never saw
    results: "xr.Dataset"  # of the winner on those seeds
    experiment_file: Path

    @property
    def importance(self) -> "pd.DataFrame":
        """A row a searched `setting`, the one with the most `importance` first."""
        import pandas as pd

        return pd.read_csv(self.experiment_file.parent / FOLDER / IMPORTANCE)

    @property
    def figure_file(self) -> Path:
        """The objective against each setting. A PDF is beside it."""
        return self.experiment_file.parent / FOLDER / f"{FIGURE}.png"

    def tables(self) -> list["Table"]:
        """The finished trials and the settings' importance, as they are shown."""
        from acrobot_jax.analysis.tables import Column, Table

        trials, importance = self.trials, self.importance
        pruned, failed = trials[PRUNED_AT].notna(), trials[FAILURE] != ""
        best = trials[~pruned & ~failed].drop(columns=[STEPS, PRUNED_AT, PRUNED_SCORE, FAILURE])
        layout = [Column(key, list(map(_cell, best[key])), key == "trial") for key in best]
        ends = (
            f"Of {counted(len(trials), 'trial')}, {len(best):,} finished and {pruned.sum():,} "
            f"were pruned, in {counted(trials[STEPS].sum(), 'step')}."
        )
        meaning = "The share of the variance in the trials' ranks that only this setting explains."
        if importance["importance"].isna().all():
            meaning = "The trials are too few, or too alike, to tell which settings matter."
        return [
            Table("trials", "Finished trials", best, ends, layout=layout),
            Table("importance", "Which settings matter", importance, meaning),
        ]

    def verdict(self) -> str:
        name, value = self.trials.iloc[0, :2]
        seeds = counted(len(set(self.results["seed"].values)), "fresh seed")
        several = len(set(self.results["env"].values)) > 1
        return (
            f"Winner: {name}, with {'normalized ' * several}{self.trials.columns[1]} {value:g} in "
            f"the search and {self.fresh_objective:g} on {seeds}."
        )

    def _repr_html_(self) -> str:
        from acrobot_jax.analysis import templating
        from acrobot_jax.analysis.sections import Image, Section

        title, png = "The objective against each setting", self.figure_file.read_bytes()
        images = [Image("settings", title, "A point is a trial.", {"png": png})]
        section = Section("Search", self.verdict(), self.tables(), images)
        return templating.render("inline.html", tables=[], sections=[section])


def _cell(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)
