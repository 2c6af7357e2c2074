"""One step of many copies, with the same meaning whatever the environment's conventions.

gymnax's own `step` says why an episode ended, keeps its last observation and starts the next.
Any other may do none of these, and a wrapper may transform only the observation that it returns.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from acrobot_jax.parts import rare, streams
from acrobot_jax.parts.worlds import parameters
from acrobot_jax.parts.worlds.description import Environment
from acrobot_jax.settings.blame import mistake

COUNTERS = ("time", "timestep")  # the names under which a state counts its episode's steps


class World(NamedTuple):
    env: Environment
    params: Any  # gymnax's
    limit: ArrayLike  # on an episode's steps


class Stepped(NamedTuple):
    observation: Any  # after an end, the next episode's first
    state: Any
    reward: Array  # [E]
    terminated: Array  # [E] an end past which there is nothing to bootstrap from
    ended: Array  # [E]
    reached: Array  # [E, D] after an end, the episode's last observation
    info: Mapping[str, Any]


class Watched(NamedTuple):
    """The state of an environment that is not standard."""

    state: Any
    consistent: Array  # [E] at the last step, its "final_observation" was what it returned


def reset(world: World, key: Array, count: int) -> tuple[Any, Any]:
    keys = streams.split(key, count)
    observation, state = jax.vmap(lambda key: world.env.gymnax.reset(key, world.params))(keys)
    return observation, state if world.env.standard else Watched(state, jnp.zeros(count, bool))


def step(world: World, keys: Array, state: Any, action: Array, taken: Array) -> Stepped:
    """`taken` is how many steps each episode has had before this one."""
    if world.env.standard:
        stepped = _call(world, keys, state, action)
        return stepped._replace(reached=flatten(stepped.info["final_observation"]))

    stepped = _call(world, keys, state.state, action)
    returned, late = flatten(stepped.observation), taken + 1 >= world.limit
    reached, consistent = _reached(stepped, returned, state.consistent)
    hidden = stepped.ended & ~consistent
    stepped = stepped._replace(reached=reached, terminated=stepped.terminated | hidden)
    if world.env.takes_limit:
        stepped = _recovered(world, keys, state.state, action, stepped, hidden & late)

    resets_itself = "final_observation" in stepped.info
    stalled = jnp.where(
        stepped.ended, not resets_itself and _may_be_stalled(stepped.state, taken), late
    )
    following = _restarted(world, keys[0], stalled, returned, strongly_typed(stepped.state))
    return stepped._replace(
        observation=following[0],
        state=Watched(following[1], consistent),
        ended=stepped.ended | late,
    )


def flatten(observations: Any) -> Array:
    leaves = jax.tree.leaves(observations)
    return jnp.concatenate([jnp.float32(leaf).reshape(len(leaf), -1) for leaf in leaves], axis=1)


def strongly_typed(state: Any) -> Any:
    """Some environments start weakly typed, which would compile their step twice."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, leaf.dtype), state)


def _call(world: World, keys: Array, state: Any, action: Array) -> Any:
    result = jax.vmap(lambda *one: world.env.gymnax.step(*one, world.params))(keys, state, action)
    if len(result) not in (5, 6) or not isinstance(result[-1], Mapping):
        raise mistake(
            type(world.env.gymnax),
            "must step to (observation, state, reward, terminated, truncated, info), or to five "
            "values with `done` in place of the two flags",
        )
    observation, state, reward, *flags, info = result
    if len(flags) == 1:
        flags = [info.get("terminated", flags[0]), flags[0]]
    reward, terminated = jnp.float32(reward).reshape(-1), jnp.bool(flags[0]).reshape(-1)
    ended = terminated | jnp.bool(flags[1]).reshape(-1)
    return Stepped(observation, state, reward, terminated, ended, None, info)  # type: ignore[arg-type]


def _reached(stepped: Stepped, returned: Array, consistent: Array) -> tuple[Array, Array]:
    """A "final_observation" is trusted at an end if, a step earlier, it was the one returned."""
    final = flatten(stepped.info.get("final_observation", stepped.observation))
    if "final_observation" not in stepped.info or final.shape != returned.shape:
        return returned, consistent
    reached = jnp.where((stepped.ended & consistent)[:, None], final, returned)
    return reached, jnp.where(stepped.ended, consistent, (final == returned).all(1))


def _recovered(
    world: World, keys: Array, state: Any, action: Array, stepped: Stepped, due: Array
) -> Stepped:
    """The same step under a later limit shows whether an end was a time-out, and where it led."""
    later = parameters.with_limit(world.params, jnp.asarray(world.limit) + 1)

    def again(known: tuple[Array, Array]) -> tuple[Array, Array]:
        other = _call(world._replace(params=later), keys, state, action)
        timed_out = due & ~other.ended
        reached = jnp.where(timed_out[:, None], flatten(other.observation), known[0])
        return reached, known[1] & ~timed_out

    reached, terminated = rare.update_if(again, due.any(), (stepped.reached, stepped.terminated))
    return stepped._replace(reached=reached, terminated=terminated)


def _may_be_stalled(state: Any, taken: Array) -> Array:
    """After an end: whether no counter in the state shows that a new episode has begun."""
    counters = [
        leaf > taken
        for path, leaf in jax.tree.leaves_with_path(state)
        if jax.tree_util.keystr(path[-1:], simple=True) in COUNTERS and leaf.shape == taken.shape
    ]
    return jnp.array(counters).all(0) if counters else jnp.ones(len(taken), bool)


def _restarted(world: World, key: Array, due: Array, observation: Array, state: Any) -> Any:
    def restart(old: Any) -> Any:
        first, fresh = reset(world, jax.random.fold_in(key, world.limit), len(due))
        new = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), fresh.state, old[1])
        return jax.vmap(rare.select)(due, (flatten(first), new), old)

    return rare.update_if(restart, due.any(), (observation, state))
