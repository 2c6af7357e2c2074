"""With each option alone, and all together, DQN reaches the Q-values of the chain."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from acrobot_jax import agents
from acrobot_jax.agents import dqn
from acrobot_jax.parts import streams
from tests.agents.helpers import EVERY_OPTION, plain_dqn, quick_jit

CALLS, STEP_REWARD = 2000, -0.1
BASE = {
    "env_params": {"step_reward": STEP_REWARD},
    "max_episode_steps": 1000,
    "activation": "tanh",
    "learning_rate": 0.02,
    "learning_rate_decay": 1,
    "replay_capacity": 8000,
}
# Each list is one compilation: its members differ in traced settings only.
OPTIONS = {
    "plain": [
        {},
        {"max_episode_steps": 2},  # most episodes time out, and must bootstrap
        {"learning_rate": 0.005, "learning_rate_decay": 0},
        {"warmup_steps": 300},
        {"replay_capacity": 200},
        {"epsilon_end": 0.5, "epsilon_span": 500},
        {"gamma": 0.5},
    ],
    "target network": [
        {"target_network": True, "target_period": 50},
        {"target_network": True, "target_period": 1, "target_rate": 0.05},
    ],
    "double q": [{"target_network": True, "double_q": True}],
    "dueling": [{"dueling": True}],
    "n-step": [{"n_step": 2}],
    "prioritized": [{"prioritized": True}],
    "quantiles": [{"quantiles": 5}],
    "huber": [{"huber_delta": 0.1}],
    "clipping": [{"max_grad_norm": 0.1}],
    "layer norm": [{"layer_norm": True}],
    "update period": [{"update_period": 3}],
    "updates per step": [{"updates_per_step": 2}],
    "environments": [{"num_envs": 3}],
    "terminal reward": [{"terminal_reward": 1.5}],
    "multiplicative by episode": [
        {
            "epsilon_schedule": "multiplicative",
            "epsilon_unit": "episode",
            "epsilon_decay": 0.99,
            "epsilon_end": 0.5,
        }
    ],
    # The n-step returns are skewed, so their mean needs full weights and sharp quantiles.
    "all": [EVERY_OPTION | {"priority_beta": 1, "quantiles": 16, "huber_delta": 0.01}],
}


def known_values(gamma, goal_reward=1.0, n_step=1):
    """By value iteration. The later steps of an n-step window follow the random behaviour."""
    following = np.array([[0, 1], [0, 2], [1, 3]])
    reward = np.where(following == 3, goal_reward, STEP_REWARD)
    q = np.zeros((3, 2))
    for _ in range(200):
        value = q.max(1)
        for _ in range(n_step):
            q = reward + gamma * np.append(value, 0)[following]
            value = q.mean(1)
    return q


def test_the_oracle_gives_the_values_worked_out_by_hand():
    assert_allclose(known_values(0.8), [[0.268, 0.46], [0.268, 0.7], [0.46, 1]])


def learned_values(settings):
    first = dqn.init(settings, streams.key_for(0))
    last, _ = jax.lax.scan(lambda state, _: dqn.AGENT.step(settings, state), first, length=CALLS)
    return dqn.q_values(settings, last.params, np.eye(3, dtype="float32"))


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.thorough
def test_dqn_reaches_the_known_values(option):
    sweep = [plain_dqn(**BASE | changes) for changes in OPTIONS[option]]
    sweep = [settings.replace(steps=CALLS * settings.stride) for settings in sweep]
    if len(sweep) == 1:
        learned = [quick_jit(learned_values)(agents.build(sweep[0])[1])]
    else:
        learned = quick_jit(jax.vmap(learned_values))(agents.stack(sweep))

    for s, values in zip(sweep, np.array(learned), strict=True):
        noisy_targets = s.n_step > 1
        expected = known_values(s.gamma, s.terminal_reward or 1, s.n_step)
        assert_allclose(values, expected, atol=0.04 if noisy_targets else 0.01)
