"""Whether an agent keeps to the interface, found from shapes alone."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from acrobot_jax.agents.interface import Agent
from acrobot_jax.agents.prepared import Prepared
from acrobot_jax.parts import streams
from acrobot_jax.parts.events import Clock, Events, Metrics
from acrobot_jax.settings import InputError
from acrobot_jax.settings.agents import KEYS, RESULT_NAMES, keys_of
from acrobot_jax.settings.blame import mistake

P = TypeVar("P", bound=NamedTuple)
METRIC_NAME = re.compile(r"[A-Za-z]\w{0,63}", re.ASCII)  # it names a variable and a file


def piece(
    function: Callable[..., Any], shape: tuple[int, ...], *arguments: Any
) -> tuple[Any, Metrics]:
    """Calls a piece of an agent, which gives an array of `shape`, alone or with some metrics."""
    result = function(*arguments)
    value, metrics = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
    if getattr(value, "shape", None) != shape or not isinstance(metrics, dict):
        raise mistake(
            function,
            f"must return an array of shape {list(shape)}, or that and a dict of metrics; "
            f"it returns {_shown(result)}",
        )
    _check_metrics(function, metrics)
    return value, metrics


def replaced(pieces: P, changes: dict[str, Any]) -> P:
    for name, function in changes.items():
        if name not in pieces._fields:
            raise InputError(f"the agent has no piece {name!r}, only {', '.join(pieces._fields)}")
        if not callable(function):
            raise InputError(f"the piece {name!r} must be a function")
    return pieces._replace(**changes)


def check_agent(settings: Prepared, agent: Agent) -> None:
    key = streams.key_for(0)
    state = jax.eval_shape(agent.init, settings, key)
    fields = getattr(state, "_fields", ())
    if not {"params", "clock"} <= set(fields) or not isinstance(state.clock, Clock):
        raise mistake(
            agent.init, "must return a NamedTuple with `params` and a `clock` from `events`"
        )

    result = jax.eval_shape(agent.step, settings, state)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Events)):
        raise mistake(agent.step, "must return the next state and the `events.report` of the step")
    _check_state(agent.step, state, result[0])
    _check_events(agent.step, settings, result[1])

    two = jax.eval_shape(jax.vmap(lambda *one: one, in_axes=None, axis_size=2), settings, state)
    jax.eval_shape(jax.vmap(agent.step), *two)  # some mistakes show only in a block

    env = settings.task.env
    observations = jnp.zeros((5, env.observation_size))
    result = jax.eval_shape(agent.preferences, settings, state.params, observations, key)
    if getattr(result, "shape", None) != (5, env.actions):
        wanted = f"must give [5, {env.actions}] for 5 observations, a number an action"
        raise mistake(agent.preferences, f"{wanted}; it gives {_shown(result)}")
    shape = (5, env.actions) if env.continuous else (5,)
    drawn = agent.sample and jax.eval_shape(agent.sample, settings, state.params, observations, key)
    if agent.sample and getattr(drawn, "shape", None) != shape:
        wanted = f"must give {list(shape)} for 5 observations, their actions"
        raise mistake(agent.sample, f"{wanted}; it gives {_shown(drawn)}")


def _check_state(step: Any, before: Any, after: Any) -> None:
    first, then = (
        {jax.tree_util.keystr(path): _shown(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}
        for tree in (before, after)
    )
    for path in first | then:
        if first.get(path) != then.get(path):
            change = f"from {first.get(path, 'nothing')} to {then.get(path, 'nothing')}"
            raise mistake(step, f"changes state{path} {change}; a state keeps its shapes and types")


def _check_events(step: Any, settings: Prepared, events: Events) -> None:
    shapes = {jnp.shape(x) for x in (events.steps, events.ended, events.score, events.length)}
    if len(shapes) > 1 or events.steps.ndim != 2:
        raise mistake(
            step, f"must report transitions by [time, environment], not {_shown(events.ended)}"
        )
    if events.loss.shape or events.updated.shape:
        raise mistake(step, f"must report one loss for the whole step, not {_shown(events.loss)}")
    if events.steps.size > settings.stride:
        most = f"takes up to {events.steps.size} environment steps a call"
        raise mistake(step, f"{most}, so its settings need a `stride` property that says so")
    _check_metrics(step, events.metrics)
    for name in events.metrics.keys() & (KEYS | RESULT_NAMES | keys_of([settings.kind])):
        raise InputError(f"the metric {name!r} has the name of a setting or a result; rename it")


def _check_metrics(function: Any, metrics: Metrics) -> None:
    for name, value in metrics.items():
        if not (isinstance(name, str) and METRIC_NAME.fullmatch(name)):
            raise mistake(function, f"gives a metric {name!r}; a name has letters, digits and _")
        if jnp.shape(value):
            raise mistake(function, f"gives the metric {name!r} as {_shown(value)}, not one number")


def _shown(value: Any) -> str:
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_shown, value))})"
    return f"a {type(value).__name__}"
