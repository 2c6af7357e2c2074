"""Measurements of acrobot-jax: `python -m benchmarks --help`."""
