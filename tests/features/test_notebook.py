from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOK = Path(__file__).parents[2] / "examples" / "tour.ipynb"


@pytest.mark.thorough
def test_the_example_runs_and_shows_progress_tables_and_figures(tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)

    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    def shown(cell_id):
        [cell] = (cell for cell in notebook.cells if cell.id == cell_id)
        return "".join(str(output.get("data", output)) for output in cell.outputs)

    assert "100%  8/8 runs" in shown("run")
    assert "<table" in shown("report") and "<img" in shown("report")
    assert "<table" in shown("evaluate")
    assert "2 runs identical, 0 different" in shown("replay")
    assert [path.name for path in tmp_path.iterdir()] == ["best.gif"]
