"""Typed, validated settings and experiments. Nothing here imports JAX."""

from acrobot_jax.settings.agents import (
    A2C,
    DQN,
    PPO,
    PQN,
    SAC,
    ActorCritic,
    BruteForce,
    Genetic,
    HandRule,
    Random,
    Reinforce,
    parse_settings,
)
from acrobot_jax.settings.common import GradientSettings, NetworkSettings, Settings
from acrobot_jax.settings.errors import InputError
from acrobot_jax.settings.fields import Fraction, NonNegative, Positive, Real, Size, Traced

__all__ = [
    "A2C",
    "DQN",
    "PPO",
    "PQN",
    "SAC",
    "ActorCritic",
    "BruteForce",
    "Fraction",
    "Genetic",
    "GradientSettings",
    "HandRule",
    "InputError",
    "NetworkSettings",
    "NonNegative",
    "Positive",
    "Random",
    "Real",
    "Reinforce",
    "Settings",
    "Size",
    "Traced",
    "parse_settings",
]
