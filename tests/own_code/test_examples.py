"""The examples, through every command."""

import ast
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import xarray as xr
from scipy.special import log_softmax, logsumexp

import acrobot_jax
from acrobot_jax import InputError, agents
from acrobot_jax.parts.replay import Batch
from acrobot_jax.settings.sources import read_experiment
from tests.fixtures.experiments import SHORT_MUNCHAUSEN, digests, snapshot, stored, train
from tests.fixtures.stopping import train_partly

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def _project(tmp_path_factory):
    folder = shutil.copytree(EXAMPLES, tmp_path_factory.mktemp("project") / "mine")
    train(folder / "munchausen.toml", folder / "out", overrides=SHORT_MUNCHAUSEN)
    return folder


@pytest.fixture
def project(_project, tmp_path):
    """Moved since it was trained, code and results together."""
    return shutil.copytree(_project, tmp_path / "moved")


def test_munchausen_is_short_and_imports_only_public_names():
    text = (EXAMPLES / "munchausen.py").read_text()
    manual = (EXAMPLES.parent / "docs" / "your-own-code.md").read_text()
    imports = [node for node in ast.parse(text).body if isinstance(node, ast.ImportFrom)]
    assert len(text.splitlines()) < 30 and text in manual
    assert {n.module for n in imports} == {
        "acrobot_jax",
        "acrobot_jax.agents",
        "acrobot_jax.settings",
    }


def test_munchausens_target_matches_the_papers_equation():
    experiment = read_experiment(EXAMPLES / "munchausen.toml").overridden({"hidden": []})
    settings = experiment.configurations()[-1].settings
    rng = np.random.default_rng(0)
    kernel, now, later = (np.float32(rng.normal(size=s)) for s in [(4, 2), (9, 4), (9, 4)])
    batch = Batch(now, rng.integers(2, size=9), np.ones(9), np.full(9, 0.99), later)
    target = {"output": {"kernel": kernel, "bias": np.zeros(2, "float32")}}

    soft_target = sys.modules[type(settings).__module__].soft_target
    ours, _ = soft_target(agents.build(settings)[1], None, target, batch)

    log_pi, next_log_pi = (log_softmax(x @ kernel / 0.1, 1) for x in (now, later))
    bonus = 0.9 * np.clip(0.1 * log_pi[range(9), batch.action], -1, 0)
    value = (np.exp(next_log_pi) * (later @ kernel - 0.1 * next_log_pi)).sum(1)
    assert np.allclose(value, 0.1 * logsumexp(later @ kernel / 0.1, 1), atol=1e-5)
    np.testing.assert_allclose(ours, 1 + bonus + 0.99 * value, atol=1e-4)


def test_its_temperatures_share_a_program_and_its_metric_is_stored(project):
    results = xr.load_dataset(project / "out" / "results.nc")

    assert len(json.loads(results.attrs["speed"])["architectures"]) == 2
    np.testing.assert_array_equal(results["temperature"][::2], [np.nan, 0.01, 0.03, 0.1])
    assert (
        results["bonus"].dims == ("run", "loss_step") and len(set(digests(results).values())) == 8
    )
    assert results["bonus"][:2].isnull().all()
    assert ((results["bonus"][2:] < 0) & (results["bonus"][2:] >= -0.9)).all()


@pytest.mark.thorough
def test_it_resumes_in_a_new_process_to_the_unbroken_digests(project, spawn):
    file, out = project / "munchausen.toml", project / "resumed"
    train_partly(read_experiment(file).overridden(SHORT_MUNCHAUSEN), out)
    kept = sum(checkpoint.steps for checkpoint in stored(out, "checkpoints"))

    call = f"({str(file)!r}, {str(out)!r}, overrides={SHORT_MUNCHAUSEN!r}, report=False)"
    spawn("-c", f"import acrobot_jax; acrobot_jax.run{call}").ends_with(0)

    results = acrobot_jax.load(out)
    xr.testing.assert_equal(results, acrobot_jax.load(project / "out"))
    groups = json.loads(results.attrs["speed"])["architectures"].values()
    assert 0 < kept == results["steps"].sum() - sum(group["agent_steps"] for group in groups)


