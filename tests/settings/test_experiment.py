"""From what an experiment says to the runs it means."""

import re

import flax.linen as nn
import numpy as np
import pytest

from acrobot_jax import DQN, ActorCritic, InputError, agents
from acrobot_jax.agents.prepared import architecture
from acrobot_jax.settings import parse_settings
from acrobot_jax.settings.agents import AGENTS
from acrobot_jax.settings.runs import cross
from acrobot_jax.settings.seeds import parse_seeds
from acrobot_jax.settings.sources import parse_assignments, read_experiment
from tests.agents.chain import Chain


def expand(document, *assignments):
    return read_experiment(document).overridden(parse_assignments(assignments)).configurations()


def column(configurations, key):
    return [configuration.flat.get(key) for configuration in configurations]


def ids(document):
    return [run.id for run in cross(expand(document), read_experiment(document).seeds)]


LAYERED = {
    "gamma": 0.1,
    "batch_size": 1,
    "n_step": 1,
    "variants": {"plain": {}, "own": {"batch_size": 2}},
    "grid": {"n_step": [3, 4]},
}


def test_variants_and_the_grid_lie_above_the_top_level():
    found = [(c.variant, c.flat["batch_size"], c.flat["n_step"]) for c in expand(LAYERED)]
    assert found == [("plain", 1, 3), ("plain", 1, 4), ("own", 2, 3), ("own", 2, 4)]
    assert column(expand(LAYERED), "gamma") == [0.1] * 4


def test_set_lies_above_all_and_removes_an_axis():
    configurations = expand(LAYERED, "gamma=0.5", "batch_size=7", "n_step = 9")
    found = [[c.flat[key] for key in ("gamma", "batch_size", "n_step")] for c in configurations]
    assert found == [[0.5, 7, 9]] * 2


def test_physics_merges_key_by_key():
    document = {
        "env_params": {"dt": 0.1, "link_moi": 2.0},
        "variants": {"heavy": {"env_params": {"link_moi": 3.0}}},
        "grid": {"env_params": {"link_mass_1": [4.0]}},
    }
    (only,) = expand(document, "env_params.dt=0.3")
    assert only.settings.env_params == {"dt": 0.3, "link_moi": 3, "link_mass_1": 4}


@pytest.mark.parametrize(
    ("document", "assignments", "budgets"),
    [
        ({"episodes": 5, "variants": {"a": {}, "b": {"steps": 7}}}, [], [(5, None), (None, 7)]),
        ({"steps": 5, "grid": {"episodes": [1, 2]}}, [], [(1, None), (2, None)]),
        ({"grid": {"episodes": [1, 2]}}, ["steps=9"], [(None, 9)]),
        ({"variants": {"a": {"steps": 7}}}, ["episodes=3"], [(3, None)]),
    ],
)
def test_a_higher_layer_replaces_the_budget(document, assignments, budgets):
    settings = [configuration.settings for configuration in expand(document, *assignments)]
    assert [(s.episodes, s.steps) for s in settings] == budgets


def test_an_unused_key_is_ignored_and_multiplies_nothing():
    document = {"variants": {"learns": {}, "guesses": {"agent": "random"}}}
    swept = document | {"hidden": [4], "grid": {"gamma": [0.1, 0.2]}}
    assert column(expand(swept), "gamma") == [0.1, 0.2, None]
    assert expand(swept)[-1].id == expand(document)[-1].id


def test_an_axis_of_agents_gives_each_only_its_own_axes():
    configurations = expand({"grid": {"agent": ["dqn", "random"], "n_step": [1, 2]}})
    assert column(configurations, "agent") == ["dqn", "dqn", "random"]


def test_an_id_does_not_depend_on_position_or_company():
    alone = {"seeds": [3], "variants": {"b": {"n_step": 2}}, "gamma": 0.5}
    among = {"seeds": 5, "variants": {"a": {}, "b": {"n_step": 2}}, "grid": {"gamma": [0.9, 0.5]}}
    assert ids(alone) == [ids(among)[-2]]
    assert len(set(ids(among))) == 20


def test_a_value_given_twice_runs_once():
    assert len(ids({"seeds": [1, 1], "grid": {"gamma": [1, 1.0]}})) == 1


def test_ids_are_distinct_and_safe_as_file_names():
    names = ["a", "A", "../a", "a b", "глубокий", "深い", "🙂", "CON", "x" * 300, "x" * 301]
    found = ids({"seeds": 1, "variants": {name: {} for name in names}})
    assert len(set(found)) == len(names)
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9-]{,63}", one) for one in found)


def test_spelling_out_the_environments_defaults_changes_nothing():
    spelled = DQN(env="ACROBOT-V1", max_episode_steps=500, env_params={"link_mass_2": 1})
    assert repr(agents.resolve(spelled)) == repr(agents.resolve(DQN(env="Acrobot-v1")))


def test_python_values_mean_what_the_files_values_do():
    grid = {"gamma": np.array([0.5, 0.25]), "n_step": range(1, 3), "hidden": [(4, np.int64(2))]}
    spelled = {"gamma": [0.5, 0.25], "n_step": [1, 2], "hidden": [[4, 2]]}
    assert ids({"seeds": np.arange(2), "grid": grid}) == ids({"seeds": 2, "grid": spelled})
    assert DQN(env_params={"dt": np.float32(0.5)}).flat()["env_params.dt"] == 0.5


def test_settings_are_an_experiment_even_with_a_default_switched_off():
    settings = ActorCritic(clip=None, max_grad_norm=False, episodes=3, env_params={"dt": 0.1})
    assert [configuration.settings for configuration in expand(settings)] == [settings]


