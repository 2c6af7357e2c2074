"""Makes the report: one self-contained page, with its figures and tables as files beside it."""

from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

import pandas as pd
import xarray as xr

from acrobot_jax.analysis import latex, provenance, tables, templating
from acrobot_jax.analysis.report_files import PAGE, replace_report
from acrobot_jax.analysis.sections import Section, make_sections
from acrobot_jax.analysis.tables import Table
from acrobot_jax.results.files import to_csv


class Report(list[Table]):
    """A report's tables. A notebook shows them with its figures."""

    def __init__(self, made: Iterable[Table] = (), sections: Sequence[Section] = ()) -> None:
        super().__init__(made)
        self._sections = sections

    def _repr_html_(self) -> str:
        return templating.render("inline.html", sections=self._sections, tables=[])


def make_report(results: xr.Dataset, threshold: float | None = None) -> Report:
    """As `write_report`, but it writes nothing."""
    return _report(make_sections(results, threshold, formats=("png",)))


def write_report(results: xr.Dataset, directory: Path, threshold: float | None = None) -> Report:
    """Writes `report.html`, `figures/` and `tables/` in `directory`, and returns the tables.

    `threshold` is the score whose steps are counted. It defaults to the results' `solved_score`,
    or else to a score near the best one.
    """
    sections = make_sections(results, threshold, formats=("png", "pdf"))
    report, contents = _report(sections), {}
    for table in report:
        contents[f"tables/{table.name}.csv"] = to_csv(table.frame)
        contents[f"tables/{table.name}.tex"] = latex.to_latex(table)
    if "tables/ranking.csv" not in contents:
        contents["tables/ranking.csv"] = to_csv(_every_ranking(sections))
    for image in (image for section in sections for image in section.images):
        contents |= {f"figures/{image.name}.{kind}": data for kind, data in image.files.items()}
    replace_report(directory, contents | {PAGE: _page(results, threshold, sections).encode()})
    return report


def _report(sections: Sequence[Section]) -> Report:
    return Report((table for section in sections for table in section.tables), sections)


def _every_ranking(sections: Sequence[Section]) -> pd.DataFrame:
    """One after another, each row with its environment. Ranks start again in each."""
    return pd.concat(
        table.frame.assign(env=section.title)
        for section in sections
        for table in section.tables
        if table.name.startswith("ranking")
    )


def _page(results: xr.Dataset, threshold: float | None, sections: Sequence[Section]) -> str:
    return templating.render(
        "report.html",
        experiment=results.attrs.get("experiment", "Report"),
        sections=sections,
        commands=provenance.commands(results, threshold),
        settings=provenance.settings(results),
        versions=tables.versions(results),
        version=metadata.version("acrobot-jax"),
    )
