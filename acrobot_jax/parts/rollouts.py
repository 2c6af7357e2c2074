"""Playing a fixed policy: for a number of steps, or to the end of one episode a copy."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from acrobot_jax.parts import environment, streams
from acrobot_jax.parts.environment import Episodes, Task, Transition

# Steps in each environment between two tests of whether to go on, which a GPU must ask the host.
BURST_STEPS = 32

Policy = Callable[[Array, Array], Array]  # observations [E, D] and a key, to their actions


def for_steps(
    task: Task, policy: Policy, episodes: Episodes, key: Array, steps: int
) -> tuple[Episodes, Transition]:
    """The next `steps` transitions of every copy, `[T, E]`."""
    return jax.lax.scan(
        lambda episodes, time: _play(task, policy, episodes, key, time),
        episodes,
        jnp.arange(steps),
    )


def whole_episodes(task: Task, policy: Policy, key: Array, count: int) -> tuple[Transition, Array]:
    """One episode in each of `count` copies, `[T, E]`, and the mask of the steps inside it.

    The task's limit must be static: it is the rollout's length.
    """
    episodes, key = _start(task, key, count)
    limit = int(task.limit)  # type: ignore[arg-type]
    _, transitions = for_steps(task, policy, episodes, key, limit)
    return transitions, transitions.length == jnp.arange(1, limit + 1)[:, None]


def scores(task: Task, policy: Policy, key: Array, count: int) -> Array:
    """The scores of `whole_episodes`, `[E]`, with nothing else kept, to the end of the last."""
    Carry = tuple[Array, Episodes, Array, Array]

    def play(carry: Carry) -> Carry:
        time, episodes, score, playing = carry
        episodes, transition = _play(task, policy, episodes, key, time)
        score = jnp.where(playing, transition.score, score)
        return time + 1, episodes, score, playing & ~transition.ended & (time + 1 < task.limit)

    def burst(carry: Carry) -> Carry:
        return jax.lax.fori_loop(0, BURST_STEPS, lambda _, carry: play(carry), carry)

    episodes, key = _start(task, key, count)
    start = (jnp.int32(0), episodes, episodes.score, jnp.ones(count, bool))
    return jax.lax.while_loop(lambda carry: carry[3].any(), burst, start)[2]


def _start(task: Task, key: Array, count: int) -> tuple[Episodes, Array]:
    reset_key, key = streams.split(key, 2)
    return environment.reset(task, reset_key, count), key


def _play(
    task: Task, policy: Policy, episodes: Episodes, key: Array, time: Array
) -> tuple[Episodes, Transition]:
    policy_key, env_key = streams.split(jax.random.fold_in(key, time), 2)
    return environment.step(task, episodes, policy(episodes.observation, policy_key), env_key)
