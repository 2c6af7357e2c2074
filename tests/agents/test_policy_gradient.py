"""REINFORCE and the actor-critic with tabular policies, whose gradients NumPy can write down."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from acrobot_jax import ActorCritic, Reinforce
from acrobot_jax.agents import actor_critic, on_policy, reinforce
from acrobot_jax.parts import streams
from acrobot_jax.parts.environment import Transition
from tests.agents.helpers import CHAIN, at, history, prepared, quick_jit, to_numpy

TABULAR = {"env": CHAIN, "hidden": [], "initializer": "glorot", "scale_observations": False}
TABULAR |= {"gamma": 0.8, "learning_rate": 0.1, "learning_rate_decay": 0, "max_grad_norm": False}
CRITIC = {"gae_lambda": 0.5, "value_scale": 2, "entropy_weight": 0.1}
CELLS = np.eye(3, dtype="float32")
LOGITS = np.float32([[0, 1], [2, 0], [0.5, -1]])
VALUES = np.float32([[1], [2], [4]])

# One copy: an episode that terminates after three steps, then two steps up to a time limit.
CELL, ACTION, CHOSEN = [0, 1, 2, 1, 0], [1, 1, 1, 0, 1], np.array([1, 0, 1, 1, 1], bool)
ROLLOUT = Transition(
    observation=CELLS[CELL][:, None],
    action=np.int32(ACTION)[:, None],
    chosen=CHOSEN[:, None],
    reward=np.float32([10, 0, -50, 1, 2])[:, None],
    next_observation=CELLS[[1, 2, 2, 0, 1]][:, None],
    terminated=np.isin(range(5), [2])[:, None],
    ended=np.isin(range(5), [2, 4])[:, None],
    score=None,
    length=None,
)


def table(kernel):
    return {"output": {"kernel": kernel, "bias": np.zeros(kernel.shape[1], "float32")}}


def score_function(credit):
    """The sum of credit × the gradient of log π(action | cell) with respect to the table."""
    return CELLS[CELL].T @ (credit[:, None] * (np.eye(2)[ACTION] - softmax(LOGITS, 1)[CELL]))


def test_reinforces_gradient():
    settings = prepared(Reinforce(**TABULAR))
    played = np.array([1, 1, 1, 0, 0], bool)[:, None]
    gradient = quick_jit(jax.grad(reinforce.surrogate, 1))(settings, table(LOGITS), ROLLOUT, played)
    # The two choices played have returns -22 and -50, which standardize to 1 and -1.
    expected = -score_function(np.array([1, 0, -1, 0, 0])) / 2
    assert_allclose(gradient["output"]["kernel"], expected, atol=1e-6)


@pytest.mark.parametrize("clip", [0.2, False])
def test_the_actor_critics_gradients_on_a_fresh_rollout(clip):
    settings = prepared(ActorCritic(**TABULAR, **CRITIC, clip=clip))
    state = actor_critic.State(table(LOGITS), table(VALUES / 2), *[None] * 5)

    @quick_jit
    def gradients(state):
        samples = actor_critic.assess(settings, state, ROLLOUT)
        return (
            jax.grad(actor_critic.actor_loss, 1, has_aux=True)(settings, state.params, samples)[0],
            jax.grad(actor_critic.critic_loss, 1)(settings, state.critic, samples),
        )

    of_actor, of_critic = (tree["output"]["kernel"] for tree in gradients(state))

    # The TD errors are 10.6, 1.2, -54, -0.2 and 2.6, and γλ is 0.4.
    advantage = np.array([10.6 + 0.4 * -20.4, -20.4, -54, -0.2 + 0.4 * 2.6, 2.6])
    credit = CHOSEN * (advantage - advantage.mean()) / advantage.std()
    p = softmax(LOGITS, 1)
    of_entropy = -p * (np.log(p) - (p * np.log(p)).sum(1, keepdims=True))
    visits = CHOSEN @ CELLS[CELL]
    expected = -(score_function(credit) + 0.1 * visits[:, None] * of_entropy) / 5
    assert_allclose(of_actor, expected, atol=1e-6)
    assert_allclose(of_critic[:, 0], -advantage @ CELLS[CELL] / 5, rtol=1e-5)


def test_the_actor_critics_metrics_on_a_policy_that_has_moved():
    settings = prepared(ActorCritic(**TABULAR, **CRITIC, clip=0.2))
    moved = LOGITS + np.float32([[0, 0.1], [0, 0], [1, 0]])
    old, new = (np.log(softmax(logits, 1))[CELL, ACTION] for logits in (LOGITS, moved))
    advantage, target = np.float32([1, 2, -1, 3, 0.5]), np.float32([1, 2, 3, 4, 5])
    samples = actor_critic.Samples(CELLS[CELL], np.int32(ACTION), CHOSEN, old, advantage, target)

    @quick_jit
    def measured(key):
        state = actor_critic.init(settings, key)._replace(
            params=table(moved), critic=table(VALUES / 2)
        )
        return actor_critic.learn(actor_critic.PIECES, settings, state, samples)[1]

    ratio, p = np.exp(new - old), softmax(moved, 1)[CELL]
    entropy = -(p * np.log(p)).sum(1)
    surrogate = np.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage)
    assert to_numpy(measured(streams.key_for(0))) == pytest.approx(
        {
            "actor_loss": -(CHOSEN * (surrogate + 0.1 * entropy)).mean(),
            "critic_loss": (((VALUES[CELL, 0] - target) / 2) ** 2).mean(),
            "entropy": entropy[CHOSEN].mean(),
            "kl": (ratio - 1 - np.log(ratio))[CHOSEN].mean(),
            "clipped_share": 1 / 4,
        },
        rel=1e-5,
    )


def test_a_partition_uses_every_sample_once_and_favours_no_part():
    parts = quick_jit(
        lambda key: jax.vmap(lambda k: on_policy.partition(k, 12, 3))(jax.random.split(key, 3000))
    )(streams.key_for(0))
    parts = np.array(parts)
    assert parts.shape == (3000, 3, 4)
    assert (np.sort(parts.reshape(3000, 12)) == np.arange(12)).all()
    assert_allclose(np.bincount(parts[:, 0].ravel()) / 3000, 1 / 3, atol=0.03)
    assert len(np.unique(parts, axis=0)) == 3**4


def test_reinforce_learns_the_chain_and_counts_only_the_steps_played():
    own = {"env_params": {"step_reward": -1}, "episodes_per_update": 8}
    settings = prepared(Reinforce(**TABULAR, **own))
    _, states, events = to_numpy(quick_jit(lambda: history(settings, 0, 60))())
    last = at(states, -1)

    assert (events.ended.reshape(60, 8, -1).sum(2) == 1).all()
    assert last.clock == (events.length[events.ended].sum(), 60 * 8)
    logits = last.params["output"]["kernel"] + last.params["output"]["bias"]
    assert (softmax(logits, 1)[:, 1] > 0.9).all()


@pytest.mark.thorough
def test_the_actor_critic_learns_the_chain_and_its_values():
    own = {"num_envs": 4, "rollout_steps": 8, "epochs": 2, "minibatches": 2, "clip": 0.2}
    own |= {"steps": 32 * 100, "learning_rate_decay": 1, "entropy_weight": 0}
    settings = prepared(ActorCritic(**TABULAR | CRITIC | own))
    _, states, events = to_numpy(quick_jit(lambda: history(settings, 0, 100))())
    last = at(states, -1)

    assert last.clock == (3200, events.ended.sum())
    assert last.actor_optimizer.count == last.critic_optimizer.count == 100 * 2 * 2
    values = 2 * (last.critic["output"]["kernel"] + last.critic["output"]["bias"])
    assert_allclose(values[:, 0], [0.64, 0.8, 1], atol=0.03)
