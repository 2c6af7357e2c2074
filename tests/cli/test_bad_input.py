"""Exit status 2, one message that names the cause, and nothing written."""

from pathlib import Path

import pytest

from tests.fixtures.experiments import snapshot

HUGE_GRID = "[grid]\n" + "".join(
    f"{key} = {list(range(1, 1001))}\n"
    for key in ("steps", "batch_size", "target_period", "replay_capacity")
)


def assert_refused(cli, arguments, message):
    before = sorted(Path().rglob("*")), snapshot(Path())
    output = cli(*arguments)

    assert (output.code, output.out) == (2, "")
    [line] = output.err.splitlines()
    assert line.startswith("error: ") and message in line
    assert (sorted(Path().rglob("*")), snapshot(Path())) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat = 0.1", "'learning_rat'; did you mean 'learning_rate'?"),
        ("gamma = 1.5", "gamma = 1.5: must be less than or equal to 1"),
        ("learning_rate = nan", "learning_rate = nan: must be a finite number"),
        ("seeds = 0", "seeds = 0: must give at least one seed"),
        ("seeds = 2\ngamma = = 1\n", "line 2"),
        ("steps = 3e9", "steps = 3000000000"),
        ("episodes = 10_000_000", "could take 5,000,000,000 steps"),
        ('env = "Acrobat-v1"', "did you mean 'Acrobot-v1'?"),
        ('env = "Pendulum-v1"', "has continuous actions, which the dqn agent cannot take"),
        ("env_params.link_mas_2 = 1", "did you mean 'env_params.link_mass_2'?"),
        pytest.param(HUGE_GRID, "8,000,000,000,000 runs", id="huge grid"),
    ],
)
@pytest.mark.parametrize("options", [[], ["--dry-run"], ["--tensorboard"]], ids=str)
def test_a_bad_file(text, message, options, cli):
    Path("e.toml").write_text(text)
    assert_refused(cli, ["run", "e.toml", *options], message)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run missing.toml", "missing.toml: no such experiment file"),
        ("run five-case", "did you mean 'five-cases'?"),
        ("run five-cases --seeds 0", "must give at least one seed"),
        ("run five-cases --set gamma=1.5", "gamma = 1.5"),
        ("run five-cases --set gamma", "must be KEY=VALUE"),
        ("run five-cases --workers 0", "workers = 0"),
        ("run five-cases --dry-run --scheduler tcp://127.0.0.1", "leave out --scheduler"),
        ("run five-cases --out thesis", "holds something else (draft.tex)"),
        ("run five-cases --out thesis/draft.tex", "is a file"),
        ("run five-cases --out thesis/draft.tex/below", "Not a directory"),
        ("tune five-cases", "nothing to tune"),
        ("report nowhere", "no such results directory"),
        ("report thesis", "holds no acrobot-jax results"),
        ("report trained --threshold nan", "must be a finite number"),
        ("verify thesis", "holds no acrobot-jax results"),
        ("verify trained --run bst", "did you mean 'best'?"),
        ("evaluate trained --episodes 0", "episodes = 0"),
        ("evaluate trained --set gamma=0.5", "only max_episode_steps and env_params"),
        ("evaluate trained --set max_episode_steps=0", "max_episode_steps = 0"),
        ("evaluate trained --set env_params.gravty=1", "did you mean 'env_params.gravity'?"),
        ("render trained --out new/film.mp4", "ends in .gif"),
        ("render trained --run nobody --out new/film.gif", "unknown run 'nobody'"),
        ("export trained --run nobody --out new/policy.onnx", "unknown run 'nobody'"),
    ],
)
@pytest.mark.usefixtures("trained")
def test_a_bad_command(command, message, cli):
    Path("thesis").mkdir()
    Path("thesis/draft.tex").write_text("years of work")
    assert_refused(cli, command.split(), message)
