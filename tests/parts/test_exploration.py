import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from acrobot_jax.agents import dqn
from acrobot_jax.parts import exploration, streams
from acrobot_jax.parts.events import Clock
from acrobot_jax.parts.streams import Purpose
from acrobot_jax.settings.sources import read_experiment
from tests.agents.helpers import plain_dqn, prepared, quick_jit, to_numpy


def epsilons(settings, times):
    """The clock that the schedule must ignore stands still."""
    times, still = np.int32(times), np.full(len(times), 77, "int32")
    clock = Clock(times, still) if settings.epsilon_unit == "step" else Clock(still, times)
    return np.array(quick_jit(dqn.epsilon)(prepared(settings), clock))


def test_the_studys_schedule():
    case_a = read_experiment("five-cases").configurations()[0].settings
    values = epsilons(case_a, [0, 1, 799, 800, 801, 810, 2499])
    assert_allclose(values, [0.9, 0.899, 0.101, 0.1, 0.09, 0.1 * 0.9**10, 0], rtol=1e-5)


@pytest.mark.parametrize("unit", ["step", "episode"])
def test_a_linear_schedule_stays_at_its_end(unit):
    settings = plain_dqn(epsilon_unit=unit, epsilon_end=0.2, epsilon_span=100)
    assert_allclose(epsilons(settings, [0, 25, 100, 2 * 10**9]), [1, 0.8, 0.2, 0.2], rtol=1e-6)


@pytest.mark.parametrize("unit", ["step", "episode"])
def test_a_multiplicative_schedule_stops_at_its_end(unit):
    settings = plain_dqn(
        epsilon_schedule="multiplicative", epsilon_unit=unit, epsilon_decay=0.995, epsilon_end=0.01
    )
    expected = [1, 0.995, 0.995**918, 0.01]
    assert_allclose(epsilons(settings, [0, 1, 918, 919]), expected, rtol=1e-4)


def test_a_schedule_by_step_starts_after_the_warm_up():
    settings = plain_dqn(warmup_steps=50, epsilon_end=0, epsilon_span=100)
    assert_allclose(epsilons(settings, [0, 50, 75, 150]), [1, 1, 0.75, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("epsilon", "shares"), [(0.0, [0, 1, 0]), (0.3, [0.1, 0.8, 0.1]), (1.0, [1 / 3] * 3)]
)
def test_epsilon_greedy_frequencies(epsilon, shares):
    values = np.tile(np.float32([1, 3, 2]), (30_000, 1))
    actions = quick_jit(exploration.epsilon_greedy)(values, epsilon, streams.key_for(0))
    assert_allclose(np.bincount(actions, minlength=3) / 30_000, shares, atol=0.01)


@quick_jit
def bits(seed):
    """`[purpose, step]`"""
    roots = streams.init(streams.key_for(seed))

    def draw(purpose, step):
        return jax.random.bits(streams.at(roots, purpose, step), (), "uint32")

    return jax.vmap(jax.vmap(draw, (None, 0)), (0, None))(np.int32(list(Purpose)), np.arange(50))


def test_known_draws():
    """If these change, so does every seeded result."""
    first = [178632271, 1261904507, 911820474, 1320554701, 3461563689, 2699454116]
    assert to_numpy(bits(np.uint32(0)))[:, 1].tolist() == first
    assert to_numpy(bits(np.uint32(2**32 - 1)))[0, :2].tolist() == [2416800699, 1897667707]


def test_no_two_seeds_purposes_or_steps_share_a_draw():
    drawn = np.array([bits(np.uint32(seed)) for seed in (0, 1, 2**31)])
    assert len(np.unique(drawn)) == drawn.size


def test_the_default_generator_does_not_matter():
    expected = to_numpy(bits(np.uint32(0))).tolist()
    with jax.default_prng_impl("rbg"), jax.threefry_partitionable(False):
        assert to_numpy(bits(np.uint32(0))).tolist() == expected
