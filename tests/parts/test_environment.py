import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from acrobot_jax import InputError, Random, agents
from acrobot_jax.parts import environment, replay, rollouts, streams
from tests.agents.chain import LEFT, RIGHT
from tests.agents.helpers import CHAIN, at, prepared, quick_jit, to_numpy

FIELDS = {
    "Acrobot-v1": ("joint_angle1", "joint_angle2", "velocity_1", "velocity_2"),
    "CartPole-v1": ("x", "x_dot", "theta", "theta_dot"),
}
RANGES = {"Acrobot-v1": [3.1, 3.1, 4, 8], "CartPole-v1": [2.39, 2, 0.2, 2]}


@quick_jit
def step_from(settings, states, actions):
    key = streams.key_for(0)
    episodes = environment.reset(settings.task, key, len(states))
    state = episodes.state.replace(**dict(zip(FIELDS[settings.env], states.T, strict=True)))
    return environment.step(settings.task, episodes._replace(state=state), actions, key)[1]


@pytest.mark.parametrize(
    ("name", "physics", "in_gymnasium"),
    [
        ("Acrobot-v1", {}, {}),
        ("Acrobot-v1", {"link_mass_2": 1.5, "dt": 0.1}, {"LINK_MASS_2": 1.5, "dt": 0.1}),
        ("Acrobot-v1", {"link_length_1": 0.7}, {"LINK_LENGTH_1": 0.7}),
        ("Acrobot-v1", {"max_vel_2": 2}, {"MAX_VEL_2": 2}),
        ("CartPole-v1", {}, {}),
        ("CartPole-v1", {"masscart": 2}, {"total_mass": 2.1}),
        (
            "CartPole-v1",
            {"masspole": 0.5, "length": 2},
            {"masspole": 0.5, "length": 2, "total_mass": 1.5, "polemass_length": 1},
        ),
    ],
)
def test_a_step_matches_gymnasium(name, physics, in_gymnasium):
    oracle = gymnasium.make(name).unwrapped
    vars(oracle).update(in_gymnasium)
    rng = np.random.default_rng(0)
    states = np.float32(rng.uniform(-1, 1, (300, 4)) * RANGES[name])
    actions = rng.integers(oracle.action_space.n, size=300, dtype="int32")
    expected = []
    for state, action in zip(states, actions, strict=True):
        oracle.reset(seed=0)
        oracle.state = np.float64(state)
        expected.append(oracle.step(action)[:3])
    observation, reward, terminated = map(np.array, zip(*expected, strict=True))

    ours = to_numpy(step_from(prepared(Random(env=name, env_params=physics)), states, actions))

    assert 0 < terminated.sum() < 300
    assert_allclose(ours.next_observation, observation, atol=3e-5)
    assert ours.reward.tolist() == reward.tolist()
    assert ours.terminated.tolist() == terminated.tolist()


@quick_jit
def _walk(settings, choices):
    key = streams.key_for(0)
    start = environment.reset(settings.task, key, 1)
    first_cell = start.state.replace(position=np.int32([0]))
    start = start._replace(state=first_cell, observation=np.float32([[1, 0, 0]]))

    def step(carry, choice):
        episodes, transition = environment.step(settings.task, carry[0], choice[None], key)
        return (episodes, replay.add(carry[1], transition)), transition

    empty = replay.init(replay.Layout(8, 1, 3, "float32", settings.shortest_timeout), 8)
    (_, memory), transitions = jax.lax.scan(step, (start, empty), choices)
    return transitions, replay.read(memory, np.arange(8), gamma=0.5)


def walk(choices, **settings):
    """Eight steps along the chain from its first cell, as they happen and as they are replayed."""
    settings = prepared(Random(env=CHAIN, env_params={"step_reward": -1}, **settings))
    transitions, batch = to_numpy(_walk(settings, np.int32(choices)))
    return at(transitions, slice(None), 0), batch


def test_an_action_repeats_from_each_multiple_of_the_step_within_its_episode():
    seen, _ = walk([0, 1, 1, 1, 0, 0, 1, 1], action_repeat=3, max_episode_steps=5)
    assert seen.chosen.tolist() == [1, 0, 0, 1, 0, 1, 0, 0]
    assert seen.action.tolist() == [0, 0, 0, 1, 1, 0, 0, 0]
    assert seen.length.tolist() == [1, 2, 3, 4, 5, 1, 2, 3]
    assert seen.score.tolist() == [-1, -2, -3, -4, -5, -1, -2, -3]


def test_the_fifth_transition_under_a_limit_of_five_bootstraps():
    seen, batch = walk([LEFT] * 8, max_episode_steps=5)
    assert np.flatnonzero(seen.ended).tolist() == [4]
    assert batch.discount.tolist() == [0.5] * 8


def test_a_goal_on_the_limits_own_step_does_not_bootstrap():
    _, batch = walk([LEFT, LEFT, RIGHT, RIGHT, RIGHT, LEFT, LEFT, LEFT], max_episode_steps=5)
    assert batch.discount.tolist() == [0.5] * 4 + [0] + [0.5] * 3


def test_the_stored_next_observation_of_a_last_step_is_the_true_one():
    _, batch = walk([RIGHT] * 8, max_episode_steps=5)
    assert batch.next_observation[2].tolist() == [0, 0, 0]  # the goal, where no episode starts
    assert batch.observation[3].sum() == 1


def test_physics_that_blows_up_scores_nan():
    settings = prepared(Random(env="Acrobot-v1", env_params={"dt": 1e30}))
    seen = step_from(settings, np.ones((300, 4), "float32"), np.zeros(300, "int32"))
    assert np.isnan(seen.score).all()


def test_whole_episodes_stop_at_each_copys_own_end():
    settings = prepared(Random(env=CHAIN, env_params={"step_reward": -1}))

    def go_right(observations, key):
        return np.full(len(observations), RIGHT)

    @quick_jit
    def play(key):
        arguments = settings.task, go_right, key, 16
        return *rollouts.whole_episodes(*arguments), rollouts.scores(*arguments)

    transitions, played, scores = to_numpy(play(streams.key_for(0)))
    distance = 3 - transitions.observation[0].argmax(1)
    assert set(distance) == {1, 2, 3}
    assert played.tolist() == (np.arange(6)[:, None] < distance).tolist()
    assert scores.tolist() == (2 - distance).tolist()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": "Acrobat-v1"}, "did you mean 'Acrobot-v1'"),
        ({"env": "python:Mine()"}, "pass the object as `env`"),
        ({"env_params": {"link_mas_2": 1}}, "did you mean 'env_params.link_mass_2'"),
        ({"env_params": {"dt": True}}, "env_params.dt = True: must be a number"),
        ({"env_params": {"max_steps_in_episode": 9}}, "set max_episode_steps instead"),
        ({"env": "CartPole-v1", "env_params": {"total_mass": 2}}, "unknown setting"),
        ({"env": "MemoryChain-bsuite", "env_params": {"memory_length": 1.5}}, "a whole number"),
        ({"env": "MemoryChain-bsuite", "env_params": {"memory_length": 2**31}}, "fit int32"),
    ],
)
def test_what_an_environment_cannot_take_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        agents.resolve(Random(**changes))
