"""Whole DQN steps against NumPy and Gymnasium, which share only the random draws with them."""

import functools

import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from acrobot_jax import agents
from acrobot_jax.agents import dqn
from acrobot_jax.parts import replay, streams
from acrobot_jax.parts.streams import Purpose
from acrobot_jax.settings.sources import read_experiment
from tests.agents.helpers import at, history, plain_dqn, quick_jit, to_numpy

BATCH, STEPS = 32, 48
LAYERS = ("hidden_0", "hidden_1", "output")
SMALL = {"hidden": [8, 8], "max_episode_steps": 7, "replay_capacity": 20}


def study(**changes):
    case_a = read_experiment("five-cases").configurations()[0].settings
    return case_a.replace(**SMALL | {"epsilon_span": 3} | changes)


def modern(**changes):
    own = {"env": "Acrobot-v1", "batch_size": BATCH, "steps": STEPS, "update_period": 4}
    own |= {"target_network": True, "target_period": 10, "learning_rate": 0.01}
    own |= {"epsilon_end": 0.1, "epsilon_span": 30, "terminal_reward": -1, "max_grad_norm": 1e6}
    return plain_dqn(**SMALL | own | changes)


# A family is one compilation. Each run in it is a seed and its settings.
FAMILIES = {
    "study": {
        "every step": (0, study()),
        "action repeat": (0, study(action_repeat=4)),
        "random": (0, study(epsilon_start=1, epsilon_end=1, epsilon_decay=1)),
        "random, another seed": (1, study(epsilon_start=1, epsilon_end=1, epsilon_decay=1)),
    },
    "modern": {
        "periodic target": (2, modern()),
        "polyak": (2, modern(target_period=1, target_rate=0.1)),
        "warm-up": (2, modern(warmup_steps=16)),
        "terminal reward": (2, modern(terminal_reward=-10)),
        "clipping and decay": (2, modern(max_grad_norm=1, learning_rate_decay=0.5)),
    },
}


