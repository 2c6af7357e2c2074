import numpy as np
import pytest
from numpy.testing import assert_allclose

from acrobot_jax import PQN
from acrobot_jax.agents import pqn
from acrobot_jax.parts import returns
from acrobot_jax.parts.events import Clock
from tests.agents.helpers import CHAIN, at, history, prepared, quick_jit, to_numpy


def mixture_of_n_step_returns(rewards, next_values, terminated, ended, gamma, trace):
    """The forward view: each n-step return has weight (1 - λ) λ^(n-1), and the longest the rest."""
    for start in range(len(rewards)):
        stop = next((t for t in range(start, len(rewards)) if ended[t]), len(rewards) - 1)
        total = 0
        for n, last in enumerate(range(start, stop + 1), 1):
            n_step = sum(gamma**k * rewards[start + k] for k in range(n))
            n_step += 0 if terminated[last] else gamma**n * next_values[last]
            total += trace ** (n - 1) * (1 if last == stop else 1 - trace) * n_step
        yield total


@pytest.mark.parametrize("trace", [0, 0.65, 1])
def test_lambda_returns_are_the_mixture_of_n_step_returns(trace):
    rng = np.random.default_rng(0)
    rewards, values = np.float32(rng.normal(size=(2, 20, 8)))
    ended = rng.random((20, 8)) < 0.2
    columns = rewards, values, ended & (rng.random((20, 8)) < 0.5), ended

    ours = quick_jit(returns.lambda_returns)(*columns, 0.9, trace)

    each = [mixture_of_n_step_returns(*(c[:, e] for c in columns), 0.9, trace) for e in range(8)]
    assert_allclose(ours.T, [list(one) for one in each], atol=1e-5)


@pytest.mark.parametrize(("span", "expected"), [(False, [1, 0.55, 0.1]), (500, [1, 0.82, 0.1])])
def test_epsilon_falls_over_its_span_or_a_share_of_the_budget(span, expected):
    settings = prepared(PQN(env=CHAIN, steps=1000, epsilon_end=0.1, epsilon_span=span))
    clocks = [Clock(np.int32(steps), np.int32(0)) for steps in (0, 100, 600)]
    assert_allclose([pqn.epsilon(settings, clock) for clock in clocks], expected, rtol=1e-6)


def test_epsilon_falls_in_a_loop_that_has_no_budget():
    halfway = Clock(np.int32(PQN.default_budget["steps"] // 10), np.int32(0))
    assert pqn.epsilon(prepared(PQN(env=CHAIN, epsilon_end=0)), halfway) == pytest.approx(0.5)


@pytest.mark.thorough
def test_it_learns_the_chains_optimal_values_from_random_play():
    own = {"hidden": [], "gamma": 0.8, "q_lambda": 0, "epsilon_end": 1, "value_scale": 2}
    own |= {"num_envs": 8, "rollout_steps": 8, "minibatches": 2, "learning_rate": 0.03}
    settings = prepared(PQN(env=CHAIN, steps=64 * 200, **own))
    _, states, _ = to_numpy(quick_jit(lambda: history(settings, 0, 200))())

    learned = pqn.q_values(settings, at(states, -1).params, np.eye(3, dtype="float32"))

    assert_allclose(learned, [[0.512, 0.64], [0.512, 0.8], [0.64, 1]], atol=0.02)
