"""Settings that rely on no default, and cheap ways to run and read a program."""

import math
from functools import partial

import jax
import jax.extend
import numpy as np

from acrobot_jax import DQN, agents
from acrobot_jax.parts import streams
from tests.agents.chain import Chain

CHAIN = Chain()  # one object, so that its traces are shared

PLAIN = {
    "env": CHAIN,
    "steps": 1000,
    "hidden": [8],
    "activation": "relu",
    "initializer": "glorot",
    "layer_norm": False,
    "scale_observations": False,
    "gamma": 0.8,
    "learning_rate": 1e-3,
    "learning_rate_decay": 0,
    "adam_epsilon": 1e-7,
    "max_grad_norm": False,
    "num_envs": 1,
    "update_period": 1,
    "updates_per_step": 1,
    "batch_size": 16,
    "warmup_steps": 0,
    "epsilon_schedule": "linear",
    "epsilon_unit": "step",
    "epsilon_start": 1,
    "epsilon_end": 1,
    "epsilon_span": 1,
    "epsilon_decay": 1,
    "replay_capacity": 1000,
    "n_step": 1,
    "prioritized": False,
    "priority_alpha": 0.6,
    "priority_beta": 0.4,
    "target_network": False,
    "target_period": 10,
    "target_rate": 1,
    "double_q": False,
    "bootstrap_timeouts": True,
    "terminal_reward": False,
    "dueling": False,
    "quantiles": False,
    "huber_delta": False,
    "average_loss_over_actions": False,
}
EVERY_OPTION = {
    "layer_norm": True,
    "max_grad_norm": 1,
    "num_envs": 2,
    "update_period": 2,
    "updates_per_step": 2,
    "warmup_steps": 50,
    "n_step": 2,
    "prioritized": True,
    "target_network": True,
    "target_rate": 0.5,
    "double_q": True,
    "terminal_reward": 1.5,
    "dueling": True,
    "quantiles": 5,
    "huber_delta": 1,
}

# These programs run for milliseconds, so optimizing their machine code is wasted time.
quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def plain_dqn(**changes):
    """A DQN with every option off, acting at random on the chain."""
    return DQN(**(PLAIN | changes))


def prepared(settings):
    return agents.build(settings)[1]


def to_numpy(tree):
    return jax.tree.map(np.array, tree)


def history(settings, seed, calls):
    """A run's first state, and its state and events after each call of `step`."""
    agent = agents.agent_for(settings)

    def call(state, _):
        state, events = agent.step(settings, state)
        return state, (state, events)

    first = agent.init(settings, streams.key_for(seed))
    return first, *jax.lax.scan(call, first, length=calls)[1]


def at(tree, *index):
    return jax.tree.map(lambda leaf: np.asarray(leaf)[index], tree)


def equations(jaxpr, repeats=1):
    """Every primitive of a program, with how often the enclosing scans run it."""
    for equation in jaxpr.eqns:
        yield equation, repeats
        inner = list(jax.extend.core.jaxprs_in_params(equation.params))
        if equation.params.get("branches_platforms"):
            inner = inner[-1:]  # a device runs only one branch; this one pads nothing
        for program in inner:
            yield from equations(program, repeats * equation.params.get("length", 1))


def multiplications(jaxpr):
    """How many the program's matrix products make, counting both sides of any `cond`."""
    total = 0
    for equation, repeats in equations(jaxpr):
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            total += repeats * depth * equation.outvars[0].aval.size
    return total