@functools.cache
def trained(family):
    seeds, sweep = zip(*FAMILIES[family].values(), strict=True)

    def train(settings, seed):
        """With each state's target as the next step will use it."""
        first, states, events = history(settings, seed, STEPS // settings.update_period)
        return first, jax.vmap(functools.partial(dqn.follow_target, settings))(states), events

    runs = to_numpy(quick_jit(jax.vmap(train))(agents.stack(sweep), np.uint32(seeds)))
    return {name: at(runs, lane) for lane, name in enumerate(FAMILIES[family])}


@quick_jit
def draws(roots):
    """By step: the exploration coin and pick, the sampler's bits, and the next start state."""
    import gymnax

    env, params = gymnax.make("Acrobot-v1")

    def of_step(step):
        key = functools.partial(streams.at, roots, step=step)
        _, start = env.reset_env(jax.random.split(key(Purpose.ENVIRONMENT))[1], params)
        return (
            jax.random.uniform(key(Purpose.EXPLORATION), (2,)),
            jax.random.bits(key(Purpose.SAMPLING), (BATCH,)),
            start,
        )

    return jax.vmap(of_step)(np.arange(STEPS + 1))


def as_list(params):
    return [np.float64(params[layer][part]) for layer in LAYERS for part in ("kernel", "bias")]


def forward(weights, inputs):
    w0, b0, w1, b1, w2, b2 = weights
    first = np.maximum(inputs @ w0 + b0, 0)
    second = np.maximum(first @ w1 + b1, 0)
    return inputs, first, second, second @ w2 + b2


def loss_and_gradients(s, weights, target, batch):
    observation, action, reward, following, terminal = map(np.array, zip(*batch, strict=True))
    wanted = reward + s.gamma * ~terminal * forward(target, following)[-1].max(1)
    *inputs, values = forward(weights, observation)
    errors = np.eye(3)[action] * (values - wanted[:, None])
    count = errors.size if s.average_loss_over_actions else len(errors)
    signal, gradients = 2 * errors / count, []
    for kernel, below in zip(weights[-2::-2], inputs[::-1], strict=True):
        gradients = [below.T @ signal, signal.sum(0), *gradients]
        signal = signal @ kernel.T * (below > 0)
    taken = values[range(len(action)), action]
    metrics = {"q_mean": taken.mean(), "td_error": np.abs(wanted - taken).mean()}
    return (errors**2).sum() / count, gradients, metrics


class Adam:
    def __init__(self, size, epsilon):
        self.mean, self.square, self.count, self.epsilon = [0] * size, [0] * size, 0, epsilon

    def descend(self, weights, gradients, rate):
        self.count += 1
        for i, gradient in enumerate(gradients):
            self.mean[i] = 0.9 * self.mean[i] + 0.1 * gradient
            self.square[i] = 0.999 * self.square[i] + 0.001 * gradient**2
            spread = np.sqrt(self.square[i] / (1 - 0.999**self.count)) + self.epsilon
            yield weights[i] - rate * self.mean[i] / (1 - 0.9**self.count) / spread


def place(env, state):
    env.state = np.ravel(
        [state.joint_angle1, state.joint_angle2, state.velocity_1, state.velocity_2]
    ).astype(float)
    return env._get_ob()


def numpy_dqn(s, first):
    """Yields the weights, the target's, the loss and the metrics after each agent step."""
    uniform, bits, starts = to_numpy(draws(first.streams))
    env = gymnasium.make("Acrobot-v1").unwrapped
    observation = place(env, first.episodes.state)
    weights = target = as_list(first.params)
    adam, memory, episode, length, copy_due = Adam(6, s.adam_epsilon), {}, 0, 0, False
    epsilons = []
    for t in range(STEPS):
        time = episode if s.epsilon_unit == "episode" else max(t - s.warmup_steps, 0)
        epsilon = np.interp(time, [0, s.epsilon_span], [s.epsilon_start, s.epsilon_end])
        epsilon *= s.epsilon_decay ** max(time - s.epsilon_span, 0)
        epsilons.append(epsilon)
        if length % s.action_repeat == 0:
            coin, pick = uniform[t]
            action = int(3 * pick) if coin < epsilon else forward(weights, observation)[-1].argmax()
        following, reward, goal, _, _ = env.step(action)
        length += 1
        ended = goal or length == s.max_episode_steps
        reward = s.terminal_reward if ended and s.terminal_reward is not None else reward
        terminal = goal if s.bootstrap_timeouts else ended
        memory[t % s.replay_capacity] = (observation, action, reward, following, terminal)
        observation = place(env, at(starts, t)) if ended else following
        episode, length = (episode + 1, 0) if ended else (episode, length)

        steps, loss, metrics = t + 1, None, {"q_mean": np.nan, "td_error": np.nan}
        copy_due |= steps % s.target_period == 0
        if steps % s.update_period:
            continue
        if steps >= s.warmup_steps:
            batch = [memory[draw % len(memory)] for draw in bits[steps].tolist()]
            judge = target if s.target_network else weights
            loss, gradients, metrics = loss_and_gradients(s, weights, judge, batch)
            norm = np.sqrt(sum((gradient**2).sum() for gradient in gradients))
            gradients = [g * min(1, (s.max_grad_norm or np.inf) / norm) for g in gradients]
            rate = s.learning_rate * (1 - s.learning_rate_decay * steps / STEPS)
            weights = list(adam.descend(weights, gradients, rate))
        if copy_due:
            target = [t + s.target_rate * (w - t) for w, t in zip(weights, target, strict=True)]
            copy_due = False
        yield weights, target, loss, metrics | {"epsilon": np.mean(epsilons[-s.update_period :])}


@pytest.mark.parametrize(("family", "name"), [(f, n) for f in FAMILIES for n in FAMILIES[f]])
def test_every_step_matches_numpy(family, name):
    settings = FAMILIES[family][name][1]
    first, states, events = trained(family)[name]
    expected = list(numpy_dqn(settings, first))

    assert len(expected) == len(events.loss)
    for call, (weights, target, loss, metrics) in enumerate(expected):
        ours = as_list(at(states.params, call))
        if settings.target_network:
            ours, weights = ours + as_list(at(states.target, call)), weights + target
        for actual, wanted in zip(ours, weights, strict=True):
            assert_allclose(actual, wanted, atol=2e-5, err_msg=f"call {call}")
        assert events.updated[call] == (loss is not None)
        assert events.loss[call] == pytest.approx(loss or 0, rel=1e-3)
        assert at(events.metrics, call) == pytest.approx(metrics, rel=1e-3, abs=1e-5, nan_ok=True)


def test_a_target_period_of_10_with_an_update_every_4_steps_copies_at_the_next_update():
    _, states, _ = trained("modern")["periodic target"]
    copied = (states.target["output"]["bias"] == states.params["output"]["bias"]).all(1)
    assert states.clock.steps[copied].tolist() == [12, 20, 32, 40]


def test_warming_up_leaves_the_weights_and_adam_untouched():
    first, states, _ = trained("modern")["warm-up"]
    jax.tree.map(assert_array_equal, at(states.params, 2), first.params)
    assert states.optimizer.count[:5].tolist() == [0, 0, 0, 1, 2]


def test_the_terminal_reward_is_stored_and_never_scored():
    _, states, events = trained("modern")["terminal reward"]
    stored = quick_jit(replay.read)(at(states.replay, 3), np.arange(16), 1.0)
    assert stored.reward.tolist() == ([-1] * 6 + [-10]) * 2 + [-1, -1]
    assert events.score[events.ended].tolist() == [-7] * 6


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(lambda first, _: first.params["hidden_0"]["kernel"], id="weights"),
        pytest.param(lambda first, _: first.episodes.observation[0, 4:], id="first start"),
        pytest.param(lambda _, states: states.episodes.observation[6, 0, 4:], id="second start"),
        pytest.param(lambda _, states: states.episodes.action, id="exploration"),
        pytest.param(lambda first, _: np.array(draws(first.streams)[1]) % 20, id="batches"),
    ],
)
def test_two_seeds_differ_in(source):
    """`test_every_step_matches_numpy` shows that the batches are the ones drawn here."""
    one, other = (trained("study")[name][:2] for name in ("random", "random, another seed"))
    assert np.mean(source(*one) != source(*other)) > 0.4


def test_one_seed_pairs_its_variants():
    one, other = (trained("study")[name][0] for name in ("every step", "action repeat"))
    jax.tree.map(assert_array_equal, one, other)
