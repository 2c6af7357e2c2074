"""Pure JAX pieces for one run, from which the agents are built."""
