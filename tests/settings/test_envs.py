"""`[envs."NAME"]`: one environment's settings and its score range."""

import dataclasses
import json
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import acrobot_jax
from acrobot_jax import InputError
from acrobot_jax.results import ownership
from acrobot_jax.results.directory import Manifest
from acrobot_jax.results.stores import InMemory, merged_manifest
from acrobot_jax.settings.experiment import Baselines
from acrobot_jax.settings.sources import read_experiment
from acrobot_jax.settings.spelling import to_toml

CART, CAR = "CartPole-v1", "MountainCar-v0"
BOTH = {"grid": {"env": [CART, CAR]}}


def table_of(experiment, *keys):
    return {
        (c.variant, c.flat["env"]): tuple(c.flat.get(key) for key in keys)
        for c in read_experiment(experiment).configurations()
    }


def test_a_table_lies_above_the_top_level_and_below_the_variant_and_set():
    experiment = read_experiment(
        BOTH
        | {"steps": 5000, "gamma": 0.1, "variants": {"a": {}, "b": {"gamma": 0.3, "steps": 7000}}}
        | {"envs": {"mountaincar-V0": {"gamma": 0.2, "episodes": 9}}}
    )
    assert table_of(experiment, "gamma", "steps", "episodes") == {
        ("a", CART): (0.1, 5000, None),
        ("a", CAR): (0.2, None, 9),
        ("b", CART): (0.3, 7000, None),
        ("b", CAR): (0.3, 7000, None),
    }
    overridden = experiment.overridden({"gamma": 0.4, "steps": 8000})
    assert set(table_of(overridden, "gamma", "steps").values()) == {(0.4, 8000)}
    assert table_of(experiment.overridden({"env": CART}), "gamma")["a", CART] == (0.1,)
    assert table_of(experiment.overridden({"env": CAR}), "gamma")["a", CAR] == (0.2,)
    replaced = dataclasses.replace(experiment, variants={"trial": {}})
    assert table_of(replaced, "gamma") == {("trial", CART): (0.1,), ("trial", CAR): (0.2,)}


def test_an_environment_may_have_its_own_agent_until_set_names_one():
    envs = {CAR: {"agent": "ppo", "gae_lambda": 0.5}}
    experiment = read_experiment(BOTH | {"envs": envs, "variants": {"a": {"minibatches": 2}}})
    assert list(table_of(experiment, "agent", "gae_lambda", "minibatches").values()) == [
        ("dqn", None, None),
        ("ppo", 0.5, 2),
    ]
    random = read_experiment(BOTH | {"envs": envs}).overridden({"agent": "random"})
    assert set(table_of(random, "agent").values()) == {("random",)}


def test_a_table_finds_a_variants_the_default_and_a_users_own_environment(tmp_path):
    (tmp_path / "worlds.py").write_text("def Maze(): ...")
    (tmp_path / "e.toml").write_text(
        'variants = {a = {}, b = {env = "worlds:Maze"}}\n'
        'envs = {"acrobot-v1" = {gamma = 0.1}, "WORLDS:maze" = {gamma = 0.2}}'
    )
    assert list(table_of(tmp_path / "e.toml", "gamma").values()) == [(0.1,), (0.2,)]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"envs": {"Acrobot-v1": {}}}, "no run has this environment; the experiment has CartPole"),
        ({"envs": {CAR: {}, CAR.lower(): {}}}, "has two tables"),
        ({"envs": {CAR: 3}}, "envs.MountainCar-v0 = 3: must be a table"),
        ({"envs": [CAR]}, "must be a table"),
        ({"envs": {CAR: {"step": 3}}}, r'envs."MountainCar-v0"\]: unknown setting .* \'steps\''),
        ({"envs": {CAR: {"score_rnge": [0, 1]}}}, "did you mean 'score_range'"),
        ({"envs": {CAR: {"seeds": 3}}}, "seeds belongs at the top"),
        ({"envs": {CAR: {"env": CART}}}, "env cannot be set here"),
        ({"envs": {CAR: {"gamma": 2}}}, "on MountainCar-v0: gamma = 2"),
        ({"envs": {CAR: {"population": 9}}}, "the dqn agent has no setting population"),
        ({"envs": {CAR: {"episodes": 9}}, "grid": {"env": [CAR], "steps": [9]}}, "in the grid too"),
        ({"score_range": [0, 1]}, r"score_range belongs in an \[envs"),
        *(
            ({"envs": {CAR: {"score_range": ends}}}, r"must be \[low, high\]")
            for ends in ([1, 1], [2, 1], [1], [1, 2, 3], 5, [0, float("inf")], [False, True], "ab")
        ),
    ],
)
def test_a_bad_table_is_refused(extra, message):
    with pytest.raises(InputError, match=message):
        read_experiment(BOTH | extra).configurations()


