"""A user's own environment and flax module."""

import flax.linen as nn
import numpy as np
import pytest
from gymnax.environments import CartPole

import acrobot_jax
from acrobot_jax import InputError
from tests.agents.chain import RIGHT, Chain
from tests.fixtures.experiments import TINY, digests, stored, train


class Table(nn.Module):
    actions: int

    @nn.compact
    def __call__(self, observations):
        return nn.Dense(self.actions, kernel_init=nn.initializers.zeros)(observations)


OBJECTS = {"env": Chain(3), "network": Table(2)}
LEARNS = {"gamma": 0.7, "learning_rate": 0.02, "target_period": 20, "steps": 3000}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("own")
    train(TINY | LEARNS | OBJECTS, directory)
    return directory


def test_they_train_verify_evaluate_and_act(directory):
    assert [v.identical for v in acrobot_jax.verify(directory, **OBJECTS)] == [True, True]
    assert acrobot_jax.evaluate(directory, 4, **OBJECTS)["mean"].tolist() == [1, 1]
    assert acrobot_jax.policy(directory, **OBJECTS)(np.eye(3)).tolist() == [RIGHT] * 3


def test_only_their_names_are_stored_and_equal_objects_continue(directory):
    before, seen = acrobot_jax.load(directory), []

    again = TINY | LEARNS | {"env": Chain(3), "network": Table(2)}
    assert digests(train(again, directory, watch=seen.append)) == digests(before)

    assert not seen[-1].runs
    assert before["env"].values[0].startswith("python:Chain(length=3)#")
    assert before["network"].values[0] == "python:Table(actions=2)"


def test_another_object_is_refused(directory):
    with pytest.raises(
        InputError, match=r"env was python:Chain\(length=3\)#.*, but the call passes"
    ):
        acrobot_jax.policy(directory, env=Chain(4), network=Table(2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["verify"], "make this call from Python"),
        (["evaluate"], "make this call from Python"),
        (["export", "--out", "new/p.onnx"], "export covers the built-in ones"),
        (["render", "--out", "new/p.gif"], "render draws Acrobot-v1, CartPole-v1"),
    ],
)
def test_the_command_line_says_why_it_cannot(arguments, message, cli, directory, tmp_path):
    output = cli(*arguments, directory)

    assert output.code == 2 and message in output.err
    assert not list(tmp_path.iterdir())


class Named(CartPole):
    def get_obs(self, state, params=None, key=None):
        flat = super().get_obs(state)
        return {"pole": flat[2:], "cart": flat[:2]}


@pytest.mark.thorough
def test_a_policy_takes_the_environments_own_dict(tmp_path):
    train(
        {
            "env": Named(),
            "agent": "brute_force",
            "hidden": [],
            "episodes": 1,
            "population": 2,
            "max_episode_steps": 9,
        },
        tmp_path,
        seeds=1,
    )
    [record], policy = stored(tmp_path), acrobot_jax.policy(tmp_path, env=Named())
    flat = np.float32(np.random.default_rng(0).normal(size=(20, 4)))

    expected = (flat @ record.weights["output/kernel"] + record.weights["output/bias"]).argmax(1)

    assert policy({"pole": flat[:, 2:], "cart": flat[:, :2]}).tolist() == expected.tolist()
    assert policy({"pole": flat[0, 2:], "cart": flat[0, :2]}) == policy(flat[0]) == expected[0]
    with pytest.raises(InputError, match=r"an observation is a .*'cart'"):
        policy({"pole": flat[0, 2:]})


def test_the_stored_experiment_asks_for_the_objects(cli, directory):
    output = cli("run", directory / "experiment.toml")
    assert output.code == 2 and "make this call from Python" in output.err
