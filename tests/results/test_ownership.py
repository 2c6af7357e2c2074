"""No command deletes or overwrites a file that it did not write."""

import io
import shutil
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from PIL import Image

import acrobot_jax
from acrobot_jax import InputError
from acrobot_jax.analysis.report_files import LEDGER
from acrobot_jax.results import files, ownership
from acrobot_jax.results.directory import Directory
from tests.fixtures.experiments import snapshot
from tests.fixtures.synthetic import directory_of, finished

FIXTURES = Path(__file__).parents[1] / "fixtures"
KINDS = ("csv", "tex", "png", "pdf")


def put(path, content=b"mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def own_plot(kind):
    buffer = io.BytesIO()
    Figure().savefig(buffer, format=kind)
    return buffer.getvalue()


@pytest.fixture
def results(tmp_path):
    """With a ranking, an improvement table and one figure."""
    runs = [finished(name, scores=[], final=1) for name in "ab"]
    return acrobot_jax.load(directory_of(tmp_path / "results", runs))


@pytest.mark.parametrize("ledger", ["kept", "absent, as after 0.2.0"])
def test_a_report_removes_only_what_a_report_wrote(ledger, results, tmp_path):
    out = tmp_path / "paper"
    put(out / "figures/loss.pdf", own_plot("pdf"))
    put(out / "figures/loss.png", own_plot("png"))
    put(out / "tables/effects.csv", b"setting,effect\n")
    put(out / "tables/effects.tex", b"% my own\n")
    mine = snapshot(out)

    acrobot_jax.report(results, out)
    if ledger != "kept":
        (out / LEDGER).unlink()
    acrobot_jax.report(results.isel(run=[0]), out)

    assert mine.items() < snapshot(out).items()
    written = {path.name for path in snapshot(out).keys() - mine.keys()}
    assert written == {LEDGER, "report.html", *(f"ranking.{kind}" for kind in KINDS)}


@pytest.mark.usefixtures("no_figures")
def test_without_a_ledger_old_names_go_and_a_users_copy_stays(tmp_path):
    runs = [finished(env, settings={"env": env}, final=1) for env in "AB"]
    folder = directory_of(tmp_path / "d", runs)
    acrobot_jax.report(folder, folder)
    (folder / LEDGER).unlink()
    old, copy = folder / "tables/ranking_env1.csv", folder / "tables/ranking_paper.csv"
    for path in (old, copy):
        shutil.copy(folder / "tables/ranking_A.csv", path)

    acrobot_jax.report(folder, folder)

    assert copy.exists() and not old.exists()


@pytest.mark.parametrize("name", ["report.html", "tables/ranking.tex", "figures/ranking.pdf"])
@pytest.mark.parametrize("edited", [False, True])
def test_a_file_in_a_reports_way_stops_it_whole(name, edited, results, tmp_path):
    path = tmp_path / "paper" / name
    if edited:
        acrobot_jax.report(results, tmp_path / "paper")
    put(path, (path.read_bytes() if edited else b"") + b"mine")
    before = snapshot(tmp_path)

    with pytest.raises(InputError, match=f"{name} would be overwritten"):
        acrobot_jax.report(results.isel(run=[0]), tmp_path / "paper")
    assert snapshot(tmp_path) == before


@pytest.mark.usefixtures("no_figures")
def test_an_interrupted_report_can_be_written_again(results, tmp_path, monkeypatch):
    def fail_at_the_page(path, *rest, write=files._write_scratch):
        if path.name == "report.html":
            raise KeyboardInterrupt
        return write(path, *rest)

    acrobot_jax.report(results, tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "_write_scratch", fail_at_the_page)
        acrobot_jax.report(results.isel(run=[0]), tmp_path)
    acrobot_jax.report(results.isel(run=[1]), tmp_path)

    assert {path.name for path in tmp_path.glob("tables/*")} == {"ranking.csv", "ranking.tex"}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("evaluate d", "d/evaluation.csv"),
        ("export d --out p.onnx", "p.onnx"),
        ("render d --out f.gif", "f.gif"),
        ("run quick --out d", "d/experiment.toml"),
    ],
)
def test_a_command_refuses_to_overwrite_a_users_file(command, name, cli, tmp_path):
    directory_of(tmp_path / "d", [finished()])
    put(tmp_path / name, b"seeds = 3\n")
    if name.endswith(".gif"):
        Image.new("P", (320, 320)).save(name, duration=70)
    before, output = snapshot(tmp_path), cli(*command.split())

    assert output.code == 2 and f"{name} would be overwritten" in output.err
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("version", ["format-1", "format-2"])
def test_an_experiment_file_is_the_programs_until_a_comment_is_added(version):
    content = (FIXTURES / version / "experiment.toml").read_bytes()
    assert ownership.is_experiment(content)
    assert not ownership.is_experiment(content + b"# why I chose these\n")


def test_tables_are_known_by_their_columns():
    header = b"run,variant,seed,mean,std,configuration,status"
    assert ownership.is_evaluation(header + b"\n")
    assert not ownership.is_evaluation(header + b",notes\n")
    assert ownership.is_trials(b"trial,final_mean,gamma\ntrial-007,9.5,0.9\n")
    assert not ownership.is_trials(b"trial,result\n1,good\n")


def test_a_writer_tidies_only_what_a_writer_left(tmp_path):
    directory = Directory(shutil.copytree(FIXTURES / "format-1", tmp_path / "d"))
    run = directory.runs.ids()[0]
    names = [".draft.partial", "runs/model.safetensors", "checkpoints/model.safetensors"]
    names += ["checkpoints/notes.damaged", f"checkpoints/{run}.txt"]
    mine = [put(directory.path / name) for name in names]
    left = [put(directory.checkpoints.path(run)), put(directory.path / ".0a1b.partial")]

    with directory.locked():
        assert len(list(directory.runs.survey(repair=True))) == 3

    assert all(path.exists() for path in mine) and not any(path.exists() for path in left)
