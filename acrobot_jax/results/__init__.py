"""What is kept of runs: records, the directory and the dataset. Nothing here imports JAX."""