def test_its_results_load_and_report_without_running_its_code(project, cli):
    before = acrobot_jax.load(project / "out")
    (project / "munchausen.py").write_text("open(__file__ + '.ran', 'w')")

    output = cli("report", project / "out")

    assert output.code == 0 and "munchausen temperature=0.03" in output.out
    xr.testing.assert_equal(acrobot_jax.load(project / "out"), before)
    assert (project / "out" / "figures" / "metric_bonus.png").exists()
    assert not list(project.glob("*.ran"))


@pytest.mark.parametrize(
    "command", ["verify", "evaluate", "render --out new.gif", "export --out new.onnx"]
)
def test_a_command_runs_its_code_only_when_it_is_trusted(command, project, cli):
    run = str(acrobot_jax.load(project / "out")["run"].values[-1])
    words = [*command.split(), project / "out", *["--run", run] * (command != "evaluate")]
    with (project / "munchausen.py").open("a") as module:
        module.write("open(__file__ + '.ran', 'w').close()\n")

    refusal = cli(*words)

    assert refusal.code == 2 and not list(project.glob("*.ran"))
    assert (
        f"munchausen:Munchausen: this must import and run that code, from {project}" in refusal.err
    )
    assert "--trust-code" in refusal.err
    assert cli(*words, "--trust-code").code == 0 and list(project.glob("*.ran"))


def test_its_exported_model_acts_like_its_policy(project):
    run = str(acrobot_jax.load(project / "out")["run"].values[-1])
    states = np.float32(np.random.default_rng(0).normal(size=(50, 4)))

    acrobot_jax.export(project / "out", run, project / "p.onnx", trust_code=True)

    [scores] = onnxruntime.InferenceSession(project / "p.onnx").run(None, {"observations": states})
    policy = acrobot_jax.policy(project / "out", run, trust_code=True)
    assert scores.argmax(1).tolist() == policy(states).tolist()


@pytest.mark.thorough
def test_an_edit_to_one_constant_is_refused_and_an_edit_to_a_comment_is_not(project):
    module, before = project / "munchausen.py", snapshot(project / "out" / "runs")
    text, arguments = module.read_text(), (project / "munchausen.toml", project / "out")

    module.write_text("# A remark.\n" + text.replace("soft_value", "smooth_value"))
    train(*arguments, overrides=SHORT_MUNCHAUSEN)
    module.write_text(text.replace("-1, 0)", "-2, 0)"))
    for more in ({}, {"temperature": 0.5}):
        with pytest.raises(
            InputError, match="munchausen:Munchausen, whose fingerprint has changed"
        ):
            train(*arguments, overrides=SHORT_MUNCHAUSEN | more)
    with pytest.raises(InputError, match="its code now computes otherwise"):
        acrobot_jax.evaluate(project / "out", trust_code=True)

    assert snapshot(project / "out" / "runs") == before


@pytest.mark.usefixtures("no_figures")
@pytest.mark.thorough
def test_its_settings_can_be_searched(project):
    file = project / "search.toml"
    file.write_text(
        'agent = "munchausen:Munchausen"\nenv = "CartPole-v1"\n'
        "[search]\ntemperature = {low = 0.01, high = 1, log = true}\n"
        "[tune]\ntrials = 4\nbatch = 2\nfresh_seeds = 1\n"
    )
    tuned = acrobot_jax.tune(file, project / "tuned", overrides=SHORT_MUNCHAUSEN)
    assert tuned.trials["temperature"].nunique() == 4
    assert tuned.results["temperature"].item() == tuned.trials["temperature"][0]


@pytest.mark.thorough
def test_the_table_and_ppo_with_its_own_network_learn_the_corridor(tmp_path):
    changes = {"env_options.cells": 4, "seeds": 2, "num_envs": 8, "steps": 8192}
    results = train(EXAMPLES / "corridor.toml", tmp_path, overrides=changes)

    # Walking right takes 4.38 steps on average, by solving its four linear equations.
    greedy = acrobot_jax.evaluate(tmp_path, 400, trust_code=True)["mean"]
    np.testing.assert_allclose(greedy[2:], -4.38, atol=0.2)
    assert (greedy[:2] > -8).all() and (results["largest_value"][:2, -1] < -0.9).all()
    np.testing.assert_allclose(results["info_slipped"].mean("loss_step"), 0.05, atol=0.01)
    with pytest.raises(InputError, match="has a policy of your own"):
        acrobot_jax.export(
            tmp_path, str(results["run"].values[0]), tmp_path / "p.onnx", trust_code=True
        )