@pytest.mark.parametrize("agent", AGENTS)
def test_the_defaults_are_valid_and_have_the_types_of_given_values(agent):
    defaults = parse_settings({"agent": agent, "env": "CartPole-v1"})
    assert repr(parse_settings(defaults.flat())) == repr(defaults)


def test_a_python_object_is_stored_by_name():
    assert DQN(env=Chain(4)).flat()["env"] == "python:Chain(length=4)"
    one, other = (architecture(DQN(env=Chain(4))) for _ in range(2))
    assert one != other


def test_only_static_settings_and_switches_part_architectures():
    def shared(**changes):
        return architecture(agents.resolve(DQN(**{"huber_delta": 1, "n_step": 1} | changes)))

    traced = {"gamma": 0.5, "huber_delta": 2, "episodes": 3, "action_repeat": 4}
    traced |= {"replay_capacity": 99, "target_period": 7, "env_params": {"dt": 0.1}}
    assert shared(**traced) == shared()
    for static in ({"n_step": 2}, {"huber_delta": False}, {"hidden": [3]}, {"env": "CartPole-v1"}):
        assert shared(**static) != shared()


@pytest.mark.parametrize(
    ("given", "seeds"),
    [(3, [0, 1, 2]), ("3", [0, 1, 2]), (2.0, [0, 1]), ("5:7", [5, 6]), ([2**32 - 1], [2**32 - 1])],
)
def test_seeds(given, seeds):
    assert list(parse_seeds(given)) == seeds


@pytest.mark.parametrize(
    "given", [0, -1, 1.5, True, [], "7:7", "8:2", "-1:2", ":3", "1:2:3", "x", [2**32], 10**30, {}]
)
def test_bad_seeds(given):
    with pytest.raises(InputError, match=r"^seeds = "):
        parse_seeds(given)


HUGE = {key: list(range(1, 1001)) for key in ("steps", "batch_size", "num_envs", "target_period")}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"learning_rat": 1}, "unknown setting 'learning_rat'; did you mean 'learning_rate'?"),
        ({"seed": 1}, "did you mean 'seeds'?"),
        ({"agent": "dqm"}, "unknown agent 'dqm'; did you mean 'dqn'?"),
        ({"gamma": 1.5}, "gamma = 1.5: must be less than or equal to 1"),
        ({"gamma": True}, "gamma = True: must be a number"),
        ({"learning_rate": float("nan")}, "learning_rate = nan: must be a finite number"),
        ({"learning_rate": 1e39}, "fits float32"),
        ({"learning_rate": 10**39}, "fits float32"),
        ({"learning_rate": "1e39"}, "fits float32"),
        ({"learning_rate": 0}, "learning_rate = 0: must be greater than 0"),
        ({"adam_epsilon": 1e-60}, "adam_epsilon = 1e-60: is so small that float32 makes it 0"),
        ({"batch_size": 1.5}, "batch_size = 1.5: must be a valid integer"),
        ({"activation": "gelu"}, "activation = 'gelu': must be 'relu', 'tanh' or 'elu'"),
        ({"env": 5}, "env = 5: must be a gymnax name"),
        ({"env": nn.Dense(2)}, "must be a gymnax name"),
        ({"network": Chain()}, "a flax module"),
        ({"env_params": {"dt": "x"}}, "env_params.dt = 'x': must be a number"),
        ({"episodes": 1, "steps": 1}, "episodes and steps are both set"),
        ({"steps": 2**31}, "steps = 2147483648: must be less than or equal to 2000000000"),
        ({"episodes": 10**7, "max_episode_steps": 500}, "the limit is 2,000,000,000 a run"),
        ({"episodes": 1, "max_episode_steps": 10**6, "num_envs": 4096}, "2,000,000,000 a run"),
        ({"num_envs": 60_000, "update_period": 60_000}, "the limit is 10,000,000"),
        ({"agent": "hand_rule", "env": "Acrobot-v1"}, "plays only CartPole-v1"),
        ({"agent": "genetic", "population": 4, "elites": 4}, "elites = 4: must be below"),
        ({"variants": ["a"]}, "variants = ['a']: must be a table"),
        ({"variants": {" ": {}}}, "a variant needs a printable name"),
        ({"variants": {"a": {"gamma": 2}}}, "in variant 'a': gamma = 2"),
        ({"variants": {"a": {"seeds": 2}}}, "in variant 'a': seeds belongs at the top"),
        ({"variants": {"e": {"agent": "random", "gamma": 1}}}, "random agent has no setting gamma"),
        ({"variants": {"a": {"gamma": 1}}, "grid": {"gamma": [1]}}, "gamma is set in the grid too"),
        ({"variants": {"a": {"steps": 1}}, "grid": {"episodes": [1]}}, "steps is set in the grid"),
        ({"grid": {"gamma": []}}, "in [grid]: gamma has no values"),
        ({"grid": {"hidden": [32, 64]}}, "(in a grid, a list of them)"),
        ({"seeds": 1, "grid": HUGE}, "has 1,000,000,000,000 runs"),
        ({"grid": {"steps": range(1, 10**12)}}, "in [grid]: steps has too many values"),
        ({"seeds": 2**32}, "the limit is 1,000,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(document, message):
    with pytest.raises(InputError) as caught:
        expand(document)
    assert message in str(caught.value)


def test_an_assignment_needs_a_value():
    with pytest.raises(InputError, match="--set gamma: must be KEY=VALUE"):
        parse_assignments(["gamma"])


@pytest.mark.parametrize(
    ("values", "message"), [({"gamma": 1.5}, "gamma = 1.5"), ({"gama": 1}, "did you mean 'gamma'")]
)
def test_settings_built_in_python_raise_the_one_error(values, message):
    with pytest.raises(InputError, match=message):
        DQN(**values)
