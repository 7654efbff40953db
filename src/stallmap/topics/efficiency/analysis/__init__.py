"""A run's kernels against what its device can do, and what better kernels would gain."""
