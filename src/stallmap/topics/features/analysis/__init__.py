"""One row a profile and one column a measurement: what sets workloads apart, and which is which."""
