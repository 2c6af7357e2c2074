import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from acrobot_jax import BruteForce, Genetic, HandRule, Random, agents
from acrobot_jax.agents import search
from acrobot_jax.parts import environment, streams
from acrobot_jax.parts.streams import Purpose
from tests.agents.helpers import CHAIN, at, history, prepared, quick_jit, to_numpy

SEARCH = {"env": CHAIN, "env_params": {"step_reward": -1}, "max_episode_steps": 6, "hidden": []}
SEARCH |= {"population": 8, "episodes_per_candidate": 5, "weight_scale": 1}


def play(weights, cell):
    """The score and length of a greedy episode. Flat weights hold the bias, then the kernel."""
    moves = np.where((weights[:2] + weights[2:].reshape(3, 2)).argmax(1), 1, -1)
    for length in range(1, 7):
        cell = max(cell + moves[cell], 0)
        if cell == 3:
            return 2 - length, length
    return -6, 6


@pytest.mark.parametrize(
    ("settings", "survivors"),
    [(BruteForce(**SEARCH), 1), (Genetic(**SEARCH, elites=3, mutation_scale=0.5), 3)],
    ids=["brute force", "genetic"],
)
def test_a_generation_keeps_the_fittest_and_counts_every_step(settings, survivors):
    settings = prepared(settings)
    state, states, events = to_numpy(quick_jit(lambda: history(settings, 0, 6))())

    @quick_jit
    def starts(roots, steps):
        key = streams.split(streams.at(roots, Purpose.ENVIRONMENT, steps), 2)[0]
        return environment.reset(settings.task, key, 5).state.position

    for generation in range(6):
        cells = starts(state.streams, state.clock.steps).tolist()
        scores, lengths = np.array([[play(w, cell) for cell in cells] for w in state.population]).T
        ranking = sorted(range(8), key=lambda candidate: -scores[:, candidate].sum())
        following, logged = at(states, generation), at(events, generation)

        assert_array_equal(following.population[:survivors], state.population[ranking[:survivors]])
        assert not np.isin(following.population[survivors:], state.population).any()
        assert_array_equal(following.params["output"]["bias"], state.population[ranking[0], :2])
        assert following.clock == (state.clock.steps + lengths.sum(), generation + 1)
        assert logged.steps.sum() == lengths.sum()
        assert logged.score[logged.ended].tolist() == [scores[0, 0]]
        assert logged.length[logged.ended].tolist() == [lengths[0, 0]]
        state = following


RANKED = np.repeat(np.arange(40, dtype="float32")[:, None], 500, 1)  # each weight is its rank


def test_a_child_mixes_two_elites_evenly():
    settings = prepared(Genetic(population=40, elites=3, mutation_scale=0))
    children = np.array(quick_jit(search.evolve)(settings, RANKED, streams.key_for(0)))[3:]
    shares = [np.unique(child, return_counts=True)[1] / 500 for child in children]
    assert set(children.ravel()) == {0, 1, 2}
    assert {len(share) for share in shares} == {1, 2}
    assert_allclose([share[0] for share in shares if len(share) == 2], 0.5, atol=0.1)


def test_mutations_and_fresh_weights_have_their_scales():
    settings = prepared(Genetic(population=40, elites=1, mutation_scale=0.3, weight_scale=2))
    for breed, scale in [(search.evolve, 0.3), (search.redraw, 2)]:
        children = np.array(quick_jit(breed)(settings, RANKED, streams.key_for(0)))[1:]
        assert_allclose([children.mean(), children.std()], [0, scale], atol=0.03 * scale)


def test_the_hand_rule_pushes_left_only_when_the_angle_is_negative():
    agent, settings = agents.build(HandRule(env="cartpole-v1"))
    observations = np.float32([[9, 9, -1e-6, 9], [-9, -9, 0, -9], [-9, -9, 1e-6, -9]])

    def act(key):
        return agent.act(settings, agent.init(settings, key).params, observations, key)

    assert quick_jit(act)(streams.key_for(0)).tolist() == [0, 1, 1]


def test_the_hand_rule_scores_what_it_does_in_gymnasium():
    settings = prepared(HandRule(env="CartPole-v1", max_episode_steps=200))
    events = to_numpy(quick_jit(lambda: history(settings, 0, 23_000)[2])())
    scores = events.score[events.ended][:500]
    assert len(scores) == 500
    assert scores.mean() == pytest.approx(42.1, abs=1.3)
    assert scores.std() == pytest.approx(8.83, abs=1)


def test_the_random_agent_draws_each_action_afresh():
    settings = prepared(Random(env=CHAIN))
    actions = np.ravel(quick_jit(lambda: history(settings, 0, 8000)[1].episodes.action)())
    assert_allclose(np.bincount(2 * actions[1:] + actions[:-1]) / 8000, 0.25, atol=0.02)
