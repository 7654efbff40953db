"""What a whole run's step times, and its GPUs' gauges, say."""

from stallmap.topics.history.analysis.gpus import SlowGpu, gpu_health
from stallmap.topics.history.analysis.history import History, history

__all__ = ["History", "SlowGpu", "gpu_health", "history"]
