"""The parts that several agents use, built from their settings."""

import inspect
from typing import Any

from jax import Array

from acrobot_jax.agents.prepared import Prepared
from acrobot_jax.parts import events
from acrobot_jax.parts.events import Clock
from acrobot_jax.parts.networks import CNN, MLP, WINDOW, Network
from acrobot_jax.parts.optimizer import DIRECTIONS, Optimizer
from acrobot_jax.settings import InputError
from acrobot_jax.settings.custom import Custom, built, options_of


def network(settings: Prepared, outputs: int) -> Network:
    """The user's module if there is one, else the built-in one that the settings describe."""
    if not isinstance(settings.network, Custom):
        return _with_inputs(settings, _built_in(settings, outputs), outputs)
    options = options_of(settings.network_options)
    if _maker_takes_outputs(settings):
        options["outputs"] = outputs
    module = built("network", settings.network, options)
    module = module.clone(outputs=outputs) if hasattr(module, "outputs") else module
    return _with_inputs(settings, module, outputs)


def critic(settings: Prepared) -> Network:
    """From observations and continuous actions to one value. No user's module takes both."""
    network = _with_inputs(settings, _built_in(settings, 1), 1)
    return network._replace(beside=settings.task.env.actions)


def takes_outputs(settings: Prepared) -> bool:
    """Whether the network can be asked for any number of outputs."""
    return hasattr(network(settings, 1).module, "outputs") or _maker_takes_outputs(settings)


def scaled_rewards(settings: Prepared, rewards: Array) -> Array:
    """As the agent should learn from them."""
    return rewards if settings.reward_factor is None else rewards * settings.reward_factor


def optimizer(settings: Prepared, clock: Clock | None = None) -> Optimizer:
    """At the rate to which the run has decayed by `clock`."""
    used = events.budget_used(clock or events.start_clock(), settings.budget)
    return Optimizer(
        DIRECTIONS[settings.optimizer](eps=settings.adam_epsilon),
        settings.learning_rate * (1 - settings.learning_rate_decay * used),
        settings.max_grad_norm,
        settings.weight_decay,
    )


def _built_in(settings: Prepared, outputs: int) -> MLP:
    env, layers = (
        settings.environment,
        (settings.activation, settings.initializer, settings.layer_norm),
    )
    if settings.network is None or isinstance(settings.network, Custom):
        return MLP(settings.hidden, outputs, *layers)
    shape = env.observation_shape
    if len(shape) not in (2, 3) or min(shape[:2]) < WINDOW:
        what = (
            f"of shape {list(shape)}" if hasattr(env.observation, "shape") else "in several parts"
        )
        raise InputError(
            f"network = cnn: it needs images, [height, width] or [height, width, channels] and at "
            f"least {WINDOW} × {WINDOW}; {env.name} has observations {what}"
        )
    return CNN(settings.hidden, outputs, *layers)


def _with_inputs(settings: Prepared, module: Any, outputs: int) -> Network:
    scaling = settings.observation_scale, settings.observation_gain, settings.observed
    return Network(module, outputs, settings.task.env, *scaling)


def _maker_takes_outputs(settings: Prepared) -> bool:
    maker = settings.network.supplied("network")
    return not settings.network.from_python and "outputs" in inspect.signature(maker).parameters