def layers(**more):
    """`false` beside 0, and agents whose default budgets differ in size and in kind."""
    budgets = st.sampled_from([{}, {}, {"steps": 5000}, {"steps": 7000}, {"episodes": 9}])
    choices = {"terminal_reward": [False, 0], "max_episode_steps": [50, 60], **more}
    rest = st.fixed_dictionaries({}, optional={k: st.sampled_from(v) for k, v in choices.items()})
    return st.builds(dict.__or__, budgets, rest)


AGENTS = {"agent": ["dqn", "dqn", "ppo", "reinforce"]}


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(layers(), layers(**AGENTS), layers(), layers(**AGENTS), layers(**AGENTS))
def test_the_written_file_means_the_same_runs(top, cart, car, a, b):
    envs = {CART: cart | {"score_range": [0, 500]}, CAR.lower(): car}
    try:
        experiment = read_experiment(top | BOTH | {"envs": envs, "variants": {"a": a, "b": b}})
        configurations = experiment.configurations()
    except InputError:  # a key that none of its agents has
        return

    text = to_toml(experiment, configurations)

    again = read_experiment(tomllib.loads(text))
    assert {c.id for c in again.configurations()} == {c.id for c in configurations}
    assert again.baselines.score_ranges == {CART: (0, 500)}
    assert ownership.is_experiment(text.encode())


@pytest.mark.thorough
def test_a_sweep_resumes_takes_more_seeds_and_a_new_range_and_reruns_from_its_file(tmp_path):
    envs = {"cartpole-v1": {"episodes": 3, "score_range": [0, 500]}, CAR: {"steps": 400}}
    experiment = BOTH | {"agent": "random", "final_episodes": 2, "seeds": 2, "envs": envs}
    first = acrobot_jax.run(experiment, tmp_path / "a", report=False)
    envs["cartpole-v1"]["score_range"] = [10, 200]

    more = acrobot_jax.run(experiment, tmp_path / "a", seeds=3, report=False)

    assert json.loads(more.attrs["speed"])["runs"] == 2
    assert set(first["run"].values) < set(more["run"].values)
    assert more["episodes"].values.tolist() == [3, 3, 3, 2, 2, 2]
    again = acrobot_jax.run(tmp_path / "a/experiment.toml", tmp_path / "b", report=False)
    assert again["digest"].to_series().equals(more["digest"].to_series())
    assert json.loads(acrobot_jax.load(tmp_path / "b").attrs["score_ranges"]) == {CART: [10, 200]}
    envs[CAR]["steps"] = 600
    with pytest.raises(InputError, match="steps was 400, now 600"):
        acrobot_jax.run(experiment, tmp_path / "a", report=False)


def test_a_directory_keeps_its_ranges_and_two_must_agree():
    def store(ranges):
        return InMemory(Manifest(experiment="", baselines=Baselines(score_ranges=ranges)), [])

    first, later = store({"CartPole-v1": (0, 500), "Catch": (0, 1)}), store({"catch": (-1, 1)})

    merged = later.about.after(first.about).baselines.score_ranges
    assert merged == {"CartPole-v1": (0, 500), "catch": (-1, 1)}
    with pytest.raises(InputError, match=r"Catch has the score_range \[0.0, 1.0\] in one"):
        merged_manifest([first, later])
