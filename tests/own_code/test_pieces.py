"""Replacing one piece of a built-in agent, and agents under a user's own loop."""

import json
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.training.train_state import TrainState
from numpy.testing import assert_allclose
from pydantic import Field

import acrobot_jax
from acrobot_jax import DQN, ActorCritic, InputError, agents
from acrobot_jax.agents import actor_critic, components, dqn, fixed
from acrobot_jax.parts import networks, streams
from acrobot_jax.parts.events import Clock
from acrobot_jax.settings import Positive, Settings, Traced
from tests.agents.helpers import CHAIN, PLAIN, history, plain_dqn, prepared, quick_jit, to_numpy
from tests.fixtures.experiments import TINY, digests, train
from tests.fixtures.stopping import train_partly

KEY = streams.key_for(0)


def test_dqn_takes_another_exploration_and_loss():
    def left(settings, values, clock, key):
        return jnp.zeros(len(values), "int32")

    def towards_seven(settings, params, values, batch, targets):
        return ((values - 7) ** 2).sum(1), {"gap": jnp.abs(values - 7).max()}

    class Odd(DQN):
        functions = dqn.agent(explore=left, loss=towards_seven)

    settings = prepared(Odd(**PLAIN | {"hidden": [], "learning_rate": 0.1}))
    _, states, events = to_numpy(quick_jit(lambda: history(settings, 0, 400))())

    assert not states.episodes.action.any()
    assert events.metrics.keys() == {"gap", "q_mean", "td_error"}
    assert events.metrics["gap"][0] > 5 and events.metrics["gap"][-1] < 0.1


def test_ppo_takes_another_loss_and_a_users_network_is_its_critic_too():
    class Frozen(ActorCritic):
        functions = actor_critic.agent(loss=lambda settings, params, samples: jnp.float32(3))

    shape = {"env": CHAIN, "num_envs": 2, "rollout_steps": 4, "minibatches": 2, "epochs": 1}
    settings = prepared(Frozen(**shape, network=nn.Dense(2)))
    first, states, events = to_numpy(quick_jit(lambda: history(settings, 0, 2))())

    assert events.metrics["actor_loss"].tolist() == [3, 3]
    assert (states.params["kernel"] == first.params["kernel"]).all()
    assert first.critic.keys() == {"kernel", "bias"}
    assert (states.critic["kernel"] != first.critic["kernel"]).any()


def test_false_switches_off_a_users_optional_setting():
    class Limited(DQN):
        limit: Positive | None = 1

    assert Limited(limit=False).limit is None and type(Limited().limit) is float


def test_without_a_budget_a_users_own_loop_has_its_whole_replay_and_its_whole_rate():
    agent, settings = agents.build(DQN(replay_capacity=10**6))
    late = Clock(np.int32(10**8), np.int32(1000))

    assert jax.eval_shape(agent.init, settings, KEY).replay.layout.slots == 10**6
    assert components.optimizer(settings, late).rate == pytest.approx(1e-3, rel=1e-5)
    assert agents.stack([DQN(), DQN(replay_capacity=10**6)]).replay_rows == 10**6
    assert components.optimizer(prepared(DQN(steps=10**8)), late).rate == 0


def test_an_agent_takes_settings_that_are_not_built():
    settings = plain_dqn()
    agent, built = agents.build(settings)
    first, same = (
        quick_jit(lambda s=s: agent.step(s, agent.init(s, KEY)))() for s in (settings, built)
    )
    jax.tree.map(assert_allclose, first, same)


def test_built_settings_can_be_replaced():
    built = prepared(plain_dqn())

    changed = built.replace(hidden=[3], replay_capacity=7, episodes=5)

    assert (changed.hidden, changed.replay_rows, changed.episodes) == ((3,), 7, 5)
    assert jax.tree.structure(built.replace(gamma=0.5)) == jax.tree.structure(built)
    assert jax.vmap(lambda x: built.replace(gamma=x).gamma)(np.float32([0, 1])).tolist() == [0, 1]
    with pytest.raises(InputError, match="gamma = 2"):
        built.replace(gamma=2)
    with pytest.raises(InputError, match="hidden is not traced"):
        jax.jit(lambda settings: settings.replace(hidden=[3]))(built)


def test_the_built_in_network_has_a_forward_derivative():
    network = components.network(prepared(plain_dqn(hidden=[])), 2)
    x, rng = np.float32(np.arange(27).reshape(9, 3)), np.random.default_rng(0)
    params, way = (
        {"output": {"kernel": np.float32(rng.normal(size=(3, 2))), "bias": np.ones(2, "f")}}
        for _ in "ab"
    )

    _, slope = jax.jvp(lambda p, x: networks.apply(network, p, x), (params, x), (way, 2 * x))

    assert_allclose(
        slope, x @ way["output"]["kernel"] + 1 + 2 * x @ params["output"]["kernel"], atol=1e-4
    )


def test_a_users_switches_and_tables_keep_their_types():
    class Typed(DQN):
        double: Traced[bool] = True
        sizes: dict[str, list[int]] = Field(default={"torso": [3, 4]})

    settings = prepared(Typed())
    assert ~settings.double == np.False_ and settings.sizes == {"torso": (3, 4)}
    assert hash(jax.tree.structure(settings)) == hash(jax.tree.structure(prepared(Typed())))


@pytest.mark.thorough
def test_a_state_with_a_train_state_and_bfloat16_resumes_and_mixed_settings_load(tmp_path):
    class State(NamedTuple):
        params: dict
        trainer: TrainState
        inner: object
        clock: Clock

    def init(settings, key):
        inner, params = fixed.RANDOM.init(settings, key), {"w": jnp.zeros(2, "bfloat16")}
        trainer = TrainState.create(apply_fn=lambda x: x, params=params, tx=optax.sgd(1.0, 0.5))
        return State(params, trainer, inner, inner.clock)

    def step(settings, state):
        inner, events = fixed.RANDOM.step(settings, state.inner)
        trainer = state.trainer.apply_gradients(grads={"w": jnp.ones(2, "bfloat16")})
        return State(trainer.params, trainer, inner, inner.clock), events

    class Mine(Settings):
        hidden: int = 3  # a list for the DQN beside it
        functions = agents.Agent(init, step, fixed.noise)

    experiment = {"env": "CartPole-v1", "steps": 50, "variants": {"mine": {"agent": Mine}}}
    train_partly(experiment | {"seeds": 1}, tmp_path / "mine")
    resumed = train(experiment, tmp_path / "mine", seeds=1)
    train(TINY, tmp_path / "dqn", seeds=1)

    [speed] = json.loads(resumed.attrs["speed"])["architectures"].values()
    assert speed["agent_steps"] == 50 - 32 and digests(resumed) == digests(
        train(experiment, seeds=1)
    )
    assert list(acrobot_jax.load(tmp_path / "mine", tmp_path / "dqn")["hidden"]) == ["3", "[8]"]
