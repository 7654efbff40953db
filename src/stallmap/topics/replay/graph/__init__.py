"""One rank as a small graph of tasks."""
