"""Environments of other conventions give the transitions that the plain one gives."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import CartPole, spaces
from gymnax.environments import environment as base
from gymnax.environments.classic_control import cartpole
from gymnax.wrappers import LegacyStepAPIWrapper, LogWrapper
from gymnax.wrappers.purerl import GymnaxWrapper

from acrobot_jax import DQN, InputError, Random, Reinforce, agents
from acrobot_jax.parts import environment, numerics, rollouts, streams
from acrobot_jax.policies import greedy
from tests.agents.helpers import prepared, quick_jit, to_numpy
from tests.fixtures.experiments import train


@struct.dataclass
class State:
    place: int
    time: int


@struct.dataclass
class Limited:
    max_steps_in_episode: int = 4


@struct.dataclass
class Empty:
    pass


@struct.dataclass
class Inherited(base.EnvParams):
    pass


class Hall(base.Environment):
    """From cell 1, action 1 moves one cell on. Cell 4 ends the episode."""

    default_params = Limited()

    def reset_env(self, key, params):
        return jnp.ones(1), State(jnp.int32(1), jnp.int32(0))

    def step_env(self, key, state, action, params):
        state = State(state.place + action, state.time + 1)
        return jnp.float32(state.place)[None], state, jnp.float32(1), state.place == 4, {}

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(0, 4, (1,))


def hall(**attributes):
    return type("Hall", (Hall,), attributes)()


class FiveValues(GymnaxWrapper):
    def step(self, *arguments, **named):
        observation, state, reward, terminated, truncated, _ = self._env.step(*arguments, **named)
        return observation, state, reward, terminated | truncated, {}


class Viewed(GymnaxWrapper):
    """It leaves `final_observation` as it is."""

    def __init__(self, env, view):
        super().__init__(env)
        self.view = view

    def reset(self, key, params):
        observation, state = self._env.reset(key, params)
        return self.view(observation), state

    def step(self, key, state, action, params):
        observation, *rest = self._env.step(key, state, action, params)
        return self.view(observation), *rest


class NeverResets(Hall):
    def step(self, key, state, action, params):
        return self.step_env(key, state, action, params)


class Uncounted(NeverResets):
    """With other names for its counter and its parameters."""

    def reset(self, key, config, /):
        return jnp.ones(1), (jnp.int32(1), jnp.int32(0))

    def step(self, key, state, action, config, /):
        observation, state, *rest = self.step_env(key, State(*state), action, config)
        return observation, (state.place, state.time), *rest


class Timeless(NamedTuple):
    place: int


class OlderState(Hall):
    default_params = Empty()

    def reset_env(self, key, params):
        return jnp.ones(1), Timeless(jnp.int32(1))

    def step_env(self, key, state, action, params):
        observation, state, *rest = super().step_env(key, State(state.place, 0), action, params)
        return observation, Timeless(state.place), *rest


class Choices:
    n, shape = 2, ()


# A time-out in cell 3, the goal within the limit, and the goal on the limit's own step.
ACTIONS = [0, 1, 1, 0, 1, 1, 1, 0, 1, 1, 1]
FROM, TO = np.array([1, 1, 2, 3, 1, 2, 3, 1, 1, 2, 3]), np.array([1, 2, 3, 3, 2, 3, 4, 1, 2, 3, 4])


def walk(env, **settings):
    task, key = prepared(Random(env=env, **settings)).task, streams.key_for(0)

    def step(episodes, action):
        return environment.step(task, episodes, action[None], key)

    play = quick_jit(lambda: jax.lax.scan(step, environment.reset(task, key, 1), np.int32(ACTIONS)))
    return jax.tree.map(lambda column: column[:, 0], to_numpy(play()[1]))


@pytest.mark.parametrize(
    ("env", "scale"),
    [
        pytest.param(Hall(), 1, id="plain"),
        pytest.param(LogWrapper(Hall()), 1, id="a consistent wrapper"),
        pytest.param(LegacyStepAPIWrapper(Hall()), 1, id="five values and flags in info"),
        pytest.param(FiveValues(Hall()), 1, id="five values"),
        pytest.param(Viewed(Hall(), lambda x: 10 * x), 10, id="a wrapper that rescales"),
        pytest.param(Viewed(Hall(), lambda x: {"b": 0 * x, "a": 2 * x}), 2, id="or makes a dict"),
        pytest.param(NeverResets(), 1, id="no reset of its own"),
        pytest.param(Uncounted(), 1, id="nor a counter that shows it"),
        pytest.param(hall(default_params=Empty()), 1, id="no limit field"),
        pytest.param(LogWrapper(OlderState()), 1, id="nor a time in its state"),
        pytest.param(hall(default_params=Inherited()), 1, id="an inherited limit"),
        pytest.param(hall(action_space=lambda *_: Choices()), 1, id="its own space class"),
    ],
)
def test_a_time_out_bootstraps_from_the_true_last_observation(env, scale):
    seen = walk(env, max_episode_steps=4)

    assert np.flatnonzero(seen.ended).tolist() == [3, 6, 10]
    assert np.flatnonzero(seen.terminated).tolist() == [6, 10]
    assert seen.score[seen.ended].tolist() == [4, 3, 4]
    assert (seen.observation[:, 0] == scale * FROM).all()
    assert (seen.next_observation[:, 0] == scale * TO)[~seen.terminated].all()


def test_an_end_whose_last_observation_cannot_be_had_never_bootstraps():
    own_limit = hall(default_params=Empty(), is_truncated=lambda _, state, params: state.time >= 4)

    hidden, shown = walk(FiveValues(own_limit)), walk(LogWrapper(own_limit))

    assert np.flatnonzero(hidden.terminated).tolist() == [3, 6, 10]
    assert np.flatnonzero(shown.terminated).tolist() == [6, 10]
    assert shown.next_observation[3] == 3


@struct.dataclass
class One(base.EnvParams):
    max_steps_in_episode: int = 1


@pytest.mark.parametrize(
    ("params", "limit"), [(Empty(), 100_000), (Inherited(), 100_000), (One(), 1)]
)
def test_only_a_limit_that_an_environment_states_counts(params, limit):
    assert agents.resolve(Random(env=hall(default_params=params))).max_episode_steps == limit


def endless(self, key, state, action, params):
    return *Hall.step_env(self, key, state, action, params)[:3], jnp.bool(False), {}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            Reinforce(env=hall(default_params=Empty())),
            "plays whole episodes.*set max_episode_steps",
        ),
        (Random(env=hall(default_params=Inherited(), step_env=endless)), "never ends an episode"),
        (Random(env=hall(default_params=Empty(), step_env=endless)), "never ends an episode"),
        (Random(env=hall(action_space=lambda *_: spaces.Tuple([Choices()]))), "space is a Tuple"),
        (Random(env=hall(action_space=lambda *_: spaces.Box(0, 3, (2,), int))), "Box of integers"),
        (Random(env_params={"link_length_2": 2}), "link_length_2: Acrobot-v1 never reads it"),
        (Random(env="FourRooms-misc", env_params={"use_visual_obs": True}), "env_options.use_vis"),
    ],
)
def test_what_cannot_be_supported_is_refused_with_its_cause(settings, message):
    with pytest.raises(InputError, match=message):
        agents.build(settings)


class Heavy(CartPole):
    default_params = cartpole.EnvParams(masscart=4.0)


class OwnTotal(CartPole):
    default_params = cartpole.EnvParams(total_mass=7.0)


@pytest.mark.parametrize(
    ("env", "physics", "total"),
    [
        (CartPole(), {"masscart": 20}, 20.1),
        (LogWrapper(CartPole()), {"masscart": 20}, 20.1),
        (Heavy(), {}, 4.1),
        (OwnTotal(), {}, 7),
        (CartPole(), {"total_mass": 3}, 3),
    ],
)
def test_any_cartpoles_total_mass_follows_its_parts(env, physics, total):
    params = prepared(Random(env=env, env_params=physics)).task.params
    assert params.total_mass == pytest.approx(total)


@struct.dataclass
class Sized(Limited):
    levers: int = struct.field(pytree_node=False, default=2)
    reach: float = 4.0
    unused: bool = False
    spare: float = 0.1


class Levers(Hall):
    default_params = Sized()

    def action_space(self, params):
        return spaces.Discrete(params.levers)

    def observation_space(self, params):
        return spaces.Box(0, params.reach, (1,))


def test_a_runs_own_parameters_decide_its_spaces():
    physics = {"levers": 10, "reach": 8}
    settings = prepared(DQN(env=Levers(), env_params=physics, scale_observations=True))

    assert (settings.task.env.actions, settings.observation_scale.tolist()) == (10, [1 / 8])
    with pytest.raises(InputError, match=r"env_params\.unused: .* never reads it"):
        prepared(Random(env=Levers(), env_params={"unused": True}))


def test_only_a_parameter_that_is_changed_and_unread_is_refused():
    assert prepared(DQN(env=Levers())).replace(gamma=0.5).gamma == 0.5
    for name, key in [
        ("MountainCarContinuous-v0", "min_action"),
        ("GaussianBandit-misc", "mean_mu"),
    ]:
        assert prepared(Random(env=name, env_params={key: -0.5})).env_params[key] == -0.5


def test_a_policy_is_not_evaluated_where_its_spaces_differ():
    trained = agents.resolve(DQN(env=Levers()))
    with pytest.raises(InputError, match="changes the actions or observations"):
        greedy._world(trained, {"env_params.levers": 5})


def test_scoring_ends_at_the_limit_even_if_the_environment_counts_no_steps():
    def stuck(self, key, state, action, params):
        return jnp.ones(1), state, jnp.float32(1), jnp.bool(False), {}

    task = prepared(Random(env=hall(step_env=stuck))).task
    scores = rollouts.scores(task, lambda *_: jnp.zeros(2, int), streams.key_for(0), 2)
    assert scores.tolist() == [4, 4]


def test_deep_seas_map_does_not_depend_on_jaxs_options():
    def drawn(options):  # other spaces in the text build it anew
        return np.array(environment.make("DeepSea-bsuite", options).gymnax.action_mapping)

    usual = drawn('{"size": 9}')
    with jax.threefry_partitionable(False), jax.default_prng_impl("rbg"):
        assert (drawn('{"size":9}') == usual).all()


def test_an_option_of_jax_that_cannot_be_pinned_is_refused():
    jax.config.update("jax_random_seed_offset", 1)
    try:
        with pytest.raises(InputError, match="JAX_RANDOM_SEED_OFFSET is set"), numerics.pinned():
            pass
    finally:
        jax.config.update("jax_random_seed_offset", 0)


@pytest.mark.thorough
def test_a_wrapper_that_leaves_the_last_observation_trains_like_one_that_does_not():
    class Consistent(Viewed):
        def step(self, key, state, action, params):
            *rest, info = super().step(key, state, action, params)
            return *rest, info | {"final_observation": self.view(info["final_observation"])}

    small = {"hidden": [8], "steps": 600, "seeds": 2, "max_episode_steps": 15}
    first, second = (
        train(small | {"env": kind(CartPole(), jnp.negative)}) for kind in (Viewed, Consistent)
    )

    assert (first["length"] == 15).any()
    assert first["digest"].values.tolist() == second["digest"].values.tolist()
