"""The largest inputs accepted. Each lies well above real use."""

RUNS = 1_000_000  # in one experiment
STEPS = 2_000_000_000  # in one run: its counters are int32
EPISODES = 10_000_000  # as a run's budget
EPISODE_STEPS = 1_000_000
OPEN_EPISODE = 100_000  # steps, in an environment that states no limit
STRIDE = 10_000_000  # environment steps in one call of an agent's `step`
REPLAY_CAPACITY = 50_000_000
SIZE = 65_536  # a layer, a batch, a population, a block
LAYERS = 64
SEED = 2**32  # exclusive: JAX wraps larger seeds silently
FLOAT32 = 3e38
FLOAT32_TINY = 1.2e-38  # XLA flushes anything smaller to 0
