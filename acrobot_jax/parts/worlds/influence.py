"""What an environment's program depends on, read from its trace."""

import functools
from typing import Any

import jax

from acrobot_jax.parts import streams
from acrobot_jax.parts.numerics import pinned
from acrobot_jax.parts.worlds import spaces
from acrobot_jax.parts.worlds.description import Environment, Physics, spaces_at

ANY_LIMIT = 1000


@functools.lru_cache(maxsize=256)
def behaviour(env: Environment, physics: Physics) -> tuple[Any, ...]:
    """Equal for two `physics` only if they differ in nothing that the environment reads."""
    params = env.params(dict(physics), ANY_LIMIT)

    def play(key: jax.Array, action: jax.Array) -> Any:
        first = env.gymnax.reset(key, params)
        return first, env.gymnax.step(key, first[1], action, params)

    with pinned():  # lowering drops the constants that nothing uses
        program = jax.jit(play).lower(jax.eval_shape(streams.key_for, 0), env.any_action).as_text()
    actions, observations = spaces_at(env, physics)
    bounds = [spaces.magnitudes(observations, env.observation)]
    bounds += spaces.action_range(actions) if env.continuous else []
    return hash(program), env.actions, env.categories, *(bound.tobytes() for bound in bounds)


@functools.lru_cache(maxsize=256)
def is_endless(env: Environment) -> bool:
    """Whether only a limit from outside could end an episode: its own flag is a constant false."""
    raw, key = env.gymnax, streams.key_for(0)
    if not env.standard:
        return False

    def terminated(key: jax.Array, state: Any, action: jax.Array) -> Any:
        return raw.step_env(key, state, action, env.defaults)[3]

    with pinned():
        inputs = key, jax.eval_shape(raw.reset, key, env.defaults)[1], env.any_action
        program = jax.make_jaxpr(terminated)(*inputs).jaxpr
        varying = set(map(id, program.invars))
        for equation in program.eqns:
            if varying & set(map(id, equation.invars)):
                varying |= set(map(id, equation.outvars))
        if id(program.outvars[0]) in varying:
            return False
        return not jax.jit(terminated)(key, raw.reset(key, env.defaults)[1], env.any_action).any()
