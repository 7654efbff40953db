"""Training logs, the steps that `record` times, and logs of GPUs."""
